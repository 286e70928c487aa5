"""A period of words.toml, such as "yesterday" or November's "--11", as a command takes it."""

from datetime import datetime, timedelta

from bot.questions.context import Context
from bot.questions.parsing.recent_days import DATE

_ANY_YEAR = "--"
_DAYS = {"today": "1d", "yesterday": "1d", "last-night": "1d"}
_MONTHS = {"this-month": "30d", "last-month": "30d"}
_TAKE_NO_DATES = ("incidents", "demand")
# For the commands that would not take a period by its name: the length that comes nearest.
_AS_LENGTHS = {"report": _DAYS} | dict.fromkeys(_TAKE_NO_DATES, _DAYS | _MONTHS)


def is_a_month(said: str | None) -> bool:
    return bool(said and said.startswith(_ANY_YEAR))


def in_year(month: str, year: int) -> str:
    return f"{year}-{month.removeprefix(_ANY_YEAR)}"


def typed_period(said: str, verb: str, context: Context) -> str | None:
    """None where the command has no way to say it."""
    if length := _AS_LENGTHS.get(verb, {}).get(said):
        return length
    if verb in _TAKE_NO_DATES and (is_a_month(said) or DATE.match(said)):
        return None
    today = datetime.fromtimestamp(context.now, context.asker.zone)
    if said == "this-month":
        return f"{today:%Y-%m}"
    if said == "last-month":
        return f"{today.replace(day=1) - timedelta(days=1):%Y-%m}"
    if is_a_month(said):
        has_begun = in_year(said, today.year) <= f"{today:%Y-%m}"
        return in_year(said, today.year if has_begun else today.year - 1)
    return said
