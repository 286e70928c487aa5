"""Write a reply where the options say: as a table, as JSON or CSV, as plain lines, or as a chart."""

import argparse
import json
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from bot.errors import InputError
from bot.languages import tr
from bot.model.text import printable
from bot.questions.reply import Reply
from handlers.cli import terminal
from handlers.cli.spreadsheet import write_csv

_PIPE_WIDTH = 200


def show(reply: Reply, options: argparse.Namespace, most_lines: int | None = None) -> None:
    plain_lines = reply.result.plain() if options.output == "plain" else None
    if options.output == "json":
        print(json.dumps(reply.json(), indent=None if options.watch else 2))
    elif options.output == "csv":
        write_csv(reply.result.spreadsheet(), sys.stdout)
    elif plain_lines is not None:
        _show_plain(reply, plain_lines)
    elif not reply.failed:
        _show_table(reply, options, most_lines)
    if reply.failed or plain_lines is not None:
        sys.stderr.writelines(f"gpus: {printable(warning)}\n" for warning in reply.warnings)
    sys.stdout.flush()


def _show_plain(reply: Reply, lines: Sequence[str]) -> None:
    """A no or a doubt goes to standard error, where no script reads it as data."""
    sys.stdout.writelines(f"{printable(line)}\n" for line in lines)
    if reply.document.tone in ("no", "warning"):
        print(f"gpus: {terminal.plain(reply.document.headline, reply.now)}", file=sys.stderr)


def _show_table(reply: Reply, options: argparse.Namespace, most_lines: int | None) -> None:
    on_screen = sys.stdout.isatty()
    width = options.width or (shutil.get_terminal_size().columns if on_screen else _PIPE_WIDTH)
    lines = list(terminal.lines(reply, width))
    if on_screen and most_lines and len(lines) > most_lines:
        left_out = len(lines) - most_lines + 1
        lines[most_lines - 2 : -1] = [(tr("… {number} more lines", number=left_out), "dim")]
    if on_screen and options.output == "table":
        _print_styled(lines)
    else:
        sys.stdout.writelines(f"{line}\n" for line, _ in lines)


def _print_styled(lines: list[terminal.Styled]) -> None:
    from rich.console import Console
    from rich.text import Text

    Console(soft_wrap=True).print(Text("\n").join(Text(line, style) for line, style in lines))


def write_chart(reply: Reply, path: str) -> None:
    try:
        if reply.document.chart:
            Path(path).write_bytes(reply.document.chart.draw())
        else:
            print("gpus: " + tr("there is no history to draw, so no chart was written"), file=sys.stderr)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
