"""Read a Pod into the little that we keep of it."""

import re
import sys
from collections.abc import Mapping

from msgspec import Struct, field, msgpack, structs

from bot.config import Kubernetes
from bot.model import Job, Member, Role, Wait, WaitReason
from bot.model.interning import interner
from bot.model.jobs import Cause
from bot.model.nodes import MemberStatus
from bot.model.statuses import Failure
from bot.model.text import clip
from bot.sources.kubernetes import gpu_tolerations, sharing
from bot.sources.kubernetes.evictions import eviction_of
from bot.sources.kubernetes.kueue_workloads import GATE, NOT_ADMITTED
from bot.sources.kubernetes.mounts import claim_names
from bot.sources.kubernetes.objects import amounts, epoch
from bot.sources.kubernetes.owners import owner_of, owner_with_roles, user_of
from bot.sources.kubernetes.pod_jobs import job_of, repels
from bot.sources.kubernetes.pod_requests import Requests, gpus_in, requested, shape_of, taken_by
from bot.sources.kubernetes.pod_status import PodStatus, ending_of, failure_of, last_crash
from bot.sources.kubernetes.podspec import Template

_PHASES: dict[str, MemberStatus] = {"Pending": "not started", "Unknown": "not reporting"}
_NOT_PLACED = WaitReason("not_placed")
_EXPORTER = re.compile(r"dcgm|(gpu|metrics|smi).*exporter|exporter.*gpu")
_interned = interner(256)  # the pods of one controller are listed together


class PodObject(Template):
    status: PodStatus = field(default_factory=PodStatus)


class Exporter(Member, frozen=True):
    """A pod whose own name or address may stand for its node in the GPU metrics."""

    names: tuple[str, ...] = ()


class EndedPod(Job, frozen=True):
    """A pod that has ended, or is being deleted."""

    uid: str = ""
    is_deleted: bool = False
    crash: Failure | None = None  # its last, where it was restarted


class GpuPod(Member, frozen=True):
    """A bound pod that has, or may have, GPUs."""

    real_name: str = ""  # which `hide_names` leaves alone
    container: str = ""
    card_groups: tuple[str, ...] = ()  # KAI's
    card_uses: tuple[sharing.CardUse, ...] = ()
    toleration: gpu_tolerations.Sign | None = None
    has_several_in_a_container: bool = False
    disrupted: EndedPod | None = None  # while it is being deleted


class Unbound(Struct, frozen=True, gc=False):
    """A pod that waits for GPUs, that helps a job which may, or that was promised room on a node."""

    job: Job  # with its wait, under the pod's real name
    claims: tuple[str, ...]
    node: str  # nominated


def read_pod(pod: PodObject, settings: Kubernetes) -> Member | Unbound | EndedPod | None:
    """A `Member` if it is bound, `Unbound` if it waits, and None if it doesn't concern us."""
    meta, spec, status = pod.metadata, pod.spec, pod.status
    if status.phase in ("Succeeded", "Failed"):
        return _ended(pod, settings)
    if not spec.containers:
        raise ValueError("it has no containers")
    if not spec.node_name:
        return None if meta.deletion_timestamp else _unbound(pod, settings)
    taken = taken_by(spec, settings, _resized(pod))
    gpus = taken.gpus
    card_groups = sharing.kai_groups(meta)
    may_have_gpus = gpus or spec.resource_claims or card_groups
    started = status.start_time or status.condition("PodScheduled").last_transition_time or meta.creation_timestamp
    owner = (owner_of if may_have_gpus else owner_with_roles)(meta, settings, spec.gang)
    is_ready = status.condition("Ready").status != "False"
    member = Member(
        node=sys.intern(spec.node_name),
        team=sys.intern(meta.namespace or "default"),
        name=settings.workload_name(meta.name),
        amounts=taken.amounts,
        priority=spec.priority,
        since=epoch(started),
        owner=owner,
        gone_by=epoch(meta.deletion_timestamp),
        status="terminating" if meta.deletion_timestamp else _PHASES.get(status.phase),
        repels=repels(meta, spec),
        packed_labels=_packed(meta.labels),
        eviction=eviction_of(pod, settings, owner, status.phase == "Pending", is_ready),
        volume_claims=claim_names(spec.volumes),
    )
    if not may_have_gpus:
        is_an_exporter = _EXPORTER.search(meta.name)
        return Exporter(**structs.asdict(member), names=(meta.name, status.pod_ip)) if is_an_exporter else member
    with_gpus = [it.name for it in spec.containers if gpus.keys() & it.resources.limits.keys()]
    working = with_gpus or [it.name for it in spec.containers]
    (resource, number), *other_gpus = sorted(gpus.items()) or [("", 0)]
    member = structs.replace(
        member,
        resource=sys.intern(resource),
        gpus=number,
        other_gpus=tuple(other_gpus),
        user=user_of(meta, settings),
        failure=failure_of(pod, status, working, settings),
        submitted=epoch(meta.creation_timestamp),
        ends=member.since + spec.active_deadline_seconds if member.since and spec.active_deadline_seconds else None,
    )
    return GpuPod(
        **structs.asdict(member),
        real_name=meta.name,
        container=sys.intern(working[0]),
        card_groups=card_groups,
        card_uses=sharing.card_uses(meta) if meta.annotations else (),
        toleration=gpu_tolerations.sign_in(spec, next(iter(gpus))) if gpus else None,
        has_several_in_a_container=taken.has_several_in_a_container,
        disrupted=_ended(pod, settings) if meta.deletion_timestamp else None,
    )


def _packed(labels: Mapping[str, str]) -> bytes:
    """`encode` allocates more than it fills, and a copy takes only what it needs."""
    return _interned(bytes(memoryview(msgpack.encode(labels))))


def _ended(pod: PodObject, settings: Kubernetes) -> EndedPod | None:
    meta, spec = pod.metadata, pod.spec
    try:
        wanted = requested(spec)
        limits = (("memory limit", requested(spec, limits=True).get("memory", 0)),)
    except ValueError:  # it holds nothing any more, so it is no gap in the counts
        return None
    gpus = sum(gpus_in(wanted, settings).values()) or len(spec.resource_claims) or len(sharing.kai_groups(meta))
    if not gpus and not owner_with_roles(meta, settings, spec.gang):  # a launcher's exit may end its job
        return None
    ending, last_words = ending_of(pod, pod.status, settings)
    team, name = meta.namespace or "default", settings.workload_name(meta.name)
    started = None if ending.how == "REFUSED" else epoch(pod.status.start_time)
    return EndedPod(
        roles=(Role(structs.replace(shape_of(wanted, settings), gpus=gpus, limits=limits)),),
        name=name,
        team=team,
        user=user_of(meta, settings),
        owner=owner_of(meta, settings, spec.gang),
        since=epoch(meta.creation_timestamp),
        seconds=spec.active_deadline_seconds,
        placed=(Member(spec.node_name, team, name, gpus=gpus, since=started),) if started else (),
        ending=ending,
        last_words=last_words,
        uid=meta.uid,
        is_deleted=meta.deletion_timestamp is not None,
        crash=last_crash(pod, pod.status, settings) if meta.deletion_timestamp else None,
    )


def _resized(pod: PodObject) -> dict[str, Requests]:
    """During an in-place resize a container holds the larger of what it has and what it asks for."""
    held = {}
    for status in pod.status.all_containers:
        if status.resources is None:
            continue
        known = [status.resources.requests, status.allocated_resources]
        if pod.status.condition("PodResizePending").reason != "Infeasible":
            known += [it.resources.requests for it in pod.spec.all_containers if it.name == status.name]
        sizes = [amounts(quantities) for quantities in known]
        held[status.name] = {name: max(size.get(name, 0) for size in sizes) for name in ("cpu", "memory")}
    return held


def _unbound(pod: PodObject, settings: Kubernetes) -> Unbound | None:
    meta, spec, status = pod.metadata, pod.spec, pod.status
    spec.runtime_class_name = ""  # the API server has added all that its class brings
    job = job_of(meta, spec, settings)
    is_a_helper = owner_with_roles(meta, settings, spec.gang) is not None
    if not (job.gpus or spec.resource_claims or status.nominated_node_name or is_a_helper):
        return None
    scheduled, gates = status.condition("PodScheduled"), [gate.name for gate in spec.scheduling_gates]
    message = clip(scheduled.message.partition("preemption:")[0].rstrip(" .,"), 400)
    cause, reason = _why_unbound(gates, status.nominated_node_name, message)
    code = "SchedulingGated" if gates else scheduled.reason or "Pending"
    job = structs.replace(
        job,
        name=meta.name,
        user=user_of(meta, settings),
        since=epoch(meta.creation_timestamp),
        already_admitted=True,
        wait=Wait(cause, reason, code, None if settings.hide_names else message or None),
    )
    uses = (*spec.resource_claims, *status.resource_claim_statuses)
    claims = dict.fromkeys(use.resource_claim_name for use in uses if use.resource_claim_name)
    return Unbound(job, tuple(claims), status.nominated_node_name)


def _why_unbound(gates: list[str], nominated_node: str, message: str) -> tuple[Cause, WaitReason]:
    if GATE in gates:
        return "priority", NOT_ADMITTED
    if gates:
        return "held", WaitReason("held", "gate", ", ".join(gates))
    if nominated_node:
        return "priority", WaitReason("waits_for", "preemption")
    if "persistentvolumeclaim" in message.lower():
        return "other", WaitReason("waits_for", "volume")
    return "resources", _NOT_PLACED
