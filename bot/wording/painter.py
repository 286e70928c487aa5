"""Pictures are drawn by a process of their own, which ends when none has been wanted for a while.

In the bot's own process, matplotlib would keep 80 MiB for good, and slow every answer while it draws.
"""

import logging
import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import redirect_stdout, suppress
from functools import cache
from queue import Empty, SimpleQueue
from typing import NamedTuple

from bot import languages

log = logging.getLogger(__name__)

_ENDS_AFTER = 60  # seconds without an order
_LONGEST_DRAWING = 120  # seconds
_NICENESS = 10


class _Order(NamedTuple):
    request: bytes
    png: Future[bytes | None]


def painted(draw: Callable[[], bytes]) -> Future[bytes | None]:
    """What `draw` returns in the present language, or None if that fails. It must be fit to pickle."""
    order = _Order(pickle.dumps((languages.current().code, draw)), Future())
    order.png.set_running_or_notify_cancel()  # so that one who stops waiting doesn't cancel it for the others
    _orders().put(order)
    return order.png


@cache
def _orders() -> SimpleQueue[_Order]:
    orders: SimpleQueue[_Order] = SimpleQueue()
    threading.Thread(target=_hand_over, args=[orders], name="painter", daemon=True).start()
    return orders


def _hand_over(orders: SimpleQueue[_Order]) -> None:
    program = [sys.executable, "-P", "-m", __name__]
    while True:
        order = orders.get()
        try:
            with subprocess.Popen(program, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as painter, suppress(Empty):
                assert painter.stdin and painter.stdout
                while True:
                    painter.stdin.write(order.request)
                    painter.stdin.flush()
                    order.png.set_result(pickle.load(painter.stdout))
                    order = orders.get(timeout=_ENDS_AFTER)
        except (OSError, EOFError, pickle.UnpicklingError):  # the next order starts another
            log.warning("A picture could not be drawn: the process that draws them has died")
            order.png.set_result(None)


def _draw_until_the_end() -> None:
    os.nice(_NICENESS)
    pictures = sys.stdout.buffer
    with redirect_stdout(sys.stderr), suppress(EOFError, BrokenPipeError, KeyboardInterrupt):
        while True:
            language, draw = pickle.load(sys.stdin.buffer)
            signal.alarm(_LONGEST_DRAWING)  # which ends the process
            with languages.speaking(language):
                pickle.dump(draw(), pictures)
            signal.alarm(0)
            pictures.flush()


if __name__ == "__main__":
    _draw_until_the_end()
