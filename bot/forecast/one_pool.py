"""The hardware of a job log, which tells nothing of nodes: so many GPUs alike."""

import math
from collections.abc import Sequence

from bot.forecast.play import Runner, Waiter, by_time_limit


class OnePool:
    """A claim is a number of GPUs."""

    def __init__(self, free: int) -> None:
        self._free = free
        self._booked_for: float | None = None
        self._spare = 0  # that the booked job won't need

    def begin_round(self, now: float) -> None:
        self._booked_for = None

    def take(self, job: Waiter, now: float) -> int | None:
        if job.gpus > self._free:
            return None
        if self._booked_for is not None and now + job.limit > self._booked_for:
            if job.gpus > self._spare:
                return None
            self._spare -= job.gpus
        self._free -= job.gpus
        return job.gpus

    def give_back(self, claim: int) -> None:
        self._free += claim

    def book(self, job: Waiter, running: Sequence[Runner[int]]) -> None:
        if self._booked_for is not None:
            return
        self._booked_for, self._spare = math.inf, self._free - job.gpus
        for other in by_time_limit(running) if self._free else ():
            self._spare += other.claim
            if self._spare >= 0:
                self._booked_for = other.ends_at_the_latest
                return
