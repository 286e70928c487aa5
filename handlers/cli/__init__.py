"""The command line."""

from handlers.cli.command_line import main, script

__all__ = ["main", "script"]
