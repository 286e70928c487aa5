"""What a Kubernetes API server adds to a new pod, and what it demands of one."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

from msgspec import Struct

from bot.model.refusals import OutOfRange

Amounts = Mapping[str, int]  # by resource: CPU in thousandths, and all else in its own unit
SecurityLevel = Literal["privileged", "baseline", "restricted"]


class LimitRange(Struct, frozen=True):
    """One entry of a LimitRange."""

    name: str
    per: Literal["Container", "Pod"]
    least: Amounts = {}
    most: Amounts = {}
    most_ratio: Mapping[str, float] = {}  # of a limit to its request
    default_requests: Amounts = {}
    default_limits: Amounts = {}
    gpu_resources: tuple[str, ...] = ()  # among its defaults

    def broken_by(self, requests: Amounts, limits: Amounts) -> Iterator[OutOfRange]:
        for resource, least in self.least.items():
            asked = requests.get(resource)
            if asked is None or asked < least:
                yield OutOfRange(self.name, "min", self.per, resource, least, asked)
        for resource, most in self.most.items():
            asked = max(limits[resource], requests.get(resource, 0)) if resource in limits else None
            if asked is None or asked > most:
                yield OutOfRange(self.name, "max", self.per, resource, most, asked)
        for resource, most_ratio in self.most_ratio.items():
            states_both = requests.get(resource) and limits.get(resource)
            ratio = limits[resource] / requests[resource] if states_both else None
            if ratio is None or ratio > most_ratio:
                yield OutOfRange(self.name, "maxLimitRequestRatio", self.per, resource, most_ratio, ratio)


def with_defaults(requests: Amounts, limits: Amounts, ranges: Sequence[LimitRange]) -> tuple[Amounts, Amounts]:
    """A container's requests and limits, as the API server completes them."""
    requests = {**limits, **requests}  # a stated limit outranks a default request
    for limit_range in ranges:
        requests = {**limit_range.default_requests, **requests}
        limits = {**limit_range.default_limits, **limits}
    return requests, limits


class ApiServer(Struct, frozen=True):
    """Each mapping is by namespace. The default is one that adds and demands nothing."""

    limit_ranges: Mapping[str, tuple[LimitRange, ...]] | None = None  # None where we can't see them
    security_levels: Mapping[str, SecurityLevel] = {}
    namespace_labels: Mapping[str, Mapping[str, str]] = {}
    service_accounts: Mapping[str, tuple[str, ...]] = {}
    adds_gpu_tolerations: bool | None = False  # None where the signs are unclear
    # What a file may refer to, by kind and namespace/name, as its source read it. Without the kinds that we can't list.
    referable: Mapping[str, Mapping[str, Any]] = {}

    def limit_ranges_of(self, namespace: str | None) -> tuple[LimitRange, ...]:
        return (self.limit_ranges or {}).get(namespace or "", ())
