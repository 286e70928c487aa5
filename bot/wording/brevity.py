"""Keep an answer short enough for a phone, whatever its reasons and names come to."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

from bot.wording.document import Code, Document, Line, Moment, Note, Part, Text, spans

_MOST_WORDS = 60  # before the table or the buttons
_MOST_LINES = 3  # after the first
_LONGEST_TIME = "Tue 29 Dec 21:00"

Extra = TypeVar("Extra", bound=Line | list[Part])  # a line, or parts that stay together


def cut_to_length(
    headline: Text, extras: Iterable[Extra], said: Sequence[Part] = ()
) -> tuple[list[Extra], list[Extra]]:
    """The extras that have room after the headline and what is `said`, and the rest. Give the weightiest first."""
    first: list[Extra] = []
    rest: list[Extra] = []
    for extra in extras:
        has_room = _fits(headline, [*said, *_parts_of([*first, extra])])
        (first if has_room else rest).append(extra)
    return first, rest


def with_what_fits(document: Document, *extras: Iterable[Part]) -> Document:
    """Adds each extra whole, before the tables or else under Details. Where room is short, the last have it first."""
    said = [part for part in document.body if isinstance(part, Line | Note)]
    tables = [part for part in document.body if not isinstance(part, Line | Note)]
    shown, moved = cut_to_length(document.headline, [list(extra) for extra in reversed(extras)], said)
    parts = [*said, *_parts_of(reversed(shown)), *tables]
    return replace(document, parts=parts, details=[*_parts_of(reversed(moved)), *document.details])


def _parts_of(extras: Iterable[Line | list[Part]]) -> Iterator[Part]:
    for extra in extras:
        yield from extra if isinstance(extra, list) else [extra]


def _fits(headline: Text, parts: Sequence[Part]) -> bool:
    texts = [headline, *(part.text for part in parts if isinstance(part, Line | Note | Code))]
    words = 1 + sum(map(_words_in, texts))  # with the mark before the headline
    return words <= _MOST_WORDS and sum(isinstance(part, Line) for part in parts) <= _MOST_LINES


def _words_in(text: Text) -> int:
    written = (_LONGEST_TIME if isinstance(span, Moment) else str(span) for span in spans(text))
    return len("".join(written).split())
