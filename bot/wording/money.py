"""Money, as the reader's language writes it."""

import copy
from collections.abc import Iterable

from bot import languages
from bot.languages import tr
from bot.model.money import Cost
from bot.wording.amounts import listing
from bot.wording.document import Note

_CENTS_MATTER_BELOW = 100


def money(cost: Cost | None) -> str:
    if cost is None:
        return ""
    from babel import Locale  # few sites set prices, and it is slow to load

    locale = Locale(languages.current().code)
    pattern = copy.copy(locale.currency_formats["standard"])
    has_cents = cost.amount < _CENTS_MATTER_BELOW
    if not has_cents:
        pattern.frac_prec = (0, 0)
    amount = pattern.apply(cost.amount, locale, cost.currency, currency_digits=has_cents)
    return f"≥{amount}" if cost.unpriced else amount


def what_has_no_price(costs: Iterable[Cost | None]) -> Note | None:
    models = sorted({model for cost in costs if cost for model in cost.unpriced})
    if not models:
        return None
    return Note(tr("The money leaves out {models}, for which no price is set.", models=listing(models)))
