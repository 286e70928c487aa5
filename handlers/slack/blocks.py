"""Answers as Block Kit, inside every limit whatever the cluster's size. Only classic blocks are used."""

import itertools
import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from bot.languages import figure, tr, tr_as
from bot.model.text import clip, printable
from bot.questions.reply import Reply
from bot.wording.columns import align
from bot.wording.document import MARKS, Action, Buttons, Code, Document, Facts, Heading, Line, Note, Part, Table, Text
from handlers.slack import mrkdwn

Json = dict[str, Any]
Mode = Literal["ask", "replace", "share"]  # what a click does with its command's answer
Surface = Literal["private", "public", "direct", "card", "home"]  # only a private message has Share

PHONE_COLUMNS = 60
MAX_BLOCKS, MAX_TEXT, MAX_BUTTON_VALUE, MAX_OPTION_VALUE = 50, 3000, 2000, 150
MAX_CHARACTERS = 10_000  # undocumented: Slack has refused messages of a little over 11,000
_LONGEST_TEXTS = (600, 120, 50, 24)  # tried in turn until the message is small enough
_ROWS_WITH_BUTTONS = 5
_HEADLINE, _NOTE, _LINE = 4, 3, 2  # how many times as long as a table's cell each may be
_MOST_WARNINGS = 6


def message(reply: Reply, surface: Surface, slash: str, hints: Sequence[Text] = ()) -> Json:
    document = reply.document
    if surface == "card":
        document = Document(document.headline, tone=document.tone)
    # A page button asks again, and a change must not be made twice.
    can_page = surface != "home" and not reply.result.changes()
    pages = _pages(document) if can_page else 1
    page = min(reply.query.page, pages)

    notes = [f"⚠️ {warning}" for warning in reply.warnings]
    if len(notes) > _MOST_WARNINGS:
        notes[_MOST_WARNINGS:] = ["⚠️ " + tr("And {number} more.", number=len(notes) - _MOST_WARNINGS)]
    if document.chart and surface == "private":
        notes.append(tr("The chart comes as a direct message."))
    provenance = reply.provenance(stays=surface != "private")
    position = tr("page {page} of {pages}", page=page, pages=pages)
    footer = [position, " · " if provenance else "", provenance] if pages > 1 else provenance
    controls = _controls(reply, surface, page, pages)
    return render(document, slash, page, controls, [*notes, *hints, footer], paged=pages > 1)


def _controls(reply: Reply, surface: Surface, page: int, pages: int) -> list[tuple[Mode, Action]]:
    def asking_again(label: str, page: int) -> Action:
        return Action(label, str(reply.query.but(page=page)))

    controls: list[tuple[Mode, Action]] = []
    if reply.query.job and reply.query.job.written_for:  # we keep no file to ask about again
        return controls
    if page > 1:
        controls.append(("replace", asking_again("‹ " + tr_as("button", "Previous"), page - 1)))
    if page < pages:
        controls.append(("replace", asking_again(tr_as("button", "Next") + " ›", page + 1)))
    shows_clusters = bool(reply.readings) and not reply.question.slack_only
    if surface == "home" or (shows_clusters and surface != "card"):
        controls.append(("replace", asking_again(tr_as("button", "Refresh"), page)))
    if surface == "private" and not reply.question.personal and not reply.failed:
        controls.append(("share", asking_again(tr_as("button", "Share"), page)))
    return controls


def render(
    document: Document,
    slash: str,
    page: int = 1,
    controls: Sequence[tuple[Mode, Action]] = (),
    notes: Sequence[Text] = (),
    paged: bool = False,
) -> Json:
    buttons: list[tuple[Mode, Action]] = [("ask", action) for action in document.actions]
    text = f"{MARKS[document.tone]} {mrkdwn.for_notification(document.headline)}".strip()
    for longest in _LONGEST_TEXTS:
        writer = _Writer(slash, longest, page, _rows_per_page(document), paged)
        body = writer.body(document)
        foot = [*writer.actions([*buttons, *controls]), *writer.context(*filter(None, notes))]
        if _fits([*body, *foot]):
            return {"text": text, "blocks": [*body, *foot]}
    apology = writer.context(tr("This is too long for Slack. Add cluster= or a name to narrow it."))
    return {"text": text, "blocks": _truncated(body, [*apology, *foot])}


def _truncated(body: list[Json], foot: list[Json]) -> list[Json]:
    while len(body) > 1 and not _fits([*body, *foot]):
        body = body[:-1]
    return [*body, *foot]


def _fits(blocks: list[Json]) -> bool:
    return len(blocks) <= MAX_BLOCKS and len(json.dumps(blocks)) <= MAX_CHARACTERS


def _rows_per_page(document: Document) -> int:
    tables = [part for part in document.body if isinstance(part, Table)]
    if tables and tables[0].button_per_row:
        return _ROWS_WITH_BUTTONS
    if len(tables) == 1:
        return 20
    rows_at_ten_each = sum(min(10, len(table.rows)) for table in tables)
    return 10 if rows_at_ten_each <= 30 else 6


def _pages(document: Document) -> int:
    rows = max((len(part.rows) for part in document.body if isinstance(part, Table)), default=1)
    return math.ceil(rows / _rows_per_page(document))


def _text(markup: str) -> Json:
    # verbatim keeps Slack from finding links and mentions of its own.
    return {"type": "mrkdwn", "text": mrkdwn.cut(markup, MAX_TEXT) or " ", "verbatim": True}


def _section(markup: str) -> Json:
    return {"type": "section", "text": _text(markup), "expand": True}


def _label(text: str) -> Json:
    return {
        "type": "plain_text",
        "text": clip(printable(text).replace("<", "‹").replace("@", "＠"), 75),
        "emoji": False,
    }


@dataclass
class _Writer:
    slash: str
    longest: int
    page: int
    rows_per_page: int
    paged: bool
    _ids: Iterator[int] = field(default_factory=itertools.count)

    def body(self, document: Document) -> list[Json]:
        blocks = [_section(f"{MARKS[document.tone]} *{self._markup(document.headline, _HEADLINE).strip()}*".strip())]
        prose: list[str] = []
        for part in document.body:
            if self.page > 1 and not isinstance(part, Table):
                continue
            if isinstance(part, Line | Heading | Facts):
                prose += self._lines(part)
            else:
                blocks += [*_sections(prose), *self._blocks(part)]
                prose = []
        return [*blocks, *_sections(prose)]

    def actions(self, buttons: Sequence[tuple[Mode, Action]]) -> list[Json]:
        elements = [self._button(mode, action) for mode, action in buttons if len(action.command) <= MAX_BUTTON_VALUE]
        return [{"type": "actions", "elements": elements[:25]}] if elements else []

    def context(self, *notes: Text) -> list[Json]:
        return (
            [{"type": "context", "elements": [_text("\n".join(self._markup(n, _NOTE) for n in notes))]}]
            if notes
            else []
        )

    def _markup(self, text: Text, times_as_long: int = 1) -> str:
        return mrkdwn.rendered(text, self.slash, min(_LONGEST_TEXTS[0], self.longest * times_as_long))

    def _lines(self, part: Line | Heading | Facts) -> list[str]:
        if isinstance(part, Facts):
            return [f"*{self._markup(label)}:* {self._markup(value)}" for label, value in part.items]
        return ["", f"*{self._markup(part.text)}*"] if isinstance(part, Heading) else [self._markup(part.text, _LINE)]

    def _blocks(self, part: Part) -> list[Json]:
        match part:
            case Note(text):
                return self.context(text)
            case Buttons(actions):
                return self.actions([("ask", action) for action in actions])
            case Code(code):
                return _code("", code.splitlines())
            case Table():
                return self._table(part)
        return []

    def _table(self, table: Table[Any]) -> list[Json]:
        start = (self.page - 1) * self.rows_per_page
        rows = table.rows[start : start + self.rows_per_page]
        if not rows:
            return []
        cells = [[clip(printable(cell), min(200, self.longest)) for cell in table.cells(row)] for row in rows]
        title = f"*{self._markup(table.title)}*\n" if table.title else ""
        if table.button_per_row:
            blocks = [_section(title.strip())] if title else []
            for row, (name, *rest) in zip(rows, cells, strict=True):
                block = _section(f"*{mrkdwn.escaped(name)}*   {mrkdwn.escaped(' · '.join(rest))}")
                blocks.append(block | ({"accessory": self._button("ask", table.action(row))} if table.action else {}))
        else:
            header = [list(table.columns)] if table.columns else []
            blocks = _code(title, align([*header, *cells], PHONE_COLUMNS, header=bool(header)))
            blocks += self._menu([table.action(row) for row in rows]) if table.action else []
        if left := len(table.rows) - start - len(rows):
            blocks += self.context(self._rows_left(left))
        return blocks

    def _rows_left(self, number: int) -> str:
        if self.paged:
            return tr_as("rows", "{number} more: press {button}", number=figure(number), button=tr_as("button", "Next"))
        return tr_as("rows", "{number} more", number=figure(number))

    def _button(self, mode: Mode, action: Action) -> Json:
        label = _label(action.label)
        return {"type": "button", "text": label, "action_id": f"{mode}:{next(self._ids)}", "value": action.command}

    def _menu(self, actions: Sequence[Action]) -> list[Json]:
        """A button for each row would bury the table, so its rows share one menu."""
        usable = dict.fromkeys(action for action in actions if len(action.command) <= MAX_OPTION_VALUE)
        options = [{"text": _label(action.subject or action.command), "value": action.command} for action in usable]
        menu = {"type": "static_select", "action_id": f"ask:{next(self._ids)}", "options": options}
        return [{"type": "actions", "elements": [menu | {"placeholder": _label(actions[0].label)}]}] if options else []


def _chunks(lines: Sequence[str], room: int) -> list[str]:
    chunks: list[str] = []
    for line in (mrkdwn.cut(line, room) for line in lines):
        if chunks and len(chunks[-1]) + 1 + len(line) <= room:
            chunks[-1] += f"\n{line}"
        else:
            chunks.append(line)
    return chunks


def _sections(lines: Sequence[str]) -> list[Json]:
    return [_section(chunk.strip()) for chunk in _chunks(lines, MAX_TEXT) if chunk.strip()]


def _code(title: str, lines: Sequence[str]) -> list[Json]:
    title = mrkdwn.cut(title, 200)
    chunks = _chunks([mrkdwn.in_code(line) for line in lines], MAX_TEXT - len(title) - len("```\n\n```"))
    fenced = [f"```\n{chunk}\n```" for chunk in chunks]
    return [_section(title + text if number == 0 else text) for number, text in enumerate(fenced)]
