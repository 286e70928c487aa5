"""A cluster's forecasts. Making an `Outlook` may take seconds; asking it takes milliseconds."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Literal, NamedTuple

from msgspec.structs import replace

from bot.engine.gates.gang_queues import set_aside_against
from bot.engine.placement.placing import Placement
from bot.engine.verdicts import demands_of, fits_when_empty, never_because
from bot.forecast.experience import Experience
from bot.forecast.features import Situation, features_of
from bot.forecast.line import MOST_NAMED, Ahead, QueueTotals, in_line
from bot.forecast.plan import Plan, Start, line_capacities
from bot.forecast.runs import by_run, run_id, waiting_run
from bot.model import Job, Member, Snapshot
from bot.model.job_runs import JobRun
from bot.model.per_snapshot import nodes_by_name
from bot.model.units import MINUTE

Basis = Literal[
    "now",
    "history",  # the plan, corrected by past waits
    "run_times",  # the plan alone, with learned run times
    "limits",  # the plan alone, with every job running for as long as it may
    "scheduler",  # its own estimate, where it knows of something that we don't
    "none",  # what it waits for has no end that we can foresee
    "held",
    "never",
]
_SCHEDULER_LAG = 5 * MINUTE
_AFTER_HOLDS = ("dependency", "begin_time", "array_limit")


class Forecast(NamedTuple):
    basis: Basis
    likely: float | None = None
    by: float | None = None
    ahead: Ahead = Ahead()
    awaited: tuple[Member, ...] = ()  # that must end first, on the nodes where it should start
    lessons: int = 0  # the past waits behind it
    placement: Placement | None = None  # for a new job
    no_time_because: Literal["endless jobs", "no room ahead", "room left unused"] | None = None


class Outlook:
    def __init__(self, snapshot: Snapshot, waiting: Iterable[Job], experience: Experience) -> None:
        self.made_at = snapshot.observed_at
        self._experience = experience
        habits = experience.habits
        running = by_run(snapshot.holders)
        queue, self._impossible = in_line(snapshot, waiting, running)
        self._made_for = len(snapshot.nodes), snapshot.partitions
        self._known = {run_id(job) for job in snapshot.waiting}
        self._at_worst = Plan(snapshot, running, queue, habits.time_left_at_worst)
        self._expected = Plan(snapshot, running, queue, habits.time_left) if habits.knows_run_times else self._at_worst

        self._capacities, self._free = line_capacities(snapshot), line_capacities(snapshot, only_free=True)
        self._held_by_user: Counter[str] = Counter()
        for holder in snapshot.holders:
            self._held_by_user[holder.user or holder.team] += holder.gpus
        self._lines: dict[str, QueueTotals] = defaultdict(QueueTotals)
        self._ahead: dict[str, Ahead] = {}
        held_by_quota = {run_id(job) for job in snapshot.waiting if job.wait and job.wait.cause == "quota"}
        ready = [it.run for it in queue if not it.after and it.not_before < self.made_at]
        in_order = [run for run in ready if run.line and run.id not in held_by_quota]
        self._turns = {plan: _turns(in_order, plan) for plan in (self._expected, self._at_worst)}
        for entry in queue:
            line = self._lines[entry.run.line]
            self._ahead[entry.run.id] = line.ahead_of_newcomer(entry.run.user)
            if not entry.after and entry.not_before < self.made_at:
                line.join(entry, habits)

    def of_waiting(self, snapshot: Snapshot, job: Job) -> Forecast:
        """`snapshot` may be newer than the plan."""
        assert job.wait
        run = waiting_run(job, self.made_at)
        is_held = job.wait.cause == "held" and job.wait.reason.code not in _AFTER_HOLDS
        if is_held:
            return Forecast("held")
        if set_aside_against(snapshot, job):
            return Forecast("never" if never_because(snapshot, job) else "none")
        if run.id not in self._known and job.wait.cause in ("resources", "priority", "quota"):
            return self.of_new(snapshot, replace(job, wait=None, placed=(), waiting=()))
        ahead = self._ahead.get(run.id)
        if ahead is None:
            is_never = self._was_found_impossible(snapshot, job) or never_because(snapshot, job)
            return Forecast("never" if is_never else "none")
        # The past waits are those for room. A wait for another job, or for a set time, is not like them.
        is_like_the_past = job.wait.reason.code not in _AFTER_HOLDS
        expected, at_worst = self._expected.starts.get(run.id), self._at_worst.starts.get(run.id)
        if expected and expected.at <= self.made_at and self.made_at - run.submitted > _SCHEDULER_LAG:
            # We see room, and the scheduler has long left it unused: for the jobs ahead, or for what we can't see.
            if job.wait.starts and job.wait.starts > self.made_at:
                return Forecast("scheduler", job.wait.starts, job.wait.starts, ahead)
            expected, at_worst = self._turn_of(run, self._expected), self._turn_of(run, self._at_worst)
            if expected is None or job.wait.cause != "priority":
                return Forecast("none", no_time_because="room left unused")
        return self._forecast(snapshot, run, ahead, expected, at_worst, is_like_the_past)

    def _turn_of(self, run: JobRun, plan: Plan) -> Start | None:
        """When the last job ahead of it has started, unless that is now."""
        turn = self._turns[plan].get(run.id, self.made_at)
        return Start(turn) if turn > self.made_at else None

    def _was_found_impossible(self, snapshot: Snapshot, job: Job) -> bool:
        """It spares judging each of thousands of such jobs, for as long as the cluster is what it was."""
        is_unchanged = (len(snapshot.nodes), snapshot.partitions) == self._made_for
        return is_unchanged and not snapshot.node_groups and not job.unjudged and demands_of(job) in self._impossible

    def likely_end(self, holder: Member) -> float | None:
        """None until run times have been learned."""
        return None if self._expected is self._at_worst else self._expected.ends.get(run_id(holder))

    def of_new(self, snapshot: Snapshot, job: Job, only_placed: bool = False) -> Forecast:
        """For a job that would not start now. `only_placed` spares the work of a forecast with no `placement`."""
        if set_aside_against(snapshot, job):
            return Forecast("none")
        expected = self._expected.start_of_new(job, only_placed)
        if expected is None:
            return self._without_a_time(Ahead())
        if expected.placement is None and not fits_when_empty(snapshot, job):
            return Forecast("none")
        at_worst = expected if self._at_worst is self._expected else self._at_worst.start_of_new(job)
        run = replace(waiting_run(job, self.made_at), line=expected.line)
        ahead = self._lines.get(run.line, QueueTotals()).ahead_of_newcomer(run.user)
        return self._forecast(snapshot, run, ahead, expected, at_worst, is_like_the_past=True)

    def _forecast(
        self,
        snapshot: Snapshot,
        run: JobRun,
        ahead: Ahead,
        expected: Start | None,
        at_worst: Start | None,
        is_like_the_past: bool,
    ) -> Forecast:
        without_a_time = self._without_a_time(ahead if run.line else Ahead())
        if expected is None:
            return without_a_time
        experience, now = self._experience, self.made_at
        planned = expected.at - now
        features = features_of(self._situation(run, ahead, planned, at_worst), experience.habits)
        basis: Basis
        if is_like_the_past and (waits := experience.corrected(planned, features)):
            basis, likely, by = "history", now + waits.likely, now + waits.by
        elif at_worst:
            basis = "limits" if self._at_worst is self._expected else "run_times"
            likely, by = min(expected.at, at_worst.at), max(expected.at, at_worst.at)
        else:
            return without_a_time
        if not run.line:
            ahead = self._ahead_on_its_nodes(run, expected)
        present = snapshot.observed_at
        awaited = self._awaited(snapshot, expected)
        return Forecast(
            basis, max(likely, present), max(by, present), ahead, awaited, experience.lessons, expected.placement
        )

    def _without_a_time(self, ahead: Ahead) -> Forecast:
        is_endless = self._at_worst.has_endless_jobs
        return Forecast("none", ahead=ahead, no_time_because="endless jobs" if is_endless else "no room ahead")

    def _situation(self, run: JobRun, ahead: Ahead, planned_wait: float, at_worst: Start | None) -> Situation:
        now = self.made_at
        return Situation(
            job=run,
            now=now,
            planned_wait=planned_wait,
            wait_at_worst=at_worst.at - now if at_worst else math.inf,
            capacity=self._capacities.get(run.line, 0),
            free=self._free.get(run.line, 0),
            jobs_ahead=ahead.jobs,
            work_ahead=ahead.work,
            longest_wait_ahead=now - (ahead.since or now),
            own_jobs_ahead=ahead.own_jobs,
            own_longest_wait=now - (ahead.own_since or now),
            own_gpus_held=self._held_by_user[run.user],
        )

    def _ahead_on_its_nodes(self, run: JobRun, start: Start) -> Ahead:
        """Where there are no partitions, most of the queue wants other GPUs, and is no rival."""
        started = [pair for name in start.nodes for pair in self._expected.started_on.get(name, ())]
        rivals = {entry.run.id: entry for at, entry in started if at <= start.at and entry.run.id != run.id}
        return Ahead(jobs=len(rivals), first=tuple(rivals.values())[:MOST_NAMED])

    def _awaited(self, snapshot: Snapshot, start: Start) -> tuple[Member, ...]:
        ends, nodes = self._expected.ends, nodes_by_name(snapshot)
        holders = [holder for name in start.nodes if name in nodes for holder in nodes[name].holders]
        awaited = {run_id(holder): holder for holder in holders if ends.get(run_id(holder), math.inf) <= start.at}
        return tuple(awaited[name] for name in sorted(awaited, key=lambda name: -ends[name]))


def _turns(queue: Iterable[JobRun], plan: Plan) -> dict[str, float]:
    """For each job, the last start of those ahead in its line."""
    turns, last = {}, defaultdict[str, float](float)
    for run in queue:
        turns[run.id] = last[run.line]
        if start := plan.starts.get(run.id):
            last[run.line] = max(last[run.line], start.at)
    return turns
