"""What survives a restart? All SQL and migrations."""

from bot.store.database import Store

__all__ = ["Store"]
