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
    lines = []
    for row in zip(*columns, strict=True):
        *cells, last = (
            cell.rjust(size) if right else cell.ljust(size)
            for cell, size, right in zip(row, widths, numeric, strict=True)
        )
        start, last = "".join(cell + _GAP for cell in cells), last.rstrip()
        if indent + len(last) <= width or numeric[-1] or not last:
            lines.append((start + last).rstrip())
        elif width - indent >= _NARROWEST_LAST_COLUMN and max(map(len, last.split())) <= width - indent:
            lines += _wrapped(last, width, start, " " * indent)
        else:
            lines += filter(None, [start.rstrip(), *_wrapped(last, width, "  └ " if start else "", "    ")])
    return lines


def _wrapped(text: str, width: int, first: str, rest: str) -> list[str]:
    # Names stay whole, so that they can be copied and searched for.
    return textwrap.wrap(
        text,
        width,
        initial_indent=first,
        subsequent_indent=rest,
        break_on_hyphens=False,
        break_long_words=False,
    )
