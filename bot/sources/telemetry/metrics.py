"""The exporters' metric names and labels, and how their series become devices."""

import re
import sys
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple

from msgspec import Struct

from bot.model import Device
from bot.model.statuses import GpuFault
from bot.model.units import HOUR, MINUTE

Labels = Mapping[str, str]
DeviceKey = str
_Naming = tuple[str | None, ...]  # the values of _NAMING_LABELS


class Metric(NamedTuple):
    field: str
    ceiling: float  # anything above is a sentinel for "no value"
    scale: float = 1
    valid_on_slices: bool = True


class Alarm(NamedTuple):
    fault: GpuFault
    is_raised: Callable[[int], object]


_MOST_MIB = 2**24
# DCGM's sentinels begin just under 2**31 and 2**63. Only a count of nanoseconds can pass the first.
_LARGEST_COUNT, _MOST_NANOSECONDS = 2**30, 2**62
_THERMAL_SLOWDOWN = 0x20 | 0x40  # by software and by hardware
ALARMS = {
    # Since the driver was loaded. The count over a card's whole life is history.
    "DCGM_FI_DEV_ECC_DBE_VOL_TOTAL": Alarm("double_bit_errors", lambda errors: errors > 0),
    "DCGM_FI_DEV_ROW_REMAP_FAILURE": Alarm("row_remap_failed", lambda flag: flag == 1),
    "DCGM_FI_DEV_CLOCK_THROTTLE_REASONS": Alarm("too_hot", lambda reasons: reasons & _THERMAL_SLOWDOWN),
    "DCGM_FI_DEV_CLOCKS_EVENT_REASONS": Alarm("too_hot", lambda reasons: reasons & _THERMAL_SLOWDOWN),
    "gpu_health": Alarm("gpu_unhealthy", lambda health: health == 0),
    "amd_gpu_health": Alarm("gpu_unhealthy", lambda health: health == 0),
}
XID, TIME_TOO_HOT = "DCGM_FI_DEV_XID_ERRORS", "DCGM_FI_DEV_THERMAL_VIOLATION"
XID_COUNT = "DCGM_EXP_XID_ERRORS_COUNT"  # of each code in its label `xid`, over the exporter's own window
XID_IS_NEW_FOR, HEAT_COUNTS_FOR = HOUR, 5 * MINUTE
_AMD = {
    "gpu_gfx_activity": Metric("activity", 100),
    "gpu_gfx_busy_instantaneous": Metric("activity", 100),
    "gpu_used_vram": Metric("used", _MOST_MIB),
    "gpu_total_vram": Metric("total", _MOST_MIB),
    "gpu_junction_temperature": Metric("celsius", 200),
    "gpu_edge_temperature": Metric("celsius", 200),  # the only one on MI200 cards
    "gpu_power_usage": Metric("watts", 10_000),
}
METRICS = {
    # On MIG the first is absent or stuck at 0, and under load the second can stick at 0: the larger counts.
    "DCGM_FI_DEV_GPU_UTIL": Metric("activity", 100, valid_on_slices=False),
    "DCGM_FI_PROF_GR_ENGINE_ACTIVE": Metric("activity", 1, scale=100),
    "DCGM_FI_DEV_FB_USED": Metric("used", _MOST_MIB),
    "DCGM_FI_DEV_FB_FREE": Metric("free", _MOST_MIB),
    "DCGM_FI_DEV_FB_RESERVED": Metric("reserved", _MOST_MIB),
    "DCGM_FI_DEV_GPU_TEMP": Metric("celsius", 200),
    "DCGM_FI_DEV_POWER_USAGE": Metric("watts", 10_000),
    XID: Metric("xid", 1000),
    XID_COUNT: Metric("counted_xids", _LARGEST_COUNT),
    TIME_TOO_HOT: Metric("too_hot", _MOST_NANOSECONDS),
    **dict.fromkeys(ALARMS, Metric("alarm", _LARGEST_COUNT)),
    **_AMD,
    **{f"amd_{name}": metric for name, metric in _AMD.items()},
}
# Enough to tell one device from another, and nothing that changes with the pod on it.
IDENTITY_LABELS = ("UUID", "GPU_I_ID", "Hostname", "hostname", "gpu", "gpu_id", "gpu_partition_id")
HOST_LABELS = ("Hostname", "hostname", "node", "kubernetes_node", "nodename", "exported_node", "instance")
# Unless Prometheus honours labels, `pod` is the exporter's own. The join checks each against live pods.
WORKLOAD_LABELS = (("exported_namespace", "exported_pod"), ("namespace", "pod"), ("pod_namespace", "pod_name"))
JOB_LABELS = ("hpc_job", "job_id")
_NAMING_LABELS = (*HOST_LABELS, *JOB_LABELS, *(key for pair in WORKLOAD_LABELS for key in pair))


def _index(labels: Labels) -> str:
    return labels.get("gpu") or labels.get("gpu_id") or ""


def _instance(labels: Labels) -> str:
    partition = labels.get("gpu_partition_id", "")
    return labels.get("GPU_I_ID") or (partition if partition.isdecimal() else "")


def identity(labels: Labels) -> DeviceKey:
    card = labels.get("UUID") or f"{labels.get('Hostname') or labels.get('hostname')}/{_index(labels)}"
    instance = _instance(labels)
    return f"{card}/{instance}" if instance else card


@lru_cache(maxsize=4096)
def shared(reading: float) -> float:
    """Most readings are round numbers, so thousands of devices can have one object for each."""
    return reading or 0.0  # the cache can't tell -0.0 from 0.0, and would give it to every idle device


def counted_xid(labels: Labels) -> int | None:
    code = labels.get("xid", "")
    return int(code) if code.isdecimal() else None


class XidLog(Struct, gc=False):
    """When each XID last came to one GPU. The gauge's first value is of unknown age."""

    last: int
    came: dict[int, float] = {}

    def note(self, xid: int, at: float) -> None:
        if xid == self.last:
            return
        self.last = xid
        if xid:
            self.came[xid] = at
        else:  # only a reset clears the gauge
            self.came.clear()

    def new_at(self, now: float) -> tuple[int, ...]:
        return tuple(xid for xid, at in self.came.items() if now - at < XID_IS_NEW_FOR)


class _Seen(Struct, gc=False):
    """One device so far. It is kept small, since there may be 40,000."""

    uuid: str
    index: str
    instance: str
    namings: tuple[_Naming, ...] = ()  # once for each way they came
    activity: float | None = None
    used: float | None = None
    free: float | None = None
    reserved: float | None = None
    total: float | None = None
    celsius: float | None = None
    watts: float | None = None
    xid: float | None = None
    counted_xids: tuple[int, ...] = ()
    too_hot: float | None = None
    faults: tuple[GpuFault, ...] = ()
    driver: str = ""


class Gatherer:
    """Takes series one by one, and keeps only what a device needs."""

    def __init__(self) -> None:
        self.names: set[str] = set()  # of the metrics that came
        self._seen: dict[DeviceKey, _Seen] = {}

    def add(self, name: str, labels: Labels, value: float) -> None:
        metric = METRICS.get(name)
        if metric is None:
            return
        self.names.add(name)
        key = identity(labels)
        seen = self._seen.get(key)
        if seen is None:
            uuid = sys.intern(labels.get("UUID", ""))  # the last refresh's device has it too, and so has the key
            seen = self._seen[sys.intern(key)] = _Seen(uuid, _index(labels), _instance(labels))
            seen.driver = sys.intern(labels.get("DCGM_FI_DRIVER_VERSION") or labels.get("driver_version") or "")
        naming = tuple(map(labels.get, _NAMING_LABELS))
        if naming not in seen.namings:
            seen.namings = _with_naming(seen.namings, naming)
        if not 0 <= value <= metric.ceiling:
            return
        if alarm := ALARMS.get(name):
            if alarm.is_raised(int(value)) and alarm.fault not in seen.faults:
                seen.faults += (alarm.fault,)
        elif name == XID_COUNT:
            if value and (xid := counted_xid(labels)):
                seen.counted_xids += (xid,)
        elif metric.valid_on_slices or not labels.get("GPU_I_ID"):
            setattr(seen, metric.field, shared(max(value * metric.scale, getattr(seen, metric.field) or 0.0)))

    def devices(self) -> Iterator[tuple[DeviceKey, Device]]:
        """Once only: each is forgotten as it is given, which makes room for the next."""
        for key in list(self._seen):
            yield key, _device(self._seen.pop(key))


@lru_cache(maxsize=1024)
def _with_naming(namings: tuple[_Naming, ...], naming: _Naming) -> tuple[_Naming, ...]:
    """Cached, so that the devices of one pod share one."""
    return (*namings, tuple([text and sys.intern(text) for text in naming]))


class _Names(NamedTuple):
    hosts: tuple[str, ...]
    workloads: tuple[tuple[str, str], ...]
    job_ids: tuple[str, ...]


@lru_cache(maxsize=1024)
def _names_in(namings: tuple[_Naming, ...]) -> _Names:
    """Cached, so that the devices of one pod share them."""
    labelled = [dict(zip(_NAMING_LABELS, naming, strict=True)) for naming in namings]
    hosts = [_without_port(host) for key in HOST_LABELS for labels in labelled if (host := labels[key])]
    workloads = [
        (labels[team] or "", pod) for team, name in WORKLOAD_LABELS for labels in labelled if (pod := labels[name])
    ]
    job_ids = [job_id for key in JOB_LABELS for labels in labelled if (job_id := labels[key])]
    return _Names(tuple(dict.fromkeys(hosts)), tuple(dict.fromkeys(workloads)), tuple(dict.fromkeys(job_ids)))


def _device(seen: _Seen) -> Device:
    names = _names_in(seen.namings)
    total = seen.total
    if seen.used is not None and seen.free is not None:
        total = shared(seen.used + seen.free + (seen.reserved or 0))
    return Device(
        hosts=names.hosts,
        uuid=seen.uuid,
        index=seen.index,
        instance=seen.instance,
        workloads=names.workloads,
        job_ids=names.job_ids,
        utilization=seen.activity,
        memory_used_mib=seen.used,
        memory_total_mib=total,
        celsius=seen.celsius,
        watts=seen.watts,
        last_xid=None if seen.xid is None else int(seen.xid),
        new_xids=seen.counted_xids,
        faults=tuple(sorted(seen.faults)),
        time_too_hot=seen.too_hot,
        driver=seen.driver,
    )


def _without_port(host: str) -> str:
    return sys.intern(re.sub(r":\d+$", "", host)) if ":" in host else host
