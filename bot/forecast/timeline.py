"""The queue, played forward. With time limits it says "at the latest", and with likely lengths it says "likely"."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from bot.forecast.comebacks import Comebacks
from bot.forecast.free_times import Backlog, FreeTimes
from bot.forecast.habits import HORIZON, TimeLeft
from bot.forecast.leftovers import Leftovers, Start
from bot.forecast.line import InLine
from bot.forecast.room import Room, Runner, Waiter, bare_cluster
from bot.forecast.rounds import Round, play, runner_of, waiters_of
from bot.forecast.running import Running, id_in_plan
from bot.forecast.waves import Places
from bot.model import Job, Member, Snapshot
from bot.model.job_runs import JobRun
from bot.model.pace import give_way

_MOST_EFFORT = 400_000  # about a second. The rest of the queue then counts only by its GPUs.


class Timeline:
    def __init__(
        self,
        snapshot: Snapshot,
        running: Sequence[Running],
        queue: Sequence[InLine],
        time_left: TimeLeft,
        comebacks: Comebacks,
        only_for: str,
    ) -> None:
        """Given the id of a job as `only_for`, it stops once that has started, and can't be asked about new ones."""
        self._began = snapshot.observed_at
        self.comebacks = comebacks
        runners = [runner_of(job, self._began, time_left, comebacks) for job in running]
        waiters = list(waiters_of(queue, time_left))
        self.starts: dict[str, Start] = {}  # by id, like the next
        self.ends = {runner.id: runner.ends for runner in runners}
        self._tasks: dict[str, list[str]] = defaultdict(list)  # the ids of each array's
        for waiter in waiters:
            if waiter.entry.job.tasks > 1:
                self._tasks[waiter.entry.run.id].append(waiter.id)
        self.started_on: dict[str, list[tuple[float, InLine]]] = defaultdict(list)  # by node: when, and which
        self.has_endless_jobs = math.inf in self.ends.values() or any(it.lasts == math.inf for it in waiters)
        # Before this, the engine has placed every job, and none without a limit is supposed to have ended.
        self._certain_until = min((it.ends for it in runners if it.limit_ends == math.inf), default=math.inf)

        room = Room(snapshot, runners, waiters)
        rounds = play(room, runners, waiters, snapshot, comebacks)
        self._leftovers = None
        if only_for:
            self._play_until_start_of(only_for, rounds)
        else:
            self._leftovers = self._play_all(rounds, snapshot, room, runners)

        self._places = {entry.run.id: place for place, entry in enumerate(queue)}
        self._first_left_waiting: dict[str, int] = {}  # by line: the place of the first job that gets no start
        for place, entry in enumerate(queue):
            if entry.run.id not in self.starts and entry.competes_at(self._began):
                self._first_left_waiting.setdefault(entry.run.line, place)

    def start_of_new(self, job: Job, only_placed: bool = False, not_before: float = 0) -> Start | None:
        assert self._leftovers
        return self._leftovers.start_of(job, only_placed, not_before)

    def places_for(self, job: Job) -> list[Places]:
        assert self._leftovers
        return self._leftovers.places_for(job)

    def end_of(self, member: Member) -> float:
        return self.ends.get(id_in_plan(member, self._began), math.inf)

    def last_end_of(self, run_id: str) -> float:
        """That of a job, or of the last of its tasks. Infinite unless each has one."""
        return max(self.ends.get(task, math.inf) for task in self._tasks.get(run_id, [run_id]))

    def is_certain(self, run: JobRun, start: Start) -> bool:
        """It rests on no guessed length, and on passing no job that is ahead."""
        return bool(start.nodes) and start.at < self._certain_until and not self._passes_a_job_ahead(run, start)

    def _passes_a_job_ahead(self, run: JobRun, start: Start) -> bool:
        """If what that job waits for ends early, it takes the room first."""
        place = self._places.get(run.id, math.inf)  # a new job is last
        if self._first_left_waiting.get(run.line, math.inf) < place:
            return True
        for node in start.nodes:
            for at, entry in self.started_on.get(node, ()):
                is_ahead = self._places[entry.run.id] < place and entry.competes_at(self._began)
                if is_ahead and at > start.at:
                    return True
        return False

    def _play_until_start_of(self, job_id: str, rounds: Iterable[Round]) -> None:
        for played in rounds:
            self._note_round(played)
            if job_id in self.starts:
                return

    def _play_all(self, rounds: Iterable[Round], snapshot: Snapshot, room: Room, runners: list[Runner]) -> Leftovers:
        """Each of the `rounds` moves `room` and `runners` on."""
        cluster, free_times = bare_cluster(snapshot), FreeTimes(snapshot, runners, self.comebacks)
        openings = []
        for played in rounds:
            self._note_round(played)
            for _, runner in played.started:
                for member in runner.members:
                    free_times.hold({(member.node, member.resource): member.gpus}, runner.ends)
            openings.append(room.opening(played.at))
            if room.effort > _MOST_EFFORT and played.waiting:
                self._certain_until = min(self._certain_until, played.at)
                backlog = Backlog(replace(cluster, quotas=tuple(openings[-1].quotas)), played.at, runners)
                self._plan_by_gpus(played.waiting, free_times, backlog)
                return Leftovers(cluster, openings, free_times, backlog=backlog)
        return Leftovers(cluster, openings, free_times, at_the_end=room.vacancies())

    def _plan_by_gpus(self, rest: Sequence[Waiter], free_times: FreeTimes, backlog: Backlog) -> None:
        """Each job in its turn takes the GPUs that come free first. One that depends on another goes after all."""
        for waiter in sorted(rest, key=lambda waiter: bool(waiter.entry.after)):
            give_way()
            job = waiter.entry.job
            awaited = [self.ends.get(name, math.inf) for name in waiter.after]
            not_before = max(backlog.not_before(job), waiter.entry.not_before, *awaited)
            slot = free_times.first_slot(job, not_before, waiter.limit)
            if slot and slot.at < self._began + HORIZON:
                self._note_start(waiter, Start(slot.at, slot.nodes))
                free_times.hold(slot.gpus, self.ends[waiter.id])
                backlog.hold(job, self.ends[waiter.id])

    def _note_round(self, played: Round) -> None:
        for waiter, runner in played.started:
            self._note_start(waiter, Start(played.at, tuple([member.node for member in runner.members])))

    def _note_start(self, waiter: Waiter, start: Start) -> None:
        self.starts[waiter.id] = start
        self.ends[waiter.id] = start.at + waiter.lasts
        if waiter.limit == math.inf:
            self._certain_until = min(self._certain_until, self.ends[waiter.id])
        started = start.at, waiter.entry
        for node in start.nodes:
            self.started_on[node].append(started)
