"""Read a Node object: its hardware, and whether and why it takes no work."""

import math
import re
import sys
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec import Struct, field

from bot.config import Kubernetes
from bot.model import State, Taint
from bot.model.nodes import BLOCKING_EFFECTS
from bot.sources.kubernetes import objects, vendors
from bot.sources.kubernetes.objects import Object, Quantities, amounts, epoch
from bot.sources.kubernetes.pools import HAMI_REGISTER, Hardware, hardware_of
from bot.wording import MINUTE, clip

NAME_LABEL = "metadata.name"  # lets node affinity's matchFields work like any other requirement
CORDON = "node.kubernetes.io/unschedulable"
# A GPU node needs about this long from registering to build its driver and advertise its cards.
JOINING_TIME = 15 * MINUTE

_JOINING, _SCALING_AWAY = "still joining the cluster", "the autoscaler is removing it"
_DOWN_TAINTS = {
    "node.kubernetes.io/out-of-service": "marked out of service",
    "node.kubernetes.io/unreachable": "the kubelet stopped reporting",
    "node.kubernetes.io/not-ready": "the kubelet is not ready",
    "node.kubernetes.io/network-unavailable": "its network is unavailable",
    "node.cloudprovider.kubernetes.io/shutdown": "the machine is shut down",
}
_CLOSING_TAINTS = {
    "ToBeDeletedByClusterAutoscaler": _SCALING_AWAY,
    "karpenter.sh/disrupted": _SCALING_AWAY,
    "karpenter.sh/disruption": _SCALING_AWAY,
    "karpenter.sh/unregistered": _JOINING,
    "node.cloudprovider.kubernetes.io/uninitialized": _JOINING,
    "node.cilium.io/agent-not-ready": _JOINING,
    "medik8s.io/drain": "node maintenance",
    "node.kubernetes.io/disk-pressure": "short of disk",
    "node.kubernetes.io/memory-pressure": "short of memory",
    "node.kubernetes.io/pid-pressure": "short of process IDs",
    CORDON: "cordoned",
}
_BAD_WHEN_TRUE = re.compile(r"Gpu\w*Watch|SysLogsXIDError|SysLogsGPUFallenOff")


class NodeSpec(Object):
    unschedulable: bool = False
    taints: list[objects.Taint] = []


class NodeStatus(objects.Status):
    capacity: Quantities = {}
    allocatable: Quantities = {}


class NodeObject(objects.Named):
    spec: NodeSpec = field(default_factory=NodeSpec)
    status: NodeStatus = field(default_factory=NodeStatus)


class MaintenanceSpec(Object):
    node_name: str = ""
    reason: str = ""


class Maintenance(objects.Named):
    spec: MaintenanceSpec = field(default_factory=MaintenanceSpec)


class Closure(NamedTuple):
    state: State  # "drained" stands for draining too: only the pods can tell them apart
    reason: str
    since: float | None = None
    sealed: bool = False


class Host(Struct, frozen=True, gc=False):
    """What we keep of a Node. Heartbeats leave it equal, so they cost no rebuild."""

    name: str
    uid: str
    created: float | None
    labels: Mapping[str, str]
    taints: tuple[Taint, ...]
    hardware: Hardware
    cpu_milli: int
    memory_bytes: int
    slots: int | None
    closure: Closure | None
    faults: tuple[str, ...]
    starting: bool  # the kubelet says that it is still coming up

    @property
    def site_taints(self) -> set[tuple[str, str]]:
        """Blocking taints that neither Kubernetes nor a GPU vendor explains."""
        return {
            (taint.key, taint.value)
            for taint in self.taints
            if taint.blocks and not taint.marks_gpus and taint.key not in _DOWN_TAINTS | _CLOSING_TAINTS
        }

    def quiet_until(self, newcomer: bool) -> float:
        reasons = {_CLOSING_TAINTS.get(taint.key) for taint in self.taints}
        if _SCALING_AWAY in reasons:
            return math.inf
        return (self.created or 0) + JOINING_TIME if newcomer or _JOINING in reasons else 0


def read_node(node: NodeObject, settings: Kubernetes) -> Host:
    meta = node.metadata
    allocatable = amounts(node.status.allocatable or node.status.capacity)
    capacity = amounts(node.status.capacity)
    if not capacity and not node.status.conditions and not meta.creation_timestamp:
        raise ValueError("it has no status")
    taints = list(node.spec.taints)
    if node.spec.unschedulable and all(taint.key != CORDON for taint in taints):
        taints.append(objects.Taint(CORDON, effect="NoSchedule"))
    ready = node.status.condition("Ready")
    return Host(
        name=sys.intern(meta.name),
        uid=meta.uid,
        created=epoch(meta.creation_timestamp),
        # Thousands of nodes repeat the same hundred labels.
        labels={sys.intern(k): sys.intern(v) for k, v in meta.labels.items()} | {NAME_LABEL: meta.name},
        taints=tuple(Taint(t.key, t.value, t.effect, _marks_gpus(t, settings)) for t in taints),
        hardware=hardware_of(meta.labels, meta.annotations.get(HAMI_REGISTER), capacity, allocatable, settings),
        cpu_milli=allocatable.get("cpu", 0),
        memory_bytes=allocatable.get("memory", 0),
        slots=allocatable.get("pods"),
        closure=_closure(meta, ready, [t for t in taints if t.effect in BLOCKING_EFFECTS]),
        faults=tuple(_fault(c) for c in node.status.conditions if _is_fault(c, settings)),
        starting=not ready.status or bool(re.search(r"NetworkPluginNotReady|initiali[sz]", ready.message)),
    )


def _marks_gpus(taint: objects.Taint, settings: Kubernetes) -> bool:
    spellings = {taint.key, f"{taint.key}={taint.value}"}
    return bool(
        vendors.kind_of(taint.key, settings)
        or taint.key.startswith((f"{vendors.NVIDIA}.", "amd.com/gpu."))
        or spellings & {"sku=gpu", *vendors.MODEL_LABELS, *settings.model_labels, *settings.gpu_taints}
    )


def _closure(meta: objects.Metadata, ready: objects.Condition, taints: Sequence[objects.Taint]) -> Closure | None:
    actor = _actor(meta)
    by_key = {taint.key: taint for taint in taints}
    if ready.status != "True":
        detail = f": {clip(ready.message or ready.reason, 200)}" if ready.message or ready.reason else ""
        reasons = {"Unknown": "the kubelet stopped reporting", "False": f"the kubelet is not ready{detail}"}
        reason = reasons.get(ready.status, "the kubelet has never reported")
        during = f", during {actor}" if actor else ""
        return Closure("down", reason + during, epoch(ready.last_transition_time), sealed=True)
    for key, reason in _DOWN_TAINTS.items():
        if key in by_key:
            return Closure("down", reason, epoch(by_key[key].time_added), sealed=True)
    for key, reason in _CLOSING_TAINTS.items():
        if key in by_key:
            explained = f"cordoned for {actor}" if key == CORDON and actor else reason
            return Closure("drained", explained, epoch(by_key[key].time_added))
    if meta.labels.get(f"{vendors.NVIDIA}.workload.config", "").startswith("vm-"):
        return Closure("reserved", "kept for virtual machines", sealed=True)
    return None


def _actor(meta: objects.Metadata) -> str | None:
    """The operator that is working on this node, if one has left its mark."""
    config = {key.removeprefix("machineconfiguration.openshift.io/"): value for key, value in meta.annotations.items()}
    if config.get("state") in ("Degraded", "Unreconcilable"):
        return f"a failed OpenShift machine config update ({clip(config.get('reason') or 'no reason', 200)})"
    if config.get("state") == "Working" or config.get("currentConfig") != config.get("desiredConfig"):
        return "an OpenShift machine config update"
    upgrade = meta.labels.get("nvidia.com/gpu-driver-upgrade-state", "")
    if upgrade not in ("", "upgrade-required", "upgrade-done"):
        return "a failed GPU driver upgrade" if upgrade == "upgrade-failed" else "a GPU driver upgrade"
    if "weave.works/kured-reboot-in-progress" in meta.annotations:
        return "a reboot by kured"
    return None


def _is_fault(condition: objects.Condition, settings: Kubernetes) -> bool:
    if condition.type == "AcceleratedHardwareReady":
        return condition.status == "False"
    is_gpu_check = condition.type in settings.fault_conditions or _BAD_WHEN_TRUE.fullmatch(condition.type)
    return bool(is_gpu_check) and condition.status == "True"


def _fault(condition: objects.Condition) -> str:
    return clip(": ".join(filter(None, [condition.type, condition.message or condition.reason])), 200)
