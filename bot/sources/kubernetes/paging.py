"""Download a list page by page."""

import asyncio
from collections.abc import AsyncIterator

from msgspec import Raw, field

from bot.sources.kubernetes.api import Api, Garbled, Params
from bot.sources.kubernetes.objects import Object, T, decode

PAGE_SIZE = 500  # as kubectl's


class PageMetadata(Object):
    resource_version: str = ""
    next: str = field(default="", name="continue")


class Page(Object):
    items: list[Raw] | None  # undecoded, so that an odd one spoils no other
    metadata: PageMetadata = field(default_factory=PageMetadata)


async def pages(api: Api, path: str, params: Params) -> AsyncIterator[Page]:
    """The server makes the next page while the caller reads this one."""
    params = {**params, "limit": str(PAGE_SIZE)}
    download = asyncio.create_task(api.get(path, params))
    try:
        while True:
            page = decode_reply(await download, Page)
            if not page.metadata.next:
                yield page
                return
            download = asyncio.create_task(api.get(path, {**params, "continue": page.metadata.next}))
            await asyncio.sleep(0)  # so that the request leaves now
            yield page
    finally:
        download.cancel()


def decode_reply(content: bytes, shape: type[T]) -> T:
    try:
        return decode(content, shape)
    except (ValueError, RecursionError) as error:
        raise Garbled(f"the reply is not Kubernetes JSON ({error})") from None
