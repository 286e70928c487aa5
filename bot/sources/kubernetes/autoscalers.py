"""What cluster-autoscaler could add. It doesn't prove that the cloud has the machines."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from bot.config import Kubernetes
from bot.model import Node
from bot.model.node_groups import NodeGroup
from bot.sources.kubernetes.objects import Json, Named, at, convert, count, each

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


class GroupStatus(NamedTuple):
    """One node group. Its figures count nodes."""

    name: str
    most: int
    target: int  # that it has asked the cloud for
    registered: int
    not_started: int  # of those registered
    is_growing: bool


def read_status(config_map: StatusMap, settings: Kubernetes) -> list[GroupStatus] | None:
    """The status is YAML from 1.30, and prose before."""
    if config_map.metadata.name != STATUS_NAME:
        return None
    text = config_map.data.get("status", "")
    if text.startswith("Cluster-autoscaler status"):
        return [_group_in_prose(part) for part in re.split(r"\n\s*Name:", text)[1:]]
    import yaml

    try:
        status = convert(yaml.load(text, getattr(yaml, "CBaseLoader", yaml.BaseLoader)), Json)
        return [_group_in_yaml(group) for group in each(status, "nodeGroups")]
    except (yaml.YAMLError, ValueError):
        return None


def _group_in_yaml(group: Json) -> GroupStatus:
    registered = at(group, "health", "nodeCounts", "registered")
    figures = at(group, "health") | registered | {"registered": registered.get("total")}
    return _group(str(group.get("name", "")), figures, at(group, "scaleUp").get("status") == "InProgress")


def _group_in_prose(text: str) -> GroupStatus:
    figures = dict(re.findall(r"(\w+)=(\d{1,9})", text))
    return _group(text.partition("\n")[0].strip(), figures, bool(re.search(r"ScaleUp:\s*InProgress", text)))


def _group(path: str, figures: Json, is_growing: bool) -> GroupStatus:
    most, target = count(figures, "maxSize", 0), count(figures, "cloudProviderTarget", 0)
    registered, not_started = count(figures, "registered", 0), count(figures, "notStarted", 0)
    return GroupStatus(path.rpartition("/")[2], most, target, registered, not_started, is_growing)


def autoscaler_groups(
    groups: Sequence[GroupStatus], nodes: Sequence[Node], plain: Sequence[Node]
) -> Iterator[NodeGroup]:
    """Its status says nothing of a group's hardware, so only the group's own nodes can."""
    examples = {node.labels[key]: node for node in (*plain, *nodes) for key in _GROUP_LABELS if key in node.labels}
    pools_with_nodes = {_pool_of(group, examples) for group in groups if group.registered}
    for group in groups:
        pool = _pool_of(group, examples)
        if not group.registered and pool in pools_with_nodes:  # those nodes are another group's, of a like name
            pool = None
        named_after_it = (it for it in (*nodes, *plain) if it.name.startswith(group.name.removesuffix("-grp")))
        node = examples[pool] if pool else next(named_after_it, None)
        coming = max(0, group.target - group.registered + group.not_started) if group.is_growing else 0
        more = max(0, group.most - group.target)
        if (node or not group.registered) and (coming or more):
            yield NodeGroup(pool or group.name, node, coming, more)


def _pool_of(group: GroupStatus, pools: Iterable[str]) -> str | None:
    """The longest of the pools' names that stands as a word in the group's."""
    named = [pool for pool in pools if re.search(rf"(?<![a-z0-9]){re.escape(pool)}(?![a-z0-9])", group.name)]
    return max(named, key=len, default=None)
