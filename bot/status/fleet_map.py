"""The fleet as cells: one for each GPU, or where there are too many to see, one for each node."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, NamedTuple, get_args

from bot.model import Node, Pool
from bot.model.text import natural

Cell = Literal["free", "busy", "idle", "stranded", "reserved", "out", "unknown"]
CELLS: tuple[Cell, ...] = get_args(Cell)

MOST_NODES_IN_DETAIL = 64
_MOST_GROUPS = 16  # beyond that, blocks only decide the order
_FROM_THE_LEFT: tuple[Cell, ...] = ("busy", "idle", "stranded", "free", "reserved", "out", "unknown")
# The first of these that a node has.
_SPEAKS_FOR_A_NODE: tuple[Cell, ...] = ("free", "idle", "stranded", "busy", "unknown", "reserved", "out")


class NodeCells(NamedTuple):
    """One pool of one node."""

    cluster: str
    model: str
    block: str
    node: str
    counts: Mapping[Cell, int]

    @property
    def cells(self) -> list[Cell]:
        return [cell for cell in _FROM_THE_LEFT for _ in range(self.counts.get(cell, 0))]

    @property
    def as_one_cell(self) -> Cell:
        return next(cell for cell in _SPEAKS_FOR_A_NODE if self.counts.get(cell))


class Group(NamedTuple):
    cluster: str
    model: str
    block: str
    nodes: list[NodeCells]


def counts_in(node: Node, pool: Pool, idle: int, stranded: int, usage_known: bool) -> dict[Cell, int]:
    closed: Cell = "reserved" if node.is_only_reserved else "out"
    if node.state == "down" or not (usage_known or node.is_open):
        return {closed: pool.total}
    if not usage_known:
        return {"unknown": pool.total}
    idle = min(idle, pool.held)
    free = pool.free - stranded
    return {"busy": pool.held - idle, "idle": idle, "free": free, "stranded": stranded, closed: pool.unavailable}


def total_of(nodes: Iterable[NodeCells]) -> Counter[Cell]:
    total: Counter[Cell] = Counter()
    for node in nodes:
        for cell, number in node.counts.items():
            total[cell] += number
    return total


def is_in_detail(nodes: Iterable[NodeCells]) -> bool:
    return len({(node.cluster, node.node) for node in nodes}) <= MOST_NODES_IN_DETAIL


def by_model(nodes: Sequence[NodeCells]) -> list[Group]:
    """In the order in which the models first come, and block by block."""
    groups = defaultdict(list)
    for node in nodes:
        groups[node.cluster, node.model].append(node)
    return [Group(*key, "", sorted(alike, key=lambda it: natural(it.block))) for key, alike in groups.items()]


def by_model_and_block(nodes: Sequence[NodeCells]) -> list[Group]:
    models = by_model(nodes)
    groups = defaultdict(list)
    for node in (node for model in models for node in model.nodes):
        groups[node.cluster, node.model, node.block].append(node)
    if len(groups) > _MOST_GROUPS and not is_in_detail(nodes):
        return models
    return [Group(*key, alike) for key, alike in groups.items()]
