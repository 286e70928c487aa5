"""Silence the notices about some nodes for a while, or list what is silenced."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, get_args

from msgspec.structs import replace

from bot.errors import InputError
from bot.languages import figure, mark, tr, tr_n
from bot.model.incidents import NOTICE_PREFIX, Incident, NoticeKind
from bot.model.mutes import Mute, in_force
from bot.model.node_names import is_pattern, name_test
from bot.model.text import clip
from bot.model.units import DAY, parse_duration, typed_duration, words_in_duration
from bot.questions.changes import AddMute, StateChange
from bot.questions.context import Context
from bot.questions.find_nodes import nodes_matching, nodes_meant, stands_for_several
from bot.questions.query import Query
from bot.questions.question import Question, Result
from bot.wording.amounts import duration, listing
from bot.wording.document import Document, Facts, Line, Mention, Moment, Note, Text, Typed, tr_spans

LONGEST_MUTE = 90 * DAY
MOST_MUTES = 500
MOST_MUTED_NAMES = 20_000
STILL_NEEDED = mark("still needed")  # a snooze's reason, which is stored in English
_MOST_LISTED = 15
_ABOUT_NODES: tuple[NoticeKind, ...] = ("down", "drain", "lost", "idle")


class _Subject(NamedTuple):
    cluster: str  # so that nobody silences one that they may not see
    name: str
    kinds: tuple[NoticeKind, ...] = _ABOUT_NODES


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
    until, by = Moment(mute.until), Mention(mute.by)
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
    terms = Mute(typed, context.now + seconds, context.member, cluster="", reason=reason)
    if typed.startswith(NOTICE_PREFIX):
        return _mute_notice(context, terms)
    # A pattern has no bound, since it covers whatever comes later. So without admins it stands for today's nodes.
    if is_pattern(typed) and "," not in typed and context.config.notices.admins:
        return Muted(typed, _checked(context, _as_typed(context, terms)), len(nodes_matching(context, typed)))
    if not context.clusters and not stands_for_several(typed):  # none can be read, so one name is taken on trust
        return Muted(typed, _checked(context, _as_typed(context, terms)))
    return Muted(typed, _checked(context, _mutes_for(_subjects(context, typed), terms)))


def mutes_in_sight(context: Context) -> list[Mute]:
    current = [mute for mute in context.records.mutes.values() if mute.until > context.now]
    return [mute for mute in current if mute.cluster in context.asked_clusters]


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
    subjects = []
    longer = []
    for incident in incidents:
        mute = index.on(incident)
        if mute and mute.until >= terms.until:
            longer.append(mute)
        else:
            subjects.append(_subject_of(incident))
    if not subjects:
        return MutedAlready(min(longer, key=lambda mute: mute.until))
    return Muted(terms.pattern, _checked(context, _mutes_for(subjects, terms)))


def _subject_of(incident: Incident) -> _Subject:
    condition = incident.condition
    is_a_node = condition.kind in _ABOUT_NODES and condition.phase != "idle"
    return _Subject(incident.cluster, condition.subject, _ABOUT_NODES if is_a_node else (condition.kind,))


def _subjects(context: Context, typed: str) -> list[_Subject]:
    # It may be a workload, a maintenance window, or a node that has gone.
    incidents = [it for it in context.incidents if it.is_open and it.condition.subject.lower() == typed.lower()]
    if incidents:
        return [_subject_of(incident) for incident in incidents]
    nodes = nodes_meant(context, typed)
    if not nodes:
        raise InputError(tr("{node} has no GPUs, so it never makes news.", node=clip(typed, 80)))
    return [_Subject(cluster.name, node.name) for cluster, node in nodes]


def _mutes_for(subjects: Sequence[_Subject], terms: Mute) -> list[Mute]:
    """One for each cluster, however many names it has."""
    by_cluster = defaultdict(list)
    for subject in subjects:
        by_cluster[subject.cluster].append(subject)
    mutes = []
    for cluster, own in by_cluster.items():
        kinds = tuple(sorted({kind for subject in own for kind in subject.kinds}))
        names = sorted({subject.name for subject in own})
        mutes.append(replace(terms, cluster=cluster, kinds=kinds).for_names(names))
    return mutes


def _as_typed(context: Context, terms: Mute) -> list[Mute]:
    """Words that are meant for a restricted cluster must not be repeated to those who see another."""
    clusters = context.asked_clusters
    if _restricted_clusters(context) and len(context.config.clusters) > 1 and not context.named_cluster:
        matching = {found.cluster.name for found in nodes_matching(context, terms.pattern)}
        matching |= {it.cluster for it in context.incidents if name_test(terms.pattern)(it.condition.subject)}
        clusters = [cluster for cluster in clusters if cluster in matching]
    if not clusters:
        # Translators: cluster= is typed as it is.
        unsure = tr("I know nothing called {name} just now. Add cluster= to mute it.", name=clip(terms.pattern, 80))
        raise InputError(unsure)
    return [replace(terms, cluster=cluster, kinds=get_args(NoticeKind)) for cluster in clusters]


def _restricted_clusters(context: Context) -> set[str]:
    return {cluster.name for cluster in context.config.clusters if cluster.is_restricted}


def _checked(context: Context, mutes: list[Mute]) -> list[Mute]:
    """As they are to be stored. One that renews another keeps its reason, unless it gives a new one."""
    existing = {key: mute for key, mute in context.records.mutes.items() if mute.until > context.now}
    _refuse_too_many(existing, mutes)
    restricted = _restricted_clusters(context) & {mute.cluster for mute in mutes}
    checked = []
    for mute in mutes:
        may_speak_of_another = any(cluster != mute.cluster for cluster in restricted)
        reason = "" if may_speak_of_another else mute.reason
        if not reason and mute.key in existing:
            reason = existing[mute.key].reason
        checked.append(replace(mute, reason=reason).to_be_told())
    return checked


def _refuse_too_many(existing: dict[str, Mute], mutes: list[Mute]) -> None:
    afterwards = existing | {mute.key: mute for mute in mutes}
    if len(afterwards) > max(MOST_MUTES, len(existing)):
        raise InputError(
            tr("There are {number} mutes, which is the limit. Use a pattern, or unmute some.", number=MOST_MUTES)
        )
    if sum(len(mute.names) for mute in afterwards.values()) > MOST_MUTED_NAMES:
        most = figure(MOST_MUTED_NAMES)
        raise InputError(tr("Mutes may name {number} nodes in all. Use a pattern, or unmute some.", number=most))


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
    takes="text",
    canonical=_canonical,
    more_examples={"mute wrk-[1-4] 1d new fans": mark("several nodes, with a reason"), "mute": mark("what is muted")},
    # Translators: unmute is a command.
    examples={"mute wrk-3 4h": mark("silence its notices; unmute ends that")},
    kind="changes state",
)
