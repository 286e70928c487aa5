"""Namespaces, and the objects in them that decide what the API server makes of a new pod."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple, TypeVar

from msgspec import field

from bot.config import Kubernetes
from bot.model.api_server import LimitRange, SecurityLevel
from bot.sources.kubernetes.objects import Named, Object, Quantities, amount, amounts

T = TypeVar("T")


class Namespace(NamedTuple):
    owner: str
    security_level: SecurityLevel
    is_terminating: bool
    labels: Mapping[str, str]


def read_namespace(item: Named, settings: Kubernetes) -> Namespace:
    owner = item.metadata.annotations.get("owner", "")  # Kubeflow names a namespace's user there
    return Namespace(owner, _security_level(item), bool(item.metadata.deletion_timestamp), item.metadata.labels)


def _security_level(item: Named) -> SecurityLevel:
    level = item.metadata.labels.get("pod-security.kubernetes.io/enforce", "privileged")
    if level == "privileged":
        return "privileged"
    # OpenShift fills in what only the restricted level asks for.
    is_openshifts = "openshift.io/sa.scc.uid-range" in item.metadata.annotations
    return "baseline" if level == "baseline" or is_openshifts else "restricted"


class RangeEntry(Object):
    type: str = ""
    min: Quantities = {}
    max: Quantities = {}
    max_limit_request_ratio: Quantities = {}
    default: Quantities = {}
    default_request: Quantities = {}


class RangeSpec(Object):
    limits: list[RangeEntry] = []


class LimitRangeObject(Named):
    spec: RangeSpec = field(default_factory=RangeSpec)


def read_limit_range(item: LimitRangeObject, settings: Kubernetes) -> tuple[LimitRange, ...]:
    entries = [entry for entry in item.spec.limits if entry.type in ("Container", "Pod")]
    return tuple(_limit_range(item.metadata.name, entry) for entry in entries)


def _limit_range(name: str, entry: RangeEntry) -> LimitRange:
    least, most = amounts(entry.min), amounts(entry.max)
    ratios = {resource: amount(ratio, 1000) / 1000 for resource, ratio in entry.max_limit_request_ratio.items()}
    if entry.type == "Pod":
        return LimitRange(name, "Pod", least, most, ratios)
    # The API server fills these in as it stores the object, so one from a job's own file may lack them.
    default_limits = most | amounts(entry.default)
    default_requests = least | default_limits | amounts(entry.default_request)
    return LimitRange(name, "Container", least, most, ratios, default_requests, default_limits)


def by_namespace(records: Mapping[str, Iterable[T]]) -> dict[str, tuple[T, ...]]:
    """`records` are by namespace/name."""
    gathered: dict[str, list[T]] = {}
    for key in sorted(records):
        gathered.setdefault(key.partition("/")[0], []).extend(records[key])
    return {namespace: tuple(items) for namespace, items in gathered.items()}
