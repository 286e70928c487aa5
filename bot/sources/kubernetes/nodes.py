"""Read a Node object: its hardware, and whether and why it takes no work."""

import math
import re
import sys
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec import Struct, field, structs

from bot.config import Kubernetes
from bot.model import State, Taint, Trouble
from bot.model.amounts import Amounts
from bot.model.interning import interner
from bot.model.selectors import BLOCKING_EFFECTS
from bot.model.text import clip
from bot.model.units import MINUTE
from bot.sources.kubernetes import objects, vendors
from bot.sources.kubernetes.labels import MODEL_LABELS
from bot.sources.kubernetes.objects import Object, Quantities, amounts, epoch
from bot.sources.kubernetes.pools import Hardware, hardware_of
from bot.sources.kubernetes.resources import others_in

NAME_LABEL = "metadata.name"  # lets node affinity's matchFields work like any other requirement
CORDON = "node.kubernetes.io/unschedulable"
# A GPU node needs about this long from registering to build its driver and advertise its cards.
JOINING_TIME = 15 * MINUTE

_DOWN_TAINTS: dict[str, Trouble] = {
    "node.kubernetes.io/out-of-service": Trouble("marked_down", about="out_of_service"),
    "node.kubernetes.io/unreachable": Trouble("not_responding", about="kubelet"),
    "node.kubernetes.io/not-ready": Trouble("kubelet_not_ready"),
    "node.kubernetes.io/network-unavailable": Trouble("no_network"),
    "node.cloudprovider.kubernetes.io/shutdown": Trouble("shut_down"),
}
_CLOSING_TAINTS: dict[str, Trouble] = {
    "ToBeDeletedByClusterAutoscaler": Trouble("scaling_away"),
    "karpenter.sh/disrupted": Trouble("scaling_away"),
    "karpenter.sh/disruption": Trouble("scaling_away"),
    "karpenter.sh/unregistered": Trouble("joining"),
    "node.cloudprovider.kubernetes.io/uninitialized": Trouble("joining"),
    "node.cilium.io/agent-not-ready": Trouble("joining"),
    "medik8s.io/drain": Trouble("maintenance", about="node"),
    "node.kubernetes.io/disk-pressure": Trouble("short_of", about="disk"),
    "node.kubernetes.io/memory-pressure": Trouble("short_of", about="memory"),
    "node.kubernetes.io/pid-pressure": Trouble("short_of", about="pids"),
    CORDON: Trouble("cordoned"),
}
_BAD_WHEN_TRUE = re.compile(r"Gpu\w*Watch|SysLogsXIDError|SysLogsGPUFallenOff")
_interned = interner()


class NodeSpec(Object):
    unschedulable: bool = False
    taints: list[objects.Taint] = []


class Address(Object):
    address: str = ""


class NodeStatus(objects.Status):
    addresses: list[Address] = []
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
    reason: Trouble
    since: float | None = None
    refuses_all: bool = False


class Host(Struct, frozen=True, gc=False):
    """What we keep of a Node. Heartbeats leave it equal, so they cost no rebuild."""

    name: str
    uid: str
    created: float | None
    labels: Mapping[str, str]
    taints: tuple[Taint, ...]
    hardware: Hardware
    uncounted: tuple[str, ...]  # resources that look like accelerators
    addresses: tuple[str, ...]
    allocatable: Amounts
    closure: Closure | None
    faults: tuple[Trouble, ...]
    ready_since: float | None
    starting: bool  # the kubelet says that it is still coming up

    @property
    def site_taints(self) -> set[tuple[str, str]]:
        """Blocking taints that neither Kubernetes nor a GPU vendor explains."""
        return {
            (taint.key, taint.value)
            for taint in self.taints
            if taint.blocks and not taint.marks_gpus and not taint.temporary
        }

    def quiet_until(self, newcomer: bool) -> float:
        reasons = {_CLOSING_TAINTS[taint.key].code for taint in self.taints if taint.key in _CLOSING_TAINTS}
        if "scaling_away" in reasons:
            return math.inf
        return (self.created or 0) + JOINING_TIME if newcomer or "joining" in reasons else 0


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
        taints=tuple(taint_of(taint, settings) for taint in taints),
        hardware=hardware_of(meta, capacity, allocatable, settings),
        uncounted=vendors.uncounted_accelerators(sorted(name for name in capacity if capacity[name]), settings),
        addresses=tuple(it.address for it in node.status.addresses if it.address != meta.name),
        allocatable=_besides_gpus(allocatable, settings),
        closure=_closure(meta, ready, [t for t in taints if t.effect in BLOCKING_EFFECTS]),
        faults=tuple(_fault(c) for c in node.status.conditions if _is_fault(c, settings)),
        ready_since=epoch(ready.last_transition_time),
        starting=not ready.status or bool(re.search(r"NetworkPluginNotReady|initiali[sz]", ready.message)),
    )


def _besides_gpus(allocatable: Mapping[str, int], settings: Kubernetes) -> Amounts:
    counted = Amounts(cpu=allocatable.get("cpu", 0), memory=allocatable.get("memory", 0))
    if "pods" in allocatable:
        counted = counted.but(pods=allocatable["pods"])
    return _interned(counted.but(**others_in(allocatable, settings)))


def taint_of(taint: objects.Taint, settings: Kubernetes) -> Taint:
    temporary = taint.key in _DOWN_TAINTS or taint.key in _CLOSING_TAINTS
    return Taint(taint.key, taint.value, taint.effect, _marks_gpus(taint, settings), temporary)


def _marks_gpus(taint: objects.Taint, settings: Kubernetes) -> bool:
    spellings = {taint.key, f"{taint.key}={taint.value}"}
    return bool(
        vendors.kind_of(taint.key, settings)
        or taint.key.startswith((f"{vendors.NVIDIA}.", "amd.com/gpu."))
        or spellings & {"sku=gpu", *MODEL_LABELS, *settings.model_labels, *settings.gpu_taints}
    )


def _closure(meta: objects.Metadata, ready: objects.Condition, taints: Sequence[objects.Taint]) -> Closure | None:
    operation = _operation(meta)
    if ready.status != "True":
        return Closure("down", _why_not_ready(ready, operation), epoch(ready.last_transition_time), refuses_all=True)
    by_key = {taint.key: taint for taint in taints}
    for key, trouble in _DOWN_TAINTS.items():
        if key in by_key:
            return Closure("down", trouble, epoch(by_key[key].time_added), refuses_all=True)
    for key, trouble in _CLOSING_TAINTS.items():
        if key in by_key:
            reason = structs.replace(trouble, during=operation if key == CORDON else None)
            return Closure("drained", reason, epoch(by_key[key].time_added))
    if meta.labels.get(f"{vendors.NVIDIA}.workload.config", "").startswith("vm-"):
        return Closure("reserved", Trouble("kept_for", about="virtual_machines"), refuses_all=True)
    return None


def _why_not_ready(ready: objects.Condition, operation: Trouble | None) -> Trouble:
    if ready.status == "False":
        return Trouble("kubelet_not_ready", clip(ready.message or ready.reason, 200), during=operation)
    if ready.status == "Unknown":
        return Trouble("not_responding", during=operation, about="kubelet")
    return Trouble("not_reported_yet", during=operation, about="kubelet")


def _operation(meta: objects.Metadata) -> Trouble | None:
    """What an operator is doing to this node, if one has left its mark."""
    config = {key.removeprefix("machineconfiguration.openshift.io/"): value for key, value in meta.annotations.items()}
    if config.get("state") in ("Degraded", "Unreconcilable"):
        return Trouble("operation_failed", clip(config.get("reason", ""), 200), about="machine_config")
    if config.get("state") == "Working" or config.get("currentConfig") != config.get("desiredConfig"):
        return Trouble("operation", about="machine_config")
    upgrade = meta.labels.get("nvidia.com/gpu-driver-upgrade-state", "")
    if upgrade not in ("", "upgrade-required", "upgrade-done"):
        return Trouble("operation_failed" if upgrade == "upgrade-failed" else "operation", about="driver")
    if "weave.works/kured-reboot-in-progress" in meta.annotations:
        return Trouble("operation", about="reboot")
    return None


def _is_fault(condition: objects.Condition, settings: Kubernetes) -> bool:
    if condition.type == "AcceleratedHardwareReady":
        return condition.status == "False"
    is_gpu_check = condition.type in settings.fault_conditions or _BAD_WHEN_TRUE.fullmatch(condition.type)
    return bool(is_gpu_check) and condition.status == "True"


def _fault(condition: objects.Condition) -> Trouble:
    said = condition.message or condition.reason
    return Trouble("quoted", clip(f"{condition.type}: {said}" if said else condition.type, 200))
