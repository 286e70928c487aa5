"""Prometheus, or anything with its query API: a few queries a refresh, whatever the cluster's size."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence, Set
from contextlib import suppress

import msgspec
from msgspec import Raw, Struct, structs

from bot import config
from bot.errors import UpstreamError
from bot.model import Device, clock
from bot.model.text import clip
from bot.model.units import DAY, MINUTE
from bot.sources import http
from bot.sources.base import Telemetry
from bot.sources.streams import LongList
from bot.sources.telemetry.metrics import (
    HEAT_COUNTS_FOR,
    IDENTITY_LABELS,
    METRICS,
    TIME_TOO_HOT,
    XID,
    XID_IS_NEW_FOR,
    DeviceKey,
    Gatherer,
    Metric,
    identity,
)
from bot.sources.telemetry.window import bucket_seconds, stall_bucket_seconds

_HISTORY, _HISTORY_STEP = DAY, 5 * MINUTE  # how far back, and how finely, "idle for how long" is known
_XID_STEP = 5 * MINUTE
_BY_DEVICE = f"by ({', '.join(IDENTITY_LABELS)})"

Statistics = Callable[[str, Metric], Iterator[tuple[str, str]]]


class Result(Struct, gc=False):
    metric: dict[str, str]
    value: tuple[float, str]


class Data(Struct):
    result: list[Raw]


class Reply(Struct):
    data: Data | None = None
    error: str = ""


_RESULT = msgspec.json.Decoder(Result)


class Prometheus(Telemetry):
    def __init__(self, settings: config.Prometheus, idle: config.Idle) -> None:
        self.settings, self.idle = settings, idle

    async def fetch(self) -> Sequence[Device]:
        present = Gatherer()
        statistics = _Statistics()

        def add_present(result: Result) -> None:
            present.add(result.metric.get("__name__") or result.metric["metric"], result.metric, float(result.value[1]))

        await self._query(self._present_values(), add_present)
        activity = {name: METRICS[name] for name in sorted(present.names) if METRICS[name].field == "activity"}
        if activity:
            power = {name: METRICS[name] for name in sorted(present.names) if METRICS[name].field == "watts"}
            unions = [self._union(self._window_statistics, activity), self._union(self._power_statistics, power)]
            await self._query(" or ".join(filter(None, unions)), statistics.add)
            with suppress(UpstreamError):  # the costliest query only refines how long; a server may refuse it
                await self._query(self._union(self._history_statistics, activity), statistics.add)
        if changes := list(self._recent_changes(present.names)):
            with suppress(UpstreamError):  # then an XID is of unknown age, and the rest still holds
                await self._query(" or ".join(changes), statistics.add)
        now = clock.now()
        return await asyncio.to_thread(lambda: [statistics.added_to(*pair, now) for pair in present.devices()])

    def _selector(self, name: str, *matchers: str) -> str:
        inside = ",".join(filter(None, [*matchers, self.settings.selector.strip("{} ")]))
        return f"{name}{{{inside}}}" if inside else name

    def _present_values(self) -> str:
        """By exact names, as Google's managed service demands. `or` would drop series that differ only in name."""
        return " or ".join(f'label_replace({self._selector(name)}, "metric", "{name}", "", "")' for name in METRICS)

    def _union(self, statistics: Statistics, activity: dict[str, Metric]) -> str:
        """Several statistics in one query, each told apart by a label."""
        parts = []
        for name, metric in activity.items():
            series = self._selector(name, *([] if metric.valid_on_slices else ['GPU_I_ID=""']))
            for statistic, query in statistics(series, metric):
                parts.append(f'label_replace({query}, "statistic", "{statistic} {name}", "", "")')
        return " or ".join(parts)

    def _recent_changes(self, names: Set[str]) -> Iterator[str]:
        if XID in names:
            series, span = self._selector(XID), _span(XID_IS_NEW_FOR)
            now = f"(max {_BY_DEVICE} ({series}) > 0)"
            # Some exporters have no series until the first XID, and begin another with each new code.
            others = [self._selector(name) for name in sorted(names) if METRICS[name].field == "activity"]
            was_there = [f"max {_BY_DEVICE} ({other}) * 0" for other in others[:1]]
            past = f"({' or '.join([f'max {_BY_DEVICE} ({series})', *was_there])})[{span}:{_span(_XID_STEP)}]"
            flipped = f"max {_BY_DEVICE} (changes({series}[{span}])) > 0"
            is_new = f"{flipped} or {now} != min_over_time({past}) or {now} != max_over_time({past})"
            yield f'label_replace({is_new}, "statistic", "new_xid", "", "")'
        if TIME_TOO_HOT in names:
            growth = f"max {_BY_DEVICE} (increase({self._selector(TIME_TOO_HOT)}[{_span(HEAT_COUNTS_FOR)}])) > 0"
            yield f'label_replace({growth}, "statistic", "too_hot", "", "")'

    def _window_statistics(self, series: str, metric: Metric) -> Iterator[tuple[str, str]]:
        window, bucket = self.idle.window, bucket_seconds(self.idle.window)
        whole, valid = _span(window), f"max {_BY_DEVICE} ({series} <= {metric.ceiling})"
        resampled = f"({valid})[{whole}:{_span(bucket / 20)}]"
        # The exact peak, or where a sentinel hides it, the peak of the valid samples.
        exact = f"max {_BY_DEVICE} (max_over_time({series}[{whole}])) <= {metric.ceiling}"
        yield "peak", f"({exact} or max_over_time({resampled})) * {metric.scale}"
        yield "mean", f"avg_over_time({resampled}) * {metric.scale}"
        sampled = f"max {_BY_DEVICE} (min_over_time({series}[{_span(bucket)}]) <= {metric.ceiling})"
        yield "coverage", f"count_over_time(({sampled})[{whole}:{_span(bucket)}]) / {window / bucket}"

        recent = _span(self.idle.stall_window)
        highest = f"max {_BY_DEVICE} (max_over_time({series}[{recent}])) * {metric.scale}"
        lowest = f"min {_BY_DEVICE} (min_over_time({series}[{recent}]) <= {metric.ceiling}) * {metric.scale}"
        yield "recent_peak", f"({highest}) and {self._has_no_recent_gap(series)}"
        yield "recent_floor", f"({lowest} > 0) and {self._has_no_recent_gap(series)}"

    def _power_statistics(self, series: str, metric: Metric) -> Iterator[tuple[str, str]]:
        highest = f"max {_BY_DEVICE} (max_over_time({series}[{_span(self.idle.stall_window)}]))"
        yield "recent_watts", f"({highest}) and {self._has_no_recent_gap(series)}"

    def _has_no_recent_gap(self, series: str) -> str:
        window = self.idle.stall_window
        bucket = stall_bucket_seconds(window)
        sampled = f"max {_BY_DEVICE} (count_over_time({series}[{_span(bucket)}]))"
        return f"(count_over_time(({sampled})[{_span(window)}:{_span(bucket)}]) >= {round(window / bucket)})"

    def _history_statistics(self, series: str, metric: Metric) -> Iterator[tuple[str, str]]:
        peaks = f"max {_BY_DEVICE} (max_over_time({series}[{_span(_HISTORY_STEP)}]))"
        span = f"[{_span(max(_HISTORY, self.idle.window))}:{_span(_HISTORY_STEP)}]"
        active = f"{peaks} >= {self.idle.utilization / metric.scale} <= {metric.ceiling}"
        yield "active", f"max_over_time(timestamp({active}){span})"
        yield "first", f"min_over_time(timestamp({peaks}){span})"

    async def _query(self, query: str, take: Callable[[Result], None]) -> None:
        def take_items(items: list[Raw]) -> None:
            for item in items:
                take(_RESULT.decode(item))

        settings = self.settings
        headers = dict(settings.headers)
        if settings.token_file:
            headers["Authorization"] = f"Bearer {http.read_token(settings.token_file)}"
        url = f"{settings.url.rstrip('/')}/api/v1/query"
        results = LongList("result", take_items)
        status = 200
        try:
            status, body = await http.fetch(
                url, headers=headers, form={"query": query}, ca_file=settings.ca_file, take=results.take
            )
            reply = msgspec.json.decode(results.rest if status == 200 else body, type=Reply)
            take_items(reply.data.result if reply.data else [])
        except (ValueError, KeyError, RecursionError):
            reply = Reply(error="not a reply of the query API")
        if status != 200 or reply.data is None:
            raise UpstreamError(f"Prometheus answered {status}: {clip(reply.error, 200)}")


class _Statistics:
    """Where a device has two metrics of activity, the one that shows more of it counts."""

    def __init__(self) -> None:
        self._by_name: dict[str, dict[DeviceKey, float]] = defaultdict(dict)

    def add(self, result: Result) -> None:
        name = result.metric.get("statistic", "").partition(" ")[0]
        key, value = identity(result.metric), float(result.value[1])
        known = self._by_name[name]
        better = min if name == "first" else max
        known[key] = better(value, known.get(key, value))

    def added_to(self, key: DeviceKey, device: Device, now: float) -> Device:
        known = self._by_name
        return structs.replace(
            device.with_fault("too_hot") if key in known["too_hot"] and device.microseconds_too_hot else device,
            xid_is_new=key in known["new_xid"],
            peak=known["peak"].get(key),
            mean=known["mean"].get(key),
            coverage=min(1, known["coverage"].get(key, 0)),
            quiet_since=known["active"].get(key) or known["first"].get(key, now),
            last_active=known["active"].get(key),
            recent_peak=known["recent_peak"].get(key),
            recent_floor=known["recent_floor"].get(key),
            recent_watts=known["recent_watts"].get(key),
        )


def _span(seconds: float) -> str:
    return f"{max(1, round(seconds * 1000))}ms"
