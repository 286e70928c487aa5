"""GPU work that has not started: unbound pods, Kueue workloads, gangs, and pods that a quota refused."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec import field, structs

from bot.config import Kubernetes
from bot.model import Job, Role, Shape, Unjudged, Wait, WaitReason
from bot.model.jobs import Cause
from bot.sources.kubernetes import objects
from bot.sources.kubernetes.claims import Claim, GpuClass, with_claims
from bot.sources.kubernetes.evictions import Retries
from bot.sources.kubernetes.gangs import Gang, with_gangs
from bot.sources.kubernetes.kueue_workloads import GATE, NOT_ADMITTED, Unadmitted
from bot.sources.kubernetes.objects import Named, Reference, amounts, epoch
from bot.sources.kubernetes.owners import owner_called
from bot.sources.kubernetes.pods import Unbound, user_of
from bot.sources.kubernetes.podspec import ClaimUse, Template, as_one_job, gpus_in, job_of

CONTROLLERS = ("Job", "ReplicaSet", "StatefulSet")  # whose refused pods we look for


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
    workloads: Sequence[Unadmitted],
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
    unbound = list(_unbound_pods(pods, known, workloads, settings))
    found = [*with_gangs(unbound, gangs, volcano_jobs, bound), *_refused_jobs(refusals, controllers)]
    sweeps = _sweeps(controllers.get("Job", {}), settings)
    found = [structs.replace(job, least_members=1) if _batch_job_of(job) in sweeps else job for job in found]
    found += filter(None, [_workload_job(workload, known) for workload in workloads])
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


def _workload_job(workload: Unadmitted, known: Claims) -> Job | None:
    members = [_with_claimed_gpus(job, uses, known) for job, uses in workload.pod_sets]
    if not any(member.gpus for member in members):
        return None
    job = as_one_job(members)
    least = sum(it.least_members or it.members for it in members) if job.least_members else None
    return structs.replace(job, least_members=least)


def _with_claimed_gpus(job: Job, uses: Sequence[ClaimUse], known: Claims) -> Job:
    claims = [known.claims.get(f"{job.team}/{name}") for use in uses if (name := use.resource_claim_name)]
    claims += [known.templates.get(f"{job.team}/{name}") for use in uses if (name := use.resource_claim_template_name)]
    job = with_claims(job, filter(None, claims), known.classes)
    if job.gpus or all(claims):
        return job
    # It asks for a device that we can't see. Better to show it than to lose it.
    return job.with_shape(structs.replace(job.shape, gpus=1)).with_unjudged(Unjudged("claims"))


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
    owner = owner_called("Deployment" if deployment else refused.kind, deployment or refused.name, settings)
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


def _refused_jobs(refusals: Iterable[Refusal], controllers: Mapping[str, Mapping[str, Controlled]]) -> Iterator[Job]:
    """Events outlive their cause by an hour, so the controller has the last word wherever we can see its kind."""
    latest = {(refusal.kind, refusal.key): refusal for refusal in refusals}
    for (kind, key), refusal in latest.items():
        job = controllers[kind].get(key, Controlled(None)).missing if kind in controllers else refusal.job
        if job:
            wait = Wait("quota", WaitReason("at_limit", "namespace", refusal.quota), "FailedCreate")
            yield structs.replace(job, wait=wait)


def _unbound_pods(
    pods: Iterable[Unbound], known: Claims, queued: Iterable[Unadmitted], settings: Kubernetes
) -> Iterator[Job]:
    in_kueue = {(workload.team, owner) for workload in queued for owner in workload.owners}
    for pod in pods:
        keys = [f"{pod.job.team}/{name}" for name in pod.claims]
        own_claims = [known.claims[key] for key in keys if key in known.claims]
        job = with_claims(pod.job, own_claims, known.classes)
        if not (job.gpus or job.owner) or (GATE in pod.gates and (job.team, job.name) in in_kueue):
            continue
        if any(claim.devices for claim in own_claims):  # it needs no further GPUs, only room beside those
            job = job.with_unjudged(Unjudged("claims", about="allocated"))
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
    if GATE in pod.gates:
        return "priority", NOT_ADMITTED
    if pod.gates:
        return "held", WaitReason("held", "gate", ", ".join(pod.gates))
    if pod.node:
        return "priority", WaitReason("waits_for", "preemption")
    if re.search(r"PersistentVolumeClaim|persistentvolumeclaim", pod.message):
        return "other", WaitReason("waits_for", "volume")
    return "resources", WaitReason("not_placed")
