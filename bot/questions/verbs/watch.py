"""Set a watch, or list one's own."""

import hashlib
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from bot.errors import InputError
from bot.languages import mark, tr, tr_as, tr_n
from bot.model import Job, Role
from bot.model.hardware import WELL_KNOWN
from bot.model.records import Awaited, Watch
from bot.model.units import DAY, parse_duration, typed_duration
from bot.questions.changes import Save
from bot.questions.cluster import NodeIn
from bot.questions.confirmation import Confirmation
from bot.questions.context import Context
from bot.questions.find_jobs import jobs_called, unknown_job, whole_jobs_called
from bot.questions.find_nodes import nodes_meant, one_node_meant
from bot.questions.parsing.canonical import as_a_request
from bot.questions.parsing.job_words import JOB_OPTIONS, with_job
from bot.questions.parsing.typed_names import find_model
from bot.questions.query import Query
from bot.questions.question import Question
from bot.questions.search import search
from bot.wording.amounts import duration
from bot.wording.document import Action, Document, Line, Table, Typed, tr_spans
from bot.wording.jobs import role_number, role_text
from bot.wording.reasons import in_full

MOST_WATCHES = 10
LONGEST_WATCH = 30 * DAY

_OF_A_NODE: tuple[Awaited, ...] = ("repair", "empty", "back")  # a new watch awaits the first that has not come
_PROMISES: dict[Awaited, str] = {
    "start": mark("I'll message you once, when {name} starts."),
    "end": mark("I'll message you once, when {name} ends."),
    "repair": mark("I'll message you once, when {name} is back."),
    "back": mark("I'll message you once, when {name} is back."),
    "empty": mark("I'll message you once, when {name} is empty."),
}
_PROMISES_FOR_NEXT_TIME: dict[Awaited, str] = {
    "repair": mark("I'll message you the next time that {name} comes back."),
    "back": mark("I'll message you the next time that {name} comes back."),
    "empty": mark("I'll message you the next time that {name} becomes empty."),
}


class _Target(NamedTuple):
    query: Query  # with its names checked
    awaits: Awaited
    role: Role | None = None  # that it awaits room for
    is_so_already: bool = False
    job_label: str = ""


def answer(query: Query, context: Context) -> Confirmation:
    own = own_watches(context)
    if not query.words:
        return Confirmation(_list_of_watches(own, context.now))
    if not context.clusters:
        raise InputError(tr("I can't read any cluster just now, so I can't check what to watch. Try again later."))
    lifetime = parse_duration(query.option("for") or "1d")
    if not 0 < lifetime <= LONGEST_WATCH:
        raise InputError(tr("A watch lasts at most {duration}.", duration=duration(LONGEST_WATCH)))
    # "Watch again" names the watch that ended with again=, so that the new one awaits the same.
    earlier = context.records.watches.get(query.option("again") or "")
    earlier = earlier if earlier and earlier.member == context.member else None
    query = query.but(options=tuple(option for option in query.options if option[0] not in ("for", "again")), page=1)

    query, awaits, role, is_so_already, job_label = _target(query, context, earlier)
    same = next((watch for watch in own if watch.awaits == awaits and means_the_same(query_of(watch), query)), None)
    if not same and len(own) >= MOST_WATCHES:
        # Translators: unwatch is a command.
        full = tr("You have {number} watches, which is the limit. Remove one with unwatch.", number=MOST_WATCHES)
        raise InputError(full)
    watch = Watch(
        id=same.id if same else hashlib.sha256(f"{context.member} {query} {context.now}".encode()).hexdigest()[:12],
        member=context.member,
        channel=context.asker.channel,
        awaits=awaits,
        words=query.words,
        options=query.options,
        cluster=query.cluster,
        created=context.now,
        expires=context.now + lifetime,
        is_so_already=is_so_already,
        job_label=job_label,
    )
    expiry = tr("The watch expires in {duration}.", duration=duration(lifetime))
    stop = Action(tr("Stop watching"), f"unwatch {watch.id}")
    return Confirmation(Document(_promise(watch, role), [Line(expiry)], [stop], tone="yes"), [Save(watch)])


def _promise(watch: Watch, role: Role | None) -> str:
    if role:
        return tr_n(
            "I'll message you once, when {job} fits.",
            "I'll message you once, when {job} fit.",
            role_number(role),
            job=role_text(role, one_per_node=True),
        )
    promises = _PROMISES_FOR_NEXT_TIME if watch.is_so_already else _PROMISES
    return tr(promises[watch.awaits], name=watch.title)


def _list_of_watches(watches: list[Watch], now: float) -> Document:
    if not watches:
        example = tr_spans("Try {command}.", command=Typed("watch 8 h100"))
        return Document(tr("You have no watches."), [Line(example)])
    headline = tr_n("You have {n} watch.", "You have {n} watches.", len(watches))
    return Document(headline, [watches_table(watches, now)])


def has_come(awaited: Awaited, found: NodeIn, context: Context) -> bool:
    if awaited == "empty":
        return not found.node.in_use
    return _is_repaired(found, context) and (awaited == "repair" or found.node.is_open)


def _is_repaired(found: NodeIn, context: Context) -> bool:
    cluster, node = found
    if cluster.fleet.status_of(node).is_out_or_faulty:
        return False
    ongoing = [it.condition for it in context.incidents if it.cluster == cluster.name and it.resolved is None]
    return not any(cluster.fleet.cannot_see_if_repaired(it) for it in ongoing if it.subject == node.name)


def means_the_same(one: Query, other: Query) -> bool:
    """Whether two watches are for the same thing, however each was spelled, as 8 a100 and 8xA100 are."""
    if (one.cluster or "").lower() != (other.cluster or "").lower():
        return False
    if one.job and other.job:
        return _comparable(one.job) == _comparable(other.job)
    return one.subject.lower() == other.subject.lower()


def _comparable(job: Job) -> Job:
    model = job.shape.model or ""
    singular = model if WELL_KNOWN.fullmatch(model) else model.removesuffix("s")  # an L40S is not several L40
    return job.with_shape(replace(job.shape, model=singular))


def _target(query: Query, context: Context, earlier: Watch | None) -> _Target:
    kind, *name = query.words
    if query.job and (implied := _kind_of_name(query, context)):
        kind, name = implied, [kind]
    elif query.job:
        return _room_target(query, context)
    target = query.but(job=None)
    if kind.lower() == "node":
        return _node_target(target, context, " ".join(name), earlier)
    return _job_target(target, context, " ".join(name))


def _kind_of_name(query: Query, context: Context) -> str | None:
    """For `watch wrk-6`: one word that is no model, but is the name of a node or a job."""
    model = query.job.shape.model if query.job else None
    if len(query.words) > 1 or not model or find_model(context.clusters, model):
        return None
    with suppress(InputError):
        if nodes_meant(context, query.words[0]):
            return "node"
    return "job" if jobs_called(context, query.words[0]) else None


def _room_target(query: Query, context: Context) -> _Target:
    found = search(query, context)
    role = found.job.roles[0]
    if found.verdict == "never":
        never = tr_n(
            "{job} can never fit, so there is nothing to watch for: {reason}.",
            "{job} can never fit, so there is nothing to watch for: {reason}.",
            role_number(role),
            job=role_text(role, one_per_node=True),
            reason=in_full(found.causes[0].reason),
        )
        raise InputError(never)
    return _Target(query, "fit", role)


def _node_target(query: Query, context: Context, name: str, earlier: Watch | None) -> _Target:
    if not name:
        raise InputError(tr("Which node? Try: {command} NAME", command="watch node"))
    if query.options:
        raise InputError(tr("A watch on a node takes no {option}=.", option=query.options[0][0]))
    found = one_node_meant(context, name)
    if found is None:
        raise InputError(tr("{node} has no GPUs.", node=name))
    cluster, node = found
    query = query.but(words=("node", node.name), cluster=cluster.name)
    if earlier and earlier.awaits in _OF_A_NODE:
        return _Target(query, earlier.awaits, is_so_already=has_come(earlier.awaits, found, context))
    for awaited in _OF_A_NODE:
        if not has_come(awaited, found, context):
            return _Target(query, awaited)
    raise InputError(tr("{node} is ready and empty already.", node=node.name))


def _job_target(query: Query, context: Context, name: str) -> _Target:
    if not name:
        raise InputError(tr("Which job? Try: {command} NAME", command="watch job"))
    if query.options:
        raise InputError(tr("A watch on a job takes no {option}=.", option=query.options[0][0]))
    found = jobs_called(context, name)
    if not found:
        raise unknown_job(context, name)
    cluster, job = found[0]
    if job.ending:
        raise InputError(tr("{job} has ended already.", job=name))
    namesakes = [whole for other, whole in whole_jobs_called(context, name) if other is cluster]
    their_own = [it for it in namesakes if it.user in context.asker.users or it.key.team in context.asker.teams]
    whole = (their_own or namesakes)[0]
    of_its_team = [it for it in namesakes if it.key.team == whole.key.team]
    awaits: Awaited = "end" if all(cluster.work.status_of(it).has_started for it in of_its_team) else "start"
    waits_alone = len(of_its_team) == 1 and not whole.holders
    if waits_alone and (never := cluster.work.status_of(whole).never):
        raise InputError(tr("{job} can never start as it is: {reason}.", job=name, reason=in_full(never)))
    # By its id or with its team, so that no other job of that name can ever be taken for it.
    bare_pods_alike = len(of_its_team) > 1 and not whole.whole_id
    exact = f"{whole.key.team}/{name.rpartition('/')[2]}" if bare_pods_alike else whole.whole_id or whole.label
    query = query.but(words=("job", *exact.split()), cluster=cluster.name)
    return _Target(query, awaits, job_label=whole.label if whole.whole_id else "")


def _canonical(query: Query, context: Context) -> Query:
    if kind := _kind_of_name(query, context):
        query = query.but(words=(kind, *query.words), job=None)
    lifetime = parse_duration(query.option("for") or "1d")
    query = as_a_request(query.but(options=tuple(option for option in query.options if option[0] != "for")), context)
    return query if lifetime == DAY else query.but(options=(*query.options, ("for", typed_duration(lifetime))))


def with_job_if_described(query: Query) -> Query:
    describes_a_job = query.words and query.words[0].lower() not in ("node", "job")
    return with_job(query) if describes_a_job else query


def query_of(watch: Watch) -> Query:
    """The query that sets it again. That has no job if an earlier release took words that contradict each other."""
    query = Query("watch", watch.words, watch.options, watch.cluster)
    with suppress(InputError):
        return with_job_if_described(query)
    return query


def subject_of(watch: Watch) -> str:
    return f"job {watch.title}" if watch.job_label else query_of(watch).subject


def own_watches(context: Context) -> list[Watch]:
    watches = [watch for watch in context.records.watches.values() if watch.member == context.member]
    return sorted((watch for watch in watches if not watch.ended), key=lambda watch: watch.created)


def watches_table(watches: list[Watch], now: float) -> Table[Watch]:
    def cells(watch: Watch) -> list[str]:
        cluster = f" cluster={watch.cluster}" if watch.cluster else ""
        return [subject_of(watch) + cluster, tr("{duration} left", duration=duration(watch.expires - now))]

    def stop(watch: Watch) -> Action:
        return Action(tr_as("button", "Stop"), f"unwatch {watch.id}")

    return Table(watches, cells, action=stop, button_per_row=True)


QUESTION = Question(
    verb="watch",
    answer=answer,
    synonyms=("watches",),
    options=(*JOB_OPTIONS, "for", "again"),
    takes="words",
    read_words=with_job_if_described,
    canonical=_canonical,
    more_examples={
        "watch node wrk-3": mark("when it is back, or empty"),
        "watch job train-42": mark("when it starts, or ends"),
        "watch": mark("your watches"),
    },
    # Translators: watch node and watch job are commands.
    examples={"watch 8 h100": mark("one message when it fits; also watch node NAME and watch job NAME")},
    kind="changes state",
)
