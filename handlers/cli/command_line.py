"""The `gpus` command."""

import argparse
import asyncio
import gc
import io
import os
import sys
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any, NoReturn

from bot import languages
from bot.config import Config
from bot.errors import InputError, UpstreamError
from bot.languages import speaking, tr
from bot.model.text import printable
from bot.model.units import parse_duration
from bot.sources.config_file import load_config
from handlers.cli.language import language_for

_EPILOG_WIDTH = 100


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(tr("{problem}. Try gpus --help.", problem=message))


class _HelpFormatter(argparse.RawDescriptionHelpFormatter):
    def add_usage(
        self, usage: str | None, actions: Iterable[argparse.Action], groups: Iterable[Any], prefix: str | None = None
    ) -> None:
        super().add_usage(usage, actions, groups, tr("usage:") + " ")


def _epilog() -> str:
    commands = tr(
        "`gpus help` lists the questions. `gpus serve` runs the Slack bot, `gpus demo` runs it over simulated "
        "clusters with a local page in place of Slack, and `gpus doctor` checks the set-up."
    )
    others = tr(
        "`gpus init` writes a first config, `gpus mcp` offers the questions to a coding agent, `gpus backtest` scores "
        "the forecasts on a log of jobs, and `gpus state copy` moves a SQLite state into PostgreSQL."
    )
    statuses = tr("Exit status: 0 answered, 1 no cluster could be read, 2 a bad question, option, config or file.")
    return "\n".join(textwrap.fill(paragraph, _EPILOG_WIDTH) for paragraph in (commands, others, "", statuses))


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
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
    add("--slurm", action="store_true", help=tr("ask Slurm's commands on PATH"))
    add("--file", metavar=tr("PATH"), action="append", default=[], help=tr("saved objects; repeatable; - is stdin"))
    add("--demo", action="store_true", help=tr("ask the simulated clusters"))
    add("-o", "--output", choices=["table", "json", "plain", "csv"], default="table")
    # Translators: busy, free, when, report and demo are commands, and stay as they are.
    add("-v", "--all", action="store_true", help=tr("for busy: add the empty nodes"))
    add(
        "-f", dest="manifest", metavar=tr("FILE"), help=tr("for free and when: judge a job's manifest or sbatch script")
    )
    add("--enrich-smi", action="store_true", help=tr("run a probe pod on each node without model labels"))
    add("--chart", metavar=tr("FILE"), help=tr("for report and map: write the chart as a PNG"))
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
        return _ask(options)
    command = _command_in(options)
    return _run_command(command, options) if command else _ask(options)


def _command_in(options: argparse.Namespace) -> str | None:
    """None for a question, such as "state of wrk-3"."""
    match options.words:
        case ["serve" | "demo" | "doctor" | "init" | "mcp"] | ["backtest", *_] | ["state", "copy", *_]:
            return str(options.words[0])
    return None


def _run_command(command: str, options: argparse.Namespace) -> int:
    """Each branch imports its own handler: Slack's libraries alone take most of a second."""
    if command == "init":
        from handlers.cli import first_config

        return asyncio.run(first_config.run(options))
    if command == "doctor":
        from handlers.cli import doctor

        return asyncio.run(doctor.run(options))
    if command == "backtest":
        from handlers.cli import backtest

        return backtest.run(options)
    if command == "state":
        from handlers.cli import state

        return state.run(options.words)
    settings = _config_of(options)
    if command == "serve":
        from handlers.cli.clusters import collectors_for
        from handlers.server import serve

        return asyncio.run(serve.run(settings, lambda: collectors_for(options, settings)))
    if command == "demo":
        from handlers.preview import demo
        from handlers.printing import terminal

        return asyncio.run(demo.run(options.port, options.language, terminal.text))
    assert command == "mcp"
    try:
        from handlers.cli import agents
    except ImportError:
        raise InputError(tr("This needs an extra: pip install '{package}'", package=".[mcp]")) from None
    return asyncio.run(agents.run(options, settings))


def _ask(options: argparse.Namespace) -> int:
    if options.server:
        from handlers.cli import remote

        return remote.run(options)
    from handlers.cli import ask

    return asyncio.run(ask.run(options, _config_of(options)))


def _config_of(options: argparse.Namespace) -> Config:
    return load_config(options.config) if options.config else Config()
