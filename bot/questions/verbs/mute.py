"""Silence the notices about some nodes for a while, or list what is silenced."""

from collections import defaultdict
from typing import get_args

from msgspec.structs import replace

from bot.errors import InputError
from bot.languages import figure, mark, tr, tr_n
from bot.model.incidents import NOTICE_PREFIX, Incident, NoticeKind
from bot.model.mutes import Mute, in_force
from bot.model.node_names import is_pattern, name_test
from bot.model.text import clip
from bot.model.units import DAY, parse_duration, typed_duration, words_in_duration
from bot.questions.changes import Save
from bot.questions.confirmation import Confirmation
from bot.questions.context import Context
from bot.questions.find_nodes import nodes_matching, nodes_meant, stands_for_several
from bot.questions.query import Query
from bot.questions.question import Question
from bot.wording.amounts import duration, listing
from bot.wording.document import Document, Facts, Line, Mention, Moment, Note, Text, Typed, tr_spans

LONGEST_MUTE = 90 * DAY
MOST_MUTES = 500
MOST_MUTED_NAMES = 20_000
STILL_NEEDED = mark("still needed")  # a snooze's reason, which is stored in English
_MOST_LISTED = 15
_ABOUT_NODES: tuple[NoticeKind, ...] = ("down", "drain", "lost", "idle")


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


def answer(query: Query, context: Context) -> Confirmation:
    if not query.words:
        return Confirmation(_list_of_mutes(context))
    typed, *rest = query.words
    if typed.endswith("?") and context.clusters and not nodes_matching(context, typed):
        typed = typed.rstrip("?") or typed  # a question mark, and no wildcard
    seconds, reason = _duration_and_reason(typed, rest)
    terms = Mute(typed, context.now + seconds, context.member, cluster="", reason=reason)
    if typed.startswith(NOTICE_PREFIX):
        return _mute_notice(context, terms)
    # A pattern has no bound, since it covers whatever comes later. So without admins it stands for today's nodes.
    if is_pattern(typed) and "," not in typed and context.config.notices.admins:
        matches = len(nodes_matching(context, typed))
        reach = tr_n("That matches {n} GPU node now.", "That matches {n} GPU nodes now.", matches)
        return _muted(context, typed, _as_typed(context, terms), " ", reach)
    if not context.clusters and not stands_for_several(typed):  # none can be read, so one name is taken on trust
        return _muted(context, typed, _as_typed(context, terms))
    return _muted(context, typed, _merged(_one_for_each_name(context, terms)))


def _muted(context: Context, typed: str, mutes: list[Mute], *more: str) -> Confirmation:
    names = listing(list(dict.fromkeys(map(mute_name, mutes))))
    said = tr_spans("Muted {names} until {time}.", names=names, time=Moment(mutes[0].until))
    document = Document(["🔕 ", said, *more], actions=[context.button(tr("Unmute"), f"unmute {typed}")])
    return Confirmation(document, [Save(mute) for mute in _as_stored(context, mutes)])


def _list_of_mutes(context: Context) -> Document:
    def fact(mute: Mute) -> tuple[str, Text]:
        cluster = f" ({mute.cluster})" if len(context.asked_clusters) > 1 else ""
        return mute_name(mute) + cluster, mute_terms(mute)

    mutes = sorted(mutes_in_sight(context), key=lambda mute: mute.until)
    if not mutes:
        example = tr_spans("Try {command}.", command=Typed("mute wrk-3 4h replacing a fan"))
        return Document(tr("Nothing is muted."), [Line(example)])
    listed, unlisted = mutes[:_MOST_LISTED], mutes[_MOST_LISTED:]
    the_rest = tr("And {number} that last longer. Add cluster= to narrow the list.", number=len(unlisted))
    parts = [Facts([fact(mute) for mute in listed]), Note(the_rest) if unlisted else None]
    return Document("🔕 " + tr_n("{n} mute.", "{n} mutes.", len(mutes)), parts)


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


def _mute_notice(context: Context, terms: Mute) -> Confirmation:
    """A notice's Mute button names the notice itself, and never shortens a mute."""
    incidents = [incident for incident in context.incidents if incident.is_open and incident.message == terms.pattern]
    if not incidents:
        raise InputError(tr("That incident is over, so there is nothing to mute."))
    index = in_force(context.records.mutes.values(), context.now)
    added = []
    longer = []
    for incident in incidents:
        mute = index.on(incident)
        if mute and mute.until >= terms.until:
            longer.append(mute)
        else:
            added.append(_on_incident(incident, terms))
    if added:
        return _muted(context, terms.pattern, _merged(added))
    first_to_end = min(longer, key=lambda mute: mute.until)
    # Translators: {terms} is "until {time}, by {person}".
    return Confirmation(Document(["🔕 ", tr_spans("That is muted already, {terms}.", terms=mute_terms(first_to_end))]))


def _on_incident(incident: Incident, terms: Mute) -> Mute:
    condition = incident.condition
    is_a_node = condition.kind in _ABOUT_NODES and condition.phase != "idle"
    kinds = _ABOUT_NODES if is_a_node else (condition.kind,)
    return replace(terms, pattern=condition.subject, cluster=incident.cluster, kinds=kinds)


def _one_for_each_name(context: Context, terms: Mute) -> list[Mute]:
    """Each has its cluster, so that nobody silences a namesake in one that they may not see."""
    typed = terms.pattern
    # It may be a workload, a maintenance window, or a node that has gone.
    incidents = [it for it in context.incidents if it.is_open and it.condition.subject.lower() == typed.lower()]
    if incidents:
        return [_on_incident(incident, terms) for incident in incidents]
    nodes = nodes_meant(context, typed)
    if not nodes:
        raise InputError(tr("{node} has no GPUs, so there are no notices to mute.", node=clip(typed, 80)))
    return [replace(terms, pattern=node.name, cluster=cluster.name, kinds=_ABOUT_NODES) for cluster, node in nodes]


def _merged(singles: list[Mute]) -> list[Mute]:
    """One mute for each cluster, however many names it has."""
    by_cluster = defaultdict(list)
    for mute in singles:
        by_cluster[mute.cluster].append(mute)
    merged = []
    for mutes in by_cluster.values():
        kinds = tuple(sorted({kind for mute in mutes for kind in mute.kinds}))
        names = sorted({mute.pattern for mute in mutes})
        merged.append(replace(mutes[0], kinds=kinds).for_names(names))
    return merged


def _as_typed(context: Context, terms: Mute) -> list[Mute]:
    """One for each cluster. But words meant for a restricted one must not be repeated to those who see another."""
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


def _as_stored(context: Context, mutes: list[Mute]) -> list[Mute]:
    """A mute that renews another keeps its reason, unless it gives a new one."""
    existing = {key: mute for key, mute in context.records.mutes.items() if mute.until > context.now}
    _refuse_too_many(existing, mutes)
    restricted = _restricted_clusters(context) & {mute.cluster for mute in mutes}
    stored = []
    for mute in mutes:
        may_speak_of_another = any(cluster != mute.cluster for cluster in restricted)
        reason = "" if may_speak_of_another else mute.reason
        if not reason and mute.key in existing:
            reason = existing[mute.key].reason
        stored.append(replace(mute, reason=reason).to_be_told())
    return stored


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
