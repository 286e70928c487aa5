"""Never lost, never twice: record the intent, post with a key, and look before posting again."""

import asyncio
import logging
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Literal, NamedTuple, Protocol

from msgspec.structs import replace

from bot.errors import StateError
from bot.model.records import Delivery
from bot.model.units import HOUR, MINUTE
from bot.notices.posts import Post
from bot.store import Store

log = logging.getLogger(__name__)

POST_INTERVAL = 1.0  # in one channel
EDIT_INTERVAL = 1.2  # in all channels together: Slack allows 50 a minute
SETTLING_TIME = 5  # a post may take this long to show in the history
RETRY_UNCLEAR = 1
RETRY_REFUSED = MINUTE
RETRY_HOPELESS = 6 * HOUR  # for a refusal that only a person can mend
_WITHDRAWING_LASTS = 10 * MINUTE
_UNKNOWN_CONTENT = ""  # as a digest, it has the message edited

Step = Literal["open", "post", "edit", "find"]


class Unclear(Exception):
    """The request may or may not have taken effect."""


class NotSent(Exception):
    """The request certainly took no effect."""

    def __init__(self, cause: str, retry_after: float = RETRY_REFUSED) -> None:
        super().__init__(cause)
        self.retry_after = retry_after


class Throttled(NotSent):
    """Applies to every request of the same kind; for a post, to those in its channel."""


class Gone(NotSent):
    """The message to edit or answer no longer exists, or never will take either."""


class Messenger(Protocol):
    async def channel_of(self, recipient: str) -> str: ...

    async def post(self, channel: str, post: Post, thread: str | None) -> str: ...

    async def edit(self, channel: str, ts: str, post: Post) -> None: ...

    async def find(self, channel: str, key: str, thread: str | None, since: float) -> list[str]: ...

    async def delete(self, channel: str, ts: str) -> None: ...


class _InFlight(NamedTuple):
    """A post or an edit whose outcome we have not recorded."""

    channel: str
    thread: str | None
    since: float
    is_an_edit: bool


class Sender:
    """Keeps no queue: each round compares the posts that should exist with the recorded deliveries."""

    def __init__(self, store: Store, messenger: Messenger, clock: Callable[[], float]) -> None:
        self.outcomes: Counter[str] = Counter()
        self._store = store
        self._deliveries = store.deliveries
        self._messenger = messenger
        self._clock = clock
        self._not_before: dict[str, float] = {}  # by post key, or by what `_limit_on` or `_pause_of` gives
        self._channels: dict[str, str] = {}  # by recipient
        self._failures: dict[str, str] = {}  # by the key of each post to a channel that is stuck
        self._logged: dict[str, str] = {}  # by recipient
        self._in_flight: dict[str, _InFlight] = {}  # by post key
        self._deposed_at: float | None = None

    @property
    def failure(self) -> str | None:
        """Why a notice that is due can't reach its channel."""
        return next(iter(self._failures.copy().values()), None)  # a copy, because questions ask from other threads

    async def deliver(self, posts: Sequence[Post]) -> bool:
        """Send what can be sent now. Returns whether anything is worth trying again soon."""
        self._not_before = {key: at for key, at in self._not_before.items() if at > self._clock()}
        unfinished = []
        for number, post in enumerate(posts):
            await self._advance(post)
            if self._next_step(post):
                unfinished.append(post.key)
            if number % 100 == 99:
                await asyncio.sleep(0)
        self._failures = {key: self._failures[key] for key in unfinished if key in self._failures}
        soon = self._clock() + RETRY_REFUSED
        return any(self._not_before.get(key, 0) <= soon for key in unfinished)

    async def withdraw(self, store: Store) -> bool:
        """After another replica has taken over: undo what we may have sent meanwhile. Returns whether that is done."""
        self._deposed_at = self._deposed_at or self._clock()
        if self._clock() >= self._deposed_at + SETTLING_TIME:
            for key, sent in list(self._in_flight.items()):
                with suppress(NotSent, Unclear, StateError):
                    if await self._undo(store, key, sent):
                        del self._in_flight[key]
        return not self._in_flight or self._clock() >= self._deposed_at + _WITHDRAWING_LASTS

    async def _undo(self, store: Store, key: str, sent: _InFlight) -> bool:
        copies = [] if sent.is_an_edit else await self._messenger.find(sent.channel, key, sent.thread, sent.since)
        await store.catch_up()  # only now, so that any copy of the new leader's has its record
        recorded = store.deliveries.get(key)
        if recorded and recorded.is_unsettled:
            return False
        if recorded and sent.is_an_edit:  # ours may have overwritten a later one, so have that made again
            await store.save(store.deliveries.put(key, replace(recorded, digest=_UNKNOWN_CONTENT), if_still=recorded))
            return store.deliveries.get(key, recorded).digest == _UNKNOWN_CONTENT
        for ts in copies:
            if recorded is None or ts != recorded.ts:
                await self._messenger.delete(sent.channel, ts)
        return True

    def _next_step(self, post: Post) -> Step | None:
        if sent := self._deliveries.get(post.key):
            if sent.is_unsettled:
                return "find"
            is_outdated = sent.ts and post.keep_updated and sent.digest != post.fingerprint
            must_pause = post.edit_pause and self._clock() < self._not_before.get(_pause_of(post), 0)
            return "edit" if is_outdated and not must_pause else None
        if post.parent:
            # What happened before the parent went out is already in the parent.
            parent = self._deliveries.get(post.parent)
            return "post" if parent and parent.ts and post.at > parent.as_of else None
        if not post.send_if_new:
            return None
        return "post" if post.to in self._channels else "open"

    async def _advance(self, post: Post) -> None:
        taken = set()
        while (step := self._next_step(post)) and step not in taken and self._may_try(step, post):
            taken.add(step)
            try:
                await self._take(step, post)
            except Gone:  # someone deleted it: let it be
                await self._record(post, Delivery(post.to, self._clock(), ts=""))
            except (NotSent, Unclear) as error:
                self._back_off(step, post, error)

    def _may_try(self, step: Step, post: Post) -> bool:
        return self._clock() >= max(self._not_before.get(key, 0) for key in (post.key, _limit_on(step, post)))

    async def _take(self, step: Step, post: Post) -> None:
        parent = self._deliveries.get(post.parent or "")
        thread = parent.ts if parent else None
        match step:
            case "open":
                self._channels[post.to] = await self._messenger.channel_of(post.to)
            case "post":
                await self._send(post, parent.channel if parent else self._channels[post.to], thread)
            case "edit":
                await self._edit(post, self._deliveries[post.key])
            case "find":
                await self._settle(post, self._deliveries[post.key], thread)

    async def _send(self, post: Post, channel: str, thread: str | None) -> None:
        intent = Delivery(channel, self._clock(), post.at, digest=post.fingerprint)
        await self._record(post, intent)
        self._in_flight[post.key] = _InFlight(channel, thread, intent.at, is_an_edit=False)
        try:
            ts = await self._messenger.post(channel, post, thread)
        except NotSent:
            await self._record(post, None)
            raise
        except Unclear:
            await self._record(post, replace(intent, at=self._clock()))
            raise
        self._succeeded("post", post, POST_INTERVAL)
        await self._record(post, replace(intent, ts=ts))

    async def _edit(self, post: Post, sent: Delivery) -> None:
        """Its intent is recorded too, so that a leader who has been replaced, or can't tell, edits nothing."""
        await self._record(post, replace(sent, digest=_UNKNOWN_CONTENT))
        self._in_flight[post.key] = _InFlight(sent.channel, None, self._clock(), is_an_edit=True)
        await self._messenger.edit(sent.channel, sent.ts or "", post)
        self._succeeded("edit", post, EDIT_INTERVAL)
        await self._record(post, replace(sent, digest=post.fingerprint))

    async def _settle(self, post: Post, intent: Delivery, thread: str | None) -> None:
        """Find out what became of an earlier attempt."""
        asked_at = self._clock()
        if copies := await self._messenger.find(intent.channel, post.key, thread, intent.at):
            # It may be an earlier leader's, of other content.
            digest = intent.digest if len(copies) == 1 else _UNKNOWN_CONTENT
            await self._record(post, replace(intent, ts=copies[0], digest=digest))
        elif asked_at >= intent.at + SETTLING_TIME:  # so it certainly never arrived
            await self._record(post, None)

    async def _record(self, post: Post, delivery: Delivery | None) -> None:
        table = self._deliveries
        await self._store.save(table.put(post.key, delivery) if delivery else table.remove(post.key))
        if delivery is None or not delivery.is_unsettled:
            self._in_flight.pop(post.key, None)

    def _succeeded(self, step: Step, post: Post, pause: float) -> None:
        self.outcomes["posted" if step == "post" else "edited"] += 1
        self._not_before[_limit_on(step, post)] = self._clock() + pause
        if post.edit_pause:
            self._not_before[_pause_of(post)] = self._clock() + post.edit_pause
        self._logged.pop(post.to, None)

    def _back_off(self, step: Step, post: Post, error: NotSent | Unclear) -> None:
        self.outcomes["unclear" if isinstance(error, Unclear) else "refused"] += 1
        wait = error.retry_after if isinstance(error, NotSent) else RETRY_UNCLEAR
        if isinstance(error, Throttled):
            self._not_before[_limit_on(step, post)] = self._clock() + wait
        else:
            # Only this post waits, or one that can never be delivered would silence its channel.
            self._not_before[post.key] = self._clock() + wait
            if not post.is_direct:
                self._failures[post.key] = str(error)
        if self._logged.get(post.to) != str(error):
            self._logged[post.to] = str(error)
            log.warning("Can't deliver to %s yet: %s", post.to, error)


def _pause_of(post: Post) -> str:
    return f"edit {post.key}"


def _limit_on(step: Step, post: Post) -> str:
    """Slack limits each method by itself, and posts in each channel by themselves."""
    if step == "post":
        return f"post in {post.to}"
    needs_no_request = step == "open" and not post.is_direct
    return post.key if needs_no_request else step
