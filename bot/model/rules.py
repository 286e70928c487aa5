"""The rules that stand between a job and free hardware."""

from collections.abc import Mapping

from msgspec import Struct

from bot.model.selectors import Requirement
from bot.model.statuses import Unjudged

RESTRICTED = "restricted"  # a partition's state, when it is only for root or for reservations

_OTHER_RESOURCES = ("cpu", "memory", "cpu limit", "memory limit", "pods", "jobs", "nodes", "time")


def is_gpu_resource(resource: str) -> bool:
    return resource not in _OTHER_RESOURCES


def gpu_kind_in(resource: str) -> str | None:
    """As mig-1g.10gb in nvidia.com/mig-1g.10gb, or a100 in gpu:a100."""
    name = resource.rpartition("/")[2].rpartition(":")[2]
    return None if name in ("gpu", "gpu.nvidia.com") else name


class Quota(Struct, frozen=True):
    """One limit on one resource, for the jobs whose traits (team, user, qos…) meet its scope."""

    name: str
    resource: str  # a pool's resource, or one of _OTHER_RESOURCES
    limit: int
    scope: tuple[Requirement, ...] = ()
    per: str = ""  # a trait whose every value has a limit of its own, or job or node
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

    @property
    def counts_gpus(self) -> bool:
        return is_gpu_resource(self.resource)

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


class Reservation(Struct, frozen=True):
    name: str
    nodes: frozenset[str]
    hosts: str  # the nodes as a host list; empty for the whole cluster
    start: float
    end: float
    maintenance: bool = False
    owners: tuple[str, ...] = ()
    part: Mapping[str, int] | None = None  # by resource, where it takes only some of its nodes' CPUs and GPUs
