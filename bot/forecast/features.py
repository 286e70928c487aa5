"""The figures from which the correction tells how far off a plan is."""

import math
import time
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from bot.forecast.habits import Habits, log_wait
from bot.forecast.play import HORIZON
from bot.model.job_runs import JobRun
from bot.model.units import DAY, HOUR

Features = list[float]
UNKNOWN = -99.0


class Situation(NamedTuple):
    """Of one waiting job, within its line."""

    job: JobRun
    now: float
    planned_wait: float  # with the run times that we expect
    wait_at_worst: float
    capacity: int
    free: int
    jobs_ahead: int
    work_ahead: float  # GPU-seconds
    longest_wait_ahead: float
    own_jobs_ahead: int
    own_longest_wait: float
    own_gpus_held: int


def features_of(situation: Situation, habits: Habits) -> Features:
    job, capacity = situation.job, max(1, situation.capacity)
    user, line = f"user {job.user}", f"line {job.line}"
    planned = log_wait(situation.planned_wait)
    clock = time.localtime(situation.now)
    return [
        planned,
        log_wait(min(HORIZON, situation.wait_at_worst)) - planned,
        job.gpus / capacity,
        (situation.free - job.gpus) / capacity,
        situation.free / capacity,
        math.log(job.limit) if job.limit else UNKNOWN,
        math.log(min(HORIZON, habits.time_left(job))),
        situation.jobs_ahead,
        log_wait(situation.work_ahead / capacity),
        log_wait(situation.longest_wait_ahead),
        situation.own_jobs_ahead,
        log_wait(situation.own_longest_wait),
        situation.own_gpus_held / capacity,
        _mean(habits.waits.get(user, ())[-3:]),
        _mean(habits.waits.get(line, ())),
        _mean(habits.residuals.get(user, ())[-2:]),
        _mean(habits.residuals.get(user, ())),
        _mean(habits.residuals.get(line, ())),
        clock.tm_hour + clock.tm_min / 60,
        clock.tm_wday + clock.tm_hour * HOUR / DAY,
    ]


def _mean(values: Sequence[float]) -> float:
    return fmean(values) if values else UNKNOWN
