"""The files that the visitor attaches, kept and served as Slack would, for the bot to fetch."""

import uuid

from aiohttp import web
from cachetools import LRUCache

from bot.sources.files import LARGEST_JOB_FILE
from handlers.slack.elements import Json

_MOST_FILES = 10


class Uploads:
    def __init__(self) -> None:
        self._files: LRUCache[str, bytes] = LRUCache(_MOST_FILES)

    def routes(self) -> list[web.RouteDef]:
        return [web.post("/uploads", self._upload), web.get("/uploads/{id}", self._download)]

    async def _upload(self, request: web.Request) -> web.Response:
        """Slack takes a file of any size. A byte over the limit is enough for the bot to refuse it."""
        content = bytearray()
        async for piece in request.content.iter_any():
            content += piece[: LARGEST_JOB_FILE + 1 - len(content)]
        file_id = uuid.uuid4().hex
        self._files[file_id] = bytes(content)
        return web.json_response({"id": file_id})

    async def _download(self, request: web.Request) -> web.Response:
        content = self._files.get(request.match_info["id"])
        if content is None:
            raise web.HTTPNotFound
        # Whatever it holds, a browser must never run it as part of this site.
        headers = {"Content-Disposition": "attachment", "X-Content-Type-Options": "nosniff"}
        return web.Response(body=content, content_type="application/octet-stream", headers=headers)


def as_in_an_event(file: Json, request: web.Request) -> Json:
    """At the address that the bot knows as Slack's, whatever the browser calls us."""
    host, port = request.get_extra_info("sockname")
    address = f"http://{host}:{port}/uploads/{uuid.UUID(file['id']).hex}"
    return {"id": file["id"], "name": file["name"], "mimetype": file["type"], "url_private": address}
