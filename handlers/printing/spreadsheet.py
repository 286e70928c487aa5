"""CSV in which text stays text: a spreadsheet would run a formula, and turn 1e5 or 3-4 into a number or a date."""

import csv
import re
from collections.abc import Iterable, Sequence
from typing import TextIO

from bot.model.text import printable

_WOULD_NOT_STAY_TEXT = re.compile(r"\s*[=+\-@＝＋－＠].*|[\d.][\d.,:/e+%-]*|true|false", re.IGNORECASE | re.DOTALL)


def write_csv(rows: Iterable[Sequence[str | float | None]], file: TextIO) -> None:
    csv.writer(file, lineterminator="\n").writerows(
        [_as_text(it) if isinstance(it, str) else it for it in row] for row in rows
    )


def _as_text(text: str) -> str:
    text = printable(text)
    return f"'{text}" if _WOULD_NOT_STAY_TEXT.fullmatch(text) else text
