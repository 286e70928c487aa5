"""The page of metrics: the bot's own, and the fleet's."""

import asyncio
from collections.abc import Callable, Iterator, Mapping, Sequence

from prometheus_client import CollectorRegistry, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from bot.model import clock
from bot.model.statuses import OwnFault
from bot.questions.cluster import ClusterView
from bot.questions.dispatcher import Dispatcher
from handlers.server.fleet_metrics import fleet_metrics


class _Fleet(Collector):
    def __init__(self, clusters: Sequence[ClusterView]) -> None:
        self._clusters = clusters

    def collect(self) -> Iterator[Metric]:
        return fleet_metrics(self._clusters)


class Metrics:
    def __init__(
        self,
        dispatcher: Dispatcher,
        deliveries: Mapping[str, int],
        connected: Callable[[], bool],
        leads: Callable[[], bool],
        faults: Callable[[], Sequence[OwnFault]],
    ) -> None:
        self._dispatcher, self._deliveries, self._connected = dispatcher, deliveries, connected
        self._leads, self._faults = leads, faults
        self._counting = asyncio.Lock()  # so that a flood of scrapes takes one thread
        self._registry = CollectorRegistry()
        self._latency = Histogram(
            "gpus_command_seconds",
            "From a question's arrival to its answer.",
            ["question"],
            buckets=(0.005, 0.02, 0.05, 0.2, 1, 3, 10, 60),
            registry=self._registry,
        )
        ProcessCollector(registry=self._registry)
        self._registry.register(self)

    def answered(self, question: str, seconds: float) -> None:
        self._latency.labels(question).observe(seconds)

    async def page(self) -> bytes:
        readings = [collector.latest() for collector in self._dispatcher.collectors]
        views = [self._dispatcher.view(reading) for reading in readings if reading.is_current]
        fleet = _Fleet([view for view in views if view and not view.snapshot.usage_unknown])
        async with self._counting:
            return generate_latest(self._registry) + await asyncio.to_thread(generate_latest, fleet)

    def collect(self) -> Iterator[Metric]:
        age = GaugeMetricFamily("gpus_snapshot_age_seconds", "Since the last contact.", labels=["cluster"])
        errors = CounterMetricFamily("gpus_upstream_errors", "Failed reads.", labels=["cluster", "source"])
        for collector in self._dispatcher.collectors:
            name, snapshot = collector.cluster.name, collector.latest().snapshot
            if snapshot:
                age.add_metric([name], clock.now() - snapshot.observed_at)
            errors.add_metric([name, "cluster"], collector.snapshots.failures)
            if collector.devices:
                errors.add_metric([name, "telemetry"], collector.devices.failures)
        deliveries = CounterMetricFamily("gpus_deliveries", "Attempts to send notices.", labels=["outcome"])
        for outcome in ("posted", "edited", "refused", "unclear"):
            deliveries.add_metric([outcome], self._deliveries.get(outcome, 0))
        yield from (age, errors, deliveries)
        yield GaugeMetricFamily("gpus_socket_connected", "Whether Slack can reach us.", self._connected())
        yield GaugeMetricFamily("gpus_leader", "Whether this replica sends the notices.", self._leads())
        faults = {fault.code for fault in self._faults()}
        yield GaugeMetricFamily(
            "gpus_state_writable", "Whether the last write of the state worked.", "state" not in faults
        )
        yield GaugeMetricFamily("gpus_can_post", "Whether notices reach their channels.", "posting" not in faults)
