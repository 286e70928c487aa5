"""What was asked? One grammar for slash text, mentions, buttons and argv."""

import html
import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import Struct, structs

from bot.errors import InputError
from bot.hardware import MIG_PROFILE, PARTITION_PROFILE
from bot.model import Request, Toleration
from bot.model.nodes import BLOCKING_EFFECTS
from bot.wording import GIB, clip, did_you_mean, parse_duration, printable

MAX_LENGTH = 1000
MAX_COUNT = 100_000

_REQUEST_OPTIONS = ("nodes", "cpu", "mem", "ns", "tolerate", "partition", "user", "qos", "time")
# For each question: its options, and how many other words it takes (None for any number).
_GRAMMAR: Mapping[str, tuple[Sequence[str], int | None]] = {
    "overview": ((), 0),
    "busy": ((), None),
    "free": (_REQUEST_OPTIONS, None),
    "snippet": (_REQUEST_OPTIONS, None),
    "node": ((), 1),
    "nodes": ((), 2),
    "health": ((), 0),
    "top": ((), 1),
    "queue": ((), 0),
    "why": ((), None),
    "quota": (("ns", "user"), 1),
    "idle": ((), 0),
    "me": (("ns", "user"), 0),
    "watch": ((*_REQUEST_OPTIONS, "for"), None),
    "unwatch": ((), None),
    "mute": ((), None),
    "unmute": ((), 1),
    "snooze": ((), 2),
    "dms": ((), 1),
    "report": ((), 1),
    "help": ((), None),
    "home": ((), 0),
}
_SYNONYMS = {"status": "overview", "mutes": "mute", "watches": "watch", "quotas": "quota", "dm": "dms"}
_OPTION_SYNONYMS = {"cpus": "cpu", "memory": "mem", "namespace": "ns", "account": "ns", "team": "ns"}
_FILLER = {"gpu", "gpus", "card", "cards", "x", "of", "please"}
_TYPOGRAPHY = str.maketrans({"–": "-", "‐": "-", "‑": "-", "−": "-", "—": "--", "×": "x"})
_QUOTES = str.maketrans("", "", '`"“”„‘\u200b\ufeff')
_UNITS = {"k": 2**10, "m": 2**20, "g": GIB, "t": 2**40}


class Command(Struct, frozen=True):
    verb: str = "overview"
    words: tuple[str, ...] = ()
    options: tuple[tuple[str, str], ...] = ()
    cluster: str | None = None
    page: int = 1
    request: Request | None = None  # for the questions that describe a job

    def option(self, name: str) -> str | None:
        return dict(self.options).get(name)

    def but(self, **changes: Any) -> "Command":
        return structs.replace(self, **changes)

    @property
    def subject(self) -> str:
        return " ".join([*self.words, *(f"{name}={value}" for name, value in self.options)])

    def __str__(self) -> str:
        """Text that parses back to the same command, which is all that a button needs to carry."""
        place = [self.cluster and f"cluster={self.cluster}", f"page={self.page}" if self.page > 1 else None]
        return " ".join(filter(None, [self.verb, self.subject, *place]))


def parse(text: str) -> Command:
    if len(text) > MAX_LENGTH:
        raise InputError(f"That question is too long: the limit is {MAX_LENGTH:,} characters.")
    tokens = _tokens(text)
    positional = [token for token in tokens if not re.match(r"(?i)(cluster|page)=", token)]
    place = {name.lower(): value for name, value in (t.split("=", 1) for t in tokens if t not in positional)}
    verb, rest = _verb(positional)
    words, options = _words_and_options(verb, rest)
    page = _count(place.get("page", "1"), "page")
    command = Command(verb, words, options, place.get("cluster") or None, page)
    if verb in ("free", "snippet") or (verb == "watch" and words and words[0].lower() not in ("node", "job")):
        return command.but(request=_request(words, options))
    return command


def _tokens(text: str) -> list[str]:
    text = re.sub(r"<(?:https?://|mailto:|tel:)([^|>]*)\|([^>]*)>", r"\2", text)  # Slack's automatic links
    text = re.sub(r"<(?:https?://|mailto:)([^|>]*?)/?>", r"\1", text)
    text = re.sub(r"&(?:amp|lt|gt);", lambda entity: html.unescape(entity[0]), text)
    text = unicodedata.normalize("NFKC", printable(text)).translate(_TYPOGRAPHY).translate(_QUOTES)
    text = re.sub(r"\s*=\s*", "=", text.replace("’", "'"))
    tokens = (re.sub(r"(?<==)'|^'+|[',]+$", "", token) for token in text.strip().rstrip("?!. ").split())
    return [token for token in tokens if token]


def _verb(tokens: list[str]) -> tuple[str, list[str]]:
    if not tokens:
        return "overview", []
    first = tokens[0].lower()
    if first in ("-h", "--help"):
        return "help", []
    if (verb := _SYNONYMS.get(first, first)) in _GRAMMAR:
        return verb, tokens[1:]
    if re.match(r"\d+(x|$)", first):
        return "free", tokens
    raise InputError(f"I don't know “{clip(tokens[0], 40)}”.{did_you_mean(first, _GRAMMAR) or ' Try help.'}")


def _words_and_options(verb: str, tokens: list[str]) -> tuple[tuple[str, ...], tuple[tuple[str, str], ...]]:
    allowed, most = _GRAMMAR[verb]
    words, options = [], []
    for token in tokens:
        name, equals, value = token.partition("=")
        name = _OPTION_SYNONYMS.get(name.lower().lstrip("-"), name.lower().lstrip("-"))
        if not equals or verb in ("mute", "why", "unwatch", "help"):  # their words are free text
            words.append("all" if verb == "busy" and token.lower() in ("-v", "--v", "--all") else token)
        elif name not in allowed:
            hint = did_you_mean(f"{name}=", [f"{option}=" for option in (*allowed, "cluster")])
            raise InputError(f"{verb} takes no “{clip(name, 40)}=”.{hint}")
        elif not value:
            raise InputError(f"{name}= needs a value.")
        else:
            options.append((name, value))
    if verb == "top":
        words = [word for word in words if word.lower() != "by"]
    if most is not None and len(words) > most:
        raise InputError(f"I don't know what “{clip(words[most], 40)}” means after {verb}. Try help.")
    return tuple(words), tuple(options)


def _request(words: Sequence[str], options: Sequence[tuple[str, str]]) -> Request:
    fields: dict[str, Any] = {}

    def once(field: str, value: Any, noun: str) -> None:
        if fields.setdefault(field, value) != value:
            raise InputError(f"That names more than one {noun}. Try: free 4 h100 80gb")

    for word in _request_words(" ".join(words).lower()):
        if re.fullmatch(r"[-+]?[\d.,]+", word) and not re.fullmatch(r"[2-6]0[06-9]0", word):  # 4090 is a model
            once("gpus", _count(word, "the number of GPUs"), "number of GPUs")
        elif memory := re.fullmatch(r"(\d{1,4})g(?:i?b)?\+?", word):
            once("gpu_memory_gb", int(memory[1]), "GPU memory size")
        elif MIG_PROFILE.fullmatch(word) or PARTITION_PROFILE.fullmatch(word):
            once("profile", word, "MIG profile")
            fields.setdefault("kind", "mig")
        elif word in ("shared", "share", "shares", "shard", "shards"):
            fields["kind"] = "shared"
        elif word in ("mig", "slice", "slices"):
            fields.setdefault("kind", "mig")
        elif word == "pack":
            fields["pack"] = True
        else:
            fields["model"] = f"{fields['model']} {word}" if "model" in fields else word
    for name, value in options:
        fields |= _option(name, value, fields.get("tolerations", ()))
    return Request(**fields)


def _request_words(text: str) -> list[str]:
    text = re.sub(r"(?<!\S)(\d+) (gi?b)\b", r"\1\2", text)
    text = re.sub(r"(?<!\S)(\d+)(?:[x*]|gpus?\b)", r"\1 ", text)  # 4xH100, 4gpus
    text = re.sub(r"(?:(?<=\d)x|(?<!\S)x|:)(\d+)(?!\S)", r" \1", text)  # h100x4, h100:4
    text = re.sub(r"(?<!\S)(?:gpu:|(?:nvidia\.com/)?mig-)", "", text)
    text = re.sub(r"(?<=[a-z0-9])[-_](\d+gb)(?!\S)", r" \1", text)  # a100-80gb
    return [word for word in text.split() if word not in _FILLER]


def _option(name: str, value: str, tolerations: tuple[Toleration, ...]) -> dict[str, Any]:
    match name:
        case "nodes":
            return {"nodes": _count(value, "nodes=")}
        case "cpu":
            if not (cpu := re.fullmatch(r"(\d{1,6}(?:\.\d{1,3})?)(m?)", value.lower())):
                raise InputError("cpu= takes a number of CPUs, like cpu=16 or cpu=500m.")
            return {"cpu_milli": round(float(cpu[1]) * (1 if cpu[2] else 1000))}
        case "mem":
            if not (memory := re.fullmatch(r"(\d{1,9}(?:\.\d{1,3})?)(?:([kmgt])i?b?)?", value.lower())):
                raise InputError("mem= takes a size, like mem=64G or mem=512Mi.")
            return {"memory_bytes": round(float(memory[1]) * _UNITS[memory[2] or "g"])}
        case "time":
            return {"seconds": _time_limit(value)}
        case "tolerate":
            return {"tolerations": (*tolerations, *map(_toleration, filter(None, value.split(","))))}
        case "qos":
            return {"traits": (("qos", value),)}
        case "for":
            return {}
    return {"team" if name == "ns" else name: value}


def _count(text: str, what: str) -> int:
    if not re.fullmatch(r"[0-9]{1,6}", text) or not 0 < int(text) <= MAX_COUNT:
        raise InputError(f"“{clip(text, 40)}” won't do: {what} must be a whole number from 1 to {MAX_COUNT:,}.")
    return int(text)


def _time_limit(text: str) -> float:
    """A duration, or one of the forms that sbatch takes."""
    if clock := re.fullmatch(r"(?:(\d{1,4})-)?(\d{1,6})(?::(\d\d?))?(?::(\d\d?))?", text):
        numbers = [int(number) for number in clock.groups()[1:] if number]
        units = (3600, 60, 1) if clock[1] or len(numbers) == 3 else (60, 1)
        return int(clock[1] or 0) * 86400 + sum(n * unit for n, unit in zip(numbers, units, strict=False))
    return parse_duration(text)


def _toleration(text: str) -> Toleration:
    spec, _, effect = text.partition(":")
    key, equals, value = spec.partition("=")
    effects = {name.lower(): name for name in BLOCKING_EFFECTS}
    if not key or (effect and effect.lower() not in effects):
        raise InputError("tolerate= takes KEY, KEY=VALUE or KEY=VALUE:NoSchedule.")
    return Toleration(key, value if equals else None, effects.get(effect.lower()))
