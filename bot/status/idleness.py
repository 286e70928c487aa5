"""Held GPUs that do little or nothing."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Literal, NamedTuple

from bot.config import Idle
from bot.model import Device, Member, Node, Pool
from bot.model.units import HOUR
from bot.status.activity import Activity, FoundWorking, mean_of
from bot.status.faults import HeldDevices

Level = Literal["working", "underused", "idle", "unknown"]

ENOUGH_COVERAGE = 0.8


class Finding(NamedTuple):
    """Some of one holder's GPUs that are not known to be working."""

    level: Level
    node: Node
    holder: Member
    gpus: int
    seconds: float  # for how long, as far as we know
    devices: Sequence[Device] = ()

    @property
    def pool(self) -> Pool:
        return self.node.pool(self.holder.resource)

    @property
    def mean_utilization(self) -> float | None:
        return mean_of(device.mean for device in self.devices)

    @property
    def memory_percent(self) -> float | None:
        return mean_of(device.memory_percent for device in self.devices)

    @property
    def hours_lost(self) -> float:
        """Card-hours. A slice or a share counts as its part of the node's cards."""
        if self.level == "unknown":
            return 0
        cards = float(self.gpus)
        if self.pool.kind != "whole":
            units_on_node = max(1, sum(pool.total for pool in self.node.pools))
            cards *= min(1, self.node.cards / units_on_node)
        unused = 1 if self.level == "idle" else 1 - (self.mean_utilization or 0) / 100
        return cards * unused * self.seconds / HOUR


def unused_on(node: Node, activity: Activity) -> list[Finding]:
    """Most nodes are as in the last snapshot, and are not looked at again until they or their readings change."""
    devices = activity.by_node.get(node.name, [])
    known = activity.found_working.pop(node.name, None)
    if known and (known.node, known.devices) == (node, devices) and activity.snapshot.observed_at < known.until:
        until = known.until
    elif findings := _unused_on(node, activity):
        return findings
    else:
        until = _when_a_window_fills(node, activity)
    activity.found_working[node.name] = FoundWorking(node, devices, until)  # anew, to let an old snapshot's node go
    return []


def _when_a_window_fills(node: Node, activity: Activity) -> float:
    """Time alone may change a holder's level, when it has held its GPUs for as long as the window."""
    times = [holder.since + activity.idle.window for holder in node.holders if holder.since]
    return min([at for at in times if at > activity.snapshot.observed_at], default=math.inf)


def _unused_on(node: Node, activity: Activity) -> list[Finding]:
    is_measured = node.holders and node.name in activity.by_node
    measured = activity.on(node) if is_measured else []
    findings = []
    for holder in node.holders:
        devices = _devices_held_by(holder, node, measured, activity.idle)
        findings += _findings(node, holder, devices, activity.idle, activity.snapshot.observed_at)
    return findings


def devices_of(holder: Member, activity: Activity) -> list[Device]:
    """Those whose readings show what it does now. A broken member's show nothing."""
    if holder.is_broken:
        return []
    node = activity.nodes[holder.node]
    return _devices_held_by(holder, node, activity.on(node), activity.idle)


def _devices_held_by(holder: Member, node: Node, measured: HeldDevices, settings: Idle) -> list[Device]:
    """`measured` are its node's. Where every card is idle and none is tied to a job, any will do."""
    tied = [device for device, holders in measured if holder in holders]
    if tied or not measured:
        return tied
    idle = [it for it, holders in measured if not holders and _level(it, settings.window, settings) == "idle"]
    has_only_whole_cards = all(pool.kind == "whole" for pool in node.pools)
    if not has_only_whole_cards or len(idle) != node.cards:
        return []
    return sorted(idle, key=lambda device: -(device.quiet_since or 0))[: holder.gpus]


def _findings(node: Node, holder: Member, devices: list[Device], settings: Idle, now: float) -> list[Finding]:
    held_for = now - holder.since if holder.since else 0
    all_unknown = [Finding("unknown", node, holder, holder.gpus, held_for)]
    if not devices:
        return all_unknown
    by_level: dict[Level, list[Device]] = defaultdict(list)
    for device in devices:
        level = _level(device, held_for, settings)
        by_level["unknown" if holder.is_broken and level != "idle" else level].append(device)

    # Shares put several of a job's units on one device, and a stale label can add a device that isn't its.
    is_shared = node.pool(holder.resource).kind == "shared"
    if len(devices) > holder.gpus or (is_shared and len(by_level) > 1):
        return [] if "working" in by_level else all_unknown

    findings = []
    if idle := by_level["idle"]:
        quiet_for = now - max(device.quiet_since or now for device in idle)
        seconds = min(held_for, max(settings.window, quiet_for))
        findings.append(Finding("idle", node, holder, holder.gpus if is_shared else len(idle), seconds, idle))
    if underused := by_level["underused"]:
        gpus = holder.gpus if is_shared else len(underused)
        findings.append(Finding("underused", node, holder, gpus, settings.window, underused))
    unmeasured = 0 if is_shared else holder.gpus - len(devices)
    if unknown := unmeasured + len(by_level["unknown"]):
        findings.append(Finding("unknown", node, holder, unknown, held_for))
    return findings


def _level(device: Device, held_for: float, settings: Idle) -> Level:
    if device.peak is None or device.mean is None or device.utilization is None:
        return "unknown"
    if held_for < settings.window or device.coverage < ENOUGH_COVERAGE:
        return "working" if device.utilization >= settings.underused_utilization else "unknown"
    if max(device.peak, device.utilization) < settings.utilization:
        return "idle"
    uses_little_memory = device.memory_percent is not None and device.memory_percent < settings.underused_memory
    if device.mean < settings.underused_utilization and uses_little_memory:
        return "underused"
    return "working"
