"""Jobs that look as if a collective operation has hung. Missing data is never a stall."""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import cache

from bot.config import Idle
from bot.model import Device, Job, Member
from bot.model.alerts import Stall
from bot.model.hardware import rated_watts
from bot.model.job_runs import by_run
from bot.model.units import MINUTE
from bot.status.activity import Activity
from bot.status.idleness import devices_of
from bot.status.members import role_of

_SPINNING = 90  # per cent, at the least, all through the window
_IDLE_POWER = 0.3  # of a card's rating: real work draws at least twice that
_START_UP = 2  # windows
_HISTORY_STEP = 5 * MINUTE  # by which the time of the last activity may be late

_Measured = tuple[Member, list[Device]]


def stalls_of(job: Job, activity: Activity) -> Iterator[tuple[Stall, list[Member]]]:
    """Each stall, with the members that show it. An array's tasks hang singly, and replicas wait for nobody."""
    if job.is_array:
        collectives = list(by_run(job.holders).values())
    else:
        collectives = [job.holders] if job.is_gang and not job.waiting else []
    for holders in collectives:
        if found := _stall_among(holders, activity):
            yield found


def may_be_stalled(holders: Iterable[Member], activity: Activity) -> list[Member]:
    """A quick first pass, over tens of thousands: those on a node where some GPU rests, or spins and may do no work."""

    @cache
    def is_suspect(name: str) -> bool:
        pools = activity.nodes[name].pools
        idle_watts = _IDLE_POWER * max([rated_watts(pool.model) or math.inf for pool in pools])
        for device in activity.by_node.get(name, ()):
            may_do_no_work = (device.recent_watts or 0) <= idle_watts
            if _is_idle(device, activity.idle) or (may_do_no_work and _spins(device)):
                return True
        return False

    return [holder for holder in holders if (holder.gpus > 1 or holder.owner or holder.id) and is_suspect(holder.node)]


def _stall_among(holders: Sequence[Member], activity: Activity) -> tuple[Stall, list[Member]] | None:
    settings, now = activity.idle, activity.snapshot.observed_at
    if sum(holder.gpus for holder in holders) < 2 or any(holder.status or holder.failure for holder in holders):
        return None
    started = max(holder.since or now for holder in holders)
    if now - started < _START_UP * settings.stall_window:
        return None
    idle, spinning = [], []
    for holder in holders:
        devices = devices_of(holder, activity)
        pool = activity.pool_of(holder)
        if len(devices) != holder.gpus or pool.kind != "whole":
            return None
        if all(_is_idle(device, settings) for device in devices):
            idle.append((holder, devices))
        elif all(map(_spins, devices)):
            spinning.append((holder, devices))
        else:
            return None
    stall = _waiting_for_one(idle, spinning, started, activity) if idle else _spinning_for_nothing(spinning, activity)
    return (stall, [holder for holder, _ in idle or spinning]) if stall else None


def _waiting_for_one(
    idle: Sequence[_Measured], spinning: Sequence[_Measured], started: float, activity: Activity
) -> Stall | None:
    settings, now = activity.idle, activity.snapshot.observed_at
    if len(idle) > len(spinning):  # one is evaluating or saving
        return None
    # A role that has never used its GPUs is not meant to.
    roles_at_work = {role_of(holder) for holder, _ in spinning}
    suspects = [(it, devices) for it, devices in idle if _have_worked(devices, started) or role_of(it) in roles_at_work]
    has_worked = any(_have_worked(devices, started) for _, devices in suspects)
    is_starting_up = not has_worked and now - started < settings.window
    if not suspects or is_starting_up:
        return None
    holder, devices = suspects[0]
    quiet_for = now - max(started, *(device.quiet_since or now for device in devices))
    return Stall("one idle", holder.name, holder.node, max(settings.stall_window, quiet_for), len(spinning))


def _spinning_for_nothing(members: Sequence[_Measured], activity: Activity) -> Stall | None:
    most = 0.0
    for holder, devices in members:
        rated = rated_watts(activity.pool_of(holder).model)
        for device in devices:
            if rated is None or device.recent_watts is None or device.recent_watts > _IDLE_POWER * rated:
                return None
            most = max(most, device.recent_watts)
    first, _ = members[0]
    return Stall("all spin", first.name, first.node, activity.idle.stall_window, len(members), most)


def _is_idle(device: Device, settings: Idle) -> bool:
    if device.recent_peak is None or device.utilization is None:
        return False
    return device.recent_peak < settings.utilization and device.utilization < settings.utilization


def _spins(device: Device) -> bool:
    return min(device.recent_floor or 0, device.utilization or 0) >= _SPINNING


def _have_worked(devices: Sequence[Device], started: float) -> bool:
    """Since their job started: the last activity that telemetry knows of may be the previous job's."""
    return any((device.last_active or 0) > started + _HISTORY_STEP for device in devices)
