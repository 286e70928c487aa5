"""What survives a restart? All SQL and migrations."""

from bot.store.database import HANGS_AFTER, LEASE, REPLICA_PATIENCE, Store
from bot.store.tables import Write

__all__ = ["HANGS_AFTER", "LEASE", "REPLICA_PATIENCE", "Store", "Write"]
