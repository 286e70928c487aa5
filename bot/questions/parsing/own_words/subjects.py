"""What a question was about, as slots that a follow-up can change or ask something else of."""

from typing import Literal, NamedTuple

from bot.model import Job
from bot.questions.context import Context
from bot.questions.find_jobs import jobs_called
from bot.questions.parsing.job_command import typed_request
from bot.questions.parsing.job_words import JOB_OPTIONS
from bot.questions.parsing.own_words.gist import Slots
from bot.questions.parsing.own_words.message_reader import gist_in
from bot.questions.parsing.own_words.names import Names
from bot.questions.query import Query

REQUEST = " ".join(["{gpus} {model} {vram} {kind} {pack}", *(f"{option}={{{option}}}" for option in JOB_OPTIONS)])


class Subject(NamedTuple):
    kind: Literal["request", "job", "node", "other"]
    slots: Slots


def subject_of(query: Query, context: Context, names: Names) -> Subject | None:
    """None if part of it would be lost."""
    cluster = {"cluster": [query.cluster]} if query.cluster else {}
    verb, words = query.verb, query.words
    if verb == "watch" and words and words[0].lower() in ("job", "node"):
        verb, words = words[0].lower(), words[1:]
    name = " ".join(words[:1] if verb == "mute" else words)
    if verb in ("job", "why") or (verb in ("when", "watch") and _is_a_job(name, context, names)):
        return Subject("job", {"job": [name]} | cluster)
    if verb in ("node", "impact", "mute") or (verb == "watch" and "node" in names.exactly(name.lower())):
        return Subject("node", {"node": [name]} | cluster)
    if query.job:
        return Subject("request", _slots_of(query.job) | cluster | ({"pack": ["pack"]} if "pack" in words else {}))
    gist = gist_in(query.subject, names)
    if gist.unknown_names or gist.unknown_words:
        return None
    if gist.period:
        return Subject("other", gist.slots | cluster | {"period": [gist.period]})
    return Subject("node" if gist.slots.keys() == {"node"} else "other", gist.slots | cluster)


def _is_a_job(name: str, context: Context, names: Names) -> bool:
    return bool(name) and (bool(jobs_called(context, name)) or gist_in(name, names).slots.keys() == {"job"})


def _slots_of(job: Job) -> Slots:
    shape = job.shape
    values = {
        "gpus": str(shape.gpus),
        "model": shape.model,
        "vram": f"{shape.gpu_memory_gb}gb" if shape.gpu_memory_gb else None,
        "kind": shape.profile or (None if shape.kind == "whole" else shape.kind),
    }
    for option, value in typed_request(job).options:
        values[option] = f"{values[option]},{value}" if option in values else value  # tolerate= may come twice
    return {slot: [value] for slot, value in values.items() if value}
