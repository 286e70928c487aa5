"""From a person's words to a message, in the language and with the rights of whoever will read it."""

import asyncio
import logging
import time
from collections.abc import Callable, Hashable
from dataclasses import replace
from enum import Enum, auto
from functools import partial
from typing import NamedTuple, TypeVar

from bot.errors import InputError
from bot.languages import speaking, tr
from bot.questions.context import Context
from bot.questions.dispatcher import Dispatcher
from bot.questions.interpreting import interpret, with_help
from bot.questions.lanes import Busy, Turns, step_aside
from bot.questions.parsing.grammar import MAX_LENGTH, parse, question_named_in
from bot.questions.parsing.job_file import JobFile, split_off_pasted, with_file
from bot.questions.parsing.own_words.asked_in import language_of
from bot.questions.parsing.own_words.beside_a_file import question_beside_a_file
from bot.questions.parsing.own_words.follow_ups import follow_up, may_be_a_follow_up
from bot.questions.people import People
from bot.questions.query import Query
from bot.questions.registry import questions
from bot.questions.reply import Reply
from bot.wording.document import Action, Document, Text, command_button, spans
from handlers.slack import blocks
from handlers.slack.api import SlackApi
from handlers.slack.attachments import download
from handlers.slack.blocks import Surface
from handlers.slack.button_language import with_language
from handlers.slack.earlier import EarlierQuestions
from handlers.slack.elements import Json
from handlers.slack.rate_limit import RateLimit
from handlers.slack.replies import Origin, is_alone_with_bot

log = logging.getLogger(__name__)

_POSTS_PER_MINUTE = 20  # for one person; beyond that, their answers come privately

T = TypeVar("T")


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
        self.posts = RateLimit(_POSTS_PER_MINUTE)
        self.earlier = earlier
        self._dispatcher = dispatcher
        self._config = dispatcher.config
        self._people = people
        self._slack = slack
        self._answered = answered
        self._turns = Turns()
        self._being_laid_out: dict[Hashable, asyncio.Task[Json]] = {}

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
            return self._refusal(error, origin)
        except Busy as error:
            return self._refusal(InputError(str(error)), origin)
        except Exception as error:
            may_quote_a_file = pasted or origin.files
            log.error("Answering failed (%s)", type(error).__name__, exc_info=not may_quote_a_file)
            apology = tr("Something went wrong on my side ({error}). It is in my log.", error=type(error).__name__)
            return self._refusal(InputError(apology), origin)
        finally:
            self._answered(verb, time.perf_counter() - started)

    async def laid_out(self, reply: Reply, surface: Surface, *notes: Text, asked_in: str | None = None) -> Json:
        """Those who ask the same at the same moment get the same message, so don't change it.

        Its buttons keep to the language `asked_in`. Those of a post keep to the post's own, whoever clicks.
        """
        if surface in ("public", "card", "drill-down") and reply.language != self._config.language:
            asked_in = reply.language

        async def lay_out() -> Json:
            slash = self._config.slack.command
            return await self._dispatcher.lanes.run(
                lambda: with_language(blocks.message(reply, surface, slash, notes), asked_in)
            )

        key = reply, surface, asked_in, *[tuple(spans(note)) for note in notes]
        if key not in self._being_laid_out:
            self._being_laid_out[key] = asyncio.create_task(lay_out())
            self._being_laid_out[key].add_done_callback(lambda _: self._being_laid_out.pop(key))
            return await asyncio.shield(self._being_laid_out[key])
        step_aside()  # this asker only waits, so their next question may start
        try:
            return await asyncio.shield(self._being_laid_out[key])
        except Busy:  # which may be about the first asker's own share of the slow line
            return await lay_out()

    async def _about_a_file(self, words: str, pasted: JobFile | None, origin: Origin) -> SlackMessage:
        """A job's file may hold secrets, so the answer is private, and so is any error."""
        context = await self._names_known_at(origin)
        origin = await self._in_the_language_of(words, origin, context)
        with speaking(origin.language):
            try:
                asked, notes = await self._in_turn(origin, partial(question_beside_a_file, words, context))
                file = pasted or await download(self._slack, origin.files[0])
                query = await self._in_turn(origin, partial(with_file, asked, file, self._config))
                return await self._ask(query, origin, Visibility.PRIVATE, *(f"⚠️ {note}" for note in notes))
            except InputError as error:
                return self._refusal(InputError(str(error), ["help free"]), origin)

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
            origin = replace(origin, has_onlookers=True, language=origin.asked_in or self._config.language)
        response = await self._understand_and_ask(text, origin, visibility)
        if response and response.reply is None:
            # The asker may see a cluster that the others here may not, and would get an answer in private.
            if visibility is not Visibility.PUBLIC_ERRORS_TOO or await self._sees_more_than_onlookers(origin):
                return None
            response = response._replace(public=True)
        if response and (visibility is Visibility.IN_ITS_PUBLIC_PLACE or self.posts.spend(origin.member)):
            return response
        return None

    async def _sees_more_than_onlookers(self, origin: Origin) -> bool:
        alone = await self._people.asker(origin.member, origin.channel)
        here = await self._people.asker(origin.member, origin.channel, origin.has_onlookers)
        return alone.clusters != here.clusters

    async def _understand_and_ask(self, text: str, origin: Origin, visibility: Visibility) -> SlackMessage | None:
        """None if the answer may not be that visible. The grammar goes first, so a command keeps its meaning."""
        with speaking(origin.language):
            refusal = None
            if origin.is_a_click or not may_be_a_follow_up(text):
                try:
                    query = parse(text)
                    return await self._ask(query, origin, visibility) if _suits(query, visibility) else None
                except InputError as error:
                    refusal = error
            try:
                return await self._about_own_words(text, refusal, origin, visibility)
            except InputError as error:
                return self._refusal(error, origin)

    async def _about_own_words(
        self, text: str, refusal: InputError | None, origin: Origin, visibility: Visibility
    ) -> SlackMessage | None:
        context = await self._names_known_at(origin)
        as_asked = await self._in_the_language_of(text, origin, context)
        if as_asked.language != origin.language:  # start again, since the grammar's refusal is in the other language
            return await self._understand_and_ask(text, as_asked, visibility)
        may_follow = not origin.is_a_click and len(text) <= MAX_LENGTH
        earlier = await self.earlier.above(origin) if may_follow else None
        if may_follow and origin.has_onlookers and await self._follows_a_private_question(text, origin):
            return None
        guess = await self._in_turn(origin, partial(interpret, text, refusal, context, earlier))
        try:
            return await self._ask(guess, origin, visibility) if _suits(guess, visibility) else None
        except InputError as error:
            raise await self._in_turn(origin, partial(with_help, error, guess, context)) from None

    async def _follows_a_private_question(self, text: str, origin: Origin) -> bool:
        hidden = self.earlier.hidden_from_onlookers(origin)
        if hidden is None:
            return False
        context = await self._names_known_at(replace(origin, has_onlookers=False))  # it may name what only they see
        try:
            return await self._in_turn(origin, partial(follow_up, text, hidden, context)) is not None
        except InputError:  # which may quote that question
            return True

    async def _names_known_at(self, origin: Origin) -> Context:
        asker = await self._people.asker(origin.member, origin.channel, origin.has_onlookers)
        return await self._dispatcher.names_known_to(asker)

    async def _in_the_language_of(self, text: str, origin: Origin, context: Context) -> Origin:
        if origin.asked_in or origin.is_a_click:
            return origin
        asked_in = await self._in_turn(origin, partial(language_of, text, context))
        if asked_in is None:
            return origin
        language = asked_in if origin.has_onlookers else await self._people.language_of(origin.member, asked_in)
        return origin if language == origin.language else replace(origin, language=language, asked_in=asked_in)

    async def _in_turn(self, origin: Origin, work: Callable[[], T]) -> T:
        async with self._turns.take(origin.member):
            return await self._dispatcher.off_the_loop(Query(), work)

    async def _ask(self, query: Query, origin: Origin, visibility: Visibility, *notes: Text) -> SlackMessage:
        dispatcher, surface = self._dispatcher, _surface(origin, visibility)
        channel = dispatcher.channel_behind(query, origin.member) or origin.channel
        asker = await self._people.asker(origin.member, channel, origin.has_onlookers)
        # The readings are taken only in its turn, or each question in line would keep a snapshot alive.
        await dispatcher.read(query, asker)
        async with self._turns.take(origin.member):
            reply = await dispatcher.answer(query, asker, dispatcher.readings_at_hand(query, asker))
            message = await self.laid_out(reply, surface, *notes, asked_in=origin.asked_in)
        self.earlier.remember_asked(query, origin)
        return SlackMessage(message, reply, public=surface == "public")

    def _refusal(self, error: InputError, origin: Origin) -> SlackMessage:
        buttons = [Action(tr("Help"), it) if it == "help" else command_button(it) for it in error.commands or ["help"]]
        message = blocks.render(Document(str(error), actions=buttons), self._config.slack.command)
        return SlackMessage(with_language(message, origin.asked_in))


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
