"""Turn direct messages off, or on again."""

from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from bot.errors import InputError
from bot.languages import mark, tr
from bot.model.records import Preferences
from bot.questions.changes import SetPreferences, StateChange
from bot.questions.context import Context
from bot.questions.query import Query
from bot.questions.question import Question, Result
from bot.wording.document import Action, Document


@dataclass(frozen=True)
class DirectMessages(Result):
    preferences: Preferences
    is_a_change: bool

    def changes(self) -> Sequence[StateChange]:
        return [SetPreferences(self.preferences)] if self.is_a_change else []

    def document(self, context: Context) -> Document:
        if self.preferences.wants_messages:
            said = tr(
                "Direct messages are on. I'll tell you when your job stalls, is stopped, nears its time limit or can "
                "never start, when its GPUs sit idle, and when a node under it fails."
            )
            return Document(said, actions=[Action(tr("Turn them off"), "dms off")])
        said = tr("Direct messages are off. You'll hear from me only about watches that you set.")
        return Document(said, actions=[Action(tr("Turn them on"), "dms on")])


def answer(query: Query, context: Context) -> DirectMessages:
    if not query.words:
        return DirectMessages(context.preferences, is_a_change=False)
    if not (query.has_word("on") or query.has_word("off")):
        raise InputError(tr("Say {on}, or {off}.", on="dms on", off="dms off"))
    return DirectMessages(replace(context.preferences, wants_messages=query.has_word("on")), is_a_change=True)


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
