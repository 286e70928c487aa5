"""Ask one question from the terminal, once or again and again."""

import argparse
import asyncio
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
from handlers.cli.asking import Asking
from handlers.cli.output import show, write_chart

_TELEMETRY_PATIENCE = 1.5  # after the cluster itself has answered


async def run(options: argparse.Namespace, config: Config) -> int:
    logging.basicConfig(format="gpus: %(message)s", level=logging.WARNING)
    if options.watch:
        config = structs.replace(config, cache_ttl=Duration(min(config.cache_ttl, options.interval / 2)))
    text = " ".join(options.words)
    async with Asking(options, config) as asking:
        if options.manifest or options.output != "table":  # a script never gets a guess
            reply = await _answer(asking, parse(text), options, config)
        else:
            reply = await _answer_any_words(asking, text, options, config)
    if options.chart:
        write_chart(reply, options.chart)
    show(reply, options)
    return 1 if reply.failed else 0


async def _answer_any_words(asking: Asking, text: str, options: argparse.Namespace, config: Config) -> Reply:
    try:
        return await _answer(asking, parse(text), options, config)
    except InputError as error:
        refusal = error
    if asking.is_misconfigured:
        raise refusal
    from bot.questions.interpreting import interpret, with_help  # a command needs none of that

    context = await asking.names()
    query = interpret(text, refusal, context)
    try:
        return await _answer(asking, query, options, config)
    except InputError as error:
        raise with_help(error, query, context) from None


async def _answer(asking: Asking, query: Query, options: argparse.Namespace, config: Config) -> Reply:
    query = _with_options(query, questions()[query.verb], options, config)
    dispatcher, asker = await asking.prepare(query)
    if options.watch:
        asking.follow()
    if options.enrich_smi:
        await _enrich(dispatcher.visible(query, asker))
    reply = await asking.with_progress(_ask(dispatcher, query, asker))
    while options.watch:
        if sys.stdout.isatty():
            print("\x1b[H\x1b[2J", end="")
        show(reply, options, most_lines=shutil.get_terminal_size().lines - 1)
        await asyncio.sleep(options.interval)
        reply = await _ask(dispatcher, query, asker)
    return reply


def _with_options(query: Query, question: Question, options: argparse.Namespace, config: Config) -> Query:
    if options.chart and not question.has_chart:
        raise InputError(tr("--chart goes with report and map."))
    if options.output == "csv" and not question.has_spreadsheet:
        raise InputError(tr("-o csv goes with report."))
    if options.all and question.takes_all:
        query = query.but(words=(*query.words, "all"))
    if not options.manifest:
        return query
    settings = config.first_kubernetes
    context = kubeconfig.find_context(settings.kubeconfig, options.context or settings.context)
    file = JobFile(shown(options.manifest), read_utf8(options.manifest, job_files.MAX_BYTES))
    return with_file(query, file, config, context.namespace)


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
