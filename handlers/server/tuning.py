"""Settings of the interpreter and the allocator, for a process that runs for months."""

import ctypes
import gc
import sys

from bot.model.units import MIB

# While a thread works, the event loop waits this long after each of its system calls. An answer takes dozens.
_TURN_AT_THE_INTERPRETER = 0.0003
# Collecting garbage stops every thread. So young objects are looked at in small batches, and the old ones, which have
# almost no cycles and take 50 ms to walk, seldom. So a snapshot must never be left in a cycle.
_GARBAGE_THRESHOLDS = (5000, 2, 1000)
_M_MMAP_THRESHOLD, _M_ARENA_MAX = -3, -8  # from glibc's malloc.h


def for_quick_answers() -> None:
    gc.set_threshold(*_GARBAGE_THRESHOLDS)
    sys.setswitchinterval(_TURN_AT_THE_INTERPRETER)


def for_little_memory() -> None:
    """Before any thread starts. glibc would give each a heap of its own, and keep large replies there once freed."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_ARENA_MAX, 1)
        mallopt(_M_MMAP_THRESHOLD, MIB)
