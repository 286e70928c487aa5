"""Kueue's Workloads: the jobs that it has not admitted, and why not."""

import re
from typing import NamedTuple

from msgspec import field
from msgspec.structs import replace

from bot.config import Kubernetes
from bot.model import Job, Owner, Wait, WaitReason
from bot.model.jobs import Cause
from bot.model.text import clip
from bot.sources.kubernetes import objects
from bot.sources.kubernetes.objects import Metadata, Named, Object, epoch
from bot.sources.kubernetes.owners import kind_behind, owner_called, user_of
from bot.sources.kubernetes.podspec import ClaimUse, Template, job_of

GATE = "kueue.x-k8s.io/admission"  # on a pod that it has not admitted
NOT_ADMITTED = WaitReason("not_admitted", "queue", by="Kueue")
# The first pattern found in a Workload's reason and message decides.
_CAUSES: list[tuple[str, Cause, WaitReason]] = [
    # The message has a clause for each flavor, and one that is merely full outweighs one that is too small.
    ("WaitingForQuota|insufficient unused quota", "quota", WaitReason("at_limit", "queue")),
    ("ExceedsMaxQuota|maximum capacity", "quota", WaitReason("queue_refuses", "size")),
    ("Queue .* doesn't exist|Misconfigured", "other", WaitReason("no_such_queue", "queue")),
    ("doesn't match ClusterQueue selector", "other", WaitReason("queue_refuses", "namespace")),
    ("unavailable in ClusterQueue", "other", WaitReason("queue_refuses", "resource")),
    ("is inactive|is stopped|Suspended", "held", WaitReason("stopped", "queue")),
    ("NoMatchingFlavor|untolerated taint|node affinity", "other", WaitReason("not_admitted", "flavor")),
    ("TopologyPlacementFailed", "resources", WaitReason("waits_for", "topology")),
    ("WaitingForPreemptedWorkloads", "priority", WaitReason("waits_for", "preemption")),
    ("WaitingForPodsReady", "priority", WaitReason("behind_others", "queue")),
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


class Unadmitted(NamedTuple):
    """A Workload that waits. Its pod sets become one job only once we know what their claims ask for."""

    pod_sets: tuple[tuple[Job, list[ClaimUse]], ...]  # each as the whole job, but with that one role
    owners: tuple[str, ...]  # its job, or its pods, as namespace/name


def read_workload(workload: Workload, settings: Kubernetes) -> Unadmitted | None:
    meta, status = workload.metadata, workload.status
    if "True" in (status.condition("Admitted").status, status.condition("Finished").status):
        return None
    pod_sets = tuple(
        (_job_of(pod_set, workload, settings), pod_set.template.spec.resource_claims)
        for pod_set in workload.spec.pod_sets
        if pod_set.count > 0
    )
    if not any(job.gpus or claims for job, claims in pod_sets):
        return None
    return Unadmitted(pod_sets, tuple(f"{meta.namespace}/{owner.name}" for owner in meta.owner_references))


def _job_of(pod_set: PodSet, workload: Workload, settings: Kubernetes) -> Job:
    meta, pod = workload.metadata, pod_set.template
    pod.metadata.namespace = meta.namespace
    job = job_of(pod.metadata, pod.spec, settings).with_trait("queue", f"{meta.namespace}/{workload.spec.queue_name}")
    same = pod_set.topology_request.required or job.roles[0].same
    owner = _owner(meta, settings)
    return replace(
        job,
        roles=(replace(job.roles[0], members=pod_set.count, name=pod_set.name, same=same),),
        name=owner.name,
        team=meta.namespace,
        user=user_of(pod.metadata, settings),
        owner=owner,
        since=epoch(meta.creation_timestamp),
        least_members=pod_set.min_count,
        unjudged=tuple(doubt for doubt in job.unjudged if doubt.code != "unseen_pods"),  # its pod sets have them all
        wait=_wait(workload),
    )


def _owner(meta: Metadata, settings: Kubernetes) -> Owner:
    references = meta.owner_references
    if len(references) == 1:
        return owner_called(kind_behind(references[0]).name or "Workload", references[0].name, settings)
    return owner_called("PodGroup" if references else "Workload", meta.name, settings)


def _wait(workload: Workload) -> Wait:
    reserved = workload.status.condition("QuotaReserved")
    cause, reason = _cause(workload.spec, reserved)
    return Wait(cause, replace(reason, by="Kueue"), reserved.reason or "Pending", clip(reserved.message, 400) or None)


def _cause(spec: WorkloadSpec, reserved: objects.Condition) -> tuple[Cause, WaitReason]:
    if not spec.active:
        return "held", WaitReason("held", "queue")
    if reserved.status == "True":
        return "other", WaitReason("waits_for", "checks")
    for pattern, cause, reason in _CAUSES:
        if re.search(pattern, f"{reserved.reason} {reserved.message}"):
            return cause, reason
    return "priority", NOT_ADMITTED
