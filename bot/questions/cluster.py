"""A readable cluster, with what several questions and notices need of it worked out once."""

from collections.abc import Mapping
from copy import copy
from functools import cached_property
from typing import NamedTuple

from msgspec.structs import replace

from bot.config import Idle
from bot.forecast import with_bookings
from bot.model import Node, Snapshot
from bot.model.cuda import MEASURED_DRIVER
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
        drivers = {name: it[0].driver for name, it in self.activity.by_node.items() if it and it[0].driver}
        if all(MEASURED_DRIVER in self.nodes[name].labels for name in drivers):
            return None
        nodes = tuple(
            replace(node, labels={**node.labels, MEASURED_DRIVER: drivers[node.name]}) if node.name in drivers else node
            for node in self.snapshot.nodes
        )
        view = copy(self)
        view.snapshot = replace(self.snapshot, nodes=nodes)
        return view

    def with_drivers(self) -> "ClusterView":
        """With telemetry's drivers among the nodes' labels, where cuda= looks. It costs a copy of every node."""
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
        return self.work.queue_summary(self.fleet.tally)

    @property
    def has_telemetry(self) -> bool:
        return self.reading.devices is not None


class NodeIn(NamedTuple):
    cluster: ClusterView
    node: Node
