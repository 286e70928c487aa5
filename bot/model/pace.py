"""Find out that a piece of work is slow while it runs, since nothing tells beforehand."""

import threading
import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


class NotQuick(Exception):
    """The work was given up, to be done again where it is in nobody's way."""


class _Trial(threading.local):
    seconds: float | None = None
    counted_from: float | None = None


_trial = _Trial()


def if_quick(seconds: float, work: Callable[[], T]) -> T:
    """Its CPU counts from its first `give_way`: before that, it may be reading a new snapshot for everyone."""
    _trial.seconds, _trial.counted_from = seconds, None
    try:
        return work()
    finally:
        _trial.seconds = None


def give_way() -> None:
    """For long loops, at a point where nothing that questions share is half changed. It may raise `NotQuick`."""
    if _trial.seconds is None:
        return
    now = time.thread_time()
    if _trial.counted_from is None:
        _trial.counted_from = now
    if now - _trial.counted_from >= _trial.seconds:
        raise NotQuick
