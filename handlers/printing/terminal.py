"""Replies for a terminal or a pipe. Every string is stripped of control characters on its way out."""

from collections.abc import Iterator
from datetime import datetime, tzinfo

from bot import languages
from bot.languages import tr
from bot.model.text import printable
from bot.questions.reply import Reply
from bot.wording.columns import align, wrapped
from bot.wording.document import (
    MARKS,
    Code,
    Command,
    Facts,
    Heading,
    Line,
    Mention,
    Moment,
    Note,
    Part,
    Span,
    Table,
    Text,
    Typed,
    spans,
)
from handlers.printing.printout import Styled

_WIDE = 60  # from here on, tables show all their columns


def text(reply: Reply, width: int = 100) -> str:
    return "\n".join(line for line, _ in lines(reply, width))


def moment_of(reply: Reply, zone: tzinfo | None) -> datetime:
    """Every time in a reply is shown in the zone of this one."""
    return datetime.fromtimestamp(reply.now, zone)


def lines(reply: Reply, width: int, zone: tzinfo | None = None) -> Iterator[Styled]:
    document, now = reply.document, moment_of(reply, zone)
    if width >= _WIDE:
        document = document.with_whole_tables()
    yield from _paragraph(plain(reply.understood_as, now), "dim", width)
    yield from _paragraph(plain([MARKS[document.tone], " ", document.headline], now), "bold", width)
    after_block = False
    if document.chart and document.chart.in_characters:
        yield from ((printable(line), "") for line in ("", *document.chart.in_characters(width)))
        after_block = True
    for part in document.body:
        is_block = isinstance(part, Table | Facts | Code | Heading)
        if is_block or after_block:
            yield "", ""
        after_block = is_block and not isinstance(part, Heading)
        yield from _part(part, width, now)
    if reply.warnings or reply.provenance():
        yield "", ""
    if document.has_details:
        yield from _paragraph(tr("Add -v for details."), "dim", width)
    for warning in reply.warnings:
        yield from _paragraph(f"⚠️ {warning}", "yellow", width)
    yield from _paragraph(plain(reply.provenance(), now), "dim", width)


def _part(part: Part, width: int, now: datetime) -> Iterator[Styled]:
    match part:
        case Line(text):
            yield from _paragraph(plain(text, now), "", width)
        case Note(text):
            yield from _paragraph(plain(text, now), "dim", width)
        case Heading(title):
            yield printable(title), "bold"
        case Code(code):
            yield from ((printable(line), "") for line in code.splitlines())
        case Facts(items):
            yield from ((line, "") for line in align([[printable(k), plain(v, now)] for k, v in items], width))
        case Table():
            part = part.brief or part
            if part.title:
                yield printable(part.title), "bold"
            rows = [[printable(cell) for cell in part.cells(row)] for row in part.rows]
            header = [list(part.columns)] if part.columns else []
            for number, line in enumerate(align([*header, *rows], width, header=bool(header))):
                yield line, "dim" if number < len(header) else ""


def _paragraph(text: str, style: str, width: int) -> Iterator[Styled]:
    for line in wrapped(printable(text), width):
        yield line, style


def plain(text: Text, now: datetime) -> str:
    def word(span: Span) -> str:
        match span:
            case Moment(at):
                moment = datetime.fromtimestamp(min(at, 2**37), now.tzinfo)
                is_today = moment.date() == now.date()
                if is_today:
                    return f"{moment:%H:%M}"
                return f"{languages.current().day(moment, with_weekday=True)} {moment:%H:%M}"
            case Mention(member):
                return member
            case Typed(words):
                return f"gpus {words}".strip()
            case Command(words):
                return words
        return span

    return printable("".join(map(word, spans(text))))
