"""The exporters' metric names and labels, and how their series become devices."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from bot.model import Device

Labels = Mapping[str, str]


class Metric(NamedTuple):
    field: str
    ceiling: float  # anything above is a sentinel for "no value"
    scale: float = 1
    valid_on_slices: bool = True


_MOST_MIB = 2**24
_AMD = {
    "gpu_gfx_activity": Metric("activity", 100),
    "gpu_gfx_busy_instantaneous": Metric("activity", 100),
    "gpu_used_vram": Metric("used", _MOST_MIB),
    "gpu_total_vram": Metric("total", _MOST_MIB),
    "gpu_junction_temperature": Metric("celsius", 200),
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
    "DCGM_FI_DEV_XID_ERRORS": Metric("xid", 1000),
    **_AMD,
    **{f"amd_{name}": metric for name, metric in _AMD.items()},
}
# Enough to tell one device from another, and nothing that changes with the pod on it.
IDENTITY_LABELS = ("UUID", "GPU_I_ID", "Hostname", "hostname", "gpu", "gpu_id", "gpu_partition_id")
_HOST_LABELS = ("Hostname", "hostname", "node", "kubernetes_node", "nodename", "exported_node", "instance")
# Unless Prometheus honours labels, `pod` is the exporter's own. The join checks each against live pods.
_WORKLOAD_LABELS = (("exported_namespace", "exported_pod"), ("namespace", "pod"), ("pod_namespace", "pod_name"))


class Series(NamedTuple):
    name: str
    labels: Labels
    value: float


def _host(labels: Labels) -> str:
    return labels.get("Hostname") or labels.get("hostname") or ""


def _index(labels: Labels) -> str:
    return labels.get("gpu") or labels.get("gpu_id") or ""


def _instance(labels: Labels) -> str:
    partition = labels.get("gpu_partition_id", "")
    return labels.get("GPU_I_ID") or (partition if partition.isdecimal() else "")


def identity(labels: Labels) -> tuple[str, str]:
    return labels.get("UUID") or f"{_host(labels)}/{_index(labels)}", _instance(labels)


def devices_in(series: Iterable[Series]) -> dict[tuple[str, str], Device]:
    values: dict[tuple[str, str], dict[str, float]] = defaultdict(dict)
    label_sets: dict[tuple[str, str], list[Labels]] = defaultdict(list)
    for name, labels, value in series:
        if metric := METRICS.get(name):
            key = identity(labels)
            known = values[key]
            if labels not in label_sets[key]:
                label_sets[key].append(labels)
            if 0 <= value <= metric.ceiling and (metric.valid_on_slices or not labels.get("GPU_I_ID")):
                known[metric.field] = max(value * metric.scale, known.get(metric.field, 0))
    return {key: _device(label_sets[key], known) for key, known in values.items()}


def _device(label_sets: list[Labels], known: dict[str, float]) -> Device:
    hosts = [re.sub(r":\d+$", "", labels.get(key, "")) for key in _HOST_LABELS for labels in label_sets]
    workloads = [
        (labels.get(team, ""), labels[name])
        for team, name in _WORKLOAD_LABELS
        for labels in label_sets
        if labels.get(name)
    ]
    total = known.get("total")
    if "used" in known and "free" in known:
        total = known["used"] + known["free"] + known.get("reserved", 0)
    return Device(
        hosts=tuple(dict.fromkeys(filter(None, hosts))),
        uuid=label_sets[0].get("UUID", ""),
        index=_index(label_sets[0]),
        instance=_instance(label_sets[0]),
        workloads=tuple(dict.fromkeys(workloads)),
        utilization=known.get("activity"),
        memory_used_mib=known.get("used"),
        memory_total_mib=total,
        celsius=known.get("celsius"),
        watts=known.get("watts"),
        last_xid=int(known.get("xid", 0)) or None,
    )
