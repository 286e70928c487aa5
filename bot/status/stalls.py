"""Jobs that look as if a collective operation has hung. Missing data is never a stall."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from bot.config import Idle
from bot.model import Device, Member, Node
from bot.model.alerts import Stall
from bot.model.hardware import rated_watts
from bot.model.units import MINUTE
from bot.status.activity import Activity

SPINNING = 90  # per cent, at the least, all through the window
_IDLE_POWER = 0.3  # of a card's rating: real work draws at least twice that
_START_UP = 2  # windows
_HISTORY_STEP = 5 * MINUTE  # by which the time of the last activity may be late


class _Member(NamedTuple):
    holder: Member
    node: Node
    devices: list[Device]


def stall_of(
    holders: Sequence[Member], nodes: Mapping[str, Node], activity: Activity, settings: Idle, now: float
) -> Stall | None:
    """`holders` are those of one job."""
    if sum(holder.gpus for holder in holders) < 2 or any(holder.status or holder.failure for holder in holders):
        return None
    started = max(holder.since or now for holder in holders)
    if now - started < _START_UP * settings.stall_window:
        return None
    idle, spinning = [], []
    for holder in holders:
        node = nodes[holder.node]
        member = _Member(holder, node, activity.of_holder(node, holder))
        if len(member.devices) != holder.gpus or node.pool(holder.resource).kind != "whole":
            return None
        if all(_is_idle(device, settings) for device in member.devices):
            idle.append(member)
        elif all(map(spins, member.devices)):
            spinning.append(member)
        else:
            return None
    if not idle:
        return _spinning_for_nothing(spinning, settings)

    # Where most are idle, one is evaluating or saving. A role that has never used its GPUs is not meant to.
    roles_at_work = {_role(member) for member in spinning}
    suspects = [it for it in idle if _has_worked(it, started) or _role(it) in roles_at_work]
    is_starting_up = not any(_has_worked(member, started) for member in suspects) and now - started < settings.window
    if not suspects or len(idle) > len(spinning) or is_starting_up:
        return None
    holder, _, devices = suspects[0]
    quiet_for = now - max(started, *(device.quiet_since or now for device in devices))
    return Stall("one idle", holder.name, holder.node, max(settings.stall_window, quiet_for), len(spinning))


def _spinning_for_nothing(members: Sequence[_Member], settings: Idle) -> Stall | None:
    most = 0.0
    for holder, node, devices in members:
        rated = rated_watts(node.pool(holder.resource).model)
        for device in devices:
            if rated is None or device.recent_watts is None or device.recent_watts > _IDLE_POWER * rated:
                return None
            most = max(most, device.recent_watts)
    first = members[0].holder
    return Stall("all spin", first.name, first.node, settings.stall_window, len(members), most)


def _is_idle(device: Device, settings: Idle) -> bool:
    readings = (device.recent_peak, device.utilization)
    return all(reading is not None and reading < settings.utilization for reading in readings)


def spins(device: Device) -> bool:
    return min(device.recent_floor or 0, device.utilization or 0) >= SPINNING


def _role(member: _Member) -> str:
    return member.holder.owner.role if member.holder.owner else "main"


def _has_worked(member: _Member, started: float) -> bool:
    """Since its job started: the last activity that telemetry knows of may be the previous job's."""
    return any((device.last_active or 0) > started + _HISTORY_STEP for device in member.devices)
