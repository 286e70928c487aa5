"""The figures from which the correction tells how far off a timeline is."""

import math
import time
from collections import Counter
from collections.abc import Sequence
from statistics import fmean

from bot.forecast.habits import HORIZON, Habits, log_wait
from bot.forecast.line import Ahead
from bot.forecast.running import Running
from bot.model import Snapshot
from bot.model.job_runs import JobRun
from bot.model.units import DAY, HOUR

Features = Sequence[float]
"""The first three are guesses of the wait: on the likely timeline, on that of limits, and by its user's last waits."""

ON_LIKELY_TIMELINE, BY_LIMITS = 0, 1  # the places of the first two
_UNKNOWN = -99.0


class Situation:
    """What the jobs that wait on one cluster at one moment have in common."""

    def __init__(self, snapshot: Snapshot, running: Sequence[Running], habits: Habits) -> None:
        self._now = snapshot.observed_at
        self._habits = habits
        self._capacity: Counter[str] = Counter()  # by line, like the next
        self._free: Counter[str] = Counter()
        for node in snapshot.nodes:
            for line in {"", *node.partitions}:
                for pool in node.pools:
                    self._capacity[line] += pool.free + pool.held
                    self._free[line] += pool.free
        self._held_by_user: Counter[str] = Counter()
        for run, _ in running:
            self._held_by_user[run.user] += run.gpus

    def features_of(self, job: JobRun, ahead: Ahead, likely_start: float, latest_start: float) -> Features:
        now, habits = self._now, self._habits
        capacity, free = max(1, self._capacity[job.line]), self._free[job.line]
        user, line = f"user {job.user}", f"line {job.line}"
        likely, latest = log_wait(likely_start - now), log_wait(min(HORIZON, latest_start - now))
        clock = time.localtime(now)
        return [
            likely,
            latest,
            fmean(habits.waits.get(user, [likely])[-3:]),
            latest - likely,
            job.gpus / capacity,
            (free - job.gpus) / capacity,
            free / capacity,
            math.log(job.limit) if job.limit else _UNKNOWN,
            math.log(min(HORIZON, habits.time_left(job))),
            ahead.jobs,
            log_wait(ahead.work / capacity),
            log_wait(now - (ahead.since or now)),
            ahead.own_jobs,
            log_wait(now - (ahead.own_since or now)),
            self._held_by_user[job.user] / capacity,
            _mean(habits.waits.get(line, ())),
            _mean(habits.residuals.get(user, ())[-2:]),
            _mean(habits.residuals.get(user, ())),
            _mean(habits.residuals.get(line, ())),
            clock.tm_hour + clock.tm_min / 60,
            clock.tm_wday + clock.tm_hour * HOUR / DAY,
        ]


def _mean(values: Sequence[float]) -> float:
    return fmean(values) if values else _UNKNOWN
