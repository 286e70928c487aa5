"""Go through a log of jobs in the order that things happened, forecasting and learning. Nothing is known early."""

import heapq
import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

from bot.forecast.correction import FEWEST_LESSONS, Lesson, fit
from bot.forecast.experience import BY_HOLDS, Experience
from bot.forecast.features import Features, Situation, features_of
from bot.forecast.habits import TimeLeft, log_wait, time_allowed
from bot.forecast.one_pool import OnePool
from bot.forecast.play import HORIZON, Runner, Waiter, play
from bot.model.job_runs import JobRun
from bot.model.units import DAY, MINUTE

ASKED_AFTER = MINUTE  # a job that starts sooner needs no forecast
_MOST_LESSONS = 9000
_MOST_BETWEEN_FITS = 800
_MARGIN_STEP = 0.02
_MOST_PLAYED = 300  # of the jobs ahead; the rest count only by their work


class Asked(NamedTuple):
    """One forecast. Its moments are None where there was no ground for one."""

    job: JobRun
    at: float
    at_worst: float | None  # by time limits, where jobs have them
    likely: float | None
    by: float | None


class _Step(IntEnum):
    """In the order in which those of one moment happen."""

    QUEUED = 0
    STARTED = 1
    ENDED = 2
    ASKED = 3


@dataclass
class _PoolState:
    waiting: dict[str, JobRun] = field(default_factory=dict)  # in their order
    running: dict[str, JobRun] = field(default_factory=dict)
    held: int = 0
    capacity: int = 0  # the most that was ever held at once
    changed_at: float = -math.inf

    def move_on_to(self, now: float) -> None:
        """Within one moment, a job may start before the one whose room it takes has ended. That is no peak."""
        if now > self.changed_at:
            self.capacity, self.changed_at = max(self.capacity, self.held), now


class Replay:
    def __init__(self, jobs: Sequence[JobRun]) -> None:
        self.experience = Experience()
        self._jobs = _without_runaways(jobs)
        self._lines: dict[str, _PoolState] = defaultdict(_PoolState)
        self._lessons: list[Lesson] = []
        self._unlearned: dict[str, tuple[float, Features]] = {}  # by job, while it waits: its planned wait too
        self._promises: list[tuple[float, str]] = []  # a heap of the moments `by`, for jobs not yet judged by them
        self._promised: set[str] = set()

    def forecasts(self) -> Iterator[Asked]:
        for now, step, _, job in sorted(_events(self._jobs)):
            self._count_broken_promises(now)
            line = self._lines[job.line]
            line.move_on_to(now)
            match step:
                case _Step.QUEUED:
                    line.waiting[job.id] = job
                case _Step.STARTED:
                    self._start(job, line)
                case _Step.ENDED:
                    self._end(job, line)
                case _Step.ASKED if job.id in line.waiting:
                    yield self._forecast(job, line, now)
                case _Step.ASKED if now < job.queued:
                    yield Asked(job, now, None, None, None)  # it is held

    def _start(self, job: JobRun, line: _PoolState) -> None:
        line.waiting.pop(job.id, None)
        line.running[job.id] = job
        line.held += job.gpus
        planned_wait, features = self._unlearned.pop(job.id, (None, []))
        self.experience.habits.note_start(job, planned_wait)
        if job.id in self._promised:
            self._judge_promise(job.id, was_kept=True)
        if planned_wait is not None and job.started is not None:
            wait = job.started - job.submitted - ASKED_AFTER
            self._learn(Lesson(features, log_wait(wait) - log_wait(planned_wait)))

    def _end(self, job: JobRun, line: _PoolState) -> None:
        line.waiting.pop(job.id, None)
        self._unlearned.pop(job.id, None)
        self._promised.discard(job.id)
        if line.running.pop(job.id, None):
            line.held -= job.gpus
            self.experience.habits.note_end(job)

    def _learn(self, lesson: Lesson) -> None:
        self._lessons.append(lesson)
        known, experience = len(self._lessons), self.experience
        if known >= max(FEWEST_LESSONS, experience.lessons + min(_MOST_BETWEEN_FITS, experience.lessons // 3)):
            latest = self._lessons[-_MOST_LESSONS:]
            experience.lessons, experience.median, experience.upper = known, fit(latest, 0.5), fit(latest, BY_HOLDS)

    def _count_broken_promises(self, now: float) -> None:
        """A miss is known when its moment passes. Waiting for the start would count the long waits too late."""
        while self._promises and self._promises[0][0] < now:
            _, job_id = heapq.heappop(self._promises)
            if job_id in self._promised:
                self._judge_promise(job_id, was_kept=False)

    def _judge_promise(self, job_id: str, was_kept: bool) -> None:
        self._promised.remove(job_id)
        self.experience.margin += _MARGIN_STEP * (BY_HOLDS - was_kept)

    def _forecast(self, job: JobRun, line: _PoolState, now: float) -> Asked:
        habits = self.experience.habits
        line.capacity = max(line.capacity, line.held)
        capacity = max(line.capacity, job.gpus)  # for this job alone, which may never start
        earlier = itertools.takewhile(lambda other: other is not job, line.waiting.values())
        ahead = [other for other in earlier if other.gpus <= capacity]
        at_worst = _planned_wait(line, ahead, job, now, habits.time_left_at_worst)
        planned = _planned_wait(line, ahead, job, now, habits.time_left)
        if planned == math.inf:
            return Asked(job, now, None, None, None)

        own = [other for other in ahead if other.user == job.user]
        situation = Situation(
            job=job,
            now=now,
            planned_wait=planned,
            wait_at_worst=at_worst,
            capacity=capacity,
            free=capacity - line.held,
            jobs_ahead=len(ahead),
            work_ahead=sum(other.gpus * min(HORIZON, habits.time_left(other)) for other in ahead),
            longest_wait_ahead=now - ahead[0].queued if ahead else 0,
            own_jobs_ahead=len(own),
            own_longest_wait=now - own[0].queued if own else 0,
            own_gpus_held=sum(other.gpus for other in line.running.values() if other.user == job.user),
        )
        features = features_of(situation, habits)
        self._unlearned[job.id] = planned, features
        at_the_latest = now + at_worst if at_worst < math.inf else None
        waits = self.experience.corrected(planned, features)
        if waits is None:
            likely = None if at_the_latest is None else min(now + planned, at_the_latest)
            return Asked(job, now, at_the_latest, likely, at_the_latest)
        self._promised.add(job.id)
        heapq.heappush(self._promises, (now + waits.by, job.id))
        return Asked(job, now, at_the_latest, now + waits.likely, now + waits.by)


def _without_runaways(jobs: Sequence[JobRun]) -> list[JobRun]:
    """Accounting may lose a job's end. It would then seem to hold its GPUs for ever, beside those that took them."""
    last_moment = max((job.submitted for job in jobs), default=0)

    def is_a_runaway(job: JobRun) -> bool:
        if job.ended is not None or job.started is None or not job.limit:
            return False
        return job.started + job.limit + DAY < last_moment

    return [job for job in jobs if not is_a_runaway(job)]


def _events(jobs: Sequence[JobRun]) -> Iterator[tuple[float, _Step, int, JobRun]]:
    for number, job in enumerate(jobs):
        left_the_queue = job.ended if job.started is None else job.started
        if job.queued < math.inf and (left_the_queue is None or job.queued <= left_the_queue):
            yield job.queued, _Step.QUEUED, number, job
        if left_the_queue is None or left_the_queue > job.submitted + ASKED_AFTER:
            yield job.submitted + ASKED_AFTER, _Step.ASKED, number, job
        if job.started is not None:
            yield job.started, _Step.STARTED, number, job
        if job.ended is not None:
            yield job.ended, _Step.ENDED, number, job


def _planned_wait(line: _PoolState, ahead: Sequence[JobRun], job: JobRun, now: float, time_left: TimeLeft) -> float:
    capacity = max(line.capacity, job.gpus)
    running = []
    for other in line.running.values():
        age = now - (other.started or 0)
        running.append(Runner(now + time_left(other, age), other.id, now + time_allowed(other, age), other.gpus))
    queue = [Waiter(it.id, it.gpus, time_allowed(it), time_left(it, 0)) for it in (*ahead[:_MOST_PLAYED], job)]
    unplayed = sum(it.gpus * min(HORIZON, time_left(it, 0)) for it in ahead[_MOST_PLAYED:]) / capacity
    for at, _, waiting in play(OnePool(capacity - line.held), running, queue, now):
        if not waiting or waiting[-1].id != job.id:
            return at - now + unplayed
    return math.inf
