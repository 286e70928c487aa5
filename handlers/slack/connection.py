"""How Slack reaches us: a socket that we keep alive, or signed HTTP requests."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress

from aiohttp import web
from cachetools import TTLCache
from slack_bolt.adapter.aiohttp import to_aiohttp_response, to_bolt_request
from slack_bolt.async_app import AsyncApp
from slack_sdk.signature import SignatureVerifier
from tenacity import RetryCallState, retry, retry_if_exception_type, wait_random_exponential

from bot.errors import InputError
from bot.languages import mark, tr
from bot.model.units import MIB, MINUTE
from bot.notices.delivery import NotSent, Unclear
from bot.sources.http import proxy_for
from handlers.slack.api import Refused, SlackApi, error_text
from handlers.slack.socket_mode import Socket

log = logging.getLogger(__name__)

MAX_REQUEST_BYTES = MIB
BOT_TOKEN_FIX = mark("Copy the Bot User OAuth Token (xoxb-…) from the app's Install App page into SLACK_BOT_TOKEN.")
APP_TOKEN_FIX = mark("Create an app-level token (xapp-…) with connections:write, and put it in SLACK_APP_TOKEN.")

_HANDSHAKE_TIME = 8
_SELF_REPAIR_TIME = 3  # for the SDK's own reconnect, which is routine every few hours
_BACK_OFF = wait_random_exponential(min=0.5, max=15)
_SIGNATURE_LASTS = 10 * MINUTE  # its timestamp may be 5 minutes either side of our clock


def _pause_after(attempt: RetryCallState) -> float:
    error = attempt.outcome and attempt.outcome.exception()
    log.warning("Can't reach Slack yet: %s", str(error) or "the handshake timed out")
    asked = error.retry_after if isinstance(error, NotSent) else 0
    return max(asked, _BACK_OFF(attempt))


_until_reached = retry(retry=retry_if_exception_type((NotSent, Unclear, TimeoutError)), wait=_pause_after)


@_until_reached
async def sign_in(slack: SlackApi) -> None:
    """A bad token is fatal; an unreachable Slack is not."""
    try:
        slack.identity = dict((await slack.call(slack.client.auth_test())).data)  # type: ignore[arg-type]
    except Refused as error:
        refusal = tr("Slack refused the bot token ({reason}).", reason=error_text(error))
        raise InputError(f"{refusal} {tr(BOT_TOKEN_FIX)}") from None


async def hold_socket(app: AsyncApp, slack: SlackApi, report: Callable[[bool], None]) -> None:
    """After one refused handshake the SDK retries the same dead URL for ever, so we rebuild it instead."""
    await _hold_one_socket(app, slack, report, is_first=True)
    while True:
        await _hold_one_socket(app, slack, report, is_first=False)


@_until_reached
async def _hold_one_socket(app: AsyncApp, slack: SlackApi, report: Callable[[bool], None], is_first: bool) -> None:
    socket = Socket(app, slack)
    try:
        opened = await slack.call(slack.client.apps_connections_open(app_token=slack.secrets.app_token))
        socket.client.wss_uri = opened["url"]
        socket.client.proxy = proxy_for(opened["url"].replace("ws", "http", 1))
        await asyncio.wait_for(socket.client.connect(), _HANDSHAKE_TIME)  # type: ignore[no-untyped-call]
        log.info("Connected to Slack")
        await _until_dead(socket, report)
        log.warning("The socket to Slack is dead; opening a new one")
    except Refused as error:
        if not is_first:
            raise
        refusal = tr("Slack refused the app token ({reason}).", reason=error_text(error))
        raise InputError(f"{refusal} {tr(APP_TOKEN_FIX)}") from None
    finally:
        report(False)
        await socket.leave()


async def _until_dead(socket: Socket, report: Callable[[bool], None]) -> None:
    silent = 0
    while silent < _SELF_REPAIR_TIME:
        report(connected := await socket.client.is_connected())
        silent = 0 if connected else silent + 1
        await asyncio.sleep(1)


def http_handler(app: AsyncApp, slack: SlackApi) -> Callable[[web.Request], Awaitable[web.Response]]:
    verifier = SignatureVerifier(slack.secrets.signing_secret)
    seen: TTLCache[str, bool] = TTLCache(100_000, _SIGNATURE_LASTS)

    async def handle(request: web.Request) -> web.Response:
        body, signed = await request.read(), False
        with suppress(ValueError, TypeError, OverflowError):  # a timestamp or a body that is not even text
            signed = verifier.is_valid_request(body, dict(request.headers))
        if not signed and b"ssl_check=1" in body.split(b"&"):  # Slack's test of our certificate
            return web.Response()
        if not signed:
            raise web.HTTPUnauthorized(text="unsigned, wrongly signed, or stale\n")
        if not slack.identity:
            raise web.HTTPServiceUnavailable(text="still signing in to Slack\n")
        signature = request.headers["X-Slack-Signature"]
        if signature in seen:
            # An event that Slack sends again must be acknowledged, or it keeps coming.
            return web.Response(status=200 if body.startswith(b"{") else 401, text="seen already\n")
        seen[signature] = True
        try:
            parsed = await to_bolt_request(request)
        except ValueError:
            raise web.HTTPBadRequest(text="not a Slack payload\n") from None
        return await to_aiohttp_response(await app.async_dispatch(parsed))

    return handle
