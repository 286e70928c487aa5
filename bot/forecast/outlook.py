"""A cluster's forecasts. Making an `Outlook` may take seconds; asking it takes milliseconds."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from msgspec.structs import replace

from bot.engine import Placement, fits_when_empty, let_in_later, set_aside_against, waits_within_its_quota
from bot.forecast.comebacks import comebacks_in
from bot.forecast.correction import Experience
from bot.forecast.features import Features, Situation
from bot.forecast.habits import HORIZON
from bot.forecast.leftovers import Start
from bot.forecast.line import MOST_NAMED, Ahead, InLine, LineTotals, afresh, in_line
from bot.forecast.running import Running, id_in_plan, is_overdue, running_jobs
from bot.forecast.timeline import Timeline
from bot.forecast.waves import Places
from bot.model import Job, Member, Reservation, Snapshot
from bot.model.job_runs import JobRun, run_id, waiting_run
from bot.model.per_snapshot import nodes_by_name
from bot.model.units import MINUTE

Basis = Literal[
    "now",
    "history",  # the timeline, corrected by past waits
    "run_times",  # the timeline alone, with learned run times
    "limits",  # the timeline alone, with every job running for as long as it may
    "repairs",  # the timeline alone, on which a node that is out comes back
    "scheduler",  # its own estimate, where it knows of something that we don't
    "none",  # what it waits for has no end that we can foresee
    "held",
    "never",  # which the job's status says, and no outlook
]
_SCHEDULER_LAG = 5 * MINUTE  # by which it may be late in using room
_MOST_PLAYED_FOR_REPAIRS = 500  # a longer queue is not played a second time for their sake alone
_HOLDS_THAT_END_BY_THEMSELVES = ("dependency", "begin_time", "array_limit")


class Forecast(NamedTuple):
    """Its times are always in order: `likely`, `by`, `at_the_latest`."""

    basis: Basis
    likely: float | None = None
    by: float | None = None
    at_the_latest: Start | None = None  # only where time limits bound it, and past waits don't point beyond them
    ahead: Ahead = Ahead()
    awaited: tuple[Member, ...] = ()  # that must end first, on the nodes where it should start
    awaited_reservation: Reservation | None = None  # whose end starts it
    awaited_nodes: tuple[str, ...] = ()  # that must be back first, where the basis is "repairs"
    lessons: int = 0  # the past waits behind it
    placement: Placement | None = None  # for a new job
    no_time_because: Literal["endless jobs", "no room ahead", "room left unused", "stopped"] | None = None
    features: Features = ()  # to learn from, once it has started


def outlook_of(snapshot: Snapshot, waiting: Iterable[Job], experience: Experience) -> "Outlook":
    running = running_jobs(snapshot)
    return Outlook(snapshot, running, in_line(snapshot, waiting, running), experience)


class Outlook:
    def __init__(
        self,
        snapshot: Snapshot,
        running: Sequence[Running],
        queue: Sequence[InLine],
        experience: Experience,
        only_for: str = "",
    ) -> None:
        """Given the id of a job as `only_for`, it looks no further than that one's start."""
        self.made_at = snapshot.observed_at
        self._experience = experience
        self._backs = snapshot.track_record.back  # as the timelines had them: later snapshots may differ
        habits = experience.habits
        self._seen_waiting = {run_id(job) for job in snapshot.waiting}
        self._situation = Situation(snapshot, running, habits)
        self._at_worst = Timeline(snapshot, running, queue, habits.time_left_at_worst, {}, only_for)
        self._likely = self._at_worst
        self._knows_run_times = habits.knows_run_times
        comebacks = comebacks_in(snapshot)
        if self._knows_run_times:
            self._likely = Timeline(snapshot, running, queue, habits.time_left, comebacks, only_for)
        elif comebacks and len(queue) <= _MOST_PLAYED_FOR_REPAIRS:
            self._likely = Timeline(snapshot, running, queue, habits.time_left_at_worst, comebacks, only_for)

        held_by_quota = {run_id(job) for job in snapshot.waiting if job.wait and job.wait.cause == "quota"}
        self._in_order: list[JobRun] = []  # those that the scheduler starts one after another
        self._lines: dict[str, LineTotals] = defaultdict(LineTotals)
        self._ahead: dict[str, Ahead] = {}
        for entry in queue:
            run, totals = entry.run, self._lines[entry.run.line]
            self._ahead[run.id] = totals.ahead_of_newcomer(run.user)
            if not entry.competes_at(self.made_at):
                continue
            totals.join(entry, lasts=min(HORIZON, habits.time_left(run)))
            if run.line and run.id not in held_by_quota:
                self._in_order.append(run)
        self._turns: dict[Timeline, dict[str, float]] = {}  # worked out when first needed

    def of_waiting(self, snapshot: Snapshot, job: Job) -> Forecast:
        """`snapshot` may be newer than the outlook."""
        assert job.wait
        run = waiting_run(job, self.made_at)
        # The past waits are those for room. A wait for another job, or for a set time, is not like them.
        is_like_the_past = job.wait.reason.code not in _HOLDS_THAT_END_BY_THEMSELVES
        if job.wait.cause == "held" and is_like_the_past:
            return Forecast("held")
        if set_aside_against(snapshot, job):
            return Forecast("none")
        if run.id not in self._seen_waiting and job.wait.cause in ("resources", "priority", "quota"):
            return self.of_new(snapshot, afresh(job))  # it was submitted since
        if job.wait.cause == "quota" and (once_let_in := self._once_let_in(snapshot, job)):
            return once_let_in._replace(placement=None)
        ahead = self._ahead.get(run.id)
        if ahead is None:  # room alone would not start it
            return Forecast("none")
        likely, at_worst = self._likely.starts.get(run.id), self._at_worst.starts.get(run.id)
        if likely and likely.at <= self.made_at and job.wait.cause == "quota" and waits_within_its_quota(snapshot, job):
            return Forecast("none")
        if likely and likely.at <= self.made_at and self.made_at - run.submitted > _SCHEDULER_LAG:
            # We see room, and the scheduler has long left it unused: for the jobs ahead, or for what we can't see.
            if job.wait.starts and job.wait.starts > self.made_at:
                return Forecast("scheduler", job.wait.starts, job.wait.starts, ahead=ahead)
            likely, at_worst = self._turn_of(run, self._likely), self._turn_of(run, self._at_worst)
            if likely is None or job.wait.cause != "priority":
                return Forecast("none", no_time_because="room left unused")
        return self._forecast(snapshot, run, ahead, likely, at_worst, is_like_the_past)

    def of_new(self, snapshot: Snapshot, job: Job, only_placed: bool = False) -> Forecast:
        """For a job that would not start now. `only_placed` spares the work of a forecast with no `placement`."""
        if job.stopped_by or set_aside_against(snapshot, job):
            return Forecast("none")
        if once_let_in := self._once_let_in(snapshot, job):
            return once_let_in
        if waits_within_its_quota(snapshot, job):
            return Forecast("none")
        likely = self._likely.start_of_new(job, only_placed)
        if likely is None:
            return self._without_a_time(Ahead())
        if likely.placement is None and not fits_when_empty(snapshot, job):
            return Forecast("none")
        at_worst = self._at_worst.start_of_new(job) if self._likely is not self._at_worst else likely
        run = replace(waiting_run(job, self.made_at), line=likely.line)
        ahead = self._lines.get(run.line, LineTotals()).ahead_of_newcomer(run.user)
        return self._forecast(snapshot, run, ahead, likely, at_worst, is_like_the_past=True)

    def _once_let_in(self, snapshot: Snapshot, job: Job) -> Forecast | None:
        """For a job that waits for its queue's quota, which the jobs that end will free."""

        def start_on(timeline: Timeline) -> Start | None:
            let_in = let_in_later(snapshot, job, timeline.end_of)
            return timeline.start_of_new(let_in.job, not_before=let_in.at) if let_in else None

        likely = start_on(self._likely)
        if likely is None:
            return None
        at_worst = start_on(self._at_worst) if self._likely is not self._at_worst else likely
        return self._forecast(snapshot, waiting_run(job, self.made_at), Ahead(), likely, at_worst, True)

    def start_by_limits(self, job: Job) -> float | None:
        """A waiting job's start, uncorrected: what the backtest compares our forecasts with."""
        start = self._at_worst.starts.get(run_id(job))
        return start.at if start else None

    def places_for(self, sweep: Job) -> list[Places]:
        """For a new one: how many of its tasks could run at once, as other jobs end."""
        return self._likely.places_for(sweep)

    def end_of_tasks(self, array: Job) -> float | None:
        """When the last of those that run or wait should end."""
        runs = [id_in_plan(member, self.made_at) for member in array.placed] + [run_id(it) for it in array.waiting]
        end = max(map(self._likely.last_end_of, runs), default=math.inf)
        return end if end < self.made_at + HORIZON else None

    def _forecast(
        self,
        snapshot: Snapshot,
        run: JobRun,
        ahead: Ahead,
        start: Start | None,
        at_worst: Start | None,
        is_like_the_past: bool,
    ) -> Forecast:
        """`start` is on the likely timeline, and `at_worst` on that of time limits."""
        without_a_time = self._without_a_time(ahead if run.line else Ahead())
        if start is None:
            return without_a_time
        features = self._situation.features_of(run, ahead, start.at, at_worst.at if at_worst else math.inf)
        waits = self._experience.waits(features) if is_like_the_past else None
        repairs = self._awaited_nodes(start, at_worst, has_history=bool(waits))
        basis: Basis
        if repairs:
            basis = "repairs"
            by = self._after_slow_repairs(snapshot, start, repairs)
            likely, by = start.at, min(by, at_worst.at) if at_worst else by
        elif waits:
            basis = "history"
            at_most = at_worst.at if at_worst and self._experience.limits_hold else math.inf
            likely, by = (min(self.made_at + wait, at_most) for wait in waits)
        elif at_worst:
            basis = "run_times" if self._knows_run_times else "limits"
            likely, by = min(start.at, at_worst.at), at_worst.at
        else:
            return without_a_time._replace(features=features)
        likely, by = max(likely, snapshot.observed_at), max(by, snapshot.observed_at)
        is_a_bound = at_worst and by <= at_worst.at and self._can_promise(snapshot, run, at_worst)
        window = _last_reservation_before(snapshot, start)
        return Forecast(
            basis=basis,
            likely=likely,
            by=by,
            at_the_latest=at_worst if is_a_bound else None,
            ahead=ahead if run.line else self._ahead_on_its_nodes(run, start),
            awaited=self._awaited(snapshot, start),
            awaited_reservation=window if window and start.at <= window.end + _SCHEDULER_LAG else None,
            awaited_nodes=repairs,
            lessons=self._experience.lessons,
            placement=start.placement,
            features=features,
        )

    def _awaited_nodes(self, start: Start, at_worst: Start | None, has_history: bool) -> tuple[str, ...]:
        """The nodes that are out now, if it is their return that starts it."""
        comebacks = self._likely.comebacks
        back_by_then = {name: comebacks[name] for name in start.nodes if comebacks.get(name, math.inf) <= start.at}
        if back_by_then and at_worst:  # the working nodes would start it too
            # Long after a repair, it just happens to land there, and waits much as others did.
            is_like_any_wait = has_history and start.at > max(back_by_then.values()) + _SCHEDULER_LAG
            if at_worst.at <= start.at or is_like_any_wait:
                return ()
        return tuple(back_by_then)

    def _after_slow_repairs(self, snapshot: Snapshot, start: Start, repairs: Sequence[str]) -> float:
        """Its start if those nodes are back only "by", and the jobs that it waits for run to their limits."""
        times = [start.at, *(holder.ends or 0 for holder in self._awaited(snapshot, start))]
        for name in repairs:
            starts = [at for at, _ in self._likely.started_on.get(name, ()) if at >= self._likely.comebacks[name]]
            time_for_jobs_ahead = start.at - min([start.at, *starts])
            times.append(self._backs[name].by + time_for_jobs_ahead)
        return max(times)

    def _can_promise(self, snapshot: Snapshot, run: JobRun, at_worst: Start) -> bool:
        """Jobs that we can't see may be ahead, and one that has overrun its limit may go on."""
        if snapshot.may_hide_jobs or not self._at_worst.is_certain(run, at_worst):
            return False
        return not any(is_overdue(holder, snapshot.observed_at) for holder in _holders_on(snapshot, at_worst))

    def _without_a_time(self, ahead: Ahead) -> Forecast:
        is_endless = self._at_worst.has_endless_jobs
        return Forecast("none", ahead=ahead, no_time_because="endless jobs" if is_endless else "no room ahead")

    def _turn_of(self, run: JobRun, timeline: Timeline) -> Start | None:
        """When the last job ahead of it has started, unless that is now."""
        if timeline not in self._turns:
            self._turns[timeline] = _turns(self._in_order, timeline)
        turn = self._turns[timeline].get(run.id, self.made_at)
        return Start(turn) if turn > self.made_at else None

    def _ahead_on_its_nodes(self, run: JobRun, start: Start) -> Ahead:
        """Where there are no partitions, most of the queue wants other GPUs, and is no rival."""
        rivals = {}
        for name in start.nodes:
            for at, entry in self._likely.started_on.get(name, ()):
                if entry.run.id == run.id:
                    break  # the rest get the node after it, even if at the same moment
                if at <= start.at:
                    rivals[entry.run.id] = entry.job
        return Ahead(jobs=len(rivals), first=tuple(rivals.values())[:MOST_NAMED])

    def _awaited(self, snapshot: Snapshot, start: Start) -> tuple[Member, ...]:
        """One holder of each job, the last to end first. One that ends before its node reopens holds up nothing."""
        window = _last_reservation_before(snapshot, start)
        reopens = window.end if window else -math.inf
        end_of = self._likely.end_of
        holders = sorted(_holders_on(snapshot, start), key=end_of, reverse=True)
        awaited: dict[str, Member] = {}
        for holder in holders:
            if reopens < end_of(holder) <= start.at:
                awaited.setdefault(run_id(holder), holder)
        return tuple(awaited.values())


def _last_reservation_before(snapshot: Snapshot, start: Start) -> Reservation | None:
    """The last reservation of one of its nodes to end before it starts."""
    on_its_nodes = [it for it in snapshot.reservations if not it.part and not it.nodes.isdisjoint(start.nodes)]
    in_the_way = [it for it in on_its_nodes if snapshot.observed_at < it.end <= start.at]
    return max(in_the_way, key=lambda window: window.end, default=None)


def _holders_on(snapshot: Snapshot, start: Start) -> list[Member]:
    nodes = nodes_by_name(snapshot)
    return [holder for name in start.nodes if name in nodes for holder in nodes[name].holders]


def _turns(queue: Iterable[JobRun], timeline: Timeline) -> dict[str, float]:
    """For each job, the last start of those ahead in its line."""
    turns, last = {}, defaultdict[str, float](float)
    for run in queue:
        turns[run.id] = last[run.line]
        if start := timeline.starts.get(run.id):
            last[run.line] = max(last[run.line], start.at)
    return turns
