"""GPU work that has not started: unbound pods, Kueue workloads, gangs, and pods that a quota refused."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec import field, structs

from bot.config import Kubernetes
from bot.model import Job, Owner, Role, Shape, Unjudged, Wait, WaitReason
from bot.model.jobs import Cause
from bot.model.statuses import WaitCode
from bot.model.text import clip
from bot.sources.kubernetes import objects
from bot.sources.kubernetes.claims import Claim, GpuClass, with_claims
from bot.sources.kubernetes.evictions import Retries
from bot.sources.kubernetes.gangs import Gang, with_gangs
from bot.sources.kubernetes.objects import Named, Object, Reference, amounts, epoch
from bot.sources.kubernetes.owners import owner_called
from bot.sources.kubernetes.pods import Unbound, user_of
from bot.sources.kubernetes.podspec import Template, as_one_job, gpus_in, job_of

CONTROLLERS = ("Job", "ReplicaSet", "StatefulSet")  # whose refused pods we look for
_KUEUE_GATE = "kueue.x-k8s.io/admission"
# The first pattern found in a Workload's reason and message decides.
_KUEUE_CAUSES: list[tuple[str, Cause, WaitCode]] = [
    # The message has a clause for each flavor, and one that is merely full outweighs one that is too small.
    ("WaitingForQuota|insufficient unused quota", "quota", "kueue_quota"),
    ("ExceedsMaxQuota|maximum capacity", "quota", "kueue_quota_too_small"),
    ("Queue .* doesn't exist|Misconfigured", "other", "kueue_misconfigured"),
    ("doesn't match ClusterQueue selector", "other", "kueue_other_namespace"),
    ("unavailable in ClusterQueue", "other", "kueue_no_such_resource"),
    ("is inactive|is stopped|Suspended", "held", "kueue_stopped"),
    ("NoMatchingFlavor|untolerated taint|node affinity", "other", "kueue_no_flavor"),
    ("TopologyPlacementFailed", "resources", "kueue_topology"),
    ("WaitingForPreemptedWorkloads", "priority", "kueue_preempting"),
    ("WaitingForPodsReady", "priority", "kueue_earlier_workloads"),
]


class TopologyRequest(Object):
    required: str | None = None


class PodSet(Object):
    name: str = "main"
    count: int = 1
    min_count: int | None = None
    topology_request: TopologyRequest = field(default_factory=TopologyRequest)
    template: Template = field(default_factory=Template)


class WorkloadSpec(Object):
    active: bool = True
    queue_name: str = ""
    pod_sets: list[PodSet] = []


class Workload(Named):
    spec: WorkloadSpec = field(default_factory=WorkloadSpec)
    status: objects.Status = field(default_factory=objects.Status)


class ControllerSpec(Retries):
    replicas: int = 1
    parallelism: int = 1
    completions: int | None = None
    suspend: bool = False
    active_deadline_seconds: int | None = None
    template: Template = field(default_factory=Template)


class ControllerStatus(objects.Status):
    replicas: int = 0
    active: int = 0
    succeeded: int = 0
    failed: int = 0
    start_time: str | None = None


class Controller(Named):
    spec: ControllerSpec = field(default_factory=ControllerSpec)
    status: ControllerStatus = field(default_factory=ControllerStatus)


class Event(Named):
    involved_object: Reference = field(default_factory=Reference)
    reason: str = ""
    message: str = ""
    first_timestamp: str | None = None


class PodSetJob(NamedTuple):
    """One pod set of a workload."""

    job: Job  # of that one role
    claims: tuple[str, ...]
    claim_templates: tuple[str, ...]


class KueueWorkload(NamedTuple):
    team: str
    name: str
    since: float | None
    wait: Wait
    members: tuple[PodSetJob, ...]
    owners: tuple[str, ...]
    owner: Owner
    queue: str


class Controlled(NamedTuple):
    """What a controller of GPU pods adds to those that exist."""

    missing: Job | None
    ends: float | None = None  # by its deadline
    evictions_left: int | None = None
    is_a_sweep: bool = False  # it has more completions than run at once, so each of its pods works alone


class Claims(NamedTuple):
    """What tells which GPUs a pod asks for through DRA."""

    claims: Mapping[str, Claim]  # like the templates, by namespace/name
    templates: Mapping[str, Claim]
    classes: Mapping[str, GpuClass]


class Refusal(NamedTuple):
    kind: str  # of the controller
    key: str
    quota: str
    job: Job | None  # as far as the event alone tells


def all_waiting(
    pods: Sequence[Unbound],
    workloads: Sequence[KueueWorkload],
    refusals: Sequence[Refusal],
    controllers: Mapping[str, Mapping[str, Controlled]],
    gangs: Sequence[Gang],
    volcano_jobs: Sequence[Job],
    bound: Mapping[tuple[str, str], int],
    known: Claims,
    namespace_owners: Mapping[str, str],
    settings: Kubernetes,
) -> tuple[Job, ...]:
    """The oldest first."""
    unbound = list(unbound_pods(pods, known, workloads, settings))
    found = [*with_gangs(unbound, gangs, volcano_jobs, bound), *refused_jobs(refusals, controllers)]
    sweeps = _sweeps(controllers.get("Job", {}), settings)
    found = [structs.replace(job, least_members=1) if _batch_job_of(job) in sweeps else job for job in found]
    found += filter(None, [kueue_job(workload, known) for workload in workloads])
    jobs = []
    for job in found:
        owner = None if job.user else namespace_owners.get(job.team or "")
        jobs.append(structs.replace(job, user=owner) if owner else job)
    return tuple(sorted(jobs, key=lambda job: (job.since or 0, job.team, job.name)))


def _sweeps(jobs: Mapping[str, Controlled], settings: Kubernetes) -> set[tuple[str, str]]:
    keys = [key.partition("/") for key, job in jobs.items() if job.is_a_sweep]
    return {(namespace, settings.workload_name(name)) for namespace, _, name in keys}


def _batch_job_of(part: Job) -> tuple[str | None, str] | None:
    return (part.team, part.owner.name) if part.owner and part.owner.kind == "Job" else None


def read_workload(workload: Workload, settings: Kubernetes) -> KueueWorkload | None:
    meta, status = workload.metadata, workload.status
    if "True" in (status.condition("Admitted").status, status.condition("Finished").status):
        return None
    members = tuple(
        _member(pod_set, meta.namespace, settings) for pod_set in workload.spec.pod_sets if pod_set.count > 0
    )
    if not any(member.job.gpus or member.claims or member.claim_templates for member in members):
        return None
    owners = tuple(owner.name for owner in meta.owner_references)
    if len(owners) == 1:
        owner = owner_called(meta.owner_references[0].full_kind or "Workload", owners[0], settings)
    else:
        owner = owner_called("PodGroup" if owners else "Workload", meta.name, settings)
    since, queue = epoch(meta.creation_timestamp), workload.spec.queue_name
    return KueueWorkload(meta.namespace, owner.name, since, _wait_in_kueue(workload), members, owners, owner, queue)


def _member(pod_set: PodSet, namespace: str, settings: Kubernetes) -> PodSetJob:
    meta, spec = pod_set.template.metadata, pod_set.template.spec
    meta.namespace = namespace
    job = job_of(meta, spec, settings)
    same = pod_set.topology_request.required or job.roles[0].same
    role = structs.replace(job.roles[0], members=pod_set.count, name=pod_set.name, same=same)
    job = structs.replace(job, roles=(role,), user=user_of(meta, settings), least_members=pod_set.min_count)
    claims = filter(None, [use.resource_claim_name for use in spec.resource_claims])
    templates = filter(None, [use.resource_claim_template_name for use in spec.resource_claims])
    return PodSetJob(job, tuple(claims), tuple(templates))


def kueue_job(workload: KueueWorkload, known: Claims) -> Job | None:
    members = [_with_claimed_gpus(member, workload.team, known) for member in workload.members]
    if not any(member.gpus for member in members):
        return None
    job = as_one_job(members)
    job = job.with_trait("queue", f"{workload.team}/{workload.queue}")
    unjudged = tuple(doubt for doubt in job.unjudged if doubt.code != "unseen_pods")  # its pod sets have them all
    return structs.replace(
        job,
        name=workload.name,
        team=workload.team,
        owner=workload.owner,
        since=workload.since,
        unjudged=unjudged,
        least_members=sum(it.least_members or it.members for it in members) if job.least_members else None,
        wait=workload.wait,
    )


def _with_claimed_gpus(member: PodSetJob, namespace: str, known: Claims) -> Job:
    claims = [known.claims.get(f"{namespace}/{name}") for name in member.claims]
    claims += [known.templates.get(f"{namespace}/{name}") for name in member.claim_templates]
    job = with_claims(member.job, filter(None, claims), known.classes)
    if job.gpus or all(claims):
        return job
    # It asks for a device that we can't see. Better to show it than to lose it.
    return job.with_shape(structs.replace(job.shape, gpus=1)).with_unjudged(Unjudged("claimed_devices"))


def _wait_in_kueue(workload: Workload) -> Wait:
    reserved = workload.status.condition("QuotaReserved")
    cause, code = _kueue_cause(workload.spec, reserved)
    return Wait(cause, WaitReason(code), reserved.reason or "Pending", clip(reserved.message, 400) or None)


def _kueue_cause(spec: WorkloadSpec, reserved: objects.Condition) -> tuple[Cause, WaitCode]:
    if not spec.active:
        return "held", "kueue_deactivated"
    if reserved.status == "True":
        return "other", "kueue_checks"
    for pattern, cause, code in _KUEUE_CAUSES:
        if re.search(pattern, f"{reserved.reason} {reserved.message}"):
            return cause, code
    return "priority", "kueue_admission"


def read_job(batch: Controller, settings: Kubernetes) -> Controlled | None:
    """The pods that a GPU Job wants and doesn't have. It counts as waiting once an event says why."""
    spec, status = batch.spec, batch.status
    ended = "True" in (status.condition("Complete").status, status.condition("Failed").status)
    remaining = spec.parallelism if spec.completions is None else spec.completions - status.succeeded
    missing = min(spec.parallelism, remaining) - status.active
    if ended or spec.suspend:
        return None
    started = epoch(status.start_time)
    ends = started + spec.active_deadline_seconds if started and spec.active_deadline_seconds else None
    pods = _missing_pods(batch, "Job", missing, settings)
    left = spec.evictions_left(status.failed)
    could_run_out = left is not None and left < spec.parallelism
    is_a_sweep = (spec.completions or 0) > spec.parallelism
    controlled = Controlled(pods, ends, left if could_run_out else None, is_a_sweep)
    return None if controlled == Controlled(None) else controlled


def read_replicas(controller: Controller, settings: Kubernetes) -> Controlled | None:
    """The same for a ReplicaSet or a StatefulSet."""
    is_a_replica_set = "pod-template-hash" in controller.spec.template.metadata.labels
    kind = "ReplicaSet" if is_a_replica_set else "StatefulSet"
    pods = _missing_pods(controller, kind, controller.spec.replicas - controller.status.replicas, settings)
    return Controlled(pods) if pods else None


def _missing_pods(controller: Controller, kind: str, missing: int, settings: Kubernetes) -> Job | None:
    if missing <= 0:
        return None
    meta, pod = controller.metadata, controller.spec.template
    pod.metadata.namespace = meta.namespace
    pod.metadata.owner_references = [Reference(kind, meta.name)]
    job = job_of(pod.metadata, pod.spec, settings)
    if not job.gpus or job.owner is None:
        return None
    return structs.replace(
        job.with_members(missing),
        name=settings.workload_name(meta.name) if kind == "Job" else job.owner.name,
        user=user_of(pod.metadata, settings) or user_of(meta, settings),
        since=epoch(meta.creation_timestamp),
    )


def read_event(event: Event, settings: Kubernetes) -> Refusal | None:
    found = re.search(r"(?:exceeded|failed) quota: ([^,:]+)(?:, requested: (\S+),)?", event.message)
    refused = event.involved_object
    if event.reason != "FailedCreate" or refused.kind not in CONTROLLERS or not found:
        return None
    namespace = refused.namespace or event.metadata.namespace
    wanted = amounts(dict(re.findall(r"requests\.([^=,]+)=([^,]+)", found[2] or "")))
    deployment = refused.name.rpartition("-")[0] if refused.kind == "ReplicaSet" else ""
    owner = owner_called(*(("Deployment", deployment) if deployment else (refused.kind, refused.name)), settings)
    job = None
    for resource, gpus in gpus_in(wanted, settings).items():
        shape = Shape(gpus, resource=resource).asking(cpu=wanted.get("cpu", 0), memory=wanted.get("memory", 0))
        job = Job(
            roles=(Role(shape),),
            name=owner.name,
            owner=owner,
            team=namespace,
            since=epoch(event.first_timestamp),
            unjudged=(Unjudged("rest_of_spec"),),
        )
    return Refusal(refused.kind, f"{namespace}/{refused.name}", found[1], job)


def refused_jobs(refusals: Iterable[Refusal], controllers: Mapping[str, Mapping[str, Controlled]]) -> Iterator[Job]:
    """Events outlive their cause by an hour, so the controller has the last word wherever we can see its kind."""
    latest = {(refusal.kind, refusal.key): refusal for refusal in refusals}
    for (kind, key), refusal in latest.items():
        if job := controllers[kind].get(key, Controlled(None)).missing if kind in controllers else refusal.job:
            wait = Wait("quota", WaitReason("namespace_quota", refusal.quota), "FailedCreate")
            yield structs.replace(job, wait=wait)


def unbound_pods(
    pods: Iterable[Unbound], known: Claims, queued: Iterable[KueueWorkload], settings: Kubernetes
) -> Iterator[Job]:
    in_kueue = {(workload.team, owner) for workload in queued for owner in workload.owners}
    for pod in pods:
        keys = [f"{pod.job.team}/{name}" for name in pod.claims]
        own_claims = [known.claims[key] for key in keys if key in known.claims]
        job = with_claims(pod.job, own_claims, known.classes)
        if not (job.gpus or job.owner) or (_KUEUE_GATE in pod.gates and (job.team, job.name) in in_kueue):
            continue
        if any(claim.devices for claim in own_claims):  # it needs no further GPUs, only room beside those
            job = job.with_unjudged(Unjudged("allocated_claims"))
        cause, reason = _why_unbound(pod)
        scheduler_code = "SchedulingGated" if pod.gates else pod.reason
        message = None if settings.hide_names else pod.message or None
        yield structs.replace(
            job,
            name=settings.workload_name(job.name),
            priority=job.priority + bool(pod.node),  # so that its own nomination is no obstacle
            already_admitted=True,
            wait=Wait(cause, reason, scheduler_code, message),
        )


def _why_unbound(pod: Unbound) -> tuple[Cause, WaitReason]:
    if _KUEUE_GATE in pod.gates:
        return "priority", WaitReason("kueue_admission")
    if pod.gates:
        return "held", WaitReason("scheduling_gate", ", ".join(pod.gates))
    if pod.node:
        return "priority", WaitReason("preempted_pods_stopping")
    if re.search(r"PersistentVolumeClaim|persistentvolumeclaim", pod.message):
        return "other", WaitReason("volume")
    return "resources", WaitReason("not_placed")
