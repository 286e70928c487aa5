"""How jobs choose nodes, and how nodes keep jobs away."""

from collections.abc import Iterable, Mapping
from typing import Literal

from msgspec import Struct

from bot.model.cuda import supports
from bot.model.hostlist import is_listed
from bot.model.node_names import is_meant

BLOCKING_EFFECTS = ("NoSchedule", "NoExecute")
LEFT_OUT = "LeftOut"  # the operator of exclude=, whose values are names, patterns and host lists
HAS_CUDA = "HasCuda"  # that of cuda=, whose one value is the version. A node whose driver is unknown doesn't meet it


class Requirement(Struct, frozen=True, gc=False):
    """A test on a node's labels or on a job's traits."""

    key: str
    operator: str = "In"
    values: tuple[str, ...] = ()

    def met_by(self, labels: Mapping[str, str]) -> bool:
        value = labels.get(self.key)
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "InHosts":  # its one value is a host list, which may stand for thousands of names
                return is_listed(value or "", self.values[0])
            case "NotInHosts":
                return not is_listed(value or "", self.values[0])
            case "LeftOut":
                name = labels.get("metadata.name", value or "")  # on Kubernetes, a label called node is anybody's
                return not any(is_meant(name, typed) for typed in self.values)
            case "HasCuda":
                return bool(supports(labels, self.values[0]))
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
        try:
            difference = int(value or "") - int(self.values[0])
        except (ValueError, IndexError):
            return False
        return {"Gt": difference > 0, "Lt": difference < 0}.get(self.operator, False)


def satisfies(labels: Mapping[str, str], requirements: Iterable[Requirement]) -> bool:
    for requirement in requirements:  # noqa: SIM110 - all() is slow enough to show over thousands of nodes
        if not requirement.met_by(labels):
            return False
    return True


class PodRule(Struct, frozen=True, gc=False, cache_hash=True):
    """A member must be near some pods, apart from them, or spread evenly with them, over the values of a node label."""

    kind: Literal["near", "apart", "spread"]
    key: str
    selector: tuple[Requirement, ...]  # on a pod's labels
    teams: tuple[str, ...] | None  # whose pods count; None is everyone's

    # For a spread
    max_skew: int = 1
    min_domains: int = 0
    counts_unselected_nodes: bool = False
    counts_tainted_nodes: bool = True

    def matches(self, team: str | None, labels: Mapping[str, str]) -> bool:
        return (self.teams is None or team in self.teams) and satisfies(labels, self.selector)


class Taint(Struct, frozen=True, gc=False, cache_hash=True):
    key: str
    value: str = ""
    effect: str = "NoSchedule"
    marks_gpus: bool = False  # it only keeps non-GPU work away
    temporary: bool = False  # it goes when the node is repaired or uncordoned

    @property
    def blocks(self) -> bool:
        return self.effect in BLOCKING_EFFECTS

    def __str__(self) -> str:
        return f"{self.key}={self.value}" if self.value else self.key


class Toleration(Struct, frozen=True, gc=False):
    """Each None matches anything."""

    key: str | None = None
    value: str | None = None
    effect: str | None = None
    operator: str = "In"  # or Gt or Lt, for a taint whose value is a number

    def covers(self, taint: Taint) -> bool:
        if self.key not in (None, taint.key) or self.effect not in (None, taint.effect):
            return False
        return self.value is None or Requirement("", self.operator, (self.value,)).met_by({"": taint.value})
