"""The rules that stand between a job and free hardware."""

from collections.abc import Mapping
from typing import Literal

from msgspec import Struct

from bot.model.amounts import LIMIT, is_in_bytes
from bot.model.jobs import Exclusive
from bot.model.selectors import Requirement
from bot.model.statuses import Unjudged
from bot.model.units import MIB

RESTRICTED = "restricted"  # a partition's state, when it is only for root or for reservations
MINUTES = " minutes"  # after a resource: its amount times the job's length
LICENCES = " licences"  # after a licence's name

SUBMITTED = "submitted jobs"  # waiting or running
SLURM_UNITS = {"cpu": 1000, "memory": MIB}  # ours in one of those that Slurm bills, and multiplies by minutes
OTHER_GRES = "gres/"  # before the name of one that is no GPU

_OTHER_RESOURCES = ("cpu", "pods", "jobs", "nodes", "time", "billing", SUBMITTED)

BillingRule = Literal["most", "most and gres", "sum"]  # the cheapest first


def is_gpu_resource(resource: str) -> bool:
    """As far as its name tells. Of a vendor's resource only the source knows, and says so in `Quota.is_no_gpu`."""
    if resource in _OTHER_RESOURCES or is_in_bytes(resource):
        return False
    return not resource.startswith(OTHER_GRES) and not resource.endswith((LIMIT, MINUTES, LICENCES))


def gpu_kind_in(resource: str) -> str | None:
    """As mig-1g.10gb in nvidia.com/mig-1g.10gb, or a100 in gpu:a100."""
    name = resource.rpartition("/")[2].rpartition(":")[2]
    return None if name in ("gpu", "gpu.nvidia.com") else name


class Billing(Struct, frozen=True):
    """How a Slurm partition makes one figure of all that a job has."""

    weights: Mapping[str, float]  # by resource in lower case, for each of SLURM_UNITS
    rule: BillingRule = "sum"

    def of(self, amounts: Mapping[str, int]) -> int:
        rivals, added = [0.0], 0.0
        for resource, amount in amounts.items():
            cost = amount / SLURM_UNITS.get(resource, 1) * self.weights.get(resource.lower(), 0)
            is_gres = is_gpu_resource(resource) or resource.startswith(OTHER_GRES)
            if self.rule == "sum" or resource.endswith(LICENCES) or (is_gres and self.rule == "most and gres"):
                added += cost
            else:
                rivals.append(cost)
        return int(max(rivals) + added)


class Quota(Struct, frozen=True):
    """One limit on one resource, for the jobs whose traits (team, user, qos…) meet its scope."""

    name: str
    resource: str  # a pool's, one of a member's `Amounts`, or one of _OTHER_RESOURCES
    limit: int
    scope: tuple[Requirement, ...] = ()
    per: str = ""  # a trait whose every value has a limit of its own, or job or node; "" if all share it
    used: Mapping[str, int] = {}  # by that value; under "" when the limit is shared
    # Of the limits in one family that apply to a job, only those of the lowest rank bind.
    family: str = ""
    rank: int = 0
    all_at_once: bool = False  # it admits every member of a job, or none
    must_be_stated: bool = False  # it refuses a job that leaves this resource out
    borrows_from: str | None = None  # a cohort, which may let it be exceeded
    ceiling: int | None = None  # on that borrowing, with its own limit included
    stopped: bool = False  # it admits nothing for now, whatever its limit
    unjudged: Unjudged | None = None  # what else it weighs, in a job that is within its limit
    doubt: Unjudged | None = None  # why a job that breaks it might start all the same
    tariff: Mapping[str, Billing] = {}  # by partition, for a limit on billing. Any other partition bills CPUs
    is_minimum: bool = False  # a job must ask for at least this much
    may_be_overrun: bool = False  # it refuses jobs only once it is used up
    nodes_in_use: Mapping[str, frozenset[str]] = {}  # keyed as `used`: one more job on these takes no further node
    is_detail: bool = False  # of another quota, as a flavor is of its queue
    is_no_gpu: bool = False  # though its resource is a vendor's, as RDMA and EFA are

    @property
    def counts_gpus(self) -> bool:
        return is_gpu_resource(self.resource) and not self.is_no_gpu

    @property
    def gpu_kind(self) -> str | None:
        """The model or profile that it counts, or None if it counts plain GPUs or no GPUs at all."""
        return gpu_kind_in(self.resource) if self.counts_gpus else None

    @property
    def limit_now(self) -> int:
        return 0 if self.stopped else self.limit

    @property
    def most_now(self) -> int | None:
        """With all that it could borrow. None if only its cohort limits that."""
        return self.ceiling if self.borrows_from else self.limit_now

    def used_by(self, traits: Mapping[str, str]) -> int:
        return self.used.get(traits.get(self.per, ""), 0)

    def scope_of(self, trait: str) -> tuple[str, ...]:
        """The teams or users that it is for."""
        return next((rule.values for rule in self.scope if rule.key == trait), ())


class Partition(Struct, frozen=True):
    name: str
    closed: str | None = None  # its state, if that starts no jobs: the scheduler's word, or RESTRICTED
    max_seconds: float | None = None
    min_nodes: int = 0
    admits: tuple[Requirement, ...] = ()
    unix_groups: tuple[str, ...] = ()  # if any, only their members may use it
    state_known: bool = True
    restrictions_known: bool = True  # whether it is only for root or for reservations
    is_default: bool = False
    default_seconds: float | None = None
    exclusive: Exclusive | None = None
    cpus_per_gpu: int | None = None  # by default
    default_memory: "MemoryRate | None" = None  # None if we can't tell
    max_memory_per_cpu: int | None = None  # a job that asks for more is given more CPUs
    tasks_per_core: int | None = None  # by default
    charges_whole_cores: bool = True  # or else a job has only the threads that it asks for, and the rest lie idle
    features: frozenset[str] = frozenset()  # that any of its nodes has
    has_plain_nodes: bool = False


class MemoryRate(Struct, frozen=True):
    nbytes: int  # 0 is all that the node has
    per: Literal["cpu", "gpu", "node"]


class Priority(Struct, frozen=True):
    value: int
    may_preempt: bool = True


class DisruptionBudget(Struct, frozen=True):
    team: str
    name: str
    selector: tuple[Requirement, ...]
    allowed: int  # pods that may be stopped now
    lets_unready_go: bool  # whatever is allowed


class Reservation(Struct, frozen=True):
    name: str
    nodes: frozenset[str]
    hosts: str  # the nodes as a host list; empty for the whole cluster
    start: float
    end: float
    maintenance: bool = False
    owners: tuple[str, ...] = ()
    part: Mapping[str, int] | None = None  # by resource, where it takes only some of its nodes' CPUs and GPUs
    admits: tuple[Requirement, ...] = ()
    partition: str | None = None  # for its jobs that name none
    is_flexible: bool = False  # its jobs are not bound to its nodes and times
