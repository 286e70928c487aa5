"""Read a Pod into the little that we keep of it."""

import re
import sys

from msgspec import Raw, Struct, field, msgpack, structs

from bot.config import Kubernetes
from bot.model import Job, Member, Role, Shape
from bot.model.amounts import member_amounts
from bot.model.jobs import Ending
from bot.model.nodes import MemberStatus
from bot.model.statuses import Failure
from bot.model.text import clip
from bot.sources.kubernetes import gpu_tolerations, objects, sharing
from bot.sources.kubernetes.endings import EndedPod
from bot.sources.kubernetes.evictions import eviction_of
from bot.sources.kubernetes.objects import Metadata, Object, Quantities, amounts, epoch
from bot.sources.kubernetes.owners import owner_of, owner_with_roles
from bot.sources.kubernetes.podspec import (
    ClaimUse,
    Requests,
    Resources,
    Template,
    gpus_in,
    job_of,
    most_in_a_container,
    repels,
    requested,
)

USER_KEYS = ("hub.jupyter.org/username", "opendatahub.io/username", "notebooks.kubeflow.org/creator")
_PHASES: dict[str, MemberStatus] = {"Pending": "not started", "Unknown": "not reporting"}
_STARTING = ("", "ContainerCreating", "PodInitializing")
_IMAGE_ERRORS = ("ImagePullBackOff", "ErrImagePull", "ErrImageNeverPull", "InvalidImageName")
_DISRUPTIONS = {"PreemptionByScheduler": "PREEMPTED", "DeletionByPodGC": "NODE_FAIL"}
_POD_REASONS = {
    "Evicted": "EVICTED",
    "Preempting": "PREEMPTED",
    "DeadlineExceeded": "TIMEOUT",
    **dict.fromkeys(("NodeLost", "Shutdown", "Terminated"), "NODE_FAIL"),  # the last two, as it shuts down
}
_GPU_START_ERROR = re.compile(r"nvidia-container-cli: (?:device|detection|initialization) error.*")
_EXPORTER = re.compile(r"dcgm|(gpu|metrics|smi).*exporter|exporter.*gpu")


class StateDetail(Object):
    reason: str = ""
    message: str = ""
    exit_code: int = 0
    finished_at: str | None = None


class ContainerState(Object):
    waiting: StateDetail | None = None
    terminated: StateDetail | None = None


class ContainerStatus(Object):
    name: str = ""
    state: Raw = Raw(b"{}")  # like the next, decoded only for the few pods that have GPUs
    last_state: Raw = Raw(b"{}")
    restart_count: int = 0
    resources: Resources | None = None
    allocated_resources: Quantities = {}


class PodStatus(objects.Status):
    phase: str = ""
    reason: str = ""
    message: str = ""
    start_time: str | None = None
    nominated_node_name: str = ""
    pod_ip: str = field(default="", name="podIP")
    container_statuses: list[ContainerStatus] = []
    init_container_statuses: list[ContainerStatus] = []
    resource_claim_statuses: list[ClaimUse] = []


class PodObject(Template):
    status: PodStatus = field(default_factory=PodStatus)


class Exporter(Member, frozen=True):
    """A pod whose own name or address may stand for its node in the GPU metrics."""

    names: tuple[str, ...] = ()


class GpuPod(Member, frozen=True):
    """A bound pod that has, or may have, GPUs."""

    real_name: str = ""  # which `hide_names` leaves alone
    container: str = ""
    card_groups: tuple[str, ...] = ()  # KAI's
    card_uses: tuple[sharing.CardUse, ...] = ()
    toleration: gpu_tolerations.Sign | None = None
    has_several_in_a_container: bool = False
    disrupted: Job | None = None  # with its ending, while it is being preempted or evicted


class Unbound(Struct, frozen=True, gc=False):
    """A pod that waits for GPUs, that helps a job which may, or that was promised room on a node."""

    job: Job  # under the pod's real name
    claims: tuple[str, ...]
    reason: str
    message: str
    gates: tuple[str, ...]
    node: str  # nominated


def read_pod(pod: PodObject, settings: Kubernetes) -> Member | Unbound | EndedPod | None:
    meta, spec, status = pod.metadata, pod.spec, pod.status
    if status.phase in ("Succeeded", "Failed"):
        return EndedPod(job) if (job := _ended(pod, settings)) else None
    if not spec.containers:
        raise ValueError("it has no containers")
    if not spec.node_name:
        return None if meta.deletion_timestamp else _unbound(pod, settings)
    wanted = requested(spec, _resized(pod))
    gpus = gpus_in(wanted, settings)
    card_groups = sharing.kai_groups(meta)
    may_have_gpus = gpus or spec.resource_claims or card_groups
    started = status.start_time or status.condition("PodScheduled").last_transition_time or meta.creation_timestamp
    owner = (owner_of if may_have_gpus else owner_with_roles)(meta, settings, spec.gang)
    is_ready = status.condition("Ready").status != "False"
    member = Member(
        node=sys.intern(spec.node_name),
        team=sys.intern(meta.namespace or "default"),
        name=settings.workload_name(meta.name),
        amounts=member_amounts(wanted.get("cpu", 0), wanted.get("memory", 0)),
        priority=spec.priority,
        since=epoch(started),
        owner=owner,
        status="terminating" if meta.deletion_timestamp else _PHASES.get(status.phase),
        repels=repels(meta, spec),
        packed_labels=msgpack.encode(meta.labels),
        eviction=eviction_of(pod, settings, owner, status.phase == "Pending", is_ready),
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
        failure=_failure(pod, working),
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
        has_several_in_a_container=any(
            total > 1 and most_in_a_container(spec, name) > 1 for name, total in gpus.items()
        ),
        disrupted=_ended(pod, settings) if meta.deletion_timestamp and _disruption(status) else None,
    )


def _ended(pod: PodObject, settings: Kubernetes) -> Job | None:
    meta, spec = pod.metadata, pod.spec
    try:
        gpus = sum(gpus_in(requested(spec), settings).values()) or len(spec.resource_claims)
    except ValueError:  # it holds nothing any more, so it is no gap in the counts
        return None
    if not gpus:
        return None
    return Job(
        roles=(Role(Shape(gpus)),),
        name=settings.workload_name(meta.name),
        team=meta.namespace or "default",
        user=user_of(meta, settings),
        owner=owner_of(meta, settings, spec.gang),
        since=epoch(meta.creation_timestamp),
        ending=_ending(pod, settings),
    )


def _ending(pod: PodObject, settings: Kubernetes) -> Ending:
    status, node = pod.status, pod.spec.node_name
    states = [_container_state(it.state) for it in (*status.init_container_statuses, *status.container_statuses)]
    exits = [state.terminated for state in states if state.terminated]
    times = [it.finished_at for it in exits] + [it.last_transition_time for it in status.conditions if not exits]
    at = max(filter(None, map(epoch, times)), default=None)
    if status.phase == "Succeeded":
        return Ending("COMPLETED", at, exit_code=0, nodes=node)

    # The kubelet makes up an exit code for a container that it never started, or has lost sight of.
    exit_codes = [it.exit_code for it in exits if it.reason != "ContainerStatusUnknown"]
    exit_code = next(filter(None, exit_codes), None)
    message = "" if settings.hide_names else clip(status.message, 300)
    how = _disruption(status) or _POD_REASONS.get(status.reason)
    if how is None and status.reason and not exit_codes:
        at = at or epoch(status.start_time or pod.metadata.creation_timestamp)
        return Ending("REFUSED", at, nodes=node, reason=clip(status.reason, 60), message=message)
    for failed_start in (it for it in exits if it.reason == "StartError"):
        if gpu_error := _GPU_START_ERROR.search(failed_start.message):  # the rest of it may quote the command
            return Ending("REFUSED", at, nodes=node, reason=failed_start.reason, message=clip(gpu_error[0], 300))
    if how is None and any(it.reason == "OOMKilled" for it in exits):
        how = "OUT_OF_MEMORY"
    return Ending(how or "FAILED", at, exit_code, nodes=node, reason=clip(status.reason, 60), message=message)


def _disruption(status: PodStatus) -> str | None:
    target = status.condition("DisruptionTarget")
    return _DISRUPTIONS.get(target.reason, "EVICTED") if target.status == "True" else None


def _failure(pod: PodObject, working: list[str]) -> Failure | None:
    """Of the containers that do its work, or that must finish before those start. A sidecar's is no matter."""
    vital = {*working, *(it.name for it in pod.spec.init_containers if it.restart_policy != "Always")}
    for container in (*pod.status.init_container_statuses, *pod.status.container_statuses):
        if container.name not in vital:
            continue
        state = _container_state(container.state)
        waits_for = state.waiting.reason if state.waiting else ""
        has_just_crashed = state.terminated is not None and state.terminated.exit_code != 0
        if waits_for == "CrashLoopBackOff" or (has_just_crashed and container.restart_count):
            last = state.terminated or _container_state(container.last_state).terminated
            return Failure("crash_loop", "CrashLoopBackOff", last.reason if last else "", container.restart_count)
        if waits_for not in _STARTING:
            return Failure("image" if waits_for in _IMAGE_ERRORS else "cannot_start", clip(waits_for, 60))
    return None


def _container_state(raw: Raw) -> ContainerState:
    return objects.decode(raw, ContainerState)


def user_of(meta: Metadata, settings: Kubernetes) -> str | None:
    # JupyterHub and OpenShift AI escape the name in their labels, so only annotations count for them.
    for key in (*settings.user_keys, *USER_KEYS, "user"):
        if user := meta.annotations.get(key) or (key not in USER_KEYS and meta.labels.get(key)):
            return user
    return None


def _resized(pod: PodObject) -> dict[str, Requests]:
    """During an in-place resize a container holds the larger of what it has and what it asks for."""
    held = {}
    for status in (*pod.status.container_statuses, *pod.status.init_container_statuses):
        if status.resources is None:
            continue
        known = [status.resources.requests, status.allocated_resources]
        if pod.status.condition("PodResizePending").reason != "Infeasible":
            containers = (*pod.spec.containers, *pod.spec.init_containers)
            known += [c.resources.requests for c in containers if c.name == status.name]
        sizes = [amounts(quantities) for quantities in known]
        held[status.name] = {name: max(size.get(name, 0) for size in sizes) for name in ("cpu", "memory")}
    return held


def _unbound(pod: PodObject, settings: Kubernetes) -> Unbound | None:
    meta, spec, status = pod.metadata, pod.spec, pod.status
    job = job_of(meta, spec, settings)
    is_a_helper = owner_with_roles(meta, settings, spec.gang) is not None
    if not (job.gpus or spec.resource_claims or status.nominated_node_name or is_a_helper):
        return None
    scheduled = status.condition("PodScheduled")
    uses = (*spec.resource_claims, *status.resource_claim_statuses)
    return Unbound(
        job=structs.replace(job, name=meta.name, user=user_of(meta, settings), since=epoch(meta.creation_timestamp)),
        claims=tuple({use.resource_claim_name: None for use in uses if use.resource_claim_name}),
        reason=scheduled.reason or "Pending",
        message=clip(scheduled.message.partition("preemption:")[0].rstrip(" .,"), 400),
        gates=tuple(gate.name for gate in spec.scheduling_gates),
        node=status.nominated_node_name,
    )
