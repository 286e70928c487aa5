"""Block Kit's small parts, each within its limits."""

from collections.abc import Sequence
from typing import Any

from bot.model.text import clip, printable
from bot.wording.columns import is_bars, is_numeric, width_of
from handlers.slack import mrkdwn

Json = dict[str, Any]

MAX_TEXT, MAX_BUTTON_VALUE, MAX_OPTION_VALUE, MAX_OPTIONS = 3000, 2000, 150, 100
PHONE_COLUMNS = 38  # of Slack's 13 px type, on a screen of 390
_FEW_COLUMNS = 3  # a name, its key figure, and words that wrap
_CELL_PADDING = 3  # in characters
_EMPTY_CELL = "–"  # one with no text loses the whole message


def text(markup: str) -> Json:
    # verbatim keeps Slack from finding links and mentions of its own.
    return {"type": "mrkdwn", "text": mrkdwn.cut(markup, MAX_TEXT) or " ", "verbatim": True}


def label(words: str) -> Json:
    inert = printable(words).replace("<", "‹").replace("@", "＠")
    return {"type": "plain_text", "text": clip(inert, 75), "emoji": False}


def section(markup: str) -> Json:
    return {"type": "section", "text": text(markup), "expand": True}


def sections(lines: Sequence[str]) -> list[Json]:
    return [section(chunk.strip()) for chunk in _chunks(lines, MAX_TEXT) if chunk.strip()]


def code(title: str, lines: Sequence[str]) -> list[Json]:
    title = mrkdwn.cut(title, 200)
    chunks = _chunks([mrkdwn.in_code(line) for line in lines], MAX_TEXT - len(title) - len("```\n\n```"))
    fenced = [f"```\n{chunk}\n```" for chunk in chunks]
    return [section(title + piece if number == 0 else piece) for number, piece in enumerate(fenced)]


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> Json | None:
    """Slack's own table block, unless a phone would hide some of its columns. Its cells need no escaping."""
    columns = [column for column in zip(header, *rows, strict=True) if any(column[1:])]
    if _is_too_wide(columns):
        columns = [column for column in columns if not is_bars(column[1:])]
    if not columns or (_is_too_wide(columns) and len(columns) > _FEW_COLUMNS):
        return None
    if is_numeric(columns[0][1:]) and columns[-1][0] and not is_numeric(columns[-1][1:]):
        columns.insert(0, columns.pop())  # figures mean little before the name that they belong to
    return {
        "type": "table",
        "column_settings": [{"align": "right"} if is_numeric(it[1:]) else {"is_wrapped": True} for it in columns],
        "rows": [
            [{"type": "raw_text", "text": cell.strip() or _EMPTY_CELL} for cell in row]
            for row in zip(*columns, strict=True)
        ],
    }


def _is_too_wide(columns: Sequence[Sequence[str]]) -> bool:
    return sum(max(map(width_of, column)) + _CELL_PADDING for column in columns) > PHONE_COLUMNS


def _chunks(lines: Sequence[str], room: int) -> list[str]:
    chunks: list[str] = []
    for line in (mrkdwn.cut(line, room) for line in lines):
        if chunks and len(chunks[-1]) + 1 + len(line) <= room:
            chunks[-1] += f"\n{line}"
        else:
            chunks.append(line)
    return chunks
