"""`gpus serve`: the bot, its connection to Slack, its probes, and a clean stop."""

import asyncio
import logging
import os
import signal
from collections.abc import Callable, Coroutine
from contextlib import AsyncExitStack, suppress
from functools import partial
from typing import Any

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST

from bot.config import Config
from bot.errors import InputError
from bot.languages import tr
from bot.sources.collector import Collector
from bot.store import Store
from bot.wording.statuses import own_fault_text
from handlers.server import logs, tuning
from handlers.server.api import Api, wrong_token
from handlers.server.service import Service
from handlers.server.tokens import token_of
from handlers.slack import connection
from handlers.slack.api import Secrets, SlackApi, take_variables

log = logging.getLogger(__name__)


async def run(config: Config, make_collectors: Callable[[], list[Collector]], *, has_slack: bool) -> int:
    tuning.for_little_memory()
    variables = take_variables(os.environ)
    secrets = Secrets.take_from(variables) if has_slack else None
    logs.configure(config.log_format, [secrets.bot_token, secrets.app_token, secrets.signing_secret] if secrets else [])
    await until_signalled(_serve(config, make_collectors, secrets))
    log.info("Stopped")
    return 0


async def until_signalled(work: Coroutine[Any, Any, None]) -> None:
    task = asyncio.create_task(work)
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, task.cancel)
    with suppress(asyncio.CancelledError):
        await task


async def _serve(config: Config, make_collectors: Callable[[], list[Collector]], secrets: Secrets | None) -> None:
    async with AsyncExitStack() as stack:
        collectors = make_collectors()
        store = Store.open(config.state)
        stack.callback(store.close)
        slack = SlackApi(secrets) if secrets else None
        if slack:
            stack.push_async_callback(slack.close)
        service = Service(config, collectors, store, slack)
        stack.push_async_callback(service.stop)  # after the last request has been answered

        site = _probes(service)
        site.add_routes(Api(service.dispatcher).routes())
        if slack:
            await _start_in_slack(stack, site, service, slack)
        else:
            await listen(stack, site, *config.address)
            _start(service, "without Slack")
        await asyncio.Future()


async def _start_in_slack(stack: AsyncExitStack, site: web.Application, service: Service, slack: SlackApi) -> None:
    assert service.listeners
    app, has_a_socket = service.listeners.app, bool(slack.secrets.app_token)
    if not has_a_socket:
        site.router.add_post("/slack/events", connection.http_handler(app, slack))
    await listen(stack, site, *service.config.address)
    await connection.sign_in(slack)
    _start(service, service.config.slack.command)
    if has_a_socket:
        await connection.hold_socket(app, slack, partial(setattr, service, "connected"))
    service.connected = True


def _start(service: Service, how: str) -> None:
    tuning.for_quick_answers()
    service.start()
    names = ", ".join(collector.cluster.name for collector in service.dispatcher.collectors)
    log.info("Serving %s for %s; probes at %s", how, names, service.config.listen)


async def listen(stack: AsyncExitStack, site: web.Application, host: str, port: int) -> int:
    runner = web.AppRunner(site, access_log=None, shutdown_timeout=2)
    await runner.setup()
    stack.push_async_callback(runner.cleanup)
    try:
        await web.TCPSite(runner, host or None, port, backlog=1024).start()
    except OSError as error:
        address, reason = f"{host}:{port}", os.strerror(abs(error.errno or 0))
        raise InputError(tr("Can't listen on {address}: {reason}.", address=address, reason=reason)) from None
    return int(runner.addresses[0][1])


def _probes(service: Service) -> web.Application:
    def verdict(failure: str | None) -> web.Response:
        """The bot's own faults go in the body alone: it still answers questions, and a restart would mend nothing."""
        lines = [*filter(None, [failure]), *map(own_fault_text, service.faults())] or ["ok"]
        return web.Response(status=503 if failure else 200, text="".join(f"{line}\n" for line in lines))

    async def healthz(_: web.Request) -> web.Response:
        stuck = service.stuck_work()
        if stuck:  # only in the log, since it may name a restricted cluster
            log.error("Stuck: %s", ", ".join(stuck))
        return verdict("stuck; the log says where" if stuck else None)

    async def readyz(_: web.Request) -> web.Response:
        if not service.has_read_its_state:
            return verdict("has never reached its state")
        return verdict(None if service.connected or not service.slack else "not connected to Slack")

    async def metrics(incoming: web.Request) -> web.Response:
        tokens = service.config.api.tokens
        token = token_of(incoming, tokens)
        if tokens and token is None and "Authorization" in incoming.headers:  # or it would silently get less
            return wrong_token()
        return web.Response(body=await service.metrics.page(token), headers={"Content-Type": CONTENT_TYPE_LATEST})

    site = web.Application(client_max_size=connection.MAX_REQUEST_BYTES)
    site.add_routes([web.get("/healthz", healthz), web.get("/readyz", readyz), web.get("/metrics", metrics)])
    return site
