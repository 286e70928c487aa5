"""What `gpus` does besides answering. Each command imports its own libraries: Slack's take most of a second."""

import argparse
from collections.abc import Coroutine
from typing import Any, NoReturn

from bot.config import Config
from bot.errors import InputError
from bot.languages import figure, mark, tr
from bot.sources.config_file import load_config

_ONE_WORD_COMMANDS = ("serve", "demo", "doctor", "init", "mcp")
_HOW_TO_CALL = {
    "backtest": mark("Give one file: gpus backtest FILE, with sacct's output or the Standard Workload Format."),
    "state": mark("Try: gpus state copy FILE postgresql://…"),
}


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(tr("{problem}. Try gpus --help.", problem=message))


def run(options: argparse.Namespace) -> int:
    """Runs the command that the words name, or else asks them as a question. The options are parsed already."""
    if not _is_a_command(options.words):
        return _ask_or_point_to_a_command(options)
    try:
        _parser().parse_args(options.words, namespace=options)
    except InputError:  # argparse's own complaint is in English, and shows no example
        raise InputError(tr(_HOW_TO_CALL[options.words[0]])) from None
    status: int = options.run(options)
    return status


def _is_a_command(words: list[str]) -> bool:
    """A question may begin with a command's name, as "state of wrk-3" and "serve me 4 gpus" do."""
    match words:
        case [word] if word in _ONE_WORD_COMMANDS:
            return True
        case ["backtest", *_] | ["state", "copy", *_]:
            return True
    return False


def _ask_or_point_to_a_command(options: argparse.Namespace) -> int:
    try:
        return ask(options)
    except InputError as error:
        if error.commands and options.words and options.words[0] in _ONE_WORD_COMMANDS:  # as in "serve gpus.toml"
            error.commands.insert(0, options.words[0])
        raise


def _parser() -> Parser:
    parser = Parser(prog="gpus")
    commands = parser.add_subparsers()
    commands.add_parser("serve").set_defaults(run=_serve)
    commands.add_parser("demo").set_defaults(run=_demo)
    commands.add_parser("doctor").set_defaults(run=_doctor)
    commands.add_parser("init").set_defaults(run=_init)
    commands.add_parser("mcp").set_defaults(run=_mcp)

    backtest = commands.add_parser("backtest")
    backtest.add_argument("log")
    backtest.set_defaults(run=_backtest)

    copy = commands.add_parser("state").add_subparsers().add_parser("copy")
    copy.add_argument("source")
    copy.add_argument("target")
    copy.set_defaults(run=_copy_state)
    return parser


def ask(options: argparse.Namespace) -> int:
    if options.server:
        from handlers.cli import remote

        return remote.run(options)
    from handlers.cli import ask

    return _run_async(ask.run(options, _config_of(options)))


def _serve(options: argparse.Namespace) -> int:
    from handlers.cli.clusters import collectors_for
    from handlers.server import serve

    config = _config_of(options)
    return _run_async(serve.run(config, lambda: collectors_for(options, config), has_slack=not options.no_slack))


def _demo(options: argparse.Namespace) -> int:
    from handlers.preview import demo
    from handlers.printing import terminal

    return _run_async(demo.run(options.port, options.language, terminal.text))


def _doctor(options: argparse.Namespace) -> int:
    from handlers.cli import doctor

    return _run_async(doctor.run(options))


def _init(options: argparse.Namespace) -> int:
    from handlers.cli import first_config

    return _run_async(first_config.run(options))


def _mcp(options: argparse.Namespace) -> int:
    try:
        from handlers.cli import agents
    except ImportError:
        raise InputError(tr("This needs an extra: pip install '{package}'", package=".[mcp]")) from None
    return _run_async(agents.run(options, _config_of(options)))


def _backtest(options: argparse.Namespace) -> int:
    from handlers.cli import backtest

    return backtest.run(options)


def _copy_state(options: argparse.Namespace) -> int:
    from bot.store.copying import copy_state

    rows = copy_state(options.source, options.target)
    print(tr("Copied {number} rows. Now set `state` to that URL, and start the bot.", number=figure(rows)))
    return 0


def _run_async(command: Coroutine[Any, Any, int]) -> int:
    import asyncio  # late, since `gpus --server` doesn't need it, and would take a quarter longer

    return asyncio.run(command)


def _config_of(options: argparse.Namespace) -> Config:
    return load_config(options.config) if options.config else Config()
