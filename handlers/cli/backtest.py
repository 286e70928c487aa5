"""`gpus backtest FILE`: how well the forecasts would have done on a site's own log."""

import argparse
import json
import sys

from msgspec import to_builtins

from bot.forecast import Asked, Replay, Score, scores_of_replay
from bot.languages import figure, tr, tr_as
from bot.model.job_runs import JobRun
from bot.sources.job_logs import JobLog, read_job_log
from bot.wording.amounts import duration, job_count
from bot.wording.columns import align


def run(options: argparse.Namespace) -> int:
    log = read_job_log(options.log)
    forecasts = _replay_with_progress(log.jobs)
    print(json.dumps(_json(log, forecasts)) if options.output == "json" else "\n".join(_lines(log, forecasts)))
    return 0


def _replay_with_progress(jobs: list[JobRun]) -> list[Asked]:
    """On a terminal, each per cent overwrites the last. A file gets a line for every ten."""
    in_place = sys.stderr.isatty()
    step, start, end = (1, "\r", "") if in_place else (10, "", "\n")
    first, last = jobs[0].submitted, jobs[-1].submitted
    forecasts, shown = [], -1
    try:
        for asked in Replay(jobs).forecasts():
            forecasts.append(asked)
            percent = int(100 * (asked.job.submitted - first) / max(1, last - first)) // step * step
            if percent > shown:
                shown = percent
                print(start + tr("Replaying: {percent}", percent=f"{percent}%"), end=end, file=sys.stderr, flush=True)
    finally:
        if in_place:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
    return forecasts


def _json(log: JobLog, forecasts: list[Asked]) -> dict[str, object]:
    def seconds(moment: float | None) -> int | None:
        return None if moment is None else round(moment)

    rows = [
        {
            "id": int(asked.job.id) if log.has_numeric_ids else asked.job.id,
            "asked_at": seconds(asked.at),
            "likely": seconds(asked.likely),
            "by": seconds(asked.by),
        }
        for asked in forecasts
    ]
    ours, of_limits = scores_of_replay(forecasts)
    scores = to_builtins({"ours": ours, "time_limits": of_limits, "ratio": _ratio(ours, of_limits)})
    return {"version": 1, "jobs": len(log.jobs), "skipped": log.skipped, "forecasts": rows, "scores": scores}


def _ratio(ours: Score | None, of_limits: Score | None) -> float | None:
    return ours.log_error / of_limits.log_error if ours and of_limits and of_limits.log_error else None


def _lines(log: JobLog, forecasts: list[Asked]) -> list[str]:
    def row(name: str, score: Score) -> list[str]:
        return [name, figure(score.log_error, 2), duration(score.median_error), f"{score.by_held:.0%}"]

    read = _what_was_read(log)
    ours, of_limits = scores_of_replay(forecasts)
    if not (ours and of_limits):
        return [read, tr("None waited a minute with a ground for a forecast, so there is nothing to score.")]
    rows = [
        # Translators: "log" is the logarithm. “by” held: how often a job started by the latest time forecast for it.
        ["", tr_as("column", "log error"), tr_as("column", "median error"), tr_as("column", "“by” held")],
        row("gpus", ours),
        row(tr("time limits"), of_limits),
    ]
    scored = tr(
        "Scored {scored} of the {waiting} that still waited after a minute.",
        scored=figure(ours.jobs),
        waiting=figure(len(forecasts)),
    )
    lines = [f"{read} {scored}"]
    if ours.jobs < len(forecasts):
        lines.append(tr("The others were held then, never started, or waited for jobs with no end in sight."))
    if not all(job.limit for job in log.jobs):
        lines.append(tr("For a job without a time limit, the plan takes the longest run of the jobs most like it."))
    lines += ["", *align(rows, 80, header=True)]
    if (ratio := _ratio(ours, of_limits)) is not None:
        lines += ["", tr("The log error is {ratio} of that of a plan from time limits.", ratio=figure(ratio, 2))]
    return lines


def _what_was_read(log: JobLog) -> str:
    jobs, skipped = job_count(len(log.jobs)), figure(log.skipped)
    if log.counts == "gpus":
        return tr("Read {jobs}, sized by their GPUs, and skipped {skipped}.", jobs=jobs, skipped=skipped)
    return tr("Read {jobs}, sized by their processors, and skipped {skipped}.", jobs=jobs, skipped=skipped)
