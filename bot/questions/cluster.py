"""A readable cluster, with what several questions and notices need of it worked out once."""

import operator
from collections.abc import Mapping, Sequence
from copy import copy
from functools import cached_property
from typing import NamedTuple

from msgspec.structs import replace

from bot.config import Idle
from bot.forecast import with_bookings
from bot.model import Device, Node, Snapshot
from bot.model.cuda import MEASURED_DRIVER, cuda_on
from bot.model.per_snapshot import nodes_by_name
from bot.model.track_record import Back, Shaky, TrackRecord
from bot.questions.known_names import KnownNames
from bot.questions.published import JsonValue
from bot.sources.collector import Reading
from bot.status import Activity, Fleet, NodeStatus, QueueSummary, Work


class ClusterView(JsonValue):
    """In JSON it is only its name."""

    def __init__(
        self,
        reading: Reading,
        snapshot: Snapshot,
        idle: Idle,
        earlier: "ClusterView | None" = None,
        track_record: TrackRecord | None = None,
    ) -> None:
        self.reading = reading
        self.snapshot = with_bookings(snapshot)
        if track_record and track_record != snapshot.track_record:  # a copy loses what is kept for its snapshot
            self.snapshot = replace(self.snapshot, track_record=track_record)
        self.idle = idle
        self.activity: Activity = Activity(
            self.snapshot, reading.devices, reading.cluster, idle, earlier.activity if earlier else None
        )

    def json(self) -> str:
        return self.name

    @property
    def name(self) -> str:
        return self.reading.name

    @property
    def nodes(self) -> dict[str, Node]:
        return nodes_by_name(self.snapshot)

    @property
    def shaky(self) -> Mapping[str, Shaky]:
        return self.snapshot.track_record.shaky

    def back_of(self, status: NodeStatus) -> Back | None:
        """Its incident may stay open for a moment after a node is back."""
        return self.snapshot.track_record.back.get(status.node.name) if status.is_out_or_faulty else None

    @cached_property
    def _with_measured_drivers(self) -> "ClusterView | None":
        devices = self.activity.by_node if self.has_telemetry else {}
        nodes = tuple(_with_its_driver(node, devices.get(node.name, ())) for node in self.snapshot.nodes)
        if all(map(operator.is_, nodes, self.snapshot.nodes)):
            return None
        view = copy(self)
        view.snapshot = replace(self.snapshot, nodes=nodes)
        return view

    def with_drivers(self) -> "ClusterView":
        """With telemetry's drivers among the nodes' labels, where cuda= looks."""
        return self._with_measured_drivers or self

    @cached_property
    def fleet(self) -> Fleet:
        return Fleet(self.activity)

    @cached_property
    def work(self) -> Work:
        return Work(self.activity)

    @cached_property
    def names(self) -> KnownNames:
        return KnownNames(self.snapshot)

    @cached_property
    def queue_summary(self) -> QueueSummary | None:
        return self.work.queue_summary(self.fleet)

    @property
    def has_telemetry(self) -> bool:
        return self.reading.devices is not None


def _with_its_driver(node: Node, devices: Sequence[Device]) -> Node:
    """Most nodes have labels that say the same, and need no copy."""
    if not devices or not devices[0].driver:
        return node
    labels = {**node.labels, MEASURED_DRIVER: devices[0].driver}
    return node if cuda_on(labels) == cuda_on(node.labels) else replace(node, labels=labels)


class NodeIn(NamedTuple):
    cluster: ClusterView
    node: Node
