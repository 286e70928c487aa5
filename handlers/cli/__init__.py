"""The command line."""

from handlers.cli.command_line import main

__all__ = ["main"]
