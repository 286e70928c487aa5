"""The statuses of the simulated pods, as a kubelet would write them."""

from datetime import UTC, datetime
from typing import Any

from bot.model.units import MINUTE
from bot.sources.demo.story import CRASHING_JOB, DemoJob, End, Moment

Json = dict[str, Any]

# By how a pod ends: its container's reason and exit code.
_EXITS = {
    "COMPLETED": ("Completed", 0),
    "FAILED": ("Error", 1),
    "OUT_OF_MEMORY": ("OOMKilled", 137),
    "TIMEOUT": ("Error", 143),
    "PREEMPTED": ("Error", 143),
    "CANCELLED": ("Error", 143),
    "EVICTED": ("Error", 137),
    "GONE": ("ContainerStatusUnknown", 137),
}
# The pod's own reason and message.
_REASONS = {
    "TIMEOUT": ("DeadlineExceeded", "Pod was active on the node longer than the specified deadline"),
    "EVICTED": ("Evicted", "The node was low on resource: ephemeral-storage. Threshold quantity: 10%, available: 9Gi."),
    "REFUSED": (
        "UnexpectedAdmissionError",
        "Pod was rejected: Allocate failed due to requested number of devices unavailable for nvidia.com/gpu. "
        "Requested: 1, Available: 0, which is unexpected",
    ),
}
_DISRUPTIONS = {"PREEMPTED": "PreemptionByScheduler", "EVICTED": "TerminationByKubelet"}
_LONGEST_BACK_OFF = 5 * MINUTE


def timestamp(at: float) -> str:
    return datetime.fromtimestamp(at, UTC).isoformat(timespec="seconds")


def running_status(job: DemoJob, moment: Moment) -> Json:
    started = moment.started(job)
    status: Json = {"phase": "Running", "startTime": timestamp(started)}
    if job.name == CRASHING_JOB:
        restarts = int((moment.now - started) // _LONGEST_BACK_OFF)
        crashed = started + restarts * _LONGEST_BACK_OFF
        waiting = {"state": {"waiting": {"reason": "CrashLoopBackOff"}}, "restartCount": restarts}
        last_state = _terminated(crashed - 20, End(crashed, "OUT_OF_MEMORY"))
        status["containerStatuses"] = [{"name": "main", "lastState": last_state} | waiting]
    return status


def last_status(job: DemoJob, end: End, moment: Moment) -> Json:
    started = moment.started(job)
    status: Json = {"phase": "Succeeded" if end.how == "COMPLETED" else "Failed", "startTime": timestamp(started)}
    if end.how in _EXITS:
        status["containerStatuses"] = [{"name": "main", "state": _terminated(started, end)}]
    if end.how in _REASONS:
        status["reason"], status["message"] = _REASONS[end.how]
    if reason := _DISRUPTIONS.get(end.how):
        target = {"type": "DisruptionTarget", "status": "True", "reason": reason}
        status["conditions"] = [target | {"lastTransitionTime": timestamp(end.at)}]
    return status


def _terminated(started: float, end: End) -> Json:
    reason, exit_code = _EXITS[end.how]
    if end.signal:
        exit_code = 128 + end.signal
    times = {"startedAt": timestamp(started), "finishedAt": timestamp(end.at)}
    return {"terminated": {"reason": reason, "exitCode": exit_code, "message": end.message} | times}
