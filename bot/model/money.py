"""An amount of money. Incidents store these."""

from msgspec import Struct


class Cost(Struct, frozen=True, omit_defaults=True):
    amount: float
    currency: str
    unpriced: tuple[str, ...] = ()  # the models that it leaves out
