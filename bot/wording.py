"""Numbers, lists and durations as people say them."""

import difflib
import re
from collections.abc import Iterable, Sequence
from functools import lru_cache

import durationpy

from bot.errors import InputError

MINUTE, HOUR, DAY, WEEK = 60, 3600, 86400, 7 * 86400
MIB, GIB = 2**20, 2**30

_DURATION = re.compile(r"(\d{1,6}(\.\d{1,6})?(ms|s|m|h|d|w)){1,6}")
# Control characters, bidirectional overrides and lone surrogates.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def parse_duration(text: str) -> float:
    spelled = re.sub(r"(?<=\d)(?:(m)ins?|(h)(?:ou)?rs?|(d)ays?|(w)eeks?)", r"\1\2\3\4", text.lower())
    if not _DURATION.fullmatch(spelled):
        raise InputError(f"{text!r} is not a duration: write it like 90s, 1h30m or 7d")
    try:
        return float(durationpy.from_str(spelled).total_seconds())
    except ValueError:
        raise InputError(f"{text!r} is too long a duration") from None


def duration(seconds: float) -> str:
    seconds = max(0, int(seconds))
    if seconds < MINUTE:
        return f"{seconds} s"
    if seconds < HOUR:
        return f"{seconds // MINUTE} min"
    if seconds < DAY:
        hours, minutes = divmod(seconds // MINUTE, 60)
        return f"{hours} h {minutes} min" if minutes and hours < 3 else f"{hours} h"
    days, hours = divmod(seconds // HOUR, 24)
    return f"{days} d {hours} h" if hours and days < 3 else f"{days} d"


def count(number: float, noun: str, plural: str = "") -> str:
    figure = f"{number:,.0f}" if number == int(number) else f"{number:,.1f}"
    return f"{figure} {noun if number == 1 else plural or noun + 's'}"


def agree(number: int, singular: str, plural: str) -> str:
    return singular if number == 1 else plural


@lru_cache(maxsize=1024)
def cpus(milli: int) -> str:
    return count(milli // 1000 if milli >= 10_000 else milli // 100 / 10, "CPU")


def size(nbytes: int) -> str:
    return f"{nbytes // GIB:,} GiB" if nbytes >= GIB or nbytes == 0 else f"{nbytes // MIB} MiB"


def listing(items: Sequence[str], most: int = 3, last: str = "and") -> str:
    """Join as "a, b and c", or as "a, b, c and 4 more" when cut."""
    shown = [*items[:most], f"{len(items) - most:,} more"] if len(items) > most else list(items)
    return f" {last} ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def bar(part: float, whole: float, width: int = 8) -> str:
    """Only nothing looks empty, and only everything looks full."""
    filled = 0 if part <= 0 else width if part >= whole else min(width - 1, round(width * part / whole) or 1)
    return "█" * filled + "░" * (width - filled)


def printable(text: str) -> str:
    return _UNPRINTABLE.sub(" ", text)


def clip(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence to append to an error, or nothing."""
    spellings = {choice.lower(): choice for choice in choices}
    word = word.lower()[:64]
    if len(spellings) > 300:  # difflib takes a tenth of a millisecond for each similar name
        pairs = {word[i : i + 2] for i in range(len(word))}
        likeliest = sorted(spellings, key=lambda choice: -sum(pair in choice for pair in pairs))[:100]
        spellings = {choice: spellings[choice] for choice in likeliest}
    close = difflib.get_close_matches(word, spellings, n=3)
    return f" Did you mean {' or '.join(spellings[match] for match in close)}?" if close else ""


@lru_cache(maxsize=2**15)
def natural(name: str) -> str:
    """A sort key that puts wrk-2 before wrk-10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(8), name)
