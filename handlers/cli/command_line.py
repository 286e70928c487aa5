"""The `gpus` command."""

import argparse
import gc
import io
import os
import sys
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

from bot import languages
from bot.errors import InputError, UpstreamError
from bot.languages import speaking, tr
from bot.model.text import printable
from bot.model.units import parse_duration
from handlers.cli import commands
from handlers.cli.language import language_for

_EPILOG_WIDTH = 100


class _HelpFormatter(argparse.RawDescriptionHelpFormatter):
    def add_usage(
        self, usage: str | None, actions: Iterable[argparse.Action], groups: Iterable[Any], prefix: str | None = None
    ) -> None:
        super().add_usage(usage, actions, groups, tr("usage:") + " ")


def _epilog() -> str:
    main_ones = tr(
        "`gpus help` lists the questions. `gpus serve` runs the Slack bot, `gpus demo` runs it over simulated "
        "clusters with a local page in place of Slack, and `gpus doctor` checks the set-up."
    )
    others = tr(
        "`gpus init` writes a first config, `gpus mcp` offers the questions to a coding agent, `gpus backtest` scores "
        "the forecasts on a log of jobs, and `gpus state copy` moves a SQLite state into PostgreSQL."
    )
    statuses = tr("Exit status: 0 answered, 1 no cluster could be read, 2 a bad question, option, config or file.")
    return "\n".join(textwrap.fill(paragraph, _EPILOG_WIDTH) for paragraph in (main_ones, others, "", statuses))


def _parser() -> argparse.ArgumentParser:
    parser = commands.Parser(
        prog="gpus",
        usage=tr("gpus [options] [QUESTION | serve | demo | doctor | init | mcp | backtest FILE | state copy FROM TO]"),
        description=tr("Which GPUs are free, who holds the rest, and why a job waits."),
        epilog=_epilog(),
        formatter_class=_HelpFormatter,
        add_help=False,  # argparse's own words are not in our catalogs
        allow_abbrev=False,
    )
    parser.add_argument("words", nargs="*", help=argparse.SUPPRESS)
    add = parser.add_argument_group(tr("options")).add_argument
    add("-h", "--help", action="help", help=tr("show this help message and exit"))
    add("--config", metavar=tr("FILE"), default=os.environ.get("GPUS_CONFIG"), help=tr("a TOML file; also GPUS_CONFIG"))
    add("--context", metavar=tr("NAME"), help=tr("ask one kubeconfig context"))
    add("--kubeconfig", metavar=tr("FILE"), help=tr("in place of KUBECONFIG"))
    add("-n", "--namespace", metavar=tr("NAME"), help=tr("the same as ns=NAME"))
    add("--server", metavar="URL", help=tr("ask a running bot, with GPUS_TOKEN; also GPUS_SERVER"))
    add("--channel", metavar=tr("NAME"), help=tr("for init: the Slack channel for notices"))
    add("--no-slack", action="store_true", help=tr("for serve, doctor and init: do without Slack"))
    add("--slurm", action="store_true", help=tr("ask Slurm's commands on PATH"))
    add("--file", metavar=tr("PATH"), action="append", default=[], help=tr("saved objects; repeatable; - is stdin"))
    add("--demo", action="store_true", help=tr("ask the simulated clusters"))
    add("-o", "--output", choices=["table", "json", "plain", "csv"], default="table")
    # Translators: busy, free, when, report and demo are commands, and stay as they are.
    add("-v", "--all", action="store_true", help=tr("add the details; for busy, the empty nodes"))
    add(
        "-f", dest="manifest", metavar=tr("FILE"), help=tr("for free and when: judge a job's manifest or sbatch script")
    )
    add("--enrich-smi", action="store_true", help=tr("run a probe pod on each node without model labels"))
    add("--chart", metavar=tr("FILE"), help=tr("for report, demand and map: write the chart as a PNG"))
    add("--watch", action="store_true", help=tr("keep the answer live"))
    add("--interval", metavar=tr("TIME"), type=_interval, default=10, help=tr("for --watch (default 10s)"))
    add("--width", metavar=tr("COLUMNS"), type=int, help=tr("fix the width"))
    add("--port", metavar=tr("PORT"), type=int, help=tr("for demo: the page's port (default 8080, or a free one)"))
    add("--explain", metavar=tr("TEXT"), help=tr("print the command that some words mean, and run nothing"))
    add("--language", metavar=tr("CODE"), type=_language, help=", ".join(languages.available()))
    add("--version", action="store_true", help=tr("print the version"))
    return parser


def _interval(text: str) -> float:
    if not (seconds := parse_duration(f"{text}s" if text.isdecimal() else text)):
        raise InputError(tr("--interval must be more than 0s."))
    return seconds


def _language(text: str) -> str:
    if code := languages.nearest(text):
        return code
    raise InputError(tr("I don't speak “{name}”. Try {choices}.", name=text, choices=", ".join(languages.available())))


def main(argv: Sequence[str] | None = None) -> int:
    gc.set_threshold(50_000)  # reading a cluster makes many objects and almost no cycles
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    with speaking(language_for(argv)):
        return _exit_status(argv)


def script() -> int:
    """`main`, in a process that ends with it."""
    status = main()
    gc.freeze()  # or Python would walk every object once more, on its way out
    return status


def _exit_status(argv: Sequence[str] | None) -> int:
    try:
        return _run(_parser().parse_intermixed_args(argv))
    except InputError as error:
        lines = [f"gpus: {error}", *(f"  gpus {command}" for command in error.commands)]
        print(*map(printable, lines), sep="\n", file=sys.stderr)
        return 2
    except UpstreamError as error:
        print(f"gpus: {printable(str(error))}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # as in `gpus nodes | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0


def _run(options: argparse.Namespace) -> int:
    if options.version:
        from importlib.metadata import version

        print(f"gpus {version('gpus-bot')}")
        return 0
    if options.width is not None and options.width < 20:
        raise InputError(tr("--width must be 20 or more."))
    if options.kubeconfig:
        os.environ["KUBECONFIG"] = options.kubeconfig
    is_local = any([options.demo, options.file, options.context, options.slurm, options.kubeconfig, options.enrich_smi])
    if options.server and is_local:
        raise InputError(
            tr("--server goes with none of --demo, --file, --context, --kubeconfig, --slurm and --enrich-smi.")
        )
    options.server = options.server or (None if is_local else os.environ.get("GPUS_SERVER"))
    if options.explain is not None:
        options.watch, options.chart, options.manifest = False, None, None  # it runs nothing
        return commands.ask(options)
    return commands.run(options)
