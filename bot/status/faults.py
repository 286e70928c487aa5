"""What telemetry says is wrong with a GPU, and which nodes' drivers differ from their peers'."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from bot.model import Device, Member, Node, Trouble
from bot.model.statuses import GpuFault
from bot.model.text import natural

_APPLICATION_XIDS = (13, 31, 43, 45, 68, 109)  # the same that NVIDIA's device plugin passes over
_FELL_OFF_THE_BUS = 79
_DRIVER_LABEL = "nvidia.com/cuda.driver-version.full"
_OLDER_DRIVER_LABELS = ("nvidia.com/cuda.driver.major", "nvidia.com/cuda.driver.minor", "nvidia.com/cuda.driver.rev")


class OddDriver(NamedTuple):
    node: str
    version: str
    usual: str
    peers: int  # that have the usual one


def has_hardware_xid(device: Device) -> bool:
    """However old."""
    return bool(device.last_xid) and device.last_xid not in _APPLICATION_XIDS


def faults_of(device: Device) -> tuple[GpuFault, ...]:
    return (*device.faults, "xid") if _faulty_xids(device) else device.faults


def _faulty_xids(device: Device) -> list[int]:
    """An exporter repeats the last XID for ever, so one counts only while it is new, or the GPU is silent."""
    if not device.last_xid and not device.new_xids:
        return []
    xids = {xid for xid in device.new_xids if xid not in _APPLICATION_XIDS}
    readings = (device.utilization, device.memory_used_mib, device.celsius, device.watts)
    if device.last_xid == _FELL_OFF_THE_BUS and all(reading is None for reading in readings):
        xids.add(_FELL_OFF_THE_BUS)
    return sorted(xids)


def troubles_on(devices: Iterable[tuple[Device, Sequence[Member]]]) -> tuple[Trouble, ...]:
    """One for each fault of each card, though every slice of a card repeats it."""
    jobs: dict[tuple[GpuFault, str, int], dict[str, None]] = {}
    for device, holders in devices:
        for fault in faults_of(device):
            for xid in _faulty_xids(device) if fault == "xid" else [0]:
                on_it = jobs.setdefault((fault, device.card_name, xid), {})
                on_it.update(dict.fromkeys(f"{holder.team}/{holder.job_name}" for holder in holders))
    return tuple(Trouble(fault, card, tuple(names), count=xid) for (fault, card, xid), names in jobs.items())


def driver_of(node: Node, devices: Sequence[Device]) -> str:
    if devices and devices[0].driver:
        return devices[0].driver
    parts = [node.labels.get(label) for label in _OLDER_DRIVER_LABELS]
    return node.labels.get(_DRIVER_LABEL) or ".".join(filter(None, parts))


def odd_drivers(drivers: Iterable[tuple[Node, str]]) -> Iterator[OddDriver]:
    """Peers have the same model. Where no version is the commonest, the newest counts as usual."""
    by_model = defaultdict(list)
    for node, version in drivers:
        if version:
            by_model[node.pools[0].model].append((node.name, version))
    for peers in by_model.values():
        versions = Counter(version for _, version in peers)
        usual = max(versions, key=lambda version: (versions[version], natural(version)))
        yield from (OddDriver(name, version, usual, versions[usual]) for name, version in peers if version != usual)
