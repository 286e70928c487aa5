"""Keep an answer short enough for a phone, whatever its reasons and names come to."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from bot.wording.document import Code, Document, Line, Moment, Note, Part, Text, spans

_MOST_WORDS = 60  # before the table or the buttons
_MOST_LINES = 3  # after the first
_LONGEST_TIME = "Tue 29 Dec 21:00"


def with_what_fits(document: Document, *extras: Iterable[Part]) -> Document:
    """Adds each extra whole, before the tables or else under Details. Where room is short, the last have it first."""
    said = [part for part in document.body if isinstance(part, Line | Note)]
    tables = [part for part in document.body if not isinstance(part, Line | Note)]
    shown: list[Part] = []
    moved: list[Part] = []
    for extra in map(list, reversed(extras)):
        if _fits(document.headline, [*said, *extra, *shown]):
            shown = extra + shown
        else:
            moved = extra + moved
    return replace(document, parts=[*said, *shown, *tables], details=[*moved, *document.details])


def cut_to_length(headline: Text, lines: Sequence[Line]) -> tuple[list[Line], list[Line]]:
    """The lines that there is room for after the headline, and the rest. Give the weightiest first."""
    first: list[Line] = []
    rest: list[Line] = []
    for line in lines:
        (first if _fits(headline, [*first, line]) else rest).append(line)
    return first, rest


def _fits(headline: Text, parts: Sequence[Part]) -> bool:
    texts = [headline, *(part.text for part in parts if isinstance(part, Line | Note | Code))]
    words = 1 + sum(map(_words_in, texts))  # with the mark before the headline
    return words <= _MOST_WORDS and sum(isinstance(part, Line) for part in parts) <= _MOST_LINES


def _words_in(text: Text) -> int:
    written = (_LONGEST_TIME if isinstance(span, Moment) else str(span) for span in spans(text))
    return len("".join(written).split())
