"""From a person's words to a message, in the language and with the rights of whoever will read it."""

import logging
import time
from collections.abc import Callable
from enum import Enum, auto
from functools import partial
from typing import NamedTuple

from bot.errors import InputError
from bot.languages import speaking, tr
from bot.questions.dispatcher import Dispatcher
from bot.questions.interpreting import interpret, with_help
from bot.questions.parsing.grammar import parse, question_named_in
from bot.questions.parsing.job_file import JobFile, question_beside_a_file, split_off_pasted, with_file
from bot.questions.people import People
from bot.questions.query import Query
from bot.questions.registry import questions
from bot.questions.reply import Reply
from bot.wording.document import Action, Document, Text, command_button
from handlers.slack import blocks
from handlers.slack.api import SlackApi
from handlers.slack.attachments import download
from handlers.slack.blocks import Json, Surface
from handlers.slack.earlier import EarlierQuestions
from handlers.slack.replies import Origin, is_alone_with_bot
from handlers.slack.turns import Allowance, Turns

log = logging.getLogger(__name__)

_POSTS_PER_MINUTE = 20  # for one person; beyond that, their answers come privately


class Visibility(Enum):
    PRIVATE = auto()
    HOME = auto()
    PUBLIC_IF_A_CARD = auto()  # a slash command
    PUBLIC = auto()  # though an error is private
    PUBLIC_ERRORS_TOO = auto()  # a mention
    IN_ITS_PUBLIC_PLACE = auto()  # which makes no new post


class SlackMessage(NamedTuple):
    message: Json
    reply: Reply | None = None  # None after an error
    public: bool = False


class _Audience(NamedTuple):
    surface: Surface
    has_others: bool = False  # besides the asker


class Answerer:
    def __init__(
        self,
        dispatcher: Dispatcher,
        people: People,
        slack: SlackApi,
        earlier: EarlierQuestions,
        answered: Callable[[str, float], None],
    ) -> None:
        self.posts = Allowance(_POSTS_PER_MINUTE)
        self.earlier = earlier
        self._dispatcher = dispatcher
        self._config = dispatcher.config
        self._people = people
        self._slack = slack
        self._answered = answered
        self._turns = Turns()

    def plain(self, text: str) -> Json:
        return blocks.render(Document(text), self._config.slack.command)

    async def answer(self, text: str, origin: Origin, visibility: Visibility = Visibility.PRIVATE) -> SlackMessage:
        started = time.perf_counter()
        text = text.removeprefix(self._config.slack.command)
        words, pasted = split_off_pasted(text)
        verb = "unknown"
        try:
            if pasted or origin.files:
                response = await self._about_a_file(words, pasted, origin)
            else:
                response = await self._about_words(text, origin, visibility)
            verb = response.reply.query.verb if response.reply else verb
            return response
        except Exception as error:
            may_quote_a_file = pasted or origin.files
            log.error("Answering failed (%s)", type(error).__name__, exc_info=not may_quote_a_file)
            apology = tr("Something went wrong on my side ({error}). It is in my log.", error=type(error).__name__)
            return self._refusal(InputError(apology))
        finally:
            self._answered(verb, time.perf_counter() - started)

    async def laid_out(self, reply: Reply, surface: Surface, *notes: Text) -> Json:
        return await self._dispatcher.off_the_loop(
            reply.query, lambda: blocks.message(reply, surface, self._config.slack.command, notes)
        )

    async def _about_a_file(self, words: str, pasted: JobFile | None, origin: Origin) -> SlackMessage:
        """It may hold secrets, so the answer is private, and so is any error."""
        try:
            query = parse(question_beside_a_file(words))
            file = pasted or await download(self._slack, origin.files[0])
            async with self._turns.take(origin.member):
                query = await self._dispatcher.off_the_loop(query, lambda: with_file(query, file, self._config))
            return await self._ask(query, origin, _private(origin, Visibility.PRIVATE))
        except InputError as error:
            return self._refusal(InputError(str(error), ["help free"]))

    async def _about_words(self, text: str, origin: Origin, visibility: Visibility) -> SlackMessage:
        """The asker may see a cluster that the others here may not. Then both the answer and any error are private."""
        has_no_card = visibility is Visibility.PUBLIC_IF_A_CARD and not _posts_a_card(text)
        if visibility in (Visibility.PRIVATE, Visibility.HOME) or has_no_card:
            return await self._privately(text, origin, visibility)
        audience = _Audience("public", has_others=not await is_alone_with_bot(self._slack, origin))
        try:
            response = await self._understand_and_ask(text, origin, visibility, audience)
            if response and (visibility is Visibility.IN_ITS_PUBLIC_PLACE or self.posts.spend(origin.member)):
                return response
        except InputError as error:
            as_themselves = await self._people.asker(origin.member, origin.channel)
            as_everyone_here = await self._people.asker(origin.member, origin.channel, audience.has_others)
            sees_no_more = as_themselves.clusters == as_everyone_here.clusters
            if visibility is Visibility.PUBLIC_ERRORS_TOO and sees_no_more and self.posts.spend(origin.member):
                with speaking(self._language(origin, audience)):
                    return self._refusal(error, public=True)
        return await self._privately(text, origin, visibility)

    async def _privately(self, text: str, origin: Origin, visibility: Visibility) -> SlackMessage:
        try:
            response = await self._understand_and_ask(text, origin, visibility, _private(origin, visibility))
        except InputError as error:
            return self._refusal(error)
        assert response, "every question has a private answer"
        return response

    async def _understand_and_ask(
        self, text: str, origin: Origin, visibility: Visibility, audience: _Audience
    ) -> SlackMessage | None:
        """None if the question is not for this audience. The grammar goes first, so a command keeps its meaning."""
        with speaking(self._language(origin, audience)):
            try:
                query = parse(text)
                return await self._ask(query, origin, audience) if _suits(query, visibility, audience) else None
            except InputError as error:
                grammar_error = error
            asker = await self._people.asker(origin.member, origin.channel, audience.has_others)
            context = await self._dispatcher.names_known_to(asker)
            earlier = await self.earlier.above(origin, audience.has_others)
            async with self._turns.take(origin.member):
                guessing = partial(interpret, text, grammar_error, context, earlier)
                guess = await self._dispatcher.off_the_loop(Query(), guessing)
            try:
                return await self._ask(guess, origin, audience) if _suits(guess, visibility, audience) else None
            except InputError as guess_error:
                raise await self._dispatcher.off_the_loop(
                    Query(), partial(with_help, guess_error, guess, context)
                ) from None

    async def _ask(self, query: Query, origin: Origin, audience: _Audience) -> SlackMessage:
        dispatcher = self._dispatcher
        channel = dispatcher.channel_behind(query, origin.member) or origin.channel
        asker = await self._people.asker(origin.member, channel, audience.has_others)
        readings = await dispatcher.read(query, asker)
        async with self._turns.take(origin.member):
            reply = await dispatcher.answer(query, asker, readings)
            message = await self.laid_out(reply, audience.surface)
        self.earlier.remember_asked(query, origin, audience.has_others)
        return SlackMessage(message, reply, audience.surface == "public")

    def _language(self, origin: Origin, audience: _Audience) -> str:
        return self._config.language if audience.has_others else origin.language

    def _refusal(self, error: InputError, public: bool = False) -> SlackMessage:
        buttons = [Action(tr("Help"), it) if it == "help" else command_button(it) for it in error.commands or ["help"]]
        message = blocks.render(Document(str(error), actions=buttons), self._config.slack.command)
        return SlackMessage(message, public=public)


def _suits(query: Query, visibility: Visibility, audience: _Audience) -> bool:
    # Nobody posts a guess in their name.
    is_unasked_for = visibility is Visibility.PUBLIC_IF_A_CARD and query.is_a_guess
    return audience.surface != "public" or not (questions()[query.verb].personal or is_unasked_for)


def _posts_a_card(text: str) -> bool:
    verb = question_named_in(text)
    return verb is not None and questions()[verb].kind == "card"


def _private(origin: Origin, visibility: Visibility) -> _Audience:
    if visibility is Visibility.HOME:
        return _Audience("home")
    return _Audience("direct" if origin.is_direct and not origin.response_url else "private")
