"""How much one person or token may ask."""

from cachetools import TTLCache

from bot.model.units import MINUTE


class RateLimit:
    """So many a minute for each person."""

    def __init__(self, per_minute: int) -> None:
        self.per_minute = per_minute
        self._used: TTLCache[str, list[int]] = TTLCache(100_000, MINUTE)

    def spend(self, member: str) -> bool:
        used = self._used.setdefault(member, [0])  # changed in place: storing it again would extend the minute
        used[0] += 1
        return used[0] <= self.per_minute
