"""Find the sweep that a name means, and count its tasks: an array, a Job whose pods work alone, or a pattern's jobs."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from msgspec.structs import replace

from bot.errors import InputError
from bot.languages import tr
from bot.model import Job, Owner
from bot.model.arrays import array_of, task_indices
from bot.model.endings import Ending
from bot.model.job_names import PATTERNS_LOOK_BACK, matcher_of
from bot.model.job_runs import JobRun, run_id
from bot.model.jobs import Part, key_of
from bot.model.progress import Progress
from bot.model.text import clip
from bot.model.units import MINUTE, WEEK
from bot.questions.cluster import ClusterView
from bot.questions.context import Context
from bot.questions.endings.runs import runs_since
from bot.questions.find_jobs import JobIn, name_or_id, remembered_run

_CONTROLLER_REMEMBERS = 5 * MINUTE  # an ended job, by Slurm's default
_ARRAYS_LOOK_BACK = 2 * WEEK  # for one of which only the id is known


class Counted(NamedTuple):
    """One job, with all its tasks."""

    cluster: ClusterView
    job: Job  # once it is over, its last task
    progress: Progress
    ended: Sequence[JobRun] = ()  # the latest first
    may_be_short: bool = False
    retried: int = 0  # pods

    @property
    def name(self) -> str:
        """What names it alone."""
        return self.job.whole_id or self.job.label

    @property
    def ended_at(self) -> float | None:
        if self.ended:
            return self.ended[0].ended
        return self.job.ending.at if self.job.ending else None

    @property
    def is_between_pods(self) -> bool:
        """Its controller is about to make the next one."""
        return self.job.ending is not None and not self.progress.is_over

    @property
    def failures(self) -> list[JobRun]:
        return [run for run in self.ended if Progress.of_ended(run.ending).failed]


def sweep_called(context: Context, name: str, found: Sequence[JobIn]) -> Counted | None:
    """`found` are the jobs called so. None for any other job, and for one task or pod of a sweep."""
    typed = name_or_id(name)
    if found:
        cluster, part = found[0]
        job = part if part.ending else cluster.work.jobs.get(key_of(part), part)
    elif remembered := remembered_run(context, name):
        cluster, job = remembered[0], _as_job(remembered[1])
    else:
        return _forgotten_array(context, typed) if typed.isdecimal() else None

    is_named = _name_of_whole(job).lower() in (typed, cluster.reading.cluster.workload_name(typed))
    if array := array_of(job.id):
        if not (is_named or typed.partition("_[")[0] == array):
            return None
        runs = runs_since(context, cluster, _submitted(context, job), lambda run: array_of(run.id) == array)
        return _array(context, cluster, job, runs)
    return _batch_job(cluster, job) if is_named else None


def family_called(context: Context, pattern: str) -> list[Counted]:
    """Those that wait come first."""
    family = [counted for cluster in context.clusters for counted in _family_on(context, cluster, pattern)]
    if not family:
        raise InputError(tr("I know no GPU job that matches {pattern}.", pattern=clip(pattern, 80)))
    return sorted(family, key=_most_pressing_first)


def _most_pressing_first(counted: Counted) -> tuple[bool, bool, bool, float]:
    progress = counted.progress
    return not counted.job.waiting, progress.is_over, not progress.failed, counted.job.since or 0


def _family_on(context: Context, cluster: ClusterView, pattern: str) -> Iterator[Counted]:
    team, _, own_pattern = pattern.rpartition("/")
    is_any_team = not team or team.lower() in cluster.snapshot.profile.kinds
    has_name, has_team = matcher_of(own_pattern), matcher_of("*" if is_any_team else team)

    def is_meant(part: Part) -> bool:
        return bool(has_name(_name_of_whole(part)) and has_team(part.team or ""))

    snapshot = cluster.snapshot
    parts: list[Part] = [*snapshot.waiting, *snapshot.holders]
    ongoing = [cluster.work.jobs[key] for key in dict.fromkeys(map(key_of, filter(is_meant, parts)))]
    listed = [job for job in (*ongoing, *snapshot.ended) if is_meant(job)]
    start = min([context.now - PATTERNS_LOOK_BACK, *(_submitted(context, job) for job in listed)])
    ended = defaultdict(list)
    for run in runs_since(context, cluster, start, lambda run: bool(has_name(run.name) and has_team(run.team))):
        ended[array_of(run.id) or run.id].append(run)

    for job in ongoing:
        runs = ended.pop(job.whole_id or run_id(job), [])
        yield _counted(context, cluster, job, runs if job.is_array else ())
    for runs in ended.values():
        yield _counted(context, cluster, _as_job(_latest_first(runs)[0]), runs)


def _counted(context: Context, cluster: ClusterView, job: Job, ended: Sequence[JobRun]) -> Counted:
    if array_of(job.id):
        return _array(context, cluster, job, ended)
    if batch_job := _batch_job(cluster, job):
        return batch_job
    if job.ending is None:
        return Counted(cluster, job, Progress(running=1) if job.state == "running" else Progress(waiting=1))
    return Counted(cluster, job, Progress.of_ended(job.ending), _latest_first(ended)[:1])


def _batch_job(cluster: ClusterView, job: Job) -> Counted | None:
    """Its controller keeps the count, also of the pods that are gone."""
    name = _name_of_whole(job)
    said = cluster.snapshot.completions.get((job.team or "", name))
    if said is None or (job.owner and job.owner.kind != "Job"):
        return None
    running = 0 if job.ending else min(said.left, job.running)
    if said.is_over:
        progress = Progress(said.done, said.failed, cancelled=said.left)
    else:
        progress = Progress(said.done, said.failed, running, waiting=said.left - running)
    return Counted(cluster, replace(job, name=name), progress, retried=said.retried)


def _forgotten_array(context: Context, array: str) -> Counted | None:
    for cluster in context.clusters:
        if runs := runs_since(context, cluster, context.now - _ARRAYS_LOOK_BACK, lambda it: array_of(it.id) == array):
            return _array(context, cluster, _as_job(_latest_first(runs)[0]), runs)
    return None


def _array(context: Context, cluster: ClusterView, job: Job, ended: Sequence[JobRun]) -> Counted:
    """A task that was requeued counts once, as what it is now."""
    running = set() if job.ending else {holder.id for holder in job.holders}
    ongoing = {index for task in (*running, *(part.id for part in job.waiting)) for index in task_indices(task)}
    last_runs: dict[int, JobRun] = {}
    for run in reversed(_latest_first(ended)):
        last_runs |= {index: run for index in task_indices(run.id) if index not in ongoing}

    under_way = Progress(running=len(running), waiting=sum(part.tasks for part in job.waiting))
    progress = Progress.sum_of([under_way, *(Progress.of_ended(run.ending) for run in last_runs.values())])
    may_be_short = _may_be_short(context, cluster, job, sorted({*ongoing, *last_runs}))
    return Counted(cluster, job, progress, _latest_first(list(last_runs.values())), may_be_short)


def _may_be_short(context: Context, cluster: ClusterView, job: Job, indices: Sequence[int]) -> bool:
    """Slurm doesn't say how large an array was. Its tasks start in order, so those forgotten leave a gap."""
    if array_of(job.id) in cluster.snapshot.accounted_arrays or not indices:
        return False
    steps = {later - earlier for earlier, later in pairwise(indices)}
    if len(steps) > 1 or indices[0] > 1:
        return True
    is_young = job.since and context.now - _submitted(context, job) < _CONTROLLER_REMEMBERS
    was_recorded = context.records.ended_called(cluster.name, f"{array_of(job.id)}_1")  # so task 0 would be too
    return indices[0] == 1 and not (is_young or was_recorded)


def _submitted(context: Context, job: Job) -> float:
    """Of one that only runs, `since` is a task's start."""
    return min(filter(None, [context.now, job.since, *(member.submitted for member in job.placed)]))


def _as_job(run: JobRun) -> Job:
    """We may not have seen how it ended."""
    job = replace(run.as_ended_job(), ending=run.ending or Ending("GONE", run.ended))
    array = array_of(run.id)
    return replace(job, owner=Owner("array", run.name, id=array, is_gang=False)) if array else job


def _name_of_whole(part: Part) -> str:
    return (part.owner or part).name


def _latest_first(runs: Sequence[JobRun]) -> list[JobRun]:
    return sorted(runs, key=lambda run: run.ended or 0, reverse=True)
