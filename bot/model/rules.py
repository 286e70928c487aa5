"""The rules that stand between a job and free hardware."""

from collections.abc import Mapping

from msgspec import Struct

from bot.model.requests import Requirement

_OTHER_RESOURCES = ("cpu", "memory", "cpu limit", "memory limit", "pods", "jobs", "nodes", "time")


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
    all_at_once: bool = False  # it admits every copy of a workload, or none
    elastic: bool = False  # it may be exceeded by borrowing
    note: str | None = None

    @property
    def counts_gpus(self) -> bool:
        return self.resource not in _OTHER_RESOURCES

    def used_by(self, traits: Mapping[str, str]) -> int:
        return self.used.get(traits.get(self.per, ""), 0)


class Partition(Struct, frozen=True):
    name: str
    closed: str | None = None  # why it starts no jobs
    max_seconds: float | None = None
    min_nodes: int = 0
    admits: tuple[Requirement, ...] = ()
    caveat: str | None = None  # a restriction that we can't check


class Reservation(Struct, frozen=True):
    name: str
    nodes: frozenset[str]
    hosts: str  # the nodes, in few words
    start: float
    end: float
    maintenance: bool = False
    owners: tuple[str, ...] = ()

    @property
    def label(self) -> str:
        return "maintenance" if self.maintenance else f"reservation {self.name}"
