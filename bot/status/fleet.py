"""How a cluster's nodes are. Each part is worked out when it is first asked for, once for each snapshot."""

from collections import Counter
from functools import cached_property

from bot.model import Device, Job, Reservation, Shape, Snapshot, Trouble
from bot.model.records import Sample
from bot.model.text import natural
from bot.status.accounting import sample_of
from bot.status.activity import GpuReadings
from bot.status.drivers import OddDriver, odd_drivers
from bot.status.faults import faults_on, has_an_old_error
from bot.status.idleness import Finding, find_unused
from bot.status.node_status import NodeStatus, ShownState, status_of
from bot.status.tally import Sizes, Tally, sizes_by_model, sizes_that_start, tally

_WORST_FIRST: tuple[ShownState, ...] = ("down", "faulty", "closed", "draining", "drained", "reserved")


class Fleet:
    def __init__(self, snapshot: Snapshot, readings: GpuReadings) -> None:
        self.snapshot = snapshot
        self._readings = readings

    @cached_property
    def nodes(self) -> dict[str, NodeStatus]:
        """By name."""
        snapshot, faults = self.snapshot, self.faults
        return {node.name: status_of(snapshot, node, faults.get(node.name, ())) for node in snapshot.nodes}

    @cached_property
    def faults(self) -> dict[str, tuple[Trouble, ...]]:
        """By node, for those that have any. It costs far less than every node's status."""
        with_errors = self._readings.nodes_with_errors
        found = {}
        for node in self.snapshot.nodes:
            devices = self._readings.activity.on(node) if node.name in with_errors else ()
            if faults := faults_on(node, devices):
                found[node.name] = faults
        return found

    @cached_property
    def out_or_faulty(self) -> list[NodeStatus]:
        """The worst first."""
        found = [status for status in self._not_ready if status.is_out_or_faulty]
        return sorted(found, key=lambda status: _WORST_FIRST.index(status.state))

    @property
    def reserved(self) -> list[NodeStatus]:
        """They are sound, and kept for someone."""
        return [status for status in self._not_ready if status.state == "reserved" and not status.is_out_or_faulty]

    @cached_property
    def stranded(self) -> list[NodeStatus]:
        return [status for status in self.nodes.values() if status.stranded]

    @cached_property
    def _not_ready(self) -> list[NodeStatus]:
        return [status for status in self.nodes.values() if status.state != "ready"]

    @property
    def maintenance(self) -> list[Reservation]:
        return [window for window in self.snapshot.reservations if window.maintenance]

    @cached_property
    def tally(self) -> list[Tally]:
        return tally(self.nodes.values())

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
    def idle(self) -> Counter[tuple[str, str]]:
        """Of the busy GPUs, by node and resource. It is apart from their status, since it reads every GPU's history."""
        idle: Counter[tuple[str, str]] = Counter()
        for finding in self._findings_of_telemetry:
            if finding.level == "idle":
                idle[finding.node.name, finding.pool.resource] += finding.gpus
        return idle

    @cached_property
    def old_errors(self) -> list[tuple[str, Device]]:
        """Each with its node's name."""
        names = sorted(self._readings.nodes_with_errors, key=natural)
        return [(name, it) for name in names for it in self._readings.activity.by_node[name] if has_an_old_error(it)]

    @cached_property
    def odd_drivers(self) -> list[OddDriver]:
        return odd_drivers(self._readings.cluster.name, self.snapshot.nodes, self._readings.activity.by_node)

    def sample(self) -> Sample:
        return sample_of(self.nodes.values(), self._findings_of_telemetry)

    @property
    def _findings_of_telemetry(self) -> list[Finding]:
        return self.findings if self._readings.exist else []
