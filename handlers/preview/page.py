"""Serve the page, and turn what is typed and clicked in it into the payloads that Slack would send."""

import json
import uuid
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path

from aiohttp import web
from slack_bolt.async_app import AsyncApp, AsyncBoltRequest

from bot import languages
from bot.languages.catalog import catalog_of
from bot.model.records import Preferences
from handlers.preview import controls, uploads
from handlers.preview.workspace import BOT, CHANNEL, DIRECT, TEAM, VISITOR, Workspace
from handlers.slack import form
from handlers.slack.elements import Json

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


def _interaction(kind: str) -> Json:
    who = {"user": {"id": VISITOR, "team_id": TEAM}, "team": {"id": TEAM}}
    return {"type": kind, "trigger_id": uuid.uuid4().hex, **who}


class Page:
    # Set once the bot, which needs our address, exists:
    app: AsyncApp
    preferences: Mapping[str, Preferences] = {}

    def __init__(self, language: str) -> None:
        self.controls = controls.Controls()
        self._workspace = Workspace(language)
        self.site = web.Application(middlewares=[_local_only])
        self.site.add_routes(
            [
                web.get("/", self._index),
                web.static("/static", _STATIC),
                web.get("/choices", self._choices),
                web.get("/state", self._state),
                web.post("/say", self._say),
                web.post("/click", self._click),
                web.post("/home", self._home),
                web.post("/shortcut", self._shortcut),
                web.post("/submit", self._submit),
                web.post("/cancel", self._cancel),
                *self.controls.routes(),
                *self._workspace.routes(),
                *uploads.Uploads().routes(),
            ]
        )

    async def _index(self, _: web.Request) -> web.FileResponse:
        return web.FileResponse(_STATIC / "index.html")

    async def _choices(self, _: web.Request) -> web.Response:
        names = {code: catalog_of(code).name for code in languages.available()}
        return web.json_response({"languages": names, "nodes": controls.NODES, "job": controls.JOB})

    async def _state(self, request: web.Request) -> web.Response:
        workspace = self._workspace
        if request.query.get("version") == str(workspace.version):
            return web.Response(status=204)
        language = self.preferences.get(VISITOR, Preferences()).language or workspace.language
        shown = {"messages": workspace.messages, "home": workspace.home, "modal": workspace.modal}
        return web.json_response(shown | {"version": workspace.version, "language": language})

    async def _say(self, request: web.Request) -> web.Response:
        said = await request.json()
        text, channel = str(said["text"]).strip(), DIRECT if said.get("direct") else CHANNEL
        file, thread = said.get("file"), said.get("thread")
        if text.startswith("/") and not thread and not file:  # Slack has no slash commands in threads, or with files
            command = {"command": "/gpus", "text": text, "user_id": VISITOR, "team_id": TEAM, "channel_id": channel}
            if ack := await self._dispatch(command | {"response_url": f"http://{request.host}/respond/{channel}/0"}):
                self._workspace.add(channel, json.loads(ack), ephemeral=True, asked=text.partition("\n")[0])
        else:
            if channel != DIRECT and "@gpus" not in text:  # the bot would not hear it
                text = f"@gpus {text}"
            text = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;").replace("@gpus", f"<@{BOT}>")
            shared = {"subtype": "file_share", "files": [uploads.as_in_an_event(file, request)]} if file else {}
            message = self._workspace.add(channel, {"user": VISITOR, "text": text, "thread_ts": thread}, **shared)
            await self._event(message | {"type": "message" if channel == DIRECT else "app_mention"})
        return web.Response(status=204)

    async def _click(self, request: web.Request) -> web.Response:
        click = await request.json()
        payload: Json = _interaction("block_actions") | {"actions": [click["action"]], "container": {"type": "view"}}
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

    async def _shortcut(self, _: web.Request) -> web.Response:
        await self._dispatch(_interaction("shortcut") | {"callback_id": form.CALLBACK})
        return web.Response(status=204)

    async def _submit(self, request: web.Request) -> web.Response:
        if self._workspace.modal is None:
            raise web.HTTPConflict
        view = self._workspace.modal | {"state": {"values": await request.json()}}
        ack = await self._dispatch(_interaction("view_submission") | {"view": view})
        errors = json.loads(ack or "{}").get("errors", {})
        if not errors:
            self._workspace.show_modal(None)
        return web.json_response(errors)

    async def _cancel(self, _: web.Request) -> web.Response:
        self._workspace.show_modal(None)
        return web.Response(status=204)

    async def _event(self, event: Json) -> None:
        await self._dispatch({"type": "event_callback", "team_id": TEAM, "event_id": uuid.uuid4().hex, "event": event})

    async def _dispatch(self, payload: Json) -> str:
        return (await self.app.async_dispatch(AsyncBoltRequest(body=payload, mode="socket_mode"))).body
