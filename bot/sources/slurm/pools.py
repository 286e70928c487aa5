"""A Slurm node's GRES as pools."""

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

from msgspec import structs

from bot.config import Slurm
from bot.model import Member, Pool
from bot.model.hardware import memory_in_name
from bot.sources.slurm.gres import MOST_DEVICES, Gres, parse_gres
from bot.sources.slurm.jobs import Share, holder_of, kind_of


class _Cards:
    """A node's GPUs, and what is on them. From GRES strings, since on many sites the TRES strings leave GPUs out."""

    def __init__(self, gres: str, gres_used: str) -> None:
        configured = _merged(parse_gres(gres))
        self.gpus = [item for item in configured if item.name == "gpu"]
        self.shards = [item for item in configured if item.name == "shard"]
        self.devices = [item for item in self.gpus for _ in range(min(item.count, MOST_DEVICES))]  # by index

        used_whole = parse_gres(gres_used, ("gpu",))
        self.held: Counter[str] = Counter()  # by pool
        for item in used_whole:
            self.held[self.pool_of(item)] += item.count
        self.taken = _taken_whole(used_whole, self.devices)

        # Slurm reports a card with shards or MPS on it as unused, yet won't give it out whole.
        self.divided: dict[int, int | None] = {}
        for item in parse_gres(gres_used, ("shard", "mps")):
            self.divided |= _spread(item, self.devices, self.taken)
        self.held.update(self.devices[index].resource for index in self.divided)

    def pool_of(self, item: Gres) -> str:
        if item.name == "shard":
            return "shard"
        if any(item.type == gpu.type for gpu in self.gpus) or not self.devices:
            return item.resource
        index = item.indices[0] if item.indices else 0
        return self.devices[min(index, len(self.devices) - 1)].resource


_cards_in = lru_cache(maxsize=1024)(_Cards)  # thousands of nodes share one, so it is never changed


def count(gres: str, gres_used: str, shares: Sequence[Share], settings: Slurm) -> tuple[list[Pool], list[Member]]:
    cards = _cards_in(gres, gres_used)
    pools = [_pool(it, cards.held[it.resource], settings) for it in cards.gpus]
    if cards.shards:
        pools.append(_shard_pool(cards, shares, settings))
    return pools, [holder_of(share, cards.pool_of(share.gres), settings) for share in shares]


def _merged(items: Sequence[Gres]) -> list[Gres]:
    counts: Counter[tuple[str, str | None]] = Counter()
    for gres in items:
        counts[gres.name, gres.type] += gres.count
    return [Gres(name, model, count) for (name, model), count in counts.items() if count]


def _taken_whole(used: Sequence[Gres], devices: list[Gres]) -> set[int]:
    """Untyped GPUs come without indices, and then any will do."""
    indices = {index for item in used for index in item.indices}
    number = sum(item.count for item in used)
    return indices or set(range(min(len(devices), number)))


def _spread(item: Gres, devices: list[Gres], taken: set[int]) -> dict[int, int | None]:
    """The devices that a used shard or MPS item is on, each with its amount where the node says."""
    of_type = [index for index, device in enumerate(devices) if item.type in (None, device.type)]
    if item.per_device:
        indices = range(len(devices)) if len(item.per_device) == len(devices) else of_type
        return {index: n for index, n in zip(indices, item.per_device, strict=False) if n}
    # 22.05 counts devices here, not shards.
    places = item.indices or [index for index in of_type if index not in taken][: item.count]
    return {index: None for index in places if index < len(devices)}


def _shard_pool(cards: _Cards, shares: Sequence[Share], settings: Slurm) -> Pool:
    shards, devices, divided = cards.shards, cards.devices, cards.divided
    capacity = [0] * len(devices)
    for item in shards:
        indices = [index for index, device in enumerate(devices) if item.type in (None, device.type)]
        for index in indices:
            capacity[index] += item.count // len(indices)
    from_jobs: Counter[int] = Counter()
    for item in (share.gres for share in shares if share.gres.name == "shard"):
        from_jobs[item.indices[0] if item.indices else min(divided, default=0)] += item.count
    # Where neither the node nor a visible job says how many, assume the worst.
    held = {index: n or from_jobs[index] or capacity[index] for index, n in divided.items()}
    room = [max(0, size - held.get(index, 0)) for index, size in enumerate(capacity) if index not in cards.taken]

    models, total = {device.type for device in devices}, sum(item.count for item in shards)
    pool = _pool(Gres("shard", models.pop() if len(models) == 1 else None, total), sum(held.values()), settings)
    # One job's shards must all come from one card.
    return structs.replace(
        pool,
        resource="shard",
        aliases=(),
        free=min(pool.free, sum(room)),
        vacant=max(room, default=0),
        vacant_when_empty=max(capacity, default=0),
    )


def _pool(gres: Gres, held: int, settings: Slurm) -> Pool:
    kind, profile = kind_of(gres)
    memory_mib = settings.gpu_memory_gb.get(gres.type or "", 0) * 1024 or memory_in_name(gres.type)
    pool = Pool(gres.resource, kind, gres.type, memory_mib, profile, aliases=("gpu",))
    return pool.counted(total=gres.count, healthy=gres.count, held=held)
