"""The JSON Schema of the answers, made from the types of each question's results."""

from functools import cache
from operator import attrgetter
from typing import Any, get_args, get_type_hints, is_typeddict

import msgspec

from bot.questions.published import shape_of
from bot.questions.question import Question
from bot.questions.registry import questions
from bot.questions.reply import Envelope

Schema = dict[str, Any]

_ONLY_THE_ENVELOPE = {"propertyNames": {"enum": list(Envelope.__annotations__)}}


def questions_for_programs() -> list[Question]:
    return [it for it in questions().values() if it.is_about_clusters and not it.slack_only]


@cache
def schema() -> Schema:
    """Of any answer. `questions` has the one for each, with references into this document."""
    whole = _schema_of_any(questions_for_programs())
    by_verb = {it.verb: schema_of(it) for it in questions_for_programs()}
    without_definitions = {verb: {"anyOf": own["anyOf"]} for verb, own in by_verb.items()}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **whole, "questions": without_definitions}


def schema_of(question: Question) -> Schema:
    return _schema_of_any([question])


def _schema_of_any(asked: list[Question]) -> Schema:
    shapes = dict.fromkeys(shape for question in asked for shape in _json_types_of(question))
    (_, *references), definitions = msgspec.json.schema_components(
        [Envelope, *shapes], schema_hook=attrgetter("schema")
    )
    envelope: Schema = definitions.pop(Envelope.__name__)
    return envelope | {"anyOf": [*references, _ONLY_THE_ENVELOPE], "$defs": definitions}


def _json_types_of(question: Question) -> list[Any]:
    """What `json()` returns, for each kind of result that `answer()` returns."""
    shapes: list[Any] = []
    for result in _returned_by(question.answer):
        shapes += [it for it in _returned_by(result.json) if is_typeddict(it)] or [shape_of(result)]
    # A result without keys is only the envelope. Its own schema would let anything pass.
    return [shape for shape in shapes if is_typeddict(shape) or shape.__struct_fields__]


def _returned_by(function: object) -> tuple[Any, ...]:
    returned = get_type_hints(function)["return"]
    return get_args(returned) or (returned,)
