"""Checking people's watches. Each ends in exactly one direct message."""

from collections.abc import Sequence

from msgspec.structs import replace

from bot.errors import InputError
from bot.languages import tr, tr_n
from bot.model import Role, Unjudged
from bot.model.endings import Ending
from bot.model.records import Outcome, Watch
from bot.model.units import MINUTE
from bot.notices.messages.shared import sentences
from bot.notices.posts import Post
from bot.questions.caveats import why_shaky
from bot.questions.cluster import ClusterView
from bot.questions.context import Context
from bot.questions.endings.diagnosing import account_of_named
from bot.questions.find_jobs import jobs_called, remembered_jobs, whole_jobs_called
from bot.questions.find_nodes import one_node_meant
from bot.questions.search import search_again
from bot.questions.verbs.watch import has_come, query_of, subject_of
from bot.status import ending_of
from bot.wording.amounts import as_sentence, duration, listing
from bot.wording.document import Action, Code, Document, Part, Tone
from bot.wording.endings import ending_text
from bot.wording.jobs import role_number, role_text
from bot.wording.statuses import unjudged_text

_Sighting = tuple[Outcome, ClusterView]  # and the cluster whose reading shows it


def check(watch: Watch, context: Context | None, now: float) -> Watch:
    """`context` holds only current readings, so stale data fires nothing and restarts the count."""
    if now >= watch.expires:
        return replace(watch, ended=now)
    if context is None or not context.clusters:
        return replace(watch, seen_at=None)
    try:
        sighting = _look(watch, context)
    except InputError:  # its node or model is missing for now
        return replace(watch, seen_at=None)
    if sighting is None:
        return replace(watch, seen_at=None, is_so_already=False)
    if watch.is_so_already:
        return watch
    outcome, cluster = sighting
    read_at = cluster.reading.fetched_at
    if watch.seen_at in (None, read_at):  # it must hold in two readings in a row
        return replace(watch, seen_at=read_at)
    return replace(watch, ended=now, outcome=outcome)


def _look(watch: Watch, context: Context) -> _Sighting | None:
    if watch.awaits == "fit":
        return _look_for_room(watch, context)
    if watch.awaits in ("start", "end"):
        return _look_at_job(watch, context)
    found = one_node_meant(context, watch.name)
    if found is None or not has_come(watch.awaits, found, context):
        return None
    return Outcome("empty" if watch.awaits == "empty" else "back", found.node.name), found.cluster


def _look_for_room(watch: Watch, context: Context) -> _Sighting | None:
    query = query_of(watch)
    if query.job is None:
        return None
    found = search_again(query, context)
    if found.placement is None:
        return None
    cluster = found.best.cluster
    outcome = Outcome(
        "fits",
        nodes=tuple(found.placement.nodes),
        cluster=cluster.name if len(context.clusters) > 1 else None,
        role=found.job.roles[0],
        unjudged=found.placement.unjudged,
        snippet=found.snippet or "",
        shaky=found.shaky_nodes,
    )
    return outcome, cluster


def _look_at_job(watch: Watch, context: Context) -> _Sighting | None:
    cluster = context.clusters[0]  # such a watch names its cluster
    found = whole_jobs_called(context, watch.name)
    nodes = [holder.node for _, job in found for holder in job.holders]
    if watch.awaits == "start" and found and all(it.status.is_working for it in found):
        return Outcome("started", watch.title, tuple(dict.fromkeys(nodes))), cluster
    if found or cluster.snapshot.may_hide_jobs:
        return None
    members = jobs_called(context, watch.name)
    ended = [job for _, job in members or remembered_jobs(context, watch.name)]
    ending = ending_of(ended, since=watch.created - MINUTE)
    if cluster.work.may_go_on(watch.name, ending):
        return None
    if watch.awaits == "end" or (ending and ending.how != "GONE"):
        run = account_of_named(context, watch.name, members).run if ending else None
        return Outcome("ended", watch.title, ending=ending or Ending("GONE", None), run=run), cluster
    return Outcome("left_queue", watch.title), cluster


def post_key(watch: Watch) -> str:
    return f"watch-{watch.id}"


def post_for(watch: Watch) -> Post:
    return Post(post_key(watch), watch.member, _message(watch))


def _message(watch: Watch) -> Document:
    query = query_of(watch)
    outcome = watch.outcome
    job_is_past_waiting = watch.awaits in ("start", "end") and outcome is not None
    again = [] if job_is_past_waiting else [Action(tr("Watch again"), f"{query} again={watch.id}")]
    if outcome is None:
        lifetime = duration(watch.expires - watch.created)
        expired = tr("Your watch for {subject} expired after {duration}.", subject=subject_of(watch), duration=lifetime)
        return Document(expired, actions=again)
    parts: list[Part] = [*why_shaky(outcome.shaky, watch.ended or watch.created)]
    parts += [Code(outcome.snippet)] if outcome.snippet else []
    headline = sentences(_news(outcome), tr("That ends your watch."))
    return Document(headline, parts, again, _tone(outcome))


def _tone(outcome: Outcome) -> Tone:
    has_failed = outcome.ending is not None and outcome.ending.how not in ("COMPLETED", "GONE")
    return "warning" if outcome.unjudged or has_failed else "yes"


def _news(outcome: Outcome) -> str:
    nodes = listing(outcome.nodes) + (f" ({outcome.cluster})" if outcome.cluster else "")
    if outcome.role:
        return _room(outcome.role, nodes, outcome.unjudged)
    if outcome.ending:
        return tr("{job} {ended}.", job=outcome.name, ended=ending_text(outcome.ending))
    match outcome.code:
        case "back":
            return tr("{node} is back.", node=outcome.name)
        case "empty":
            return tr("{node} is empty.", node=outcome.name)
        case "started":
            return tr("{job} has started, on {nodes}.", job=outcome.name, nodes=nodes)
        case "left_queue":
            return tr("{job} has left the queue: it ran and finished, or it was removed.", job=outcome.name)
    return outcome.name


def _room(role: Role, nodes: str, unjudged: Sequence[Unjudged]) -> str:
    job = role_text(role, one_per_node=True)
    if not unjudged:
        return tr_n("{job} fits now on {nodes}.", "{job} fit now on {nodes}.", role_number(role), job=job, nodes=nodes)
    may_fit = tr_n(
        "{job} may fit now on {nodes}, but I can't be sure.",
        "{job} may fit now on {nodes}, but I can't be sure.",
        role_number(role),
        job=job,
        nodes=nodes,
    )
    return sentences(may_fit, *map(as_sentence, unjudged_text(unjudged)))
