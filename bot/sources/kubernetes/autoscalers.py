"""What cluster-autoscaler could add. It doesn't prove that the cloud has the machines."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from msgspec import field

from bot.config import Kubernetes
from bot.model import Node
from bot.model.node_groups import NodeGroup
from bot.sources.kubernetes.objects import Named, Object, convert

STATUS_NAME = "cluster-autoscaler-status"
_GROUP_LABELS = (
    "cloud.google.com/gke-nodepool",
    "eks.amazonaws.com/nodegroup",
    "alpha.eksctl.io/nodegroup-name",
    "kubernetes.azure.com/agentpool",
    "agentpool",
    "kops.k8s.io/instancegroup",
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
    """It is YAML from 1.30, and prose before."""
    if config_map.metadata.name != STATUS_NAME:
        return None
    text = config_map.data.get("status", "")
    if text.startswith("Cluster-autoscaler status"):
        return [_group_in_prose(part) for part in re.split(r"\n\s*Name:", text)[1:]]
    import yaml

    try:
        status: Any = yaml.load(text, getattr(yaml, "CBaseLoader", yaml.BaseLoader))
        return convert(status, AutoscalerStatus).node_groups
    except (yaml.YAMLError, ValueError):
        return None


def _group_in_prose(text: str) -> GroupStatus:
    figures = {name: int(number) for name, number in re.findall(r"(\w+)=(\d{1,9})", text)}
    counts = Counts(total=figures.get("registered", 0), not_started=figures.get("notStarted", 0))
    health = Health(figures.get("maxSize", 0), figures.get("cloudProviderTarget", 0), NodeCounts(counts))
    scale_up = re.search(r"ScaleUp:\s*(\w+)", text)
    return GroupStatus(text.partition("\n")[0].strip(), health, ScaleUp(scale_up[1] if scale_up else ""))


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
