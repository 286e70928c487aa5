"""A workspace of one person, one channel and one bot: as much of Slack's Web API as the bot calls."""

import itertools
import time
import uuid
from typing import Any

from aiohttp import web

from handlers.slack.elements import Json

TEAM, VISITOR, BOT, CHANNEL, DIRECT = "TDEMO", "UYOU", "UGPUS", "CGPUS", "DYOU"
_MOST_MESSAGES, _MOST_FILES = 300, 20
_LOCALES = {"en": "en-US", "es": "es-ES", "zh": "zh-CN"}


class Workspace:
    def __init__(self, language: str) -> None:
        self.language = language
        self.messages: list[Json] = []
        self.home: list[Json] = []
        self.modal: Json | None = None
        self.version = 0
        self._files: dict[str, bytes] = {}
        self._serial = itertools.count(1)

    def routes(self) -> list[web.RouteDef]:
        return [
            web.route("*", "/api/{method}", self._api),
            web.post("/respond/{channel}/{ts}", self._respond),
            web.post("/files/{id}", self._upload),
            web.get("/files/{id}", self._download),
        ]

    def add(self, channel: str, message: Json, **extra: Any) -> Json:
        ts = f"{int(time.time())}.{next(self._serial):06}"
        self.messages = [
            *self.messages[-_MOST_MESSAGES:],
            {"user": BOT, **message, **extra, "channel": channel, "ts": ts},
        ]
        self.version += 1
        return self.messages[-1]

    def find(self, ts: str) -> Json | None:
        return next((message for message in self.messages if message["ts"] == ts), None)

    def show_modal(self, view: Json | None) -> None:
        self.modal = view and view | {"id": uuid.uuid4().hex}
        self.version += 1

    def _history(self, channel: str, thread: str | None) -> list[Json]:
        """Slack keeps no ephemeral message, and gives a thread's replies only to whoever asks for that thread."""
        kept = [it for it in self.messages if it["channel"] == channel and not it.get("ephemeral")]
        return [it for it in kept if thread in (it["ts"], it.get("thread_ts"))]

    def _edit(self, ts: str, content: Json) -> None:
        if message := self.find(ts):
            message |= {"text": content.get("text"), "blocks": content.get("blocks"), "edited": True}
            self.version += 1

    async def _api(self, request: web.Request) -> web.Response:
        is_json = request.content_type == "application/json"
        args: Json = {**request.query, **(await request.json() if is_json else await request.post())}
        result: Json = {}
        match request.match_info["method"]:
            case "auth.test":
                result = {"team_id": TEAM, "user_id": BOT, "bot_id": "BGPUS"}
            case "chat.postMessage":
                result = {"ts": self.add(args["channel"], args)["ts"]}
            case "chat.postEphemeral":
                self.add(args["channel"], args, user=BOT, ephemeral=True)
            case "chat.update":
                self._edit(args["ts"], args)
            case "conversations.open":
                result = {"channel": {"id": DIRECT}}
            case "conversations.history" | "conversations.replies":
                result = {"messages": self._history(args["channel"], args.get("ts"))}
            case "users.info" if args["user"] == VISITOR:
                locale = _LOCALES.get(self.language, self.language)
                result = {"user": {"id": VISITOR, "team_id": TEAM, "locale": locale}}
            case "users.info":
                result = {"ok": False, "error": "user_not_found"}
            case "views.open":
                self.show_modal(args["view"])
            case "views.publish":
                self.home = args["view"]["blocks"]
                self.version += 1
            case "files.getUploadURLExternal":
                file_id = f"F{next(self._serial)}"
                result = {"file_id": file_id, "upload_url": str(request.url.with_path(f"/files/{file_id}"))}
            case "files.completeUploadExternal":
                file_id = next(reversed(self._files))
                self.add(args["channel_id"], {"image": f"/files/{file_id}", "thread_ts": args.get("thread_ts")})
                result = {"files": [{"id": file_id}]}
            case _:
                result = {"ok": False, "error": "unknown_method"}
        return web.json_response({"ok": True} | result)

    async def _respond(self, request: web.Request) -> web.Response:
        message = await request.json()
        if message.get("replace_original"):
            self._edit(request.match_info["ts"], message)
        else:
            self.add(request.match_info["channel"], message, ephemeral=True)
        return web.Response(text="ok")

    async def _upload(self, request: web.Request) -> web.Response:
        self._files = dict([*self._files.items(), (request.match_info["id"], await request.read())][-_MOST_FILES:])
        return web.Response(text="ok")

    async def _download(self, request: web.Request) -> web.Response:
        if png := self._files.get(request.match_info["id"]):
            return web.Response(body=png, content_type="image/png")
        raise web.HTTPNotFound
