"""For sources that know only the present: keep the idle window ourselves."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from msgspec import structs

from bot.config import Cluster, Idle
from bot.errors import UpstreamError
from bot.model import Device, clock
from bot.model.efficiency import Efficiency
from bot.model.job_runs import JobRun
from bot.model.units import MINUTE
from bot.sources.base import Telemetry
from bot.sources.telemetry.metrics import HEAT_COUNTS_FOR, XidLog
from bot.sources.telemetry.own_gpus import OwnGpus
from bot.sources.telemetry.tallies import Tallies

T = TypeVar("T")
_AT_ONCE = 32


def bucket_seconds(window: float) -> float:
    """Coverage is the share of buckets with a sample. A bucket should outlast the gap between scrapes."""
    return window / min(12, max(2, window // MINUTE))


def stall_bucket_seconds(window: float) -> float:
    """A longer gap between samples means that we can't tell a stall."""
    return window / min(5, max(2, window // MINUTE))


async def from_each(ask: Callable[[T], Awaitable[list[Device]]], targets: Sequence[T]) -> list[Device]:
    """A target that fails costs only its own devices, unless all of them fail."""
    turns, errors = asyncio.Semaphore(_AT_ONCE), []

    async def one(target: T) -> list[Device]:
        try:
            async with turns:
                return await ask(target)
        except UpstreamError as error:
            errors.append(error)
            return []

    devices = [device for found in await asyncio.gather(*map(one, targets)) for device in found]
    if errors and not devices:
        raise errors[0]
    return devices


@dataclass(slots=True)
class _Bucket:
    peak: float = 0
    total: float = 0
    samples: int = 0


@dataclass(slots=True)
class _History:
    quiet_since: float
    buckets: dict[int, _Bucket] = field(default_factory=dict)
    last_active: float | None = None
    recent: list["_Sample"] = field(default_factory=list)  # back to the last one before the stall window


class _Sample(NamedTuple):
    at: float
    utilization: float
    watts: float | None


@dataclass(slots=True)
class _Errors:
    """What is there at the first sight of a GPU is of unknown age."""

    xids: XidLog
    time_too_hot: float | None
    too_hot_at: float = -math.inf


def _key_of(device: Device) -> tuple[str, ...]:
    return (device.uuid, device.instance) if device.uuid else (*device.hosts[:1], device.index, device.instance)


class Window:
    def __init__(self, idle: Idle) -> None:
        self._idle = idle
        self._histories: dict[tuple[str, ...], _History] = {}
        self._errors: dict[tuple[str, ...], _Errors] = {}

    def record(self, devices: Sequence[Device], now: float) -> list[Device]:
        width = bucket_seconds(self._idle.window)
        current, per_window = int(now // width), round(self._idle.window / width)
        for key, history in list(self._histories.items()):
            history.buckets = {n: bucket for n, bucket in history.buckets.items() if n >= current - per_window}
            if not history.buckets:
                del self._histories[key]
        return [self._remember(self._with_new_errors(device, now), now, current, per_window) for device in devices]

    def _with_new_errors(self, device: Device, now: float) -> Device:
        key = _key_of(device)
        if key not in self._errors:
            self._errors[key] = _Errors(XidLog(device.last_xid or 0), device.time_too_hot)
        known = self._errors[key]
        if device.last_xid is not None:  # a scrape may have missed it
            known.xids.note(device.last_xid, now)
        known.xids.came.update(dict.fromkeys(device.new_xids, now))
        before, known.time_too_hot = known.time_too_hot, device.time_too_hot
        if before is not None and (device.time_too_hot or 0) > before:
            known.too_hot_at = now
        if now - known.too_hot_at < HEAT_COUNTS_FOR:
            device = device.with_fault("too_hot")
        return structs.replace(device, new_xids=known.xids.new_at(now)) if known.xids.came else device

    def _remember(self, device: Device, now: float, current: int, per_window: int) -> Device:
        if device.utilization is None:
            return device
        history = self._histories.setdefault(_key_of(device), _History(now))
        bucket = history.buckets.setdefault(current, _Bucket())
        bucket.peak = max(bucket.peak, device.utilization)
        bucket.total += device.utilization
        bucket.samples += 1
        if device.utilization >= self._idle.utilization:
            history.quiet_since = history.last_active = now
        buckets = history.buckets.values()
        return structs.replace(
            self._with_recent(device, history.recent, _Sample(now, device.utilization, device.watts)),
            last_active=history.last_active,
            peak=max(bucket.peak for bucket in buckets),
            mean=sum(bucket.total for bucket in buckets) / sum(bucket.samples for bucket in buckets),
            coverage=(len(buckets) - 1) / per_window,  # the current bucket is not over yet
            quiet_since=history.quiet_since,
        )

    def _with_recent(self, device: Device, samples: list[_Sample], latest: _Sample) -> Device:
        window = self._idle.stall_window
        if samples and latest.at - samples[-1].at > stall_bucket_seconds(window):
            samples.clear()
        samples.append(latest)
        while len(samples) > 1 and samples[1].at <= latest.at - window:
            del samples[0]
        if samples[0].at > latest.at - window:
            return device
        levels = [sample.utilization for sample in samples]
        watts = [sample.watts for sample in samples if sample.watts is not None]
        most_watts = max(watts) if len(watts) == len(samples) else None
        return structs.replace(device, recent_peak=max(levels), recent_floor=min(levels), recent_watts=most_watts)


class Windowed(Telemetry):
    def __init__(self, sample: Callable[[], Awaitable[list[Device]]], idle: Idle, cluster: Cluster) -> None:
        self._sample, self._cluster = sample, cluster
        self._window, self._tallies = Window(idle), Tallies(cluster, idle)

    async def fetch(self) -> Sequence[Device]:
        return await asyncio.to_thread(self._record, await self._sample(), clock.now())

    async def efficiency_of(self, run: JobRun) -> Efficiency:
        return self._tallies.efficiency_of(OwnGpus(run, self.snapshot, self._cluster))

    def _record(self, devices: Sequence[Device], now: float) -> list[Device]:
        self._tallies.record(devices, now)
        return self._window.record(devices, now)
