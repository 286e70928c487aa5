"""Go through a log of jobs in the order that things happened, forecasting and learning. Nothing is known early."""

import heapq
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from enum import IntEnum
from typing import NamedTuple

from bot.forecast.correction import BY_HOLDS, FEWEST_LESSONS, Experience, Lesson
from bot.forecast.features import ON_LIKELY_TIMELINE, Features
from bot.forecast.habits import log_wait
from bot.forecast.logged_line import LoggedLine
from bot.forecast.outlook import Basis
from bot.model.job_runs import JobRun
from bot.model.units import DAY, MINUTE

ASKED_AFTER = MINUTE  # a job that starts sooner needs no forecast
_MOST_BETWEEN_FITS = 800
_FIRST_MARGIN_STEP, _LEAST_MARGIN_STEP = 0.4, 0.02
_LEAST_MARGIN = -0.5  # or a long run of hits would take as long a run of misses to undo


class Asked(NamedTuple):
    """One forecast. Its moments are None where there was no ground for one."""

    job: JobRun
    at: float
    by_limits: float | None = None  # on the timeline of time limits, uncorrected
    likely: float | None = None
    by: float | None = None
    basis: Basis = "none"


class _Step(IntEnum):
    """In the order in which those of one moment happen."""

    QUEUED = 0
    STARTED = 1
    ENDED = 2
    ASKED = 3


class Replay:
    def __init__(self, jobs: Sequence[JobRun]) -> None:
        self.experience = Experience()
        self._jobs = _without_runaways(jobs)
        self._lines: dict[str, LoggedLine] = defaultdict(LoggedLine)
        self._lessons: list[Lesson] = []
        self._unlearned: dict[str, Features] = {}  # by job, while it waits
        self._promises: list[tuple[float, str]] = []  # a heap of the moments `by`, for jobs not yet judged by them
        self._promised: set[str] = set()

    def forecasts(self, only_to_learn: bool = False) -> Iterator[Asked]:
        for now, step, _, job in sorted(_events(self._jobs)):
            self._count_broken_promises(now)
            line = self._lines[job.line or job.model]  # without partitions, each model has its own queue
            line.move_on_to(now)
            match step:
                case _Step.QUEUED:
                    line.join(job, self.experience.habits)
                case _Step.STARTED:
                    line.start(job)
                    self._learn_from_start(job, now)
                case _Step.ENDED:
                    line.end(job)
                    self._unlearned.pop(job.id, None)
                    self._promised.discard(job.id)
                    self.experience.habits.note_end(job)
                case _Step.ASKED if only_to_learn and job.started is None and not self.experience.lessons:
                    pass  # it has no wait to teach, and nothing is promised yet that it could break
                case _Step.ASKED if line.has_waiting(job):
                    yield self._ask(job, line, now)
                case _Step.ASKED if now < job.queued:
                    yield Asked(job, now, basis="held")

    def _ask(self, job: JobRun, line: LoggedLine, now: float) -> Asked:
        forecast, by_limits = line.forecast_of(job, self.experience)
        if forecast.features:
            self._unlearned[job.id] = forecast.features
        if forecast.basis == "history" and forecast.by is not None:
            self._promised.add(job.id)
            heapq.heappush(self._promises, (forecast.by, job.id))
        return Asked(job, now, by_limits, forecast.likely, forecast.by, forecast.basis)

    def _learn_from_start(self, job: JobRun, now: float) -> None:
        if job.id in self._promised:
            self._judge_promise(job.id, was_kept=True)
        features = self._unlearned.pop(job.id, None)
        wait, experience = log_wait(now - job.submitted - ASKED_AFTER), self.experience
        experience.habits.note_start(job, residual=wait - features[ON_LIKELY_TIMELINE] if features else None)
        if features is None:
            return
        self._lessons.append(Lesson(features, wait))
        due_at = experience.lessons + min(_MOST_BETWEEN_FITS, experience.lessons // 8)
        if len(self._lessons) >= max(FEWEST_LESSONS, due_at):
            experience.fit_to(self._lessons)

    def _count_broken_promises(self, now: float) -> None:
        """A miss is known when its moment passes. Waiting for the start would count the long waits too late."""
        while self._promises and self._promises[0][0] < now:
            _, job_id = heapq.heappop(self._promises)
            if job_id in self._promised:
                self._judge_promise(job_id, was_kept=False)

    def _judge_promise(self, job_id: str, was_kept: bool) -> None:
        self._promised.remove(job_id)
        # While there are few waits, each says more.
        step = max(_LEAST_MARGIN_STEP, _FIRST_MARGIN_STEP * FEWEST_LESSONS / self.experience.lessons)
        self.experience.margin = max(_LEAST_MARGIN, self.experience.margin + step * (BY_HOLDS - was_kept))


def learn(jobs: Sequence[JobRun]) -> Experience:
    replay = Replay(jobs)
    for _ in replay.forecasts(only_to_learn=True):
        pass
    return replay.experience


def _without_runaways(jobs: Sequence[JobRun]) -> list[JobRun]:
    """Accounting may lose a job's end. It would then seem to hold its GPUs for ever, beside those that took them."""
    last_moment = max((job.submitted for job in jobs), default=0)

    def is_a_runaway(job: JobRun) -> bool:
        if job.ended is not None or job.started is None or not job.limit:
            return False
        return job.started + job.limit + DAY < last_moment

    return [job for job in jobs if not is_a_runaway(job)]


def _events(jobs: Sequence[JobRun]) -> Iterator[tuple[float, _Step, int, JobRun]]:
    """Each job's number settles ties, since jobs can't be compared."""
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
