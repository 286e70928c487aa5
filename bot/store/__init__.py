"""What survives a restart? All SQL and migrations."""

from bot.store.database import Store
from bot.store.records import Condition, Delivery, Event, Incident, Mute, Watch

__all__ = ["Condition", "Delivery", "Event", "Incident", "Mute", "Store", "Watch"]
