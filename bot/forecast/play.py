"""Play a queue forward: start what fits, in order, and let a later job pass only if it delays no booked one."""

import heapq
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Generic, NamedTuple, Protocol, TypeVar

from bot.model.units import DAY

Claim = TypeVar("Claim")
"""What a running job has taken from its `Hardware`."""

HORIZON = 60 * DAY
_BLUR = 0.03  # of the time that has passed: ends as close together as that share a round, which bounds the rounds
_MOST_PASSED_OVER = 500  # in one round and lane, as Slurm's own bf_max_job_test


class Waiter(NamedTuple):
    id: str
    gpus: int
    limit: float  # which is all that the scheduler knows; like the next, it may be infinite
    lasts: float  # as we expect
    after: tuple[str, ...] = ()  # the jobs that must end first
    not_before: float = -math.inf
    lane: int = 0  # jobs that want other hardware are in another, and don't keep it from being tried


class Runner(NamedTuple, Generic[Claim]):
    ends: float  # as we expect
    id: str
    ends_at_the_latest: float
    claim: Claim


class Hardware(Protocol[Claim]):
    def begin_round(self, now: float) -> None:
        """Earlier bookings lapse."""

    def take(self, job: Waiter, now: float) -> Claim | None: ...

    def give_back(self, claim: Claim) -> None: ...

    def book(self, job: Waiter, running: Sequence[Runner[Claim]]) -> None:
        """For a job that found no room, if it is first in its line: keep the room that time limits will free first."""


class Round(NamedTuple, Generic[Claim]):
    at: float
    started: list[Runner[Claim]]
    waiting: list[Waiter]


def play(
    hardware: Hardware[Claim],
    running: list[Runner[Claim]],
    queue: list[Waiter],
    now: float,
    wake_at: Iterable[float] = (),
) -> Iterator[Round[Claim]]:
    """Until nothing more will change. `wake_at` are further moments at which a job might start."""
    began = now
    heapq.heapify(running)
    lanes = {job.lane for job in queue}
    unfinished = {job.id for job in running} | {job.id for job in queue}
    moments = sorted((at for at in (*wake_at, *(job.not_before for job in queue)) if at > now), reverse=True)
    while now < began + HORIZON:
        hardware.begin_round(now)
        started: list[Runner[Claim]] = []
        left: list[Waiter] = []
        tries_left = dict.fromkeys(lanes, _MOST_PASSED_OVER)
        for place, job in enumerate(queue):
            if not tries_left:
                left += queue[place:]
                break
            if job.lane not in tries_left or job.not_before > now or not unfinished.isdisjoint(job.after):
                left.append(job)
            elif (claim := hardware.take(job, now)) is None:
                left.append(job)
                hardware.book(job, running)
                tries_left[job.lane] -= 1
                if not tries_left[job.lane]:
                    del tries_left[job.lane]
            else:
                started.append(Runner(now + job.lasts, job.id, now + job.limit, claim))
                heapq.heappush(running, started[-1])
        queue = left
        yield Round(now, started, queue)

        now = min(running[0].ends if running else math.inf, moments[-1] if moments else math.inf)
        if now == math.inf:
            return
        last_in_round = now + _BLUR * (now - began)
        while running and running[0].ends <= last_in_round:
            ended = heapq.heappop(running)
            now = max(now, ended.ends)
            hardware.give_back(ended.claim)
            unfinished.discard(ended.id)
        while moments and moments[-1] <= last_in_round:
            now = max(now, moments.pop())


def by_time_limit(running: Iterable[Runner[Claim]]) -> list[Runner[Claim]]:
    limited = [job for job in running if job.ends_at_the_latest < math.inf]
    return sorted(limited, key=lambda job: job.ends_at_the_latest)
