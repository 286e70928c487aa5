"""Silence the notices about some nodes for a while, or list what is silenced."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from bot.errors import InputError
from bot.languages import figure, mark, tr, tr_n
from bot.model.incidents import NOTICE_PREFIX
from bot.model.mutes import Mute, in_force
from bot.model.node_names import is_pattern
from bot.model.text import clip
from bot.model.units import DAY, parse_duration, typed_duration, words_in_duration
from bot.questions.changes import AddMute, StateChange
from bot.questions.context import Context
from bot.questions.find_nodes import nodes_matching, nodes_meant
from bot.questions.query import Query
from bot.questions.question import Question, Result
from bot.wording.amounts import duration, listing
from bot.wording.document import Document, Facts, Line, Member, Moment, Note, Text, Typed, tr_spans

LONGEST_MUTE = 90 * DAY
MOST_MUTES = 500
MOST_MUTED_NAMES = 20_000
STILL_NEEDED = mark("still needed")  # a snooze's reason, which is stored in English
_MOST_LISTED = 15

Subjects = dict[str, list[str]]  # by cluster, so that nobody silences one that they may not see


@dataclass(frozen=True)
class Muted(Result):
    typed: str
    mutes: list[Mute]
    nodes_matched: int | None = None  # by a pattern

    def changes(self) -> Sequence[StateChange]:
        return [AddMute(mute) for mute in self.mutes]

    def document(self, context: Context) -> Document:
        what = listing(list(dict.fromkeys(map(mute_name, self.mutes))))
        headline = ["🔕 ", tr_spans("Muted {names} until {time}.", names=what, time=Moment(self.mutes[0].until))]
        if self.nodes_matched is not None:
            reach = tr_n("That matches {n} GPU node now.", "That matches {n} GPU nodes now.", self.nodes_matched)
            headline += [" ", reach]
        return Document(headline, actions=[context.button(tr("Unmute"), f"unmute {self.typed}")])


@dataclass(frozen=True)
class MutedAlready(Result):
    mute: Mute

    def document(self, context: Context) -> Document:
        # Translators: {terms} is "until {time}, by {person}".
        return Document(["🔕 ", tr_spans("That is muted already, {terms}.", terms=mute_terms(self.mute))])


@dataclass(frozen=True)
class Mutes(Result):
    mutes: list[Mute]  # those that end soonest first

    def document(self, context: Context) -> Document:
        def fact(mute: Mute) -> tuple[str, Text]:
            cluster = f" ({mute.cluster})" if len(context.asked_clusters) > 1 else ""
            return mute_name(mute) + cluster, mute_terms(mute)

        if not self.mutes:
            example = tr_spans("Try {command}.", command=Typed("mute wrk-3 4h replacing a fan"))
            return Document(tr("Nothing is muted."), [Line(example)])
        listed = Facts([fact(mute) for mute in self.mutes[:_MOST_LISTED]])
        return Document("🔕 " + tr_n("{n} mute.", "{n} mutes.", len(self.mutes)), [listed, self._the_rest()])

    def _the_rest(self) -> Note | None:
        unlisted = len(self.mutes) - _MOST_LISTED
        if unlisted <= 0:
            return None
        return Note(tr("And {number} that last longer. Add cluster= to narrow the list.", number=unlisted))


def mute_name(mute: Mute) -> str:
    if not mute.names:
        return mute.pattern
    return tr("{names} ({number} in all)", names=mute.pattern, number=figure(len(mute.names)))


def mute_terms(mute: Mute) -> Text:
    until, by = Moment(mute.until), Member(mute.by)
    if not mute.reason:
        return tr_spans("until {time}, by {person}", time=until, person=by)
    reason = tr(STILL_NEEDED) if mute.reason == STILL_NEEDED else mute.reason
    return tr_spans("until {time}, by {person}: {reason}", time=until, person=by, reason=reason)


def answer(query: Query, context: Context) -> Result:
    if not query.words:
        return Mutes(sorted(mutes_in_sight(context), key=lambda mute: mute.until))
    typed, *rest = query.words
    if typed.endswith("?") and context.clusters and not nodes_matching(context, typed):
        typed = typed.rstrip("?") or typed  # a question mark, and no wildcard
    seconds, reason = _duration_and_reason(typed, rest)
    terms = Mute(typed, context.now + seconds, context.member, reason=reason)
    if typed.startswith(NOTICE_PREFIX):
        return _mute_notice(context, terms)
    if (is_pattern(typed) and "," not in typed) or not context.clusters:
        mutes = [replace(terms, cluster=cluster) for cluster in context.asked_clusters]
        matched = len(nodes_matching(context, typed)) if is_pattern(typed) else None
        return Muted(typed, _checked(context, mutes), matched)
    return Muted(typed, _checked(context, _mutes_for(_subjects(context, typed), terms)))


def mutes_in_sight(context: Context) -> list[Mute]:
    current = [mute for mute in context.records.mutes.values() if mute.until > context.now]
    return [mute for mute in current if mute.cluster is None or mute.cluster in context.asked_clusters]


def _duration_and_reason(typed: str, words: list[str]) -> tuple[float, str]:
    if words and words[0].lower() == "for":
        words = words[1:]
    if not words:
        commands = [f"mute {clip(typed, 80)} {length}" for length in ("4h", "1d")]
        raise InputError(tr("For how long? Try: {command}", command=commands[0]), commands)
    words = [words[0].removeprefix("for="), *words[1:]]
    length = words_in_duration(words) or 1
    seconds = parse_duration(" ".join(words[:length]))
    if not 0 < seconds <= LONGEST_MUTE:
        raise InputError(tr("A mute lasts at most {duration}.", duration=duration(LONGEST_MUTE)))
    return seconds, clip(" ".join(words[length:]), 200)


def _mute_notice(context: Context, terms: Mute) -> Result:
    """A notice's button names the notice itself. It never shortens a mute."""
    incidents = [incident for incident in context.incidents if incident.is_open and incident.message == terms.pattern]
    if not incidents:
        raise InputError(tr("That incident is over, so there is nothing to mute."))
    index = in_force(context.records.mutes.values(), context.now)
    subjects: Subjects = defaultdict(list)
    longer = []
    for incident in incidents:
        mute = index.on(incident)
        if mute and mute.until >= terms.until:
            longer.append(mute)
        else:
            subjects[incident.cluster].append(incident.condition.subject)
    if not subjects:
        return MutedAlready(min(longer, key=lambda mute: mute.until))
    return Muted(terms.pattern, _checked(context, _mutes_for(subjects, terms)))


def _subjects(context: Context, typed: str) -> Subjects:
    subjects: Subjects = defaultdict(list)
    for incident in context.incidents:  # a workload, a maintenance window, or a node that has gone
        if incident.is_open and incident.condition.subject.lower() == typed.lower():
            subjects[incident.cluster].append(incident.condition.subject)
    if subjects:
        return subjects
    for cluster, node in nodes_meant(context, typed):
        subjects[cluster.name].append(node.name)
    if not subjects:
        raise InputError(tr("{node} has no GPUs, so it never makes news.", node=clip(typed, 80)))
    return subjects


def _mutes_for(subjects: Subjects, terms: Mute) -> list[Mute]:
    """One for each cluster, however many names it has."""
    return [replace(terms, cluster=cluster).for_names(sorted(set(names))) for cluster, names in subjects.items()]


def _checked(context: Context, mutes: list[Mute]) -> list[Mute]:
    """Within the limits. One that renews another keeps its reason, unless it gives a new one."""
    existing = {key: mute for key, mute in context.records.mutes.items() if mute.until > context.now}
    afterwards = existing | {mute.key: mute for mute in mutes}
    if len(afterwards) > max(MOST_MUTES, len(existing)):
        raise InputError(
            tr("There are {number} mutes, which is the limit. Use a pattern, or unmute some.", number=MOST_MUTES)
        )
    if sum(len(mute.names) for mute in afterwards.values()) > MOST_MUTED_NAMES:
        most = figure(MOST_MUTED_NAMES)
        raise InputError(tr("Mutes may name {number} nodes in all. Use a pattern, or unmute some.", number=most))
    return [replace(mute, reason=mute.reason or existing.get(mute.key, mute).reason) for mute in mutes]


def _canonical(query: Query, context: Context) -> Query:
    if len(query.words) < 2:
        return query
    typed, *rest = query.words
    seconds, reason = _duration_and_reason(typed, rest)
    return query.but(words=(typed.lower(), typed_duration(seconds), *reason.split()))


QUESTION = Question(
    verb="mute",
    answer=answer,
    synonyms=("mutes",),
    most_words=None,
    free_text=True,
    canonical=_canonical,
    more_examples={"mute wrk-* 1d new fans": mark("several nodes, with a reason"), "mute": mark("what is muted")},
    section="notices",
    # Translators: unmute is a command.
    examples={"mute wrk-3 4h": mark("silence its notices; unmute ends that")},
    personal=True,
    slack_only=True,
    may_change=True,
)
