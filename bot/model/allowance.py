"""How much work one question may cause.

Only work inside `Allowance.spending` is ever stopped, so plans and the monitor's rounds are not.
"""

import math
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar

from bot.model.pace import give_way, stop_if_slow

_SECONDS = 1.5  # of its own thread's CPU, which a busy machine doesn't spend. Wording the answer comes on top
_NEVER = math.inf

_stops_at: ContextVar[float | None] = ContextVar("stops_at", default=None)


class _Spent(Exception):
    pass


class Allowance:
    def __init__(self, seconds: float = _SECONDS) -> None:
        self._seconds_left = seconds
        self.ran_out = False  # some work was stopped

    @contextmanager
    def spending(self) -> Iterator[None]:
        """The block is left midway if the allowance runs out. So set what holds in that case before it."""
        stops_at = time.thread_time() + self._seconds_left
        try:
            with _stopping_at(stops_at):
                yield
        except _Spent:
            self.ran_out = True
        finally:
            self._seconds_left = stops_at - time.thread_time()


def stop_if_spent() -> None:
    """For each turn of a long loop. It reads a clock, which is too slow for the tightest."""
    stops_at = _stops_at.get()
    if stops_at == _NEVER:
        return
    give_way()
    if stops_at is None:
        return
    stop_if_slow()
    if time.thread_time() >= stops_at:
        raise _Spent


def unstoppable() -> AbstractContextManager[None]:
    """For work that is kept for later questions, and that others may be waiting for."""
    return _stopping_at(_NEVER)


@contextmanager
def _stopping_at(moment: float) -> Iterator[None]:
    token = _stops_at.set(moment)
    try:
        yield
    finally:
        _stops_at.reset(token)
