"""All that has been learned from a cluster's history, and the forecast that it makes of a plan."""

from typing import NamedTuple

from msgspec import Struct, field

from bot.forecast.correction import Correction
from bot.forecast.features import Features
from bot.forecast.habits import Habits, log_wait, seconds_of
from bot.forecast.play import HORIZON

BY_HOLDS = 0.8


class Waits(NamedTuple):
    likely: float
    by: float


class Experience(Struct):
    habits: Habits = field(default_factory=Habits)
    lessons: int = 0  # waits that the corrections were fitted to
    median: Correction | None = None
    upper: Correction | None = None
    margin: float = 0  # added to `upper`: it grows with each miss, and shrinks with each hit

    def corrected(self, planned_wait: float, features: Features) -> Waits | None:
        if self.median is None or self.upper is None:
            return None
        planned = log_wait(planned_wait)
        likely = seconds_of(planned + self.median(features))
        by = seconds_of(planned + self.upper(features) + self.margin)
        return Waits(min(HORIZON, likely), min(HORIZON, max(likely, by)))
