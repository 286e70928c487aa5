"""The period after `me` or `busy`: any that `report` takes, or a recent day by its name."""

import re
from collections.abc import Sequence
from datetime import datetime, time, timedelta
from typing import NamedTuple

from bot.errors import InputError
from bot.languages import tr
from bot.model.units import words_in_duration
from bot.questions.context import Context
from bot.questions.parsing.periods import Days, days_or_period_in

DATE = re.compile(r"20\d\d-\d\d(-\d\d)?")  # or a month
_DAYS_AGO = {"today": 0, "yesterday": 1}
_LAST_NIGHT = "last-night"
_EVENING, _MORNING = time(18), time(8)


class Span(NamedTuple):
    start: float
    end: float  # no later than now


def is_of_a_period(word: str) -> bool:
    """It is strict about dates, since a node may be called 10-0-0-1."""
    name = word.lower().rstrip("?")
    return name in (*_DAYS_AGO, _LAST_NIGHT) or bool(DATE.fullmatch(name) or words_in_duration([name]))


def span_in(words: Sequence[str], context: Context) -> Span:
    start, end = _bounds([word.lower().rstrip("?") for word in words], context)
    if start > context.now:
        raise InputError(tr("That time hasn't come yet."))
    return Span(start, min(end, context.now))


def _bounds(words: list[str], context: Context) -> tuple[float, float]:
    zone = context.asker.zone
    today = datetime.fromtimestamp(context.now, zone).date()
    if words == [_LAST_NIGHT]:
        evening = datetime.combine(today - timedelta(days=1), _EVENING, zone)
        return evening.timestamp(), datetime.combine(today, _MORNING, zone).timestamp()
    dated = [str(today - timedelta(days=_DAYS_AGO[word])) if word in _DAYS_AGO else word for word in words]
    period = days_or_period_in(dated, "1d")
    return period.bounds(zone) if isinstance(period, Days) else (context.now - period, context.now)
