"""Download a list page by page."""

import asyncio
import re
from collections.abc import AsyncIterator
from typing import NamedTuple

from msgspec import Raw, field

from bot.sources.kubernetes.api import Api, Garbled, Params
from bot.sources.kubernetes.objects import Object, T, decode

# A page of a built-in kind names the next one in its first bytes, long before the server has finished writing it.
_NEXT_TOKEN = re.compile(rb'\{[^{]*"metadata":\{[^{}]*"continue":"([\w=-]+)"')


class Pace(NamedTuple):
    page_size: int
    pages_ahead: int  # that the server may be making while we read one


STEADY = Pace(500, 1)  # as kubectl's. It spares the API server, and a running bot's memory
HURRIED = Pace(1000, 3)  # while someone waits at a terminal: it takes a quarter less time


class PageMetadata(Object):
    resource_version: str = ""
    next: str = field(default="", name="continue")


class Page(Object):
    items: list[Raw] | None  # undecoded, so that an odd one spoils no other
    metadata: PageMetadata = field(default_factory=PageMetadata)


async def pages(api: Api, path: str, params: Params, pace: Pace) -> AsyncIterator[Page]:
    params = {**params, "limit": str(pace.page_size)}
    downloads: dict[str, asyncio.Task[bytes]] = {}  # by continue token
    room_ahead = asyncio.Semaphore(pace.pages_ahead)

    async def download(token: str) -> bytes:
        await room_ahead.acquire()
        return await api.get(path, {**params, "continue": token} if token else params, peek=ask_for_the_next)

    def ask_for(token: str) -> None:
        if token not in downloads:
            downloads[token] = asyncio.create_task(download(token))

    def ask_for_the_next(first_bytes: bytes) -> None:
        if found := _NEXT_TOKEN.match(first_bytes):
            ask_for(found[1].decode())

    token = ""
    ask_for(token)
    try:
        while True:
            page = decode_reply(await downloads[token], Page)
            del downloads[token]
            room_ahead.release()
            token = page.metadata.next
            if not token:
                yield page
                return
            ask_for(token)  # unless the page's first bytes have named it
            await asyncio.sleep(0)  # so that the request leaves now
            yield page
    finally:
        for task in downloads.values():
            task.cancel()


def decode_reply(content: bytes, shape: type[T]) -> T:
    try:
        return decode(content, shape)
    except (ValueError, RecursionError) as error:
        raise Garbled(f"the reply is not Kubernetes JSON ({error})") from None
