"""Take in a reply of any size in small pieces, so that it fills no memory and holds up no question."""

import asyncio
import re
from collections.abc import Callable
from typing import Protocol

import msgspec
from msgspec import Raw

from bot.model.pace import give_way
from bot.model.units import KIB, MIB

_PIECE = 64 * KIB  # a fraction of a millisecond of decoding, during which no other thread runs
_LONGEST_HEAD = MIB
_FIRST_KEY = re.compile(rb'\s*\{\s*("[^"\\]*")')
_ITEMS = msgspec.json.Decoder(list[Raw])


class Stream(Protocol):
    async def read(self, n: int = -1) -> bytes: ...


async def read_stream(stream: Stream, take: Callable[[bytes], None] | None) -> bytes:
    """All of it; or with `take`, which gets each piece, only the first."""
    if take is None:
        return await stream.read()
    first = piece = await stream.read(_PIECE)
    while piece:
        await asyncio.to_thread(take, piece)
        piece = await stream.read(_PIECE)
    return first


class LongList:
    """Hands on the items of one list in a JSON document while that is still arriving.

    A cut is tried before each item that begins as the first did. It is right exactly when what comes before it
    decodes, so a wrong guess only costs time. Whatever was not handed on stays in `rest`, a whole document.
    """

    def __init__(self, key: str, take_items: Callable[[list[Raw]], None]) -> None:
        self._opening = re.compile(rb'"%b"\s*:\s*\[' % key.encode())
        self._take_items = take_items
        self._head: bytes | None = None  # up to the list's bracket
        self._pending = bytearray()
        self._next_try = 0

    @property
    def rest(self) -> bytes:
        return (self._head or b"") + self._pending

    def take(self, piece: bytes) -> None:
        give_way()
        self._pending += piece
        if self._head is None and (opening := self._opening.search(self._pending, 0, _LONGEST_HEAD)):
            self._head = bytes(self._pending[: opening.end()])
            del self._pending[: opening.end()]
        if self._head is not None and len(self._pending) >= self._next_try:
            self._hand_on_whole_items()
            self._next_try = 2 * len(self._pending)  # so that failing again and again stays linear

    def _hand_on_whole_items(self) -> None:
        pending = self._pending
        first_key = _FIRST_KEY.match(pending)
        if not first_key:
            return
        last_item = pending.rfind(b"{", 0, pending.rfind(first_key[1]))
        comma = pending.rfind(b",", 0, last_item)
        if comma < 0 or pending[comma + 1 : last_item].strip():
            return
        try:
            items = _ITEMS.decode(b"[" + pending[:comma] + b"]")
        except (msgspec.DecodeError, RecursionError):
            return
        del pending[:last_item]
        self._take_items(items)
