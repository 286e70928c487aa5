"""Join telemetry's devices to nodes and to the jobs that hold them."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import NamedTuple, Self

from bot.config import Cluster, Idle, Slurm
from bot.model import Device, Member, Node, Snapshot
from bot.model.node_names import short_host
from bot.model.per_snapshot import nodes_by_name
from bot.model.text import natural
from bot.status.faults import has_errors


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


class Neighbours(NamedTuple):
    """Devices with the same host labels. Those may name their node, the exporter's pod, or just say localhost."""

    devices: list[Device]
    utilization: float | None
    have_errors: bool  # new or old

    @classmethod
    def of(cls, devices: list[Device]) -> Self:
        return cls(devices, mean_of(device.utilization for device in devices), any(map(has_errors, devices)))


def by_host_labels(devices: Sequence[Device]) -> list[Neighbours]:
    by_hosts = defaultdict(list)
    for device in devices:
        by_hosts[device.hosts].append(device)
    return [Neighbours.of(alike) for alike in by_hosts.values()]


class Activity:
    """One cluster's devices, by node. Their holders are worked out only for the nodes that are asked about."""

    def __init__(self, snapshot: Snapshot, devices: Sequence[Neighbours], settings: Cluster) -> None:
        self._snapshot = snapshot
        self._nodes = nodes_by_name(snapshot)
        self._workload_name = settings.workload_name
        # Slurm numbers GPUs by their device files, and exporters by the driver's order. Only the site knows if alike.
        self._orders_agree = isinstance(settings, Slurm) and settings.gpu_order_agrees
        self.by_node: dict[str, list[Device]] = {}
        self.utilization: dict[str, float] = {}  # by node
        self.nodes_with_errors: set[str] = set()
        self.unmatched: list[Device] = []
        for neighbours in devices:
            self._file(neighbours)

    def on(self, node: Node) -> list[tuple[Device, list[Member]]]:
        devices = sorted(self.by_node.get(node.name, ()), key=lambda it: (natural(it.index), natural(it.instance)))
        # An exporter that names no pods still speaks for a job that has the whole node.
        has_one_job = len(node.holders) == 1 and not any(pool.profile for pool in node.pools)
        if has_one_job and node.holders[0].gpus == len(devices) == sum(pool.total for pool in node.pools):
            return [(device, list(node.holders)) for device in devices]
        names_jobs = any(device.job_ids for device in devices)
        return [(device, self._holders(node, device, names_jobs)) for device in devices]

    def of_holder(self, node: Node, holder: Member) -> list[Device]:
        if holder.is_broken:
            return []
        return [device for device, holders in self.on(node) if holder in holders]

    def _file(self, neighbours: Neighbours) -> None:
        devices = neighbours.devices
        if node := self._node_by_host(devices[0]):
            self._add(node, neighbours)
            return
        nodes = [self._node_by_workload(device) for device in devices]
        named = {node.name: node for node in nodes if node}
        if len(named) == 1:
            (node,) = named.values()
            if len({device.index for device in devices}) == len(devices) <= node.cards:
                self._add(node, neighbours)
                return
        for device, node in zip(devices, nodes, strict=True):
            if node:
                self._add(node, Neighbours.of([device]))
            else:
                self.unmatched.append(device)

    def _add(self, node: Node, neighbours: Neighbours) -> None:
        if node.state == "down":  # what a dead node last said is no reading
            return
        if earlier := self.by_node.get(node.name):
            neighbours = Neighbours.of(earlier + neighbours.devices)
        self.by_node[node.name] = neighbours.devices
        if neighbours.have_errors:
            self.nodes_with_errors.add(node.name)
        if neighbours.utilization is not None:
            self.utilization[node.name] = neighbours.utilization

    def _node_by_host(self, device: Device) -> Node | None:
        if device.hosts and (node := self._nodes.get(device.hosts[0])):  # as is usual, and cheap to find
            return node
        for host in (*device.hosts, *map(short_host, device.hosts)):
            if node := self._nodes_by_name.get(host):
                return node
        return None

    def _node_by_workload(self, device: Device) -> Node | None:
        for workload in self._workloads(device):
            if node := self._nodes_by_workload.get(workload):
                return node
        # Unless Prometheus honours labels, the pod is the exporter's own.
        return next(filter(None, (self._nodes_by_name.get(pod) for _, pod in device.workloads)), None)

    @cached_property
    def _nodes_by_name(self) -> Mapping[str, Node]:
        """Each node under its name, and under its short name and its aliases where those are unambiguous."""
        nodes = self._snapshot.nodes
        others = [(name, node) for node in nodes for name in {short_host(node.name), *node.aliases} if name]
        uses = Counter(name for name, _ in others)
        return {name: node for name, node in others if uses[name] == 1} | self._nodes

    @cached_property
    def _nodes_by_workload(self) -> Mapping[str, Node]:
        return {holder.label: node for node in self._snapshot.nodes for holder in node.holders}

    def _workloads(self, device: Device) -> list[str]:
        return [f"{team}/{self._workload_name(name)}" for team, name in device.workloads]

    def _holders(self, node: Node, device: Device, exporter_names_jobs: bool) -> list[Member]:
        if exporter_names_jobs and any(holder.id for holder in node.holders):
            return [holder for holder in node.holders if holder.id in device.job_ids or holder.own_id in device.job_ids]
        ids = {device.uuid}
        # Scheduler indices count slices where an exporter counts cards, so they match only on whole cards.
        if self._orders_agree and all(pool.kind != "mig" for pool in node.pools):
            ids.add(device.index)
        ids.discard("")
        if by_id := [holder for holder in node.holders if ids.intersection(holder.devices)]:
            return by_id
        named = set(self._workloads(device))
        by_name = [holder for holder in node.holders if holder.label in named or named.intersection(holder.sharers)]
        # A whole card's utilisation says nothing of a slice: under MIG it is stuck at 0.
        return [holder for holder in by_name if device.instance or not node.pool(holder.resource).profile]


@dataclass(frozen=True, eq=False)
class GpuReadings:
    """One cluster's telemetry. Joining it to the nodes is costly, and waits until something asks."""

    snapshot: Snapshot
    cluster: Cluster
    idle: Idle
    exist: bool
    grouped_devices: Callable[[], list[Neighbours]]

    @cached_property
    def activity(self) -> Activity:
        return Activity(self.snapshot, self.grouped_devices(), self.cluster)

    @property
    def nodes_with_errors(self) -> set[str]:
        """There usually are none, and then nothing need be joined."""
        if any(neighbours.have_errors for neighbours in self.grouped_devices()):
            return self.activity.nodes_with_errors
        return set()
