"""Ask Prometheus what one job used: find its own GPUs' series, and sum them up over its own time."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from bot.config import Cluster, Idle
from bot.errors import UpstreamError
from bot.model import clock
from bot.model.efficiency import Efficiency, Xid
from bot.model.units import MINUTE
from bot.sources.telemetry import container_queries
from bot.sources.telemetry.metrics import (
    HOST_LABELS,
    IDENTITY_LABELS,
    JOB_LABELS,
    METRICS,
    WORKLOAD_LABELS,
    XID,
    DeviceKey,
    Labels,
    counted_xid,
    identity,
)
from bot.sources.telemetry.own_gpus import ECHO_LASTS, ENOUGH_COVERAGE, GpuUse, OwnGpus, gpu_efficiency, node_called
from bot.sources.telemetry.promql import Period, Server, Tagged, any_of, equals, matches, span, tagged

_ACTIVITY = [name for name, metric in METRICS.items() if metric.field == "activity"]
_MEMORY = [name for name, metric in METRICS.items() if metric.field == "used"]
_SHORTEST = ECHO_LASTS + 30  # seconds: a shorter job may not have one reading of its own
_XID_BEFORE_END = 5 * MINUTE  # the other members may hang for a while before they give up

_Figures = dict[tuple[DeviceKey, str], list[dict[str, float]]]  # by GPU and metric; one for each of its names


class _Search(NamedTuple):
    """One way in which an exporter may say whose a series is."""

    label: str
    pattern: str
    namespace: str = ""  # a matcher


class _Series(NamedTuple):
    search: _Search
    metric: str
    labels: Labels
    node: str  # empty if unknown

    @property
    def key(self) -> tuple[str, DeviceKey]:
        return self.labels[self.search.label], identity(self.labels)


class JobQueries:
    """Two queries as a rule. One more each for an exporter that names no jobs, for sentinels, and after a failure."""

    def __init__(self, server: Server, own: OwnGpus, settings: Cluster, idle: Idle) -> None:
        self._server, self._own, self._settings, self._idle = server, own, settings, idle
        self._run, self._pods, self._hosts = own.run, own.pods, own.hosts()
        # A sample at the very end is the next job's.
        self._period = Period(own.run.started or 0, (own.run.ended or clock.now()) - 1)

    async def efficiency(self) -> Efficiency:
        if self._period.seconds < _SHORTEST:
            return Efficiency()
        series = [] if self._own.are_shared else await self._named_series() or await self._seated_series()
        containers = container_queries.parts(self._server, self._own, self._settings, self._period)
        results = await self._server.results([*self._statistics(series), *containers], self._period.end)
        figures = _figures_in(results, series)
        if _has_sentinels(figures):
            valid = await self._server.results(self._statistics(series, without_sentinels=True), self._period.end)
            figures = _figures_in(valid, series)
        activity, memory = _uses(figures, _ACTIVITY), _uses(figures, _MEMORY)
        efficiency = gpu_efficiency(self._run.gpus, activity, memory, self._idle.utilization)
        efficiency = efficiency.filled_from(container_queries.efficiency_in(results, self._own, self._settings))
        with suppress(UpstreamError):  # the figures hold without them
            efficiency = replace(efficiency, xids=await self._last_xids(series))
        return efficiency

    async def _named_series(self) -> list[_Series]:
        """Those that the exporter gives to its pods, or to its id."""
        if job_ids := self._own.job_ids:
            return await self._find(_Search(label, any_of(job_ids)) for label in JOB_LABELS)
        pods = container_queries.pod_pattern(self._own, self._settings)
        return await self._find(_Search(pod, pods, equals(team, self._run.team)) for team, pod in WORKLOAD_LABELS)

    async def _seated_series(self) -> list[_Series]:
        """Those of the GPUs that its scheduler gave it."""
        devices = {node: self._own.devices_on(node) for node in set(self._hosts.values())}
        whole_nodes = {node: self._own.cards_if_all_on(node) for node in devices}
        hosts = [host for host, node in self._hosts.items() if devices[node] or whole_nodes[node]]
        if not hosts:
            return []
        found = await self._find(_Search(label, rf"(?i)({any_of(hosts)})([.:].*)?") for label in HOST_LABELS)
        cards = Counter(node for node, _ in {(it.node, identity(it.labels)) for it in found})

        def is_own(series: _Series) -> bool:
            if cards[series.node] <= whole_nodes[series.node]:  # an exporter may see cards that no scheduler has
                return True
            return any(series.labels.get(label) in devices[series.node] for label in ("UUID", "gpu", "gpu_id"))

        return list(filter(is_own, found))

    async def _find(self, searches: Iterable[_Search]) -> list[_Series]:
        """The series of activity from the one search that finds most."""
        by_label = {search.label: search for search in searches}
        parts = []
        for search in by_label.values():
            for metric in _ACTIVITY:
                selector = self._selector(metric, search.namespace, matches(search.label, search.pattern))
                parts.append(tagged(f"count_over_time({selector}[{self._period.span}])", f"{search.label} {metric}"))
        found = defaultdict(list)
        for (label, metric), labels, _ in await self._server.results(parts, self._period.end):
            node = self._node_if_own(label, labels)
            is_a_slice = "GPU_I_ID" in labels or "gpu_partition_id" in labels
            if node is not None and (is_a_slice or not self._own.are_slices):  # a card's readings are no slice's
                found[label].append(_Series(by_label[label], metric, labels, node))
        return max((found[label] for label in by_label), key=len)

    def _node_if_own(self, label: str, labels: Labels) -> str | None:
        value = labels.get(label, "")
        if label in HOST_LABELS:
            return node_called(value, self._hosts)
        if label in JOB_LABELS:
            return next(filter(None, (node_called(labels.get(it, ""), self._hosts) for it in HOST_LABELS)), "")
        seat = self._pods.get(self._settings.workload_name(value))
        return seat.node if seat else None

    def _selector(self, metric: str, *matchers: str) -> str:
        return self._server.selector(metric, *matchers, "" if METRICS[metric].valid_on_slices else 'GPU_I_ID=""')

    def _statistics(self, series: list[_Series], without_sentinels: bool = False) -> Iterator[str]:
        """Leaving sentinels out takes resampling, which costs more and is less exact."""
        if not series:
            return
        search, period = series[0].search, self._period
        named = matches(search.label, any_of(it.labels[search.label] for it in series))
        by = f"by ({', '.join(dict.fromkeys([search.label, *IDENTITY_LABELS]))})"
        activity = sorted({it.metric for it in series})
        exporters = {name.partition("_")[0] for name in activity}
        memory = [name for name in _MEMORY if name.partition("_")[0] in exporters]
        for name in (*activity, *memory):
            selector = self._selector(name, search.namespace, named)
            valid = f"({selector} >= 0 <= {METRICS[name].ceiling})"
            source, step = (valid, f":{period.fine_step}") if without_sentinels else (selector, "")
            whole, own = f"{source}[{period.span}{step}]", f"{source}[{period.after(ECHO_LASTS).span}{step}]"
            yield tagged(f"sum {by} (sum_over_time({whole})) / sum {by} (count_over_time({whole}))", f"mean {name}")
            yield tagged(f"max {by} (max_over_time({own}))", f"peak {name}")
            yield tagged(period.coverage(f"max {by} {valid}"), f"coverage {name}")

    async def _last_xids(self, series: list[_Series]) -> tuple[Xid, ...]:
        """Those that came to its GPUs as it failed. An exporter repeats the last one for ever."""
        ending = self._run.ending
        cards = {it.labels["UUID"]: it for it in series if it.labels.get("UUID")}
        if not (cards and ending and self._run.ended) or ending.trouble or ending.cause not in ("exit", "unknown"):
            return ()
        end = min(clock.now(), self._period.end + ECHO_LASTS)
        last = Period(max(self._period.start + ECHO_LASTS, self._period.end - _XID_BEFORE_END), end)
        named, before = matches("UUID", any_of(cards)), f"offset {last.span}"
        xids = self._server.selector(XID, named)
        lately = f'count_over_time((count_values by (UUID) ("xid", {xids}))[{last.span}:{span(5)}])'
        earlier = f'count_values by (UUID) ("xid", {xids} {before})'
        was_watched = f"{self._server.selector(series[0].metric, named)} {before}"  # or else its age is unknown
        query = tagged(f"({lately} unless {earlier}) and on (UUID) {was_watched}", f"new {XID}")
        found = []
        for _, labels, _ in await self._server.results([query], end):
            card, code = cards.get(labels.get("UUID", "")), counted_xid(labels)
            if card and code and code <= METRICS[XID].ceiling:
                found.append(Xid(card.node, card.labels.get("gpu") or card.labels["UUID"][4:10], code))
        return tuple(sorted(found))


def _figures_in(results: Iterable[Tagged], series: list[_Series]) -> _Figures:
    own = {it.key for it in series}
    by_name: dict[tuple[DeviceKey, str, frozenset[tuple[str, str]]], dict[str, float]] = defaultdict(dict)
    for (statistic, metric), labels, value in results:
        if metric in METRICS and (labels.get(series[0].search.label), identity(labels)) in own:
            scale = 1 if statistic == "coverage" else METRICS[metric].scale
            by_name[identity(labels), metric, frozenset(labels.items())][statistic] = value * scale
    figures = defaultdict(list)
    for (gpu, metric, _), statistics in by_name.items():
        figures[gpu, metric].append(statistics)
    return figures


def _has_sentinels(figures: _Figures) -> bool:
    for (_, name), parts in figures.items():
        ceiling = METRICS[name].ceiling * METRICS[name].scale
        if not all(0 <= part.get(statistic, 0) <= ceiling for part in parts for statistic in ("mean", "peak")):
            return True
    return False


def _uses(figures: _Figures, metrics: list[str]) -> list[GpuUse]:
    """One for each GPU. Of two metrics that cover the time, the one that shows more counts: either may stick at 0."""
    by_gpu = defaultdict(list)
    for (gpu, metric), parts in figures.items():
        known = [part for part in parts if part.keys() >= {"coverage", "mean", "peak"}]
        if metric in metrics and known:
            coverage = sum(part["coverage"] for part in known)
            mean = sum(part["mean"] * part["coverage"] for part in known) / coverage
            by_gpu[gpu].append(GpuUse(min(1, coverage), mean, max(part["peak"] for part in known)))
    best = []
    for uses in by_gpu.values():
        use = max(uses, key=lambda it: (it.coverage >= ENOUGH_COVERAGE, it.mean))
        best.append(use._replace(peak=max(it.peak for it in uses)))
    return best
