"""Numbers, durations and lists as people say them."""

import math
from collections.abc import Mapping, Sequence
from typing import get_args

from bot import languages
from bot.languages import figure, tr, tr_n
from bot.languages.catalog import Conjunction
from bot.model import Kind
from bot.model.amounts import LIMIT, is_in_bytes
from bot.model.units import DAY, GIB, HOUR, MIB, MINUTE

_ROUNDING = ((MINUTE, 1), (3 * HOUR, MINUTE), (3 * DAY, HOUR), (math.inf, DAY))  # below this much, to this step


def gpus(number: int, kind: Kind = "whole") -> str:
    match kind:
        case "whole":
            return tr_n("{n} GPU", "{n} GPUs", number)
        case "mig":
            return tr_n("{n} slice", "{n} slices", number)
        case "shared":
            return tr_n("{n} share", "{n} shares", number)


def gpus_by_kind(numbers: Mapping[Kind, int]) -> str:
    """As in "8 GPUs and 2 slices"."""
    return listing([gpus(numbers[kind], kind) for kind in get_args(Kind) if numbers.get(kind)])


def node_count(number: int) -> str:
    return tr_n("{n} node", "{n} nodes", number)


def job_count(number: int) -> str:
    return tr_n("{n} job", "{n} jobs", number)


def pod_count(number: int) -> str:
    return tr_n("{n} pod", "{n} pods", number)


def nodes_or_pods(number: int, one_per_node: bool) -> str:
    return node_count(number) if one_per_node else pod_count(number)


def part_of(part: int, whole: int) -> str:
    return tr("{part} of {whole}", part=figure(part), whole=figure(whole))


def whole_cpus(milli: int) -> float:
    """Rounded down: to a tenth below ten CPUs, and to a whole one from there."""
    return milli // 1000 if milli >= 10_000 else milli // 100 / 10


def cpus(milli: int) -> str:
    return tr_n("{n} CPU", "{n} CPUs", whole_cpus(milli))


def size(nbytes: int) -> str:
    return f"{figure(nbytes // GIB)} GiB" if nbytes >= GIB or nbytes == 0 else f"{nbytes // MIB} MiB"


def resource_name(resource: str) -> str:
    """As job files write it, so that its reader finds it there."""
    return tr("temporary disk (--tmp)") if resource == "tmp" else resource.removesuffix(LIMIT)


def resource_figure(resource: str, amount: int) -> str:
    """A size or a count, without the resource's name."""
    return size(amount) if is_in_bytes(resource) else figure(amount)


def resource_amount(resource: str, amount: int) -> str:
    """As in "100 GiB of ephemeral-storage" or "4 of rdma/hca"."""
    return tr("{amount} of {resource}", amount=resource_figure(resource, amount), resource=resource_name(resource))


def percent(value: float | None) -> str:
    return "?" if value is None else f"{value:.0f}%"


def duration(seconds: float) -> str:
    """Rounded to the nearest, and the longer it is, the more coarsely."""
    step = next(step for below, step in _ROUNDING if seconds < below)
    return _in_units(math.floor(max(0, seconds) / step + 0.5) * step)


def exact_duration(seconds: float) -> str:
    """To the minute, for a limit that someone will type: in hours, as they type it, unless it is whole days."""
    whole = int(seconds) // MINUTE * MINUTE or int(seconds)
    return _in_units(whole, with_days=whole % DAY == 0)


def _in_units(seconds: int, with_days: bool = True) -> str:
    days, seconds = divmod(seconds, DAY) if with_days else (0, seconds)
    hours, seconds = divmod(seconds, HOUR)
    minutes, seconds = divmod(seconds, MINUTE)
    parts = []
    if days:
        parts.append(tr("{days} d", days=days))
    if hours:
        parts.append(tr("{hours} h", hours=hours))
    if minutes:
        parts.append(tr("{minutes} min", minutes=minutes))
    if seconds or not parts:
        parts.append(tr("{seconds} s", seconds=seconds))
    return " ".join(parts)


def age(since: float | None, now: float) -> str:
    return duration(now - since) if since else "?"


def listing(items: Sequence[str], most: int = 3, last: Conjunction = "and") -> str:
    """Join as "a, b and c", or as "a, b, c and 4 more" when cut."""
    shown = list(items[:most])
    if len(items) > most:
        shown.append(tr("{number} more", number=figure(len(items) - most)))
    if len(shown) < 2:
        return "".join(shown)
    return languages.current().joined(shown, last)


def as_sentence(clause: str) -> str:
    return tr("{clause}.", clause=clause[:1].upper() + clause[1:])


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
