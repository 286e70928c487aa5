"""What survives a restart? All SQL and migrations."""

from bot.store.database import LEASE, Store
from bot.store.tables import Write

__all__ = ["LEASE", "Store", "Write"]
