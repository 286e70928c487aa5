"""The fleet as cells: one for each GPU, or where there are too many to see, one for each node."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from operator import attrgetter
from typing import Literal, NamedTuple, get_args

from msgspec import Struct

from bot.model import Node
from bot.model.text import natural
from bot.status.fleet import Fleet
from bot.status.node_status import PoolStatus

Cell = Literal["free", "busy", "idle", "stranded", "reserved", "out", "unknown"]
CELLS: tuple[Cell, ...] = get_args(Cell)
NodeCell = Literal[Cell, "shaky"]  # where a cell is a whole node

MOST_NODES_IN_DETAIL = 64
_MOST_GROUPS = 16  # beyond that, blocks only decide the order
_FROM_THE_LEFT: tuple[Cell, ...] = ("busy", "idle", "stranded", "free", "reserved", "out", "unknown")
# Where a node is one cell, that is the first of these that it has.
_SPEAKS_FOR_A_NODE: tuple[Cell, ...] = ("free", "idle", "stranded", "busy", "unknown", "reserved", "out")


class NodeCells(Struct, frozen=True, gc=False):
    """One pool of one node, with the number of each kind of cell."""

    cluster: str
    model: str
    block: str | None
    node: str
    free: int
    busy: int
    idle: int
    stranded: int
    reserved: int
    out: int
    unknown: int
    shaky: bool

    def count(self, cell: Cell) -> int:
        number: int = getattr(self, cell)
        return number

    @property
    def cells(self) -> list[Cell]:
        return [cell for cell in _FROM_THE_LEFT for _ in range(self.count(cell))]

    @property
    def as_one_cell(self) -> NodeCell:
        cell = next(cell for cell in _SPEAKS_FOR_A_NODE if self.count(cell))
        return "shaky" if self.shaky and cell != "out" else cell


class Group(NamedTuple):
    cluster: str
    model: str
    block: str | None
    nodes: list[NodeCells]


def cells_of(cluster: str, fleet: Fleet, node: Node, counts: PoolStatus) -> NodeCells:
    idle = min(fleet.idle[node.name, counts.pool.resource], counts.busy)
    return NodeCells(
        cluster=cluster,
        model=counts.pool.label,
        block=node.labels.get(fleet.snapshot.topology.get("block", "")) or None,
        node=node.name,
        free=counts.free,
        busy=counts.busy - idle,
        idle=idle,
        stranded=counts.stranded,
        reserved=counts.reserved,
        out=counts.out,
        unknown=counts.unknown,
        shaky=node.name in fleet.snapshot.track_record.shaky,
    )


def total_of(nodes: Sequence[NodeCells]) -> dict[Cell, int]:
    return {cell: sum(map(attrgetter(cell), nodes)) for cell in CELLS}


def is_in_detail(nodes: Iterable[NodeCells]) -> bool:
    return len({(node.cluster, node.node) for node in nodes}) <= MOST_NODES_IN_DETAIL


def by_model(nodes: Sequence[NodeCells]) -> list[Group]:
    """In the order in which the models first come, and block by block."""
    groups = defaultdict(list)
    for node in nodes:
        groups[node.cluster, node.model].append(node)
    return [Group(*key, None, sorted(alike, key=lambda it: natural(it.block or ""))) for key, alike in groups.items()]


def by_model_and_block(nodes: Sequence[NodeCells]) -> list[Group]:
    models = by_model(nodes)
    groups = defaultdict(list)
    for node in (node for model in models for node in model.nodes):
        groups[node.cluster, node.model, node.block].append(node)
    if len(groups) > _MOST_GROUPS and not is_in_detail(nodes):
        return models
    return [Group(*key, alike) for key, alike in groups.items()]
