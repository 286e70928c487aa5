"""How much work one question may cause.

Only work inside `Allowance.spending` is ever stopped, so plans and the monitor's rounds are not.
"""

import math
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import TypeVar

from bot.model.pace import give_way, stop_if_slow

_SECONDS = 1.5  # of its own thread's CPU, which a busy machine doesn't spend. Wording the answer comes on top

_stops_at = ContextVar("stops_at", default=math.inf)
_is_unstoppable = ContextVar("is_unstoppable", default=False)

T = TypeVar("T")


class _Spent(Exception):
    pass


class Allowance:
    def __init__(self, seconds: float = _SECONDS) -> None:
        self._seconds_left = seconds
        self.ran_out = False  # some work was stopped

    @contextmanager
    def spending(self) -> Iterator[None]:
        """The block is left midway if the allowance runs out. So set what holds in that case before it.

        Don't nest these: an inner one would not see what the outer one has spent.
        """
        stops_at = time.thread_time() + self._seconds_left
        try:
            with _with_value(_stops_at, stops_at):
                yield
        except _Spent:
            self.ran_out = True
        finally:
            self._seconds_left = stops_at - time.thread_time()


def checkpoint() -> None:
    """For each turn of the engine's long loops: the work may pause here, change lanes, or stop for good."""
    if _is_unstoppable.get():
        return
    give_way()
    stop_if_slow()
    stops_at = _stops_at.get()
    if stops_at < math.inf and time.thread_time() >= stops_at:
        raise _Spent


def unstoppable() -> AbstractContextManager[None]:
    """For work that is kept for later questions, and that others may be waiting for."""
    return _with_value(_is_unstoppable, True)


@contextmanager
def _with_value(variable: ContextVar[T], value: T) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)
