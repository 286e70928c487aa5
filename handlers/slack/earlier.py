"""The question above a message, which "and with 4?" changes."""

import asyncio
import time
from contextlib import suppress

from cachetools import TTLCache

from bot.errors import InputError, StateError
from bot.model.records import Asked
from bot.model.units import MINUTE
from bot.notices.delivery import NotSent, Unclear
from bot.questions.parsing.grammar import parse
from bot.questions.query import Query
from bot.questions.registry import questions
from bot.store import REPLICA_PATIENCE, Store
from handlers.slack.api import SlackApi
from handlers.slack.blocks import question_behind
from handlers.slack.replies import Origin

_REMEMBERED_FOR = 10 * MINUTE  # after that, only a thread says what a follow-up follows


def _whole_thread(origin: Origin) -> str:
    return f"{origin.channel} {origin.thread}"


def _their_own(origin: Origin, in_public: bool) -> str:
    """A question asked in private never goes into a public answer."""
    return f"{_whole_thread(origin)} {origin.member} {'public' if in_public else 'private'}"


def _can_be_followed(query: Query) -> bool:
    is_from_a_file = query.job is not None and query.job.written_for is not None
    return not is_from_a_file and not questions()[query.verb].slack_only


class EarlierQuestions:
    """Slack keeps no private answer for us to read back, so replicas tell each other through the store."""

    def __init__(self, slack: SlackApi, store: Store) -> None:
        self._slack = slack
        self._store = store
        self._asked_here: TTLCache[str, Asked] = TTLCache(10_000, _REMEMBERED_FOR)
        self._unshared: dict[str, Asked] = {}
        self._sharing: asyncio.Task[None] | None = None

    def remember_asked(self, query: Query, origin: Origin, in_public: bool) -> None:
        self._remember(query, _their_own(origin, in_public))

    def remember_posted(self, query: Query, thread: Origin) -> None:
        self._remember(query, _whole_thread(thread))

    async def above(self, origin: Origin, in_public: bool) -> Query | None:
        await self._store.catch_up_within(REPLICA_PATIENCE)
        command = self._latest_at(_their_own(origin, in_public), _whole_thread(origin))
        may_be_outdated = in_public and self._store.is_away  # another replica's answer would have gone unheard
        if command is None or may_be_outdated:
            with suppress(NotSent, Unclear):
                command = await self._last_in_thread(origin) or command
        with suppress(InputError):
            return parse(command) if command else None
        return None

    def _remember(self, query: Query, place: str) -> None:
        if not _can_be_followed(query):
            return
        asked = self._asked_here[place] = Asked(str(query), time.time())
        if self._store.is_shared:
            self._unshared[place] = asked
            if self._sharing is None or self._sharing.done():
                self._sharing = asyncio.create_task(self._share())

    async def _share(self) -> None:
        """No answer waits for it, and a burst of questions costs few writes."""
        table = self._store.asked
        while self._unshared:
            writes = [table.remove(place) for place, asked in table.items() if not _is_recent(asked)]
            writes += [table.put(place, asked) for place, asked in self._unshared.items()]
            self._unshared = {}
            with suppress(StateError):
                await self._store.save(*writes)

    def _latest_at(self, *places: str) -> str | None:
        known = [memory.get(place) for memory in (self._asked_here, self._store.asked) for place in places]
        recent = [asked for asked in known if asked and _is_recent(asked)]
        return max(recent, key=lambda asked: asked.at).command if recent else None

    async def _last_in_thread(self, origin: Origin) -> str | None:
        """Our own answers' buttons hold it, however long ago they were posted."""
        if not origin.channel or not origin.thread:
            return None
        command = None
        async for message in self._slack.messages_in(origin.channel, origin.thread):
            if message.get("user") == self._slack.identity.get("user_id"):
                command = question_behind(message) or command
        return command


def _is_recent(asked: Asked) -> bool:
    return time.time() - asked.at < _REMEMBERED_FOR
