"""How far a sweep has come."""

from collections.abc import Iterable
from typing import NamedTuple, Self

from bot.model.endings import Ending


class Progress(NamedTuple):
    """Numbers of tasks."""

    done: int = 0
    failed: int = 0
    running: int = 0
    waiting: int = 0
    cancelled: int = 0  # or given up along with their Job
    unknown: int = 0  # we didn't see how they ended

    @classmethod
    def of_ended(cls, ending: Ending | None) -> Self:
        if ending is None or ending.how in ("GONE", "REQUEUED"):
            return cls(unknown=1)
        if ending.cause == "completed":
            return cls(done=1)
        return cls(cancelled=1) if ending.cause == "cancelled" else cls(failed=1)

    @classmethod
    def sum_of(cls, parts: Iterable[Self]) -> Self:
        return cls(*map(sum, zip(*parts, strict=True)))

    @property
    def total(self) -> int:
        return sum(self)

    @property
    def is_over(self) -> bool:
        return not (self.running or self.waiting)
