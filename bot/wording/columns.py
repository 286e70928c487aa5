"""Lay rows out in monospaced columns, for Slack's code blocks and for the terminal alike."""

import re
import textwrap
from collections.abc import Sequence

_GAP = "  "
_NUMERIC = re.compile(r"[~≤]?[\d?-][\d,.%/?]*( of [\d,]+| (s|min|h|d)\b.*)?|")
_NARROWEST_LAST_COLUMN = 24


def align(rows: Sequence[Sequence[str]], width: int, *, header: bool = False) -> list[str]:
    """Nothing is cut: a last column that doesn't fit wraps, or moves below its row."""
    if not rows:
        return []
    first_body_row = 1 if header else 0
    columns = [column for column in zip(*rows, strict=True) if any(column[first_body_row:])]
    if not columns:
        return [""] * len(rows)
    numeric = [all(map(_NUMERIC.fullmatch, column[first_body_row:])) for column in columns]
    *leading, last_column = map(_padded, columns, numeric)
    indent = sum(len(column[0]) + len(_GAP) for column in leading)

    # Where the last column has too little room, it goes below in every row: a mix is hard to scan.
    longest_word = max((len(word) for cell in last_column for word in cell.split()), default=0)
    cramped = width - indent < max(_NARROWEST_LAST_COLUMN, longest_word)
    overflowing = sum(indent + len(cell) > width for cell in columns[-1])
    all_below = cramped and 3 * overflowing > len(rows)

    lines = []
    for number, cell in enumerate(last_column):
        start = "".join(column[number] + _GAP for column in leading)
        last = cell.rstrip()
        if numeric[-1] or not last or (indent + len(last) <= width and not all_below):
            lines.append((start + last).rstrip())
        elif not cramped:
            lines += _wrapped(last, width, start, " " * indent)
        else:
            if start.strip():
                lines.append(start.rstrip())
            if number >= first_body_row:
                lines += _wrapped(last, width, "  └ " if start else "", "    ")
    return lines


def _padded(column: Sequence[str], to_the_right: bool) -> list[str]:
    width = max(map(len, column))
    return [cell.rjust(width) if to_the_right else cell.ljust(width) for cell in column]


def _wrapped(text: str, width: int, first: str, rest: str) -> list[str]:
    # Names stay whole, so that they can be copied and searched for.
    return textwrap.wrap(
        text, width, initial_indent=first, subsequent_indent=rest, break_on_hyphens=False, break_long_words=False
    )
