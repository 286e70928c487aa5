"""The time, for a process that must not be fooled when the wall clock is set."""

import time
from collections.abc import Callable

from bot.model.units import MINUTE

_SLEW = 0.05  # how much faster or slower it runs while it catches up with the wall clock
_LONGEST_SLEW = 10 * MINUTE  # further ahead, the machine has slept or has only just learned the time


class SteadyClock:
    """Seconds since the epoch, counted on the monotonic clock: ages never shrink, and no timer is stretched."""

    def __init__(self, wall: Callable[[], float] = time.time, monotonic: Callable[[], float] = time.monotonic) -> None:
        self._wall = wall
        self._monotonic = monotonic
        self._last = (monotonic(), wall())  # one value, so that threads never see half of it

    def __call__(self) -> float:
        last_tick, last_time = self._last
        tick = self._monotonic()
        elapsed = tick - last_tick
        behind = self._wall() - (last_time + elapsed)
        if behind <= _LONGEST_SLEW:
            behind = max(-_SLEW * elapsed, min(_SLEW * elapsed, behind))
        present = last_time + elapsed + behind
        self._last = (tick, present)
        return present


now = SteadyClock()
