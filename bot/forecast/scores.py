"""How good forecasts turned out to be."""

from collections.abc import Sequence
from statistics import fmean, median
from typing import NamedTuple

from bot.forecast.habits import log_wait
from bot.model.job_runs import JobRun


class Outcome(NamedTuple):
    """In seconds after the job's submission."""

    real: float
    likely: float
    by: float


class Score(NamedTuple):
    jobs: int
    log_error: float  # the mean of |log((forecast wait + 600 s) / (real wait + 600 s))|
    median_error: float  # seconds
    by_held: float  # the fraction that started by then


def score(outcomes: Sequence[Outcome]) -> Score | None:
    if not outcomes:
        return None
    return Score(
        jobs=len(outcomes),
        log_error=fmean(abs(log_wait(it.likely) - log_wait(it.real)) for it in outcomes),
        median_error=median(abs(it.likely - it.real) for it in outcomes),
        by_held=fmean(it.real <= it.by for it in outcomes),
    )


def score_of_recorded(runs: Sequence[JobRun], now: float) -> Score | None:
    """A job that still waits past its `by` is a miss already. Leaving it out would flatter us."""
    outcomes = []
    for run in runs:
        if run.likely is None or run.by is None:
            continue
        waited_until = run.started or run.ended or now
        if run.started is not None or waited_until > run.by:
            outcomes.append(Outcome(*(moment - run.submitted for moment in (waited_until, run.likely, run.by))))
    return score(outcomes)
