"""Nodes, their GPUs, and who holds them."""

import math
from collections.abc import Mapping
from functools import lru_cache
from typing import TYPE_CHECKING, Literal, Self

from msgspec import Struct, msgpack, structs

from bot.model.amounts import NOTHING, Amounts
from bot.model.hardware import memory_in_name, nominal_gb, short_name
from bot.model.plans import Booking
from bot.model.selectors import PodRule, Taint
from bot.model.statuses import Failure, Kind, Trouble, Unjudged

if TYPE_CHECKING:
    from bot.model.jobs import Job

State = Literal["ready", "draining", "drained", "down", "reserved", "sleeping"]
OUT_OF_SERVICE: tuple[State, ...] = ("down", "draining", "drained")
MemberStatus = Literal[
    "not started", "not reporting", "node down", "terminating", "suspended", "ending", "unused claim"
]


class Share(Struct, frozen=True, gc=False, omit_defaults=True):
    """A part of one card. By default, all of its memory."""

    memory_mib: int | None = None
    fraction: float = 1  # of its memory, where no amount is given
    cores: int = 0  # per cent
    splits_whole_cards: bool = False  # its scheduler takes an ordinary card to share, and needs no slots

    def memory_on(self, card: "Card") -> int:
        return self.memory_mib or max(1, int(self.fraction * card.memory_mib))


class Card(Struct, frozen=True, gc=False):
    """A card that jobs share by memory."""

    memory_mib: int
    slots: int | None = None  # the most sharers that it takes
    healthy: bool = True
    sharers: int = 0
    memory_mib_held: int = 0
    cores_held: int = 0

    @property
    def memory_mib_free(self) -> int:
        return max(0, self.memory_mib - self.memory_mib_held)

    def with_share(self, share: Share) -> Self:
        return structs.replace(
            self,
            sharers=self.sharers + 1,
            memory_mib_held=self.memory_mib_held + share.memory_on(self),
            cores_held=self.cores_held + share.cores,
        )


class Pool(Struct, frozen=True, gc=False):
    """The unit of counting: a node's whole cards, its slices of one profile, or its shares."""

    resource: str
    kind: Kind = "whole"
    model: str | None = None
    memory_mib: int | None = None
    profile: str | None = None
    total: int = 0
    held: int = 0
    free: int = 0
    unhealthy: int = 0
    # The most that one job could take if the node let it in. Unlike `free`, it outlasts a cordon
    # and includes slices that would be carved on demand.
    vacant: int = 0
    vacant_when_empty: int | None = None  # the same with nothing held, where that is not `total`
    aliases: tuple[str, ...] = ()  # other resource names that reach these devices
    selector: tuple[str, str] | None = None  # what picks this model, in the scheduler's terms
    unjudged: Unjudged | None = None  # why its numbers promise no fit
    gives_several: bool | None = True  # to one container; None where only the device plugin's own config says
    withheld: Trouble | None = None  # why an open node won't give them out
    cards: tuple[Card, ...] = ()  # behind its shares; or of whole cards, those that have been split

    def counted(self, *, total: int, healthy: int, held: int) -> Self:
        """Counts that add up, whatever upstream claims: pods outlive the devices under them."""
        healthy = max(0, healthy)
        held = max(0, held)
        total = max(total, healthy, held)
        free = max(0, healthy - held)
        return structs.replace(self, total=total, held=held, free=free, vacant=free, unhealthy=total - healthy)

    def closed(self) -> Self:
        return structs.replace(self, free=0)

    @property
    def unavailable(self) -> int:
        return self.total - self.held - self.free

    @property
    def capacity(self) -> int:
        """The most that one job could ever take."""
        return self.total if self.vacant_when_empty is None else self.vacant_when_empty

    @property
    def nominal_gb(self) -> int | None:
        """A slice's is in its name, and can be well above what it reports."""
        memory_mib = memory_in_name(self.profile) or self.memory_mib
        return nominal_gb(memory_mib) if memory_mib else None

    @property
    def label(self) -> str:
        """Its name in answers and in the stored history, as in "H100 80GB"."""
        return _label(self.kind, self.model, self.memory_mib, self.profile)

    def answers_to(self, resource: str) -> bool:
        return resource == self.resource or resource in self.aliases


@lru_cache(maxsize=1024)
def _label(kind: Kind, model: str | None, memory_mib: int | None, profile: str | None) -> str:
    words = [short_name(model) or ("MIG" if profile else "GPU")]
    if profile:
        words.append(profile)
    elif memory_mib:
        words.append(f"{nominal_gb(memory_mib)}GB")
    if kind == "shared":
        words.append("shared")
    return " ".join(words)


class GpuCount(Struct, frozen=True, gc=False, order=True):
    number: int
    model: str = ""  # a pool's label, where it is known


class Owner(Struct, frozen=True, gc=False):
    """The job that a pod, a task or a component is a part of."""

    kind: str  # as its scheduler calls it
    name: str
    role: str = "main"
    id: str | None = None  # where names are not unique
    revision: str = ""  # differs between the old and the new pods of a rolling update
    is_gang: bool = True  # its members are of use only together, unlike replicas
    uid: str = ""  # tells it from an earlier job of its name
    keeps_pod_names: bool = False  # so a pod is replaced only once the old one is gone
    may_restart_jobs: bool = False  # a Job of its own, after that has failed


class Eviction(Struct, frozen=True, gc=False):
    """What a drain must know of a pod."""

    replacement: "Job | None" = None  # that its controller would make
    stays: bool = False  # a DaemonSet's, or a static pod
    is_pending: bool = False
    is_ready: bool = True
    batch_job: str = ""  # the Kubernetes Job that controls it, where that is only a part of its owner


class Member(Struct, frozen=True, gc=False):
    """A member of a job that has its place: a pod, or a Slurm job's part of one node. It may have no GPUs."""

    node: str
    team: str
    name: str
    id: str | None = None  # where names are not unique
    own_id: str | None = None  # an array's task has one besides, which exporters know it by
    owner: Owner | None = None  # unless it is a job by itself
    user: str | None = None
    priority: int = 0

    resource: str = ""
    gpus: int = 0
    other_gpus: tuple[tuple[str, int], ...] = ()  # further GPU resources, and how many of each
    devices: tuple[str, ...] = ()  # indices or UUIDs, where the scheduler knows them
    sharers: tuple[str, ...] = ()  # other workloads on the same devices
    amounts: Amounts = NOTHING  # besides GPUs

    submitted: float | None = None
    since: float | None = None
    ends: float | None = None  # by its time limit; None without one, and while suspended
    gone_by: float | None = None  # the end of its grace period, while it terminates
    status: MemberStatus | None = None  # when it is not simply running
    failure: Failure | None = None

    # Of a Slurm job
    group: str | None = None
    partition: str | None = None
    qos: str | None = None

    # Of a pod, which others may seek or avoid
    packed_labels: bytes = msgpack.encode({})  # a quarter of a dict's size, and there may be 150,000
    repels: tuple[PodRule, ...] = ()
    eviction: Eviction = Eviction()
    volume_claims: tuple[str, ...] = ()

    @property
    def label(self) -> str:
        return f"{self.team}/{self.name}"

    @property
    def identity(self) -> tuple[str, str, str | None]:
        """What tells it from the others on its node. It is the same for each pool that it holds."""
        return self.team, self.name, self.id

    @property
    def labels(self) -> dict[str, str]:
        labels: dict[str, str] = msgpack.decode(self.packed_labels)
        return labels

    @property
    def is_leaving(self) -> bool:
        return self.status == "terminating"

    @property
    def gpus_by_resource(self) -> tuple[tuple[str, int], ...]:
        return ((self.resource, self.gpus), *self.other_gpus) if self.gpus else ()

    def gpus_from(self, pool: Pool) -> int:
        if not self.other_gpus:  # as is usual, and five times as quick
            return self.gpus if pool.answers_to(self.resource) else 0
        return sum([number for resource, number in self.gpus_by_resource if pool.answers_to(resource)])

    @property
    def job_name(self) -> str:
        return self.owner.name if self.owner else self.name

    @property
    def is_broken(self) -> bool:
        """It does no work, whatever the last readings of its GPUs say."""
        return self.failure is not None or self.status in ("node down", "not reporting")


class Node(Struct, frozen=True, gc=False):
    name: str
    state: State = "ready"
    reason: Trouble | None = None  # for its state
    since: float | None = None
    cards: int = 0
    pools: tuple[Pool, ...] = ()
    members: tuple[Member, ...] = ()  # of every job on it
    holders: tuple[Member, ...] = ()  # those members that hold GPUs, once for each pool, and with only its GPUs
    repels: tuple[PodRule, ...] = ()  # the anti-affinity of all its members, which spares a look at each
    allocatable: Amounts = NOTHING  # besides GPUs. For what it leaves out, see `if_unlisted`
    spare: Amounts = NOTHING  # of the same, and of the ports in use; below 0 where more is held than it has
    threads: int = 1  # the CPUs in a core, where jobs get whole cores
    cpu_by_a_gpu: int | None = None  # that of one socket, where its GPUs are tied to sockets
    nominees: tuple[Member, ...] = ()  # who wait, and have room set aside here against work of no higher priority
    bookings: tuple[Booking, ...] = ()  # for waiting jobs, in their turn
    labels: Mapping[str, str] = {}
    aliases: tuple[str, ...] = ()  # what else telemetry may call it: its addresses, and its exporters' pods
    taints: tuple[Taint, ...] = ()
    refuses_all: bool = False  # closed in a way that no toleration opens
    partitions: tuple[str, ...] = ()
    faults: tuple[Trouble, ...] = ()
    in_maintenance: bool = False
    mig_capable: bool = False
    created: float | None = None
    booted: float | None = None
    quiet_until: float = 0  # while it joins or is scaled away, its troubles are not news

    @property
    def is_open(self) -> bool:
        return self.state in ("ready", "sleeping")

    def free_of(self, resource: str) -> int:
        spare = self.spare[resource]
        return spare if spare > 0 else 0  # max() is slow enough to show over thousands of nodes

    def held_of(self, resource: str) -> int:
        return self.allocatable[resource] - self.spare[resource]

    @property
    def in_use(self) -> bool:
        return bool(self.holders) or any(pool.held for pool in self.pools)

    @property
    def has_vacancies(self) -> bool:
        """False if no job could get any GPU here, nor any share of one."""
        for pool in self.pools:  # noqa: SIM110 - any() is slow enough to show over thousands of nodes
            if pool.vacant or pool.cards:
                return True
        return False

    @property
    def most_for_one_member(self) -> float:
        """No member could take more GPUs here. Cards that are shared by memory have no such count."""
        gpus = 0
        for pool in self.pools:
            if pool.cards:
                return math.inf
            gpus += pool.vacant
        return gpus

    @property
    def hardware(self) -> tuple[GpuCount, ...]:
        counts = tuple(GpuCount(pool.total, pool.label) for pool in self.pools if pool.total)
        return counts or (GpuCount(self.cards),)

    def pool(self, resource: str) -> Pool:
        for pool in self.pools:
            if pool.resource == resource:
                return pool
        return Pool(resource)
