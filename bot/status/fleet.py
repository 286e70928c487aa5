"""How a cluster's nodes are."""

from functools import cached_property

from msgspec.structs import replace

from bot.model import Job, Node, Reservation, Shape, Snapshot, Trouble
from bot.model.per_snapshot import nodes_by_name
from bot.model.records import Sample
from bot.status.accounting import sample_of
from bot.status.activity import GpuReadings
from bot.status.faults import OddDriver, driver_of, odd_drivers, troubles_on
from bot.status.idleness import Finding, find_unused
from bot.status.tally import Sizes, Tally, sizes_by_model, sizes_that_start, stranded_gpus, tally

_SEVERITY = {"down": 0, "ready": 1, "sleeping": 1, "draining": 2, "drained": 3, "reserved": 4}


class Fleet:
    def __init__(self, snapshot: Snapshot, readings: GpuReadings) -> None:
        self.snapshot = snapshot
        self._readings = readings

    @cached_property
    def troubled_nodes(self) -> list[Node]:
        """The worst first."""
        faulty = self.gpu_faults
        troubled = [self.with_gpu_faults(it) for it in self.snapshot.nodes if it.is_troubled or it.name in faulty]
        return sorted(troubled, key=lambda node: _SEVERITY[node.state])

    @property
    def maintenance(self) -> list[Reservation]:
        return [window for window in self.snapshot.reservations if window.maintenance]

    @cached_property
    def tally(self) -> list[Tally]:
        return tally(self.snapshot)

    def stranded_on(self, node: Node) -> int:
        return sum(stranded_gpus(self.snapshot, node, pool) for pool in node.pools)

    @cached_property
    def sizes(self) -> Sizes:
        """Of whole GPUs, for a job that names no model, team or user."""
        return sizes_that_start(self.snapshot, Job.of(Shape()))

    @cached_property
    def sizes_by_model(self) -> dict[str, Sizes]:
        return sizes_by_model(self.snapshot, Job.of(Shape()))

    @cached_property
    def findings(self) -> list[Finding]:
        return find_unused(self.snapshot, self._readings.activity, self._readings.idle)

    @cached_property
    def gpu_faults(self) -> dict[str, tuple[Trouble, ...]]:
        """By node."""
        if not any(neighbours.have_errors for neighbours in self._readings.grouped_devices()):
            return {}
        troubles = {
            name: troubles_on(self._readings.activity.on(nodes_by_name(self.snapshot)[name]))
            for name in self._readings.activity.nodes_with_errors
        }
        return {name: found for name, found in troubles.items() if found}

    def with_gpu_faults(self, node: Node) -> Node:
        """Only for showing: the scheduler knows nothing of them."""
        faults = self.gpu_faults.get(node.name)
        return replace(node, faults=node.faults + faults) if faults else node

    @cached_property
    def odd_drivers(self) -> list[OddDriver]:
        devices = self._readings.activity.by_node
        return list(odd_drivers((node, driver_of(node, devices.get(node.name, ()))) for node in self.snapshot.nodes))

    def sample(self) -> Sample:
        stranded = {row.label: row.stranded for row in self.tally}
        return sample_of(self.snapshot, self.findings if self._readings.exist else [], stranded)
