"""How far back a question about the past looks."""

from collections.abc import Sequence

from bot.errors import InputError
from bot.languages import tr
from bot.model.records import RETENTION
from bot.model.units import DAY, HOUR, parse_duration


def period_in(words: Sequence[str], usual: str) -> float:
    period = parse_duration(" ".join(words) or usual)
    if not HOUR <= period <= RETENTION:
        longest = f"{RETENTION // DAY}d"
        raise InputError(tr("A report covers from {shortest} to {longest}.", shortest="1h", longest=longest))
    return period
