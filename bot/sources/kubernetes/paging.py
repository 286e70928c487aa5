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


class Paging(NamedTuple):
    page_size: int
    pages_ahead: int  # that may be on their way, or waiting, while one is read


STEADY = Paging(page_size=500, pages_ahead=1)  # spares the API server, and a running bot's memory
HURRIED = Paging(page_size=1000, pages_ahead=3)  # while someone waits at a terminal: it takes a quarter less time


class PageMetadata(Object):
    resource_version: str = ""
    next: str = field(default="", name="continue")


class Page(Object):
    items: list[Raw] | None  # undecoded, so that an odd one spoils no other
    metadata: PageMetadata = field(default_factory=PageMetadata)


async def pages(api: Api, path: str, params: Params, paging: Paging) -> AsyncIterator[Page]:
    downloads = _Downloads(api, path, params, paging)
    try:
        page = decode_reply(await downloads.take(token=""), Page)  # the first page has no token
        while token := page.metadata.next:
            downloads.start(token)
            await asyncio.sleep(0)  # so that the request leaves now
            yield page
            page = decode_reply(await downloads.take(token), Page)
        yield page
    finally:
        downloads.cancel()


def decode_reply(content: bytes, shape: type[T]) -> T:
    try:
        return decode(content, shape)
    except (ValueError, RecursionError) as error:
        raise Garbled(f"the reply is not Kubernetes JSON ({error})") from None


class _Downloads:
    """The pages of one list. Where there is room ahead, each is asked for as soon as the one before names it."""

    def __init__(self, api: Api, path: str, params: Params, paging: Paging) -> None:
        self._api, self._path = api, path
        self._params = {**params, "limit": str(paging.page_size)}
        self._most_ahead = paging.pages_ahead
        self._untaken: dict[str, asyncio.Task[bytes]] = {}  # by continue token
        self._unasked_token: str | None = None

    def start(self, token: str) -> None:
        """Even if `pages_ahead` is used up, so that a page that was guessed wrongly holds up no other."""
        if token not in self._untaken:
            params = {**self._params, "continue": token} if token else self._params
            self._untaken[token] = asyncio.create_task(self._api.get(self._path, params, peek=self._note_next_token))

    async def take(self, token: str) -> bytes:
        self.start(token)
        content = await self._untaken[token]
        del self._untaken[token]
        self._prefetch()
        return content

    def cancel(self) -> None:
        for download in self._untaken.values():
            download.cancel()

    def _note_next_token(self, first_bytes: bytes) -> None:
        if found := _NEXT_TOKEN.match(first_bytes):
            self._unasked_token = found[1].decode()
            self._prefetch()

    def _prefetch(self) -> None:
        if self._unasked_token and len(self._untaken) < self._most_ahead:
            self.start(self._unasked_token)
            self._unasked_token = None
