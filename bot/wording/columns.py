"""Lay rows out in monospaced columns, for Slack's code blocks and for the terminal alike."""

import re
import unicodedata
from collections.abc import Sequence

_GAP = "  "
_BAR = "█░"  # which only repeats a figure, so it goes first where room is short
_BELOW, _UNDER = "  └ ", "    "
_BEGINS_AS_A_NUMBER = re.compile(r"[~≤≥]?([A-Z]{0,3}[$€£¥₹₩]|[A-Z]{3}\xa0)?[\d?-][\d,.%/?]*( .*|[^\x00-\x7f].*)?|")
_LONGEST_NUMBER = 16  # with its units
_NARROWEST_LAST_COLUMN = 18
# A line may break at a space, and in Chinese between any characters, though not before a full stop or a comma.
_UNBREAKABLE = re.compile(r" *(?:[\u3400-\u9fff]|[^ \u3400-\u9fff]+)[，。：；？！、）”]*")


def width_of(text: str) -> int:
    """In cells: Chinese characters take two, and accents none."""
    if text.isascii():
        return len(text)
    wide = sum(unicodedata.east_asian_width(character) in "WF" for character in text)
    return len(text) + wide - sum(unicodedata.category(character) in ("Mn", "Cf") for character in text)


def is_numeric(column: Sequence[str]) -> bool:
    return all(len(cell) <= _LONGEST_NUMBER and _BEGINS_AS_A_NUMBER.fullmatch(cell) for cell in column)


def is_bars(column: Sequence[str]) -> bool:
    return not "".join(column).strip(_BAR)


def align(rows: Sequence[Sequence[str]], width: int, *, header: bool = False) -> list[str]:
    """Nothing is cut: a last column that doesn't fit wraps, and any that have no room move below, with their heads."""
    first_body_row = 1 if header else 0
    columns = [column for column in zip(*rows, strict=True) if any(column[first_body_row:])]
    if not columns:
        return [""] * len(rows)
    if sum(max(map(width_of, column)) + len(_GAP) for column in columns) - len(_GAP) > width:
        columns = [column for column in columns if not is_bars(column[first_body_row:])] or columns
    numeric = [is_numeric(column[first_body_row:]) for column in columns]
    padded = list(map(_padded, columns, numeric))
    kept = _columns_kept(padded, width)
    figures_fit = sum(len(_GAP) + width_of(column[0]) for column in padded[:-1]) <= width
    if kept == len(columns) - 1 and numeric[0] and not numeric[-1] and figures_fit:
        return _with_last_column_first(padded, width, first_body_row)

    lines = []
    for number in range(len(rows)):
        if kept == len(columns):
            start = "".join(column[number] + _GAP for column in padded[:-1])
            if beside := _with_last_cell(start, padded[-1][number].rstrip(), width):
                lines += beside
                continue
        on_its_line = min(kept, max(1, len(columns) - 1))
        lines.append(_GAP.join(column[number] for column in padded[:on_its_line]).rstrip())
        if number >= first_body_row:
            below = [(it[0] if header else "", it[number]) for it in columns[on_its_line:]]
            lines += _folded(below, width)
    return lines


def _folded(heads_and_cells: Sequence[tuple[str, str]], width: int) -> list[str]:
    """A line breaks between cells where it can, so that no figure is parted from its head."""
    cells = [f"{head}: {cell}" if head else cell for head, cell in heads_and_cells if cell not in ("", "-")]
    lines: list[str] = []
    for cell in cells:
        if lines and width_of(f"{lines[-1]} · {cell}") <= width:
            lines[-1] += f" · {cell}"
        else:
            lines += wrapped(cell, width, _UNDER if lines else _BELOW, _UNDER)
    return lines


def wrapped(text: str, width: int, first: str = "", rest: str = "") -> list[str]:
    """Names stay whole, so that they can be copied and searched for."""
    pieces = _UNBREAKABLE.findall(text.strip())
    if not pieces:
        return []
    lines = [first + pieces[0]]
    for piece in pieces[1:]:
        if width_of(lines[-1]) + width_of(piece) <= width:
            lines[-1] += piece
        else:
            lines.append(rest + piece.lstrip())
    return lines


def _columns_kept(columns: Sequence[Sequence[str]], width: int) -> int:
    """On a row's first line. The others go below in every row, because a mix is hard to scan."""
    indent = 0
    for number, column in enumerate(columns[:-1]):
        if number and indent + width_of(column[0]) > width:
            return number
        indent += width_of(column[0]) + len(_GAP)
    cells = [cell.rstrip() for cell in columns[-1]]
    longest_word = max((width_of(word) for cell in cells for word in _UNBREAKABLE.findall(cell.strip())), default=0)
    is_cramped = width - indent < max(_NARROWEST_LAST_COLUMN, longest_word)
    overflowing = sum(indent + width_of(cell) > width for cell in cells)
    return len(columns) - 1 if indent and is_cramped and 3 * overflowing > len(cells) else len(columns)


def _with_last_column_first(columns: Sequence[Sequence[str]], width: int, first_body_row: int) -> list[str]:
    """Figures mean little before the name that they belong to."""
    lines = []
    for number, (*figures, name) in enumerate(zip(*columns, strict=True)):
        if number >= first_body_row:
            lines += wrapped(name, width, rest="    ")
        lines.append((_GAP + _GAP.join(figures)).rstrip())
    return lines


def _with_last_cell(start: str, cell: str, width: int) -> list[str]:
    """Nothing, if the cell has no room beside the others."""
    if not cell or width_of(start + cell) <= width:
        return [(start + cell).rstrip()]
    lines = wrapped(cell, width, start, " " * width_of(start) if start else "    ")
    has_room = width - width_of(start) >= _NARROWEST_LAST_COLUMN and all(width_of(line) <= width for line in lines)
    return lines if has_room or not start else []


def _padded(column: Sequence[str], to_the_right: bool) -> list[str]:
    width = max(map(width_of, column))
    paddings = [" " * (width - width_of(cell)) for cell in column]
    return [pad + cell if to_the_right else cell + pad for cell, pad in zip(column, paddings, strict=True)]
