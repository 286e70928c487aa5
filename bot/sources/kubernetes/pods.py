"""Read a Pod into the little that we keep of it."""

import re
import sys
from collections.abc import Mapping

from msgspec import Struct, field, structs

from bot.config import Kubernetes
from bot.model import Job, Unjudged
from bot.model.nodes import HolderStatus
from bot.model.text import clip
from bot.sources.kubernetes import objects
from bot.sources.kubernetes.objects import Metadata, Object, Quantities, amounts, epoch
from bot.sources.kubernetes.podspec import Amounts, ClaimUse, Resources, Template, gpus_in, job_of, requested

USER_KEYS = ("hub.jupyter.org/username", "opendatahub.io/username", "notebooks.kubeflow.org/creator")
_KAI_GROUP = "runai-gpu-group"
_PHASES: dict[str, HolderStatus] = {"Pending": "not started", "Unknown": "not reporting"}


class ContainerStatus(Object):
    name: str = ""
    resources: Resources | None = None
    allocated_resources: Quantities = {}


class PodStatus(objects.Status):
    phase: str = ""
    start_time: str | None = None
    nominated_node_name: str = ""
    pod_ip: str = field(default="", name="podIP")
    container_statuses: list[ContainerStatus] = []
    init_container_statuses: list[ContainerStatus] = []
    resource_claim_statuses: list[ClaimUse] = []


class PodObject(Template):
    status: PodStatus = field(default_factory=PodStatus)


class Load(Struct, frozen=True, gc=False):
    """A bound pod without GPUs."""

    node: str
    cpu_milli: int
    memory_bytes: int


class GpuPod(Load, frozen=True):
    """A bound pod that has, or may have, GPUs."""

    namespace: str
    name: str
    user: str | None
    gpus: Mapping[str, int]
    since: float | None
    status: HolderStatus | None
    container: str
    card_group: str | None  # KAI's link between the pod that reserves a card and those that share it


class Unbound(Struct, frozen=True, gc=False):
    """A pod that waits for GPUs, or that was promised room on a node."""

    job: Job  # under the pod's real name
    claims: tuple[str, ...]
    reason: str
    message: str
    gates: tuple[str, ...]
    node: str  # nominated


def read_pod(pod: PodObject, settings: Kubernetes) -> Load | Unbound | None:
    meta, spec, status = pod.metadata, pod.spec, pod.status
    if status.phase in ("Succeeded", "Failed"):
        return None
    if not spec.containers:
        raise ValueError("it has no containers")
    if not spec.node_name:
        return None if meta.deletion_timestamp else _unbound(pod, settings)
    wanted = requested(spec, _resized(pod))
    load = sys.intern(spec.node_name), wanted.get("cpu", 0), wanted.get("memory", 0)
    gpus = gpus_in(wanted, settings)
    if not gpus and not spec.resource_claims and _KAI_GROUP not in meta.labels:
        return Load(*load)
    with_gpus = (c.name for c in spec.containers if gpus.keys() & c.resources.limits.keys())
    return GpuPod(
        *load,
        namespace=sys.intern(meta.namespace or "default"),
        name=meta.name,
        user=user_of(meta, settings),
        gpus=gpus,
        since=epoch(
            status.start_time or status.condition("PodScheduled").last_transition_time or meta.creation_timestamp
        ),
        status="terminating" if meta.deletion_timestamp else _PHASES.get(status.phase),
        container=sys.intern(next(with_gpus, spec.containers[0].name)),
        card_group=meta.labels.get(_KAI_GROUP),
    )


def user_of(meta: Metadata, settings: Kubernetes) -> str | None:
    # JupyterHub and OpenShift AI escape the name in their labels, so only annotations count for them.
    for key in (*settings.user_keys, *USER_KEYS, "user"):
        if user := meta.annotations.get(key) or (key not in USER_KEYS and meta.labels.get(key)):
            return user
    return None


def _resized(pod: PodObject) -> dict[str, Amounts]:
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
    if not job.gpus and {"gpu-fraction", "gpu-memory"} & meta.annotations.keys():
        devices = meta.annotations.get("gpu-fraction-num-devices", "")
        shares = int(devices) if re.fullmatch(r"[0-9]{1,4}", devices) else 1
        job = job.with_shape(structs.replace(job.shape, gpus=shares, kind="shared"))
        job = job.with_unjudged(Unjudged("gpu_fraction"))
    if not job.gpus and not spec.resource_claims and not status.nominated_node_name:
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
