"""A Slurm node's state."""

from collections.abc import Sequence

from msgspec import structs

from bot.config import Slurm
from bot.hardware import cards_behind
from bot.model import Node, Reservation, State
from bot.sources.slurm.jobs import Share
from bot.sources.slurm.pools import count
from bot.sources.slurm.records import NodeRecord, moment, words
from bot.wording import MIB, listing

_ASLEEP = {"POWERED_DOWN", "POWERING_DOWN", "POWERING_UP", "POWER_SAVE"}
_DOWN = {
    "INVALID_REG": "it has less hardware than configured",
    "NOT_RESPONDING": "not responding",
    "DOWN": "marked down",
    "ERROR": "in an error state",
    "UNKNOWN": "it has not reported yet",
    "INVALID": "its state is invalid",
}
_BUSY_OTHERWISE = {"BLOCKED": "another job blocks its part of the network", "POWERING_DOWN": "it is powering down"}
_CLOSED = {
    "DRAIN": "no reason given",
    "FAIL": "expected to fail",
    "REBOOT_REQUESTED": "a reboot is requested",
    "REBOOT_ISSUED": "rebooting",
}


def read_node(record: NodeRecord, shares: Sequence[Share], running: Reservation | None, settings: Slurm) -> Node | None:
    """None for a node without GPUs. `running` is the reservation that covers it now."""
    flags = record.flags
    pools, holders = count(record.gres or "", record.gres_used or "", shares, settings)
    if "FUTURE" in flags or not pools:
        return None
    doubts = [text for flag, text in _BUSY_OTHERWISE.items() if flag in flags]
    doubts += [f"only {record.owner} may use it while their jobs run"] if record.owner else []
    pools = [structs.replace(pool, doubt=doubts[0]) for pool in pools] if doubts else pools
    state, reason = _state(record, flags, running, any(pool.held for pool in pools))
    is_open = state in ("ready", "sleeping")
    slices = {pool.profile: pool.total for pool in pools if pool.kind == "mig" and pool.profile}
    return Node(
        name=record.name,
        state=state,
        reason=reason,
        since=running.start if running and state == "reserved" else moment(record.reason_changed_at),
        sealed=not is_open,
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


def _state(record: NodeRecord, flags: set[str], running: Reservation | None, busy: bool) -> tuple[State, str | None]:
    def why(meanings: dict[str, str]) -> str:
        if not record.reason:
            return next(meaning for flag, meaning in meanings.items() if flag in flags)
        return record.reason + (f" (set by {record.reason_set_by_user})" if record.reason_set_by_user else "")

    if flags & _ASLEEP:
        flags = flags - {"NOT_RESPONDING"}  # a node that is waking up doesn't respond yet
    if flags & _DOWN.keys():
        return "down", why(_DOWN)
    if flags & _CLOSED.keys():
        return "draining" if busy else "drained", why(_CLOSED)
    if _in_maintenance(flags, running):
        return "reserved", f"maintenance {running.name}" if running else "maintenance"
    if running:
        owners = f" ({listing(running.owners)})" if running.owners else ""
        return "reserved", f"kept for reservation {running.name}{owners}"
    if "RESERVED" in flags:
        return "reserved", "kept for a reservation"
    return ("sleeping", "power saving") if flags & _ASLEEP else ("ready", None)
