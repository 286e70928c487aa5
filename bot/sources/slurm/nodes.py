"""A Slurm node's state."""

from collections.abc import Sequence

from msgspec import structs

from bot.config import Slurm
from bot.model import Member, Node, Pool, Reservation, State, Trouble, Unjudged
from bot.model.amounts import Amounts
from bot.model.hardware import cards_behind, supports_mig
from bot.model.interning import interner
from bot.model.plans import Booking
from bot.model.statuses import TroubleCode
from bot.model.units import MIB
from bot.sources.slurm.constraints import labels_of
from bot.sources.slurm.gres import other_gres, parse_tres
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
    "REBOOT_ISSUED": "rebooting",
}
_WHY_CLOSED: dict[str, TroubleCode] = {"REBOOT_REQUESTED": "reboot_requested", **_CLOSED}
_interned = interner(1024)


def read_node(
    record: NodeRecord, shares: Sequence[Share], windows: Sequence[Reservation], settings: Slurm
) -> Node | None:
    """None for a node without GPUs. `windows` are the reservations that cover it now, any maintenance first."""
    running = next((window for window in windows if not window.part), None)
    parts = [window for window in windows if window.part]
    flags = record.flags - {"RESERVED"} if parts else record.flags
    pools, holders = count(record.gres or "", record.gres_used or "", shares, settings)
    if "FUTURE" in flags or not pools:
        return None
    if hides_its_use(record, shares):
        pools = [_use_unknown(pool, holders) for pool in pools]
    for window in parts:
        pools = _less_reserved(pools, window, shares)
    if withheld := _why_withheld(record, flags):
        pools = [structs.replace(pool, withheld=withheld) for pool in pools]
    state, reason = _state(record, flags, running, any(pool.held for pool in pools))
    is_open = state in ("ready", "sleeping")
    slices = {pool.profile: pool.total for pool in pools if pool.kind == "mig" and pool.profile}
    allocatable = Amounts(cpu=record.cpu_milli)
    if record.real_memory > 1:  # RealMemory defaults to 1 on sites that don't schedule memory
        allocatable = allocatable.but(memory=(record.real_memory - record.specialized_memory) * MIB)
    if record.temporary_disk:  # which Slurm compares with --tmp, but never counts as used
        allocatable = allocatable.but(tmp=record.temporary_disk * MIB)
    allocatable = allocatable.but(**other_gres(record.gres or ""))
    cpu_held = 1000 * record.alloc_cpus + sum(_unused(window, "cpu", shares) for window in parts)
    held = {"cpu": cpu_held, "memory": record.alloc_memory * MIB, **other_gres(record.gres_used or "")}
    return Node(
        name=record.name,
        state=state,
        reason=reason,
        since=running.start if running and state == "reserved" else moment(record.reason_changed_at),
        refuses_all=not is_open,
        cards=sum(pool.total for pool in pools if pool.kind == "whole") + cards_behind(slices),
        pools=_interned(tuple(pool if is_open else pool.closed() for pool in pools)),
        holders=tuple(structs.replace(it, status="node down") if state == "down" else it for it in holders),
        allocatable=_interned(allocatable),
        spare=_interned(allocatable.plus(held, -1)),
        labels=labels_of(record),
        threads=_cpus_in_a_core(record),
        cpu_by_a_gpu=record.cpu_milli // max(1, record.sockets) if "(S:" in (record.gres or "") else None,
        bookings=(Booking(0, is_sure=False),) if "PLANNED" in flags else (),
        partitions=_interned(tuple(words(record.partitions))),
        in_maintenance=_in_maintenance(flags, running),
        mig_capable=any(supports_mig(pool.model or " ".join(words(record.features))) for pool in pools),
        booted=moment(record.boot_time),
        # Reboots and outages inside a maintenance window were announced with the window.
        quiet_until=running.end if running and running.maintenance else 0,
    )


def _cpus_in_a_core(record: NodeRecord) -> int:
    """A site may count whole cores as CPUs, whatever their threads."""
    return 1 if record.cpus == record.sockets * record.cores else max(1, record.threads)


def hides_its_use(record: NodeRecord, shares: Sequence[Share]) -> bool:
    """Something runs on it, and Slurm left out which GPUs that has."""
    return not record.gres_used and bool(shares or record.alloc_cpus or record.flags & {"MIXED", "ALLOCATED"})


def _use_unknown(pool: Pool, holders: Sequence[Member]) -> Pool:
    held = sum(holder.gpus for holder in holders if holder.resource == pool.resource)
    return structs.replace(pool, held=min(held, pool.total), free=0, vacant=0, unjudged=Unjudged("usage"))


def _less_reserved(pools: Sequence[Pool], window: Reservation, shares: Sequence[Share]) -> list[Pool]:
    """Slurm doesn't say which GPUs a reservation has, so that is sure only on a single pool of a single node."""
    reserved = window.part or {}
    has_gpus = any(resource.startswith("gpu") for resource in reserved)
    is_sure = len(window.nodes) == 1 and (len(pools) == 1 or not has_gpus)
    doubt = None if is_sure else Unjudged("partial_reservation", window.name)
    left = []
    for pool in pools:
        gpus = _unused(window, pool.resource if pool.resource in reserved else "gpu", shares) if is_sure else 0
        free, vacant = max(0, pool.free - gpus), max(0, pool.vacant - gpus)
        left.append(structs.replace(pool, free=free, vacant=vacant, unjudged=pool.unjudged or doubt))
    return left


def _unused(window: Reservation, resource: str, shares: Sequence[Share]) -> int:
    """This node's part of a reservation, less what the reservation's own jobs hold of it."""
    reserved = (window.part or {}).get(resource, 0) // len(window.nodes)
    inside = [share for share in shares if share.job.resv_name == window.name]
    if resource == "cpu":
        return max(0, reserved - sum(parse_tres(it.job.tres_alloc_str or "").get("cpu", 0) for it in inside))
    return max(0, reserved - sum(it.gres.count for it in inside))


def _in_maintenance(flags: set[str], running: Reservation | None) -> bool:
    return bool(flags & {"MAINTENANCE", "MAINT"} or (running and running.maintenance))


def _why_withheld(record: NodeRecord, flags: set[str]) -> Trouble | None:
    if "BLOCKED" in flags:
        return Trouble("network_blocked")
    if "POWERING_DOWN" in flags:
        return Trouble("powering_down")
    if "COMPLETING" in flags:
        return Trouble("completing")
    if record.owner or record.mcs_label:
        return Trouble("kept_for", record.owner or f"members of {record.mcs_label}", about="user")
    return None


def _state(
    record: NodeRecord, flags: set[str], running: Reservation | None, busy: bool
) -> tuple[State, Trouble | None]:
    if flags & _ASLEEP:
        flags = flags - {"NOT_RESPONDING"}  # a node that is waking up doesn't respond yet
    if flags & _DOWN.keys():
        return "down", _reason(record, flags, _DOWN)
    if flags & _CLOSED.keys():  # a requested reboot closes nothing by itself: only "ASAP" drains
        return "draining" if busy else "drained", _reason(record, flags, _WHY_CLOSED)
    if _in_maintenance(flags, running):
        return "reserved", Trouble("maintenance", running.name if running else "")
    if running:
        return "reserved", Trouble("kept_for", running.name, names=running.owners, about="reservation")
    if "RESERVED" in flags:
        return "reserved", Trouble("kept_for", about="reservation")
    if flags & _ASLEEP:
        return "sleeping", Trouble("power_saving")
    return "ready", None


def _reason(record: NodeRecord, flags: set[str], meanings: dict[str, TroubleCode]) -> Trouble:
    if record.reason:
        return Trouble("quoted", record.reason, set_by=record.reason_set_by_user or "")
    return next(Trouble(code) for flag, code in meanings.items() if flag in flags)
