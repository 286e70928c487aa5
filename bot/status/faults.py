"""Every fault of a node, from its scheduler and from telemetry, and drivers that differ from their peers'.

To add a fault, give it a code in `bot/model/statuses.py` and a sentence in `bot/wording/statuses.py`, and find it here:
in `faults_of` if one GPU's readings show it, or else in `faults_on`. Every answer and notice then shows it.
One that a single metric shows needs nothing here, only a row of `ALARMS` in `sources/telemetry/metrics.py`.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from msgspec import Struct

from bot.model import Device, Member, Node, Trouble
from bot.model.statuses import GpuFault
from bot.model.text import natural

_APPLICATION_XIDS = (13, 31, 43, 45, 68, 109)  # the same that NVIDIA's device plugin passes over
_FELL_OFF_THE_BUS = 79
_DRIVER_LABEL = "nvidia.com/cuda.driver-version.full"
_OLDER_DRIVER_LABELS = ("nvidia.com/cuda.driver.major", "nvidia.com/cuda.driver.minor", "nvidia.com/cuda.driver.rev")

HeldDevices = Sequence[tuple[Device, Sequence[Member]]]


def faults_on(node: Node, devices: HeldDevices) -> tuple[Trouble, ...]:
    """What its scheduler reports, and what its GPUs show. It runs for every node of every snapshot.

    `devices` is empty unless one of them `has_errors`.
    """
    return node.faults + troubles_on(devices) if devices else node.faults


def faults_of(device: Device) -> tuple[GpuFault, ...]:
    """Their codes are in `GpuFault`, so that missing telemetry is never taken for their end."""
    faults = device.faults  # the alarms that its exporter raises
    if _faulty_xids(device):
        faults += ("xid",)
    return faults


def is_a_fault(xid: int) -> bool:
    return xid not in _APPLICATION_XIDS


def has_errors(device: Device) -> bool:
    """It has a fault, or an old error."""
    return bool(faults_of(device)) or has_an_old_error(device)


def has_an_old_error(device: Device) -> bool:
    """An XID that is old, or of unknown age, is worth a mention, but is no fault."""
    if not device.last_xid or device.last_xid in _APPLICATION_XIDS:
        return False
    return not _faulty_xids(device)


def troubles_on(devices: HeldDevices) -> tuple[Trouble, ...]:
    """One for each fault of each card, though every slice of a card repeats it."""
    jobs: dict[tuple[GpuFault, str, int], dict[str, None]] = {}
    for device, holders in devices:
        for fault in faults_of(device):
            for xid in _faulty_xids(device) if fault == "xid" else [0]:
                on_it = jobs.setdefault((fault, device.card_name, xid), {})
                on_it.update(dict.fromkeys(f"{holder.team}/{holder.job_name}" for holder in holders))
    return tuple(Trouble(fault, card, tuple(names), count=xid) for (fault, card, xid), names in jobs.items())


def _faulty_xids(device: Device) -> list[int]:
    """An exporter repeats the last XID for ever, so one counts only while it is new, or the GPU is silent."""
    if not device.last_xid and not device.new_xids:
        return []
    xids = {xid for xid in device.new_xids if xid not in _APPLICATION_XIDS}
    readings = (device.utilization, device.memory_used_mib, device.celsius, device.watts)
    if device.last_xid == _FELL_OFF_THE_BUS and all(reading is None for reading in readings):
        xids.add(_FELL_OFF_THE_BUS)
    return sorted(xids)


class OddDriver(Struct, frozen=True):
    cluster: str
    node: str
    version: str
    usual: str
    peers: int  # that have the usual one


def odd_drivers(cluster: str, nodes: Iterable[Node], devices: Mapping[str, Sequence[Device]]) -> list[OddDriver]:
    """Peers have the same model. Where no version is the commonest, the newest counts as usual."""
    by_model = defaultdict(list)
    for node in nodes:
        if version := driver_of(node, devices.get(node.name, ())):
            by_model[node.pools[0].model].append((node.name, version))
    odd = []
    for peers in by_model.values():
        versions = Counter(version for _, version in peers)
        usual = max(versions, key=lambda version: (versions[version], natural(version)))
        odd += [OddDriver(cluster, name, it, usual, versions[usual]) for name, it in peers if it != usual]
    return odd


def driver_of(node: Node, devices: Sequence[Device]) -> str:
    if devices and devices[0].driver:
        return devices[0].driver
    labels = node.labels
    return labels.get(_DRIVER_LABEL) or ".".join([labels[part] for part in _OLDER_DRIVER_LABELS if labels.get(part)])
