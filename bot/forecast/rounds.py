"""The scheduler's rounds: each time that a job ends, a node is back or a set time comes, start what fits."""

import heapq
import math
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from bot.engine import demands_of
from bot.forecast.comebacks import Comebacks, is_lost_with_its_nodes
from bot.forecast.habits import HORIZON, TimeLeft, time_allowed
from bot.forecast.line import InLine
from bot.forecast.room import Room, Runner, Waiter, least_on_a_node
from bot.forecast.running import Running, is_a_service
from bot.model import Snapshot

_MOST_PASSED_OVER = 500  # in one round and lane, as Slurm's own bf_max_job_test
_MOST_TASKS_PLAYED = 10_000  # of all arrays together
# With more than so many jobs, ends share a round if they are within this fraction of the time played so far.
_MANY_JOBS, _BLUR = 100, 0.03


class Round(NamedTuple):
    at: float
    started: list[tuple[Waiter, Runner]]  # each job as it waited, and as it now runs
    waiting: list[Waiter]


def play(
    room: Room, running: list[Runner], queue: list[Waiter], snapshot: Snapshot, comebacks: Comebacks
) -> Iterator[Round]:
    """Until nothing more will change. It keeps `room` and `running` as they are after each round."""
    now = began = snapshot.observed_at
    heapq.heapify(running)
    blur = _BLUR if len(running) + len(queue) + len(comebacks) > _MANY_JOBS else 0
    lanes = {waiter.lane for waiter in queue}
    unfinished = {runner.id for runner in running} | {waiter.id for waiter in queue}
    set_times = [window.end for window in snapshot.reservations] + [waiter.entry.not_before for waiter in queue]
    wake_ups = sorted((at for at in (*set_times, *comebacks.values()) if at > now), reverse=True)  # the next is last
    still_out = sorted(comebacks, key=comebacks.__getitem__, reverse=True)  # likewise
    while now < began + HORIZON:
        started, queue = _round(room, running, queue, now, lanes, unfinished)
        yield Round(now, started, queue)

        now = min(running[0].ends if running else math.inf, wake_ups[-1] if wake_ups else math.inf)
        if now >= began + HORIZON:  # what ends later must keep its room
            return
        last_in_round = now + blur * (now - began)
        ended = []
        while running and running[0].ends <= last_in_round:
            ended.append(heapq.heappop(running))
            now = max(now, ended[-1].ends)
        room.give_back(ended, until=last_in_round)
        unfinished.difference_update(runner.id for runner in ended)
        while wake_ups and wake_ups[-1] <= last_in_round:
            now = max(now, wake_ups.pop())
        while still_out and comebacks[still_out[-1]] <= now:
            room.reopen(still_out.pop())


def _round(
    room: Room, running: list[Runner], queue: list[Waiter], now: float, lanes: set[int], unfinished: set[str]
) -> tuple[list[tuple[Waiter, Runner]], list[Waiter]]:
    """Start what fits, in order. A later job passes only if it delays no booked one."""
    room.begin_round(now)
    started: list[tuple[Waiter, Runner]] = []
    if room.is_full:
        return started, queue
    left = []
    tries_left = dict.fromkeys(lanes, _MOST_PASSED_OVER)
    rest = iter(queue)
    for waiter in rest:
        lane, after = waiter.lane, waiter.after
        if lane not in tries_left or waiter.entry.not_before > now or (after and not unfinished.isdisjoint(after)):
            left.append(waiter)
        elif runner := room.take(waiter, now):
            heapq.heappush(running, runner)
            started.append((waiter, runner))
            if room.is_full:
                break
        else:
            left.append(waiter)
            if room.backfills:
                room.book(waiter)
            tries_left[lane] -= 1
            if not tries_left[lane]:
                del tries_left[lane]
                if not tries_left:
                    break
    return started, [*left, *rest]


def runner_of(job: Running, now: float, time_left: TimeLeft, comebacks: Comebacks) -> Runner:
    run, members = job
    age = 0 if run.started is None else max(0, now - run.started)
    limit_ends = now + time_allowed(run, age)
    if comebacks and is_lost_with_its_nodes(job, comebacks):
        return Runner(max(comebacks[member.node] for member in members), run.id, limit_ends, members)
    if members[0].status == "suspended" or (not run.limit and is_a_service(members[0])):
        return Runner(math.inf, run.id, limit_ends, members)
    # We know nothing of the habits of jobs without GPUs.
    return Runner(now + time_left(run, age) if run.gpus else limit_ends, run.id, limit_ends, members)


def waiters_of(queue: Sequence[InLine], time_left: TimeLeft) -> Iterator[Waiter]:
    """One for each task. The first has the job's own id, and where few may run at once, they follow each other."""
    arrays = sum(entry.job.tasks > 1 for entry in queue)
    most_of_each = max(1, _MOST_TASKS_PLAYED // max(1, arrays))
    numbered: dict[Hashable, int] = {}
    for entry in queue:
        job, run = entry.job, entry.run
        tasks = min(job.tasks, most_of_each)
        stretch = job.tasks / tasks  # fewer tasks stand for all of the work
        lasts = math.inf if is_a_service(job) else time_left(run, 0) * stretch
        lane = hash(run.line or (job.team, job.shape.resource, job.shape.node_choices))
        demands = numbered.setdefault(None if entry.only_place else demands_of(job), len(numbered))
        limit = time_allowed(run) * stretch
        first = Waiter(run.id, entry, limit, lasts, entry.after, least_on_a_node(job), lane, demands)
        yield first
        ids = [*entry.running_tasks, run.id]
        at_once = (job.array and job.array.at_once) or len(ids) + tasks
        for task in range(1, tasks):
            after = (ids[-at_once],) if len(ids) >= at_once else entry.after
            ids.append(f"{run.id} {task}")
            yield replace(first, id=ids[-1], after=after)
