"""One cluster at one moment."""

from collections.abc import Callable, Iterator, Mapping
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


class Offer(Struct, frozen=True, gc=False):
    """Where a request fits."""

    node: Node
    pool: Pool
    free: int
    partition: Partition | None = None
    until: Reservation | None = None


class Dialect(Struct, frozen=True):
    """The few things that answers must say in a scheduler's own terms."""

    team: str
    snippet_name: str
    snippet: Callable[[Request, Offer, float], str]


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
    users: Mapping[str, Mapping[str, str]] = {}  # the traits that each one's jobs get by default
    gaps: tuple[Gap, ...] = ()
    usage_unknown: str | None = None  # why nothing can be said of who holds what
    via: str | None = None  # the program that read it, when it was not our own client

    @property
    def holders(self) -> Iterator[Holder]:
        return (holder for node in self.nodes for holder in node.holders)


class Scope(Struct, frozen=True):
    """How much of a cluster one question needs. A source may return more."""

    topics: frozenset[Topic] = frozenset(get_args(Topic))
    nodes: tuple[str, ...] = ()
