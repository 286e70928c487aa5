"""The question above a message, which "and with 4?" changes."""

from contextlib import suppress
from typing import NamedTuple

from cachetools import TTLCache

from bot.errors import InputError
from bot.model.units import MINUTE
from bot.notices.delivery import NotSent, Unclear
from bot.questions.grammar import parse
from bot.questions.query import Query
from bot.questions.registry import questions
from handlers.slack.api import SlackApi
from handlers.slack.blocks import question_behind
from handlers.slack.replies import Origin

_REMEMBERED_FOR = 10 * MINUTE  # after that, only a thread says what a follow-up follows
_MOST_READ = 200  # messages of a thread


class _Place(NamedTuple):
    channel: str | None
    thread: str | None
    member: str | None = None  # None for what the whole thread has read
    in_public: bool = True  # a question asked in private never goes into a public answer


def _can_be_followed(query: Query) -> bool:
    is_from_a_file = query.job is not None and query.job.written_for is not None
    return not is_from_a_file and not questions()[query.verb].slack_only


class EarlierQuestions:
    def __init__(self, slack: SlackApi) -> None:
        self._slack = slack
        self._commands: TTLCache[_Place, str] = TTLCache(10_000, _REMEMBERED_FOR)

    def remember_asked(self, query: Query, origin: Origin, in_public: bool) -> None:
        if _can_be_followed(query):
            self._commands[_Place(origin.channel, origin.thread, origin.member, in_public)] = str(query)

    def remember_posted(self, query: Query, thread: Origin) -> None:
        """It takes the place of whatever anyone asked there before."""
        if _can_be_followed(query):
            for place in [it for it in self._commands if (it.channel, it.thread) == (thread.channel, thread.thread)]:
                self._commands.pop(place, None)
            self._commands[_Place(thread.channel, thread.thread)] = str(query)

    async def above(self, origin: Origin, in_public: bool) -> Query | None:
        their_own = self._commands.get(_Place(origin.channel, origin.thread, origin.member, in_public))
        command = their_own or self._commands.get(_Place(origin.channel, origin.thread))
        with suppress(InputError, NotSent, Unclear):
            command = command or await self._last_in_thread(origin)
            return parse(command) if command else None
        return None

    async def _last_in_thread(self, origin: Origin) -> str | None:
        """Our own answers' buttons hold it, however long ago they were posted."""
        if not origin.channel or not origin.thread:
            return None
        request = self._slack.client.conversations_replies(channel=origin.channel, ts=origin.thread, limit=_MOST_READ)
        messages = (await self._slack.call(request))["messages"]
        ours = [message for message in messages if message.get("user") == self._slack.identity.get("user_id")]
        return next(filter(None, map(question_behind, reversed(ours))), None)
