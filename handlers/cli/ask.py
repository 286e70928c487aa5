"""Ask one question from the terminal, once or again and again."""

import argparse
import asyncio
import getpass
import logging
import os
import shutil
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from msgspec import structs

from bot.config import Config, Duration
from bot.errors import InputError, UpstreamError
from bot.languages import tr
from bot.model import Scope, clock
from bot.questions.asker import Asker
from bot.questions.dispatcher import Dispatcher
from bot.questions.grammar import parse
from bot.questions.job_file import JobFile, with_file
from bot.questions.query import Query
from bot.questions.question import Question
from bot.questions.registry import questions
from bot.questions.reply import Reply
from bot.sources import job_files
from bot.sources.collector import Collector
from bot.sources.files import read_utf8, shown
from bot.sources.kubernetes import kubeconfig
from bot.store import Store
from handlers.cli.clusters import collectors_for
from handlers.cli.output import show, write_chart

_TELEMETRY_PATIENCE = 1.5  # after the cluster itself has answered


async def run(options: argparse.Namespace, config: Config) -> int:
    logging.basicConfig(format="gpus: %(message)s", level=logging.WARNING)
    query = parse(" ".join(options.words))
    question = questions()[query.verb]
    query = _with_options(query, question, options, config)
    if options.watch:
        config = structs.replace(config, cache_ttl=Duration(min(config.cache_ttl, options.interval / 2)))
    collectors = collectors_for(options, config) if question.is_about_clusters else []
    dispatcher = Dispatcher(config, collectors, await _store(question, options, config))
    asker = _asker(question, options, collectors)
    try:
        for collector in collectors:
            collector.scope = Scope(
                frozenset(question.topics), tuple(question.named_nodes(query)), question.named_job(query)
            )
            if options.watch:
                collector.source.follow()
        if options.enrich_smi:
            await _enrich(dispatcher.visible(query, asker))
        if options.watch:
            await _keep_live(dispatcher, query, asker, options)
        reply = await _with_progress(dispatcher, query, asker)
    finally:
        await dispatcher.close()
    if options.chart:
        write_chart(reply, options.chart)
    show(reply, options)
    return 1 if reply.failed else 0


def _with_options(query: Query, question: Question, options: argparse.Namespace, config: Config) -> Query:
    if options.chart and not question.has_chart:
        raise InputError(tr("--chart goes with report."))
    if options.all and question.takes_all:
        query = query.but(words=(*query.words, "all"))
    if not options.manifest:
        return query
    settings = config.first_kubernetes
    context = kubeconfig.find_context(settings.kubeconfig, options.context or settings.context)
    file = JobFile(shown(options.manifest), read_utf8(options.manifest, job_files.MAX_BYTES))
    return with_file(query, file, config, context.namespace)


async def _store(question: Question, options: argparse.Namespace, config: Config) -> Store | None:
    if question.history == "no" and (question.forecasts == "no" or options.demo or options.file):
        return None
    if options.demo:
        from handlers.preview.past import with_a_past

        return await with_a_past(Store.in_memory(), config, clock.now())
    try:
        return Store.read_only(config.state)
    except InputError:
        if question.history == "needed":
            raise
        return None


def _asker(question: Question, options: argparse.Namespace, collectors: Sequence[Collector]) -> Asker:
    """They read the clusters with their own credentials, so they may see them all."""
    clusters = frozenset(collector.cluster.name for collector in collectors)
    if options.demo:
        from bot.sources.demo.story import VISITOR

        return Asker(clusters, users=(VISITOR,) if question.personal else ())
    users: tuple[str, ...] = ()
    with suppress(KeyError, OSError):  # a container's UID may have no name
        users = (getpass.getuser(),)
    teams = [team for collector in collectors if (team := collector.source.default_team())]
    if not question.personal:
        # Everyone's context falls back to "default", so that says too little to apply a quota unasked.
        teams = [team for team in teams if team != "default"]
    return Asker(clusters, users=users, teams=tuple(dict.fromkeys(teams)))


async def _enrich(collectors: Sequence[Collector]) -> None:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    # Stopping as for Ctrl-C leaves time to delete the probe pods.
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    for collector in collectors:
        with suppress(UpstreamError):  # the question itself reports an unreadable cluster
            await collector.source.enrich(str(cache / "gpus" / "probed.json"))


async def _ask(dispatcher: Dispatcher, query: Query, asker: Asker) -> Reply:
    if questions()[query.verb].telemetry != "no":
        for collector in dispatcher.visible(query, asker):
            await collector.sample()
    return await dispatcher.answer(query, asker, await dispatcher.read(query, asker, _TELEMETRY_PATIENCE))


async def _with_progress(dispatcher: Dispatcher, query: Query, asker: Asker) -> Reply:
    asking = asyncio.create_task(_ask(dispatcher, query, asker))
    in_place = sys.stderr.isatty()
    while not (await asyncio.wait([asking], timeout=1 if in_place else 5))[0]:
        unread = [c for c in dispatcher.collectors if c.snapshots.last is None]
        status = ", ".join(f"{c.cluster.name} {c.source.progress}".strip() for c in unread)
        reading = tr("Reading {clusters}…", clusters=status) if status else tr("Reading telemetry…")
        print(f"\r\x1b[K{reading}" if in_place else f"{reading}\n", end="", file=sys.stderr, flush=True)
    if in_place:
        print("\r\x1b[K", end="", file=sys.stderr, flush=True)
    return asking.result()


async def _keep_live(dispatcher: Dispatcher, query: Query, asker: Asker, options: argparse.Namespace) -> None:
    reply = await _with_progress(dispatcher, query, asker)
    while True:
        if sys.stdout.isatty():
            print("\x1b[H\x1b[2J", end="")
        show(reply, options, most_lines=shutil.get_terminal_size().lines - 1)
        await asyncio.sleep(options.interval)
        reply = await _ask(dispatcher, query, asker)
