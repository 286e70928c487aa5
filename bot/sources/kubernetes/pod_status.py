"""What a pod's status says: why it doesn't start, or how it ended."""

import re

from msgspec import Raw, field

from bot.config import Kubernetes
from bot.model import Job
from bot.model.endings import Ending
from bot.model.statuses import Failure
from bot.model.text import clip
from bot.sources.kubernetes import objects
from bot.sources.kubernetes.objects import Object, Quantities, epoch
from bot.sources.kubernetes.podspec import ClaimUse, Resources, Template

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
_MOST_ENDINGS_KEPT = 2000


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


def ending_of(pod: Template, status: PodStatus, settings: Kubernetes) -> Ending:
    node = pod.spec.node_name
    states = [_container_state(it.state) for it in status.all_containers]
    exits = [state.terminated for state in states if state.terminated]
    times = [it.finished_at for it in exits] + [it.last_transition_time for it in status.conditions if not exits]
    at = max(filter(None, map(epoch, times)), default=None)
    if status.phase == "Succeeded":
        return Ending("COMPLETED", at, exit_code=0, nodes=node)

    # The kubelet makes up an exit code for a container that it never started, or has lost sight of.
    exit_codes = [it.exit_code for it in exits if it.reason != "ContainerStatusUnknown"]
    exit_code = next(filter(None, exit_codes), None)
    message = "" if settings.hide_names else clip(status.message, 300)
    how = disruption_of(status) or _POD_REASONS.get(status.reason)
    if how is None and status.reason and not exit_codes:
        at = at or epoch(status.start_time or pod.metadata.creation_timestamp)
        return Ending("REFUSED", at, nodes=node, reason=clip(status.reason, 60), message=message)
    for failed_start in (it for it in exits if it.reason == "StartError"):
        if gpu_error := _GPU_START_ERROR.search(failed_start.message):  # the rest of it may quote the command
            return Ending("REFUSED", at, nodes=node, reason=failed_start.reason, message=clip(gpu_error[0], 300))
    if how is None and any(it.reason == "OOMKilled" for it in exits):
        how = "OUT_OF_MEMORY"
    return Ending(how or "FAILED", at, exit_code, nodes=node, reason=clip(status.reason, 60), message=message)


def disruption_of(status: PodStatus) -> str | None:
    target = status.condition("DisruptionTarget")
    return _DISRUPTIONS.get(target.reason, "EVICTED") if target.status == "True" else None


def failure_of(pod: Template, status: PodStatus, working: list[str]) -> Failure | None:
    """The first failure among the `working` containers and those that must finish before them, but no sidecar's."""
    vital = {*working, *(it.name for it in pod.spec.init_containers if it.restart_policy != "Always")}
    for container in status.all_containers:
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


class Endings:
    """The pods that ended lately. A preempted pod is deleted within seconds, so the cluster won't remember it."""

    def __init__(self) -> None:
        self._jobs: dict[tuple[str, float | None], Job] = {}

    def note(self, job: Job) -> None:
        self._jobs[job.label, job.since] = job
        if len(self._jobs) > 2 * _MOST_ENDINGS_KEPT:
            latest = sorted(self._jobs.items(), key=lambda item: _ended_at(item[1]))[-_MOST_ENDINGS_KEPT:]
            self._jobs = dict(latest)

    def all(self) -> tuple[Job, ...]:
        return tuple(self._jobs.values())


def _ended_at(job: Job) -> float:
    return (job.ending.at if job.ending else None) or 0
