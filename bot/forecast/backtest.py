"""Score the forecasts on a log of jobs, beside the plan that time limits give."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from bot.forecast.replay import Asked, Replay
from bot.forecast.scores import Outcome, Score, score
from bot.model.job_runs import JobRun


class Backtest(NamedTuple):
    forecasts: list[Asked]
    ours: Score | None
    by_limits: Score | None


def backtest(jobs: Sequence[JobRun], report_progress: Callable[[float], None]) -> Backtest:
    first, last = min(job.submitted for job in jobs), max(job.submitted for job in jobs)
    forecasts, ours, by_limits = [], [], []
    for asked in Replay(jobs).forecasts():
        forecasts.append(asked)
        job = asked.job
        report_progress((job.submitted - first) / max(1, last - first))
        if job.started is not None and asked.at_worst is not None:
            real, planned = job.started - job.submitted, asked.at_worst - job.submitted
            by_limits.append(Outcome(real, planned, planned))
            likely, by = (moment or asked.at_worst for moment in (asked.likely, asked.by))
            ours.append(Outcome(real, likely - job.submitted, by - job.submitted))
    return Backtest(forecasts, score(ours), score(by_limits))
