"""A cluster's queue, played forward once with one set of run times."""

import math
import threading
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from bot.engine.placement.placing import Placement
from bot.engine.verdicts import demands_of
from bot.forecast.cluster_hardware import ClusterHardware, Opening, bare_cluster, placement_in
from bot.forecast.free_times import FreeTimes
from bot.forecast.habits import TimeLeft, time_allowed
from bot.forecast.play import HORIZON, Runner, Waiter, play
from bot.forecast.quota_use import QuotaUse
from bot.forecast.runs import by_run, is_a_service, running_run
from bot.model import Job, Member, Node, Snapshot
from bot.model.job_runs import JobRun

_MOST_EFFORT = 400_000  # about a second. The rest of the queue then counts only by its GPUs.
_MOST_TASKS_PLAYED = 10_000  # of all arrays together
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
    placement: Placement | None = None  # for a new job, like the next
    line: str = ""


class _Backlog:
    """The queue beyond the last round played. Whoever is at a quota by then can hold no more GPUs than they do."""

    def __init__(self, cluster: Snapshot, at: float, running: Sequence[Runner[Sequence[Member]]]) -> None:
        self._quota_use = QuotaUse(cluster)
        self._at_quota: dict[Hashable, bool] = {}
        self._next_round = min((runner.ends for runner in running if runner.ends < math.inf), default=at)
        self._ends: dict[Hashable, list[float]] = defaultdict(list)  # of each GPU: by team, and by user
        for runner in sorted(running, key=lambda runner: runner.ends):
            for holder in runner.claim:
                for owner in (("team", holder.team), ("user", holder.user or "")):
                    self._ends[owner] += [runner.ends] * holder.gpus

    def not_before(self, job: Job) -> float:
        ends = self._ends_awaited_by(job)
        return max([self._next_round, *ends[: job.gpus]])

    def hold(self, job: Job, until: float) -> None:
        ends = self._ends_awaited_by(job)
        if ends:
            ends[: job.gpus] = [until] * job.gpus
            ends.sort()

    def _ends_awaited_by(self, job: Job) -> list[float]:
        demands = demands_of(job)
        if demands not in self._at_quota:
            self._at_quota[demands] = self._quota_use.is_used_up_for(job)
        if not self._at_quota[demands]:
            return []
        return self._ends.get(("user", job.user)) or self._ends.get(("team", job.team), [])


class Plan:
    def __init__(
        self, snapshot: Snapshot, running: Mapping[str, Sequence[Member]], queue: Sequence[InLine], time_left: TimeLeft
    ) -> None:
        now = snapshot.observed_at
        runners = [_runner(holders, now, time_left) for holders in running.values()]
        waiters = list(_waiters(queue, time_left))
        self.starts: dict[str, Start] = {}
        self.ends = {runner.id: runner.ends for runner in runners if runner.ends < math.inf}  # of the jobs that run now
        self.started_on: dict[str, list[tuple[float, InLine]]] = {}  # by node: when, and which
        self.has_endless_jobs = len(self.ends) < len(runners) or any(it.lasts == math.inf for it, _ in waiters)
        self._cluster = bare_cluster(snapshot)
        self._openings: list[Opening] = []
        self._free_times = FreeTimes(snapshot, [(holder, it.ends) for it in runners for holder in it.claim])
        self._asking = threading.Lock()  # `FreeTimes` tidies itself as it answers
        self._backlog: _Backlog | None = None  # where the queue was too long to play to its end
        self._nodes_at_the_end: Sequence[Node] = ()
        self._play(snapshot, [*runners, *_runners_without_gpus(snapshot)], waiters)

    def start_of_new(self, job: Job, only_placed: bool = False) -> Start | None:
        """Last in line, it changes nobody's start. So it needs only what the others leave unused."""
        start = self._first_start(job, self._openings)
        if start or only_placed:
            return start
        # An opening keeps too few nodes for a large job, and there are none beyond the part that was played.
        with self._asking:
            slot = self._free_times.first_slot(job, self._openings[0].at, job.seconds or 0)
            if slot and self._backlog:
                _, resource = next(iter(slot.gpus))  # which typed words leave open, and quotas go by
                not_before = self._backlog.not_before(job.with_shape(replace(job.shape, resource=resource)))
                slot = self._free_times.first_slot(job, not_before, job.seconds or 0)
        if slot is None or slot.at > self._openings[0].at + HORIZON:
            return None
        if self._backlog:
            return Start(slot.at, slot.nodes, line=slot.line)
        # Its GPUs are free from then on, so ask the engine about all the rest.
        later = [it._replace(nodes=self._nodes_at_the_end) for it in self._openings if it.at >= slot.at]
        start = self._first_start(job, later)
        return start and Start(slot.at if start.at == later[0].at else start.at, slot.nodes, line=slot.line)

    def _first_start(self, job: Job, openings: Sequence[Opening]) -> Start | None:
        stride = max(1, len(openings) // _MOST_OPENINGS_TRIED)
        tried = sorted({*range(0, len(openings), stride), len(openings) - 1}) if openings else []
        too_soon = -1
        for index in tried:
            if start := self._start_in(openings[index], job):
                return self._first_start_among(openings[too_soon + 1 : index], job) or start
            too_soon = index
        return None

    def _first_start_among(self, openings: Sequence[Opening], job: Job) -> Start | None:
        first = None
        while openings:
            middle = len(openings) // 2
            if start := self._start_in(openings[middle], job):
                first, openings = start, openings[:middle]
            else:
                openings = openings[middle + 1 :]
        return first

    def _start_in(self, opening: Opening, job: Job) -> Start | None:
        placement = placement_in(self._cluster, opening, job)
        if placement is None:
            return None
        return Start(opening.at, tuple(placement.nodes), placement, placement.offers[0].admission.partition_name or "")

    def _play(
        self, snapshot: Snapshot, runners: list[Runner[Sequence[Member]]], waiters: Sequence[tuple[Waiter, InLine]]
    ) -> None:
        entries = {waiter.id: entry for waiter, entry in waiters}
        booked = {entry.run.id for entry in entries.values() if entry.is_booked}
        hardware = ClusterHardware(snapshot, {name: entry.job for name, entry in entries.items()}, booked)
        reopenings = [window.end for window in snapshot.reservations]
        ends = dict(self.ends)
        for at, started, waiting in play(
            hardware, runners, [it for it, _ in waiters], snapshot.observed_at, reopenings
        ):
            for runner in started:
                ends[runner.id] = runner.ends
                self._note_start(runner.id, entries[runner.id], Start(at, tuple(it.node for it in runner.claim)))
                for holder in runner.claim:
                    self._free_times.hold({(holder.node, holder.resource): holder.gpus}, runner.ends)
            self._openings.append(hardware.opening(at))
            if hardware.effort > _MOST_EFFORT and waiting:
                self._backlog = _Backlog(replace(self._cluster, quotas=tuple(self._openings[-1].quotas)), at, runners)
                self._plan_by_gpus([(waiter, entries[waiter.id]) for waiter in waiting], self._backlog, ends)
                return
        self._nodes_at_the_end = hardware.vacant_nodes()

    def _plan_by_gpus(self, rest: Sequence[tuple[Waiter, InLine]], backlog: _Backlog, ends: dict[str, float]) -> None:
        """Each job in its turn takes the GPUs that come free first. One that depends on another goes after all."""
        for waiter, entry in sorted(rest, key=lambda pair: bool(pair[1].after)):
            awaited = [ends.get(name, math.inf) for name in waiter.after]
            not_before = max(backlog.not_before(entry.job), waiter.not_before, *awaited)
            slot = self._free_times.first_slot(entry.job, not_before, waiter.limit)
            if slot and slot.at < self._openings[0].at + HORIZON:
                ends[waiter.id] = slot.at + waiter.lasts
                self._free_times.hold(slot.gpus, ends[waiter.id])
                backlog.hold(entry.job, ends[waiter.id])
                self._note_start(waiter.id, entry, Start(slot.at, slot.nodes))

    def _note_start(self, name: str, entry: InLine, start: Start) -> None:
        self.starts[name] = start
        for node in start.nodes:
            self.started_on.setdefault(node, []).append((start.at, entry))


def line_capacities(snapshot: Snapshot, only_free: bool = False) -> dict[str, int]:
    gpus: dict[str, int] = {}
    for node in snapshot.nodes:
        own = sum(pool.free + (0 if only_free else pool.held) for pool in node.pools)
        for line in ("", *(node.partitions)):
            gpus[line] = gpus.get(line, 0) + own
    return gpus


def _runner(holders: Sequence[Member], now: float, time_left: TimeLeft) -> Runner[Sequence[Member]]:
    run = running_run(holders, now)
    age = max(0, now - (run.started or now))
    goes_on = holders[0].status == "suspended" or (is_a_service(holders[0]) and not run.limit)
    return Runner(math.inf if goes_on else now + time_left(run, age), run.id, now + time_allowed(run, age), holders)


def _runners_without_gpus(snapshot: Snapshot) -> Iterator[Runner[Sequence[Member]]]:
    """They hold processors that a GPU job may need. We know nothing of their habits, so they run to their limits."""
    for name, members in by_run(it for it in snapshot.members if it.ends and not it.gpus).items():
        if ends := members[0].ends:
            yield Runner(ends, name, ends, members)


def _waiters(queue: Sequence[InLine], time_left: TimeLeft) -> Iterator[tuple[Waiter, InLine]]:
    """One for each task. The first has the job's own id, and where few may run at once, they follow each other."""
    arrays = sum(entry.job.tasks > 1 for entry in queue)
    most_of_each = max(1, _MOST_TASKS_PLAYED // max(1, arrays))
    for entry in queue:
        job, run = entry.job, entry.run
        ids = [run.id, *(f"{run.id} {task}" for task in range(1, min(job.tasks, most_of_each)))]
        stretch = job.tasks / len(ids)  # fewer tasks stand for all of the work
        lasts = math.inf if is_a_service(job) else time_left(run, 0) * stretch
        at_once = (job.array and job.array.at_once) or len(ids)
        lane = run.line or (job.team, job.shape.resource, job.shape.node_choices)
        for task, name in enumerate(ids):
            after = (ids[task - at_once],) if task >= at_once else entry.after
            yield Waiter(name, run.gpus, time_allowed(run) * stretch, lasts, after, entry.not_before, hash(lane)), entry
