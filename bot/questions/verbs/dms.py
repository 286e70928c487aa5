"""Turn direct messages off, or on again."""

from msgspec.structs import replace

from bot.errors import InputError
from bot.languages import mark, tr
from bot.questions.changes import Save
from bot.questions.confirmation import Confirmation
from bot.questions.context import Context
from bot.questions.query import Query
from bot.questions.question import Question
from bot.wording.document import Action, Document


def answer(query: Query, context: Context) -> Confirmation:
    if not query.words:
        return Confirmation(_document(context.preferences.wants_messages))
    if not (query.has_word("on") or query.has_word("off")):
        raise InputError(tr("Say {on}, or {off}.", on="dms on", off="dms off"))
    are_on = query.has_word("on")
    return Confirmation(_document(are_on), [Save(replace(context.preferences, wants_messages=are_on))])


def _document(are_on: bool) -> Document:
    if are_on:
        said = tr(
            "Direct messages are on. I'll tell you if your job is stuck, stopped, idle or nearly out of time, or if "
            "its node fails."
        )
        return Document(said, actions=[Action(tr("Turn them off"), "dms off")])
    said = tr("Direct messages are off. You'll hear from me only about watches that you set.")
    return Document(said, actions=[Action(tr("Turn them on"), "dms on")])


QUESTION = Question(
    verb="dms",
    answer=answer,
    synonyms=("dm",),
    takes="words",
    most_words=1,
    examples={"dms off": mark("no direct messages unless you ask")},
    reads=(),
    kind="changes state",
)
