"""The pod groups and queues of Volcano, KAI and coscheduling: their hard caps and their own reasons, no fair shares."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from msgspec import field
from msgspec.structs import replace

from bot.config import Kubernetes
from bot.model import Job, Quota, Requirement, Role, Shape, Unjudged, Wait, WaitReason
from bot.model.queues import Queue
from bot.model.text import clip
from bot.sources.kubernetes import objects, vendors
from bot.sources.kubernetes.objects import Named, Object, Quantities, amounts, convert, epoch
from bot.sources.kubernetes.owners import owner_called, owner_of
from bot.sources.kubernetes.podspec import Template, as_one_job, gpus_in, job_of
from bot.sources.kubernetes.workload_kinds import parts_of

_OVER = ("Completed", "Finished", "Failed", "Succeeded", "Aborted", "Terminated")


class MinCount(Object):
    min_count: int = 1


class GangPolicy(Object):
    gang: MinCount = field(default_factory=MinCount)


class GroupSpec(Object):
    min_member: int = 0
    min_resources: Quantities = {}
    queue: str = ""
    scheduling_policy: GangPolicy = field(default_factory=GangPolicy)

    @property
    def least_members(self) -> int:
        return self.min_member or self.scheduling_policy.gang.min_count


class SchedulingCondition(objects.Condition):
    reasons: list[objects.Condition] = []


class GroupStatus(objects.Status):
    phase: str = ""
    scheduling_conditions: list[SchedulingCondition] = []  # KAI's


class PodGroup(Named):
    spec: GroupSpec = field(default_factory=GroupSpec)
    status: GroupStatus = field(default_factory=GroupStatus)


class Gang(NamedTuple):
    team: str
    name: str
    members: int  # at the least
    wait: Wait | None  # where its scheduler has said why
    job: Job | None  # as far as the group alone tells, while it has no pods


def read_gang(group: PodGroup, settings: Kubernetes) -> Gang | None:
    meta, spec, status = group.metadata, group.spec, group.status
    if status.phase in _OVER:
        return None
    members = spec.least_members
    job = _job_without_pods(group, members, settings) if status.phase in ("", "Pending", "Inqueue") else None
    return Gang(meta.namespace, meta.name, members, _wait(status), job)


def _wait(status: GroupStatus) -> Wait | None:
    last = status.scheduling_conditions[-1] if status.scheduling_conditions else None
    reasons = [*(last.reasons or [last])] if last else []
    reasons += [it for it in status.conditions if it.type == "Unschedulable" and it.status == "True"]
    said = reasons[0] if reasons else objects.Condition()
    message = clip(said.message, 400) or None
    if said.reason in ("OverLimit", "NonPreemptibleOverQuota") or "quota insufficient" in said.message:
        return Wait("quota", WaitReason("gang_over_limit"), said.reason, message)
    if said.reason == "QueueDoesNotExist":
        return Wait("other", WaitReason("gang_no_queue"), said.reason, message)
    if status.phase == "Pending" and not reasons:
        return Wait("priority", WaitReason("gang_queued"), status.phase)
    return Wait("resources", WaitReason("gang_not_placed"), said.reason, message) if reasons else None


def _job_without_pods(group: PodGroup, members: int, settings: Kubernetes) -> Job | None:
    meta, wanted = group.metadata, amounts(group.spec.min_resources)
    resource, gpus = next(iter(gpus_in(wanted, settings).items()), ("", 0))
    if not gpus:
        return None
    owner = owner_of(meta, settings) or owner_called("PodGroup", meta.name, settings)
    shape = Shape(math.ceil(gpus / members), resource=resource, cpu_milli=0, memory_bytes=0)
    return Job(
        roles=(Role(shape, members),),
        name=owner.name,
        team=meta.namespace,
        since=epoch(meta.creation_timestamp),
        total_gpus=gpus,
        owner=owner,
        traits=(("gang-queue", f"volcano/{group.spec.queue}"),) if group.spec.queue else (),
        unjudged=(Unjudged("rest_of_spec"),),
    )


class JobState(Object):
    phase: str = ""


class VolcanoStatus(Object):
    state: JobState = field(default_factory=JobState)


class VolcanoJob(Named):
    spec: dict[str, Any] = {}
    status: VolcanoStatus = field(default_factory=VolcanoStatus)


def read_volcano_job(item: VolcanoJob, settings: Kubernetes) -> Job | None:
    """It gets no pods until its queue admits it, so until then only this says what it asks for."""
    meta = item.metadata
    if item.status.state.phase not in ("", "Pending"):
        return None
    members = []
    for part in parts_of({"metadata": {"name": meta.name}, "spec": item.spec}, "VolcanoJob", {}):
        pod = convert(part.template, Template)
        pod.metadata.namespace, pod.metadata.labels = meta.namespace, {**part.labels, **pod.metadata.labels}
        job = job_of(pod.metadata, pod.spec, settings)
        members.append(replace(job, roles=(replace(job.roles[0], name=part.role, members=part.count_),)))
    if not any(member.gpus for member in members):
        return None
    owner = owner_called("VolcanoJob", meta.name, settings)
    return replace(as_one_job(members), name=owner.name, owner=owner, since=epoch(meta.creation_timestamp))


def with_gangs(
    pods: Sequence[Job], gangs: Iterable[Gang], volcano_jobs: Iterable[Job], running: Mapping[tuple[str, str], int]
) -> Iterator[Job]:
    """The waiting pods with what their groups add, and the gangs that have no pods yet.

    `running` counts the bound pods of each job, by team and name.
    """
    by_name = {(gang.team, gang.name): gang for gang in gangs}
    waiting: dict[tuple[str, str], int] = defaultdict(int)
    for pod in pods:
        waiting[_job_key(pod)] += 1
    for pod in pods:
        name = dict(pod.traits).get("gang")
        pods_seen = waiting[_job_key(pod)] + running.get(_job_key(pod), 0)
        yield _in_its_gang(pod, by_name.get((pod.team or "", name)), pods_seen) if name else pod

    with_pods = {(pod.team, dict(pod.traits).get("gang")) for pod in pods}
    without_pods = [gang for gang in by_name.values() if (gang.team, gang.name) not in with_pods]
    podless = {_job_key(gang.job): (gang.job, gang.wait) for gang in without_pods if gang.job}
    for job in volcano_jobs:
        _, wait = podless.get(_job_key(job), (job, None))
        podless[_job_key(job)] = job, wait
    for key, (job, wait) in podless.items():
        if key not in waiting and key not in running:
            yield replace(job, wait=wait or Wait("priority", WaitReason("gang_queued"), "Pending"))


def _job_key(job: Job) -> tuple[str, str]:
    return job.team or "", job.owner.name if job.owner else job.name


def _in_its_gang(pod: Job, gang: Gang | None, pods_seen: int) -> Job:
    if gang is None:
        return pod
    pod = replace(pod, unjudged=tuple(doubt for doubt in pod.unjudged if doubt.code != "unseen_pods"))
    if pods_seen < gang.members:
        pod = pod.with_unjudged(Unjudged("unseen_pods"))
    lacks_only_room = pod.wait is not None and pod.wait.cause == "resources"
    return replace(pod, wait=gang.wait) if gang.wait and lacks_only_room else pod


class KaiShare(Object):
    limit: float = 0  # -1 is none


class KaiResources(Object):
    gpu: KaiShare | None = None


class GangQueueSpec(Object):
    capability: Quantities = {}  # Volcano's
    resources: KaiResources | None = None  # KAI's
    parent: str = ""
    parent_queue: str = ""


class GangQueueStatus(Object):
    state: str = "Open"
    allocated: Quantities = {}


class GangQueueObject(Named):
    spec: GangQueueSpec = field(default_factory=GangQueueSpec)
    status: GangQueueStatus = field(default_factory=GangQueueStatus)


class GangQueue(NamedTuple):
    name: str
    parent: str
    is_open: bool
    caps: Mapping[str, int]
    used: Mapping[str, int]


def read_volcano_queue(queue: GangQueueObject, settings: Kubernetes) -> GangQueue:
    caps = amounts(queue.spec.capability)
    caps = {name: cap for name, cap in caps.items() if name in ("cpu", "memory") or vendors.kind_of(name, settings)}
    is_open = queue.status.state == "Open"
    return GangQueue(queue.metadata.name, queue.spec.parent, is_open, caps, amounts(queue.status.allocated))


def read_kai_queue(queue: GangQueueObject, settings: Kubernetes) -> GangQueue:
    share = (queue.spec.resources and queue.spec.resources.gpu) or KaiShare()
    caps = {} if share.limit < 0 else {vendors.NVIDIA: int(share.limit)}
    return GangQueue(queue.metadata.name, queue.spec.parent_queue, True, caps, amounts(queue.status.allocated))


def gang_quotas(scheduler: str, queues: Mapping[str, GangQueue]) -> Iterator[Quota]:
    """A queue's cap holds for the queues under it too."""
    under = defaultdict(list)
    for name in sorted(queues):
        for ancestor in _lineage(name, queues):
            under[ancestor].append(f"{scheduler.lower()}/{name}")
    for name, queue in sorted(queues.items()):
        scope = (Requirement("gang-queue", "In", tuple(under[name])),)
        for resource, cap in (queue.caps or ({} if queue.is_open else {"pods": 0})).items():
            used = {"": queue.used.get(resource, 0)}
            title = f"{scheduler} queue {name}"
            yield Quota(title, resource, cap, scope, used=used, all_at_once=True, stopped=not queue.is_open)


def gang_queues(scheduler: str, queues: Mapping[str, GangQueue]) -> dict[str, Queue]:
    """KAI also keeps some priorities within a queue's guarantee, which we don't weigh."""
    return {f"{scheduler.lower()}/{name}": Queue(is_judged=scheduler != "KAI") for name in queues}


def _lineage(name: str, queues: Mapping[str, GangQueue]) -> list[str]:
    lineage = []
    while name in queues and name not in lineage:
        lineage.append(name)
        name = queues[name].parent
    return lineage
