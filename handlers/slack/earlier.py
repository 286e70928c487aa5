"""The question above a message, which "and with 4?" changes."""

import asyncio
import time
from contextlib import suppress
from dataclasses import replace

from cachetools import TTLCache

from bot.errors import InputError, StateError
from bot.model.records import Asked
from bot.model.units import MINUTE
from bot.notices.delivery import NotSent, Unclear
from bot.questions.parsing.grammar import parse
from bot.questions.parsing.own_words.follow_ups import ABOUT_A_FILE
from bot.questions.query import Query
from bot.questions.registry import questions
from bot.store import REPLICA_PATIENCE, Store
from handlers.slack.api import SlackApi
from handlers.slack.blocks import question_behind
from handlers.slack.replies import Origin

_REMEMBERED_FOR = 10 * MINUTE  # after that, only a thread says what a follow-up follows


def _whole_thread(origin: Origin) -> str:
    return f"{origin.channel} {origin.thread}"


def _their_own(origin: Origin) -> str:
    """A question asked in private never goes into a public answer."""
    return f"{_whole_thread(origin)} {origin.member} {'public' if origin.has_onlookers else 'private'}"


def _seen_by_all(origin: Origin) -> list[str]:
    return [_whole_thread(origin), _their_own(replace(origin, has_onlookers=True))]


def _to_follow(query: Query) -> str | None:
    if query.is_about_a_file:
        return ABOUT_A_FILE  # or a follow-up would change the question before it
    can_be_taken_back = query.verb in ("watch", "mute") and query.words
    return str(query) if can_be_taken_back or not questions()[query.verb].slack_only else None


class EarlierQuestions:
    """Slack keeps no private answer for us to read back, so replicas tell each other through the store."""

    def __init__(self, slack: SlackApi, store: Store) -> None:
        self._slack = slack
        self._store = store
        self._asked_here: TTLCache[str, Asked] = TTLCache(10_000, _REMEMBERED_FOR)
        self._unshared: dict[str, Asked] = {}
        self._sharing: asyncio.Task[None] | None = None

    def remember_asked(self, query: Query, origin: Origin) -> None:
        self._remember(query, _their_own(origin))
        self._remember(query, _their_own(replace(origin, thread=None)))  # they may go on outside the thread

    def remember_posted(self, query: Query, thread: Origin) -> None:
        self._remember(query, _whole_thread(thread))

    async def above(self, origin: Origin) -> Query | None:
        await self._store.catch_up_within(REPLICA_PATIENCE)
        command = self._latest_at(_their_own(origin), *_seen_by_all(origin))
        may_be_outdated = origin.has_onlookers and self._store.is_away  # we would not hear of another replica's answer
        if command is None or may_be_outdated:
            with suppress(NotSent, Unclear):
                command = await self._last_in_thread(origin) or command
        return _parsed(command)

    def hidden_from_onlookers(self, origin: Origin) -> Query | None:
        """Their last question here, if only they saw it. Call `above` first, which hears from other replicas."""
        public = _seen_by_all(origin)
        command = self._latest_at(_their_own(replace(origin, has_onlookers=False)), *public)
        return _parsed(command) if command != self._latest_at(*public) else None

    def _remember(self, query: Query, place: str) -> None:
        command = _to_follow(query)
        if command is None:
            return
        asked = self._asked_here[place] = Asked(command, time.time())
        if self._store.is_shared:
            self._unshared[place] = asked
            if self._sharing is None or self._sharing.done():
                self._sharing = asyncio.create_task(self._share())

    async def _share(self) -> None:
        """Save in the background, so that no answer waits, and a burst of questions costs few writes."""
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
        """The last command that we answered there. Our buttons hold it, however long ago they were posted."""
        if not origin.channel or not origin.thread:
            return None
        command = None
        async for message in self._slack.messages_in(origin.channel, origin.thread):
            if message.get("user") == self._slack.identity.get("user_id"):
                command = question_behind(message) or command
        return command


def _parsed(command: str | None) -> Query | None:
    with suppress(InputError):
        return parse(command) if command else None
    return None


def _is_recent(asked: Asked) -> bool:
    return time.time() - asked.at < _REMEMBERED_FOR
