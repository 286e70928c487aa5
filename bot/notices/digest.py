"""When the weekly report is due."""

from datetime import datetime, timedelta

from bot.config import Digest
from bot.model.units import DAY
from bot.store import Store

_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")


def digest_due(settings: Digest, store: Store, news_since: float | None, now: float) -> str | None:
    """The key of its post, for a day after its time or until it is sent."""
    today = datetime.fromtimestamp(now)
    days_since = (today.weekday() - _WEEKDAYS.index(settings.day)) % 7
    due = today.replace(hour=settings.hour, minute=0, second=0, microsecond=0) - timedelta(days=days_since)
    if not 0 <= now - due.timestamp() < DAY:
        return None
    if news_since is None or news_since >= due.timestamp():
        return None  # there was nothing to report yet, or no Slack to report it in
    key = f"digest-{due:%Y-%m-%d}"
    delivery = store.deliveries.get(key)
    return None if delivery and delivery.ts else key
