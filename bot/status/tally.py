"""A cluster's GPUs added up by model, and the sizes of job that would start on them."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import get_args

from msgspec.structs import replace

from bot.engine import copies, find_placement
from bot.model import Job, Kind, Node, Shape, Snapshot
from bot.model.units import MINUTE
from bot.status.node_status import NodeStatus

SIZES = (1, 2, 4, 8)

Sizes = dict[int, bool]
"""The sizes that have a placement now, each with whether that is sure."""


@dataclass(slots=True)
class Tally:
    label: str
    kind: Kind
    total: int = 0
    held: int = 0
    free: int = 0
    stranded: int = 0  # of those that are free
    roomiest: int = 0  # the most that are free on one node

    @property
    def unavailable(self) -> int:
        return self.total - self.held - self.free


def tally(nodes: Iterable[Node], stranded: Iterable[NodeStatus]) -> list[Tally]:
    """Whole cards first, the most plentiful first. Different kinds never share a row."""
    rows: dict[str, Tally] = {}
    for node in nodes:
        for pool in node.pools:
            if not pool.total:
                continue
            label = pool.label
            if label not in rows:
                rows[label] = Tally(label, pool.kind)
            row = rows[label]
            row.total += pool.total
            row.held += pool.held
            if pool.free:
                row.free += pool.free
                row.roomiest = max(row.roomiest, pool.free)
    for status in stranded:
        for counts in status.pools:
            rows[counts.pool.label].stranded += counts.stranded
    return sorted(rows.values(), key=lambda row: (get_args(Kind).index(row.kind), -row.total, row.label))


def sizes_that_start(snapshot: Snapshot, job: Job, numbers: Sequence[int] = SIZES) -> Sizes:
    """Tries this job with each of these numbers of GPUs."""
    sizes = {}
    for gpus in numbers:
        placement = find_placement(snapshot, job.with_shape(replace(job.shape, gpus=gpus)))
        if placement is None:
            break  # more never fit better
        sizes[gpus] = placement.is_sure
    return sizes


def starts_if_short(snapshot: Snapshot, job: Job) -> bool:
    """Behind a queue, GPUs may be free only until a waiting job is due on them."""
    return snapshot.profile.backfills and bool(sizes_that_start(snapshot, replace(job, seconds=MINUTE), numbers=(1,)))


def sizes_by_model(snapshot: Snapshot, job: Job, numbers: Sequence[int] = SIZES) -> dict[str, Sizes]:
    """By the label of each pool that has any vacant. The job says only whose it is."""
    nodes_by_model: dict[tuple[str, Kind], list[Node]] = defaultdict(list)
    for node in snapshot.nodes:
        for pool in node.pools:
            if pool.vacant:
                with_only_this_pool = node if len(node.pools) == 1 else replace(node, pools=(pool,))
                nodes_by_model[pool.label, pool.kind].append(with_only_this_pool)
    return {
        label: sizes_that_start(copies.with_nodes(snapshot, nodes), job.with_shape(Shape(kind=kind)), numbers)
        for (label, kind), nodes in nodes_by_model.items()
    }


def best_of(several: list[Sizes]) -> Sizes:
    """The sizes that start on any of several clusters."""
    sizes = sorted({gpus for sizes in several for gpus in sizes})
    return {gpus: any(sizes.get(gpus, False) for sizes in several) for gpus in sizes}
