"""The waiting jobs in the scheduler's order, without those that room alone would not start."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec import structs

from bot.engine.verdicts import demands_of, fits_when_empty
from bot.forecast.habits import Habits
from bot.forecast.plan import InLine
from bot.forecast.play import HORIZON
from bot.forecast.runs import run_id, waiting_run
from bot.model import Job, Member, Snapshot

_TIME_WILL_CURE = ("resources", "priority", "quota", "maintenance")
MOST_NAMED = 3


class Line(NamedTuple):
    entries: list[InLine]
    impossible: set[Hashable]  # the demands that even the empty cluster can't meet


def in_line(snapshot: Snapshot, jobs: Iterable[Job], running: Mapping[str, Sequence[Member]]) -> Line:
    waiting = [part for job in jobs for part in (job.waiting if job.whole_id else [job]) if part.gpus]
    waiting.sort(key=lambda job: (-(job.wait.rank if job.wait else 0), -job.priority, job.since or 0))
    runs_by_id = defaultdict(list)  # a job may depend on a whole array
    for name in (*running, *map(run_id, waiting)):
        for awaited in {name, name.partition("_")[0]}:
            runs_by_id[awaited].append(name)

    is_possible: dict[Hashable, bool] = {}
    entries, impossible = [], set()
    for job in waiting:
        entry = _entry(job, snapshot.observed_at, runs_by_id, running)
        if entry is None:
            continue
        demands = demands_of(entry.job)
        if demands not in is_possible:
            is_possible[demands] = fits_when_empty(snapshot, entry.job)
        if is_possible[demands]:
            entries.append(entry)
        else:
            impossible.add(demands_of(job))

    # A job that depends on one that we can't plan can't be planned either.
    planned = {*running, *(entry.run.id for entry in entries)}
    return Line([entry for entry in entries if planned.issuperset(entry.after)], impossible)


def _entry(
    job: Job, now: float, runs_by_id: Mapping[str, list[str]], running: Mapping[str, Sequence[Member]]
) -> InLine | None:
    wait = job.wait
    assert wait
    entry = InLine(
        structs.replace(job, wait=None, placed=(), waiting=()), waiting_run(job, now), is_booked=wait.is_planned
    )
    if wait.cause in _TIME_WILL_CURE or wait.reason.code == "not_looked_at":
        return entry
    if wait.reason.code == "dependency" and wait.after and all(name in runs_by_id for name in wait.after):
        return entry._replace(after=tuple(run for name in wait.after for run in runs_by_id[name]))
    if wait.reason.code == "begin_time" and wait.starts:
        return entry._replace(not_before=wait.starts)
    if wait.reason.code == "array_limit" and job.owner:
        tasks = [name for name in runs_by_id[job.owner.id or ""] if name in running]
        oldest = min(tasks, key=lambda name: running[name][0].since or now, default=None)
        return entry._replace(after=(oldest,)) if oldest else None
    return None


class Ahead(NamedTuple):
    """Of one job, in its line."""

    jobs: int = 0
    work: float = 0  # GPU-seconds
    since: float | None = None  # the longest waiting
    own_jobs: int = 0
    own_since: float | None = None
    first: tuple[InLine, ...] = ()


@dataclass
class QueueTotals:
    """The totals of the jobs that have joined it so far."""

    ahead: Ahead = field(default_factory=Ahead)
    jobs_by_user: Counter[str] = field(default_factory=Counter)
    since_by_user: dict[str, float] = field(default_factory=dict)

    def ahead_of_newcomer(self, user: str) -> Ahead:
        return self.ahead._replace(own_jobs=self.jobs_by_user[user], own_since=self.since_by_user.get(user))

    def join(self, entry: InLine, habits: Habits) -> None:
        run, tasks, ahead = entry.run, entry.job.tasks, self.ahead
        self.ahead = Ahead(
            jobs=ahead.jobs + tasks,
            work=ahead.work + tasks * run.gpus * min(HORIZON, habits.time_left(run)),
            since=min(run.submitted, ahead.since or run.submitted),
            first=ahead.first if len(ahead.first) == MOST_NAMED else (*ahead.first, entry),
        )
        self.jobs_by_user[run.user] += tasks
        self.since_by_user.setdefault(run.user, run.submitted)
