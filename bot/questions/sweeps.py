"""A sweep's pace, for one that is only asked about and for one under way."""

from collections.abc import Iterator
from dataclasses import dataclass
from statistics import median

from msgspec import Struct

from bot.engine import AtOnce, Cap, Judgement, judge, tasks_at_once
from bot.forecast import Places, last_end
from bot.languages import tr
from bot.model import Job
from bot.questions.advice import forecast_for
from bot.questions.cluster import ClusterView
from bot.questions.context import Context
from bot.questions.published import Timestamp
from bot.questions.search import Judged
from bot.wording.document import Line
from bot.wording.sweeps import last_end_text, later_text, running_text, would_run_text


class TasksRow(Struct):
    total: int
    at_once: int | None
    last_ends: Timestamp | None


@dataclass(frozen=True)
class Sweep:
    total: int
    at_once: int | None  # now; None where we can't see what is free
    cap: Cap
    last_ends: float | None
    now: float

    def row(self) -> TasksRow:
        return TasksRow(self.total, self.at_once, Timestamp.of(self.last_ends))

    def lines(self) -> Iterator[Line]:
        if self.at_once and self.cap:
            yield Line(running_text(self.at_once, self.cap))
        if self.last_ends:
            yield Line(last_end_text(self.last_ends, self.now, length=None))


@dataclass(frozen=True)
class NewSweep(Sweep):
    judged: Judged
    at_most: int = 0  # at once, as other jobs end

    def lines(self) -> Iterator[Line]:
        """One line, so that both of its parts are shown or neither."""
        _, job, judgement = self.judged
        if self.at_once is None or judgement.verdict == "never":
            return
        if self.at_most and not self.at_once:
            pace = later_text(self.total, self.at_most)
        else:
            pace = would_run_text(self.total, self.at_once, self.cap, is_sure=judgement.verdict == "fits")
        if self.last_ends:
            yield Line([pace, " ", last_end_text(self.last_ends, self.now, job.seconds)])
        elif job.seconds:
            yield Line(pace)
        else:
            yield Line([pace, " ", tr("With no time limit, I can't say when the last ends.")])


def sweep_of(context: Context, cluster: ClusterView, job: Job, judgement: Judgement | None = None) -> Sweep | None:
    """None for a job that is no sweep. Of one in the cluster, give the whole job, and not one part."""
    if job.wait or job.placed:
        return _array(context, cluster, job) if job.is_array else _batch_job(context, cluster, job)
    if job.tasks == 1:
        return None
    return _new(context, Judged(cluster, job, judgement or judge(cluster.snapshot, job)))


def _new(context: Context, judged: Judged) -> NewSweep:
    job, judgement = judged.job, judged.judgement
    if judgement.verdict == "unknown" and judgement.placement is None:
        return NewSweep(job.tasks, None, None, None, context.now, judged)
    at_once, cap = _starting_now(judged)
    places = _places(context, judged, at_once)
    ends = last_end(places, job.tasks, job.seconds) if job.seconds else None
    at_most = max((it.tasks for it in places), default=0)
    return NewSweep(job.tasks, at_once, cap, ends, context.now, judged, at_most)


def _starting_now(judged: Judged) -> AtOnce:
    cluster, job, judgement = judged
    if judgement.verdict in ("waits", "never"):
        return AtOnce(0, None)
    if _is_let_in_whole(job):
        pods = judgement.survey.job.members
        return AtOnce(pods, "throttle" if pods == job.members else "quota")
    at_once = tasks_at_once(cluster.snapshot, job, with_doubts=judgement.verdict == "unknown")
    if job.written_for == "pod" and judgement.verdict == "fits":  # it has been judged with as many pods as start
        pods = judgement.survey.job.members
        if pods != at_once.tasks:
            return AtOnce(pods, "throttle" if pods == job.members else "room")
    return at_once if at_once.tasks else AtOnce(1, "room")  # the first may fit only once it is divided otherwise


def _is_let_in_whole(job: Job) -> bool:
    """A queue lets a manifest's pods in together, or cuts their number for good."""
    return job.written_for == "pod" and job.least_members != 1


def _places(context: Context, judged: Judged, at_once: int) -> list[Places]:
    """From its first task's start on. There are none if we can't tell when that is."""
    cluster, job, judgement = judged
    if judgement.verdict in ("never", "unknown"):
        return []
    forecast = forecast_for(context, judged)
    starts = context.now if at_once else forecast and forecast.likely
    if not starts:
        return []
    if _is_let_in_whole(job):
        return [Places(starts, at_once or job.members)]
    outlook = context.outlooks.get(cluster.name)
    later = outlook.places_for(job) if outlook and at_once < job.tasks else []
    return [Places(starts, at_once or 1), *(Places(max(starts, at), tasks) for at, tasks in later)]


def _array(context: Context, cluster: ClusterView, job: Job) -> Sweep:
    running = len({member.id for member in job.placed})
    waiting = sum(part.tasks for part in job.waiting)
    ended = max((part.array.ended for part in job.waiting if part.array), default=0)
    outlook = context.outlooks.get(cluster.name)
    ends = outlook.end_of_tasks(job) if outlook else None
    return Sweep(ended + running + waiting, running, _cap_under_way(job), ends and max(ends, context.now), context.now)


def _batch_job(context: Context, cluster: ClusterView, job: Job) -> Sweep | None:
    """Most of its pods don't exist yet, so no timeline has them. They follow those that do."""
    is_a_job = job.owner is not None and job.owner.kind == "Job"
    completions = cluster.snapshot.completions.get((job.team or "", job.name)) if is_a_job else None
    if completions is None:
        return None
    not_started = max(0, completions.left - job.running)
    cap = _cap_under_way(job) or ("throttle" if not_started and job.running >= completions.at_once else None)
    length = _usual_length(cluster, job) or completions.seconds
    ends = _end_of_pods(context, cluster, job, not_started, length) if length else None
    return Sweep(completions.total, job.running, cap, ends, context.now)


def _usual_length(cluster: ClusterView, job: Job) -> float | None:
    """Few pods have a time limit, but those of its tasks that are done show how long one takes."""
    lengths = []
    for pod in cluster.snapshot.ended:
        if pod.ending and pod.ending.cause == "completed" and pod.key == job.key:
            started = pod.placed[0].since if pod.placed else pod.since
            if started and pod.ending.at:
                lengths.append(pod.ending.at - started)
    return max(1, median(lengths)) if lengths else None


def _end_of_pods(context: Context, cluster: ClusterView, job: Job, not_started: int, length: float) -> float | None:
    frees = [max(context.now, pod.ends or context.now + length) for pod in job.placed]
    if not not_started:
        return max(frees, default=None)
    if job.wait and (starts := context.forecast_of_waiting(cluster, job).likely):
        frees.append(starts)  # the first pod that waits gets a place of its own
    places = [Places(at, number) for number, at in enumerate(sorted(frees), 1)]
    return last_end(places, not_started, length)


def _cap_under_way(job: Job) -> Cap:
    """As the scheduler says."""
    for wait in (part.wait for part in job.waiting if part.wait):
        if wait.reason.code == "array_limit":
            return "throttle"
        if wait.cause == "quota":
            return "quota"
        if wait.cause in ("resources", "priority"):
            return "room"
    return None
