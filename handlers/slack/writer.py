"""A document's parts as blocks."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from bot.languages import figure, tr, tr_as
from bot.model.text import clip, printable
from bot.wording.columns import align
from bot.wording.document import (
    MARKS,
    Action,
    Buttons,
    Choice,
    Code,
    Document,
    Facts,
    Heading,
    Line,
    Note,
    Part,
    Table,
    Text,
    Thread,
)
from handlers.slack import elements, mrkdwn
from handlers.slack.elements import MAX_BUTTON_VALUE, MAX_OPTION_VALUE, MAX_OPTIONS, PHONE_COLUMNS, Json

Mode = Literal["ask", "replace", "share", "form"]  # what a click does with its command

LONGEST_TEXT = 600
_HEADLINE, _NOTE, _LINE = 4, 3, 2  # how many times as long as a table's cell each may be


@dataclass
class Writer:
    slash: str
    longest: int  # characters in a table's cell
    page: int
    rows_per_page: int
    paged: bool  # the message has a Next button for the rows that are left
    _ids: Iterator[int] = field(default_factory=itertools.count)
    # Slack takes one table block in a message, so only the largest table that suits a phone has one.
    _most_cells: int = 0
    _largest_as_text: Sequence[Json] = ()
    _largest_as_a_table: Sequence[Json] = ()

    def body(self, document: Document) -> list[Json]:
        headline = self._markup(document.headline, _HEADLINE).strip()
        blocks = [elements.section(f"{MARKS[document.tone]} *{headline}*".strip())] if headline else []
        prose: list[str] = []
        for part in document.body:
            if self.page > 1 and not isinstance(part, Table):
                continue
            if isinstance(part, Heading | Facts) or (isinstance(part, Line) and not part.action):
                prose += self._lines(part)
            else:
                blocks += [*elements.sections(prose), *self._blocks(part)]
                prose = []
        return [*blocks, *elements.sections(prose), *self._selects(document.choices)]

    def with_native_table(self, blocks: Sequence[Json]) -> list[Json] | None:
        """The same blocks with Slack's own table in place of the largest, or None if they have no table."""
        as_text = self._largest_as_text
        for start, block in enumerate(blocks):
            if as_text and block is as_text[0]:
                return [*blocks[:start], *self._largest_as_a_table, *blocks[start + len(as_text) :]]
        return None

    def actions(self, buttons: Sequence[tuple[Mode, Action]]) -> list[Json]:
        usable = [self._button(mode, action) for mode, action in buttons if len(action.command) <= MAX_BUTTON_VALUE]
        return [{"type": "actions", "elements": usable[:25]}] if usable else []

    def context(self, *notes: Text) -> list[Json]:
        lines = [self._markup(note, _NOTE) for note in notes if note]
        return [{"type": "context", "elements": [elements.text("\n".join(lines))]}] if lines else []

    def _markup(self, text: Text, times_as_long: int = 1) -> str:
        return mrkdwn.rendered(text, self.slash, min(LONGEST_TEXT, self.longest * times_as_long))

    def _lines(self, part: Line | Heading | Facts) -> list[str]:
        if isinstance(part, Facts):
            return [f"*{self._markup(label)}:* {self._markup(value)}" for label, value in part.items]
        return ["", f"*{self._markup(part.text)}*"] if isinstance(part, Heading) else [self._markup(part.text, _LINE)]

    def _blocks(self, part: Part) -> list[Json]:
        match part:
            case Line(text, action):
                return [self._beside(elements.section(self._markup(text, _LINE)), action)]
            case Note(text):
                return self.context(text)
            case Buttons(actions):
                return self.actions([("ask", action) for action in actions])
            case Code(code):
                return elements.code("", code.splitlines())
            case Table():
                return self._table(part.brief or part)
        return []

    def _table(self, table: Table[Any]) -> list[Json]:
        start = (self.page - 1) * self.rows_per_page
        rows = table.rows[start : start + self.rows_per_page]
        if not rows:
            return []
        cells = [[clip(printable(cell), min(200, self.longest)) for cell in table.cells(row)] for row in rows]
        actions = [table.action(row) for row in rows] if table.action else []
        title = f"*{self._markup(table.title)}*" if table.title else ""
        if table.button_per_row:
            blocks = [*elements.sections([title]), *map(self._row, cells, actions, map(table.thread, rows))]
        else:
            blocks = [*self._columns(title, table.columns, cells), *self._menu(actions)]
        if left := len(table.rows) - start - len(rows):
            blocks += self.context(self._rows_left(left))
        return blocks

    def _row(self, cells: Sequence[str], action: Action, thread: Thread | None) -> Json:
        name, *rest = map(mrkdwn.escaped, cells)
        if thread:
            label = tr("thread")
            rest.append(f"<{thread.url}|{label}>")
        return self._beside(elements.section(f"*{name}*   {' · '.join(rest)}"), action)

    def _columns(self, title: str, columns: Sequence[str], cells: list[list[str]]) -> list[Json]:
        header = [list(columns)] if columns else []
        blocks = elements.code(title and f"{title}\n", align([*header, *cells], PHONE_COLUMNS, header=bool(header)))
        cell_count = len(cells) * len(columns)  # none without a header, since Slack would show the first row as one
        if cell_count > self._most_cells and (native := elements.table(columns, cells)):
            self._most_cells, self._largest_as_text = cell_count, blocks
            self._largest_as_a_table = [*elements.sections([title]), native]
        return blocks

    def _rows_left(self, number: int) -> str:
        if self.paged:
            return tr_as("rows", "{number} more: press {button}", number=figure(number), button=tr_as("button", "Next"))
        return tr_as("rows", "{number} more", number=figure(number))

    def _beside(self, section: Json, action: Action | None) -> Json:
        if action and len(action.command) <= MAX_BUTTON_VALUE:
            return section | {"accessory": self._button("ask", action)}
        return section

    def _button(self, mode: Mode, action: Action) -> Json:
        label = elements.label(action.label)
        return {"type": "button", "text": label, "action_id": f"{mode}:{next(self._ids)}", "value": action.command}

    def _menu(self, actions: Sequence[Action]) -> list[Json]:
        """A button for each row would bury the table, so its rows share one menu."""
        usable = dict.fromkeys(action for action in actions if len(action.command) <= MAX_OPTION_VALUE)
        options = [_option(action.subject or action.command, action) for action in usable]
        return [{"type": "actions", "elements": [self._select("ask", actions[0].label, options)]}] if options else []

    def _selects(self, choices: Sequence[Choice]) -> list[Json]:
        selects = []
        for choice in choices:
            options = [_option(action.label, action) for action in choice.options]
            is_too_long = any(len(action.command) > MAX_OPTION_VALUE for action in choice.options)
            if 1 < len(options) <= MAX_OPTIONS and not is_too_long:
                chosen = _option(choice.chosen.label, choice.chosen)
                selects.append(self._select("replace", choice.label, options) | {"initial_option": chosen})
        return [{"type": "actions", "elements": selects}] if selects else []

    def _select(self, mode: Mode, placeholder: str, options: list[Json]) -> Json:
        select = {"type": "static_select", "action_id": f"{mode}:{next(self._ids)}", "options": options}
        return select | {"placeholder": elements.label(placeholder)}


def _option(label: str, action: Action) -> Json:
    return {"text": elements.label(label), "value": action.command}
