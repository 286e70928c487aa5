"""What the options ask for, and writing the printout where they say."""

import argparse
import getpass
import shutil
import sys
from contextlib import suppress
from pathlib import Path

from bot import languages
from bot.errors import InputError
from bot.languages import tr
from bot.model.text import printable
from bot.sources.files import LARGEST_JOB_FILE, read_utf8, shown
from handlers.printing.printout import Printout, Request, Styled

_PIPE_WIDTH = 200


def request_in(options: argparse.Namespace) -> Request:
    return Request(
        q=" ".join(options.words if options.explain is None else [options.explain, *options.words]),
        explain=options.explain is not None,
        file=read_utf8(options.manifest, LARGEST_JOB_FILE).decode() if options.manifest else None,
        file_name=shown(options.manifest) if options.manifest else "file",
        output=options.output,
        one_line=options.watch,
        width=options.width or (shutil.get_terminal_size().columns if sys.stdout.isatty() else _PIPE_WIDTH),
        language=languages.current().code,
        all=options.all,
        chart=bool(options.chart),
        namespace=options.namespace,
        user=login_name(),
    )


def login_name() -> str | None:
    with suppress(KeyError, OSError):  # a container's UID may have no name
        return getpass.getuser()
    return None


def show(printout: Printout, options: argparse.Namespace) -> None:
    if options.chart:
        _write_chart(printout.chart, options.chart)
    lines = printout.lines
    on_screen = sys.stdout.isatty()
    if on_screen and options.watch:
        print("\x1b[H\x1b[2J", end="")
        lines = _cut(lines, shutil.get_terminal_size().lines - 1) if options.output != "json" else lines
    if on_screen and options.output == "table":
        _print_styled(lines)
    else:
        sys.stdout.writelines(f"{printable(line)}\n" for line, _ in lines)
    sys.stderr.writelines(f"gpus: {printable(error)}\n" for error in printout.errors)
    sys.stdout.flush()


def _cut(lines: list[Styled], most: int) -> list[Styled]:
    if len(lines) <= most:
        return lines
    return [*lines[: most - 2], (tr("… {number} more lines", number=len(lines) - most + 1), "dim"), lines[-1]]


def _print_styled(lines: list[Styled]) -> None:
    from rich.console import Console
    from rich.text import Text

    Console(soft_wrap=True).print(Text("\n").join(Text(printable(line), style) for line, style in lines))


def _write_chart(png: bytes | None, path: str) -> None:
    if png is None:
        print("gpus: " + tr("there is no history to draw, so no chart was written"), file=sys.stderr)
        return
    try:
        Path(path).write_bytes(png)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
