"""The threads that answer. All work starts in the quick lane, and what proves slow starts again in the slow one."""

import asyncio
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, asynccontextmanager, suppress
from contextvars import ContextVar, copy_context
from functools import partial
from typing import NamedTuple, TypeVar
from weakref import WeakValueDictionary

from bot.languages import tr
from bot.model.pace import NotQuick, if_quick
from bot.model.units import MINUTE

_QUICK = 0.1  # seconds of CPU
_QUICK_WORKERS = 4  # they share one interpreter lock, and each may work out the same facts of a new snapshot
_LONGEST_LINE = 16  # of slow questions: each keeps a snapshot alive, and the last waits for all
_MOST_IN_LINE_EACH = 8
_QUICK_FROZEN_AFTER = 30
_SLOW_FROZEN_AFTER = 5 * MINUTE

T = TypeVar("T")


class Busy(Exception):
    """Nothing is wrong with the question, but there is no room for it now."""


class _Turn(NamedTuple):
    whose: str
    end: Callable[[], None]


_turn: ContextVar[_Turn | None] = ContextVar("turn", default=None)


class Turns:
    """Each person or token has one place in the quick lane, so that their flood slows nobody else."""

    def __init__(self) -> None:
        self._places: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    @asynccontextmanager
    async def take(self, who: str) -> AsyncIterator[None]:
        place = self._places.setdefault(who, asyncio.Lock())
        await place.acquire()
        with ExitStack() as held:
            held.callback(place.release)
            token = _turn.set(_Turn(who, held.close))
            try:
                yield
            finally:
                _turn.reset(token)


def step_aside() -> None:
    """Before a long wait: lets the asker's next question go ahead."""
    if turn := _turn.get():
        turn.end()


class Lane:
    def __init__(self, name: str, workers: int, clock: Callable[[], float]) -> None:
        self._workers = workers
        self._threads = ThreadPoolExecutor(workers, name)
        self._clock = clock
        self._under_way = 0  # with the workers, or in line for them
        self._moved_at = clock()

    async def run(self, work: Callable[[], T]) -> T:
        in_this_language = partial(copy_context().run, work)
        if self._under_way < self._workers:
            self._moved_at = self._clock()
        self._under_way += 1
        try:
            return await asyncio.wrap_future(self._threads.submit(in_this_language))
        finally:
            self._under_way -= 1
            self._moved_at = self._clock()

    def has_stood_for(self, seconds: float) -> bool:
        """Every worker is taken, and none has finished."""
        return self._under_way >= self._workers and self._clock() - self._moved_at > seconds

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)


class Lanes:
    def __init__(self, clock: Callable[[], float]) -> None:
        self.quick = Lane("answer", _QUICK_WORKERS, clock)
        self.history = Lane("history", 1, clock)  # for what is known to be slow, and mostly waits for the database
        self._slow = Lane("slow", 1, clock)  # threads share one interpreter lock, so a second would only slow the rest
        self._slow_line: list[str | None] = []  # who asked each

    async def run(self, work: Callable[[], T]) -> T:
        """The work may be begun twice, so it must change nothing."""
        with suppress(NotQuick):
            return await self.quick.run(partial(if_quick, _QUICK, work))
        turn = _turn.get()
        who = turn.whose if turn else None
        if len(self._slow_line) >= _LONGEST_LINE or self._slow_line.count(who) >= _MOST_IN_LINE_EACH:
            raise Busy(tr("That takes a while, and too many such questions are waiting. Ask again in a minute."))
        step_aside()
        self._slow_line.append(who)
        try:
            return await self._slow.run(work)
        finally:
            self._slow_line.remove(who)

    @property
    def is_frozen(self) -> bool:
        """A lane takes questions and answers none. A long line that moves is only busy."""
        return self.quick.has_stood_for(_QUICK_FROZEN_AFTER) or self._slow.has_stood_for(_SLOW_FROZEN_AFTER)

    def close(self) -> None:
        for lane in (self.quick, self.history, self._slow):
            lane.close()
