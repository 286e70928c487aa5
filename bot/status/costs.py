"""GPU-hours as money, at the operator's prices and no others."""

import re
from collections.abc import Iterable

from bot.config import Prices
from bot.model.hardware import MIG_PROFILE, is_model
from bot.model.money import Cost


def price_of(prices: Prices, label: str) -> float | None:
    """By the most exact name that fits, unless two disagree. A card's price says nothing of a part of it."""
    is_a_part = _names_a_part(label)
    fitting = [name for name in prices.per_hour if is_model(label, name) and _names_a_part(name) == is_a_part]
    words = {name: len(re.findall(r"[^\W_]+", name)) for name in fitting}
    most_exact = {prices.per_hour[name] for name in fitting if words[name] == max(words.values())}
    return most_exact.pop() if len(most_exact) == 1 else None


def cost_of(prices: Prices, gpu_hours: Iterable[tuple[str, float]]) -> Cost | None:
    """Of so many hours of each pool's label. None if none of them has a price."""
    amounts, unpriced = [], set()
    for label, hours in gpu_hours if prices.per_hour else ():
        price = price_of(prices, label)
        if price is not None:
            amounts.append(price * hours)
        elif hours:
            unpriced.add(label)
    return Cost(sum(amounts), prices.currency, tuple(sorted(unpriced))) if amounts else None


def _names_a_part(name: str) -> bool:
    return "shared" in name.lower() or bool(MIG_PROFILE.search(name.lower())) or "_nps" in name.lower()
