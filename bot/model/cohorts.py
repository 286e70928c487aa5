"""The tree through which queues lend each other quota, and how much of it is left."""

from collections.abc import Iterable, Iterator, Mapping
from copy import copy
from typing import NamedTuple, Self

from msgspec import Struct

from bot.model.rules import Quota


class Slot(NamedTuple):
    """What one quota is of."""

    flavor: str
    resource: str


Usage = Mapping[Slot, int]


class Allotment(Struct, frozen=True, gc=False):
    quota: int = 0  # a cohort's includes all that is lent to it
    kept: int = 0  # the part that it lends to nobody
    borrowing_limit: int | None = None
    counted_by: str = ""  # the name of the `Quota` that says how much of it a queue uses


class Branch(Struct, frozen=True):
    """A queue, or a cohort with all that is under it."""

    parent: str
    children: tuple[str, ...]
    allotments: Mapping[Slot, Allotment]
    height: int = 0  # of the cohorts in it, one above the other


_NONE = Allotment()


class Ledger:
    """What is in use comes from the quotas, so it follows each changed copy of a cluster."""

    def __init__(self, tree: Mapping[str, Branch], quotas: Iterable[Quota]) -> None:
        self.tree = tree
        self._by_quota = {(quota.name, quota.resource): quota.used_by({}) for quota in quotas}
        self._used: dict[tuple[str, Slot], int] = {}
        self._changes: dict[tuple[str, Slot], int] = {}

    def allotment(self, name: str, slot: Slot) -> Allotment:
        return self.tree[name].allotments.get(slot, _NONE)

    def lineage(self, name: str) -> Iterator[str]:
        """The branch itself, and then each cohort above it."""
        while name:
            yield name
            name = self.tree[name].parent

    def used(self, name: str, slot: Slot) -> int:
        return self._used_at_first(name, slot) + self._changes.get((name, slot), 0)

    def _used_at_first(self, name: str, slot: Slot) -> int:
        if (name, slot) not in self._used:
            used = self._by_quota.get((self.allotment(name, slot).counted_by, slot.resource), 0)
            for child in self.tree[name].children:
                used += max(0, self._used_at_first(child, slot) - self.allotment(child, slot).kept)
            self._used[name, slot] = used
        return self._used[name, slot]

    def after(self, queue: str, usage: Usage, sign: int = 1) -> Self:
        """Once the queue has taken so much more; or with a sign of -1, given it back."""
        later = copy(self)
        later._changes = dict(self._changes)
        for slot, amount in usage.items():
            change = sign * amount
            for name in self.lineage(queue):
                later._changes[name, slot] = self._changes.get((name, slot), 0) + change
                beyond_kept = self.used(name, slot) - self.allotment(name, slot).kept
                change = max(0, beyond_kept + change) - max(0, beyond_kept)
        return later

    def left(self, name: str, slot: Slot, *, when_idle: bool = False, within_limit: bool = True) -> int:
        """With all that it could borrow. `within_limit` is whether its own limit on borrowing counts."""
        own, parent = self.allotment(name, slot), self.tree[name].parent
        used = 0 if when_idle else self.used(name, slot)
        if not parent:
            return own.quota - used
        left = max(0, own.kept - used) + self.left(parent, slot, when_idle=when_idle)
        if own.borrowing_limit is None or not within_limit:
            return left
        return min(left, own.quota + own.borrowing_limit - used)

    def has_room(self, queue: str, usage: Usage) -> bool:
        return all(amount <= self.left(queue, slot) for slot, amount in usage.items())

    def borrows(self, name: str, slot: Slot, more: int = 0) -> bool:
        return self.used(name, slot) + more > self.allotment(name, slot).quota

    def owner_of(self, queue: str, usage: Usage) -> str | None:
        """The lowest branch whose own quota has room for this much more in the queue."""
        for name in self.lineage(queue):
            if not any(self.borrows(name, slot, amount) for slot, amount in usage.items()):
                return name
            usage = {slot: max(0, amount - self._kept_and_idle(name, slot)) for slot, amount in usage.items()}
        return None

    def reach(self, queue: str, usage: Usage) -> int:
        """How far up the tree the queue would borrow. 0 if it wouldn't."""
        *_, root = self.lineage(queue)
        return self.tree[self.owner_of(queue, usage) or root].height

    def _kept_and_idle(self, name: str, slot: Slot) -> int:
        return max(0, self.allotment(name, slot).kept - self.used(name, slot))
