"""GPU work that has not started: unbound pods, Kueue workloads, gangs, and pods that a quota refused."""

from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from typing import Any

from msgspec.structs import replace

from bot.config import Kubernetes
from bot.model import Job, Unjudged
from bot.sources.kubernetes import kinds
from bot.sources.kubernetes.claims import GpuClass, gpu_classes, with_claims
from bot.sources.kubernetes.gangs import with_gangs
from bot.sources.kubernetes.kueue_workloads import NOT_ADMITTED, WorkloadRecord
from bot.sources.kubernetes.pod_jobs import as_one_job
from bot.sources.kubernetes.pods import Unbound
from bot.sources.kubernetes.podspec import ClaimUse

Records = Mapping[str, Mapping[str, Any]]  # by kind, and then by namespace/name
Classes = Mapping[str, GpuClass]

# Besides pods, these tell who waits.
KINDS = (*(kind for kind in kinds.ALL if kind.topic == "queue"), kinds.CLAIMS, kinds.CLASSES, kinds.NAMESPACES)


def all_waiting(
    pods: Sequence[Unbound],
    bound: Mapping[tuple[str, str], int],
    records: Records,
    absent: Set[str],
    settings: Kubernetes,
) -> tuple[Job, ...]:
    """The oldest first. `bound` counts the pods of each job that have a node, by its team and its name."""
    classes = gpu_classes(records["DeviceClass"], settings)
    unbound = list(_unbound_pods(pods, records, classes, settings))
    gangs = [gang for kind in kinds.GANGS for gang in records[kind.name].values()]
    jobs = list(with_gangs(unbound, gangs, records[kinds.VOLCANO_JOBS.name].values(), bound))
    jobs += _refused_jobs(records, absent)
    sweeps = {batch.job for batch in records["Job"].values() if batch.sweep}
    jobs = [replace(job, least_members=1) if _batch_job_of(job) in sweeps else job for job in jobs]
    jobs += filter(None, [_workload_job(workload, records, classes) for workload in records["Workload"].values()])
    jobs = [_with_a_user(job, records) for job in jobs]
    return tuple(sorted(jobs, key=lambda job: (job.since or 0, job.team, job.name)))


def _unbound_pods(pods: Iterable[Unbound], records: Records, classes: Classes, settings: Kubernetes) -> Iterator[Job]:
    in_a_workload = {owner for workload in records["Workload"].values() for owner in workload.owners}
    for pod in pods:
        claims = list(filter(None, [records["ResourceClaim"].get(f"{pod.job.team}/{name}") for name in pod.claims]))
        job = with_claims(pod.job, claims, classes)
        its_workload_stands_for_it = job.wait and job.wait.reason == NOT_ADMITTED and job.label in in_a_workload
        if its_workload_stands_for_it or not (job.gpus or job.owner):
            continue
        if any(claim.devices for claim in claims):  # it needs no further GPUs, only room beside those
            job = job.with_unjudged(Unjudged("claims", about="allocated"))
        priority = job.priority + bool(pod.node)  # so that its own nomination is no obstacle
        yield replace(job, name=settings.workload_name(job.name), priority=priority)


def _refused_jobs(records: Records, absent: Set[str]) -> Iterator[Job]:
    """Events outlive their cause by an hour, so the controller has the last word wherever we can see its kind."""
    latest = {(refusal.kind, refusal.key): refusal for refusal in records["Event"].values()}
    for (kind, key), refusal in latest.items():
        controller = records[kind].get(key)
        job = refusal.job if kind in absent else controller and controller.missing
        if job:
            yield replace(job, wait=refusal.wait)


def _batch_job_of(part: Job) -> tuple[str | None, str] | None:
    return (part.team, part.owner.name) if part.owner and part.owner.kind == "Job" else None


def _workload_job(workload: WorkloadRecord, records: Records, classes: Classes) -> Job | None:
    members = [_with_claimed_gpus(job, uses, records, classes) for job, uses in workload.pod_sets]
    if not any(member.gpus for member in members):
        return None
    job = as_one_job(members)
    least = sum(it.least_members or it.members for it in members) if job.least_members else None
    return replace(job, least_members=least)


def _with_claimed_gpus(job: Job, uses: Sequence[ClaimUse], records: Records, classes: Classes) -> Job:
    named = [("ResourceClaim", use.resource_claim_name) for use in uses]
    named += [("ResourceClaimTemplate", use.resource_claim_template_name) for use in uses]
    claims = [records[kind].get(f"{job.team}/{name}") for kind, name in named if name]
    job = with_claims(job, filter(None, claims), classes)
    if job.gpus or all(claims):
        return job
    # It asks for a device that we can't see. Better to show it than to lose it.
    return job.with_shape(replace(job.shape, gpus=1)).with_unjudged(Unjudged("claims"))


def _with_a_user(job: Job, records: Records) -> Job:
    """A job that names no user is taken for that of its namespace's owner."""
    namespace = None if job.user else records["Namespace"].get(job.team or "")
    return replace(job, user=namespace.owner) if namespace and namespace.owner else job
