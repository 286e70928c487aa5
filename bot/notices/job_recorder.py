"""Follow one cluster's jobs from reading to reading, for the history."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import NamedTuple

from msgspec.structs import replace

from bot.forecast import ASKED_AFTER, Outlook
from bot.model import Job, Member
from bot.model.endings import Ending
from bot.model.job_runs import NOT_FOR_ROOM, JobRun, asked_by, by_run, run_id, running_run, seats_of
from bot.model.pace import give_way
from bot.model.units import MINUTE
from bot.questions.cluster import ClusterView
from bot.status import FaultLog, blame, demand, ended_run

_LONGEST_GAP = 5 * MINUTE  # after a longer one, we can't tell when a job that has gone ended
_GAPS_THAT_HIDE_JOBS = ("skipped", "hidden_jobs", "no_gpu_details")  # so one that has gone may still run
_NEWS_COMES_WITHIN = 10 * MINUTE  # of a start, telemetry names the job; and of an end, its cause shows
_MOST_FORECASTS = 500  # in one round


class Changes(NamedTuple):
    updated: list[JobRun]
    lost: list[JobRun]  # they ended unseen, and would teach a wrong length


class JobRecorder:
    def __init__(self, unfinished: Sequence[JobRun]) -> None:
        self._runs = {run.id: run for run in unfinished}
        self._just_ended: dict[str, JobRun] = {}
        self._faults = FaultLog()
        self._first_read_at: float | None = None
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
        faults = self._faults.note(cluster.name, cluster.fleet.out_or_faulty, cluster.has_telemetry, now)
        outages = blame.by_node(faults)
        for run in self._runs.values():
            is_requeued = run.started is not None and run.id in waiting and bool(waiting[run.id].id)
            if not is_requeued and (run.id in running or run.id in waiting):
                continue
            seen = ended_run(ended.get(run.id, ()), (run.started or 0) if is_requeued else run.submitted)
            ending = seen.ending if seen else Ending("REQUEUED" if is_requeued else "GONE", now)
            if cluster.work.may_go_on(run.id, ending):
                continue
            if seen or is_requeued or (was_watching and sees_every_job):
                finished = _with_ending(replace(run, ended=now, ending=ending), seen)
                changes.updated.append(blame.blamed(finished, outages))
            else:
                changes.lost.append(run)
        changes.updated.extend(self._better_explained(ended, outages))
        over = {name: parts for name, parts in ended.items() if name not in running and name not in waiting}
        changes.updated.extend(blame.blamed(run, outages) for run in self._came_and_went(cluster, over, now))
        changes.updated.extend(self._running(cluster, running, now))
        changes.updated.extend(self._still_waiting(cluster, waiting, outlook, now))
        return changes

    def saved(self, changes: Changes, now: float) -> None:
        self._read_at = now
        self._first_read_at = self._first_read_at or now
        for run in changes.lost:
            del self._runs[run.id]
        for run in changes.updated:
            if run.ended is None:
                self._runs[run.id] = run
                continue
            self._just_ended[run.id] = run
            if _is_among(run, self._runs):
                del self._runs[run.id]
        self._just_ended = {
            name: run
            for name, run in self._just_ended.items()
            if now - (run.ended or 0) <= _NEWS_COMES_WITHIN and not _is_among(run, self._runs)
        }

    def _better_explained(self, ended: Mapping[str, Sequence[Job]], outages: blame.OutagesByNode) -> Iterator[JobRun]:
        """A fault, or who stopped a job, may show only after its end."""
        for run in self._just_ended.values():
            assert run.ending and run.ended
            if blame.is_settled(run.ending):
                continue
            own = [member for member in ended.get(run.id, ()) if (member.since or 0) < run.ended]
            seen = None if run.ending.trouble else ended_run(own, run.submitted)
            if (revised := blame.blamed(_with_ending(run, seen), outages)) != run:
                yield revised

    def _came_and_went(self, cluster: ClusterView, over: Mapping[str, Sequence[Job]], now: float) -> Iterator[JobRun]:
        """The jobs that were submitted and ended between two readings."""
        if self._first_read_at is None:
            return
        for name, members in over.items():
            earlier = self._just_ended.get(name)
            since = max(self._first_read_at, now - _LONGEST_GAP, (earlier.ended or 0) + 1 if earlier else 0)
            new = [member for member in members if (member.since or 0) >= int(since)]
            run = ended_run(new) if new and name not in self._runs else None
            if run and run.gpus and run.ended and not cluster.work.may_go_on(name, run.ending):
                yield run

    def _running(self, cluster: ClusterView, running: Mapping[str, Sequence[Member]], now: float) -> Iterator[JobRun]:
        """Those that have started or moved, or whose GPUs telemetry has named."""
        devices_on = cache(lambda name: cluster.activity.on(cluster.nodes[name]))
        for name, holders in running.items():
            give_way()
            run = known = self._runs.get(name)
            if run is None or run.started is None:
                run = _started(cluster, known, holders, now)
            elif _has_moved(run, holders):
                run = replace(run, seats=seats_of(holders), asked=asked_by(holders, cluster.nodes))
            if cluster.has_telemetry and self._may_learn_cards(cluster, holders, now):
                run = blame.with_cards(run, cluster.nodes, devices_on)
            if run is not known:
                yield run

    def _may_learn_cards(self, cluster: ClusterView, holders: Sequence[Member], now: float) -> bool:
        """Looking is costly, and some exporters never name a job."""
        lately = now - _NEWS_COMES_WITHIN
        if (self._first_read_at or now) >= lately:
            return True
        return any((holder.since or 0) >= lately or holder.node in cluster.fleet.faults for holder in holders)

    def _still_waiting(
        self, cluster: ClusterView, waiting: dict[str, Job], outlook: Outlook | None, now: float
    ) -> Iterator[JobRun]:
        forecasts_left = _MOST_FORECASTS
        for name, job in waiting.items():
            give_way()
            known = self._runs.get(name)
            if job.wait is None or (known and known.started is not None):
                continue
            run = known or demand.waiting_now(cluster.snapshot, job, now)
            if job.wait.cause != run.cause:
                eligible = now if run.cause in NOT_FOR_ROOM else run.eligible
                run = demand.with_present_cause(replace(run, eligible=eligible), job, cluster.snapshot)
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
    run = replace(running_run(holders, now), asked=asked_by(holders, cluster.nodes))
    model = cluster.nodes[holders[0].node].pool(holders[0].resource).label
    if known is None:
        return replace(run, model=model)
    started = max(known.submitted, run.started or now)
    seen = {"gpus": run.gpus, "limit": run.limit, "line": run.line, "asked": run.asked, "seats": run.seats}
    return replace(known, started=started, model=model, **seen)


def _has_moved(run: JobRun, holders: Sequence[Member]) -> bool:
    """A member that has merely stopped keeps its seat, which may explain the end of the rest."""
    seats = {(seat.member, seat.node) for seat in run.seats}
    return any(("" if holder.id else holder.name, holder.node) not in seats for holder in holders)


def _is_among(run: JobRun, runs: Mapping[str, JobRun]) -> bool:
    """A later job may have its id."""
    return run.id in runs and runs[run.id].submitted == run.submitted


def _with_ending(run: JobRun, seen: JobRun | None) -> JobRun:
    """`seen` is what its cluster still says of it."""
    if seen is None:
        return run
    if run.started is None:  # it may have run between two readings
        run = replace(run, started=seen.started, asked=seen.asked, seats=seen.seats)
    if run.asked and seen.asked and (limits := seen.asked.shape.limits):  # which a running member doesn't keep
        run = replace(run, asked=replace(run.asked, shape=replace(run.asked.shape, limits=limits)))
    return replace(run, ended=seen.ended or run.ended, ending=seen.ending, limit=seen.limit or run.limit)
