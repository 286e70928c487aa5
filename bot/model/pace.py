"""Threads share one interpreter, so long work pauses for quick questions, and a question that proves slow moves on."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

# In seconds. While a quick question is being answered, other work gets a sixth of the time, so it never starves.
_TURN, _PAUSE = 0.002, 0.01

T = TypeVar("T")


class NotQuick(Exception):
    """The work was given up, to be done again where it is in nobody's way."""


class _ThisThread(threading.local):
    quick_for: float | None = None  # seconds of CPU, if it is answering a quick question
    counted_from: float | None = None
    pauses_at = 0.0


_this = _ThisThread()
_quick_threads: set[int] = set()


def if_quick(seconds: float, work: Callable[[], T]) -> T:
    """Its CPU counts from its first `stop_if_slow`: before that, it may be reading a new snapshot for everyone."""
    _this.quick_for, _this.counted_from = seconds, None
    _quick_threads.add(threading.get_ident())
    try:
        return work()
    finally:
        _quick_threads.remove(threading.get_ident())
        _this.quick_for = None


def stop_if_slow() -> None:
    """For long loops, at a point where nothing that questions share is half changed. It may raise `NotQuick`."""
    if _this.quick_for is None:
        return
    now = time.thread_time()
    if _this.counted_from is None:
        _this.counted_from = now
    if now - _this.counted_from >= _this.quick_for:
        raise NotQuick


@contextmanager
def not_counted() -> Iterator[None]:
    """This work doesn't make a question slow."""
    counted_from, began = _this.counted_from, time.thread_time()
    try:
        yield
    finally:
        if counted_from is not None:
            _this.counted_from = counted_from + time.thread_time() - began


def give_way() -> None:
    """For long loops off the event loop. Never under a lock that a quick question may want."""
    if _quick_threads and _this.quick_for is None and time.monotonic() >= _this.pauses_at:
        time.sleep(_PAUSE)
        _this.pauses_at = time.monotonic() + _TURN
