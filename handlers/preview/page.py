"""Serve the page, and turn what is typed and clicked in it into the payloads that Slack would send."""

import json
import uuid
from collections.abc import Awaitable, Callable
from pathlib import Path

from aiohttp import web
from slack_bolt.async_app import AsyncApp, AsyncBoltRequest

from handlers.preview.workspace import BOT, CHANNEL, DIRECT, TEAM, VISITOR, Json, Workspace

_STATIC = Path(__file__).with_name("static")
_POLICY = "default-src 'self'; frame-ancestors 'none'"


@web.middleware
async def _local_only(
    request: web.Request, handler: Callable[[web.Request], Awaitable[web.StreamResponse]]
) -> web.StreamResponse:
    """Loopback alone doesn't keep out other sites in the same browser."""
    own = f"http://{request.host}"
    if request.url.host not in ("127.0.0.1", "localhost") or request.headers.get("Origin", own) != own:
        raise web.HTTPForbidden
    response = await handler(request)
    response.headers["Content-Security-Policy"] = _POLICY
    return response


class Page:
    app: AsyncApp  # set once the bot, which needs our address, exists

    def __init__(self) -> None:
        self._workspace = Workspace()
        self.site = web.Application(middlewares=[_local_only])
        self.site.add_routes(
            [
                web.get("/", self._index),
                web.static("/static", _STATIC),
                web.get("/state", self._state),
                web.post("/say", self._say),
                web.post("/click", self._click),
                web.post("/home", self._home),
                *self._workspace.routes(),
            ]
        )

    async def _index(self, _: web.Request) -> web.FileResponse:
        return web.FileResponse(_STATIC / "index.html")

    async def _state(self, request: web.Request) -> web.Response:
        workspace = self._workspace
        if request.query.get("version") == str(workspace.version):
            return web.Response(status=204)
        return web.json_response({"version": workspace.version, "messages": workspace.messages, "home": workspace.home})

    async def _say(self, request: web.Request) -> web.Response:
        said = await request.json()
        text, channel = str(said["text"]).strip(), DIRECT if said.get("direct") else CHANNEL
        if text.startswith("@gpus") or (channel == DIRECT and not text.startswith("/")):
            text = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;").replace("@gpus", f"<@{BOT}>")
            message = self._workspace.add(channel, {"user": VISITOR, "text": text})
            await self._event(message | {"type": "message" if channel == DIRECT else "app_mention"})
        else:
            command = {"command": "/gpus", "text": text, "user_id": VISITOR, "team_id": TEAM, "channel_id": channel}
            if ack := await self._dispatch(command | {"response_url": f"http://{request.host}/respond/{channel}/0"}):
                self._workspace.add(channel, json.loads(ack), ephemeral=True, asked=text)
        return web.Response(status=204)

    async def _click(self, request: web.Request) -> web.Response:
        click = await request.json()
        payload: Json = {"type": "block_actions", "user": {"id": VISITOR, "team_id": TEAM}, "team": {"id": TEAM}}
        payload |= {"actions": [click["action"]], "container": {"type": "view"}}
        if message := self._workspace.find(click.get("ts", "")):
            channel, ts = message["channel"], message["ts"]
            payload["container"] = {"type": "message", "channel_id": channel, "message_ts": ts}
            payload["container"] |= {"is_ephemeral": message.get("ephemeral"), "thread_ts": message.get("thread_ts")}
            payload["response_url"] = f"http://{request.host}/respond/{channel}/{ts}"
        await self._dispatch(payload)
        return web.Response(status=204)

    async def _home(self, _: web.Request) -> web.Response:
        await self._event({"type": "app_home_opened", "user": VISITOR, "channel": DIRECT, "tab": "home"})
        return web.Response(status=204)

    async def _event(self, event: Json) -> None:
        await self._dispatch({"type": "event_callback", "team_id": TEAM, "event_id": uuid.uuid4().hex, "event": event})

    async def _dispatch(self, payload: Json) -> str:
        return (await self.app.async_dispatch(AsyncBoltRequest(body=payload, mode="socket_mode"))).body
