"""So much of each resource, by its name: "cpu" in thousandths, "memory" and disks in bytes, "pods", and any other."""

import math
from collections.abc import Mapping
from functools import lru_cache

BASICS = ("cpu", "memory", "pods")  # that every member takes
LIMIT = " limit"  # after a resource: what a pod may use of it at most, which only quotas count

PORT = "host port "  # before a port: a resource that every node has without saying so
WHOLE_PORT = 1000  # on all of a node's addresses. Whoever listens on one of them takes 1

_UNCOUNTED = 2**63


def is_port(resource: str) -> bool:
    return resource.startswith(PORT)


def is_extended(resource: str) -> bool:
    """On Kubernetes, a vendor's: a GPU, RDMA or EFA, say."""
    return "/" in resource and "kubernetes.io/" not in resource and not is_port(resource)


def is_in_bytes(resource: str) -> bool:
    return resource.removesuffix(LIMIT) in ("memory", "ephemeral-storage", "tmp") or resource.startswith("hugepages-")


def if_unlisted(resource: str) -> int:
    """What a node has of a resource that it doesn't list. Not every scheduler counts memory or pods."""
    if resource in BASICS:
        return _UNCOUNTED
    return WHOLE_PORT if is_port(resource) else 0


class Amounts(dict[str, int]):
    """It is never changed once made, so shapes that have it can be keys."""

    __slots__ = ("_hash",)

    def __missing__(self, resource: str) -> int:
        return 0

    def __hash__(self) -> int:  # type: ignore[override]
        try:
            return self._hash
        except AttributeError:
            self._hash: int = hash(frozenset(self.items()))
            return self._hash

    def but(self, **amounts: int) -> "Amounts":
        return Amounts(self, **amounts)

    def available(self, resource: str) -> int:
        """Of a node's amounts, how much there is to take."""
        return self[resource] if resource in self else if_unlisted(resource)

    def plus(self, other: Mapping[str, int], times: int = 1) -> "Amounts":
        """In the resources that it has, and in ports. A node keeps no account of any other."""
        total = Amounts({resource: amount + times * other.get(resource, 0) for resource, amount in self.items()})
        for resource in other:
            if resource not in total and is_port(resource):
                total[resource] = WHOLE_PORT + times * other[resource]
        return total


NOTHING = Amounts()


@lru_cache(maxsize=1024)
def roughly(amounts: Amounts) -> tuple[tuple[str, int], ...]:
    """A key for those within about 1% of each other. Nodes of one make differ by a few MiB."""
    return tuple([(resource, round(100 * math.log1p(max(0, amount)))) for resource, amount in amounts.items()])


@lru_cache(maxsize=4096)
def member_amounts(cpu: int, memory: int, others: tuple[tuple[str, int], ...] = ()) -> Amounts:
    """Members alike share one, since there may be 150,000."""
    return Amounts(others, cpu=cpu, memory=memory, pods=1)
