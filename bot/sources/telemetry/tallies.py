"""For sources that know only the present: add up each GPU's readings for as long as it bears one job's name."""

from collections.abc import Iterator, Sequence

from msgspec import Struct

from bot.config import Cluster, Idle
from bot.model import Device, clock
from bot.model.efficiency import Efficiency
from bot.model.units import MINUTE
from bot.sources.telemetry.own_gpus import ECHO_LASTS, GpuUse, OwnGpus, gpu_efficiency

_LONGEST_GAP = 5 * MINUTE  # after a longer one, the name may be another job's
_NAMES_LAG = 2 * MINUTE  # an exporter's times and a scheduler's may be so far apart


class _Tally(Struct, gc=False):
    first: float
    last: float
    total: float = 0  # each reading, times the seconds that led up to it
    peak: float = 0

    def add(self, reading: float, now: float) -> None:
        self.total += reading * (now - self.last)
        self.last = now
        if now - self.first >= ECHO_LASTS:
            self.peak = max(self.peak, reading)


class Tallies:
    def __init__(self, cluster: Cluster, idle: Idle) -> None:
        self._cluster, self._idle = cluster, idle
        self._by_name: dict[str, dict[tuple[str, str, str], _Tally]] = {}  # then by reading, card and slice

    def record(self, devices: Sequence[Device], now: float) -> None:
        for name, tallies in list(self._by_name.items()):
            if all(now - tally.last > self._idle.window for tally in tallies.values()):
                del self._by_name[name]
        for device in devices:
            card = device.uuid or f"{device.hosts[:1]}/{device.index}"
            pods = (f"{team}/{self._cluster.workload_name(name)}" for team, name in device.workloads)
            for name in (*pods, *device.job_ids):
                self._add(name, ("activity", card, device.instance), device.utilization, now)
                self._add(name, ("memory", card, device.instance), device.memory_used_mib, now)

    def _add(self, name: str, key: tuple[str, str, str], reading: float | None, now: float) -> None:
        if reading is None:
            return
        tallies = self._by_name.setdefault(name, {})
        if key not in tallies or now - tallies[key].last > _LONGEST_GAP:
            tallies[key] = _Tally(now, now)
        tallies[key].add(reading, now)

    def efficiency_of(self, own: OwnGpus) -> Efficiency:
        """So only of a job that we have watched for most of its time."""
        if own.are_shared:
            return Efficiency()
        activity, memory = list(self._uses(own, "activity")), list(self._uses(own, "memory"))
        return gpu_efficiency(own.run.gpus, activity, memory, self._idle.utilization)

    def _uses(self, own: OwnGpus, wanted: str) -> Iterator[GpuUse]:
        start, end = own.run.started or 0, own.run.ended or clock.now()
        for name in (*own.job_ids, *(f"{own.run.team}/{pod}" for pod in own.pods)):
            for (reading, _, instance), tally in list(self._by_name.get(name, {}).items()):  # a thread may be adding
                seconds = tally.last - tally.first
                is_in_its_time = start - _NAMES_LAG <= tally.first and tally.last <= end + _NAMES_LAG
                if reading == wanted and is_in_its_time and seconds >= ECHO_LASTS and (instance or not own.are_slices):
                    yield GpuUse(seconds / max(seconds, end - start), tally.total / seconds, tally.peak)
