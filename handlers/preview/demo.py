"""`gpus demo`: the real bot over the simulated clusters, with a local page in place of Slack."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import AsyncExitStack

from msgspec.structs import replace

from bot import languages
from bot.config import Config, Duration, Idle, Notices
from bot.errors import InputError
from bot.model import clock
from bot.questions.asker import Asker
from bot.questions.query import Query
from bot.questions.reply import Reply
from bot.sources.collector import Collector
from bot.sources.demo import simulation, story
from bot.store import Store
from handlers.preview import workspace
from handlers.preview.page import Page
from handlers.preview.past import with_a_past
from handlers.server import logs
from handlers.server.serve import listen, until_signalled
from handlers.server.service import Service
from handlers.slack.api import Secrets, SlackApi
from handlers.slack.connection import sign_in

_USUAL_PORT = 8080
# Hurried, so that a visitor sees an incident through from start to end within a minute.
_CONFIG = Config(
    cache_ttl=Duration(1),
    notices=Notices(
        channel=workspace.CHANNEL, check_every=Duration(1), confirm_after=Duration(3), recover_after=Duration(3)
    ),
    idle=Idle(grace=Duration(120)),
    prices=story.PRICES,
    people={story.VISITOR: workspace.VISITOR},
)


async def run(port: int | None, language: str | None, as_text: Callable[[Reply], str]) -> int:
    if port is not None and not 0 <= port < 2**16:
        raise InputError("--port must be from 0 to 65535.")
    logs.configure("plain", [], logging.WARNING)
    await until_signalled(_serve(port, replace(_CONFIG, language=language or languages.ENGLISH), as_text))
    return 0


async def _serve(port: int | None, config: Config, as_text: Callable[[Reply], str]) -> None:
    async with AsyncExitStack() as stack:
        page = Page(config.language)
        try:
            port = await listen(stack, page.site, "127.0.0.1", _USUAL_PORT if port is None else port)
        except InputError:
            if port is not None:
                raise
            page = Page(config.language)  # a site can be started only once
            port = await listen(stack, page.site, "127.0.0.1", 0)
        slack = SlackApi(Secrets("demo", api_url=f"http://127.0.0.1:{port}/api/"))
        stack.push_async_callback(slack.close)
        store = await with_a_past(Store.in_memory(), config, clock.now())
        stack.callback(store.close)
        clusters = simulation.clusters(config.idle, clock.now, lambda: page.controls.changes)
        page.controls.collectors = collectors = [Collector(*parts, config) for parts in clusters]
        service = Service(config, collectors, store, slack)
        assert service.listeners
        page.app, page.preferences = service.listeners.app, store.preferences
        await sign_in(slack)
        service.start()
        stack.push_async_callback(service.stop)

        visitor = Asker(frozenset(collector.cluster.name for collector in collectors))
        print(as_text(await service.dispatcher.ask(Query("overview"), visitor)))
        print(f"\nTry it at http://127.0.0.1:{port}/ and stop it with Ctrl-C.", flush=True)
        await asyncio.Future()
