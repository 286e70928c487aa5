"""Where would the scheduler start this request now, and what stops it elsewhere?"""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from msgspec import structs

from bot.analysis.access import Obstacle
from bot.analysis.judge import Judge
from bot.analysis.limits import Charge
from bot.model import Node, Offer, Pool, Request, Snapshot
from bot.wording import GIB, count


class Miss(NamedTuple):
    node: Node
    pool: Pool
    obstacles: tuple[Obstacle, ...]


class Placement(NamedTuple):
    offers: list[Offer]  # best first
    blocked: list[Miss]  # these have the GPUs, but something else is in the way
    short: list[tuple[Node, Pool]]  # these have GPUs of the right kind, but too few free

    @property
    def excess(self) -> Charge | None:
        """Set when quota alone blocked some node."""
        return next(filter(None, (miss.obstacles[0].excess for miss in self.blocked)), None)


def place(snapshot: Snapshot, request: Request, utilization: Mapping[str, float] | None = None) -> Placement:
    offers, blocked, short = _on_each_node(snapshot, request)
    if request.nodes > 1:
        together = _in_company(snapshot, request, offers)
        lonely = (Obstacle("other", f"{count(request.nodes, 'node')} like it would not fit together"),)
        blocked += [Miss(offer.node, offer.pool, lonely) for offer in offers if offer.node.name not in together]
        offers = list(together.values())
    busy = utilization or {}
    offers.sort(key=lambda offer: (*rank(offer, request), busy.get(offer.node.name, 0), offer.node.name))
    blocked.sort(key=lambda miss: (miss.node.sealed, len(miss.obstacles), -miss.pool.vacant))
    return Placement(offers, blocked, short)


def rank(offer: Offer, request: Request) -> tuple[int, int]:
    """Roomiest first, or tightest first for `pack`."""
    sign = 1 if request.pack else -1
    return sign * offer.free, sign * (offer.node.memory_bytes_free or 0)


def _on_each_node(snapshot: Snapshot, request: Request) -> Placement:
    judge, found = Judge(snapshot, request), Placement([], [], [])
    for node in snapshot.nodes:
        if (pool := judge.pool_on(node)) is None:
            continue
        if pool.vacant < request.gpus:
            found.short.append((node, pool))
        elif isinstance(verdict := judge.verdict(node, pool), Offer):
            found.offers.append(verdict)
        else:
            found.blocked.append(Miss(node, pool, verdict))
    return found


def _in_company(snapshot: Snapshot, request: Request, offers: list[Offer]) -> dict[str, Offer]:
    """The offers that have enough others of their model, within one partition."""
    candidates = structs.replace(snapshot, nodes=tuple(offer.node for offer in offers))
    names = {name: None for offer in offers for name in offer.node.partitions or ()}
    together: dict[str, Offer] = {}
    for name in request.partition.split(",") if request.partition else names or [""]:
        alike = defaultdict(list)
        for offer in _on_each_node(candidates, structs.replace(request, partition=name or None)).offers:
            alike[offer.family].append(offer)
        for group in (group for group in alike.values() if len(group) >= request.nodes):
            if any(offer.node.name not in together for offer in group):
                together |= {offer.node.name: offer for offer in group}
    return together


def first_fit(snapshot: Snapshot, request: Request) -> Offer | None:
    """`place`, stopping at the first node that will do."""
    if request.nodes > 1:
        return next(iter(place(snapshot, request).offers), None)
    judge = Judge(snapshot, request)
    for node in snapshot.nodes:
        pool = judge.pool_on(node)
        if pool and judge.has_room(node, pool) and isinstance(verdict := judge.verdict(node, pool), Offer):
            return verdict
    return None


def room_for(request: Request, offer: Offer) -> int:
    """How many copies of a request its node could take."""
    node = offer.node
    amounts = [
        (offer.free, request.gpus),
        (node.cpu_milli_free, request.cpu_milli_needed),
        (node.memory_bytes_free, request.memory_bytes_needed),
        (node.slots, 1),
    ]
    return min(free // each for free, each in amounts if free is not None and each)


def usable(node: Node, pool: Pool, snapshot: Snapshot) -> int:
    """The most GPUs of this pool that an ordinary job could start on now: `place`, solved for the count."""
    if not pool.free or pool.doubt or (node.slots is not None and node.slots <= len(node.promises)):
        return 0
    if node.partitions is not None and all(snapshot.partition(name).closed for name in node.partitions):
        return 0
    gpus, cpu_milli, memory = min(pool.free, pool.vacant), node.cpu_milli_free, node.memory_bytes_free
    for promise in node.promises:
        if promise.priority >= 0:
            gpus -= promise.gpus_from(pool)
            cpu_milli -= promise.cpu_milli
            memory = memory and memory - promise.memory_bytes
    return max(0, min(gpus, cpu_milli // 1000, gpus if memory is None else memory // GIB))


def emptied(snapshot: Snapshot) -> Snapshot:
    """The same cluster with every job finished and every node repaired."""

    def empty(node: Node) -> Node:
        return structs.replace(
            node,
            pools=tuple(structs.replace(pool, vacant=max(pool.total, pool.vacant), doubt=None) for pool in node.pools),
            taints=tuple(t for t in node.taints if t.marks_gpus or node.state in ("ready", "reserved")),
            sealed=False,
            cpu_milli_held=0,
            memory_bytes_held=0,
            slots=None,
            promises=(),
        )

    quotas = tuple(structs.replace(quota, used={}) for quota in snapshot.quotas)
    return structs.replace(snapshot, nodes=tuple(map(empty, snapshot.nodes)), quotas=quotas, reservations=())
