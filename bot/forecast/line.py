"""The waiting jobs in the scheduler's order, without those that room alone would not start."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import compress

from msgspec import Struct
from msgspec.structs import replace

from bot.engine import which_fit_when_empty
from bot.forecast.running import Running
from bot.model import Job, Member, Snapshot
from bot.model.arrays import array_of
from bot.model.job_runs import JobRun, run_id, waiting_run
from bot.model.pace import give_way

WAITS_FOR_ROOM = ("resources", "priority", "quota", "maintenance")
MOST_NAMED = 3


class InLine(Struct, frozen=True, gc=False):
    """A waiting job that will start once there is room."""

    job: Job  # as if it were submitted afresh
    run: JobRun
    after: tuple[str, ...] = ()  # the jobs that must end first
    not_before: float = -math.inf
    running_tasks: tuple[str, ...] = ()  # of its array, the oldest first
    # Where it has only one place and only GPUs count, as in a log. That spares asking the engine.
    only_place: Member | None = None

    def competes_at(self, now: float) -> bool:
        """Until it waits for room alone, it is ahead of nobody."""
        return not self.after and self.not_before < now


def in_line(snapshot: Snapshot, jobs: Iterable[Job], running: Sequence[Running]) -> list[InLine]:
    waiting: list[Job] = []
    for job in jobs:
        parts = job.waiting if job.whole_id else [job]  # those with ids of their own start one by one
        waiting += [part for part in parts if part.gpus]
    waiting.sort(key=lambda job: (-(job.wait.rank if job.wait else 0), -job.priority, job.since or 0))
    started = {job.run.id: job.run.started or 0 for job in running}
    runs_by_id = _by_id([*started, *map(run_id, waiting)]) if any(map(_may_await_others, waiting)) else {}

    entries = []
    for job in waiting:
        give_way()
        if entry := _entry(job, snapshot.observed_at, runs_by_id, started):
            entries.append(entry)
    entries = list(compress(entries, which_fit_when_empty(snapshot, [entry.job for entry in entries])))

    # A job that depends on one that we can't plan can't be planned either.
    planned = {*started, *(entry.run.id for entry in entries)}
    return [entry for entry in entries if planned.issuperset(entry.after)]


def afresh(job: Job) -> Job:
    """As if it were submitted now, without what the scheduler has said of it or placed."""
    return replace(job, wait=None, placed=(), waiting=())


def _may_await_others(job: Job) -> bool:
    assert job.wait
    return job.array is not None or job.wait.reason.code in ("dependency", "array_limit")


def _by_id(runs: Iterable[str]) -> dict[str, list[str]]:
    """Each under its own id, and under its array's: a job may depend on a whole array."""
    by_id = defaultdict(list)
    for name in runs:
        for awaited in {name, array_of(name) or name}:
            by_id[awaited].append(name)
    return by_id


def _entry(job: Job, now: float, runs_by_id: Mapping[str, list[str]], started: Mapping[str, float]) -> InLine | None:
    """None if it waits for something whose end we can't foresee."""
    wait = job.wait
    assert wait
    entry = InLine(afresh(job), waiting_run(job, now))
    if (job.array and job.array.at_once) or wait.reason.code == "array_limit":
        tasks = [name for name in runs_by_id.get(job.whole_id or "", ()) if name in started]
        entry = replace(entry, running_tasks=tuple(sorted(tasks, key=started.__getitem__)))
    if wait.cause in WAITS_FOR_ROOM or wait.reason.code == "not_looked_at":
        return entry
    if wait.reason.code == "dependency" and wait.after and all(name in runs_by_id for name in wait.after):
        return replace(entry, after=tuple(run for name in wait.after for run in runs_by_id[name]))
    if wait.reason.code == "begin_time" and wait.starts:
        return replace(entry, not_before=wait.starts)
    if wait.reason.code == "array_limit" and entry.running_tasks:
        return replace(entry, after=entry.running_tasks[:1])
    return None


class Ahead(Struct, frozen=True, gc=False):
    """The jobs that are ahead of one job in its line."""

    jobs: int = 0
    first: tuple[Job, ...] = ()  # a few, to name
    work: float = 0  # GPU-seconds
    since: float | None = None  # when the longest waiting was submitted
    own_jobs: int = 0  # those of the same user, like the next
    own_since: float | None = None


class LineTotals:
    """Sums up the jobs that have joined one line so far. A line is a partition, or a whole cluster without any."""

    def __init__(self) -> None:
        self._all = Ahead()
        self._jobs_by_user: Counter[str] = Counter()
        self._since_by_user: dict[str, float] = {}

    def ahead_of_newcomer(self, user: str) -> Ahead:
        return replace(self._all, own_jobs=self._jobs_by_user.get(user, 0), own_since=self._since_by_user.get(user))

    def join(self, entry: InLine, lasts: float) -> None:
        run, tasks, before = entry.run, entry.job.tasks, self._all
        self._all = Ahead(
            jobs=before.jobs + tasks,
            first=before.first if len(before.first) == MOST_NAMED else (*before.first, entry.job),
            work=before.work + tasks * run.gpus * lasts,
            since=min(run.submitted, before.since or run.submitted),
        )
        self._jobs_by_user[run.user] += tasks
        self._since_by_user.setdefault(run.user, run.submitted)
