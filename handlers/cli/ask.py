"""Ask one question from the terminal, once or again and again."""

import argparse
import asyncio
import gc
import logging
import os
import signal
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from msgspec import structs

from bot.config import Config, Duration
from bot.errors import UpstreamError
from bot.questions.asker import Asker
from bot.questions.dispatcher import Dispatcher
from bot.questions.parsing.job_file import JobFile, with_file
from bot.questions.query import Query
from bot.questions.registry import questions
from bot.questions.reply import Reply
from bot.sources.collector import Collector
from bot.sources.kubernetes import kubeconfig
from handlers.cli.asking import Asking
from handlers.cli.output import request_in, show
from handlers.printing.answering import printout_for
from handlers.printing.printout import Printout, Request
from handlers.printing.rendering import with_options

_TELEMETRY_PATIENCE = 1.5  # after the cluster itself has answered
_OBJECTS_OF_ONE_ANSWER = 1_000_000  # on the largest cluster: looking for cycles among them would take a tenth longer


async def run(options: argparse.Namespace, config: Config) -> int:
    logging.basicConfig(format="gpus: %(message)s", level=logging.WARNING)
    if options.watch:
        config = structs.replace(config, cache_ttl=Duration(min(config.cache_ttl, options.interval / 2)))
    else:
        gc.set_threshold(_OBJECTS_OF_ONE_ANSWER)
    request = request_in(options)
    async with Asking(options, config) as asking:
        while True:
            printout = await ask_the_clusters(request, asking)
            show(printout, options)
            if not options.watch:
                return printout.status
            await asyncio.sleep(options.interval)


async def ask_the_clusters(request: Request, asking: Asking) -> Printout:
    return await printout_for(request, partial(_answer, asking, request), asking.names)


async def _answer(asking: Asking, request: Request, query: Query) -> Reply:
    options, config = asking.options, asking.config
    query = with_options(query, request)
    if request.file is not None:
        settings = config.first_kubernetes
        context = kubeconfig.find_context(settings.kubeconfig, options.context or settings.context)
        query = with_file(query, JobFile(request.file_name, request.file.encode()), config, context.namespace)
    dispatcher, asker = await asking.prepare(query)
    if options.enrich_smi and not asking.is_following:
        await _enrich(dispatcher.visible(query, asker))
    if options.watch:
        asking.follow()
    return await asking.with_progress(_ask(dispatcher, query, asker))


async def _enrich(collectors: Sequence[Collector]) -> None:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    # Stopping as for Ctrl-C leaves time to delete the probe pods.
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    for collector in collectors:
        with suppress(UpstreamError):  # the question itself reports an unreadable cluster
            await collector.source.enrich(str(cache / "gpus" / "probed.json"))


async def _ask(dispatcher: Dispatcher, query: Query, asker: Asker) -> Reply:
    if questions()[query.verb].reads_telemetry(query):
        for collector in dispatcher.visible(query, asker):
            await collector.sample()
    return await dispatcher.answer(query, asker, await dispatcher.read(query, asker, _TELEMETRY_PATIENCE))
