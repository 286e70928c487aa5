"""What each member of a job does just now."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Literal

from msgspec import Struct

from bot.model import Device, Job, Member
from bot.model.per_snapshot import nodes_by_name
from bot.status.activity import GpuReadings, Use, use_of
from bot.status.idleness import devices_held_by

MemberActivity = Literal["busy", "partly busy", "idle", "stalled", "unknown"]

_MOST_WAITING_LISTED = 10_000


class MemberState(Struct, frozen=True):
    name: str
    role: str
    node: str | None  # None while it waits
    gpus: int
    gpus_busy: int | None = None  # None where none of them is measured
    gpus_idle: int = 0  # the rest are not measured
    activity: MemberActivity = "unknown"
    use: Use | None = None
    holder: Member | None = None


def members_of(job: Job, readings: GpuReadings, is_stalled: Callable[[Member], bool]) -> list[MemberState]:
    """Those with GPUs, then those without, then those that wait."""
    by_member = defaultdict(list)
    for holder in job.holders:  # a member has one for each pool
        by_member[holder.node, holder.identity].append(holder)
    members = [_holding(holders, readings, is_stalled(holders[0])) for holders in by_member.values()]
    members += [MemberState(it.name, role_of(it), it.node, 0) for it in job.placed if not it.gpus]
    for part in job.waiting:
        members += _waiting(part)
    return members


def devices_of(holder: Member, readings: GpuReadings) -> list[Device]:
    if holder.is_broken:
        return []
    node = nodes_by_name(readings.snapshot)[holder.node]
    return devices_held_by(holder, node, readings.activity.on(node), readings.idle)


def role_of(member: Member) -> str:
    return member.owner.role if member.owner else "main"


def _holding(holders: Sequence[Member], readings: GpuReadings, is_stalled: bool) -> MemberState:
    first = holders[0]
    gpus = sum(holder.gpus for holder in holders)
    devices = list(dict.fromkeys(device for holder in holders for device in devices_of(holder, readings)))
    are_busy = [it.utilization >= readings.idle.utilization for it in devices if it.utilization is not None]
    busy = min(gpus, are_busy.count(True))
    idle = min(gpus - busy, are_busy.count(False))
    pool = nodes_by_name(readings.snapshot)[first.node].pool(first.resource)
    if pool.kind == "shared":  # several shares may be on one card, whose reading is for them all
        if busy and not idle:
            busy = gpus
        elif idle and not busy:
            idle = gpus
    return MemberState(
        name=first.id or first.name,
        role=role_of(first),
        node=first.node,
        gpus=gpus,
        gpus_busy=busy if busy or idle else None,
        gpus_idle=idle,
        activity="stalled" if is_stalled else _activity(gpus, busy, idle),
        use=use_of(devices),
        holder=first,
    )


def _activity(gpus: int, busy: int, idle: int) -> MemberActivity:
    if busy:
        return "busy" if busy == gpus else "partly busy"
    return "idle" if idle == gpus else "unknown"


def _waiting(part: Job) -> Iterator[MemberState]:
    for role in part.roles:
        members = min(role.members * part.tasks, _MOST_WAITING_LISTED)
        yield from [MemberState(part.id or part.name, role.name, None, role.shape.gpus)] * members
