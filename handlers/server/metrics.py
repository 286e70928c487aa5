"""The page of metrics: the bot's own for anyone, and those of the clusters that the scraper may see."""

import asyncio
from collections.abc import Callable, Iterator, Mapping, Sequence

from prometheus_client import CollectorRegistry, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector as MetricSource

from bot.config import Token
from bot.model import clock
from bot.model.statuses import OwnFault
from bot.questions.dispatcher import Dispatcher
from bot.sources.collector import Collector
from handlers.server.fleet_metrics import fleet_metrics
from handlers.server.tokens import shown_to


class _Once(MetricSource):
    def __init__(self, metrics: Iterator[Metric]) -> None:
        self._metrics = metrics

    def collect(self) -> Iterator[Metric]:
        return self._metrics


class Metrics:
    def __init__(
        self,
        dispatcher: Dispatcher,
        deliveries: Mapping[str, int] | None,  # None without Slack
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

    async def page(self, token: Token | None) -> bytes:
        collectors = shown_to(token, self._dispatcher.collectors)
        readings = [collector.latest() for collector in collectors]
        views = [await asyncio.to_thread(self._dispatcher.view, it) for it in readings if it.is_current]
        counted = [view for view in views if view and not view.snapshot.usage_unknown]
        fleet = _Once(fleet_metrics(counted, names_teams=token is not None))
        async with self._counting:
            health = generate_latest(self._registry) + generate_latest(_Once(_contact_metrics(collectors)))
            return health + await asyncio.to_thread(generate_latest, fleet)

    def collect(self) -> Iterator[Metric]:
        yield GaugeMetricFamily("gpus_socket_connected", "Whether Slack can reach us.", self._connected())
        yield GaugeMetricFamily("gpus_leader", "Whether this replica records and notifies.", self._leads())
        faults = {fault.code for fault in self._faults()}
        yield GaugeMetricFamily(
            "gpus_state_writable", "Whether the last write of the state worked.", "state" not in faults
        )
        if self._deliveries is None:  # a 1 would be untrue, and a 0 would set off alerts
            return
        deliveries = CounterMetricFamily("gpus_deliveries", "Attempts to send notices.", labels=["outcome"])
        for outcome in ("posted", "edited", "refused", "unclear"):
            deliveries.add_metric([outcome], self._deliveries.get(outcome, 0))
        yield deliveries
        yield GaugeMetricFamily("gpus_can_post", "Whether notices reach their channels.", "posting" not in faults)


def _contact_metrics(collectors: Sequence[Collector]) -> Iterator[Metric]:
    age = GaugeMetricFamily("gpus_snapshot_age_seconds", "Since the last contact.", labels=["cluster"])
    errors = CounterMetricFamily("gpus_upstream_errors", "Failed reads.", labels=["cluster", "source"])
    for collector in collectors:
        name, snapshot = collector.cluster.name, collector.latest().snapshot
        if snapshot:
            age.add_metric([name], clock.now() - snapshot.observed_at)
        errors.add_metric([name, "cluster"], collector.snapshots.failures)
        if collector.devices:
            errors.add_metric([name, "telemetry"], collector.devices.failures)
    yield from (age, errors)
