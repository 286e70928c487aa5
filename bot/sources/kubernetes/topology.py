"""The node labels that say where a node sits."""

from collections.abc import Iterable

from bot.model import Node

# The narrowest level first, and for each its usual labels.
_LEVELS = {
    "nvlink": ("nvidia.com/gpu.clique", "accelerator.topograph.run/domain", "network.topology.nvidia.com/accelerator"),
    "rack": (
        "cloud.google.com/gce-topology-subblock",
        "topology.k8s.aws/network-node-layer-3",
        "network.topology.nvidia.com/leaf",
        "fabric.topograph.run/tier-0",
        "topology.kubernetes.io/rack",
        "cloud.provider.com/topology-rack",
        "rack",
    ),
    "block": (
        "cloud.google.com/gce-topology-block",
        "topology.k8s.aws/network-node-layer-2",
        "network.topology.nvidia.com/block",
        "network.topology.nvidia.com/spine",
        "fabric.topograph.run/tier-1",
        "topology.kubernetes.io/block",
        "cloud.provider.com/topology-block",
        "block",
    ),
    "zone": ("topology.kubernetes.io/zone", "failure-domain.beta.kubernetes.io/zone", "zone"),
}
_KEYS = frozenset(key for keys in _LEVELS.values() for key in keys)


def topology_of(nodes: Iterable[Node]) -> dict[str, str]:
    """The label that these nodes use for each level. With racks but no blocks, a rack is the block."""
    present: set[str] = set()
    for node in nodes:
        present.update(filter(node.labels.__contains__, _KEYS))
    found = {level: next(filter(present.__contains__, keys), "") for level, keys in _LEVELS.items()}
    found["block"] = found["block"] or found["rack"]
    return {level: key for level, key in found.items() if key}
