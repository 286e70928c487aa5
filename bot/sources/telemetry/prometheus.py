"""Prometheus, or anything with its query API: three queries a refresh, whatever the cluster's size."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

import msgspec
from msgspec import Struct, structs

from bot import config
from bot.errors import UpstreamError
from bot.model import Device
from bot.model.text import clip
from bot.model.units import DAY, MINUTE
from bot.sources import http
from bot.sources.base import Telemetry
from bot.sources.telemetry.metrics import IDENTITY_LABELS, METRICS, Metric, Series, devices_in, identity
from bot.sources.telemetry.window import bucket_seconds

_HISTORY, _HISTORY_STEP = DAY, 5 * MINUTE  # how far back, and how finely, "idle for how long" is known
_BY_DEVICE = f"by ({', '.join(IDENTITY_LABELS)})"

Statistics = Callable[[str, Metric], Iterator[tuple[str, str]]]


class Result(Struct):
    metric: dict[str, str]
    value: tuple[float, str]


class Data(Struct):
    result: list[Result]


class Reply(Struct):
    data: Data | None = None
    error: str = ""


class Prometheus(Telemetry):
    def __init__(self, settings: config.Prometheus, idle: config.Idle) -> None:
        self.settings, self.idle = settings, idle

    async def fetch(self) -> Sequence[Device]:
        present = await self._query(self._selector("", f'__name__=~"{"|".join(METRICS)}"'))
        names = {result.metric.get("__name__", "") for result in present}
        activity = {name: metric for name, metric in METRICS.items() if name in names and metric.field == "activity"}
        statistics: list[Result] = []
        if activity:
            statistics = await self._query(self._union(self._window_statistics, activity))
            with suppress(UpstreamError):  # the costliest query only refines how long; a server may refuse it
                statistics += await self._query(self._union(self._history_statistics, activity))
        return await asyncio.to_thread(self._devices, present, statistics, time.time())

    def _selector(self, name: str, *matchers: str) -> str:
        return f"{name}{{{','.join(filter(None, [*matchers, self.settings.selector.strip('{} ')]))}}}"

    def _union(self, statistics: Statistics, activity: dict[str, Metric]) -> str:
        """Several statistics in one query, each told apart by a label."""
        parts = []
        for name, metric in activity.items():
            series = self._selector(name, *([] if metric.valid_on_slices else ['GPU_I_ID=""']))
            for statistic, query in statistics(series, metric):
                parts.append(f'label_replace({query}, "statistic", "{statistic} {name}", "", "")')
        return " or ".join(parts)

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

    def _history_statistics(self, series: str, metric: Metric) -> Iterator[tuple[str, str]]:
        peaks = f"max {_BY_DEVICE} (max_over_time({series}[{_span(_HISTORY_STEP)}]))"
        span = f"[{_span(max(_HISTORY, self.idle.window))}:{_span(_HISTORY_STEP)}]"
        active = f"{peaks} >= {self.idle.utilization / metric.scale} <= {metric.ceiling}"
        yield "active", f"max_over_time(timestamp({active}){span})"
        yield "first", f"min_over_time(timestamp({peaks}){span})"

    def _devices(self, present: list[Result], statistics: list[Result], now: float) -> list[Device]:
        series = (Series(r.metric.pop("__name__", ""), r.metric, float(r.value[1])) for r in present)
        found: dict[tuple[str, str], dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
        for result in statistics:
            statistic = result.metric.get("statistic", "").partition(" ")[0]
            found[identity(result.metric)][statistic].append(float(result.value[1]))
        return [
            structs.replace(
                device,
                peak=max(found[key]["peak"], default=None),
                mean=max(found[key]["mean"], default=None),
                coverage=min(1, max(found[key]["coverage"], default=0)),
                quiet_since=max(found[key]["active"], default=min(found[key]["first"], default=now)),
            )
            for key, device in devices_in(series).items()
        ]

    async def _query(self, query: str) -> list[Result]:
        settings = self.settings
        headers = dict(settings.headers)
        if settings.token_file:
            headers["Authorization"] = f"Bearer {http.read_token(settings.token_file)}"
        url = f"{settings.url.rstrip('/')}/api/v1/query"
        status, body = await http.fetch(url, headers=headers, params={"query": query}, ca_file=settings.ca_file)
        try:
            reply = await asyncio.to_thread(msgspec.json.decode, body, type=Reply)
        except (ValueError, RecursionError):
            reply = Reply(error="not a reply of the query API")
        if status != 200 or reply.data is None:
            raise UpstreamError(f"Prometheus answered {status}: {clip(reply.error, 200)}")
        return reply.data.result


def _span(seconds: float) -> str:
    return f"{max(1, round(seconds * 1000))}ms"
