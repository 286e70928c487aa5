"""Download a list page by page."""

import asyncio
import re
from collections.abc import AsyncIterator
from typing import Generic, NamedTuple, cast

import msgspec
from msgspec import Raw, field

from bot.sources.kubernetes.api import Api, Garbled, Params
from bot.sources.kubernetes.objects import Object, T, decode

_CONTINUE_TOKEN = re.compile(rb'\{[^{]*"metadata":\{[^{}]*"continue":"([\w=-]+)"')


class Pace(NamedTuple):
    page_size: int
    pages_ahead: int  # that are on their way, while the caller reads one


STEADY = Pace(500, 1)  # for the running bot, which minds its memory
HURRIED = Pace(1000, 3)  # while someone waits


class PageMetadata(Object):
    resource_version: str = ""
    next: str = field(default="", name="continue")


class Page(Object, Generic[T]):
    items: list[T] | None
    metadata: PageMetadata = field(default_factory=PageMetadata)


async def pages(
    api: Api, path: str, params: Params, shape: type[T], pace: Pace = STEADY
) -> AsyncIterator[Page[T | Raw]]:
    downloads, token = _Downloads(api, path, params, pace), ""
    try:
        while True:
            page = _decode_page(await downloads.take(token), shape)
            if token := page.metadata.next:
                downloads.start(token)
                await asyncio.sleep(0)
            yield page
            if not token:
                return
    finally:
        downloads.abandon()


def decode_reply(content: bytes, shape: type[T]) -> T:
    try:
        return decode(content, shape)
    except (ValueError, RecursionError) as error:
        raise Garbled(f"the reply is not Kubernetes JSON ({error})") from None


def _decode_page(content: bytes, shape: type[T]) -> Page[T | Raw]:
    """In one pass. If any item is odd, they all stay raw, so that it spoils no other."""
    try:
        return msgspec.json.decode(content, type=Page[shape])  # type: ignore[valid-type]
    except (ValueError, RecursionError):
        return cast(Page[T | Raw], decode_reply(content, Page[Raw]))


class _Downloads:
    """A page's first bytes name the next page, so that one can be asked for before this one has arrived."""

    def __init__(self, api: Api, path: str, params: Params, pace: Pace) -> None:
        self._api, self._path, self._pace = api, path, pace
        self._params = {**params, "limit": str(pace.page_size)}
        self._untaken: dict[str, asyncio.Task[bytes]] = {}  # by continue token
        self._newest_token: str | None = None

    def start(self, token: str) -> None:
        if token not in self._untaken:
            params = {**self._params, "continue": token} if token else self._params
            self._untaken[token] = asyncio.create_task(self._api.get(self._path, params, self._peek))

    async def take(self, token: str) -> bytes:
        self.start(token)
        content = await self._untaken[token]
        del self._untaken[token]
        self._look_ahead()
        return content

    def abandon(self) -> None:
        for download in self._untaken.values():
            if not download.cancel() and not download.cancelled():
                download.exception()  # or asyncio would log that nobody looked at it

    def _peek(self, head: bytes) -> None:
        if found := _CONTINUE_TOKEN.match(head):
            self._newest_token = found[1].decode()
            self._look_ahead()

    def _look_ahead(self) -> None:
        if self._newest_token and len(self._untaken) < self._pace.pages_ahead:
            self.start(self._newest_token)
            self._newest_token = None
