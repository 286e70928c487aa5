"""Seconds and bytes."""

import math
import re
from collections.abc import Sequence

import durationpy

from bot.errors import InputError
from bot.languages import tr

MINUTE, HOUR, DAY, WEEK = 60, 3600, 86400, 7 * 86400
KIB, MIB, GIB = 2**10, 2**20, 2**30

_UNIT = "ms|s|secs?|seconds?|m|mins?|minutes?|h|hrs?|hours?|d|days?|w|weeks?"
_PART = rf"([0-9]{{1,6}}(?:\.[0-9]{{1,6}})?) ?({_UNIT})(?![a-z])"  # a number and its unit
_DURATION = re.compile(rf"{_PART}(?: ?{_PART}){{0,5}}")
_MOST_WORDS_IN_A_DURATION = 12


def parse_duration(text: str) -> float:
    """As in 90s, 1h30m, "4 hours" or "1 d 23 h"."""
    if not _DURATION.fullmatch(text.lower()):
        raise InputError(tr("{text} is not a duration: write it like 90s, 1h30m or 7d", text=repr(text[:40])))
    parts = re.findall(_PART, text.lower())
    # durationpy knows only the symbols, as in 1h30m.
    compact = "".join(number + (unit if unit == "ms" else unit[0]) for number, unit in parts)
    return float(durationpy.from_str(compact).total_seconds())


def typed_duration(seconds: float) -> str:
    """As someone would type it: 1h30m, 36h or 7d."""
    if seconds and seconds % DAY == 0:
        return f"{int(seconds // DAY)}d"
    minutes, rest = divmod(math.ceil(seconds), MINUTE)
    hours, minutes = divmod(minutes, 60)
    return "".join(f"{number}{unit}" for number, unit in ((hours, "h"), (minutes, "m"), (rest, "s")) if number)


def slurm_seconds(text: str) -> float | None:
    """A time limit in one of sbatch's forms, where 10:00 is ten minutes and 0 is no limit. None for anything else."""
    if text.lower() in ("unlimited", "infinite"):
        return 0
    found = re.fullmatch(r"(?:(\d{1,4})-)?(\d{1,6})(?::(\d\d?))?(?::(\d\d?))?", text)
    if not found:
        return None
    days, *clock = found.groups()
    numbers = [int(number) for number in clock if number]
    starts_with_hours = days or len(numbers) == 3
    units = (HOUR, MINUTE, 1) if starts_with_hours else (MINUTE, 1)
    return int(days or 0) * DAY + sum(number * unit for number, unit in zip(numbers, units, strict=False))


def words_in_duration(words: Sequence[str]) -> int:
    """How many of the first words make up one duration, at the most."""
    lengths = range(min(len(words), _MOST_WORDS_IN_A_DURATION), 0, -1)
    return next((length for length in lengths if _DURATION.fullmatch(" ".join(words[:length]).lower())), 0)
