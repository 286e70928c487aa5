"""Set a watch, or list one's own."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from bot.errors import InputError
from bot.model import Role
from bot.model.records import Awaited, Watch
from bot.model.units import DAY, parse_duration
from bot.questions.changes import AddWatch, StateChange
from bot.questions.context import Context
from bot.questions.find_jobs import jobs_called, unknown_job
from bot.questions.find_nodes import one_node_called
from bot.questions.job_words import JOB_OPTIONS, with_job
from bot.questions.query import Query
from bot.questions.question import Question, Result
from bot.questions.typed_names import resolve_names
from bot.wording.amounts import count, duration
from bot.wording.document import Action, Document, Line, Moment, Table, Typed
from bot.wording.jobs import role_text, role_verb

MOST_WATCHES = 10
LONGEST_WATCH = 30 * DAY


class _Target(NamedTuple):
    query: Query  # with its names checked
    awaits: Awaited
    role: Role | None = None


@dataclass(frozen=True)
class Watching(Result):
    watch: Watch
    role: Role | None  # that it awaits room for

    def changes(self) -> Sequence[StateChange]:
        return [AddWatch(self.watch)]

    def document(self, context: Context) -> Document:
        watch = self.watch
        return Document(
            f"I'll message you once, when {self._event()}.",
            [Line([f"The watch expires in {duration(watch.expires - watch.created)}, ", Moment(watch.expires), "."])],
            [Action("Stop watching", f"unwatch {watch.id}")],
            tone="yes",
        )

    def _event(self) -> str:
        if self.role:
            return f"{role_text(self.role, one_per_node=True)} {role_verb(self.role, 'fits', 'fit')}"
        if self.watch.awaits == "start":
            return f"{self.watch.name} starts"
        return f"{self.watch.name} is {self.watch.awaits}"


@dataclass(frozen=True)
class Watches(Result):
    watches: list[Watch]

    def document(self, context: Context) -> Document:
        if not self.watches:
            return Document("You have no watches.", [Line(["Try ", Typed("watch 8 h100"), "."])])
        headline = f"You have {count(len(self.watches), 'watch', 'watches')}."
        return Document(headline, [watches_table(self.watches, context.now)])


def answer(query: Query, context: Context) -> Result:
    own = own_watches(context)
    if not query.words:
        return Watches(own)
    if not context.clusters:
        raise InputError("I can't read any cluster just now, so I can't check what to watch. Try again later.")
    lifetime = parse_duration(query.option("for") or "1d")
    if not 0 < lifetime <= LONGEST_WATCH:
        raise InputError(f"A watch lasts at most {duration(LONGEST_WATCH)}.")
    query = query.but(options=tuple((name, value) for name, value in query.options if name != "for"), page=1)

    query, awaits, role = _target(query, context)
    same = next((watch for watch in own if query_of(watch) == query), None)
    if not same and len(own) >= MOST_WATCHES:
        raise InputError(f"You have {MOST_WATCHES} watches, which is the limit. Remove one with unwatch.")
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
    )
    return Watching(watch, role)


def _target(query: Query, context: Context) -> _Target:
    if query.job:
        job, _ = resolve_names(context.clusters, query.job)
        return _Target(query, "fit", job.roles[0])
    kind, *name = query.words
    if not name:
        raise InputError(f"Which {kind.lower()}? Try: watch {kind.lower()} NAME")
    if kind.lower() == "node":
        return _node_target(query, context, " ".join(name))
    return _job_target(query, context, " ".join(name))


def _node_target(query: Query, context: Context, name: str) -> _Target:
    cluster, node = one_node_called(context, name)
    if not node.is_troubled and not node.in_use:
        raise InputError(f"{node.name} is ready and empty already.")
    return _Target(query.but(words=("node", node.name), cluster=cluster.name), "back" if node.is_troubled else "empty")


def _job_target(query: Query, context: Context, name: str) -> _Target:
    found = jobs_called(context, name)
    if not found:
        raise unknown_job(context, name)
    holders = [holder for _, job in found for holder in job.holders]
    if found[0].job.wait is None and all(holder.status != "not started" for holder in holders):
        raise InputError(f"{name} has started already.")
    return _Target(query.but(words=("job", *query.words[1:]), cluster=found[0].cluster.name), "start")


def _with_job_if_described(query: Query) -> Query:
    describes_a_job = query.words and query.words[0].lower() not in ("node", "job")
    return with_job(query) if describes_a_job else query


def query_of(watch: Watch) -> Query:
    """The one that sets this watch again."""
    return _with_job_if_described(Query("watch", watch.words, watch.options, watch.cluster))


def own_watches(context: Context) -> list[Watch]:
    watches = [watch for watch in context.records.watches.values() if watch.member == context.member]
    return sorted((watch for watch in watches if not watch.ended), key=lambda watch: watch.created)


def watches_table(watches: list[Watch], now: float) -> Table[Watch]:
    def cells(watch: Watch) -> list[str]:
        cluster = f" cluster={watch.cluster}" if watch.cluster else ""
        return [query_of(watch).subject + cluster, f"{duration(watch.expires - now)} left"]

    return Table(watches, cells, action=lambda watch: Action("Stop", f"unwatch {watch.id}"), button_per_row=True)


QUESTION = Question(
    verb="watch",
    answer=answer,
    synonyms=("watches",),
    options=(*JOB_OPTIONS, "for"),
    most_words=None,
    read_words=_with_job_if_described,
    section="Be told, or not",
    examples={"watch 8 h100": "one message when it fits; also watch node NAME and watch job NAME"},
    personal=True,
    slack_only=True,
    may_change=True,
)
