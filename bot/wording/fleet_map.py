"""The map's words, and the map in characters."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import cast

from bot.languages import figure, mark, tr, tr_as
from bot.status.fleet_map import CELLS, Cell, Group, NodeCell, NodeCells, total_of
from bot.wording.amounts import listing
from bot.wording.columns import width_of, wrapped

CELLS_IN_A_ROW = 16  # of one node, after which it goes on in another row
SHAKY_MARK = "!"
_CHARACTERS: dict[NodeCell, str] = {
    "free": ".",
    "busy": "#",
    "idle": "z",
    "stranded": "~",
    "reserved": "r",
    "out": "x",
    "unknown": "?",
    "shaky": SHAKY_MARK,
}
_NAMES: dict[Cell, str] = {
    "free": mark("free"),
    "busy": mark("in use"),
    "idle": mark("held but idle"),
    "stranded": mark("free but unusable"),
    "reserved": mark("reserved"),
    "out": mark("out of service"),
    "unknown": mark("unknown"),
}
_GAP = "   "
_WIDEST = 100


def cell_name(cell: Cell) -> str:
    return tr(_NAMES[cell])


def column_heads() -> dict[Cell, str]:
    return {
        "free": tr_as("column", "free"),
        "busy": tr_as("column", "used"),
        "idle": tr_as("column", "idle"),
        "stranded": tr_as("column", "unusable"),
        "reserved": tr_as("column", "reserved"),
        "out": tr_as("column", "out"),
    }


def cell_for(category: str) -> Cell:
    """The map's cell for one of the report's categories, which call busy GPUs "used"."""
    return "busy" if category == "used" else cast(Cell, category)


def counts_text(counts: Mapping[Cell, int]) -> str:
    return listing([f"{figure(counts[cell])} {cell_name(cell)}" for cell in CELLS if counts.get(cell)], len(CELLS))


def group_title(group: Group, with_cluster: bool) -> str:
    block = tr("block {name}", name=group.block) if group.block else ""
    return " · ".join(filter(None, [group.cluster if with_cluster else "", group.model, block]))


def cells_shown(groups: Sequence[Group]) -> list[Cell]:
    """The kinds of cell that the legend has to explain."""
    total = total_of([node for group in groups for node in group.nodes])
    return [cell for cell in CELLS if total[cell]]


def how_to_read(groups: Sequence[Group], in_detail: bool, shaky_mark: str = SHAKY_MARK) -> list[str]:
    if in_detail:
        sentences = [tr("A cell is a GPU.")]
    else:
        sentences = [tr("A cell is a node: free if any of its GPUs is, or else idle or unusable if any is.")]
    if any(node.shaky for group in groups for node in group.nodes):
        sentences.append(tr("{mark} marks a shaky node.", mark=shaky_mark))
    return sentences


def rows_of(nodes: Sequence[NodeCells], shorten: Callable[[str], str] = str) -> Iterator[tuple[str, list[Cell]]]:
    for node in nodes:
        cells = node.cells
        name = shorten(node.node) + (SHAKY_MARK if node.shaky else "")
        for start in range(0, len(cells), CELLS_IN_A_ROW):
            yield "" if start else name, cells[start : start + CELLS_IN_A_ROW]


def in_characters(groups: Sequence[Group], in_detail: bool, width: int) -> list[str]:
    width = min(width, _WIDEST)
    has_several_clusters = len({group.cluster for group in groups}) > 1
    lines = []
    for group in groups:
        lines.append(group_title(group, has_several_clusters))
        lines += _gpus(group, width) if in_detail else _nodes(group, width)
    legend = ", ".join(f"{_CHARACTERS[cell]}\N{NO-BREAK SPACE}{cell_name(cell)}" for cell in cells_shown(groups))
    lines.append("")
    for text in (legend, *how_to_read(groups, in_detail)):
        lines += wrapped(text, width)
    return lines


def _gpus(group: Group, width: int) -> list[str]:
    rows = list(rows_of(group.nodes))
    name_width = max(width_of(name) for name, _ in rows)
    cells_width = max(len(cells) for _, cells in rows)
    items = [
        f"{name:{name_width}} {''.join(map(_CHARACTERS.__getitem__, cells)):{cells_width}}" for name, cells in rows
    ]
    has_long_nodes = len(rows) > len(group.nodes)
    columns = 1 if has_long_nodes else max(1, width // (name_width + 1 + cells_width + len(_GAP)))
    return [f"  {_GAP.join(items[start : start + columns])}".rstrip() for start in range(0, len(items), columns)]


def _nodes(group: Group, width: int) -> list[str]:
    characters = "".join(_CHARACTERS[node.as_one_cell] for node in group.nodes)
    length = width - 2
    return [f"  {characters[start : start + length]}" for start in range(0, len(characters), length)]
