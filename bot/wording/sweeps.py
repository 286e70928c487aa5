"""A sweep's pace in words: how many tasks run at once, what caps that, and when the last ends."""

from bot.engine import Cap
from bot.languages import figure, tr, tr_n
from bot.model.reasons import OverQuota
from bot.model.units import DAY, MINUTE
from bot.wording.amounts import duration
from bot.wording.document import Moment, Text, tr_spans
from bot.wording.forecasts import roughly
from bot.wording.reasons import allowance

_TOO_FAR_FOR_A_CLOCK = 6 * DAY
_CLOCK_ROUNDING = 5 * MINUTE


def would_run_text(total: int, at_once: int, cap: Cap, is_sure: bool) -> str:
    if at_once == total and is_sure:
        return tr("All {total} tasks would run at once.", total=figure(total))
    if not at_once:
        return tr("None of its {total} tasks would start now.", total=figure(total))
    if not is_sure:
        return tr("Up to {number} of its {total} tasks may run at once.", number=figure(at_once), total=figure(total))
    return tr_n(
        "{n} of its {total} tasks would run at once: {cap}.",
        "{n} of its {total} tasks would run at once: {cap}.",
        at_once,
        total=figure(total),
        cap=_cap_text(cap),
    )


def later_text(total: int, at_most: int) -> str:
    """After the time when the first task should start."""
    return tr(
        "Then up to {number} of its {total} tasks would run at once.", number=figure(at_most), total=figure(total)
    )


def running_text(at_once: int, cap: Cap) -> str:
    return tr_n("{n} task runs at once: {cap}.", "{n} tasks run at once: {cap}.", at_once, cap=_cap_text(cap))


def _cap_text(cap: Cap) -> str:
    if isinstance(cap, OverQuota):
        return allowance(cap)
    if cap == "throttle":
        # Translators: "it" is a sweep, whose own setting limits how many of its tasks run.
        return tr("it asks for no more at a time")
    return tr("a quota allows no more") if cap == "quota" else tr("there is no room for more")


def last_end_text(ends: float, now: float, length: float | None) -> Text:
    """`length` is that of each task, where the time rests on it."""
    when: Text
    if ends - now > _TOO_FAR_FOR_A_CLOCK:
        when = tr("in about {duration}", duration=roughly(ends - now))
    else:
        rounded = round(ends / _CLOCK_ROUNDING) * _CLOCK_ROUNDING
        when = tr_spans("around {time}", time=Moment(max(now, rounded)))
    if length:
        # Translators: {when} is like "around 16:40" or "in about 8 d".
        return tr_spans("At {duration} each, the last should end {when}.", duration=duration(length), when=when)
    return tr_spans("The last task should end {when}.", when=when)
