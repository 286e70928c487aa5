"""Which nodes' drivers differ from their peers'."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from msgspec import Struct

from bot.model import Device, Node
from bot.model.text import natural

_LABEL = "nvidia.com/cuda.driver-version.full"
_OLDER_LABELS = ("nvidia.com/cuda.driver.major", "nvidia.com/cuda.driver.minor", "nvidia.com/cuda.driver.rev")


class OddDriver(Struct, frozen=True):
    cluster: str
    node: str
    version: str
    usual: str
    peers: int  # that have the usual one


def odd_drivers(cluster: str, nodes: Iterable[Node], devices: Mapping[str, Sequence[Device]]) -> list[OddDriver]:
    """Peers have the same model. Where no version is the commonest, the newest counts as usual."""
    by_model = defaultdict(list)
    for node in nodes:
        if version := _driver_of(node, devices.get(node.name, ())):
            by_model[node.pools[0].model].append((node.name, version))
    odd = []
    for peers in by_model.values():
        versions = Counter(version for _, version in peers)
        usual = max(versions, key=lambda version: (versions[version], natural(version)))
        odd += [OddDriver(cluster, name, it, usual, versions[usual]) for name, it in peers if it != usual]
    return odd


def _driver_of(node: Node, devices: Sequence[Device]) -> str:
    if devices and devices[0].driver:
        return devices[0].driver
    labels = node.labels
    return labels.get(_LABEL) or ".".join([labels[part] for part in _OLDER_LABELS if labels.get(part)])
