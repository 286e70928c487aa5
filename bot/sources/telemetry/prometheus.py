"""Prometheus, or anything with its query API: a few queries a refresh, whatever the cluster's size."""

import asyncio
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence, Set
from contextlib import suppress

from msgspec import Struct, structs

from bot import config
from bot.errors import UpstreamError
from bot.model import Device, clock
from bot.model.efficiency import Efficiency
from bot.model.job_runs import JobRun
from bot.model.units import DAY, MINUTE
from bot.sources.base import Telemetry
from bot.sources.telemetry.job_queries import JobQueries
from bot.sources.telemetry.metrics import (
    HEAT_COUNTS_FOR,
    IDENTITY_LABELS,
    METRICS,
    TIME_TOO_HOT,
    XID,
    XID_COUNT,
    XID_IS_NEW_FOR,
    DeviceKey,
    Gatherer,
    Metric,
    XidLog,
    counted_xid,
    identity,
    shared,
)
from bot.sources.telemetry.own_gpus import OwnGpus
from bot.sources.telemetry.promql import Result, Server, any_of, matches, span, tagged
from bot.sources.telemetry.window import bucket_seconds, stall_bucket_seconds

_HISTORY, _HISTORY_STEP = DAY, 5 * MINUTE  # how far back, and how finely, "idle for how long" is known
_XID_STEP = MINUTE
_XID_SPAN = XID_IS_NEW_FOR + 5 * MINUTE  # a sample is news only beside the one before it
_MOST_CARDS_NAMED = 2000  # in one query, which is then 100 kB. For more, it asks for every card's samples
_BY_DEVICE = f"by ({', '.join(IDENTITY_LABELS)})"
_LOWEST_WINS = ("first", "without_xid")  # of the other statistics, the highest

Statistics = Callable[[str, Metric], Iterator[tuple[str, str]]]


class Prometheus(Telemetry):
    def __init__(self, settings: config.Prometheus, idle: config.Idle, cluster: config.Cluster) -> None:
        self._server, self.idle, self._cluster = Server(settings), idle, cluster

    async def fetch(self) -> Sequence[Device]:
        present = Gatherer()
        statistics = _Statistics()

        def add_present(result: Result) -> None:
            present.add(result.metric.get("__name__") or result.metric["metric"], result.metric, float(result.value[1]))

        await self._server.query(self._present_values(), add_present)
        activity = {name: METRICS[name] for name in sorted(present.names) if METRICS[name].field == "activity"}
        if activity:
            power = {name: METRICS[name] for name in sorted(present.names) if METRICS[name].field == "watts"}
            unions = [self._union(self._window_statistics, activity), self._union(self._power_statistics, power)]
            await self._server.query(" or ".join(filter(None, unions)), statistics.add)
            with suppress(UpstreamError):  # the costliest query only refines how long; a server may refuse it
                await self._server.query(self._union(self._history_statistics, activity), statistics.add)
        if changes := list(self._recent_changes(present.names)):
            with suppress(UpstreamError):  # then an XID is of unknown age, and the rest still holds
                await self._server.query(" or ".join(changes), statistics.add)
                if cards := statistics.cards_with_xid_changes:
                    await self._server.query(self._xid_samples(cards), statistics.add_xid_samples)
        now = clock.now()
        return await asyncio.to_thread(lambda: [statistics.added_to(*pair, now) for pair in present.devices()])

    async def efficiency_of(self, run: JobRun) -> Efficiency:
        own = OwnGpus(run, self.snapshot, self._cluster)
        return await JobQueries(self._server, own, self._cluster, self.idle).efficiency()

    def _present_values(self) -> str:
        """By exact names, as Google's managed service demands. `or` would drop series that differ only in name."""
        selector = self._server.selector
        return " or ".join(f'label_replace({selector(name)}, "metric", "{name}", "", "")' for name in METRICS)

    def _union(self, statistics: Statistics, activity: dict[str, Metric]) -> str:
        """Several statistics in one query, each told apart by a label. Of two metrics, only the better one is sent."""
        queries: dict[str, list[str]] = defaultdict(list)
        for name, metric in activity.items():
            series = self._server.selector(name, *([] if metric.valid_on_slices else ['GPU_I_ID=""']))
            for statistic, query in statistics(series, metric):
                queries[statistic].append(tagged(query, name))
        parts = []
        for statistic, of_each_metric in queries.items():
            better = "min" if statistic in _LOWEST_WINS else "max"
            parts.append(tagged(f"{better} {_BY_DEVICE} ({' or '.join(of_each_metric)})", statistic))
        return " or ".join(parts)

    def _recent_changes(self, names: Set[str]) -> Iterator[str]:
        is_dcgm = any(name.startswith("DCGM_") for name in names)
        found = dict(self._xid_changes(names)) if is_dcgm else {}
        if XID_COUNT in names:
            counts = f"max_over_time({self._server.selector(XID_COUNT)}[{span(XID_IS_NEW_FOR)}])"
            found["xid_counted"] = f"max by (xid, {', '.join(IDENTITY_LABELS)}) ({counts}) > 0"
        if TIME_TOO_HOT in names:
            lately = f"{self._server.selector(TIME_TOO_HOT)}[{span(HEAT_COUNTS_FOR)}]"
            has_no_sentinel = f"max_over_time({lately}) <= {METRICS[TIME_TOO_HOT].ceiling}"
            found["too_hot"] = f"max {_BY_DEVICE} (increase({lately}) and {has_no_sentinel}) > 0"
        for statistic, query in found.items():
            yield tagged(query, statistic)

    def _xid_changes(self, names: Set[str]) -> Iterator[tuple[str, str]]:
        """Some exporters have no series until the first XID, and begin another with each new code."""
        series, lately = self._server.selector(XID), span(_XID_SPAN)
        highest, lowest = f"max_over_time({series}[{lately}])", f"min_over_time({series}[{lately}])"
        yield "xid_changed", f"max {_BY_DEVICE} ({highest}) != min {_BY_DEVICE} ({lowest})"
        activity = [self._server.selector(name) for name in sorted(names) if METRICS[name].field == "activity"]
        if activity:
            without = f"max {_BY_DEVICE} ({activity[0]}) unless max {_BY_DEVICE} ({series})"
            first_time = f"min_over_time(timestamp({without})[{lately}:{span(_XID_STEP)}])"
            yield "without_xid", f"{first_time} and max {_BY_DEVICE} ({highest}) > 0"

    def _xid_samples(self, uuids: Set[str]) -> str:
        """Every one, since the gauge may hold a grave XID for a single scrape."""
        if len(uuids) > _MOST_CARDS_NAMED:
            return f"{self._server.selector(XID)}[{span(_XID_SPAN)}]"
        cards = matches("UUID", any_of(uuids))
        return f"{self._server.selector(XID, cards)}[{span(_XID_SPAN)}]"

    def _window_statistics(self, series: str, metric: Metric) -> Iterator[tuple[str, str]]:
        window, bucket = self.idle.window, bucket_seconds(self.idle.window)
        whole, valid = span(window), f"max {_BY_DEVICE} ({series} <= {metric.ceiling})"
        resampled = f"({valid})[{whole}:{span(bucket / 20)}]"
        # The exact peak, or where a sentinel hides it, the peak of the valid samples.
        exact = f"max {_BY_DEVICE} (max_over_time({series}[{whole}])) <= {metric.ceiling}"
        yield "peak", f"({exact} or max_over_time({resampled})) * {metric.scale}"
        yield "mean", f"avg_over_time({resampled}) * {metric.scale}"
        sampled = f"max {_BY_DEVICE} (min_over_time({series}[{span(bucket)}]) <= {metric.ceiling})"
        yield "coverage", f"count_over_time(({sampled})[{whole}:{span(bucket)}]) / {window / bucket}"

        recent = span(self.idle.stall_window)
        highest = f"max {_BY_DEVICE} (max_over_time({series}[{recent}])) * {metric.scale}"
        lowest = f"min {_BY_DEVICE} (min_over_time({series}[{recent}]) <= {metric.ceiling}) * {metric.scale}"
        yield "recent_peak", f"({highest}) and {self._has_no_recent_gap(series)}"
        yield "recent_floor", f"({lowest} > 0) and {self._has_no_recent_gap(series)}"

    def _power_statistics(self, series: str, metric: Metric) -> Iterator[tuple[str, str]]:
        highest = f"max {_BY_DEVICE} (max_over_time({series}[{span(self.idle.stall_window)}]))"
        yield "recent_watts", f"({highest}) and {self._has_no_recent_gap(series)}"

    def _has_no_recent_gap(self, series: str) -> str:
        window = self.idle.stall_window
        bucket = stall_bucket_seconds(window)
        sampled = f"max {_BY_DEVICE} (count_over_time({series}[{span(bucket)}]))"
        return f"(count_over_time(({sampled})[{span(window)}:{span(bucket)}]) >= {round(window / bucket)})"

    def _history_statistics(self, series: str, metric: Metric) -> Iterator[tuple[str, str]]:
        peaks = f"max {_BY_DEVICE} (max_over_time({series}[{span(_HISTORY_STEP)}]))"
        steps = f"[{span(max(_HISTORY, self.idle.window))}:{span(_HISTORY_STEP)}]"
        active = f"{peaks} >= {self.idle.utilization / metric.scale} <= {metric.ceiling}"
        yield "active", f"max_over_time(timestamp({active}){steps})"
        yield "first", f"min_over_time(timestamp({peaks}){steps})"


class _Past(Struct, gc=False):
    """One device's statistics, under their names in the queries. It is kept small, since there may be 40,000."""

    peak: float | None = None
    mean: float | None = None
    coverage: float | None = None
    active: float | None = None
    first: float | None = None
    recent_peak: float | None = None
    recent_floor: float | None = None
    recent_watts: float | None = None
    too_hot: float | None = None
    counted_xids: tuple[int, ...] = ()
    without_xid: float | None = None  # the first time that it had no such series
    xid_samples: tuple[tuple[float, int], ...] = ()

    def new_xids(self, now: float) -> set[int]:
        samples = sorted(self.xid_samples if self.without_xid is None else (*self.xid_samples, (self.without_xid, 0)))
        if not samples:
            return set(self.counted_xids)
        log = XidLog(samples[0][1])
        for at, xid in samples:
            log.note(xid, at)
        return {*self.counted_xids, *log.new_at(now)}


_FIGURES = frozenset(_Past.__struct_fields__) - {"counted_xids", "xid_samples"}


class _Statistics:
    """Where a device has two metrics of activity, the one that shows more of it counts."""

    def __init__(self) -> None:
        self.cards_with_xid_changes: set[str] = set()  # by UUID
        self._pasts: dict[DeviceKey, _Past] = {}

    def add(self, result: Result) -> None:
        name = result.metric.get("statistic", "")
        past, value = self._past_of(result), float(result.value[1])
        if name in ("xid_changed", "without_xid"):
            self.cards_with_xid_changes.add(sys.intern(result.metric.get("UUID", "")))
        if name == "xid_counted" and (xid := counted_xid(result.metric)):
            past.counted_xids += (xid,)
        if name in _FIGURES:
            better = min if name in _LOWEST_WINS else max
            known = getattr(past, name)
            setattr(past, name, shared(value if known is None else better(value, known)))

    def add_xid_samples(self, result: Result) -> None:
        if result.metric.get("UUID", "") not in self.cards_with_xid_changes:
            return
        samples = ((at, float(text)) for at, text in result.values)
        valid = [(at, int(xid)) for at, xid in samples if 0 <= xid <= METRICS[XID].ceiling]
        self._past_of(result).xid_samples += tuple(valid)

    def _past_of(self, result: Result) -> _Past:
        key = identity(result.metric)
        if key not in self._pasts:
            self._pasts[sys.intern(key)] = _Past()  # which the gatherer has too
        return self._pasts[key]

    def added_to(self, key: DeviceKey, device: Device, now: float) -> Device:
        """Once for each: its past is forgotten, which makes room for the next device."""
        past = self._pasts.pop(key, None) or _Past()
        return structs.replace(
            device.with_fault("too_hot") if past.too_hot is not None and device.time_too_hot else device,
            new_xids=tuple(past.new_xids(now).union(device.new_xids)),
            peak=past.peak,
            mean=past.mean,
            coverage=min(1, past.coverage or 0),
            quiet_since=past.active or past.first or now,
            last_active=past.active,
            recent_peak=past.recent_peak,
            recent_floor=past.recent_floor,
            recent_watts=past.recent_watts,
        )
