"""Join telemetry's devices to nodes and to the jobs that hold them."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from statistics import fmean
from typing import NamedTuple

from bot.model import Device, Holder, Node, Snapshot
from bot.model.node_names import short_host
from bot.model.text import natural


class Use(NamedTuple):
    """In per cent; None is unknown."""

    utilization: float | None
    memory: float | None


def mean_of(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


def use_of(devices: Sequence[Device]) -> Use | None:
    if not devices:
        return None
    return Use(mean_of(device.utilization for device in devices), mean_of(device.memory_percent for device in devices))


class Activity:
    """One cluster's devices, by node. Their holders are worked out only for the nodes that are asked about."""

    def __init__(self, snapshot: Snapshot, devices: Sequence[Device], workload_name: Callable[[str], str]) -> None:
        self._snapshot = snapshot
        self._workload_name = workload_name
        self.by_node: dict[str, list[Device]] = defaultdict(list)
        self.unmatched: list[Device] = []
        for device in devices:
            if name := self._node_of(device):
                self.by_node[name].append(device)
            else:
                self.unmatched.append(device)

    def on(self, node: Node) -> list[tuple[Device, list[Holder]]]:
        devices = sorted(self.by_node.get(node.name, ()), key=lambda it: (natural(it.index), natural(it.instance)))
        # An exporter that names no pods still speaks for a job that has the whole node.
        has_one_job = len(node.holders) == 1 and not any(pool.profile for pool in node.pools)
        if has_one_job and node.holders[0].gpus == len(devices) == sum(pool.total for pool in node.pools):
            return [(device, list(node.holders)) for device in devices]
        return [(device, self._holders(node, device)) for device in devices]

    def of_holder(self, node: Node, holder: Holder) -> list[Device]:
        return [device for device, holders in self.on(node) if holder in holders]

    def _node_of(self, device: Device) -> str | None:
        for host in (*device.hosts, *map(short_host, device.hosts)):
            if name := self._node_by_host.get(host):
                return name
        # The host label may be the exporter pod's name, or localhost.
        for workload in self._workloads(device):
            if name := self._node_by_workload.get(workload):
                return name
        return None

    @cached_property
    def _node_by_host(self) -> Mapping[str, str]:
        """Each node under its name, and under its short name where that is unambiguous."""
        names = [node.name for node in self._snapshot.nodes]
        uses = Counter(map(short_host, names))
        by_short_name = {short_host(name): name for name in names if uses[short_host(name)] == 1}
        return by_short_name | {name: name for name in names}

    @cached_property
    def _node_by_workload(self) -> Mapping[str, str]:
        return {holder.label: holder.node for holder in self._snapshot.holders}

    def _workloads(self, device: Device) -> list[str]:
        return [f"{team}/{self._workload_name(name)}" for team, name in device.workloads]

    def _holders(self, node: Node, device: Device) -> list[Holder]:
        ids = {device.uuid}
        # Scheduler indices count slices where an exporter counts cards, so they match only on whole cards.
        if all(pool.kind != "mig" for pool in node.pools):
            ids.add(device.index)
        ids.discard("")
        if by_id := [holder for holder in node.holders if ids.intersection(holder.devices)]:
            return by_id
        named = set(self._workloads(device))
        by_name = [holder for holder in node.holders if holder.label in named or named.intersection(holder.sharers)]
        # A whole card's utilisation says nothing of a slice: under MIG it is stuck at 0.
        return [holder for holder in by_name if device.instance or not node.pool(holder.resource).profile]
