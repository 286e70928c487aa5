"""Let go of many objects a few at a time: freeing 50,000 jobs at once holds up every thread for 0.1 s."""

import threading
import weakref
from collections.abc import Iterable


def free_gradually(owner: object, parts: Iterable[object]) -> None:
    """Keep the parts until their owner has gone."""
    weakref.finalize(owner, _empty_soon, list(parts)).atexit = False


def _empty_soon(parts: list[object]) -> None:
    emptying = threading.Timer(0.1, _empty, [parts])  # by then, whatever went with the owner has let go of them too
    emptying.daemon = True
    emptying.start()


def _empty(parts: list[object]) -> None:
    while parts:
        parts.pop()
