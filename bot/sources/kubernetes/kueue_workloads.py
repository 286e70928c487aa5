"""Kueue's Workloads: the quota that each holds, or why it has not been admitted."""

import re
from collections import Counter
from typing import NamedTuple

from msgspec import field
from msgspec.structs import replace

from bot.config import Kubernetes
from bot.model import Job, Owner, Wait, WaitReason
from bot.model.cohorts import Slot
from bot.model.endings import Ending
from bot.model.jobs import Cause
from bot.model.queues import Admitted
from bot.model.text import clip
from bot.sources.kubernetes import objects
from bot.sources.kubernetes.objects import Metadata, Named, Object, Quantities, amounts, epoch
from bot.sources.kubernetes.owners import kind_behind, owner_called, user_of
from bot.sources.kubernetes.pod_jobs import job_of
from bot.sources.kubernetes.pod_requests import requested
from bot.sources.kubernetes.pod_status import said
from bot.sources.kubernetes.podspec import ClaimUse, Template

GATE = "kueue.x-k8s.io/admission"  # on a pod that it has not admitted
NOT_ADMITTED = WaitReason("not_admitted", "queue", by="Kueue")
AT_LIMIT, TOO_LARGE = WaitReason("at_limit", "queue", by="Kueue"), WaitReason("queue_refuses", "size", by="Kueue")
# The first pattern found in a Workload's reason and message decides.
_CAUSES: list[tuple[str, Cause, WaitReason]] = [
    # The message has a clause for each flavor, and one that is merely full outweighs one that is too small.
    ("WaitingForQuota|insufficient unused quota", "quota", AT_LIMIT),
    ("ExceedsMaxQuota|maximum capacity", "quota", TOO_LARGE),
    ("Queue .* doesn't exist|Misconfigured", "other", WaitReason("no_such_queue", "queue")),
    ("doesn't match ClusterQueue selector", "other", WaitReason("queue_refuses", "namespace")),
    ("unavailable in ClusterQueue", "other", WaitReason("queue_refuses", "resource")),
    ("is inactive|is stopped|Suspended", "held", WaitReason("stopped", "queue")),
    ("NoMatchingFlavor|untolerated taint|node affinity", "other", WaitReason("not_admitted", "flavor")),
    (
        "TopologyPlacementFailed|topology .* allows? to fit",
        "resources",
        WaitReason("waits_for", "topology"),
    ),
    ("TopologyAwareScheduling|the requested level", "other", WaitReason("not_admitted", "flavor")),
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
    priority: int = 0
    pod_sets: list[PodSet] = []


class Assignment(Object):
    flavors: dict[str, str] = {}  # by resource
    resource_usage: Quantities = {}


class Admission(Object):
    cluster_queue: str = ""
    pod_set_assignments: list[Assignment] = []


class WorkloadStatus(objects.Status):
    admission: Admission | None = None


class Workload(Named):
    spec: WorkloadSpec = field(default_factory=WorkloadSpec)
    status: WorkloadStatus = field(default_factory=WorkloadStatus)


class Evicted(NamedTuple):
    """Kueue took a job's quota back. It suspends the job, whose pods then show only that they were deleted."""

    job: tuple[str, str]  # its team and its name
    ending: Ending
    for_uid: str  # of the job that needed the room


class WorkloadRecord(NamedTuple):
    # While it waits for GPUs. Its pod sets become one job only once we know what their claims ask for.
    pod_sets: tuple[tuple[Job, list[ClaimUse]], ...] = ()  # each as the whole job, but with that one role
    owners: tuple[str, ...] = ()  # its job, or its pods, as namespace/name
    # Once it has quota, which is before it is admitted where its queue has checks.
    admitted: Admitted | None = None
    uncounted: tuple[str, ...] = ()  # what it asks for, and needed no quota for
    refused_for: tuple[str, ...] = ()  # what it asks for, and its queue has no quota for
    evicted: Evicted | None = None


def branch_name(cluster_queue: str) -> str:
    """A cohort may have the same name as a queue."""
    return f"queue {cluster_queue}"


def read_workload(workload: Workload, settings: Kubernetes) -> WorkloadRecord | None:
    record, condition = _record(workload, settings), workload.status.condition("Evicted")
    if record is None or condition.status != "True":
        return record
    how = {"Preempted": "PREEMPTED", "Deactivated": "CANCELLED"}.get(condition.reason, "EVICTED")
    if "MaximumExecutionTimeExceeded" in condition.reason:
        how = "TIMEOUT"
    reason = clip(f"WorkloadEvictedDueTo{condition.reason}", 60)  # as Kueue marks a bare pod
    ending = Ending(
        how, epoch(condition.last_transition_time), reason=reason, message=said(condition.message, settings)
    )
    preemptor = re.search(r"JobUID: ([\w-]+)", condition.message)
    job = workload.metadata.namespace, _owner(workload.metadata, settings).name
    return record._replace(evicted=Evicted(job, ending, preemptor[1] if preemptor else ""))


def _record(workload: Workload, settings: Kubernetes) -> WorkloadRecord | None:
    meta, status = workload.metadata, workload.status
    if status.condition("Finished").status == "True":
        return None
    record = _with_quota(workload, status.admission, settings) if status.admission else None
    if status.condition("Admitted").status == "True":
        return record
    pod_sets = tuple(
        (_job_of(pod_set, workload, settings), pod_set.template.spec.resource_claims)
        for pod_set in workload.spec.pod_sets
        if pod_set.count > 0
    )
    if not any(job.gpus or claims for job, claims in pod_sets):
        return record
    owners = tuple(f"{meta.namespace}/{owner.name}" for owner in meta.owner_references)
    refused_for = tuple(re.findall(r"resource (\S+) unavailable in", status.condition("QuotaReserved").message))
    return (record or WorkloadRecord())._replace(pod_sets=pod_sets, owners=owners, refused_for=refused_for)


def _with_quota(workload: Workload, admission: Admission, settings: Kubernetes) -> WorkloadRecord:
    meta, status = workload.metadata, workload.status
    usage: Counter[Slot] = Counter()
    for assignment in admission.pod_set_assignments:
        for resource, amount in amounts(assignment.resource_usage).items():
            usage[Slot(assignment.flavors.get(resource, ""), resource)] += amount
    admitted = Admitted(
        team=meta.namespace,
        name=_owner(meta, settings).name,
        uid=meta.uid,
        queue=branch_name(admission.cluster_queue),
        usage=dict(usage),
        priority=workload.spec.priority,
        submitted=epoch(meta.creation_timestamp) or 0,
        since=epoch(status.condition("QuotaReserved").last_transition_time) or 0,
        is_evicted=status.condition("Evicted").status == "True",
    )
    requests = [requested(pod_set.template.spec) for pod_set in workload.spec.pod_sets if pod_set.count]
    asked = {resource for wanted in requests for resource, amount in wanted.items() if amount}
    return WorkloadRecord(admitted=admitted, uncounted=tuple(sorted(asked - {slot.resource for slot in usage})))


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
    message = clip(reserved.message, 400) or None
    return Wait(cause, replace(reason, by="Kueue"), reserved.reason or "Pending", message, rank=workload.spec.priority)


def _cause(spec: WorkloadSpec, reserved: objects.Condition) -> tuple[Cause, WaitReason]:
    if not spec.active:
        return "held", WaitReason("held", "queue")
    if reserved.status == "True":
        return "other", WaitReason("waits_for", "checks")
    for pattern, cause, reason in _CAUSES:
        if re.search(pattern, f"{reserved.reason} {reserved.message}"):
            return cause, reason
    return "priority", NOT_ADMITTED
