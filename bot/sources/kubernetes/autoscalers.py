"""What cluster-autoscaler and Karpenter could add. Neither proves that the cloud has the machines."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from msgspec import field
from msgspec.structs import replace

from bot.config import Kubernetes
from bot.model import Node
from bot.model.node_groups import NodeGroup
from bot.sources.kubernetes import instance_types, objects, vendors
from bot.sources.kubernetes.labels import expected_resource
from bot.sources.kubernetes.nodes import NodeObject, NodeSpec, NodeStatus, read_node
from bot.sources.kubernetes.objects import Expression, Metadata, Named, Object, Quantities, amounts, convert

STATUS_NAME = "cluster-autoscaler-status"
_KARPENTER_POOL = "karpenter.sh/nodepool"
_GROUP_LABELS = (
    "cloud.google.com/gke-nodepool",
    "eks.amazonaws.com/nodegroup",
    "alpha.eksctl.io/nodegroup-name",
    "kubernetes.azure.com/agentpool",
    "agentpool",
    "kops.k8s.io/instancegroup",
)
_ANY_SIZE: Quantities = {"cpu": 192, "memory": "2Ti", "pods": 110}  # where only the GPUs are known
_SIZES = ("48xlarge", "24xlarge", "16xlarge", "12xlarge", "metal", "xlarge")
_MOST_TYPES = 20
# Karpenter gives a new node whichever of these a pod asks for, unless its pool says otherwise.
_CHOSEN_BY_PODS = (
    "kubernetes.io/arch",
    "topology.kubernetes.io/zone",
    "topology.kubernetes.io/region",
    "karpenter.sh/capacity-type",
)


class StatusMap(Named):
    data: dict[str, str] = {}


class Counts(Object):
    ready: int = 0
    total: int = 0
    not_started: int = 0


class NodeCounts(Object):
    registered: Counts = field(default_factory=Counts)


class Health(Object):
    max_size: int = 0
    cloud_provider_target: int = 0
    node_counts: NodeCounts = field(default_factory=NodeCounts)


class ScaleUp(Object):
    status: str = ""


class GroupStatus(Object):
    name: str = ""
    health: Health = field(default_factory=Health)
    scale_up: ScaleUp = field(default_factory=ScaleUp)


class AutoscalerStatus(Object):
    node_groups: list[GroupStatus] = []


def read_status(config_map: StatusMap, settings: Kubernetes) -> list[GroupStatus] | None:
    """It is YAML from 1.30. The prose of older releases is left unread."""
    if config_map.metadata.name != STATUS_NAME:
        return None
    import yaml

    try:
        status: Any = yaml.load(config_map.data.get("status", ""), getattr(yaml, "CBaseLoader", yaml.BaseLoader))
        return convert(status, AutoscalerStatus).node_groups
    except (yaml.YAMLError, ValueError):
        return None


def autoscaler_groups(
    groups: Sequence[GroupStatus], nodes: Sequence[Node], plain: Sequence[Node]
) -> Iterator[NodeGroup]:
    """Its status says nothing of a group's hardware, so only the group's own nodes can."""
    examples = {node.labels[key]: node for node in (*plain, *nodes) for key in _GROUP_LABELS if key in node.labels}
    pools_with_nodes = {_pool_of(group, examples) for group in groups if group.health.node_counts.registered.total}
    for group in groups:
        health, registered = group.health, group.health.node_counts.registered
        name = group.name.rpartition("/")[2]
        pool = _pool_of(group, examples)
        if not registered.total and pool in pools_with_nodes:  # those nodes are another group's, of a like name
            pool = None
        node = examples[pool] if pool else next((it for it in (*nodes, *plain) if _is_named_after(it, name)), None)
        is_growing = group.scale_up.status == "InProgress"
        coming = max(0, health.cloud_provider_target - registered.total + registered.not_started) if is_growing else 0
        more = max(0, health.max_size - health.cloud_provider_target)
        is_worth_knowing = bool(node.pools) if node else not registered.total
        if is_worth_knowing and (coming or more):
            yield NodeGroup(pool or name, node, coming, more)


def _pool_of(group: GroupStatus, pools: Iterable[str]) -> str | None:
    return max((pool for pool in pools if _is_named_in(pool, group.name.rpartition("/")[2])), key=len, default=None)


def _is_named_in(pool: str, group: str) -> bool:
    return bool(re.search(rf"(?<![a-z0-9]){re.escape(pool)}(?![a-z0-9])", group))


def _is_named_after(node: Node, group: str) -> bool:
    return node.name.startswith(group.removesuffix("-grp"))


class PoolTemplateSpec(Object):
    requirements: list[Expression] = []
    taints: list[objects.Taint] = []


class PoolTemplate(Named):
    spec: PoolTemplateSpec = field(default_factory=PoolTemplateSpec)


class PoolSpec(Object):
    template: PoolTemplate = field(default_factory=PoolTemplate)
    limits: Quantities = {}


class PoolStatus(objects.Status):
    resources: Quantities = {}  # of a NodePool
    allocatable: Quantities = {}  # of a NodeClaim


class NodePool(Named):
    spec: PoolSpec = field(default_factory=PoolSpec)
    status: PoolStatus = field(default_factory=PoolStatus)


class NodeClaim(Named):
    spec: NodeSpec = field(default_factory=NodeSpec)
    status: PoolStatus = field(default_factory=PoolStatus)


class KarpenterPool(NamedTuple):
    name: str
    headroom: Mapping[str, int]  # by resource, for those that it limits
    kinds: tuple[Node, ...]  # of GPU node, that its requirements name
    may_make_others: bool  # it looks meant for GPUs, and doesn't say which
    label_choices: Mapping[str, tuple[str, ...]]


def read_node_claim(claim: NodeClaim, settings: Kubernetes) -> Node | None:
    """The node that is on its way."""
    if claim.status.condition("Initialized").status == "True" or claim.metadata.deletion_timestamp:
        return None
    if claim.status.condition("Launched").status == "False":
        return None
    return _imagined(claim.metadata.labels, claim.spec.taints, claim.status.allocatable, settings)


def read_node_pool(pool: NodePool, settings: Kubernetes) -> KarpenterPool:
    name, template = pool.metadata.name, pool.spec.template
    requirements = template.spec.requirements
    used = amounts(pool.status.resources)
    headroom = {resource: limit - used.get(resource, 0) for resource, limit in amounts(pool.spec.limits).items()}
    allowed = {rule.key.rpartition("/")[2]: rule.values for rule in requirements if rule.operator == "In"}
    single = {it.key: it.values[0] for it in requirements if it.operator == "In" and len(it.values) == 1}
    labels = {**template.metadata.labels, **single, _KARPENTER_POOL: name}
    types = allowed.get("instance-type") or [
        f"{family}.{size}" for family in allowed.get("instance-family", ()) for size in _SIZES
    ]
    kinds = [_imagined(labels | {instance_types.LABELS[0]: it}, template.spec.taints, {}, settings) for it in types]
    by_hardware = {node.hardware: node for node in kinds if node}
    words = [*pool.spec.limits, *allowed, *(taint.key for taint in template.spec.taints)]
    looks_meant_for_gpus = any("gpu" in word for word in words) or {"g", "p"} & set(
        allowed.get("instance-category", ())
    )
    choices: dict[str, tuple[str, ...]] = dict.fromkeys(_CHOSEN_BY_PODS, ())
    choices |= {it.key: tuple(it.values) for it in requirements if it.key in choices and it.operator == "In"}
    may_make_others = bool(looks_meant_for_gpus) and not types
    return KarpenterPool(name, headroom, tuple(by_hardware.values())[:_MOST_TYPES], may_make_others, choices)


def karpenter_groups(
    pools: Sequence[KarpenterPool], claims: Sequence[Node], nodes: Sequence[Node]
) -> Iterator[NodeGroup]:
    for pool in pools:
        coming = [node for node in claims if node.labels.get(_KARPENTER_POOL) == pool.name]
        seen = [node for node in nodes if node.labels.get(_KARPENTER_POOL) == pool.name]
        for hardware, node in {node.hardware: node for node in (*pool.kinds, *coming, *seen)}.items():
            on_their_way = sum(other.hardware == hardware for other in coming)
            more = _nodes_within(pool.headroom, node, node in pool.kinds)
            yield NodeGroup(pool.name, node, on_their_way, more, pool.label_choices)
        if pool.may_make_others and not seen and all(left > 0 for left in pool.headroom.values()):
            yield NodeGroup(pool.name, None)


def _nodes_within(headroom: Mapping[str, int], node: Node, size_is_a_guess: bool) -> int | None:
    amounts = {pool.resource: pool.total for pool in node.pools} | {"nodes": 1}
    if not size_is_a_guess:
        amounts |= {"cpu": node.cpu_milli, "memory": node.memory_bytes or 0}
    if any(left <= 0 for resource, left in headroom.items() if resource in ("cpu", "memory")):
        return 0
    return min((max(0, headroom[it]) // each for it, each in amounts.items() if each and it in headroom), default=None)


def _imagined(
    labels: dict[str, str], taints: list[objects.Taint], size: Quantities, settings: Kubernetes
) -> Node | None:
    """An empty node that doesn't exist yet. None if it would have no GPUs."""
    instance = instance_types.instance_called(labels.get(instance_types.LABELS[0], ""))
    if instance and not any(vendors.kind_of(resource, settings) for resource in size):
        size = {**_ANY_SIZE, **size, expected_resource(labels, settings) or vendors.NVIDIA: instance.cards}
    status = NodeStatus(conditions=[objects.Condition("Ready", "True")], capacity=size, allocatable=size)
    meta = Metadata(name="new", labels=labels | {"kubernetes.io/hostname": "new", "kubernetes.io/os": "linux"})
    host = read_node(NodeObject(meta, NodeSpec(taints=taints), status), settings)
    if not host.hardware.pools or host.hardware.silent:
        return None
    node = Node(host.name, pools=host.hardware.pools, labels=host.labels, taints=host.taints, cards=host.hardware.cards)
    return replace(node, cpu_milli=host.cpu_milli, memory_bytes=host.memory_bytes)
