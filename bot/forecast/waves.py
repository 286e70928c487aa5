"""When a new sweep ends. Each task that ends hands its place to the next, and more places open as other jobs end."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from typing import NamedTuple


class Places(NamedTuple):
    """From this time on, so many tasks can run at once."""

    at: float
    tasks: int


def last_end(places: Sequence[Places], tasks: int, length: float) -> float | None:
    """`places` is in order of time, and a place that has opened stays. None if no task ever has one."""
    opened = []
    before = 0
    for at, number in places:
        if number > before:
            opened.append((at, number - before))
            before = number
    if not opened:
        return None
    first = opened[0][0]

    def are_all_done(seconds: int) -> bool:
        return sum(number * max(0, (seconds - (at - first)) // length) for at, number in opened) >= tasks

    return first + bisect_left(range(math.ceil(tasks * length) + 1), True, key=are_all_done)
