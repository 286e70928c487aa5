"""Seconds and bytes."""

import re

import durationpy

from bot.errors import InputError

MINUTE, HOUR, DAY, WEEK = 60, 3600, 86400, 7 * 86400
KIB, MIB, GIB = 2**10, 2**20, 2**30

_DURATION = re.compile(r"(\d{1,6}(\.\d{1,6})?(ms|s|m|h|d|w)){1,6}")
_LONG_UNIT = re.compile(r"(?<=\d)(?:(m)ins?|(h)(?:ou)?rs?|(d)ays?|(w)eeks?)")


def parse_duration(text: str) -> float:
    with_short_units = _LONG_UNIT.sub(r"\1\2\3\4", text.lower())
    if not _DURATION.fullmatch(with_short_units):
        raise InputError(f"{text!r} is not a duration: write it like 90s, 1h30m or 7d")
    try:
        return float(durationpy.from_str(with_short_units).total_seconds())
    except ValueError:
        raise InputError(f"{text!r} is too long a duration") from None
