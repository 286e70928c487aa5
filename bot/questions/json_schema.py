"""The JSON Schema of the answers, made from the types of each question's results."""

from functools import cache
from operator import attrgetter
from typing import Any, get_args, get_type_hints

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
    shapes = dict.fromkeys(shape for question in asked for shape in _shapes_of(question))
    (_, *references), definitions = msgspec.json.schema_components(
        [Envelope, *shapes], schema_hook=attrgetter("schema")
    )
    envelope: Schema = definitions.pop(Envelope.__name__)
    return envelope | {"anyOf": [*references, _ONLY_THE_ENVELOPE], "$defs": definitions}


def _shapes_of(question: Question) -> list[type[msgspec.Struct]]:
    """One for each kind of result that it returns. A result without keys is only the envelope."""
    returned = get_type_hints(question.answer)["return"]
    shapes = map(shape_of, get_args(returned) or [returned])
    return [shape for shape in shapes if shape.__struct_fields__]
