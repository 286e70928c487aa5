"""`gpus backtest FILE`: how well the forecasts would have done on a site's own log."""

import argparse
import json
import sys

from bot.errors import InputError
from bot.forecast.backtest import Backtest, backtest
from bot.forecast.scores import Score
from bot.languages import figure, tr, tr_as
from bot.sources.job_logs import JobLog, read_job_log
from bot.wording.amounts import duration, job_count
from bot.wording.columns import align


def run(options: argparse.Namespace) -> int:
    if len(options.words) != 2:
        raise InputError(tr("Give one file: gpus backtest FILE, with sacct's output or the Standard Workload Format."))
    log = read_job_log(options.words[1])
    with _Progress() as progress:
        result = backtest(log.jobs, progress.show)
    print(json.dumps(_json(log, result)) if options.output == "json" else "\n".join(_lines(log, result)))
    return 0


class _Progress:
    def __init__(self) -> None:
        self._in_place = sys.stderr.isatty()
        self._shown = -1

    def __enter__(self) -> "_Progress":
        return self

    def __exit__(self, *_: object) -> None:
        if self._in_place:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)

    def show(self, fraction: float) -> None:
        step = 1 if self._in_place else 10
        percent = int(100 * fraction) // step * step
        if percent > self._shown:
            self._shown = percent
            start, end = ("\r", "") if self._in_place else ("", "\n")
            print(start + tr("Replaying: {percent}", percent=f"{percent}%"), end=end, file=sys.stderr, flush=True)


def _json(log: JobLog, result: Backtest) -> dict[str, object]:
    def seconds(moment: float | None) -> int | None:
        return None if moment is None else round(moment)

    forecasts = [
        {
            "id": int(asked.job.id) if log.has_numeric_ids else asked.job.id,
            "asked_at": seconds(asked.at),
            "likely": seconds(asked.likely),
            "by": seconds(asked.by),
        }
        for asked in result.forecasts
    ]
    ours, plan = result.ours, result.by_limits
    scores = {"ours": ours and ours._asdict(), "time_limits": plan and plan._asdict(), "ratio": _ratio(result)}
    return {"version": 1, "jobs": len(log.jobs), "skipped": log.skipped, "forecasts": forecasts, "scores": scores}


def _ratio(result: Backtest) -> float | None:
    ours, plan = result.ours, result.by_limits
    return ours.log_error / plan.log_error if ours and plan and plan.log_error else None


def _lines(log: JobLog, result: Backtest) -> list[str]:
    def row(name: str, score: Score) -> list[str]:
        return [name, figure(score.log_error, 2), duration(score.median_error), f"{score.by_held:.0%}"]

    read = _what_was_read(log)
    if not (result.ours and result.by_limits):
        return [read, tr("None waited a minute with a ground for a forecast, so there is nothing to score.")]
    rows = [
        # Translators: "log" is the logarithm. “by” held: how often a job started by the latest time forecast for it.
        ["", tr_as("column", "log error"), tr_as("column", "median error"), tr_as("column", "“by” held")],
        row("gpus", result.ours),
        row(tr("time limits"), result.by_limits),
    ]
    scored = tr(
        "Scored {scored} of the {waiting} that still waited after a minute.",
        scored=figure(result.ours.jobs),
        waiting=figure(len(result.forecasts)),
    )
    lines = [f"{read} {scored}"]
    if result.ours.jobs < len(result.forecasts):
        lines.append(tr("The others were held then, never started, or waited for jobs with no end in sight."))
    if not all(job.limit for job in log.jobs):
        lines.append(tr("For a job without a time limit, the plan takes the longest run of the jobs most like it."))
    lines += ["", *align(rows, 80, header=True)]
    if (ratio := _ratio(result)) is not None:
        lines += ["", tr("The log error is {ratio} of that of a plan from time limits.", ratio=figure(ratio, 2))]
    return lines


def _what_was_read(log: JobLog) -> str:
    jobs, skipped = job_count(len(log.jobs)), figure(log.skipped)
    if log.counts == "gpus":
        return tr("Read {jobs}, sized by their GPUs, and skipped {skipped}.", jobs=jobs, skipped=skipped)
    return tr("Read {jobs}, sized by their processors, and skipped {skipped}.", jobs=jobs, skipped=skipped)
