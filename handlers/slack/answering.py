"""From a person's words to a message, in the language and with the rights of whoever will read it."""

import logging
import time
from collections.abc import Callable
from typing import Literal, NamedTuple

from bot.errors import InputError
from bot.languages import speaking, tr
from bot.questions.dispatcher import Dispatcher
from bot.questions.grammar import parse, question_named_in
from bot.questions.interpreting import interpret, with_help
from bot.questions.job_file import JobFile, question_beside_a_file, split_off_pasted, with_file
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

Wish = Literal["private", "public", "public if it has a card", "in its public place", "home"]


class SlackMessage(NamedTuple):
    message: Json
    reply: Reply | None = None  # None after an error
    public: bool = False


class _Audience(NamedTuple):
    surface: Surface
    has_others: bool = False  # besides the asker


class Answerer:
    def __init__(
        self, dispatcher: Dispatcher, people: People, slack: SlackApi, answered: Callable[[str, float], None]
    ) -> None:
        self.posts = Allowance(_POSTS_PER_MINUTE)
        self.earlier = EarlierQuestions(slack)
        self._dispatcher = dispatcher
        self._config = dispatcher.config
        self._people = people
        self._slack = slack
        self._answered = answered
        self._turns = Turns()

    def plain(self, text: str) -> Json:
        return blocks.render(Document(text), self._config.slack.command)

    async def answer(self, text: str, origin: Origin, wish: Wish = "private") -> SlackMessage:
        started = time.perf_counter()
        text = text.removeprefix(self._config.slack.command)
        words, pasted = split_off_pasted(text)
        verb = "unknown"
        try:
            if pasted or origin.files:
                response = await self._about_a_file(words, pasted, origin)
            else:
                response = await self._about_words(text, origin, wish)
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
            return await self._ask(query, origin, _private(origin, "private"))
        except InputError as error:
            return self._refusal(InputError(str(error), ["help free"]))

    async def _about_words(self, text: str, origin: Origin, wish: Wish) -> SlackMessage:
        """The asker may see a cluster that the others here may not. Then both the answer and any error are private."""
        if wish in ("private", "home") or (wish == "public if it has a card" and not _posts_a_card(text)):
            return await self._privately(text, origin, wish)
        audience = _Audience("public", has_others=not await is_alone_with_bot(self._slack, origin))
        try:
            return await self._understand_and_ask(text, origin, wish, audience)
        except _NotForEveryone:
            return await self._privately(text, origin, wish)
        except InputError as error:
            as_themselves = await self._people.asker(origin.member, origin.channel)
            as_everyone_here = await self._people.asker(origin.member, origin.channel, audience.has_others)
            if wish != "public if it has a card" and as_themselves.clusters == as_everyone_here.clusters:
                with speaking(self._language(origin, audience)):
                    return self._refusal(error, public=True)
        return await self._privately(text, origin, wish)

    async def _privately(self, text: str, origin: Origin, wish: Wish) -> SlackMessage:
        try:
            return await self._understand_and_ask(text, origin, wish, _private(origin, wish))
        except InputError as error:
            return self._refusal(error)

    async def _understand_and_ask(self, text: str, origin: Origin, wish: Wish, audience: _Audience) -> SlackMessage:
        """The grammar goes first, so that a command always keeps its meaning."""

        async def ask(query: Query) -> SlackMessage:
            if audience.surface == "public" and not self._goes_public(query, wish, origin):
                raise _NotForEveryone
            return await self._ask(query, origin, audience)

        with speaking(self._language(origin, audience)):
            try:
                return await ask(parse(text))
            except InputError as error:
                refusal = error
            asker = await self._people.asker(origin.member, origin.channel, audience.has_others)
            context = await self._dispatcher.names_known_to(asker)
            earlier = await self.earlier.above(origin)
            async with self._turns.take(origin.member):
                query = await self._dispatcher.off_the_loop(Query(), lambda: interpret(text, refusal, context, earlier))
            try:
                return await ask(query)
            except InputError as error:
                refusal = error
            raise await self._dispatcher.off_the_loop(Query(), lambda: with_help(refusal, query, context))

    def _goes_public(self, query: Query, wish: Wish, origin: Origin) -> bool:
        is_unasked_for = wish == "public if it has a card" and query.is_a_guess  # nobody posts a guess in their name
        if questions()[query.verb].personal or is_unasked_for:
            return False
        return wish == "in its public place" or self.posts.spend(origin.member)

    async def _ask(self, query: Query, origin: Origin, audience: _Audience) -> SlackMessage:
        dispatcher = self._dispatcher
        channel = dispatcher.channel_behind(query, origin.member) or origin.channel
        asker = await self._people.asker(origin.member, channel, audience.has_others)
        readings = await dispatcher.read(query, asker)
        async with self._turns.take(origin.member):
            reply = await dispatcher.answer(query, asker, readings)
            message = await self.laid_out(reply, audience.surface)
        self.earlier.remember(query, origin, by_everyone=False)
        return SlackMessage(message, reply, audience.surface == "public")

    def _language(self, origin: Origin, audience: _Audience) -> str:
        return self._config.language if audience.has_others else origin.language

    def _refusal(self, error: InputError, public: bool = False) -> SlackMessage:
        buttons = [Action(tr("Help"), it) if it == "help" else command_button(it) for it in error.commands or ["help"]]
        message = blocks.render(Document(str(error), actions=buttons), self._config.slack.command)
        return SlackMessage(message, public=public)


class _NotForEveryone(Exception):
    """The question turned out to be one that is answered in private."""


def _posts_a_card(text: str) -> bool:
    verb = question_named_in(text)
    return verb is not None and questions()[verb].posts_card


def _private(origin: Origin, wish: Wish) -> _Audience:
    if wish == "home":
        return _Audience("home")
    return _Audience("direct" if origin.is_direct and not origin.response_url else "private")
