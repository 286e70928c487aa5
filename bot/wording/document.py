"""An answer is written once, in these terms, and rendered twice: for Slack and for the terminal.

A plain string is always just text. Only the spans below can become a mention, a date or a command.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from string import Formatter
from typing import Any, Generic, Literal, Self, TypeVar

from propcache import cached_property

from bot import languages
from bot.wording.painter import painted

T = TypeVar("T")

Tone = Literal["plain", "yes", "no", "warning", "down", "recovered", "idle", "planned", "waiting", "stalled"]
MARKS: dict[Tone, str] = {
    "plain": "",
    "yes": "✅",
    "no": "❌",
    "warning": "⚠️",
    "down": "🔴",
    "recovered": "🟢",
    "idle": "💤",
    "planned": "🔧",
    "waiting": "⏳",
    "stalled": "🧊",
}


@dataclass(frozen=True)
class Moment:
    """A time, shown in the reader's own zone."""

    at: float


@dataclass(frozen=True)
class Mention:
    id: str


@dataclass(frozen=True)
class Typed:
    """A question to type. It is shown after /gpus, or gpus."""

    words: str


@dataclass(frozen=True)
class Command:
    """The same, shown by itself."""

    words: str


Span = str | Moment | Mention | Typed | Command
Text = Span | Sequence["Text"]


def spans(text: Text) -> Iterator[Span]:
    if isinstance(text, Span):
        yield text
    else:
        for part in text:
            yield from spans(part)


def tr_spans(message: str, /, **values: Text) -> Text:
    """As `tr`, for a sentence with a time, a person or a command in it."""
    parts: list[Text] = []
    for literal, name, _, _ in Formatter().parse(languages.current().translation(message)):
        parts += [literal, values[name]] if name else [literal]
    return parts


@dataclass(frozen=True)
class Action:
    """A button. Its value is a command, so it outlives a restart."""

    label: str
    command: str
    subject: str = field(default="", repr=False)  # what it is called where a table's rows share one menu


@dataclass(frozen=True)
class Choice:
    """A menu whose choice changes the answer in place."""

    label: str
    options: Sequence[Action]
    chosen: Action


def command_button(command: str) -> Action:
    """Its label teaches the grammar."""
    return Action(command, command)


@dataclass(frozen=True)
class Line:
    text: Text
    action: Action | None = field(default=None, repr=False)  # a button beside it


@dataclass(frozen=True)
class Note:
    """Small print."""

    text: Text


@dataclass(frozen=True)
class Facts:
    items: Sequence[tuple[str, Text]]


@dataclass(frozen=True)
class Code:
    text: str


@dataclass(frozen=True)
class Heading:
    text: str


@dataclass(frozen=True)
class Buttons:
    actions: Sequence[Action]


@dataclass(frozen=True)
class Thread:
    """One of our own messages in Slack."""

    channel: str
    ts: str

    @property
    def url(self) -> str:
        return f"https://slack.com/archives/{self.channel}/p{self.ts.replace('.', '')}"


@dataclass(frozen=True)
class Chart:
    title: str
    alt_text: str
    draw: Callable[[], bytes]  # in another process, so it must be fit to pickle
    in_characters: Callable[[int], Sequence[str]] | None = None  # for a terminal of that width

    @cached_property
    def png(self) -> Future[bytes | None]:
        """All who are given the same answer share it."""
        return painted(self.draw)


@dataclass(frozen=True)
class Table(Generic[T]):
    """Cells are built only for the rows that are shown."""

    rows: Sequence[T]
    cells: Callable[[T], Sequence[str]]
    columns: Sequence[str] = ()
    title: str = ""
    action: Callable[[T], Action] | None = None  # in Slack, the rows share one menu of these
    button_per_row: bool = False  # or each has its own button; then there are no headers, and five rows to a page
    thread: Callable[[T], Thread | None] = lambda row: None  # that such a row links to
    brief: "Table[T] | None" = None  # the same rows in fewer columns, which a phone shows until Details is pressed

    def with_brief(self, *columns: int | Sequence[int]) -> Self:
        """The columns by their places: a name first, and then its key figure. Several may share one."""
        groups = [[it] if isinstance(it, int) else it for it in columns]

        def cells(row: T) -> list[str]:
            whole = self.cells(row)
            return [", ".join(whole[place] for place in group if whole[place]) for group in groups]

        return replace(self, brief=replace(self, cells=cells, columns=[self.columns[group[0]] for group in groups]))


Part = Line | Note | Facts | Code | Heading | Buttons | Table[Any]


@dataclass(frozen=True)
class Document:
    headline: Text
    parts: Sequence[Part | None] = ()
    actions: Sequence[Action] = ()
    tone: Tone = "plain"
    chart: Chart | None = field(default=None, repr=False)
    choices: Sequence[Choice] = ()
    details: Sequence[Part | None] = ()  # grounds and caveats, one press away. Nothing here may change the verdict

    @property
    def body(self) -> list[Part]:
        return _with_something_to_show(self.parts)

    @property
    def has_details(self) -> bool:
        has_more_columns = any(isinstance(part, Table) and part.brief for part in self.body)
        return has_more_columns or bool(_with_something_to_show(self.details))

    def with_whole_tables(self) -> Self:
        return replace(self, parts=[replace(it, brief=None) if isinstance(it, Table) else it for it in self.parts])

    def in_detail(self) -> Self:
        return replace(self, parts=[*self.parts, *self.details], details=()).with_whole_tables()


def _with_something_to_show(parts: Sequence[Part | None]) -> list[Part]:
    return [part for part in parts if part and not (isinstance(part, Table) and not part.rows)]
