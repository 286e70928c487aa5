"""The job that words such as `8 h100 nodes=2 mem=64G` describe."""

import itertools
import re
from collections.abc import Sequence
from typing import TypeVar

from bot.errors import InputError
from bot.languages import figure, tr
from bot.model import Job, Kind, Role, Shape, Toleration
from bot.model.amounts import Amounts
from bot.model.cuda import parse_cuda
from bot.model.hardware import MIG_PROFILE, PARTITION_PROFILE
from bot.model.narrowing import with_cuda
from bot.model.node_names import parts_of, typed_name_test
from bot.model.selectors import BLOCKING_EFFECTS
from bot.model.text import clip
from bot.model.units import GIB, KIB, MIB, parse_duration, slurm_seconds
from bot.questions.query import Query

T = TypeVar("T")

JOB_OPTIONS = (
    "nodes",
    "tasks",
    "cpu",
    "mem",
    "ns",
    "tolerate",
    "partition",
    "user",
    "qos",
    "time",
    "same",
    "priority",
    "exclude",
    "cuda",
)
MAX_COUNT = 100_000

_FILLER = {"gpu", "gpus", "card", "cards", "x", "of", "please", "with", "and"}
_SHARE_WORDS = {"shared", "share", "shares", "shard", "shards"}
_SLICE_WORDS = {"mig", "slice", "slices"}
_NUMBER = re.compile(r"[-+]?[\d.,]+")
_MODEL_NUMBER = re.compile(r"[2-6]0[06-9]0")  # as in 4090
_BEFORE_A_MODEL_NUMBER = ("rtx", "gtx", "max", "flex", "ascend")
_THOUSANDS = re.compile(r"[0-9]{1,3}(,[0-9]{3})+(?![0-9,])")
_SIZE_UNITS = {"k": KIB, "m": MIB, "g": GIB, "t": 1024 * GIB}


# How our own answers word what an option says.
_PHRASES = {
    "nodes": re.compile(r"(?i)^([\d,]+) nodes? with (?=.* each\b)"),
    "cpu": re.compile(r"(?i)(?<!\S)([\d.,]+) cpus?\b"),
    "mem": re.compile(r"(?i)(?<!\S)([\d.,]+ ?[kmgt]i?b) of memory\b"),
}


def with_job(query: Query) -> Query:
    query = _phrases_as_options(query)
    return query.but(job=typed_job(query))


def _phrases_as_options(query: Query) -> Query:
    text, options = " ".join(query.words), list(query.options)
    for name, phrase in _PHRASES.items():
        while found := phrase.search(text):
            if given := dict(options).get(name):
                words, option = found[0].strip(), f"{name}={given}"
                raise InputError(tr("“{words}” and {option} say the same thing. Give one.", words=words, option=option))
            options.append((name, found[1].replace(" ", "")))
            text = phrase.sub(" ", text, count=1)
    if any(name == "nodes" for name, _ in options):
        text = re.sub(r"(?i)(?<!\S)each\b", " ", text)
    return query.but(words=tuple(text.split()), options=tuple(options))


def typed_job(query: Query) -> Job:
    shape = with_cuda(_shape(query).leaving_out(*_left_out(query)), _cuda(query))
    nodes = whole_number(query.option("nodes") or "1", "nodes=")
    partitions = query.option("partition")
    time_limit = query.option("time")
    traits = {"qos": query.option("qos"), "priority-class": query.option("priority")}
    return Job(
        roles=(Role(shape, nodes, same=query.option("same")),),
        team=query.option("ns"),
        user=query.option("user"),
        tasks=whole_number(query.option("tasks") or "1", "tasks="),
        spread="own nodes of one model",
        partitions=tuple(partitions.split(",")) if partitions else (),
        seconds=_seconds_in(time_limit or "0") or None,
        traits=tuple((trait, value) for trait, value in traits.items() if value),
    )


def whole_number(text: str, what: str) -> int:
    text = _without_separators(text)
    if not re.fullmatch(r"[0-9]{1,6}", text) or not 0 < int(text) <= MAX_COUNT:
        # Translators: {what} is an option's name, or like "the number of GPUs".
        message = tr(
            "“{typed}” won't do: {what} must be a whole number from 1 to {most}.",
            typed=clip(text, 40),
            what=what,
            most=figure(MAX_COUNT),
        )
        raise InputError(message)
    return int(text)


def _without_separators(text: str) -> str:
    """1,024 is a number, but 1,5 is not."""
    found = _THOUSANDS.match(text)
    return found[0].replace(",", "") + text[found.end() :] if found else text


def _shape(query: Query) -> Shape:
    counts, memory_sizes, profiles, model_words = [], [], [], []
    words = _split(" ".join(query.words).lower())
    for previous, word in itertools.pairwise(["", *words]):
        is_a_model_number = _MODEL_NUMBER.fullmatch(word) or previous in _BEFORE_A_MODEL_NUMBER
        if _NUMBER.fullmatch(word) and not is_a_model_number:
            counts.append(whole_number(word, tr("the number of GPUs")))
        elif memory := re.fullmatch(r"(\d{1,4})g(?:i?b)?\+?", word):
            memory_sizes.append(whole_number(memory[1], tr("a GPU's memory in GB")))
        elif MIG_PROFILE.fullmatch(word) or PARTITION_PROFILE.fullmatch(word):
            profiles.append(word)
        elif word not in {"pack", *_SHARE_WORDS, *_SLICE_WORDS}:
            model_words.append(word)

    amounts = {}
    if cpu := query.option("cpu"):
        amounts["cpu"] = _cpu_milli(cpu)
    if memory_size := query.option("mem"):
        amounts["memory"] = _bytes(memory_size)
    return Shape(
        gpus=_only_one(counts, tr("That names more than one number of GPUs.")) or 1,
        kind=_kind(words, has_profile=bool(profiles)),
        model=" ".join(model_words) or None,
        profile=_only_one(list(set(profiles)), tr("That names more than one MIG profile.")),
        gpu_memory_gb=_only_one(list(set(memory_sizes)), tr("That names more than one GPU memory size.")),
        amounts=Amounts(amounts),
        tolerations=_tolerations(query),
    )


def _split(text: str) -> list[str]:
    text = re.sub(r"(?<!\S)(\d+) (gi?b)\b", r"\1\2", text)  # 80 GB
    text = re.sub(r"(?<=b) or more\b", "", text)
    text = re.sub(r"(?<!\S)(\d+)(?:[x*]|gpus?\b)", r"\1 ", text)  # 4xH100, 4gpus
    text = re.sub(r"(?:(?<=\d)x|(?<!\S)x|:)(\d+)(?!\S)", r" \1", text)  # h100x4, h100:4
    text = re.sub(r"(?<!\S)(?:gpu:|(?:nvidia\.com/)?mig-)", "", text)  # gpu:h100, mig-1g.10gb
    text = re.sub(r"(?<=[a-z0-9])[-_](\d+gb)(?!\S)", r" \1", text)  # a100-80gb
    return [word for word in text.split() if word not in _FILLER]


def _kind(words: Sequence[str], has_profile: bool) -> Kind:
    if _SHARE_WORDS.intersection(words):
        return "shared"
    if has_profile or _SLICE_WORDS.intersection(words):
        return "mig"
    return "whole"


def _only_one(values: Sequence[T], complaint: str) -> T | None:
    if len(values) > 1:
        hint = tr("Try: {command}", command="free 4 h100 80gb")
        raise InputError(f"{complaint} {hint}")
    return values[0] if values else None


def _cpu_milli(text: str) -> int:
    found = re.fullmatch(r"(\d{1,6}(?:\.\d{1,3})?)(m?)", _without_separators(text).lower())
    if not found:
        raise InputError(tr("cpu= takes a number of CPUs, like cpu=16 or cpu=500m."))
    number, in_thousandths = found.groups()
    return round(float(number) * (1 if in_thousandths else 1000))


def _bytes(text: str) -> int:
    found = re.fullmatch(r"(\d{1,9}(?:\.\d{1,3})?)(?:([kmgt])i?b?)?", _without_separators(text).lower())
    if not found:
        raise InputError(tr("mem= takes a size, like mem=64G or mem=512Mi."))
    number, unit = found.groups()
    return round(float(number) * _SIZE_UNITS[unit or "g"])


def _seconds_in(text: str) -> float:
    seconds = slurm_seconds(text)
    return parse_duration(text) if seconds is None else seconds


def _left_out(query: Query) -> list[str]:
    typed = ",".join(value for name, value in query.options if name == "exclude")
    parts = parts_of(typed.lower())
    if typed and not parts:
        raise InputError(tr("{option}= needs a value.", option="exclude"))
    for part in parts:
        typed_name_test(part)
    return parts


def _cuda(query: Query) -> str:
    typed = query.option("cuda")
    if typed is None:
        return ""
    version = parse_cuda(typed.removesuffix("+"))
    if version is None:
        message = tr("“{typed}” won't do: cuda= takes a version of CUDA, like cuda=12.4.", typed=clip(typed, 40))
        raise InputError(message)
    return str(version)


def _tolerations(query: Query) -> tuple[Toleration, ...]:
    typed = ",".join(value for name, value in query.options if name == "tolerate")
    return tuple(_toleration(text) for text in typed.split(",") if text)


def _toleration(text: str) -> Toleration:
    taint, _, effect = text.partition(":")
    key, equals, value = taint.partition("=")
    effects = {name.lower(): name for name in BLOCKING_EFFECTS}
    if not key or (effect and effect.lower() not in effects):
        raise InputError(tr("tolerate= takes KEY, KEY=VALUE or KEY=VALUE:NoSchedule."))
    return Toleration(key, value if equals else None, effects.get(effect.lower()))
