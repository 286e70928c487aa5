"""From a person's words to a message, in the language and with the rights of whoever will read it."""

import logging
import time
from collections.abc import Callable
from dataclasses import replace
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
from handlers.slack.blocks import Surface
from handlers.slack.earlier import EarlierQuestions
from handlers.slack.elements import Json
from handlers.slack.replies import Origin, is_alone_with_bot
from handlers.slack.turns import Allowance, Turns

log = logging.getLogger(__name__)

_POSTS_PER_MINUTE = 20  # for one person; beyond that, their answers come privately


class Visibility(Enum):
    """Who is meant to see an answer. A personal one is always private, and so is an error, unless it says otherwise."""

    PRIVATE = auto()
    HOME = auto()  # private, and laid out for the Home tab
    PUBLIC_IF_A_CARD = auto()  # a slash command
    PUBLIC = auto()  # Share, or a button on a public message
    PUBLIC_ERRORS_TOO = auto()  # a mention
    IN_ITS_PUBLIC_PLACE = auto()  # Next or Refresh on a public message, which makes no new post


class SlackMessage(NamedTuple):
    message: Json
    reply: Reply | None = None  # None after an error
    public: bool = False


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
        except InputError as error:
            return self._refusal(error)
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
        """A job's file may hold secrets, so the answer is private, and so is any error."""
        try:
            query = parse(question_beside_a_file(words))
            file = pasted or await download(self._slack, origin.files[0])
            async with self._turns.take(origin.member):
                query = await self._dispatcher.off_the_loop(query, lambda: with_file(query, file, self._config))
            return await self._ask(query, origin, Visibility.PRIVATE)
        except InputError as error:
            raise InputError(str(error), ["help free"]) from None

    async def _about_words(self, text: str, origin: Origin, visibility: Visibility) -> SlackMessage:
        if _surface(origin, visibility) == "public":
            if response := await self._for_everyone_here(text, origin, visibility):
                return response
            visibility = Visibility.PRIVATE
        response = await self._understand_and_ask(text, origin, visibility)
        assert response, "every question has a private answer"
        return response

    async def _for_everyone_here(self, text: str, origin: Origin, visibility: Visibility) -> SlackMessage | None:
        """The answer or the error to post, or None if only the asker is to get it."""
        if visibility is Visibility.PUBLIC_IF_A_CARD and not _posts_a_card(text):
            return None
        if not await is_alone_with_bot(self._slack, origin):
            origin = replace(origin, has_onlookers=True, language=self._config.language)
        try:
            response = await self._understand_and_ask(text, origin, visibility)
        except InputError as error:
            # The asker may see a cluster that the others here may not, and would get an answer in private.
            if visibility is not Visibility.PUBLIC_ERRORS_TOO or await self._sees_more_than_onlookers(origin):
                return None
            with speaking(origin.language):
                response = self._refusal(error, public=True)
        if response and (visibility is Visibility.IN_ITS_PUBLIC_PLACE or self.posts.spend(origin.member)):
            return response
        return None

    async def _sees_more_than_onlookers(self, origin: Origin) -> bool:
        alone = await self._people.asker(origin.member, origin.channel)
        here = await self._people.asker(origin.member, origin.channel, origin.has_onlookers)
        return alone.clusters != here.clusters

    async def _understand_and_ask(self, text: str, origin: Origin, visibility: Visibility) -> SlackMessage | None:
        """None if the answer may not be that visible. The grammar goes first, so a command keeps its meaning."""
        off_the_loop = partial(self._dispatcher.off_the_loop, Query())
        with speaking(origin.language):
            try:
                query = parse(text)
                return await self._ask(query, origin, visibility) if _suits(query, visibility) else None
            except InputError as error:
                grammar_error = error
            asker = await self._people.asker(origin.member, origin.channel, origin.has_onlookers)
            context = await self._dispatcher.names_known_to(asker)
            earlier = await self.earlier.above(origin)
            async with self._turns.take(origin.member):
                guess = await off_the_loop(partial(interpret, text, grammar_error, context, earlier))
            try:
                return await self._ask(guess, origin, visibility) if _suits(guess, visibility) else None
            except InputError as guess_error:
                raise await off_the_loop(partial(with_help, guess_error, guess, context)) from None

    async def _ask(self, query: Query, origin: Origin, visibility: Visibility) -> SlackMessage:
        dispatcher, surface = self._dispatcher, _surface(origin, visibility)
        channel = dispatcher.channel_behind(query, origin.member) or origin.channel
        asker = await self._people.asker(origin.member, channel, origin.has_onlookers)
        readings = await dispatcher.read(query, asker)
        async with self._turns.take(origin.member):
            reply = await dispatcher.answer(query, asker, readings)
            message = await self.laid_out(reply, surface)
        self.earlier.remember_asked(query, origin)
        return SlackMessage(message, reply, public=surface == "public")

    def _refusal(self, error: InputError, public: bool = False) -> SlackMessage:
        buttons = [Action(tr("Help"), it) if it == "help" else command_button(it) for it in error.commands or ["help"]]
        message = blocks.render(Document(str(error), actions=buttons), self._config.slack.command)
        return SlackMessage(message, public=public)


def _suits(query: Query, visibility: Visibility) -> bool:
    if visibility in (Visibility.PRIVATE, Visibility.HOME):
        return True
    # Nobody posts a guess in their name.
    is_unasked_for = visibility is Visibility.PUBLIC_IF_A_CARD and query.is_a_guess
    return not questions()[query.verb].personal and not is_unasked_for


def _posts_a_card(text: str) -> bool:
    verb = question_named_in(text)
    return verb is not None and questions()[verb].kind == "card"


def _surface(origin: Origin, visibility: Visibility) -> Surface:
    if visibility is Visibility.PRIVATE:
        return "direct" if origin.is_with_the_bot else "private"
    return "home" if visibility is Visibility.HOME else "public"
