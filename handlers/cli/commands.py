"""What `gpus` does besides answering. Each command imports its own libraries: Slack's take most of a second."""

import argparse
import asyncio
from typing import NoReturn

from bot.config import Config
from bot.errors import InputError
from bot.languages import figure, tr
from bot.sources.config_file import load_config


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(tr("{problem}. Try gpus --help.", problem=message))


def run(options: argparse.Namespace) -> int:
    """The options have been taken out of the words, since they may stand anywhere."""
    parser = Parser(prog="gpus")
    commands = parser.add_subparsers()
    commands.add_parser("serve").set_defaults(run=_serve)
    commands.add_parser("demo").set_defaults(run=_demo)
    commands.add_parser("doctor").set_defaults(run=_doctor)
    commands.add_parser("init").set_defaults(run=_init)
    commands.add_parser("mcp").set_defaults(run=_mcp)

    backtest = commands.add_parser("backtest")
    backtest.add_argument("log", metavar="FILE")
    backtest.set_defaults(run=_backtest)

    copy = commands.add_parser("state").add_subparsers().add_parser("copy")
    copy.add_argument("source", metavar="FILE")
    copy.add_argument("target", metavar="URL")
    copy.set_defaults(run=_copy_state)

    first, second = (*options.words, "", "")[:2]
    if first not in commands.choices or (first == "state" and second != "copy"):  # as in "state of wrk-3"
        return ask(options)
    status: int = parser.parse_args(options.words, options).run(options)
    return status


def ask(options: argparse.Namespace) -> int:
    if options.server:
        from handlers.cli import remote

        return remote.run(options)
    from handlers.cli import ask

    return asyncio.run(ask.run(options, _config_of(options)))


def _serve(options: argparse.Namespace) -> int:
    from handlers.cli.clusters import collectors_for
    from handlers.server import serve

    config = _config_of(options)
    return asyncio.run(serve.run(config, lambda: collectors_for(options, config)))


def _demo(options: argparse.Namespace) -> int:
    from handlers.preview import demo
    from handlers.printing import terminal

    return asyncio.run(demo.run(options.port, options.language, terminal.text))


def _doctor(options: argparse.Namespace) -> int:
    from handlers.cli import doctor

    return asyncio.run(doctor.run(options))


def _init(options: argparse.Namespace) -> int:
    from handlers.cli import first_config

    return asyncio.run(first_config.run(options))


def _mcp(options: argparse.Namespace) -> int:
    try:
        from handlers.cli import agents
    except ImportError:
        raise InputError(tr("This needs an extra: pip install '{package}'", package=".[mcp]")) from None
    return asyncio.run(agents.run(options, _config_of(options)))


def _backtest(options: argparse.Namespace) -> int:
    from handlers.cli import backtest

    return backtest.run(options)


def _copy_state(options: argparse.Namespace) -> int:
    from bot.store.copying import copy_state

    rows = copy_state(options.source, options.target)
    print(tr("Copied {number} rows. Now set `state` to that URL, and start the bot.", number=figure(rows)))
    return 0


def _config_of(options: argparse.Namespace) -> Config:
    return load_config(options.config) if options.config else Config()
