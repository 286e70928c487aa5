"""Keep one kind of object current: list once, then watch, and list again when the watch is lost."""

import asyncio
import logging
import random
import time
from collections.abc import Awaitable, Callable
from contextlib import aclosing

from msgspec import Raw, field
from tenacity import retry, wait_random_exponential

from bot.errors import UpstreamError
from bot.model import clock
from bot.model.units import MINUTE
from bot.sources.kubernetes.api import Api, Garbled, Refused
from bot.sources.kubernetes.inventory import Inventory
from bot.sources.kubernetes.kinds import ObjectKind
from bot.sources.kubernetes.listing import go_without, list_records
from bot.sources.kubernetes.objects import Object
from bot.sources.kubernetes.paging import STEADY, PageMetadata, decode_reply

log = logging.getLogger(__name__)

# A quiet watch proves that it is alive only by ending on time, so the vital ones are kept short.
VITAL_WATCH, OTHER_WATCH = 30, 5 * MINUTE
GRACE = 10  # past the server's own timeout, silence means a half-open connection
LONGEST_BACKOFF = 15
RECHECK = 5 * MINUTE  # for a kind that is absent or forbidden


class Event(Object):
    type: str
    object: Raw


class Signal(Object):
    """The object of a BOOKMARK or an ERROR."""

    code: int = 0
    message: str = ""
    metadata: PageMetadata = field(default_factory=PageMetadata)


class Follower:
    def __init__(
        self,
        api: Api,
        inventory: Inventory,
        kind: ObjectKind,
        paths: Callable[[], Awaitable[dict[str, str]]],
        poll_every: float,
        changed: Callable[[], None],
    ) -> None:
        self.api, self.inventory, self.kind = api, inventory, kind
        self.paths, self.poll_every, self.changed = paths, poll_every, changed
        self.tried = asyncio.Event()  # the first attempt to list has ended
        self.heard_at: float | None = None  # None while there is nothing to hear
        self.error: str | None = None
        self._version: str | None = None  # to watch from; None means that a new list is needed
        self._list_took = 0.0

    @property
    def _usual_lifetime(self) -> float:
        return VITAL_WATCH if self.kind.vital else OTHER_WATCH

    async def run(self) -> None:
        while True:
            await asyncio.sleep(await self._cycle_until_it_works())

    @retry(wait=wait_random_exponential(multiplier=0.5, min=0.25, max=LONGEST_BACKOFF))
    async def _cycle_until_it_works(self) -> float:
        try:
            return await self._cycle()
        except Exception as error:
            if not isinstance(error, UpstreamError):
                log.exception("Following %s failed", self.kind.plural)
                self._version = None
            self.error = str(error) or type(error).__name__
            raise
        finally:
            self.tried.set()

    async def _cycle(self) -> float:
        """List if need be, then hold one watch. Returns how long to pause."""
        path = (await self.paths()).get(self.kind.name)
        if self._version is None:
            try:
                if path is None:
                    raise Refused(404, "not served")
                await self._list(path)
            except UpstreamError as error:
                go_without(self.inventory, self.kind, error)
                self.heard_at = self.error = None
                if isinstance(error, Refused) and error.status in (403, 404):
                    return MINUTE if self.kind.vital and error.status == 403 else RECHECK
                raise
        started = time.monotonic()
        try:
            await self._watch(path or "")
        except Garbled as error:  # events may be lost, so only a new list can be trusted
            log.info("Watching %s: %s", self.kind.plural, error)
            self._version = None
            return max(1, 3 * self._list_took)
        except Refused as error:
            is_behind_us = "Too large resource version" in str(error)  # as after etcd is restored
            if error.status == 429 or (error.status >= 500 and not is_behind_us):
                raise  # our version is still good, so spare a struggling server the list
            self._version = None
            if error.status in (403, 404, 405):  # no right to watch: poll, but never keep the server busy
                return max(self.poll_every, 3 * self._list_took) * (1 if self.kind.vital else 3)
            if error.status != 410:  # an expired version is routine, and no failure
                raise
        if clock.now() - (self.heard_at or 0) > self._usual_lifetime + GRACE:
            self._version = None  # its watches end early and empty, which proves nothing
        # A server that ends every watch at once must not be asked in a tight loop.
        return max(0, random.uniform(0.5, 1) - (time.monotonic() - started))

    async def _list(self, path: str) -> None:
        started = time.monotonic()
        records, version = await list_records(self.api, self.inventory, self.kind, path, self.kind.params, STEADY)
        for _ in self.inventory.replacing(self.kind, records):
            await asyncio.sleep(0)
        self._version, self._list_took = version, time.monotonic() - started
        self.heard_at, self.error = clock.now(), None
        self.tried.set()

    async def _watch(self, path: str) -> None:
        lifetime = round(self._usual_lifetime * random.uniform(0.7, 1))
        params = {
            **self.kind.params,
            "watch": "1",
            "resourceVersion": self._version or "",
            "allowWatchBookmarks": "true",
            "timeoutSeconds": str(lifetime),
        }
        started = time.monotonic()
        async with aclosing(self.api.watch(path, params, lifetime + GRACE)) as batches:
            async for lines in batches:
                for line in filter(None, lines):
                    self._apply(decode_reply(line, Event))
                    self.heard_at = clock.now()
                self.error = None
                self.changed()
        if time.monotonic() - started >= lifetime / 2:
            self.heard_at = clock.now()

    def _apply(self, event: Event) -> None:
        if event.type in ("BOOKMARK", "ERROR"):
            signal = decode_reply(bytes(event.object), Signal)
            if event.type == "ERROR":
                raise Refused(signal.code, signal.message)
            self._version = signal.metadata.resource_version
            return
        if event.type not in ("ADDED", "MODIFIED", "DELETED"):
            raise Garbled("an event is of no known type")
        keyed = self.inventory.read(self.kind, event.object)
        self.inventory.put(self.kind, keyed.key, None if event.type == "DELETED" else keyed.record)
        self._version = keyed.version or self._version
