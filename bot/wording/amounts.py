"""Numbers, durations and lists as people say them."""

import math
from collections.abc import Mapping, Sequence
from functools import lru_cache

from bot.model import Kind
from bot.model.units import DAY, GIB, HOUR, MIB, MINUTE

UNITS: Mapping[Kind, str] = {"whole": "GPU", "mig": "slice", "shared": "share"}
_ROUNDING = ((MINUTE, 1), (3 * HOUR, MINUTE), (3 * DAY, HOUR), (math.inf, DAY))  # below this much, to this step


def count(number: float, noun: str, plural: str = "") -> str:
    if number == 1:
        return f"1 {noun}"
    return f"{figure(number)} {plural or noun + 's'}"


def figure(number: float) -> str:
    return f"{number:,.0f}" if number == int(number) else f"{number:,.1f}"


def agree(number: int, singular: str, plural: str) -> str:
    return singular if number == 1 else plural


def gpus(number: int, kind: Kind) -> str:
    return count(number, UNITS[kind])


def gpus_by_kind(numbers: Mapping[Kind, int]) -> str:
    """As in "8 GPUs and 2 slices"."""
    return listing([gpus(numbers[kind], kind) for kind in UNITS if numbers.get(kind)])


def whole_cpus(milli: int) -> float:
    """Rounded down: to a tenth below ten CPUs, and to a whole one from there."""
    return milli // 1000 if milli >= 10_000 else milli // 100 / 10


@lru_cache(maxsize=1024)
def cpus(milli: int) -> str:
    return count(whole_cpus(milli), "CPU")


def size(nbytes: int) -> str:
    return f"{nbytes // GIB:,} GiB" if nbytes >= GIB or nbytes == 0 else f"{nbytes // MIB} MiB"


def percent(value: float | None) -> str:
    return "?" if value is None else f"{value:.0f}%"


def duration(seconds: float) -> str:
    """Rounded to the nearest, and the longer it is, the more coarsely."""
    step = next(step for below, step in _ROUNDING if seconds < below)
    return _in_units(math.floor(max(0, seconds) / step + 0.5) * step)


def exact_duration(seconds: float) -> str:
    """To the minute, for a limit that someone will type."""
    return _in_units(int(seconds) // MINUTE * MINUTE or int(seconds))


def _in_units(seconds: int) -> str:
    parts = []
    for unit, length in (("d", DAY), ("h", HOUR), ("min", MINUTE), ("s", 1)):
        number, seconds = divmod(seconds, length)
        if number:
            parts.append(f"{number} {unit}")
    return " ".join(parts) or "0 s"


def age(since: float | None, now: float) -> str:
    return duration(now - since) if since else "?"


def listing(items: Sequence[str], most: int = 3, last: str = "and") -> str:
    """Join as "a, b and c", or as "a, b, c and 4 more" when cut."""
    shown = list(items[:most])
    if len(items) > most:
        shown.append(f"{len(items) - most:,} more")
    if len(shown) < 2:
        return "".join(shown)
    return f"{', '.join(shown[:-1])} {last} {shown[-1]}"


def as_sentence(clause: str) -> str:
    return f"{clause[:1].upper()}{clause[1:]}."


def percentages(parts: Sequence[float]) -> list[int]:
    """Rounded so that they add up to 100."""
    exact = [100 * part / sum(parts) for part in parts]
    rounded = [math.floor(share) for share in exact]
    by_remainder = sorted(range(len(parts)), key=lambda index: rounded[index] - exact[index])
    for index in by_remainder[: 100 - sum(rounded)]:
        rounded[index] += 1
    return rounded


def bar(part: float, whole: float, width: int = 8) -> str:
    """Only nothing looks empty, and only everything looks full."""
    if part <= 0:
        filled = 0
    elif part >= whole:
        filled = width
    else:
        filled = min(width - 1, max(1, round(width * part / whole)))
    return "█" * filled + "░" * (width - filled)
