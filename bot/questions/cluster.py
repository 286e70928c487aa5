"""A readable cluster, with what several questions and notices need of it worked out once."""

from collections.abc import Callable
from functools import cache, cached_property, partial
from typing import NamedTuple

from bot.config import Idle
from bot.model import Node, Snapshot
from bot.model.per_snapshot import nodes_by_name
from bot.questions.known_names import KnownNames
from bot.questions.published import JsonValue
from bot.sources.collector import Reading
from bot.status.activity import Activity, GpuReadings, Neighbours, by_host_labels
from bot.status.fleet import Fleet
from bot.status.queue import QueueSummary, summarise_queue
from bot.status.work import Work


class ClusterView(JsonValue):
    """In JSON it is only its name."""

    def __init__(self, reading: Reading, snapshot: Snapshot, idle: Idle, earlier: "ClusterView | None" = None) -> None:
        self.reading = reading
        self.snapshot = snapshot
        self.idle = idle
        self.grouped_devices: Callable[[], list[Neighbours]] = cache(partial(by_host_labels, reading.devices or ()))
        if earlier and earlier.reading.devices is reading.devices:  # telemetry changes less often than the cluster
            self.grouped_devices = earlier.grouped_devices

    def json(self) -> str:
        return self.name

    @property
    def name(self) -> str:
        return self.reading.name

    @property
    def nodes(self) -> dict[str, Node]:
        return nodes_by_name(self.snapshot)

    @cached_property
    def fleet(self) -> Fleet:
        return Fleet(self.snapshot, self._gpu_readings)

    @cached_property
    def work(self) -> Work:
        return Work(self.snapshot, self._gpu_readings)

    @cached_property
    def names(self) -> KnownNames:
        return KnownNames(self.snapshot)

    @property
    def activity(self) -> Activity:
        return self._gpu_readings.activity

    @cached_property
    def _gpu_readings(self) -> GpuReadings:
        return GpuReadings(self.snapshot, self.reading.cluster, self.idle, self.has_telemetry, self.grouped_devices)

    @cached_property
    def queue_summary(self) -> QueueSummary | None:
        return summarise_queue(self.work.jobs.waiting_parts, self.fleet.tally)

    @property
    def has_telemetry(self) -> bool:
        return self.reading.devices is not None


class NodeIn(NamedTuple):
    cluster: ClusterView
    node: Node
