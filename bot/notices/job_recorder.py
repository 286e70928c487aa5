"""Follow one cluster's jobs from reading to reading, for the history."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from bot.forecast import ASKED_AFTER, Outlook
from bot.model import Job, Member
from bot.model.endings import Ending
from bot.model.job_runs import NOT_FOR_ROOM, JobRun, by_run, run_id, running_run
from bot.model.units import MINUTE
from bot.questions.cluster import ClusterView
from bot.status import demand, ending_of

_LONGEST_GAP = 5 * MINUTE  # after a longer one, we can't tell when a job that has gone ended
_GAPS_THAT_HIDE_JOBS = ("skipped", "hidden_jobs", "no_gpu_details")  # so one that has gone may still run
_MOST_FORECASTS = 500  # in one round


class Changes(NamedTuple):
    updated: list[JobRun]
    lost: list[JobRun]  # they ended unseen, and would teach a wrong length


class JobRecorder:
    def __init__(self, unfinished: Sequence[JobRun]) -> None:
        self._runs = {run.id: run for run in unfinished}
        self._read_at: float | None = None

    @property
    def awaits_forecasts(self) -> bool:
        return any(
            run.started is None and not run.was_forecast and run.cause not in NOT_FOR_ROOM
            for run in self._runs.values()
        )

    def changes(self, cluster: ClusterView, outlook: Outlook | None, now: float) -> Changes:
        """What has changed since the last changes were `saved`."""
        waiting = {run_id(job): job for job in _waiting_jobs(cluster)}
        running = {name: holders for name, holders in by_run(cluster.snapshot.holders).items() if name not in waiting}
        was_watching = self._read_at is not None and now - self._read_at <= _LONGEST_GAP
        sees_every_job = all(gap.code not in _GAPS_THAT_HIDE_JOBS for gap in cluster.snapshot.gaps)
        changes = Changes([], [])
        ended = by_run(cluster.snapshot.ended)
        for run in self._runs.values():
            is_requeued = run.started is not None and run.id in waiting and bool(waiting[run.id].id)
            if not is_requeued and (run.id in running or run.id in waiting):
                continue
            ending = Ending("REQUEUED", now) if is_requeued else ending_of(ended.get(run.id, ()), run.submitted)
            if cluster.work.may_go_on(run.id, ending):
                continue
            if ending or (was_watching and sees_every_job):
                ending = ending or Ending("GONE", now)
                changes.updated.append(replace(run, ended=ending.at or now, ending=ending))
            else:
                changes.lost.append(run)
        for name, holders in running.items():
            known = self._runs.get(name)
            if known is None or known.started is None:
                changes.updated.append(_started(cluster, known, holders, now))
        changes.updated.extend(self._still_waiting(cluster, waiting, outlook, now))
        return changes

    def saved(self, changes: Changes, now: float) -> None:
        self._read_at = now
        for run in changes.lost:
            del self._runs[run.id]
        for run in changes.updated:
            if run.ended is None:
                self._runs[run.id] = run
            else:
                del self._runs[run.id]

    def _still_waiting(
        self, cluster: ClusterView, waiting: dict[str, Job], outlook: Outlook | None, now: float
    ) -> Iterator[JobRun]:
        forecasts_left = _MOST_FORECASTS
        for name, job in waiting.items():
            known = self._runs.get(name)
            if job.wait is None or (known and known.started is not None):
                continue
            run = known or demand.waiting_now(cluster.fleet, job, now)
            if job.wait.cause != run.cause:
                eligible = now if run.cause in NOT_FOR_ROOM else run.eligible
                run = demand.with_present_cause(replace(run, eligible=eligible), job, cluster.fleet)
            is_due = not run.was_forecast and now - run.submitted >= ASKED_AFTER
            if outlook and is_due and forecasts_left and run.cause not in NOT_FOR_ROOM:
                forecasts_left -= 1
                forecast = outlook.of_waiting(cluster.snapshot, job)
                run = replace(run, was_forecast=True, likely=forecast.likely, by=forecast.by)
            if run is not known:
                yield run


def _waiting_jobs(cluster: ClusterView) -> Iterator[Job]:
    """An array's tasks are recorded as they start, and a service as soon as any replica does."""
    for job in cluster.work.waiting_jobs.values():
        if job.whole_id:
            yield from (part for part in job.waiting if not part.array)
        elif job.is_gang or not job.holders:
            yield job


def _started(cluster: ClusterView, known: JobRun | None, holders: Sequence[Member], now: float) -> JobRun:
    run = running_run(holders, now)
    model = cluster.nodes[holders[0].node].pool(holders[0].resource).label
    if known is None:
        return replace(run, model=model)
    started = max(known.submitted, run.started or now)
    return replace(known, started=started, gpus=run.gpus, limit=run.limit, line=run.line, model=model)
