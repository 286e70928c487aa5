"""The question above a message, which "and with 4?" changes."""

from contextlib import suppress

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


class EarlierQuestions:
    def __init__(self, slack: SlackApi) -> None:
        self._slack = slack
        # By channel, thread and member. What a whole thread has read is under no member.
        self._commands: TTLCache[tuple[str | None, ...], str] = TTLCache(10_000, _REMEMBERED_FOR)

    def remember(self, query: Query, origin: Origin, by_everyone: bool) -> None:
        is_from_a_file = query.job is not None and query.job.written_for is not None
        if is_from_a_file or questions()[query.verb].slack_only:
            return
        if by_everyone:
            for key in [key for key in self._commands if key[:2] == (origin.channel, origin.thread)]:
                self._commands.pop(key, None)
        self._commands[origin.channel, origin.thread, None if by_everyone else origin.member] = str(query)

    async def above(self, origin: Origin) -> Query | None:
        place = origin.channel, origin.thread
        command = self._commands.get((*place, origin.member)) or self._commands.get((*place, None))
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
