"""A cluster's GPUs, added up by model."""

from collections.abc import Iterable
from dataclasses import dataclass

from bot.analysis.judge import combined
from bot.analysis.placement import usable
from bot.model import Kind, Node, Pool, Snapshot
from bot.model.nodes import UNITS
from bot.wording import count, listing

SIZES = (1, 2, 4, 8)


@dataclass(slots=True)
class Tally:
    label: str
    kind: Kind
    total: int = 0
    held: int = 0
    free: int = 0
    stranded: int = 0  # free, but with no CPU or memory beside them
    roomiest: int = 0  # the most that are free on one node
    most: int = 0  # that one job can have now

    @property
    def unavailable(self) -> int:
        return self.total - self.held - self.free


def tally(snapshot: Snapshot) -> list[Tally]:
    """Whole cards first, the most plentiful first. Different kinds never share a row."""
    rows: dict[str, Tally] = {}
    for node in snapshot.nodes:
        for pool in node.pools:
            if pool.total:
                label = pool.label
                row = rows.get(label) or rows.setdefault(label, Tally(label, pool.kind))
                row.total += pool.total
                row.held += pool.held
                if pool.free:
                    most = usable(node, pool, snapshot)
                    row.free += pool.free
                    row.roomiest = max(row.roomiest, pool.free)
                    row.most = max(row.most, most)
                    row.stranded += pool.free - most if _may_strand(node, pool) else 0
    return sorted(rows.values(), key=lambda row: (list(UNITS).index(row.kind), -row.total, row.label))


def _may_strand(node: Node, pool: Pool) -> bool:
    return pool.kind == "whole" and not pool.doubt and not node.promises


def largest_job(snapshot: Snapshot, rows: Iterable[Tally]) -> int:
    """The most whole GPUs that one job can have now, of any model or mix of models."""
    mixes = ((node, combined(list(node.pools))) for node in snapshot.nodes if len(node.pools) > 1)
    on_mixes = [usable(node, pool, snapshot) for node, pool in mixes if pool]
    return max([0, *on_mixes, *(row.most for row in rows if row.kind == "whole")])


def stranded(snapshot: Snapshot) -> list[tuple[Node, int]]:
    counts = (
        (node, sum(p.free - usable(node, p, snapshot) for p in node.pools if p.free and _may_strand(node, p)))
        for node in snapshot.nodes
    )
    return [(node, gpus) for node, gpus in counts if gpus]


def gpus_out(node: Node) -> int:
    """Cards that a closed node, or a faulty one, takes away from new work."""
    if not node.is_open:
        return node.cards
    return min(node.cards, sum(pool.unhealthy for pool in node.pools))


def hardware_of(node: Node) -> str:
    """As in "8 × H100 80GB"."""
    parts = [f"{pool.total} × {pool.label}" for pool in node.pools if pool.total]
    return listing(parts) or count(node.cards, "GPU")
