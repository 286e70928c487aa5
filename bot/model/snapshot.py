"""One cluster at one moment."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, get_args

from msgspec import Struct

from bot.model.api_server import ApiServer
from bot.model.jobs import Completions, Job
from bot.model.node_groups import NodeGroup
from bot.model.nodes import Member, Node
from bot.model.plans import Planning
from bot.model.profile import Profile
from bot.model.queues import Queue, QueueTree
from bot.model.rules import DisruptionBudget, Partition, Priority, Quota, Reservation
from bot.model.track_record import TrackRecord
from bot.model.volumes import Storage

Topic = Literal["counts", "queue", "quota"]
# What can't be judged without a kind of object. The first five are the jobs that have such a trait.
Need = Literal[
    "queue",
    "queue-priority",
    "gang-queue",
    "priority-class",
    "service-account",
    "manifest",
    "growth",
    "evictions",
    "topology",
    "runtime",
    "volumes",
]
GapCode = Literal[
    "unreadable",
    "forbidden",
    "stale",
    "skipped",
    "skipped_kindless",
    "hidden_jobs",
    "no_jobs",
    "no_gpu_details",
    "uncounted",
]


class Gap(Struct, frozen=True):
    """Something that we could not see, and that answers on this topic must own up to."""

    topic: Topic
    code: GapCode
    details: tuple[str, ...] = ()  # upstream's error, or each object that was skipped
    count: int = 0
    hides_rules: bool = False  # quotas, partitions or reservations are missing, so their absence proves nothing
    kind: str = ""  # of object that is missing, in the plural
    needed_for: Need | None = None


class Snapshot(Struct, frozen=True, eq=False, weakref=True, dict=True):
    """Compared by identity, so that what is worked out from one can be cached for as long as it lives."""

    profile: Profile
    observed_at: float  # the last contact with upstream
    nodes: tuple[Node, ...] = ()  # those with GPUs, in natural order
    other_nodes: frozenset[str] = frozenset()  # the names of those without
    plain_nodes: tuple[Node, ...] = ()  # those others, where a job's members without GPUs could run
    with_a_free_channel: frozenset[str] = frozenset()  # the names of the nodes whose IMEX channel nobody has claimed
    topology: Mapping[str, str] = {}  # the node label for each level, the narrowest first
    node_groups: tuple[NodeGroup, ...] = ()
    waiting: tuple[Job, ...] = ()  # whole jobs, or parts that name their owner
    helpers: tuple[Member, ...] = ()  # members without GPUs, such as launchers, of jobs that may have some
    short_of_pods: frozenset[str] = frozenset()  # as team/name: jobs whose controllers have yet to make some
    planning: Planning = Planning()
    waiting_helpers: tuple[Job, ...] = ()
    ended: tuple[Job, ...] = ()  # lately
    completions: Mapping[tuple[str, str], Completions] = {}  # by team and name
    accounted_arrays: frozenset[str] = frozenset()  # the ids of those whose ended tasks are all in `ended`
    quotas: tuple[Quota, ...] = ()
    queues: Mapping[str, Queue] = {}  # by the value of a job's trait "queue" or "gang-queue"
    queue_tree: QueueTree = QueueTree()
    priorities: Mapping[str, Priority] = {}  # by class; the default one also under ""
    preemptors: Mapping[tuple[str, str], tuple[str, ...]] = {}  # by a job's trait and value: the values that outrank it
    disruption_budgets: tuple[DisruptionBudget, ...] = ()
    evictions_left: Mapping[tuple[str, str], int] = {}  # by team and name, for the Jobs that could run out
    unseen_by_drains: tuple[str, ...] = ()  # the kinds of object that could change what a drain does
    partitions: Mapping[str, Partition] = {}
    reservations: tuple[Reservation, ...] = ()
    api_server: ApiServer = ApiServer()
    storage: Storage = Storage()
    teams: frozenset[str] | None = None  # None when we can't list them
    users: Mapping[str, Sequence[Mapping[str, str]]] = {}  # the traits that each may submit with, default first
    team_defaults: Mapping[str, Mapping[str, str]] = {}  # the traits that a team's jobs get unless they say otherwise
    fair_shares: Mapping[tuple[str, str], float] = {}  # by team and user, from 0 to 1
    track_record: TrackRecord = TrackRecord()  # which no source knows: `ClusterView` adds it
    gaps: tuple[Gap, ...] = ()
    usage_unknown: str | None = None  # the error that hides who holds what
    own_name: str | None = None  # as its scheduler calls it
    via: str | None = None  # the program that read it, when it was not our own client

    def partition(self, name: str) -> Partition:
        return self.partitions.get(name) or Partition(name)

    def label_for(self, level: str) -> str:
        """Any node label may stand for itself."""
        return self.topology.get(level, level)

    def level_of(self, label: str) -> str:
        return next((level for level, its_label in self.topology.items() if its_label == label), label)

    def outranking(self, trait: str, value: str | None) -> tuple[str, ...]:
        """The QOS that may preempt jobs of this QOS, or the partitions that may preempt those of this partition."""
        return self.preemptors.get((trait, value or ""), ())

    @property
    def all_nodes(self) -> tuple[Node, ...]:
        return self.nodes + self.plain_nodes

    @property
    def shows_jobs(self) -> bool:
        return not self.usage_unknown and all(gap.code != "no_jobs" for gap in self.gaps)

    @property
    def may_hide_jobs(self) -> bool:
        return any(gap.topic != "quota" and gap.code != "uncounted" for gap in self.gaps)

    @property
    def members(self) -> Iterator[Member]:
        """On the nodes with GPUs."""
        return (member for node in self.nodes for member in node.members)

    @property
    def holders(self) -> Iterator[Member]:
        return (holder for node in self.nodes for holder in node.holders)


class Scope(Struct, frozen=True):
    """How much of a cluster one question needs. A source may return more."""

    topics: frozenset[Topic] = frozenset(get_args(Topic))
    nodes: tuple[str, ...] = ()
    job: str = ""  # that it names, which may have ended
    lists_endings: bool = False  # so it needs the jobs that ended well too
