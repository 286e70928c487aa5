"""What ended lately. A preempted pod is deleted within seconds, so the cluster won't remember it.

A pod alone often shows only that it was deleted. Its node, Job or Workload, another member or an event says why.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache, partial
from typing import Any, TypeVar

from msgspec.structs import replace

from bot.model import Job, Member, Role, Shape
from bot.model.endings import Ending
from bot.model.jobs import JobKey
from bot.model.units import MINUTE
from bot.sources.kubernetes.ending_events import EndingEvent
from bot.sources.kubernetes.kueue_workloads import Evicted
from bot.sources.kubernetes.nodes import Host
from bot.sources.kubernetes.pod_status import BY_A_TAINT
from bot.sources.kubernetes.pods import EndedPod, GpuPod, Unbound
from bot.sources.kubernetes.workload_kinds import kind_called

_Record = TypeVar("_Record", bound=Job | Evicted)
_PodKey = tuple[str, float | None, str]  # its label, when it was made, and its uid

_MOST_KEPT = 2000  # of each sort
_MOST_WEIGHED = 50  # of the members that stopped just before one was deleted
_REACTION = 2 * MINUTE  # within which a controller has deleted the pods that it no longer wants, and they have stopped
_PREEMPTOR_STARTS = 10 * MINUTE  # after which we stop looking for it
_UNKNOWN = Ending("GONE", None)
_OF_ITSELF = ("COMPLETED", "FAILED", "OUT_OF_MEMORY")


class Endings:
    def __init__(self) -> None:
        self.trusts_events_alone = True  # an event doesn't say whether its pod had GPUs, which a follower has seen
        self.sees_every_node = True  # so one that isn't listed has been deleted
        self._pods: dict[_PodKey, EndedPod] = {}
        self._jobs: dict[tuple[JobKey, float | None], Job] = {}
        self._evictions: dict[tuple[tuple[str, str], float | None], Evicted] = {}
        self._events: dict[str, EndingEvent] = {}
        self._stranded: dict[str, EndedPod] = {}
        self._newly_deleted: set[_PodKey] = set()
        self._joined: Callable[[], tuple[Job, ...]] | None = None

    def note_pod(self, pod: EndedPod) -> None:
        key = pod.label, pod.since, pod.uid
        known = self._pods.get(key)
        self._keep(self._pods, key, _with_news(known, pod) if known and pod.is_deleted else pod)
        if pod.is_deleted:
            self._newly_deleted.add(key)

    def note_job(self, job: Job) -> None:
        self._keep(self._jobs, (job.key, job.since), job)

    def note_eviction(self, evicted: Evicted) -> None:
        self._keep(self._evictions, (evicted.job, evicted.ending.at), evicted)

    def note_event(self, key: str, event: EndingEvent | None) -> None:
        self._joined = None
        if event:
            self._events[key] = event
        else:
            self._events.pop(key, None)

    def _keep(self, records: dict[Any, _Record], key: Any, record: _Record) -> None:
        self._joined = None
        records[key] = record
        if len(records) > 2 * _MOST_KEPT:
            for old in sorted(records, key=lambda it: _at(records[it]))[:-_MOST_KEPT]:
                del records[old]

    def note_dead_nodes(self, hosts: Mapping[str, Host], stranded: Sequence[GpuPod], now: float) -> None:
        """The cluster shows them only for a while."""
        for key in self._newly_deleted & self._pods.keys():
            self._keep(self._pods, key, _as_its_node_shows(self._pods[key], hosts, self.sees_every_node))
        self._newly_deleted.clear()
        lost = {pod.label: self._stranded.get(pod.label) or _lost(pod, now) for pod in stranded if not pod.disrupted}
        if lost != self._stranded:
            self._stranded, self._joined = lost, None

    def name_preemptors(self, pods: Mapping[str, Any], gpu_pods: Iterable[GpuPod], now: float) -> None:
        """An event names only a pod, and Kueue only a uid. Their jobs' names are known while they last."""
        for name, event in self._events.items():
            if preemptor := pods.get(event.preemptor):
                self.note_event(name, _preempted_by(event, preemptor))
        recent = [it for it in self._evictions.values() if it.for_uid and now - _at(it) < _PREEMPTOR_STARTS]
        jobs = _jobs_with({it.for_uid for it in recent}, gpu_pods) if recent else {}
        for evicted in (it for it in recent if it.for_uid in jobs):
            self.note_eviction(evicted._replace(ending=replace(evicted.ending, by=jobs[evicted.for_uid]), for_uid=""))

    def pods(self) -> list[EndedPod]:
        """Those with GPUs that the kubelet was given, each as it alone tells."""
        return [pod for pod in self._pods.values() if pod.gpus and _ending(pod).how != "CANCELLED"]

    def prepare(self) -> Callable[[], tuple[Job, ...]]:
        """A function that gives the ended members of every job. It works on copies, so it may run in a thread."""
        if self._joined is None:
            pods, jobs = [*self._pods.values(), *self._stranded.values()], list(self._jobs.values())
            evictions, events = list(self._evictions.values()), list(self._events.values())
            self._joined = cache(partial(_ended_members, pods, jobs, evictions, events, self.trusts_events_alone))
        return self._joined


def _ending(record: Job | Evicted) -> Ending:
    return record.ending or _UNKNOWN


def _at(record: Job | Evicted) -> float:
    return _ending(record).at or 0


def _with_news(known: EndedPod, deleted: EndedPod) -> EndedPod:
    """What we saw first tells why. A pod that had ended isn't cancelled by its deletion, nor evicted by a drain."""
    if not known.is_deleted:
        return known
    first, latest = _ending(known), _ending(deleted)
    if first.how == "CANCELLED" and latest.how not in _OF_ITSELF:
        first = latest
    return replace(deleted, ending=replace(first, exit_code=latest.exit_code), crash=known.crash)


def _as_its_node_shows(pod: EndedPod, hosts: Mapping[str, Host], sees_every_node: bool) -> EndedPod:
    """A dead node's pods are evicted by its taint, or deleted by whoever clears up."""
    ending = _ending(pod)
    was_only_removed = ending.exit_code is None and (ending.how == "CANCELLED" or ending.reason == BY_A_TAINT)
    if not (was_only_removed and ending.node):
        return pod
    host = hosts.get(ending.node)
    if host is None:
        return replace(pod, ending=replace(ending, how="NODE_FAIL")) if sees_every_node else pod
    if host.closure and host.closure.state == "down":
        return replace(pod, ending=replace(ending, how="NODE_FAIL"))
    taints = ", ".join(str(taint) for taint in host.taints if taint.effect == "NoExecute")
    return replace(pod, ending=replace(ending, message=taints)) if taints and ending.reason == BY_A_TAINT else pod


def _lost(pod: GpuPod, now: float) -> EndedPod:
    role = Role(Shape(pod.gpus or 1, resource=pod.resource, amounts=pod.amounts))
    ending = Ending("NODE_FAIL", now, nodes=pod.node, node=pod.node)
    lost = EndedPod((role,), pod.name, pod.team, pod.user, since=pod.submitted, owner=pod.owner, ending=ending)
    return replace(lost, placed=(pod,))


def _preempted_by(event: EndingEvent, pod: Member | Unbound | Job) -> EndingEvent:
    """People know a job by its own name, and not by its pod's."""
    part = pod.job if isinstance(pod, Unbound) else pod
    by = f"{part.team}/{part.owner.name}" if part.owner else _ending(event.job).by
    return event._replace(job=replace(event.job, ending=replace(_ending(event.job), by=by)), preemptor="")


def _jobs_with(uids: set[str], pods: Iterable[GpuPod]) -> dict[str, str]:
    return {pod.owner.uid: f"{pod.team}/{pod.owner.name}" for pod in pods if pod.owner and pod.owner.uid in uids}


def _ended_members(
    pods: list[EndedPod],
    jobs: list[Job],
    evictions: list[Evicted],
    events: list[EndingEvent],
    trusts_events_alone: bool,
) -> tuple[Job, ...]:
    wholes = {job.key: job for job in sorted(jobs, key=_at)}
    if trusts_events_alone:
        wholes = {event.job.key: event.job for event in events if event.job.owner} | wholes
    members: dict[JobKey, list[Job]] = defaultdict(list)
    for pod in _with_events(pods, [event for event in events if not event.job.owner], wholes):
        if isinstance(pod, EndedPod) or pod.owner or trusts_events_alone:
            members[pod.key].append(pod)
    evicted = defaultdict(list)
    for eviction in evictions:
        evicted[eviction.job].append(eviction.ending)
    ended: list[Job] = []
    for key in dict.fromkeys([*members, *wholes]):
        ended += _of_one_job(sorted(members[key], key=_at), wholes.get(key), evicted[key.team, key.id_or_name])
    return tuple(ended)


def _with_events(pods: list[EndedPod], events: list[EndingEvent], wholes: Mapping[JobKey, Job]) -> Iterator[Job]:
    """The pods with their preemptors, and then those of which only an event is left."""
    by_label = {event.job.label: event for event in sorted(events, key=lambda event: _at(event.job))}
    for pod in pods:
        event, ending = by_label.get(pod.label), _ending(pod)
        if event and event.uid == pod.uid and ending.how in ("PREEMPTED", "CANCELLED"):
            cause = _ending(event.job)
            pod = replace(pod, ending=replace(ending, how=cause.how, reason=ending.reason or cause.reason, by=cause.by))
        yield pod
    for label in sorted(by_label.keys() - {pod.label for pod in pods}):
        gone, names = by_label[label].job, by_label[label].batch_jobs
        owners = filter(None, (wholes.get(JobKey(gone.team or "", name, "Job")) for name in names))
        whole = next((it for it in owners if (it.since or 0) <= _at(gone)), None)
        yield replace(whole.with_members(1), name=gone.name, ending=gone.ending) if whole else gone


def _of_one_job(members: list[Job], whole: Job | None, evictions: list[Ending]) -> list[Job]:
    """`members` come in the order in which they ended. `whole` is their Job, if that is over."""
    earlier = [it for it in members if _is_of_a_namesake(it, whole)]
    members = [it for it in members if not _is_of_a_namesake(it, whole)]
    if len(members) > 1:
        members = [replace(it, ending=replace(_ending(it), member=it.name)) for it in members]
    by_themselves = [it for it in members if _ending(it).how != "CANCELLED"]
    explained = []
    for member in members:
        if _ending(member).how == "CANCELLED":
            member = _deleted(member, by_themselves, whole, evictions)
        if member.gpus or not isinstance(member, EndedPod):
            explained.append(member)
    return [*earlier, *_with_their_job(explained, whole)] if whole else explained


def _is_of_a_namesake(member: Job, whole: Job | None) -> bool:
    uids = {job.owner.uid for job in (member, whole) if job and job.owner and job.owner.kind == "Job"}
    return len(uids - {""}) > 1


def _deleted(pod: Job, others: list[Job], whole: Job | None, evictions: list[Ending]) -> Job:
    """Someone cancelled it only if its controller had no reason to delete it."""
    own = _ending(pod)

    def is_near(ending: Ending) -> bool:
        return abs((own.at or 0) - (ending.at or 0)) <= _REACTION

    def following(cause: Ending) -> Job:
        ending = replace(
            cause, at=own.at, nodes=own.nodes, node=cause.node or own.node, member=cause.member or own.member
        )
        return replace(pod, ending=ending)

    if eviction := next(filter(is_near, evictions), None):
        return following(eviction)
    if pod.owner is None:
        return pod
    start, end = bisect_left(others, _at(pod) - _REACTION, key=_at), bisect_right(others, _at(pod), key=_at)
    before = [_ending(it) for it in others[start:end][:_MOST_WEIGHED]]
    failure = next((it for it in before if it.how != "COMPLETED"), None)
    if whole and is_near(_ending(whole)):
        if _ending(whole).how != "FAILED":
            return following(_ending(whole))
        if isinstance(pod, EndedPod) and pod.crash and pod.crash.ending:  # its restarts used up the Job's retries
            return replace(following(pod.crash.ending), last_words=pod.crash.last_words)
        return following(failure) if failure else pod
    if pod.owner.is_gang and pod.owner.kind != "Job" and before:
        return following(failure or before[-1])
    return following(_UNKNOWN) if kind_called(pod.owner.kind).stops_its_pods else pod


def _with_their_job(members: list[Job], whole: Job) -> list[Job]:
    """The Job has the last word on whether it failed, and its pods say why. It stands in for those that are gone."""
    verdict = _ending(whole)
    members = [replace(it, seconds=it.seconds or whole.seconds) for it in members]
    if verdict.how not in ("COMPLETED", "TIMEOUT"):
        members = [_given_up(it, verdict) for it in members]
        failures = [_ending(it) for it in members if _ending(it).how != "COMPLETED"]
        verdict = failures[-1] if failures else verdict
    if members and (_ending(members[-1]).how == verdict.how or _at(members[-1]) > _at(whole) + _REACTION):
        return members
    at = max(_at(whole), _at(members[-1]) + 1) if members else verdict.at  # so that it is the last
    return [*members, replace(whole, ending=replace(verdict, at=at))]


def _given_up(member: Job, verdict: Ending) -> Job:
    ending = _ending(member)
    if ending.how in ("FAILED", "OUT_OF_MEMORY") and not ending.reason:
        return replace(member, ending=replace(ending, reason=verdict.reason))
    return member
