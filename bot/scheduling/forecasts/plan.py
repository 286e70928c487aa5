"""A cluster's queue, played forward once with one set of run times."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from bot.model import Holder, Job, Snapshot
from bot.model.job_runs import JobRun
from bot.scheduling.forecasts.cluster_hardware import ClusterHardware, Opening, bare_cluster, placement_in
from bot.scheduling.forecasts.habits import TimeLeft, time_allowed
from bot.scheduling.forecasts.play import HORIZON, Runner, Waiter, play
from bot.scheduling.forecasts.runs import is_a_service, running_run
from bot.scheduling.placement import Placement

_MOST_EFFORT = 400_000  # about a second. The rest of the queue then counts only by its work.
_MOST_TASKS_PLAYED = 200  # of one array
_MOST_OPENINGS_TRIED = 16  # for a new job, besides those that narrow the first that works down


class InLine(NamedTuple):
    """A waiting job that will start once there is room."""

    job: Job  # as if it were submitted afresh
    run: JobRun
    after: tuple[str, ...] = ()
    not_before: float = -math.inf
    is_booked: bool = False  # the scheduler has chosen its nodes


class Start(NamedTuple):
    at: float
    nodes: tuple[str, ...] = ()
    placement: Placement | None = None  # for a new job


class Plan:
    def __init__(
        self, snapshot: Snapshot, running: Mapping[str, Sequence[Holder]], queue: Sequence[InLine], time_left: TimeLeft
    ) -> None:
        self.starts: dict[str, Start] = {}
        self.ends: dict[str, float] = {}  # of the jobs that run now
        self.started_on: dict[str, list[tuple[float, InLine]]] = {}  # by node: when, and which
        self._cluster = bare_cluster(snapshot)
        self._openings: list[Opening] = []
        self._backlog_ends: float | None = None  # where the queue was too long to play to its end
        self._play(snapshot, running, queue, time_left)

    def start_of_new(self, job: Job) -> Start | None:
        """Last in line, it changes nobody's start. So it needs only what the others leave unused."""
        stride = max(1, len(self._openings) // _MOST_OPENINGS_TRIED)
        tried = sorted({*range(0, len(self._openings), stride), len(self._openings) - 1})
        too_soon = -1
        for index in tried:
            if start := self._start_in(index, job):
                return self._first_start_between(too_soon, index, start, job)
            too_soon = index
        return Start(self._backlog_ends) if self._backlog_ends else None

    def _first_start_between(self, too_soon: int, late_enough: int, start: Start, job: Job) -> Start:
        while late_enough - too_soon > 1:
            middle = (too_soon + late_enough) // 2
            if earlier := self._start_in(middle, job):
                late_enough, start = middle, earlier
            else:
                too_soon = middle
        return start

    def _start_in(self, index: int, job: Job) -> Start | None:
        opening = self._openings[index]
        placement = placement_in(self._cluster, opening, job)
        return Start(opening.at, tuple(placement.nodes), placement) if placement else None

    def _play(
        self, snapshot: Snapshot, running: Mapping[str, Sequence[Holder]], queue: Sequence[InLine], time_left: TimeLeft
    ) -> None:
        now = snapshot.observed_at
        runners = [_runner(holders, now, time_left) for holders in running.values()]
        self.ends = {runner.id: runner.ends for runner in runners if runner.ends < math.inf}
        waiters, entries = [], {}
        for entry in queue:
            for waiter in _waiters(entry, time_left):
                waiters.append(waiter)
                entries[waiter.id] = entry

        booked = {entry.run.id for entry in queue if entry.is_booked}
        hardware = ClusterHardware(snapshot, {name: entry.job for name, entry in entries.items()}, booked)
        reopenings = [window.end for window in snapshot.reservations]
        for at, started, waiting in play(hardware, runners, waiters, now, reopenings):
            for runner in started:
                self.starts[runner.id] = Start(at, tuple(holder.node for holder in runner.claim))
                for holder in runner.claim:
                    self.started_on.setdefault(holder.node, []).append((at, entries[runner.id]))
            self._openings.append(hardware.opening(at))
            if hardware.effort > _MOST_EFFORT and waiting:
                self._spread_by_work(snapshot, [(waiter, entries[waiter.id]) for waiter in waiting], at)
                return

    def _spread_by_work(self, snapshot: Snapshot, rest: Sequence[tuple[Waiter, InLine]], at: float) -> None:
        capacities = line_capacities(snapshot)
        starts: dict[str, float] = {}  # by line
        for waiter, entry in rest:
            line = entry.run.line
            start = starts.get(line, at)
            if start < at + HORIZON:
                self.starts[waiter.id] = Start(max(start, waiter.not_before))
            starts[line] = start + waiter.gpus * waiter.lasts / max(1, capacities.get(line, 0))
        if (last := max(starts.values())) < at + HORIZON:
            self._backlog_ends = last


def line_capacities(snapshot: Snapshot, only_free: bool = False) -> dict[str, int]:
    gpus: dict[str, int] = {}
    for node in snapshot.nodes:
        own = sum(pool.free + (0 if only_free else pool.held) for pool in node.pools)
        for line in ("", *(node.partitions or ())):
            gpus[line] = gpus.get(line, 0) + own
    return gpus


def _runner(holders: Sequence[Holder], now: float, time_left: TimeLeft) -> Runner[Sequence[Holder]]:
    run = running_run(holders, now)
    age = max(0, now - (run.started or now))
    goes_on = holders[0].status == "suspended" or (is_a_service(holders[0]) and not run.limit)
    return Runner(math.inf if goes_on else now + time_left(run, age), run.id, now + time_allowed(run, age), holders)


def _waiters(entry: InLine, time_left: TimeLeft) -> Iterator[Waiter]:
    """One for each task. The first has the job's own id, and where few may run at once, they follow each other."""
    job, run = entry.job, entry.run
    lasts = math.inf if is_a_service(job) else time_left(run, 0)
    ids = [run.id, *(f"{run.id} {task}" for task in range(1, min(job.tasks, _MOST_TASKS_PLAYED)))]
    at_once = (job.array and job.array.at_once) or len(ids)
    for task, name in enumerate(ids):
        after = (ids[task - at_once],) if task >= at_once else entry.after
        yield Waiter(name, run.gpus, time_allowed(run), lasts, after, entry.not_before)
