"""Slurm's host lists, such as gpu[01-04,09],login1."""

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

from bot.languages import tr
from bot.model.text import natural

MOST_HOSTS = 100_000  # in one expansion
_MOST_HOSTS_IN_A_SET = 20_000

_HOST_PATTERN = re.compile(r"(?:[^,\[\]]|\[[^\[\]]*\])+")
_SPAN = re.compile(r"([0-9]{1,18})(?:-([0-9]{1,18}))?")
_LAST_NUMBER = re.compile(r"(.*?)([0-9]{1,18})([^0-9]*)")


class Span(NamedTuple):
    """Consecutive numbers, padded with zeros to a width."""

    first: int
    last: int
    width: int

    def spell(self, number: int) -> str:
        return str(number).zfill(self.width)

    def has(self, digits: str) -> bool:
        number = int(digits)
        return self.first <= number <= self.last and digits == self.spell(number)

    def __str__(self) -> str:
        if self.first == self.last:
            return self.spell(self.first)
        return f"{self.spell(self.first)}-{self.spell(self.last)}"


Piece = str | list[Span]
"""Literal text, or what stands in one pair of brackets."""


class HostList:
    """Raises ValueError for a malformed one. `in` never expands it, so it is cheap at any size."""

    def __init__(self, text: str) -> None:
        if _HOST_PATTERN.sub("", text).strip(","):
            # Translators: of a host list, such as gpu[01-04].
            raise ValueError(tr("its brackets don't pair up"))
        self._patterns = [_pieces(pattern) for pattern in _HOST_PATTERN.findall(text)]

    def __contains__(self, name: str) -> bool:
        return any(_matches(pieces, name) for pieces in self._patterns)

    @property
    def size(self) -> int:
        """Counting a host as often as it is written."""
        return sum(math.prod(map(_size, pieces)) for pieces in self._patterns)

    def expand(self) -> tuple[str, ...]:
        """In the order written, each host once."""
        if self.size > MOST_HOSTS:
            raise ValueError(f"it stands for more than {MOST_HOSTS:,} hosts")
        return tuple(dict.fromkeys(self))

    def items(self) -> Iterator[str]:
        """Each name and range by itself: gpu[1,3-5] has gpu1 and gpu[3-5]. A name with several brackets stays whole."""
        for pieces in self._patterns:
            is_split = sum(not isinstance(piece, str) for piece in pieces) == 1
            yield from map("".join, itertools.product(*(_items(piece, is_split) for piece in pieces)))

    def __iter__(self) -> Iterator[str]:
        """Lazily, so the first few are cheap at any size."""
        for pieces in self._patterns:
            yield from _hosts(pieces)


def is_listed(name: str, host_list: str) -> bool:
    return name in _hosts_in(host_list)


class _Lookups:
    """A list is matched as it is written, until that has cost as much as expanding it would."""

    def __init__(self, host_list: str) -> None:
        self._written = HostList(host_list)
        self._expanded: frozenset[str] | None = None
        size = self._written.size
        self._matches_left = size / len(host_list or " ") if size <= _MOST_HOSTS_IN_A_SET else math.inf

    def __contains__(self, name: str) -> bool:
        if self._expanded is None:
            self._matches_left -= 1
            if self._matches_left > 0:
                return name in self._written
            self._expanded = frozenset(self._written.expand())
        return name in self._expanded


_hosts_in = lru_cache(maxsize=8)(_Lookups)  # few, because each may be as large as the cluster


def collapse(names: Iterable[str]) -> str:
    """The host list of these names, with ranges over the last number in each."""
    numbers_by_affixes = defaultdict(list)
    patterns = []
    for name in sorted(set(names), key=natural):
        if numbered := _LAST_NUMBER.fullmatch(name):
            prefix, digits, suffix = numbered.groups()
            numbers_by_affixes[prefix, suffix].append(digits)
        else:
            patterns.append(name)
    for (prefix, suffix), numbers in numbers_by_affixes.items():
        middle = numbers[0] if len(numbers) == 1 else f"[{ranges(numbers)}]"
        patterns.append(prefix + middle + suffix)
    return ",".join(sorted(patterns, key=natural))


def ranges(numbers: Iterable[str]) -> str:
    """As in "0-3,6"."""
    spans: list[Span] = []
    for digits in numbers:
        if spans and spans[-1].spell(spans[-1].last + 1) == digits:
            spans[-1] = spans[-1]._replace(last=int(digits))
        else:
            spans.append(Span(int(digits), int(digits), len(digits)))
    return ",".join(map(str, spans))


def _pieces(pattern: str) -> list[Piece]:
    pieces: list[Piece] = []
    for text, in_brackets in re.findall(r"([^\[]+)|\[([^\]]*)\]", pattern):
        pieces.append(text or [_span(span) for span in in_brackets.split(",")])
    return pieces


def _span(text: str) -> Span:
    found = _SPAN.fullmatch(text)
    if not found:
        raise ValueError(tr("brackets take only numbers and ranges, like [1-4,7]"))
    span = Span(int(found[1]), int(found[2] or found[1]), width=len(found[1]))
    if span.first > span.last:
        raise ValueError(tr("the range {range} runs backwards", range=text))
    return span


def _size(piece: Piece) -> int:
    if isinstance(piece, str):
        return 1
    return sum(span.last - span.first + 1 for span in piece)


def _items(piece: Piece, is_split: bool) -> list[str]:
    if isinstance(piece, str):
        return [piece]
    if not is_split:
        return [f"[{','.join(map(str, piece))}]"]
    return [str(span) if span.first == span.last else f"[{span}]" for span in piece]


def _hosts(pieces: list[Piece]) -> Iterator[str]:
    if all(_size(piece) <= MOST_HOSTS for piece in pieces):
        yield from map("".join, itertools.product(*map(_spellings, pieces)))
        return
    for head in _spellings(pieces[0]):  # product() would spell out each piece first
        yield from (head + tail for tail in _hosts(pieces[1:]))


def _spellings(piece: Piece) -> Iterator[str]:
    if isinstance(piece, str):
        yield piece
        return
    for span in piece:
        yield from map(span.spell, range(span.first, span.last + 1))


def _matches(pieces: list[Piece], name: str) -> bool:
    # A set, because where brackets meet digits, a piece may end at several places.
    positions = {0}
    for piece in pieces:
        positions = {end for start in positions for end in _ends(piece, name, start)}
        if not positions:
            return False
    return len(name) in positions


def _ends(piece: Piece, name: str, start: int) -> Iterator[int]:
    if isinstance(piece, str):
        if name.startswith(piece, start):
            yield start + len(piece)
        return
    for end in range(start + 1, len(name) + 1):
        digits = name[start:end]
        if not digits.isdecimal():
            return
        if any(span.has(digits) for span in piece):
            yield end
