"""A Slurm node's state."""

from collections.abc import Sequence

from msgspec import structs

from bot.config import Slurm
from bot.model import Node, Reservation, State, Trouble
from bot.model.hardware import cards_behind
from bot.model.statuses import TroubleCode
from bot.model.units import MIB
from bot.sources.slurm.jobs import Share
from bot.sources.slurm.pools import count
from bot.sources.slurm.records import NodeRecord, moment, words

_ASLEEP = {"POWERED_DOWN", "POWERING_DOWN", "POWERING_UP", "POWER_SAVE"}
_DOWN: dict[str, TroubleCode] = {
    "INVALID_REG": "too_little_hardware",
    "NOT_RESPONDING": "not_responding",
    "DOWN": "marked_down",
    "ERROR": "error_state",
    "UNKNOWN": "not_reported_yet",
    "INVALID": "invalid_state",
}
_CLOSED: dict[str, TroubleCode] = {
    "DRAIN": "no_reason_given",
    "FAIL": "expected_to_fail",
    "REBOOT_REQUESTED": "reboot_requested",
    "REBOOT_ISSUED": "rebooting",
}


def read_node(record: NodeRecord, shares: Sequence[Share], running: Reservation | None, settings: Slurm) -> Node | None:
    """None for a node without GPUs. `running` is the reservation that covers it now."""
    flags = record.flags
    pools, holders = count(record.gres or "", record.gres_used or "", shares, settings)
    if "FUTURE" in flags or not pools:
        return None
    if withheld := _why_withheld(record, flags):
        pools = [structs.replace(pool, withheld=withheld) for pool in pools]
    state, reason = _state(record, flags, running, any(pool.held for pool in pools))
    is_open = state in ("ready", "sleeping")
    slices = {pool.profile: pool.total for pool in pools if pool.kind == "mig" and pool.profile}
    return Node(
        name=record.name,
        state=state,
        reason=reason,
        since=running.start if running and state == "reserved" else moment(record.reason_changed_at),
        refuses_all=not is_open,
        cards=sum(pool.total for pool in pools if pool.kind == "whole") + cards_behind(slices),
        pools=tuple(pool if is_open else pool.closed() for pool in pools),
        holders=tuple(holders),
        cpu_milli=1000 * (record.effective_cpus or record.cpus),
        cpu_milli_held=1000 * record.alloc_cpus,
        # RealMemory defaults to 1 on sites that don't schedule memory.
        memory_bytes=(record.real_memory - record.specialized_memory) * MIB if record.real_memory > 1 else None,
        memory_bytes_held=record.alloc_memory * MIB,
        labels={"node": record.name},
        partitions=tuple(words(record.partitions)),
        in_maintenance=_in_maintenance(flags, running),
        booted=moment(record.boot_time),
        # Reboots and outages inside a maintenance window were announced with the window.
        quiet_until=running.end if running and running.maintenance else 0,
    )


def _in_maintenance(flags: set[str], running: Reservation | None) -> bool:
    return bool(flags & {"MAINTENANCE", "MAINT"} or (running and running.maintenance))


def _why_withheld(record: NodeRecord, flags: set[str]) -> Trouble | None:
    if "BLOCKED" in flags:
        return Trouble("network_blocked")
    if "POWERING_DOWN" in flags:
        return Trouble("powering_down")
    if record.owner:
        return Trouble("exclusive_to_user", record.owner)
    return None


def _state(
    record: NodeRecord, flags: set[str], running: Reservation | None, busy: bool
) -> tuple[State, Trouble | None]:
    if flags & _ASLEEP:
        flags = flags - {"NOT_RESPONDING"}  # a node that is waking up doesn't respond yet
    if flags & _DOWN.keys():
        return "down", _reason(record, flags, _DOWN)
    if flags & _CLOSED.keys():
        return "draining" if busy else "drained", _reason(record, flags, _CLOSED)
    if _in_maintenance(flags, running):
        return "reserved", Trouble("maintenance", running.name if running else "")
    if running:
        return "reserved", Trouble("reservation", running.name, names=running.owners)
    if "RESERVED" in flags:
        return "reserved", Trouble("reservation")
    if flags & _ASLEEP:
        return "sleeping", Trouble("power_saving")
    return "ready", None


def _reason(record: NodeRecord, flags: set[str], meanings: dict[str, TroubleCode]) -> Trouble:
    if record.reason:
        return Trouble("quoted", record.reason, set_by=record.reason_set_by_user or "")
    return next(Trouble(code) for flag, code in meanings.items() if flag in flags)
