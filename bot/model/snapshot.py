"""One cluster at one moment."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Literal, get_args

from msgspec import Struct

from bot.model.nodes import Holder, Node, Pool
from bot.model.requests import Request
from bot.model.rules import Partition, Quota, Reservation

Cause = Literal["resources", "priority", "quota", "maintenance", "held", "dependency", "other"]
Topic = Literal["counts", "queue", "quota"]


class Waiting(Struct, frozen=True, gc=False):
    name: str
    team: str
    gpus: int  # for each of `count` jobs
    reason: str  # the scheduler's own code
    cause: Cause
    explanation: str
    request: Request
    user: str | None = None
    id: str | None = None
    count: int = 1
    since: float | None = None
    starts: float | None = None  # the scheduler's estimate
    detail: str | None = None  # the scheduler's own words
    undiagnosed: bool = False  # those words can mislead, so our own fit check should explain it

    @property
    def label(self) -> str:
        return f"{self.team}/{self.name}"


class Gap(Struct, frozen=True):
    """Something that we could not see, and that answers on this topic must own up to."""

    topic: Topic
    text: str
    blinds: bool = False  # a whole kind of thing is missing, so its absence proves nothing


class Entry(Struct, frozen=True, gc=False):
    """The terms on which a request is let in."""

    partition: Partition | None
    choices: Mapping[str, str]  # the traits to submit with, where they are not the user's defaults
    longest: float | None  # that the job may run
    copies: int | None  # that its quotas have room for
    limited: bool  # some quota applies
    unstated: tuple[str, ...]  # resources that a quota counts but the request leaves out


class Offer(Struct, frozen=True, gc=False):
    """Where a request fits."""

    node: Node
    pool: Pool
    free: int
    entry: Entry
    until: Reservation | None

    @property
    def family(self) -> tuple[str | None, ...]:
        """One job can span only the offers that agree in this."""
        return (self.pool.resource, self.pool.model, self.entry.partition.name if self.entry.partition else None)

    def longest(self, now: float) -> float:
        return min(self.entry.longest or math.inf, self.until.start - now if self.until else math.inf)


class Dialect(Struct, frozen=True):
    """The few things that answers must say in a scheduler's own terms."""

    team: str
    snippet_name: str
    snippet: Callable[[Request, Sequence[Offer], float], str]  # given one offer for each node


class Snapshot(Struct, frozen=True):
    dialect: Dialect
    observed_at: float  # the last contact with upstream
    nodes: tuple[Node, ...] = ()  # those with GPUs, in natural order
    other_nodes: frozenset[str] = frozenset()
    waiting: tuple[Waiting, ...] = ()
    quotas: tuple[Quota, ...] = ()
    partitions: Mapping[str, Partition] = {}
    reservations: tuple[Reservation, ...] = ()
    teams: frozenset[str] | None = None  # None when we can't list them
    users: Mapping[str, Sequence[Mapping[str, str]]] = {}  # the traits that each may submit with, default first
    gaps: tuple[Gap, ...] = ()
    usage_unknown: str | None = None  # why nothing can be said of who holds what
    via: str | None = None  # the program that read it, when it was not our own client

    def partition(self, name: str) -> Partition:
        return self.partitions.get(name) or Partition(name)

    @property
    def holders(self) -> Iterator[Holder]:
        return (holder for node in self.nodes for holder in node.holders)


class Scope(Struct, frozen=True):
    """How much of a cluster one question needs. A source may return more."""

    topics: frozenset[Topic] = frozenset(get_args(Topic))
    nodes: tuple[str, ...] = ()
