"""Join telemetry's devices to nodes and to the jobs that hold them."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache, cached_property, partial
from statistics import fmean
from typing import NamedTuple, Self

from bot.config import Cluster, Idle
from bot.model import Device, Member, Node, Pool, Snapshot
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


class FoundWorking(NamedTuple):
    """All the held GPUs of a node work, as these devices show."""

    node: Node
    devices: list[Device]
    until: float  # when time alone could change that


class _Group(NamedTuple):
    """Some devices, and what is asked of every node's: summed up once, since that outlasts many snapshots."""

    devices: list[Device]
    utilization: float | None
    has_errors: bool

    @classmethod
    def of(cls, devices: list[Device]) -> Self:
        return cls(devices, mean_of(device.utilization for device in devices), any(map(has_errors, devices)))


def _by_host_labels(devices: Sequence[Device]) -> list[_Group]:
    """Those labels may name their node or the exporter's pod, or just say localhost."""
    by_hosts = defaultdict(list)
    for device in devices:
        by_hosts[device.hosts].append(device)
    return [_Group.of(alike) for alike in by_hosts.values()]


def _by_job_id(node: Node, device: Device) -> list[Member]:
    return [holder for holder in node.holders if holder.id in device.job_ids or holder.own_id in device.job_ids]


class Activity:
    """One cluster's telemetry. Joining it to the nodes is costly, and waits until something asks."""

    def __init__(
        self,
        snapshot: Snapshot,
        devices: Sequence[Device] | None,
        settings: Cluster,
        idle: Idle,
        earlier: "Activity | None" = None,
    ) -> None:
        self.snapshot = snapshot
        self.idle = idle
        self.is_measured = devices is not None
        self._devices = devices
        self.settings = settings
        self._groups: Callable[[], list[_Group]] = cache(partial(_by_host_labels, devices or ()))
        self.found_working: dict[str, FoundWorking] = {}  # by node
        if earlier and earlier._devices is devices:  # telemetry changes less often than the cluster
            self._groups, self.found_working = earlier._groups, earlier.found_working

    @cached_property
    def nodes(self) -> dict[str, Node]:
        return nodes_by_name(self.snapshot)

    @cached_property
    def by_node(self) -> dict[str, list[Device]]:
        return {name: group.devices for name, group in self._joined.items()}

    @cached_property
    def utilization(self) -> dict[str, float]:
        """The mean of each node that has one."""
        return {name: group.utilization for name, group in self._joined.items() if group.utilization is not None}

    @cached_property
    def nodes_with_errors(self) -> set[str]:
        if not any(group.has_errors for group in self._groups()):  # as is usual, and then nothing need be joined
            return set()
        return {name for name, group in self._joined.items() if group.has_errors}

    @property
    def unmatched(self) -> list[Device]:
        return [device for node, group in self._matches() if node is None for device in group.devices]

    def on(self, node: Node) -> list[tuple[Device, list[Member]]]:
        """Each of its devices, with those who hold it."""
        devices = sorted(self.by_node.get(node.name, ()), key=lambda it: (natural(it.index), natural(it.instance)))
        # An exporter that names no pods still speaks for a job that has the whole node.
        has_one_job = len(node.holders) == 1 and not any(pool.profile for pool in node.pools)
        if has_one_job and node.holders[0].gpus == len(devices) == sum(pool.total for pool in node.pools):
            return [(device, list(node.holders)) for device in devices]
        if any(device.job_ids for device in devices) and any(holder.id for holder in node.holders):
            return [(device, _by_job_id(node, device)) for device in devices]
        labelled = [(holder, {holder.label, *holder.sharers}) for holder in node.holders]
        return [
            (device, self._by_device_id(node, device) or self._by_name(node, device, labelled)) for device in devices
        ]

    def use_on(self, node: Node) -> Use | None:
        return use_of(self.by_node.get(node.name, ()))

    def pool_of(self, holder: Member) -> Pool:
        return self.nodes[holder.node].pool(holder.resource)

    @cached_property
    def _joined(self) -> dict[str, _Group]:
        """By node."""
        joined: dict[str, _Group] = {}
        for node, group in self._matches():
            if node is None or node.state == "down":  # what a dead node last said is no reading
                continue
            earlier = joined.get(node.name)
            joined[node.name] = _Group.of(earlier.devices + group.devices) if earlier else group
        return joined

    def _matches(self) -> Iterator[tuple[Node | None, _Group]]:
        for group in self._groups():
            if node := self._node_by_host(group.devices[0]) or self._node_of_all(group.devices):
                yield node, group
                continue
            for device in group.devices:
                yield self._node_by_workload(device), _Group.of([device])

    def _node_of_all(self, devices: Sequence[Device]) -> Node | None:
        """The one node that their workloads are on, if it has cards enough for them all."""
        named = {node.name: node for node in map(self._node_by_workload, devices) if node}
        if len(named) != 1:
            return None
        (node,) = named.values()
        return node if len({device.index for device in devices}) == len(devices) <= node.cards else None

    def _node_by_host(self, device: Device) -> Node | None:
        if device.hosts and (node := self.nodes.get(device.hosts[0])):  # as is usual, and cheap to find
            return node
        for host in (*device.hosts, *map(short_host, device.hosts)):
            if node := self._nodes_by_any_name.get(host):
                return node
        return None

    def _node_by_workload(self, device: Device) -> Node | None:
        for workload in self._workloads(device):
            if node := self._nodes_by_workload.get(workload):
                return node
        # Unless Prometheus honours labels, the pod is the exporter's own.
        return next(filter(None, (self._nodes_by_any_name.get(pod) for _, pod in device.workloads)), None)

    @cached_property
    def _nodes_by_any_name(self) -> Mapping[str, Node]:
        """Each node under its name, and under its short name and its aliases where those are unambiguous."""
        nodes = self.snapshot.nodes
        others = [(name, node) for node in nodes for name in {short_host(node.name), *node.aliases} if name]
        uses = Counter(name for name, _ in others)
        return {name: node for name, node in others if uses[name] == 1} | self.nodes

    @cached_property
    def _nodes_by_workload(self) -> Mapping[str, Node]:
        return {holder.label: node for node in self.snapshot.nodes for holder in node.holders}

    def _workloads(self, device: Device) -> list[str]:
        return [f"{team}/{self.settings.workload_name(name)}" for team, name in device.workloads]

    def _by_device_id(self, node: Node, device: Device) -> list[Member]:
        ids = {device.uuid}
        # Scheduler indices count slices where an exporter counts cards, so they match only on whole cards.
        if self.settings.numbers_gpus_as_exporters_do and all(pool.kind != "mig" for pool in node.pools):
            ids.add(device.index)
        ids.discard("")
        return [holder for holder in node.holders if holder.devices and not ids.isdisjoint(holder.devices)]

    def _by_name(self, node: Node, device: Device, labelled: Sequence[tuple[Member, set[str]]]) -> list[Member]:
        """Each of the node's holders comes with the workloads that it stands for."""
        named = self._workloads(device)
        by_name = [holder for holder, labels in labelled if not labels.isdisjoint(named)]
        # A whole card's utilisation says nothing of a slice: under MIG it is stuck at 0.
        return [holder for holder in by_name if device.instance or not node.pool(holder.resource).profile]
