"""The map as a picture. Each state has its own mark as well as its own colour."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from matplotlib.axes import Axes

from bot.status.fleet_map import Group, NodeCell
from bot.wording.columns import wrapped
from bot.wording.drawing import WIDTH, as_png, drawing, in_a_drawable_language
from bot.wording.fleet_map import SHAKY_MARK, cell_name, cells_shown, group_title, how_to_read, rows_of


class _Look(NamedTuple):
    colour: str
    mark: str = ""  # one of matplotlib's markers
    mark_colour: str = "black"


_LOOKS: dict[NodeCell, _Look] = {
    "free": _Look("#e9f7e9"),
    "busy": _Look("#1f5f9e"),
    "idle": _Look("#f0a030", "."),
    "stranded": _Look("#b7a6dc", "_"),
    "reserved": _Look("#2a8f85", "+", "white"),
    "out": _Look("#333333", "x", "white"),
    "unknown": _Look("#d0d0d0", "|"),
    "shaky": _Look("#ffe14d", "^"),
}
# In points.
_MARGIN, _LINE, _CELL, _SMALLEST_CELL, _LETTER = 8, 16, 12, 4, 6.2
_ROOM = WIDTH * 72 - 2 * _MARGIN
_LONGEST_NAME = 24


@dataclass
class _Sheet:
    """Laid out from the top down, before we know how high the picture is."""

    top: float = _MARGIN
    texts: list[tuple[float, float, str, bool]] = field(default_factory=list)  # the last is for bold
    cells: dict[tuple[NodeCell, float], list[tuple[float, float]]] = field(default_factory=lambda: defaultdict(list))

    def text(self, left: float, words: str, bold: bool = False) -> None:
        self.texts.append((_MARGIN + left, self.top + _LINE / 2, words, bold))

    def row(self, left: float, cells: Sequence[NodeCell], size: float, height: float) -> None:
        for place, cell in enumerate(cells):
            self.cells[cell, size].append((_MARGIN + left + (place + 0.5) * size, self.top + height / 2))


def draw(groups: Sequence[Group], in_detail: bool) -> bytes:
    with in_a_drawable_language():
        sheet = _laid_out(groups, in_detail)
    height = sheet.top + _MARGIN
    with drawing(height / 72) as figure:
        figure.set_layout_engine("none")
        axes = figure.add_axes((0, 0, 1, 1), xlim=(0, WIDTH * 72), ylim=(height, 0))
        axes.set_axis_off()
        for x, y, words, bold in sheet.texts:
            axes.text(x, y, words, va="center", fontsize=10.5, fontweight="bold" if bold else "normal")
        for (cell, size), places in sheet.cells.items():
            _stamp(axes, _LOOKS[cell], size, places)
        return as_png(figure)


def _laid_out(groups: Sequence[Group], in_detail: bool) -> _Sheet:
    sheet = _Sheet()
    _legend(sheet, groups, in_detail)
    has_several_clusters = len({group.cluster for group in groups}) > 1
    nodes = sum(len(group.nodes) for group in groups)
    size = min(_CELL, max(_SMALLEST_CELL, math.sqrt(1.3 * _ROOM**2 / nodes)))  # a little higher than wide
    for group in groups:
        sheet.top += _LINE / 3
        sheet.text(0, group_title(group, has_several_clusters), bold=True)
        sheet.top += _LINE
        if in_detail:
            _gpus(sheet, group)
        else:
            _nodes(sheet, group, size)
    return sheet


def _legend(sheet: _Sheet, groups: Sequence[Group], in_detail: bool) -> None:
    for place, cell in enumerate(cells_shown(groups)):
        if place and not place % 2:
            sheet.top += _LINE
        left = place % 2 * _ROOM / 2
        sheet.row(left, [cell], _CELL, _LINE)
        sheet.text(left + 1.5 * _CELL, cell_name(cell))
    sheet.top += _LINE
    for sentence in how_to_read(groups, in_detail, SHAKY_MARK if in_detail else "▲"):
        for line in wrapped(sentence, int(_ROOM / _LETTER)):
            sheet.text(0, line)
            sheet.top += _LINE


def _gpus(sheet: _Sheet, group: Group) -> None:
    rows = list(rows_of(group.nodes, shorten=_end_of))
    name_width = _LETTER * (max(len(name) for name, _ in rows) + 1)
    most_cells = max(len(cells) for _, cells in rows)
    size = min(_CELL, (_ROOM - name_width) / most_cells)
    has_long_nodes = len(rows) > len(group.nodes)
    columns = 1 if has_long_nodes else max(1, int(_ROOM // (name_width + most_cells * size + _MARGIN / 2)))
    for start in range(0, len(rows), columns):
        for column, (name, cells) in enumerate(rows[start : start + columns]):
            sheet.text(column * _ROOM / columns, name)
            sheet.row(column * _ROOM / columns + name_width, cells, size, _LINE)
        sheet.top += _LINE


def _end_of(name: str) -> str:
    """Which is where nodes' names differ, before their domain."""
    short = name.partition(".")[0] if len(name) > _LONGEST_NAME else name
    return short if len(short) <= _LONGEST_NAME else "…" + short[1 - _LONGEST_NAME :]


def _nodes(sheet: _Sheet, group: Group, size: float) -> None:
    cells = [node.as_one_cell for node in group.nodes]
    length = int(_ROOM // size)
    for start in range(0, len(cells), length):
        sheet.row(0, cells[start : start + length], size, size)
        sheet.top += size


def _stamp(axes: Axes, look: _Look, size: float, places: Sequence[tuple[float, float]]) -> None:
    xs, ys = zip(*places, strict=True)
    axes.plot(
        xs, ys, "s", markersize=0.82 * size, markerfacecolor=look.colour, color="#55705a", markeredgewidth=size / 24
    )
    if look.mark:
        axes.plot(xs, ys, look.mark, markersize=size / 2, color=look.mark_colour, markeredgewidth=size / 10)
