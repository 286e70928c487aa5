"""A Slurm node's state and pools."""

from collections import Counter
from collections.abc import Sequence

from msgspec import structs

from bot.config import Slurm
from bot.hardware import cards_behind, memory_in_name
from bot.model import Holder, Node, Pool, Reservation, State
from bot.sources.slurm.gres import Gres, parse_gres
from bot.sources.slurm.jobs import Share, holder_of, kind_of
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
_CLOSED = {
    "DRAIN": "no reason given",
    "FAIL": "expected to fail",
    "REBOOT_REQUESTED": "a reboot is requested",
    "REBOOT_ISSUED": "rebooting",
}


def read_node(
    record: NodeRecord, shares: Sequence[Share], running: Reservation | None, settings: Slurm
) -> Node | None:
    """None for a node without GPUs. `running` is the reservation that covers it now."""
    flags = {word.upper() for word in (*words(record.state), *words(record.state_flags))}
    configured = _merged(parse_gres(record.gres or ""))
    if "FUTURE" in flags or not configured:
        return None
    pools, holders = _count(configured, parse_gres(record.gres_used or ""), shares, settings)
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
        memory_bytes=(record.real_memory - record.specialized_memory) * MIB
        if record.real_memory > 1
        else None,
        memory_bytes_held=record.alloc_memory * MIB,
        labels={"node": record.name},
        partitions=tuple(words(record.partitions)),
        booted=moment(record.boot_time),
        # Reboots and outages inside a maintenance window were announced with the window.
        quiet_until=running.end if running and running.maintenance else 0,
    )


def _state(
    record: NodeRecord, flags: set[str], running: Reservation | None, busy: bool
) -> tuple[State, str | None]:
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
    if flags & {"MAINTENANCE", "MAINT"} or (running and running.maintenance):
        return "reserved", f"maintenance {running.name}" if running else "maintenance"
    if running:
        owners = f" ({listing(running.owners)})" if running.owners else ""
        return "reserved", f"kept for reservation {running.name}{owners}"
    if "RESERVED" in flags:
        return "reserved", "kept for a reservation"
    return ("sleeping", "power saving") if flags & _ASLEEP else ("ready", None)


def _merged(items: Sequence[Gres]) -> list[Gres]:
    counts: Counter[tuple[str, str | None]] = Counter()
    for gres in items:
        counts[gres.name, gres.type] += gres.count
    return [Gres(name, model, count) for (name, model), count in counts.items() if count]


def _count(
    configured: list[Gres], used: Sequence[Gres], shares: Sequence[Share], settings: Slurm
) -> tuple[list[Pool], list[Holder]]:
    gpus = [gres for gres in configured if gres.name == "gpu"]
    shards = sum(gres.count for gres in configured if gres.name == "shard")
    devices = [gres.resource for gres in gpus for _ in range(min(gres.count, 1024))]  # by index

    def pool_of(gres: Gres) -> str:
        if gres.name == "shard":
            return "shard"
        if any(gres.resource == other.resource for other in gpus) or not devices:
            return gres.resource
        return devices[min(gres.indices[0] if gres.indices else 0, len(devices) - 1)]

    held: Counter[str] = Counter()
    for gres in used:
        held[pool_of(gres)] += gres.count if gres.name == "gpu" else 0
    holders = [holder_of(share, pool_of(share.gres), settings) for share in shares]
    taken_whole = {index for gres in used if gres.name == "gpu" for index in gres.indices}
    per_device = shards // len(devices) if devices else shards
    sharded = _shards_by_device(used, shares, per_device, taken_whole, len(devices))
    whole_held = sum(held.values())
    # Slurm reports a card with shards on it as unused, yet won't give it out whole.
    held.update(devices[index] for index in sharded if index < len(devices))

    pools = [_pool(g, settings).counted(total=g.count, healthy=g.count, held=held[g.resource]) for g in gpus]
    if shards:
        model = gpus[0].type if len(gpus) == 1 else None
        pool = structs.replace(_pool(Gres("shard", model, shards), settings), resource="shard", aliases=())
        pool = pool.counted(total=shards, healthy=shards, held=sum(sharded.values()))
        # One job's shards must all come from one card.
        untouched = len(devices) - whole_held - len(sharded)
        room = [per_device - n for n in sharded.values()] + [per_device] * min(1, untouched)
        free = max(0, pool.free - whole_held * per_device)
        pools.append(structs.replace(pool, free=free, vacant=max([0, *room])))
    return pools, holders


def _shards_by_device(
    used: Sequence[Gres], shares: Sequence[Share], per_device: int, taken_whole: set[int], devices: int
) -> dict[int, int]:
    from_jobs: Counter[int] = Counter()
    for gres in (share.gres for share in shares if share.gres.name == "shard" and share.gres.indices):
        from_jobs[gres.indices[0]] += gres.count
    sharded: dict[int, int] = {}
    for gres in (gres for gres in used if gres.name == "shard" and gres.count):
        if gres.per_device:
            sharded |= {index: n for index, n in enumerate(gres.per_device) if n}
        elif gres.indices:
            # 22.05 counts devices here, not shards. Where the job is hidden, assume the worst.
            sharded |= {index: from_jobs[index] or per_device for index in gres.indices}
        else:
            spare = [index for index in range(devices) if index not in taken_whole]
            sharded |= dict(from_jobs) or dict.fromkeys(spare[: gres.count], per_device)
    return sharded


def _pool(gres: Gres, settings: Slurm) -> Pool:
    kind, profile = kind_of(gres)
    memory_mib = settings.gpu_memory_gb.get(gres.type or "", 0) * 1024 or memory_in_name(gres.type)
    return Pool(gres.resource, kind, gres.type, memory_mib, profile, aliases=("gpu",))
