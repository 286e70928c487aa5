"""End mutes before their time."""

from collections.abc import Sequence
from dataclasses import dataclass

from bot.errors import InputError
from bot.model.incidents import NOTICE_PREFIX
from bot.model.node_names import is_host_list, short_host
from bot.model.records import Mute
from bot.model.text import clip
from bot.questions.changes import RemoveMute, StateChange
from bot.questions.context import Context
from bot.questions.find_nodes import typed_name_test
from bot.questions.query import Query
from bot.questions.question import Question, Result
from bot.questions.verbs.mute import mutes_in_sight
from bot.wording.document import Document


@dataclass(frozen=True)
class Unmuted(Result):
    typed: str
    mutes: list[Mute]

    def changes(self) -> Sequence[StateChange]:
        return [RemoveMute(mute) for mute in self.mutes]

    def document(self, context: Context) -> Document:
        return Document(f"🔔 Unmuted {'that notice' if self.typed.startswith(NOTICE_PREFIX) else self.typed}.")


def answer(query: Query, context: Context) -> Unmuted:
    if not query.words:
        raise InputError("Unmute what? Try: unmute NAME, unmute all, or mute for the list.")
    typed = query.words[0].lower()
    mutes = _mutes_called(context, typed)
    if not mutes:
        raise InputError(f"{clip(typed, 80)} isn't muted. Say mute for the list.")
    return Unmuted(typed, mutes)


def _mutes_called(context: Context, typed: str) -> list[Mute]:
    mutes = mutes_in_sight(context)
    if typed == "all":
        return mutes
    if is_host_list(typed):
        is_listed = typed_name_test(typed)
        return [mute for mute in mutes if is_listed(mute.pattern)]
    names = {typed} | {
        incident.condition.subject.lower() for incident in context.incidents if incident.message == typed
    }
    return [mute for mute in mutes if names & {mute.pattern.lower(), short_host(mute.pattern)}]


QUESTION = Question(
    verb="unmute",
    answer=answer,
    most_words=1,
    topics=(),
    personal=True,
    slack_only=True,
    may_change=True,
)
