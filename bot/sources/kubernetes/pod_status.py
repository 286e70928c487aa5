"""What a pod's status says: why it doesn't start, or how it ended."""

import re
from signal import SIGTERM

from msgspec import Raw, field
from msgspec.structs import replace

from bot.config import Kubernetes
from bot.model.endings import BEFORE_IT_BEGAN, Ending
from bot.model.statuses import Failure
from bot.model.text import clip
from bot.sources.kubernetes import objects
from bot.sources.kubernetes.objects import Condition, Object, Quantities, epoch
from bot.sources.kubernetes.pod_requests import gpus_in, requested
from bot.sources.kubernetes.podspec import ClaimUse, Resources, Template

BY_A_TAINT = "DeletionByTaintManager"
_STARTING = ("", "ContainerCreating", "PodInitializing")
_IMAGE_ERRORS = ("ImagePullBackOff", "ErrImagePull", "ErrImageNeverPull", "InvalidImageName")
_DISRUPTIONS = {  # any other is an eviction
    "PreemptionByScheduler": "PREEMPTED",
    "WorkloadEvictedDueToPreempted": "PREEMPTED",
    "DeletionByPodGC": "NODE_FAIL",
    "WorkloadDeleted": "CANCELLED",
}
_POD_REASONS = {
    "Evicted": "EVICTED",
    "Preempting": "PREEMPTED",
    "DeadlineExceeded": "TIMEOUT",
    **dict.fromkeys(("NodeLost", "Shutdown", "Terminated"), "NODE_FAIL"),  # the last two, as it shuts down
}
# Only the runtime's own words: the rest of a message may quote the command or the environment.
_GPU_START_ERROR = re.compile(
    r"nvidia-container-cli: (?:device|detection|initialization) error"
    r"(?:: (?:nvml|driver|cuda) error: [a-z/ ]+|: GPU-[0-9a-f-]+: unknown device)?"
)
_MADE_UP_EXITS = ("ContainerStatusUnknown", "Unknown")  # the second is containerd's, as after a reboot
_CLOCK_SKEW = 5  # seconds between a node and the control plane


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

    @property
    def all_containers(self) -> list[ContainerStatus]:
        return self.init_container_statuses + self.container_statuses


def working_containers(pod: Template, settings: Kubernetes) -> list[str]:
    """Those with GPUs, or else all."""
    containers = pod.spec.containers
    with_gpus = [it.name for it in containers if gpus_in(dict.fromkeys(it.resources.limits, 1), settings)]
    return with_gpus or [it.name for it in containers]


def said(message: str, settings: Kubernetes) -> str:
    """What the cluster or a container says may name a workload."""
    return "" if settings.hide_names else clip(message, 300)


def ending_of(pod: Template, status: PodStatus, settings: Kubernetes) -> tuple[Ending, str]:
    """Of a pod that has ended or is being deleted, with its container's last words."""
    exits = _exits(pod, status, settings)
    # The kubelet makes up an exit code for a container that it never started, or has lost sight of.
    failed = next((it for it in exits if it.exit_code and it.reason not in _MADE_UP_EXITS), None)
    is_over = status.phase in ("Succeeded", "Failed")
    finished = max(filter(None, (epoch(it.finished_at) for it in ([failed] if failed else exits))), default=None)
    changed = max(filter(None, (epoch(it.last_transition_time) for it in status.conditions)), default=None)
    at = finished or _deleted_at(pod) or changed
    own = _crash(failed, at) if failed else Ending("FAILED", at)

    if not is_over:
        ending = _stopped(pod, status, None, Ending("CANCELLED", _deleted_at(pod)), settings)
    elif status.phase == "Succeeded":
        ending = _stopped(pod, status, finished, Ending("COMPLETED", at, exit_code=0), settings)
    elif _was_rejected(status) and not failed:
        at = at or epoch(status.start_time or pod.metadata.creation_timestamp)
        ending = Ending("REFUSED", at, reason=clip(status.reason, 60), message=said(status.message, settings))
    else:
        ending = _stopped(pod, status, finished, own, settings)
    node = pod.spec.node_name
    last_words = said(failed.message, settings) if failed else ""
    return replace(_with_its_stage(ending, status), nodes=node, node=node), last_words


def _with_its_stage(ending: Ending, status: PodStatus) -> Ending:
    """An init container has a limit of its own, so more memory for the others is no remedy."""
    if ending.how == "OUT_OF_MEMORY" and not any(map(_has_run, status.container_statuses)):
        return replace(ending, reason=BEFORE_IT_BEGAN)
    return ending


def _has_run(container: ContainerStatus) -> bool:
    return any(_container_state(state).terminated for state in (container.state, container.last_state))


def _was_rejected(status: PodStatus) -> bool:
    """A node under pressure gives Evicted as its reason for a pod that it never admitted."""
    return bool(status.reason) and (status.reason not in _POD_REASONS or status.message.startswith("Pod was rejected"))


def _stopped(pod: Template, status: PodStatus, finished: float | None, own: Ending, settings: Kubernetes) -> Ending:
    """Its own ending, unless something stopped it. A pod that is told to stop may exit with any code, even 0."""
    if status.reason in _POD_REASONS:
        message = said(status.message, settings)
        return replace(own, how=_POD_REASONS[status.reason], reason=status.reason, message=message)
    # A drain also marks and deletes the pods that ended long ago, but gives those no grace period.
    had_grace = pod.metadata.deletion_grace_period_seconds > 0
    if target := _disruption(status):
        marked = epoch(target.last_transition_time) or 0
        skew = 0 if own.how == "COMPLETED" else _CLOCK_SKEW
        if had_grace or finished is None or marked <= finished + skew:
            how = _DISRUPTIONS.get(target.reason, "EVICTED")
            return replace(own, how=how, reason=clip(target.reason, 60), message=said(target.message, settings))
    deleted = _deleted_at(pod)
    if deleted is None:
        return own
    margin = -1 if own.fatal_signal == SIGTERM else _CLOCK_SKEW  # most programs obey it within the second
    was_running = deleted < finished - margin if finished else own.exit_code is None
    return replace(own, how="CANCELLED") if had_grace or was_running else own


def _disruption(status: PodStatus) -> Condition | None:
    targets = (status.condition("DisruptionTarget"), status.condition("TerminationTarget"))  # the second is Kueue's
    return next((target for target in targets if target.status == "True"), None)


def _deleted_at(pod: Template) -> float | None:
    """Its timestamp is when its grace period ends."""
    gone_by = epoch(pod.metadata.deletion_timestamp)
    return gone_by and gone_by - pod.metadata.deletion_grace_period_seconds


def _exits(pod: Template, status: PodStatus, settings: Kubernetes) -> list[StateDetail]:
    """Those of the containers with GPUs come first. A sidecar's never ends its pod."""
    sidecars = {it.name for it in pod.spec.init_containers if it.restart_policy == "Always"}
    containers = [it for it in status.all_containers if it.name not in sidecars]
    if len(containers) > 1:
        working = working_containers(pod, settings)
        containers.sort(key=lambda container: container.name not in working)
    return list(filter(None, (_container_state(it.state).terminated for it in containers)))


def _crash(detail: StateDetail, at: float | None) -> Ending:
    if detail.reason == "StartError" and (gpu_error := _GPU_START_ERROR.search(detail.message)):
        return Ending("REFUSED", at, reason=detail.reason, message=clip(gpu_error[0], 300))
    return Ending("OUT_OF_MEMORY" if detail.reason == "OOMKilled" else "FAILED", at, detail.exit_code)


def last_crash(pod: Template, status: PodStatus, settings: Kubernetes) -> Failure | None:
    """Of a container that has been restarted, even if it runs just now."""
    restarted = [it for it in status.all_containers if it.restart_count or b"terminated" in bytes(it.last_state)]
    vital = _vital(pod, working_containers(pod, settings)) if restarted else set()
    return next((_crash_loop(pod, it, settings) for it in restarted if it.name in vital), None)


def failure_of(pod: Template, status: PodStatus, working: list[str], settings: Kubernetes) -> Failure | None:
    """The first failure among the `working` containers and those that must finish before them, but no sidecar's."""
    vital = _vital(pod, working)
    for container in status.all_containers:
        if container.name not in vital:
            continue
        state = _container_state(container.state)
        waits_for = state.waiting.reason if state.waiting else ""
        has_just_crashed = state.terminated is not None and state.terminated.exit_code != 0
        if waits_for == "CrashLoopBackOff" or (has_just_crashed and container.restart_count):
            return _crash_loop(pod, container, settings)
        if waits_for not in _STARTING:
            return Failure("image" if waits_for in _IMAGE_ERRORS else "cannot_start", clip(waits_for, 60))
    return None


def _vital(pod: Template, working: list[str]) -> set[str]:
    return {*working, *(it.name for it in pod.spec.init_containers if it.restart_policy != "Always")}


def _crash_loop(pod: Template, container: ContainerStatus, settings: Kubernetes) -> Failure:
    failure = Failure("crash_loop", "CrashLoopBackOff", restarts=container.restart_count)
    last = _container_state(container.state).terminated or _container_state(container.last_state).terminated
    if last is None:
        return failure
    node = pod.spec.node_name
    ending = replace(_crash(last, epoch(last.finished_at)), nodes=node, node=node)
    failure = replace(failure, memory_limit=requested(pod.spec, limits=True).get("memory", 0))
    return replace(failure, last_exit=last.reason, ending=ending, last_words=said(last.message, settings))


def _container_state(raw: Raw) -> ContainerState:
    return objects.decode(raw, ContainerState)
