"""GPU work that has not started: unbound pods, Kueue workloads, and Jobs whose pods a quota refused."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from msgspec import field, structs

from bot.config import Kubernetes
from bot.model import Cause, Request, Waiting
from bot.sources.kubernetes import dra, objects
from bot.sources.kubernetes.objects import Named, Object, Reference, amounts, epoch
from bot.sources.kubernetes.pods import Unbound, user_of
from bot.sources.kubernetes.podspec import Template, gpus_in, request_of
from bot.wording import clip

_KUEUE_GATE = "kueue.x-k8s.io/admission"
# The first pattern found in a Workload's reason and message decides.
_KUEUE_CAUSES: list[tuple[str, Cause, str]] = [
    ("ExceedsMaxQuota|maximum capacity", "quota", "asks for more than its Kueue quota can ever give"),
    ("WaitingForQuota|insufficient unused quota", "quota", "waiting for Kueue quota"),
    ("LocalQueue .* doesn't exist|Misconfigured", "other", "its Kueue queue is missing or misconfigured"),
    ("is inactive|Suspended", "held", "its Kueue queue is stopped"),
    ("NoMatchingFlavor|untolerated taint|node affinity", "other", "no Kueue flavor suits it"),
    ("TopologyPlacementFailed", "resources", "Kueue found no room in the topology it asks for"),
    ("WaitingForPreemptedWorkloads", "priority", "waiting for preempted work to stop"),
    ("WaitingForPodsReady", "priority", "waiting for earlier workloads to start"),
    ("", "priority", "waiting for Kueue to admit it"),
]


class PodSet(Object):
    count: int = 1
    template: Template = field(default_factory=Template)


class WorkloadSpec(Object):
    active: bool = True
    pod_sets: list[PodSet] = []


class Workload(Named):
    spec: WorkloadSpec = field(default_factory=WorkloadSpec)
    status: objects.Status = field(default_factory=objects.Status)


class JobSpec(Object):
    parallelism: int = 1
    completions: int | None = None
    suspend: bool = False
    template: Template = field(default_factory=Template)


class JobStatus(objects.Status):
    active: int = 0
    succeeded: int = 0


class Job(Named):
    spec: JobSpec = field(default_factory=JobSpec)
    status: JobStatus = field(default_factory=JobStatus)


class Event(Named):
    involved_object: Reference = field(default_factory=Reference)
    reason: str = ""
    message: str = ""
    first_timestamp: str | None = None


class Queued(NamedTuple):
    waiting: Waiting
    owners: tuple[str, ...]


class Refusal(NamedTuple):
    job: str  # its key
    quota: str
    waiting: Waiting | None  # as far as the event alone tells


def read_workload(workload: Workload, settings: Kubernetes) -> Queued | None:
    meta, status = workload.metadata, workload.status
    if "True" in (status.condition("Admitted").status, status.condition("Finished").status):
        return None
    sets = [(s, request_of(s.template.metadata, s.template.spec, settings)) for s in workload.spec.pod_sets]
    if not (sets := [(pod_set, request) for pod_set, request in sets if request.gpus]):
        return None
    reserved = status.condition("QuotaReserved")
    said = f"{reserved.reason} {reserved.message}"
    cause, explanation = next((c, words) for pattern, c, words in _KUEUE_CAUSES if re.search(pattern, said))
    if not workload.spec.active:
        cause, explanation = "held", "deactivated in Kueue"
    elif reserved.status == "True":
        cause, explanation = "other", "has Kueue quota, and waits for admission checks"
    owners = tuple(owner.name for owner in meta.owner_references)
    first, request = sets[0]
    waiting = Waiting(
        name=settings.workload_name(owners[0] if len(owners) == 1 else meta.name),
        team=meta.namespace,
        user=user_of(first.template.metadata, settings),
        gpus=sum(pod_set.count * request.gpus for pod_set, request in sets),
        reason=reserved.reason or "Pending",
        cause=cause,
        explanation=explanation,
        request=structs.replace(request, team=meta.namespace, copies=max(1, first.count)),
        since=epoch(meta.creation_timestamp),
        detail=clip(reserved.message, 400) or None,
    )
    return Queued(waiting, owners)


def read_job(job: Job, settings: Kubernetes) -> Waiting | None:
    """A GPU Job that has fewer pods than it wants. It counts as waiting once an event says why."""
    meta, spec, status = job.metadata, job.spec, job.status
    ended = "True" in (status.condition("Complete").status, status.condition("Failed").status)
    remaining = spec.parallelism if spec.completions is None else spec.completions - status.succeeded
    missing = min(spec.parallelism, remaining) - status.active
    if ended or spec.suspend or missing <= 0:
        return None
    request = request_of(spec.template.metadata, spec.template.spec, settings)
    if not request.gpus:
        return None
    request = structs.replace(request, team=meta.namespace, copies=missing)
    user = user_of(spec.template.metadata, settings) or user_of(meta, settings)
    return _refused(settings.workload_name(meta.name), request, epoch(meta.creation_timestamp), user)


def read_event(event: Event, settings: Kubernetes) -> Refusal | None:
    found = re.search(r"(?:exceeded|failed) quota: ([^,:]+)(?:, requested: (\S+),)?", event.message)
    job = event.involved_object
    if event.reason != "FailedCreate" or job.kind != "Job" or not found:
        return None
    namespace, waiting = job.namespace or event.metadata.namespace, None
    wanted = amounts(dict(re.findall(r"requests\.([^=,]+)=([^,]+)", found[2] or "")))
    for resource, gpus in gpus_in(wanted, settings).items():
        request = Request(gpus=gpus, resource=resource, team=namespace, unchecked=("the rest of its spec",))
        waiting = _refused(settings.workload_name(job.name), request, epoch(event.first_timestamp), None)
    return Refusal(f"{namespace}/{job.name}", found[1], waiting)


def _refused(name: str, request: Request, since: float | None, user: str | None) -> Waiting:
    gpus, explanation = request.gpus * request.copies, "its namespace is over quota"
    return Waiting(name, request.team or "", gpus, "FailedCreate", "quota", explanation, request, user, since=since)


def refused_jobs(refusals: Iterable[Refusal], jobs: Mapping[str, Waiting] | None) -> Iterator[Waiting]:
    """Events outlive their cause by an hour, so the Job has the last word wherever we can see Jobs."""
    for refusal in {refusal.job: refusal for refusal in refusals}.values():
        if waiting := refusal.waiting if jobs is None else jobs.get(refusal.job):
            yield structs.replace(waiting, detail=f"quota {refusal.quota} refused its pods")


def unbound_pods(
    pods: Iterable[Unbound], claims: Mapping[str, dra.Claim], queued: Iterable[Queued], settings: Kubernetes
) -> Iterator[Waiting]:
    in_kueue = {(entry.waiting.team, owner) for entry in queued for owner in entry.owners}
    for pod in pods:
        team = pod.request.team or ""
        own = [claim for name in pod.claims if (claim := claims.get(f"{team}/{name}"))]
        request = dra.with_claims(pod.request, own)
        if any(claim.devices for claim in own):  # it needs no further GPUs, only room beside those
            request = structs.replace(request, resource="")
        if not request.gpus or (_KUEUE_GATE in pod.gates and (team, pod.name) in in_kueue):
            continue
        cause, explanation = _why_unbound(pod)
        yield Waiting(
            name=settings.workload_name(pod.name),
            team=team,
            user=pod.user,
            gpus=request.gpus,
            reason="SchedulingGated" if pod.gates else pod.reason,
            cause=cause,
            explanation=explanation,
            # The pod exists, so its namespace's quota has let it in; and its own promise is no obstacle.
            request=structs.replace(request, team=None, priority=request.priority + bool(pod.node)),
            since=pod.since,
            detail=None if settings.hide_names else pod.message or None,
            undiagnosed=cause == "resources" and bool(request.resource),
        )


def _why_unbound(pod: Unbound) -> tuple[Cause, str]:
    if _KUEUE_GATE in pod.gates:
        return "priority", "waiting for Kueue to admit it"
    if pod.gates:
        return "held", f"held by the scheduling gate {', '.join(pod.gates)}"
    if pod.node:
        return "priority", "waiting for preempted pods to stop"
    if re.search(r"PersistentVolumeClaim|persistentvolumeclaim", pod.message):
        return "other", "waiting for a volume"
    return "resources", "not placed by the scheduler yet"
