"""Who is who in Slack. While Slack can't say, its last word stands."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import NamedTuple

from cachetools import LRUCache, TTLCache
from slack_sdk.web.async_slack_response import AsyncSlackResponse

from bot.model.units import HOUR, MINUTE
from bot.notices.delivery import NotSent, Throttled, Unclear
from bot.questions.people import LookupFailed
from handlers.slack.api import Refused, SlackApi

log = logging.getLogger(__name__)

_NO_SUCH_PERSON = ("user_not_found", "users_not_found", "user_not_visible")
_MOST_KEPT = 10_000
_PROFILE_PATIENCE = 0.5


class Person(NamedTuple):
    member: str
    email: str | None
    homes: frozenset[str]  # their workspace, and their Enterprise Grid organisation
    locale: str | None
    zone: str | None


class SlackDirectory:
    def __init__(self, slack: SlackApi) -> None:
        self._slack = slack
        self._profiles: LRUCache[str, Person | None] = LRUCache(_MOST_KEPT)  # by member, and by e-mail address
        self._recently_asked: TTLCache[str, bool] = TTLCache(_MOST_KEPT, HOUR)
        self._paused_until: dict[str, float] = {}  # by method, on the monotonic clock
        self._under_way: dict[str, tuple[asyncio.Task[None], float]] = {}  # by member, and until when to wait

    def has_left(self, member: str) -> bool:
        return member in self._slack.departed

    async def member_with(self, email: str) -> str | None:
        client = self._slack.client
        profile = await self._look_up("users.lookupByEmail", email, lambda: client.users_lookupByEmail(email=email))
        return profile.member if profile else None

    async def email_of(self, member: str) -> str | None:
        profile = await self.profile_of(member)
        return profile.email if profile else None

    async def locale_of(self, member: str) -> str | None:
        profile = await self._profile_at_hand(member)
        return profile.locale if profile else None

    async def zone_of(self, member: str) -> str | None:
        profile = await self._profile_at_hand(member)
        return profile.zone if profile else None

    async def _profile_at_hand(self, member: str) -> Person | None:
        """No answer waits long for it. A slow look-up goes on, and serves their next question."""
        if member not in self._recently_asked and member not in self._under_way:
            self._under_way[member] = asyncio.create_task(self._renew(member)), time.monotonic() + _PROFILE_PATIENCE
        if member in self._under_way and member not in self._profiles:
            look_up, deadline = self._under_way[member]
            await asyncio.wait([look_up], timeout=max(0, deadline - time.monotonic()))
        return self._profiles.get(member)

    async def _renew(self, member: str) -> None:
        with suppress(LookupFailed):
            await self.profile_of(member)
        del self._under_way[member]

    async def profile_of(self, member: str) -> Person | None:
        return await self._look_up(
            "users.info", member, lambda: self._slack.client.users_info(user=member, include_locale=True)
        )

    async def _look_up(
        self, method: str, key: str, request: Callable[[], Awaitable[AsyncSlackResponse]]
    ) -> Person | None:
        if key not in self._recently_asked and time.monotonic() >= self._paused_until.get(method, 0):
            try:
                self._profiles[key] = await self._fetch(request())
                self._recently_asked[key] = True
            except (NotSent, Unclear) as error:
                pause = error.retry_after if isinstance(error, Throttled) else MINUTE
                self._paused_until[method] = time.monotonic() + pause
                log.warning("Can't look people up with %s for now: %s", method, error)
        if key not in self._profiles:
            raise LookupFailed
        return self._profiles[key]

    async def _fetch(self, request: Awaitable[AsyncSlackResponse]) -> Person | None:
        try:
            user = (await self._slack.call(request))["user"]
        except Refused as error:
            if error.code in _NO_SUCH_PERSON:
                return None
            raise
        if user.get("deleted"):
            return None
        homes = filter(None, [user.get("team_id"), (user.get("enterprise_user") or {}).get("enterprise_id")])
        email = user.get("profile", {}).get("email")
        return Person(user["id"], email, frozenset(homes), user.get("locale"), user.get("tz"))
