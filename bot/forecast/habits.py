"""What this cluster's jobs have been doing lately: how long they ran, and how long they waited."""

import math
import re
from bisect import bisect_right
from collections.abc import Callable
from functools import lru_cache
from statistics import median

from msgspec import Struct

from bot.model.job_runs import JobRun
from bot.model.units import DAY, MINUTE

HORIZON = 60 * DAY  # beyond which we foresee nothing
_KEPT_OF_EACH, _KEPT_OF_ALL = 5, 200
_WAITS_KEPT = 20
_ENOUGH_OF_ALL = 10
_ABOUT_TO_END = MINUTE  # a job that has overrun its limit

TimeLeft = Callable[[JobRun, float], float]
"""Given a job and the seconds that it has run, the seconds that it has left."""


def log_wait(seconds: float) -> float:
    """On this scale, minutes matter little beside hours."""
    return math.log(max(0, seconds) + 10 * MINUTE)


def seconds_of(logarithm: float) -> float:
    return max(0, math.exp(logarithm) - 10 * MINUTE)


class Habits(Struct):
    # Each list has the latest last. Runs are kept by the keys of `_kin_of`, and waits by user and by line.
    runs: dict[str, list[float]] = {}  # as a fraction of the time limit; without one, in seconds
    sorted_runs: dict[str, list[float]] = {}  # the same, the shortest first
    waits: dict[str, list[float]] = {}  # as `log_wait`
    residuals: dict[str, list[float]] = {}  # how much longer those were than the likely timeline had said

    def note_start(self, job: JobRun, residual: float | None) -> None:
        if job.wait is None:
            return
        for key in (f"user {job.user}", f"line {job.line}"):
            _append(self.waits, key, log_wait(job.wait), _WAITS_KEPT)
            if residual is not None:
                _append(self.residuals, key, residual, _WAITS_KEPT)

    def note_end(self, job: JobRun) -> None:
        if job.started is None or job.ended is None:
            return
        length = (job.ended - job.started) / (job.limit or 1)
        *own, everyone = _kin_of(job.user, job.name, job.limit)
        for key in (*own, everyone):
            _append(self.runs, key, length, _KEPT_OF_ALL if key == everyone else _KEPT_OF_EACH)
            self.sorted_runs[key] = sorted(self.runs[key])

    @property
    def knows_run_times(self) -> bool:
        return any(len(self.runs.get(key, ())) >= _ENOUGH_OF_ALL for key in ("limited", "unlimited"))

    def time_left(self, job: JobRun, age: float = 0) -> float:
        """Going by the jobs most like it that ran at least as long. If none did, it runs for as long as it may."""
        lengths = self._longer_runs(job, age)
        if not lengths:
            return time_allowed(job, age)
        usual = median(lengths) * (job.limit or 1)
        return min(max(1, usual - age), time_allowed(job, age))

    def time_left_at_worst(self, job: JobRun, age: float = 0) -> float:
        """By its limit. Without one, as long as the longest of the jobs most like it."""
        lengths = [] if job.limit else self._longer_runs(job, age)
        return lengths[-1] - age if lengths else time_allowed(job, age)

    def _longer_runs(self, job: JobRun, age: float) -> list[float]:
        """From the narrowest circle of jobs that has any."""
        *own, everyone = _kin_of(job.user, job.name, job.limit)
        for key in (*own, everyone) if len(self.runs.get(everyone, ())) >= _ENOUGH_OF_ALL else own:
            lengths = self.sorted_runs.get(key, [])
            if longer := lengths[bisect_right(lengths, age / (job.limit or 1)) :]:
                return longer
        return []


def time_allowed(job: JobRun, age: float = 0) -> float:
    return max(_ABOUT_TO_END, job.limit - age) if job.limit else math.inf


@lru_cache(maxsize=4096)
def _kin_of(user: str, name: str, limit: float | None) -> tuple[str, ...]:
    """Ever wider circles of jobs. Runs of one experiment differ in the words of their names that have digits."""
    family = re.sub(r"[^-_. ]*\d[^-_. ]*", "", name) or re.sub(r"\d", "", name)
    everyone = "limited" if limit else "unlimited"
    return f"{user} {family} {round(limit or 0)}", f"{user} {everyone}", everyone


def _append(lists: dict[str, list[float]], key: str, value: float, most: int) -> None:
    lists[key] = [*lists.get(key, ()), value][-most:]
