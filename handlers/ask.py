"""Ask one question from the terminal, once or again and again."""

import argparse
import asyncio
import getpass
import io
import json
import logging
import os
import shutil
import signal
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from msgspec import structs

from bot.answers.question import Asker
from bot.collector import Collector
from bot.commands import Command, parse
from bot.config import Config, Duration
from bot.desk import VERBS, Desk, Reply, scope_of
from bot.errors import InputError, UpstreamError
from bot.sources.kubernetes import kubeconfig
from bot.store import Store
from bot.wording import printable
from handlers import terminal
from handlers.clusters import collectors_for

_TELEMETRY_PATIENCE = 1.5  # after the cluster itself has answered
_PIPE_WIDTH = 200


async def run(options: argparse.Namespace, config: Config) -> int:
    logging.basicConfig(format="gpus: %(message)s", level=logging.WARNING)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    command = _command(options, config)
    if options.watch:
        config = structs.replace(config, cache_ttl=Duration(min(config.cache_ttl, options.interval / 2)))
    collectors = collectors_for(options, config) if command.verb != "help" else []
    desk = Desk(config, collectors, await _store(options, config, command))
    asker = _asker(command, options, collectors)
    try:
        for collector in collectors:
            collector.scope = scope_of(command)
            if options.watch:
                collector.source.follow()
        if options.enrich_smi:
            await _enrich(desk.visible(command, asker))
        if options.watch:
            await _keep_live(desk, command, asker, options)
        reply = await _with_progress(desk, command, asker)
    finally:
        await desk.close()
    if options.chart:
        _write_chart(reply, options.chart)
    _show(reply, options)
    return 1 if reply.failed else 0


def _command(options: argparse.Namespace, config: Config) -> Command:
    command = parse(" ".join(options.words))
    if options.all and command.verb == "busy":
        command = command.but(words=(*command.words, "all"))
    if options.chart and command.verb != "report":
        raise InputError("--chart goes with report.")
    if options.manifest:
        from bot.sources.kubernetes.manifest import read_manifest

        if command.verb != "free" or not command.request or set(command.words) - {"pack"}:
            raise InputError("-f goes with free, and the manifest says what to ask for: gpus free -f job.yaml")
        if extra := [name for name, _ in command.options if name not in ("ns", "tolerate")]:
            raise InputError(f"With -f, the manifest decides {extra[0]}=.")
        settings = config.first_kubernetes
        context = kubeconfig.find_context(settings.kubeconfig, options.context or settings.context)
        typed = command.request
        request = read_manifest(options.manifest, settings, typed.team, context.namespace)
        tolerations = request.tolerations + typed.tolerations
        request = structs.replace(request, pack=typed.pack, tolerations=tolerations)
        command = command.but(request=request)
    return command


async def _store(options: argparse.Namespace, config: Config, command: Command) -> Store | None:
    if command.verb not in ("report", "node", "health"):
        return None
    if options.demo:
        from bot.demo import with_a_past

        return await with_a_past(Store.in_memory(), config, time.time())
    try:
        return Store.read_only(config.state)
    except InputError:
        if command.verb == "report":
            raise
        return None  # the others only gain a little history from it


def _asker(command: Command, options: argparse.Namespace, collectors: Sequence[Collector]) -> Asker:
    if options.demo:
        from bot.sources.demo.story import VISITOR

        return Asker(users=(VISITOR,) if command.verb == "me" else ())
    users: tuple[str, ...] = ()
    with suppress(KeyError, OSError):  # a container's UID may have no name
        users = (getpass.getuser(),)
    namespaces = (collector.source.default_team() for collector in collectors)
    teams = tuple(dict.fromkeys(team for team in namespaces if team))
    # Everyone's context falls back to "default", so that says too little to apply a quota unasked.
    return Asker(users=users, teams=teams if command.verb == "me" else tuple(t for t in teams if t != "default"))


async def _enrich(collectors: Sequence[Collector]) -> None:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    # Stopping as for Ctrl-C leaves time to delete the probe pods.
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    for collector in collectors:
        with suppress(UpstreamError):  # the question itself reports an unreadable cluster
            await collector.source.enrich(str(cache / "gpus" / "probed.json"))


async def _ask(desk: Desk, command: Command, asker: Asker) -> Reply:
    if VERBS[command.verb].telemetry != "no":
        for collector in desk.visible(command, asker):
            await collector.sample()
    return desk.reply(command, asker, await desk.read(command, asker, _TELEMETRY_PATIENCE))


async def _with_progress(desk: Desk, command: Command, asker: Asker) -> Reply:
    asking = asyncio.create_task(_ask(desk, command, asker))
    in_place = sys.stderr.isatty()
    while not (await asyncio.wait([asking], timeout=1 if in_place else 5))[0]:
        unread = [c for c in desk.collectors if c.snapshots.last is None]
        status = ", ".join(f"{c.cluster.name} {c.source.progress}".strip() for c in unread) or "telemetry"
        print(f"\r\x1b[KReading {status}…" if in_place else f"Reading {status}…\n", end="", file=sys.stderr, flush=True)
    if in_place:
        print("\r\x1b[K", end="", file=sys.stderr, flush=True)
    return asking.result()


async def _keep_live(desk: Desk, command: Command, asker: Asker, options: argparse.Namespace) -> None:
    reply = await _with_progress(desk, command, asker)
    while True:
        if sys.stdout.isatty():
            print("\x1b[H\x1b[2J", end="")
        _show(reply, options, most_lines=shutil.get_terminal_size().lines - 1)
        await asyncio.sleep(options.interval)
        reply = await _ask(desk, command, asker)


def _show(reply: Reply, options: argparse.Namespace, most_lines: int | None = None) -> None:
    on_screen = sys.stdout.isatty()
    bare = reply.failed or (options.output == "plain" and reply.answer.plain is not None)
    if options.output == "json":
        print(json.dumps(reply.data(), indent=None if options.watch else 2))
    elif bare:
        sys.stdout.writelines(f"{printable(line)}\n" for line in (reply.answer.plain or list)())
    else:
        width = options.width or (shutil.get_terminal_size().columns if on_screen else _PIPE_WIDTH)
        lines = list(terminal.lines(reply, width))
        if on_screen and most_lines and len(lines) > most_lines:
            lines[most_lines - 2 : -1] = [(f"… {len(lines) - most_lines + 1} more lines", "dim")]
        _print(lines, styled=on_screen and options.output == "table")
    if bare and reply.answer.tone == "no":
        print(f"gpus: {terminal.plain(reply.answer.headline, reply.now)}", file=sys.stderr)
    if bare:
        sys.stderr.writelines(f"gpus: {printable(warning)}\n" for warning in reply.warnings)
    sys.stdout.flush()


def _print(lines: list[terminal.Styled], styled: bool) -> None:
    if not styled:
        sys.stdout.writelines(f"{line}\n" for line, _ in lines)
        return
    from rich.console import Console
    from rich.text import Text

    Console(soft_wrap=True).print(Text("\n").join(Text(line, style) for line, style in lines))


def _write_chart(reply: Reply, path: str) -> None:
    try:
        if reply.answer.chart:
            Path(path).write_bytes(reply.answer.chart())
        else:
            print("gpus: there is no history to draw, so no chart was written", file=sys.stderr)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
