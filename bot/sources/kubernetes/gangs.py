"""The pod groups of Volcano, KAI and coscheduling, and their own reasons for waiting."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec import field
from msgspec.structs import replace

from bot.config import Kubernetes
from bot.model import Job, Role, Unjudged, Wait, WaitReason
from bot.model.queues import LET_IN, OUTSIDE
from bot.model.text import clip
from bot.sources.kubernetes import objects
from bot.sources.kubernetes.objects import Json, Named, Object, Quantities, amounts, at, epoch
from bot.sources.kubernetes.owners import owner_called, owner_of
from bot.sources.kubernetes.pod_jobs import as_one_job, job_of
from bot.sources.kubernetes.pod_requests import shape_of
from bot.sources.kubernetes.podspec import pod_of
from bot.sources.kubernetes.workload_kinds import least_pods, parts_of

_OVER = ("Completed", "Finished", "Failed", "Succeeded", "Aborted", "Terminated")
_NOT_ADMITTED = Wait("priority", WaitReason("not_admitted", "gang"), "Pending")


class MinCount(Object):
    min_count: int = 1


class GangPolicy(Object):
    gang: MinCount = field(default_factory=MinCount)


class GroupSpec(Object):
    min_member: int = 0
    min_resources: Quantities = {}
    queue: str = ""
    priority_class_name: str = ""
    preemptibility: str = ""  # KAI's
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
    wait: Wait | None  # where its scheduler has said why
    job: Job | None  # as far as the group alone tells, while it has no pods
    spec: GroupSpec
    phase: str


def read_gang(group: PodGroup, settings: Kubernetes) -> Gang | None:
    meta, spec, status = group.metadata, group.spec, group.status
    if status.phase in _OVER:
        return None
    job = _job_without_pods(group, settings) if status.phase in ("", "Pending", "Inqueue") else None
    return Gang(meta.namespace, meta.name, _wait(status), job, spec, status.phase)


def _wait(status: GroupStatus) -> Wait | None:
    last = status.scheduling_conditions[-1] if status.scheduling_conditions else None
    reasons = [*(last.reasons or [last])] if last else []
    reasons += [it for it in status.conditions if it.type == "Unschedulable" and it.status == "True"]
    said = reasons[0] if reasons else objects.Condition()
    message = clip(said.message, 400) or None
    if said.reason in ("OverLimit", "NonPreemptibleOverQuota") or "quota insufficient" in said.message:
        return Wait("quota", WaitReason("at_limit", "gang"), said.reason, message)
    if said.reason == "QueueDoesNotExist":
        return Wait("other", WaitReason("no_such_queue"), said.reason, message)
    if status.phase == "Pending" and not reasons:
        return _NOT_ADMITTED
    return Wait("resources", WaitReason("not_placed", "gang"), said.reason, message) if reasons else None


def _job_without_pods(group: PodGroup, settings: Kubernetes) -> Job | None:
    meta, wanted = group.metadata, amounts(group.spec.min_resources)
    in_all = shape_of(wanted, settings)
    if not in_all.gpus:
        return None
    owner = owner_of(meta, settings) or owner_called("PodGroup", meta.name, settings)
    members = group.spec.least_members
    shape = replace(in_all, gpus=math.ceil(in_all.gpus / members), other_gpus=()).asking(cpu=0, memory=0)
    return Job(
        roles=(Role(shape, members),),
        name=owner.name,
        team=meta.namespace,
        since=epoch(meta.creation_timestamp),
        total_gpus=in_all.gpus,
        owner=owner,
        traits=(("gang-queue", f"volcano/{group.spec.queue}"),) if group.spec.queue else (),
        unjudged=(Unjudged("rest_of_spec"),),
    )


class VolcanoJob(Named):
    spec: Json = {}
    status: Json = {}


def read_volcano_job(item: VolcanoJob, settings: Kubernetes) -> Job | None:
    """A Volcano Job gets no pods until its queue admits it, so until then only it says what it asks for."""
    meta = item.metadata
    if at(item.status, "state").get("phase", "") not in ("", "Pending"):
        return None
    members = []
    as_in_a_file = {"kind": "VolcanoJob", "metadata": {"name": meta.name}, "spec": item.spec}
    for part in parts_of(as_in_a_file):
        pod = pod_of(part, meta.namespace)
        job = job_of(pod.metadata, pod.spec, settings)
        role = replace(job.roles[0], name=part.role, members=part.pods, least_members=part.least)
        members.append(replace(job, roles=(role,)))
    if not any(member.gpus for member in members):
        return None
    owner = owner_called("VolcanoJob", meta.name, settings)
    since, least = epoch(meta.creation_timestamp), least_pods(as_in_a_file, is_in_kueue=False)
    return replace(as_one_job(members), name=owner.name, owner=owner, since=since, least_members=least)


def with_gangs(
    pods: Sequence[Job], gangs: Iterable[Gang], volcano_jobs: Iterable[Job], running: Mapping[tuple[str, str], int]
) -> Iterator[Job]:
    """The waiting pods with what their groups add, and the gangs that have no pods yet.

    `running` counts the bound pods of each job, by team and name.
    """
    by_name = {(gang.team, gang.name): gang for gang in gangs}
    waiting = Counter(map(_job_key, pods))
    gpus_before: Counter[tuple[str, str]] = Counter()  # in the pods so far, for each gang that has any
    for pod in pods:
        key = pod.team or "", dict(pod.traits).get("gang", "")
        if gang := by_name.get(key):
            pod = _in_its_gang(pod, gang, waiting[_job_key(pod)] + running.get(_job_key(pod), 0))
            pod = _in_its_queue(pod, gang, gpus_before[key])
            gpus_before[key] += pod.gpus
        yield pod

    groups = {_job_key(gang.job): gang for key, gang in by_name.items() if gang.job and key not in gpus_before}
    podless = {key: gang.job for key, gang in groups.items() if gang.job}
    podless |= {_job_key(job): job for job in volcano_jobs}  # which says more than its group does
    for key, job in podless.items():
        if key in waiting or key in running:
            continue
        if gang := groups.get(key):
            yield _in_its_queue(replace(job, wait=gang.wait or _NOT_ADMITTED), gang)
        else:
            yield replace(job, wait=_NOT_ADMITTED).with_trait(*OUTSIDE)


def _job_key(job: Job) -> tuple[str, str]:
    return job.team or "", job.owner.name if job.owner else job.name


def _in_its_queue(part: Job, gang: Gang, gpus_before: int = 0) -> Job:
    """With the queue that its group names. Once Volcano has let a group in, it sets aside its `minResources`."""
    scheduler = dict(part.traits).get("gang-queue", "").partition("/")[0]
    spec = gang.spec
    traits = {"gang-queue": f"{scheduler}/{spec.queue}"} if scheduler and spec.queue else {}
    if scheduler == "kai":
        traits |= {"gang-priority": spec.priority_class_name, "preemptibility": spec.preemptibility}
    elif scheduler and gang.job and gpus_before < gang.job.gpus:
        traits |= dict([LET_IN if gang.phase == "Inqueue" else OUTSIDE])
    for trait, value in traits.items():
        part = part.with_trait(trait, value) if value else part
    return part


def _in_its_gang(pod: Job, gang: Gang, pods_seen: int) -> Job:
    pod = replace(pod, unjudged=tuple(doubt for doubt in pod.unjudged if doubt.code != "unseen_pods"))
    least = gang.spec.least_members
    if pods_seen < least:
        pod = pod.with_unjudged(Unjudged("unseen_pods"))
    is_a_plain_job = pod.owner is None or pod.owner.kind == "Job"  # whose group is made for it, with a minimum of 1
    if least < pods_seen and not is_a_plain_job:
        pod = replace(pod, least_members=least)
    lacks_only_room = pod.wait is not None and pod.wait.cause == "resources"
    return replace(pod, wait=gang.wait) if gang.wait and lacks_only_room else pod
