"""Lay rows out in monospaced columns, for Slack's code blocks and for the terminal alike."""

import re
import textwrap
from collections.abc import Sequence

_GAP = "  "
_NUMERIC = re.compile(r"[\d?-][\d,.%/?]*( of [\d,]+| (s|min|h|d)\b.*)?|")
_NARROWEST_LAST_COLUMN = 24


def align(rows: Sequence[Sequence[str]], width: int, *, header: bool = False) -> list[str]:
    """Nothing is cut: a last column that doesn't fit wraps, or moves below its row."""
    if not rows:
        return []
    columns = [column for column in zip(*rows, strict=True) if any(column[header:])] or [("",) * len(rows)]
    widths = [max(map(len, column)) for column in columns]
    numeric = [all(_NUMERIC.fullmatch(cell) for cell in column[header:]) for column in columns]
    indent = sum(widths[:-1]) + len(_GAP) * (len(widths) - 1)
    # Where the last column has too little room, it goes below in every row: a mix is hard to scan.
    longest_word = max(len(word) for cell in columns[-1] for word in cell.split() or [""])
    cramped = width - indent < max(_NARROWEST_LAST_COLUMN, longest_word)
    overflowing = sum(indent + len(cell) > width for cell in columns[-1])
    all_below = cramped and 3 * overflowing > len(rows)
    lines = []
    for number, row in enumerate(zip(*columns, strict=True)):
        *cells, last = (
            cell.rjust(size) if right else cell.ljust(size)
            for cell, size, right in zip(row, widths, numeric, strict=True)
        )
        start, last = "".join(cell + _GAP for cell in cells), last.rstrip()
        if numeric[-1] or not last or (indent + len(last) <= width and not all_below):
            lines.append((start + last).rstrip())
        elif not cramped:
            lines += _wrapped(last, width, start, " " * indent)
        else:
            below = _wrapped(last, width, "  └ " if start else "", "    ") if number >= header else []
            lines += filter(None, [start.rstrip(), *below])
    return lines


def _wrapped(text: str, width: int, first: str, rest: str) -> list[str]:
    # Names stay whole, so that they can be copied and searched for.
    return textwrap.wrap(
        text, width, initial_indent=first, subsequent_indent=rest, break_on_hyphens=False, break_long_words=False
    )
