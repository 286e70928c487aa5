"""How good forecasts turned out to be."""

from collections.abc import Iterable, Sequence
from statistics import fmean, median
from typing import NamedTuple

from msgspec import Struct

from bot.forecast.habits import log_wait
from bot.forecast.replay import Asked
from bot.model.job_runs import JobRun


class Score(Struct, frozen=True):
    jobs: int
    log_error: float  # the mean of |log((forecast wait + 600 s) / (real wait + 600 s))|
    median_error: float  # seconds
    by_held: float  # the fraction that started by then


class _Outcome(NamedTuple):
    submitted: float
    started: float
    likely: float
    by: float


def score_of_recorded(runs: Sequence[JobRun], now: float) -> Score | None:
    """A job that still waits past its `by` is a miss already. Leaving it out would flatter us."""
    outcomes = []
    for run in runs:
        if run.likely is None or run.by is None:
            continue
        waited_until = run.started or run.ended or now
        if run.started is not None or waited_until > run.by:
            outcomes.append(_Outcome(run.submitted, waited_until, run.likely, run.by))
    return _score(outcomes)


def scores_of_replay(forecasts: Iterable[Asked]) -> tuple[Score | None, Score | None]:
    """Ours, and that of time limits alone, on the same jobs."""
    ours, of_limits = [], []
    for asked in forecasts:
        job, by_limits = asked.job, asked.by_limits
        if job.started is not None and by_limits is not None:
            ours.append(_Outcome(job.submitted, job.started, asked.likely or by_limits, asked.by or by_limits))
            of_limits.append(_Outcome(job.submitted, job.started, by_limits, by_limits))
    return _score(ours), _score(of_limits)


def _score(outcomes: Sequence[_Outcome]) -> Score | None:
    if not outcomes:
        return None
    log_errors = [log_wait(it.likely - it.submitted) - log_wait(it.started - it.submitted) for it in outcomes]
    return Score(
        jobs=len(outcomes),
        log_error=fmean(map(abs, log_errors)),
        median_error=median(abs(it.likely - it.started) for it in outcomes),
        by_held=fmean(it.started <= it.by for it in outcomes),
    )
