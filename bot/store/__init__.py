"""What survives a restart? All SQL and migrations."""

from bot.store.database import Store
from bot.store.tables import Write

__all__ = ["Store", "Write"]
