"""One node's status. What "out", "faulty", "stranded" and "reserved" mean is decided here, and nowhere else."""

from collections import Counter
from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

from bot.engine import usable_gpus
from bot.model import Kind, Node, Pool, Snapshot, State, Trouble
from bot.model.incidents import Condition, NoticeKind
from bot.model.nodes import OUT_OF_SERVICE

# A node that is "closed" is draining or drained, but we can't see its jobs.
ShownState = Literal[State, "faulty", "closed"]


class PoolStatus(Struct, frozen=True, gc=False):
    """Each of a pool's GPUs is counted in exactly one of these."""

    pool: Pool
    busy: int = 0  # held on a node that is up, whether idle or not
    free: int = 0  # and not stranded
    stranded: int = 0  # free, but with no CPU or memory beside them, or in no open partition
    reserved: int = 0  # unheld and sound, but kept for someone
    out: int = 0  # on a node that is down; or unheld, and withdrawn or on a node that is drained or in maintenance
    unknown: int = 0


class NodeStatus(Struct, frozen=True, gc=False):
    node: Node
    state: ShownState  # the one word for it, in every answer and notice
    faults: tuple[Trouble, ...]  # from every source. One that only telemetry sees takes no GPU out
    pools: list[PoolStatus]  # those that have any GPUs

    @property
    def is_out_or_faulty(self) -> bool:
        """A sound node that is kept for someone is neither."""
        return bool(self.faults) or _is_out_of_service(self.node)

    @property
    def troubles(self) -> tuple[Trouble, ...]:
        """Why it is closed, and then its faults."""
        return self.why_closed + self.faults

    @property
    def since(self) -> float | None:
        """When its state began. Nothing says when a fault began."""
        return None if self.state == "faulty" else self.node.since

    @property
    def out(self) -> Counter[Kind]:
        return _by_kind((it.pool, it.out) for it in self.pools)

    @property
    def reserved(self) -> Counter[Kind]:
        return _by_kind((it.pool, it.reserved) for it in self.pools)

    @property
    def stranded(self) -> int:
        """Only whole GPUs are ever stranded."""
        return sum([it.stranded for it in self.pools])

    def in_cards(self, gpus: Counter[Kind]) -> int:
        """These of its GPUs as cards. Slices and shares count only when they are all that the node has."""
        is_all = gpus.total() == sum(it.pool.total for it in self.pools)
        return self.node.cards if is_all else gpus["whole"]

    @property
    def condition(self) -> Condition | None:
        """What an incident about it would say."""
        node = self.node
        if self.state == "faulty":
            return Condition("lost", node.name, troubles=self.faults, gpus=node.hardware, cards=node.cards)
        if self.state in ("down", "draining", "drained", "closed"):
            kind: NoticeKind = "down" if self.state == "down" else "drain"
            return Condition(kind, node.name, self.state, self.why_closed, node.since, node.hardware, cards=node.cards)
        return None

    @property
    def why_closed(self) -> tuple[Trouble, ...]:
        node = self.node
        return (node.reason,) if node.reason and not node.is_open else ()


def _by_kind(gpus: Iterable[tuple[Pool, int]]) -> Counter[Kind]:
    counts: Counter[Kind] = Counter()
    for pool, number in gpus:
        if number:
            counts[pool.kind] += number
    return counts


def status_of(snapshot: Snapshot, node: Node, faults: tuple[Trouble, ...]) -> NodeStatus:
    pools = [_pool_status(snapshot, node, pool) for pool in node.pools if pool.total]
    return NodeStatus(node, _state_of(snapshot, node, faults), faults, pools)


def out_of_service(snapshot: Snapshot) -> list[NodeStatus]:
    """The nodes that are down or drained, as their scheduler has it: without what telemetry adds."""
    return [status_of(snapshot, node, node.faults) for node in snapshot.nodes if node.state in OUT_OF_SERVICE]


def _state_of(snapshot: Snapshot, node: Node, faults: tuple[Trouble, ...]) -> ShownState:
    if snapshot.usage_unknown and node.state in ("draining", "drained"):
        return "closed"
    if faults and node.state not in OUT_OF_SERVICE:
        return "faulty"
    return node.state


def _is_out_of_service(node: Node) -> bool:
    return node.state in OUT_OF_SERVICE or node.in_maintenance


def _pool_status(snapshot: Snapshot, node: Node, pool: Pool) -> PoolStatus:
    if node.state == "down":
        return PoolStatus(pool, out=pool.total)
    stranded = stranded_in(snapshot, node, pool) if pool.free else 0
    unavailable = pool.unavailable
    if not unavailable:  # as on most nodes
        return PoolStatus(pool, busy=pool.held, free=pool.free - stranded, stranded=stranded)

    are_all_out = _is_out_of_service(node) or pool.withheld in node.faults
    out = unavailable if are_all_out else min(unavailable, pool.unhealthy)
    counts = Counter(busy=pool.held, free=pool.free - stranded, stranded=stranded, out=out)
    counts[_why_unavailable(node, pool)] += unavailable - out
    return PoolStatus(pool, **counts)


def _why_unavailable(node: Node, pool: Pool) -> Literal["reserved", "unknown", "busy"]:
    """How to count the sound GPUs that are neither free nor known to be held, on a node in service."""
    if node.state == "reserved":
        return "reserved"
    if pool.unjudged and pool.unjudged.code == "usage":
        return "unknown"
    if pool.kind == "shared":
        return "busy"  # their cards are held whole
    return "reserved"  # a reservation takes a part of the node


def stranded_in(snapshot: Snapshot, node: Node, pool: Pool) -> int:
    if pool.kind != "whole" or pool.unjudged or pool.withheld or node.nominees or node.state == "down":
        return 0
    if snapshot.profile.has_partitions and all(snapshot.partition(name).closed for name in node.partitions):
        return pool.free
    return max(0, pool.free - usable_gpus(node, pool))
