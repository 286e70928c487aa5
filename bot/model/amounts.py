"""So much of each resource, by its name: "cpu" in thousandths, "memory" in bytes, "pods", and any other."""

from collections.abc import Mapping
from functools import lru_cache


class Amounts(dict[str, int]):
    """It is never changed once made, so shapes that have it can be keys."""

    def __missing__(self, resource: str) -> int:
        return 0

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))

    def but(self, **amounts: int) -> "Amounts":
        return Amounts(self, **amounts)

    def plus(self, other: Mapping[str, int], times: int = 1) -> "Amounts":
        """In the resources that it has. A node keeps no account of any other."""
        return Amounts({resource: amount + times * other.get(resource, 0) for resource, amount in self.items()})


NOTHING = Amounts()


@lru_cache(maxsize=4096)
def member_amounts(cpu: int, memory: int) -> Amounts:
    """Members alike share one, since there may be 150,000."""
    return Amounts(cpu=cpu, memory=memory, pods=1)
