"""Never lost, never twice: record the intent, post with a key, and look before posting again."""

import hashlib
import logging
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Protocol

from msgspec.structs import replace

from bot.model.records import Delivery
from bot.model.units import MINUTE
from bot.notices.posts import Post
from bot.store import Store
from bot.wording.document import Document, Table

log = logging.getLogger(__name__)

POST_INTERVAL = 1.0  # in one channel
SETTLING_TIME = 5  # a post may take this long to show in the history
RETRY_UNCLEAR = 1
RETRY_REFUSED = MINUTE


class Unclear(Exception):
    """The request may or may not have taken effect."""


class NotSent(Exception):
    """The request certainly took no effect."""

    def __init__(self, cause: str, retry_after: float = RETRY_REFUSED) -> None:
        super().__init__(cause)
        self.retry_after = retry_after


class Throttled(NotSent):
    """Applies to every channel."""


class Gone(NotSent):
    """The message to edit or answer no longer exists."""


class Messenger(Protocol):
    async def channel_of(self, recipient: str) -> str: ...

    async def post(self, channel: str, post: Post, thread: str | None) -> str: ...

    async def edit(self, channel: str, ts: str, post: Post) -> None: ...

    async def find(self, channel: str, key: str, thread: str | None, since: float) -> str | None: ...


class Sender:
    """Keeps no queue: each round compares the posts that should exist with the recorded deliveries."""

    def __init__(self, store: Store, messenger: Messenger, clock: Callable[[], float]) -> None:
        self.outcomes: Counter[str] = Counter()
        self._deliveries, self._messenger, self._clock = store.deliveries, messenger, clock
        self._not_before: dict[str, float] = {}  # by post key, by recipient, or "" for all
        self._complaints: dict[str, str] = {}

    async def deliver(self, posts: Iterable[Post]) -> bool:
        """Send what can be sent now. Returns whether anything is left for a later round."""
        self._not_before = {key: at for key, at in self._not_before.items() if at > self._clock()}
        unfinished = False
        for post in posts:
            if not self._needs_work(post):
                continue
            if self._clock() >= max(self._not_before.get(key, 0) for key in (post.key, post.to, "")):
                try:
                    await self._advance(post)
                    self._complaints.pop(post.to, None)
                except (NotSent, Unclear) as error:
                    self._back_off(post, error)
            unfinished = unfinished or self._needs_work(post)
        return unfinished

    def _needs_work(self, post: Post) -> bool:
        if sent := self._deliveries.get(post.key):
            is_unsettled = sent.ts is None
            is_outdated = bool(sent.ts) and post.keep_updated and sent.digest != _fingerprint(post.document)
            return is_unsettled or is_outdated
        if post.parent:
            # What happened before the parent went out is already in the parent.
            parent = self._deliveries.get(post.parent)
            return bool(parent and parent.ts and post.at > parent.as_of)
        return post.send_if_new

    async def _advance(self, post: Post) -> None:
        sent = self._deliveries.get(post.key)
        parent = self._deliveries.get(post.parent or "")
        thread = parent.ts if parent else None
        try:
            if sent and sent.ts is None:
                sent = await self._settle(post, sent, thread)
            if sent is None and self._needs_work(post):
                await self._send(post, parent.channel if parent else await self._messenger.channel_of(post.to), thread)
            elif sent and sent.ts and self._needs_work(post):
                await self._messenger.edit(sent.channel, sent.ts, post)
                self._deliveries.put(post.key, replace(sent, digest=_fingerprint(post.document)))
                self.outcomes["edited"] += 1
        except Gone:
            self._deliveries.put(post.key, Delivery(post.to, self._clock(), ts=""))  # someone deleted it: let it be

    async def _settle(self, post: Post, intent: Delivery, thread: str | None) -> Delivery | None:
        """Find out what became of an earlier attempt. None means that it certainly never arrived."""
        asked_at = self._clock()
        if ts := await self._messenger.find(intent.channel, post.key, thread, intent.at):
            self._deliveries.put(post.key, replace(intent, ts=ts))
        elif asked_at >= intent.at + SETTLING_TIME:
            self._deliveries.remove(post.key)
        return self._deliveries.get(post.key)

    async def _send(self, post: Post, channel: str, thread: str | None) -> None:
        intent = Delivery(channel, self._clock(), post.at, digest=_fingerprint(post.document))
        self._deliveries.put(post.key, intent)
        try:
            ts = await self._messenger.post(channel, post, thread)
        except NotSent:
            self._deliveries.remove(post.key)
            raise
        except Unclear:
            self._deliveries.put(post.key, replace(intent, at=self._clock()))
            raise
        self._deliveries.put(post.key, replace(intent, ts=ts))
        self._not_before[post.to] = self._clock() + POST_INTERVAL
        self.outcomes["posted"] += 1

    def _back_off(self, post: Post, error: NotSent | Unclear) -> None:
        self.outcomes["unclear" if isinstance(error, Unclear) else "refused"] += 1
        wait = error.retry_after if isinstance(error, NotSent) else RETRY_UNCLEAR
        # Only this post waits, or one that can never be delivered would silence its channel.
        self._not_before["" if isinstance(error, Throttled) else post.key] = self._clock() + wait
        if self._complaints.get(post.to) != str(error):
            self._complaints[post.to] = str(error)
            log.warning("Can't deliver to %s yet: %s", post.to, error)


def _fingerprint(document: Document) -> str:
    body = [list(map(part.cells, part.rows)) if isinstance(part, Table) else part for part in document.body]
    return hashlib.sha256(repr((document.headline, body, document.actions, document.tone)).encode()).hexdigest()[:16]
