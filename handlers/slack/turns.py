"""Fair turns at the workers, so that one person's flood slows nobody else."""

import asyncio
from weakref import WeakValueDictionary

from cachetools import TTLCache

from bot.model.units import MINUTE


class Turns:
    """Each person has one place in line, however many questions they have asked."""

    def __init__(self) -> None:
        self._places: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    def take(self, member: str) -> asyncio.Lock:
        return self._places.setdefault(member, asyncio.Lock())


class Allowance:
    """So many a minute for each person."""

    def __init__(self, per_minute: int) -> None:
        self.per_minute = per_minute
        self._used: TTLCache[str, list[int]] = TTLCache(100_000, MINUTE)

    def spend(self, member: str) -> bool:
        used = self._used.setdefault(member, [0])  # changed in place: storing it again would extend the minute
        used[0] += 1
        return used[0] <= self.per_minute
