"""Which time a question about the past covers: so long back from now, or days of the reader's calendar."""

import calendar
import re
from collections.abc import Sequence
from datetime import date, datetime, time, timedelta, tzinfo
from typing import NamedTuple, Self

from bot.errors import InputError
from bot.languages import tr
from bot.model.records import RETENTION
from bot.model.text import clip
from bot.model.units import DAY, HOUR, parse_duration

_MEANT_AS_A_DATE = re.compile(r"\d+[-/]\d.*")
_MONTH_OR_DAY = re.compile(r"(2\d{3})-(\d\d?)(?:-(\d\d?))?")


class Days(NamedTuple):
    """Both are included."""

    first: date
    last: date

    @classmethod
    def month_of(cls, day: date) -> Self:
        _, length = calendar.monthrange(day.year, day.month)
        return cls(day.replace(day=1), day.replace(day=length))

    @property
    def words(self) -> tuple[str, ...]:
        if self == self.month_of(self.first):
            return (f"{self.first:%Y-%m}",)
        return (str(self.first),) if self.first == self.last else (str(self.first), str(self.last))

    def bounds(self, zone: tzinfo | None) -> tuple[float, float]:
        """From midnight to midnight, however long the days between are."""
        start, end = (datetime.combine(day, time(), zone) for day in (self.first, self.last + timedelta(days=1)))
        return start.timestamp(), end.timestamp()


def period_in(words: Sequence[str], usual: str) -> float:
    period = parse_duration(" ".join(words) or usual)
    if not HOUR <= period <= RETENTION:
        longest = f"{RETENTION // DAY}d"
        raise InputError(tr("A report covers from {shortest} to {longest}.", shortest="1h", longest=longest))
    return period


def days_or_period_in(words: Sequence[str], usual: str) -> Days | float:
    if not any(map(is_a_date, words)):
        return period_in(words, usual)
    dates = [_days_of(word) for word in words if word.lower() not in ("from", "to", "-")]
    if len(dates) > 2:
        raise InputError(tr("Give one month, one day, or the first day and the last."))
    if dates[0].first > dates[-1].last:
        raise InputError(tr("The first date is after the second. Put the earlier one first."))
    return Days(dates[0].first, dates[-1].last)


def is_a_date(word: str) -> bool:
    return bool(_MEANT_AS_A_DATE.fullmatch(word))


def _days_of(word: str) -> Days:
    refusal = tr("“{word}” is no month or day. Write it like 2026-11 or 2026-11-30.", word=clip(word, 40))
    found = _MONTH_OR_DAY.fullmatch(word)
    if not found:
        raise InputError(refusal)
    try:
        day = date(int(found[1]), int(found[2]), int(found[3] or 1))
    except ValueError:
        raise InputError(refusal) from None
    return Days(day, day) if found[3] else Days.month_of(day)
