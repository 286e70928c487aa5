"""One Socket Mode connection, which can be left without losing a question."""

import asyncio
import json
import logging
import time
from contextlib import suppress

from aiohttp import WSCloseCode, WSMsgType
from slack_bolt.adapter.socket_mode.aiohttp import AsyncSocketModeHandler
from slack_bolt.adapter.socket_mode.async_internals import run_async_bolt_app, send_async_response
from slack_bolt.async_app import AsyncApp
from slack_sdk.socket_mode.aiohttp import SocketModeClient
from slack_sdk.socket_mode.request import SocketModeRequest

from bot.notices.delivery import NotSent, Unclear
from handlers.slack.api import SlackApi

log = logging.getLogger(__name__)

_PATIENCE = 2.5  # seconds, for each step of leaving; a command is acknowledged in less
_GLANCE = 0.01


class Socket(AsyncSocketModeHandler):
    def __init__(self, app: AsyncApp, slack: SlackApi) -> None:
        super().__init__(app, slack.secrets.app_token, web_client=slack.client)
        self._slack = slack
        self._under_way = 0
        self._has_said_goodbye = False

    async def handle(self, client: SocketModeClient, req: SocketModeRequest) -> None:  # type: ignore[override]
        self._under_way += 1
        try:
            started = time.time()
            response = await run_async_bolt_app(self.app, req)
            if not self._has_said_goodbye:
                await send_async_response(client, req, response, started)
            elif req.type == "slash_commands" and response.body:
                await self._slack.respond(req.payload["response_url"], json.loads(response.body))
        except (NotSent, Unclear) as error:
            log.warning("An answer was lost while the socket closed: %s", error)
        finally:
            self._under_way -= 1

    async def leave(self) -> None:
        """Slack never sends a command twice, so one that crosses our goodbye is answered through its response URL."""
        self.client.auto_reconnect_enabled = False
        await self._until_quiet()
        with suppress(TimeoutError, ConnectionError):
            await asyncio.wait_for(self._say_goodbye(), _PATIENCE)
        await self._until_quiet()
        with suppress(TimeoutError):
            await asyncio.wait_for(self.close_async(), _PATIENCE)  # type: ignore[no-untyped-call]

    async def _say_goodbye(self) -> None:
        """Unlike the SDK's own close, this goes on reading until Slack says it too."""
        line = self.client.current_session
        if line is None or line.closed:
            return
        self._has_said_goodbye = True
        await line.send_frame(WSCloseCode.OK.to_bytes(2), WSMsgType.CLOSE)
        while not line.closed:
            await asyncio.sleep(_GLANCE)

    async def _until_quiet(self) -> None:
        deadline = time.monotonic() + _PATIENCE
        await asyncio.sleep(_GLANCE)  # for the SDK to hand on what it has read
        while self._under_way and time.monotonic() < deadline:
            await asyncio.sleep(_GLANCE)
