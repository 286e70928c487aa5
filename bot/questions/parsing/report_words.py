"""What `report` is asked for. Its names are looked up in the history, since people leave and models are retired."""

from dataclasses import dataclass
from datetime import timedelta, tzinfo

from bot.errors import InputError, did_you_mean
from bot.languages import tr
from bot.model.hardware import is_model
from bot.model.records import RETENTION, Grouping
from bot.model.text import clip
from bot.model.units import DAY, HOUR, typed_duration, words_in_duration
from bot.questions.context import Context
from bot.questions.narrowing import Narrowing
from bot.questions.parsing.canonical import plainly
from bot.questions.parsing.periods import Days, days_or_period_in, is_a_date
from bot.questions.parsing.typed_names import find_model
from bot.questions.query import Query

_BY_USER = ("user", "users", "person", "people")
_AS_USUAL = ("by", "team", "teams", "model", "models")


@dataclass(frozen=True)
class Wanted:
    period: Days | float  # or so many seconds back from now
    zone: tzinfo | None
    start: float
    end: float  # which may be still to come
    narrowing: Narrowing
    by_user: bool

    @property
    def has_an_owner(self) -> bool:
        """Then only held GPUs count: a free one is nobody's."""
        return bool(self.narrowing.team or self.narrowing.user)

    @property
    def start_of_the_one_before(self) -> float:
        if not isinstance(self.period, Days):
            return (self.start - self.period) // HOUR * HOUR
        first, last = self.period
        eve = first - timedelta(days=1)
        before = Days.month_of(eve) if self.period == Days.month_of(first) else Days(eve - (last - first), eve)
        return before.bounds(self.zone)[0]


def wanted_in(query: Query, context: Context) -> Wanted:
    period, model, by_user = _words_of(query, context)
    zone, now = context.asker.zone, context.now
    start, end = period.bounds(zone) if isinstance(period, Days) else ((now - period) // HOUR * HOUR, now)
    team = _as_recorded(query.option("ns"), "team", context)
    user = _as_recorded(query.option("user"), "user", context)
    return Wanted(period, zone, start, end, Narrowing(model, team, user), by_user)


def canonical(query: Query, context: Context) -> Query:
    period, model, by_user = _words_of(query, context)
    when = period.words if isinstance(period, Days) else (typed_duration(period),)
    words = filter(None, [*when, model, "user" if by_user else None])
    return plainly(query.but(words=tuple(words)), context)


def _words_of(query: Query, context: Context) -> tuple[Days | float, str | None, bool]:
    """The period, the model, and whether it goes by person."""
    words = [word.lower() for word in query.words if word.lower() not in (*_BY_USER, *_AS_USUAL)]
    period_words, model_words = [], []
    while words:
        length = 1 if is_a_date(words[0]) else words_in_duration(words)
        if not length and (model := _model_called(words[0], context)):
            model_words.append(model)
        else:
            period_words += words[: length or 1]
        del words[: length or 1]
    return days_or_period_in(period_words, "7d"), " ".join(model_words) or None, any(map(query.has_word, _BY_USER))


def _model_called(word: str, context: Context) -> str | None:
    if model := find_model(context.clusters, word):
        return model
    return word if word.isascii() and any(is_model(it, word) for it in _recorded("model", context)) else None


def _as_recorded(typed: str | None, kind: Grouping, context: Context) -> str | None:
    if not typed:
        return None
    names = _recorded(kind, context)
    if typed in names:
        return typed
    if in_another_case := [name for name in names if name.lower() == typed.lower()]:
        return in_another_case[0]
    if names and kind == "team":
        hint = did_you_mean(typed, names)
        raise InputError(tr("I have no GPU-hours of {name} in that time.", name=clip(typed, 80)) + hint)
    return clip(typed, 80)  # a person's hours may be among the unattributed ones


def _recorded(kind: Grouping, context: Context) -> list[str]:
    rows = context.records.gpu_time(
        kind, context.asked_clusters, context.now - RETENTION - DAY, context.now, None, None
    )
    return sorted({str(row.group) for row in rows if row.group})
