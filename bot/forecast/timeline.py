"""The queue, played forward. With time limits it says "at the latest", and with likely lengths it says "likely"."""

import heapq
import math
import threading
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from bot.engine import Placement
from bot.forecast.free_times import Backlog, FreeTimes
from bot.forecast.habits import HORIZON, TimeLeft, time_allowed
from bot.forecast.line import InLine
from bot.forecast.room import Opening, Room, Runner, Waiter, bare_cluster, least_on_a_node, placement_in
from bot.forecast.runs import Running, is_a_service
from bot.model import Job, Node, Snapshot

_MOST_EFFORT = 400_000  # about a second. The rest of the queue then counts only by its GPUs.
_MOST_PASSED_OVER = 500  # in one round and lane, as Slurm's own bf_max_job_test
_MOST_TASKS_PLAYED = 10_000  # of all arrays together
_MOST_OPENINGS_TRIED = 16  # for a new job, besides those that narrow the first that works down
# Among many jobs, ends as close together as this share of the time that has passed share a round.
_MANY_JOBS, _BLUR = 100, 0.03


class Start(NamedTuple):
    at: float
    nodes: tuple[str, ...] = ()
    placement: Placement | None = None  # for a new job, like the next
    line: str = ""


class Timeline:
    def __init__(
        self, snapshot: Snapshot, running: Sequence[Running], queue: Sequence[InLine], time_left: TimeLeft, until: str
    ) -> None:
        """Given the id of a job as `until`, it stops once that has started, and can't be asked about new ones."""
        now = snapshot.observed_at
        runners = [_runner(job, now, time_left) for job in running]
        waiters = list(_waiters(queue, time_left))
        self.starts: dict[str, Start] = {}
        self.ends = {runner.id: runner.ends for runner in runners}
        self.started_on: dict[str, list[tuple[float, InLine]]] = defaultdict(list)  # by node: when, and which
        self.has_endless_jobs = math.inf in self.ends.values() or any(it.lasts == math.inf for it in waiters)
        # Before this, the engine has placed every job, and none without a limit is supposed to have ended.
        self.certain_until = min((it.ends for it in runners if it.limit_ends == math.inf), default=math.inf)

        room = Room(snapshot, queue)
        rounds = _play(room, runners, waiters, snapshot)
        if until:
            for at, started, _ in rounds:
                self._note_starts(at, started)
                if until in self.starts:
                    break
            return

        self._cluster = bare_cluster(snapshot)
        self._openings: list[Opening] = []
        self._free_times = FreeTimes(snapshot, runners)
        self._asking = threading.Lock()  # `FreeTimes` tidies itself as it answers
        self._backlog: Backlog | None = None  # where the queue was too long to play to its end
        self._nodes_at_the_end: Sequence[Node] = ()
        for at, started, waiting in rounds:
            self._note_starts(at, started)
            for _, runner in started:
                for member in runner.members:
                    self._free_times.hold({(member.node, member.resource): member.gpus}, runner.ends)
            self._openings.append(room.opening(at))
            if room.effort > _MOST_EFFORT and waiting:
                self.certain_until = min(self.certain_until, at)
                self._backlog = Backlog(replace(self._cluster, quotas=tuple(self._openings[-1].quotas)), at, runners)
                self._plan_by_gpus(waiting, self._backlog)
                return
        self._nodes_at_the_end = room.vacant_nodes()

    def start_of_new(self, job: Job, only_placed: bool = False) -> Start | None:
        """Last in line, it changes nobody's start. So it needs only what the others leave unused."""
        start = self._first_start(job, self._openings)
        if start or only_placed:
            return start
        # An opening keeps too few nodes for a large job, and there are none beyond the part that was played.
        began = self._openings[0].at
        with self._asking:
            slot = self._free_times.first_slot(job, began, job.seconds or 0)
            if slot and self._backlog:
                _, resource = next(iter(slot.gpus))  # which typed words leave open, and quotas go by
                not_before = self._backlog.not_before(job.with_shape(replace(job.shape, resource=resource)))
                slot = self._free_times.first_slot(job, not_before, job.seconds or 0)
        if slot is None or slot.at > began + HORIZON:
            return None
        if self._backlog:
            return Start(slot.at, slot.nodes, line=slot.line)
        # Its GPUs are free from then on, so ask the engine about all the rest.
        later = [it._replace(nodes=self._nodes_at_the_end) for it in self._openings if it.at >= slot.at]
        start = self._first_start(job, later)
        return start and Start(slot.at if start.at == later[0].at else start.at, slot.nodes, line=slot.line)

    def _first_start(self, job: Job, openings: Sequence[Opening]) -> Start | None:
        """Room comes and goes, so it strides to an opening that works, and only then halves its way back."""
        start = None

        def works(index: int) -> bool:
            nonlocal start
            opening = openings[index]
            placement = placement_in(self._cluster, opening, job)
            if placement:
                line = placement.offers[0].admission.partition_name or ""
                start = Start(opening.at, tuple(placement.nodes), placement, line)
            return placement is not None

        stride = max(1, len(openings) // _MOST_OPENINGS_TRIED)
        last = len(openings) - 1
        for index in (*range(0, last, stride), last) if openings else ():
            if works(index):
                bisect_left(range(max(0, index - stride + 1), index), True, key=works)
                break
        return start

    def _plan_by_gpus(self, rest: Sequence[Waiter], backlog: Backlog) -> None:
        """Each job in its turn takes the GPUs that come free first. One that depends on another goes after all."""
        for waiter in sorted(rest, key=lambda waiter: bool(waiter.entry.after)):
            job = waiter.entry.job
            awaited = [self.ends.get(name, math.inf) for name in waiter.after]
            not_before = max(backlog.not_before(job), waiter.entry.not_before, *awaited)
            slot = self._free_times.first_slot(job, not_before, waiter.limit)
            if slot and slot.at < self._openings[0].at + HORIZON:
                self._note_start(waiter, Start(slot.at, slot.nodes))
                self._free_times.hold(slot.gpus, self.ends[waiter.id])
                backlog.hold(job, self.ends[waiter.id])

    def _note_starts(self, at: float, started: Sequence[tuple[Waiter, Runner]]) -> None:
        for waiter, runner in started:
            self._note_start(waiter, Start(at, tuple([member.node for member in runner.members])))

    def _note_start(self, waiter: Waiter, start: Start) -> None:
        self.starts[waiter.id] = start
        self.ends[waiter.id] = start.at + waiter.lasts
        if waiter.limit == math.inf:
            self.certain_until = min(self.certain_until, self.ends[waiter.id])
        for node in start.nodes:
            self.started_on[node].append((start.at, waiter.entry))


def _play(
    room: Room, running: list[Runner], queue: list[Waiter], snapshot: Snapshot
) -> Iterator[tuple[float, list[tuple[Waiter, Runner]], list[Waiter]]]:
    """Round by round, until nothing more will change: when, who started, and who still waits. It changes `running`."""
    now = began = snapshot.observed_at
    heapq.heapify(running)
    blur = _BLUR if len(running) + len(queue) > _MANY_JOBS else 0
    lanes = {waiter.lane for waiter in queue}
    unfinished = {runner.id for runner in running} | {waiter.id for waiter in queue}
    wake_at = [window.end for window in snapshot.reservations] + [waiter.entry.not_before for waiter in queue]
    moments = sorted((at for at in wake_at if at > now), reverse=True)
    while now < began + HORIZON:
        started, queue = _round(room, running, queue, now, lanes, unfinished)
        yield now, started, queue

        now = min(running[0].ends if running else math.inf, moments[-1] if moments else math.inf)
        if now == math.inf:
            return
        last_in_round = now + blur * (now - began)
        while running and running[0].ends <= last_in_round:
            ended = heapq.heappop(running)
            now = max(now, ended.ends)
            room.give_back(ended.members)
            unfinished.discard(ended.id)
        while moments and moments[-1] <= last_in_round:
            now = max(now, moments.pop())


def _round(
    room: Room, running: list[Runner], queue: list[Waiter], now: float, lanes: set[int], unfinished: set[str]
) -> tuple[list[tuple[Waiter, Runner]], list[Waiter]]:
    """Start what fits, in order. A later job passes only if it delays no booked one."""
    room.begin_round(now)
    started, left = [], []
    tries_left = dict.fromkeys(lanes, _MOST_PASSED_OVER)
    for place, waiter in enumerate(queue):
        if not tries_left or room.is_full:
            left += queue[place:]
            break
        if waiter.lane not in tries_left or waiter.entry.not_before > now or not unfinished.isdisjoint(waiter.after):
            left.append(waiter)
        elif members := room.take(waiter, now):
            runner = Runner(now + waiter.lasts, waiter.id, now + waiter.limit, members)
            heapq.heappush(running, runner)
            started.append((waiter, runner))
        else:
            left.append(waiter)
            room.book(waiter, running)
            tries_left[waiter.lane] -= 1
            if not tries_left[waiter.lane]:
                del tries_left[waiter.lane]
    return started, left


def _runner(job: Running, now: float, time_left: TimeLeft) -> Runner:
    run, members = job
    age = 0 if run.started is None else max(0, now - run.started)
    limit_ends = now + time_allowed(run, age)
    if members[0].status == "suspended" or (not run.limit and is_a_service(members[0])):
        return Runner(math.inf, run.id, limit_ends, members)
    # We know nothing of the habits of jobs without GPUs.
    return Runner(now + time_left(run, age) if run.gpus else limit_ends, run.id, limit_ends, members)


def _waiters(queue: Sequence[InLine], time_left: TimeLeft) -> Iterator[Waiter]:
    """One for each task. The first has the job's own id, and where few may run at once, they follow each other."""
    arrays = sum(entry.job.tasks > 1 for entry in queue)
    most_of_each = max(1, _MOST_TASKS_PLAYED // max(1, arrays))
    for entry in queue:
        job, run = entry.job, entry.run
        tasks = min(job.tasks, most_of_each)
        stretch = job.tasks / tasks  # fewer tasks stand for all of the work
        lasts = math.inf if is_a_service(job) else time_left(run, 0) * stretch
        lane = hash(run.line or (job.team, job.shape.resource, job.shape.node_choices))
        first = Waiter(run.id, entry, time_allowed(run) * stretch, lasts, entry.after, least_on_a_node(job), lane)
        yield first
        ids = [run.id]
        at_once = (job.array and job.array.at_once) or tasks
        for task in range(1, tasks):
            ids.append(f"{run.id} {task}")
            yield replace(first, id=ids[task], after=(ids[task - at_once],) if task >= at_once else entry.after)
