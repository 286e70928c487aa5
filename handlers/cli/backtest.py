"""`gpus backtest FILE`: how well the forecasts would have done on a site's own log."""

import argparse
import json
import sys

from bot.errors import InputError
from bot.scheduling.forecasts.backtest import Backtest, backtest
from bot.scheduling.forecasts.scores import Score
from bot.sources.job_logs import JobLog, read_job_log
from bot.wording.amounts import count, duration
from bot.wording.columns import align


def run(options: argparse.Namespace) -> int:
    if len(options.words) != 2:
        raise InputError("Give one file: gpus backtest FILE, with sacct's output or the Standard Workload Format.")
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
            print(f"{start}Replaying: {percent}%", end=end, file=sys.stderr, flush=True)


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
        return [name, f"{score.log_error:.2f}", duration(score.median_error), f"{score.by_held:.0%}"]

    read = f"Read {count(len(log.jobs), 'job')}, sized by their {log.counts}, and skipped {log.skipped:,}."
    if not (result.ours and result.by_limits):
        return [read, "None waited a minute with a ground for a forecast, so there is nothing to score."]
    rows = [
        ["", "log error", "median error", "“by” held"],
        row("gpus", result.ours),
        row("time limits", result.by_limits),
    ]
    lines = [f"{read} Scored {result.ours.jobs:,} of the {len(result.forecasts):,} that still waited after a minute."]
    if result.ours.jobs < len(result.forecasts):
        lines.append("The others were held then, never started, or waited for jobs with no end in sight.")
    if not all(job.limit for job in log.jobs):
        lines.append("For a job without a time limit, the plan takes the longest run of the jobs most like it.")
    lines += ["", *align(rows, 80, header=True)]
    if (ratio := _ratio(result)) is not None:
        lines += ["", f"The log error is {ratio:.2f} of that of a plan from time limits."]
    return lines
