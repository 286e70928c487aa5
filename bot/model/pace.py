"""Find out that a piece of work is slow while it runs, since nothing tells beforehand."""

import threading
import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


class NotQuick(Exception):
    """The work was given up, to be done again where it is in nobody's way."""


class _Allowance(threading.local):
    seconds: float | None = None
    counted_from: float | None = None


_allowance = _Allowance()


def if_quick(seconds: float, work: Callable[[], T]) -> T:
    """Its CPU counts from its first `give_way`: before that, it may be reading a new snapshot for everyone."""
    _allowance.seconds, _allowance.counted_from = seconds, None
    try:
        return work()
    finally:
        _allowance.seconds = None


def give_way() -> None:
    """For long loops, at a point where nothing that questions share is half changed. It may raise `NotQuick`."""
    if _allowance.seconds is None:
        return
    now = time.thread_time()
    if _allowance.counted_from is None:
        _allowance.counted_from = now
    if now - _allowance.counted_from >= _allowance.seconds:
        raise NotQuick
