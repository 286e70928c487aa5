"""Silence the notices about some nodes for a while, or list what is silenced."""

from collections.abc import Sequence
from dataclasses import dataclass

from bot.errors import InputError
from bot.model.incidents import NOTICE_PREFIX
from bot.model.node_names import is_host_list, is_pattern
from bot.model.records import Mute
from bot.model.text import clip
from bot.model.units import DAY, parse_duration
from bot.questions.changes import AddMute, StateChange
from bot.questions.context import Context
from bot.questions.find_nodes import nodes_called, nodes_matching
from bot.questions.query import Query
from bot.questions.question import Question, Result
from bot.wording.amounts import count, duration
from bot.wording.document import Document, Facts, Line, Member, Moment, Note, Text, Typed

LONGEST_MUTE = 90 * DAY
MOST_MUTES = 500
_MOST_LISTED = 15


@dataclass(frozen=True)
class Muted(Result):
    typed: str
    mutes: list[Mute]
    nodes_matched: int | None  # by a pattern

    def changes(self) -> Sequence[StateChange]:
        return [AddMute(mute) for mute in self.mutes]

    def document(self, context: Context) -> Document:
        first = self.mutes[0]
        is_one_subject = all(mute.pattern == first.pattern for mute in self.mutes)
        what = first.pattern if is_one_subject else count(len(self.mutes), "subject")
        reach = "" if self.nodes_matched is None else f" That matches {count(self.nodes_matched, 'GPU node')} now."
        undo = context.button("Unmute", f"unmute {self.typed}")
        return Document([f"🔕 Muted {what} until ", Moment(first.until), ".", reach], actions=[undo])


@dataclass(frozen=True)
class Mutes(Result):
    mutes: list[Mute]  # those that end soonest first

    def document(self, context: Context) -> Document:
        def fact(mute: Mute) -> tuple[str, Text]:
            name = f"{mute.pattern} ({mute.cluster})" if len(context.asked_clusters) > 1 else mute.pattern
            reason = f": {mute.reason}" if mute.reason else ""
            return name, ["until ", Moment(mute.until), ", by ", Member(mute.by), reason]

        if not self.mutes:
            return Document("Nothing is muted.", [Line(["Try ", Typed("mute wrk-3 4h replacing a fan"), "."])])
        unlisted = len(self.mutes) - _MOST_LISTED
        more = Note(f"And {unlisted} that last longer. Add cluster= to narrow the list.") if unlisted > 0 else None
        listed = Facts([fact(mute) for mute in self.mutes[:_MOST_LISTED]])
        return Document(f"🔕 {count(len(self.mutes), 'mute')}.", [listed, more])


def answer(query: Query, context: Context) -> Result:
    if not query.words:
        return Mutes(sorted(mutes_in_sight(context), key=lambda mute: mute.until))
    typed, *rest = query.words
    if not rest:
        raise InputError(f"For how long? Try: mute {clip(typed, 80)} 4h")
    seconds = parse_duration(rest[0])
    if not 0 < seconds <= LONGEST_MUTE:
        raise InputError(f"A mute lasts at most {duration(LONGEST_MUTE)}.")
    if len(context.records.mutes) >= MOST_MUTES:
        raise InputError(f"There are {MOST_MUTES} mutes, which is the limit. Use a pattern, or unmute some.")
    until = context.now + seconds
    reason = clip(" ".join(rest[1:]), 200)
    mutes = [Mute(pattern, until, context.member, cluster, reason) for cluster, pattern in _subjects(context, typed)]
    return Muted(typed, mutes, len(nodes_matching(context, typed)) if is_pattern(typed) else None)


def mutes_in_sight(context: Context) -> list[Mute]:
    in_force = [mute for mute in context.records.mutes.values() if mute.until > context.now]
    return [mute for mute in in_force if mute.cluster is None or mute.cluster in context.asked_clusters]


def _subjects(context: Context, typed: str) -> list[tuple[str, str]]:
    """Each with its cluster, so that nobody silences a cluster that they may not see."""
    open_incidents = [incident for incident in context.incidents if incident.is_open]
    if typed.startswith(NOTICE_PREFIX):  # a notice's button names the notice itself
        if in_it := [(it.cluster, it.condition.subject) for it in open_incidents if it.message == typed]:
            return in_it
        raise InputError("That incident is over, so there is nothing to mute.")
    if is_host_list(typed):
        if nodes := nodes_matching(context, typed):
            return [(cluster.name, node.name) for cluster, node in nodes]
        raise InputError(f"I know no GPU node in {clip(typed, 80)}.")
    if is_pattern(typed) or not context.clusters:
        return [(cluster, typed) for cluster in context.asked_clusters]
    if in_the_news := [(it.cluster, typed) for it in open_incidents if it.condition.subject.lower() == typed.lower()]:
        return list(dict.fromkeys(in_the_news))
    if nodes := nodes_called(context, typed):
        return [(cluster.name, node.name) for cluster, node in nodes]
    raise InputError(f"{typed} has no GPUs, so it never makes news.")


QUESTION = Question(
    verb="mute",
    answer=answer,
    synonyms=("mutes",),
    most_words=None,
    free_text=True,
    section="Be told, or not",
    examples={"mute wrk-3 4h": "silence its notices; unmute ends that"},
    personal=True,
    slack_only=True,
    may_change=True,
)
