"""From a person's words to a message: work out the answer, then say it in the right place."""

import asyncio
import logging
import time
from collections.abc import Callable, Coroutine
from dataclasses import replace
from typing import Any, Literal, NamedTuple

from cachetools import TTLCache

from bot.errors import InputError
from bot.languages import tr
from bot.model.units import MINUTE
from bot.notices.delivery import NotSent, Unclear
from bot.questions.dispatcher import Dispatcher
from bot.questions.grammar import parse
from bot.questions.job_file import JobFile, question_beside_a_file, split_off_pasted, with_file
from bot.questions.people import People
from bot.questions.query import Query
from bot.questions.question import Question
from bot.questions.registry import questions
from bot.questions.reply import Reply
from bot.wording.document import Document, Member, Text, Typed, tr_spans
from handlers.slack import blocks, replies
from handlers.slack.api import Refused, SlackApi, error_text
from handlers.slack.attachments import download
from handlers.slack.blocks import Json, Surface
from handlers.slack.replies import Origin, is_alone_with_bot
from handlers.slack.turns import Allowance, Turns

log = logging.getLogger(__name__)

_POSTS_PER_MINUTE = 20  # for one person; beyond that, their answers come privately
_SHARED_ONCE_IN = 2 * MINUTE

Wish = Literal["private", "public", "public if it has a card", "home"]
Credit = Literal["asked", "shared"]


class SlackMessage(NamedTuple):
    message: Json
    reply: Reply | None = None  # None after an error
    public: bool = False


class Conversation:
    def __init__(
        self, dispatcher: Dispatcher, people: People, slack: SlackApi, answered: Callable[[str, float], None]
    ) -> None:
        self._dispatcher = dispatcher
        self._people = people
        self._slack = slack
        self._answered = answered
        self._command = dispatcher.config.slack.command
        self._turns = Turns()
        self._posts = Allowance(_POSTS_PER_MINUTE)
        self._shared: TTLCache[tuple[str, str | None, str], bool] = TTLCache(10_000, _SHARED_ONCE_IN)
        self._drawing = asyncio.Lock()  # matplotlib is not thread-safe
        self.tasks: set[asyncio.Task[Any]] = set()

    def spawn(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        task = asyncio.create_task(work)
        self.tasks.add(task)
        task.add_done_callback(self._finished)
        return task

    def plain(self, text: str) -> Json:
        return blocks.render(Document(text), self._command)

    async def slash(self, text: str, origin: Origin) -> Json | None:
        """The private reply, if there is to be one."""
        response = await self._answer(text, origin, "public if it has a card")
        if response.public and response.reply:
            return await self._publish(response, origin, credit="asked")
        self._send_chart_privately(response, origin)
        return response.message

    async def in_public(self, text: str, origin: Origin, under: str | None = None, errors_too: bool = False) -> None:
        """In the origin's thread, or a new one `under` a message; unless it is personal."""
        response = await self._answer(text, origin, "public")
        unsent: Json | None = response.message
        if response.public and (response.reply is not None or errors_too):
            unsent = await self._publish(response, replace(origin, thread=origin.thread or under))
        if unsent:
            await self.whisper(unsent, origin)

    async def share(self, text: str, origin: Origin) -> None:
        key = (origin.member, origin.channel, text)
        if key in self._shared:
            await self.whisper(self.plain(tr("You have just shared that here.")), origin)
            return
        self._shared[key] = True
        response = await self._answer(text, origin, "public")
        unsent: Json | None = response.message
        if response.public and response.reply:
            unsent = await self._publish(response, origin, credit="shared")
        if unsent:
            self._shared.pop(key, None)
            await self.whisper(unsent, origin)

    async def in_private(self, text: str, origin: Origin) -> None:
        response = await self._answer(text, origin)
        await self.whisper(response.message, origin)
        self._send_chart_privately(response, origin)

    async def in_place(self, text: str, origin: Origin, public: bool) -> None:
        """Replace the clicked message. An error must not wipe it out."""
        response = await self._answer(text, origin, "public" if public else "private", counts_as_post=False)
        suits_its_place = response.public == public or await is_alone_with_bot(self._slack, origin)
        await self.whisper(response.message, origin, replace=response.reply is not None and suits_its_place)

    async def at_home(self, text: str, origin: Origin) -> None:
        """The tab has no room for answers, so they come as direct messages; changes show on the tab."""
        if text != "home":
            response = await self._answer(text, origin)
            if not (response.reply and response.reply.question.slack_only):
                await self.whisper(response.message, origin)
        view = {"type": "home", "blocks": (await self._answer("home", origin, "home")).message["blocks"]}
        await self._slack.call(self._slack.client.views_publish(user_id=origin.member, view=view))

    async def whisper(self, message: Json, origin: Origin, replace: bool = False) -> None:
        await replies.whisper(self._slack, message, origin, replace)

    async def _answer(
        self, text: str, origin: Origin, wish: Wish = "private", counts_as_post: bool = True
    ) -> SlackMessage:
        started = time.perf_counter()
        verb = "unknown"
        words, pasted = split_off_pasted(text.removeprefix(self._command))
        try:
            if pasted or origin.files:
                verb = "free"
                return await self._ask_about_a_file(words, pasted, origin)
            query = parse(text.removeprefix(self._command))
            verb = query.verb
            if self._goes_public(questions()[verb], wish, origin, counts_as_post):
                return await self._ask_publicly(query, origin)
            return await self._ask_privately(query, origin, "home" if wish == "home" else "private")
        except InputError as error:  # from the grammar, which knows nothing of any cluster
            return SlackMessage(self.plain(str(error)), public=True)
        except Exception as error:
            may_quote_a_file = pasted or origin.files
            log.error("Answering %s failed (%s)", verb, type(error).__name__, exc_info=not may_quote_a_file)
            apology = tr("Something went wrong on my side ({error}). It is in my log.", error=type(error).__name__)
            return SlackMessage(self.plain(apology))
        finally:
            self._answered(verb, time.perf_counter() - started)

    async def _ask_about_a_file(self, words: str, pasted: JobFile | None, origin: Origin) -> SlackMessage:
        """It may hold secrets, so the answer is private, and so is any error."""
        config = self._dispatcher.config
        try:
            query = parse(question_beside_a_file(words))
            file = pasted or await download(self._slack, origin.files[0])
            async with self._turns.take(origin.member):
                query = await self._dispatcher.off_the_loop(query, lambda: with_file(query, file, config))
        except InputError as error:
            return SlackMessage(self.plain(str(error)))
        return await self._ask_privately(query, origin, "private")

    def _goes_public(self, question: Question, wish: Wish, origin: Origin, counts_as_post: bool) -> bool:
        is_wished = wish == "public" or (wish == "public if it has a card" and question.posts_card)
        if not is_wished or question.personal:
            return False
        return not counts_as_post or self._posts.spend(origin.member)

    async def _ask_publicly(self, query: Query, origin: Origin) -> SlackMessage:
        """The asker may see a cluster that the others here may not. Then both the answer and any error are private."""
        others_read_it = not await is_alone_with_bot(self._slack, origin)
        try:
            return await self._ask(query, origin, "public", others_read_it)
        except InputError as error:
            as_themselves = await self._people.asker(origin.member, origin.channel)
            as_everyone_here = await self._people.asker(origin.member, origin.channel, others_read_it)
            if as_themselves.clusters == as_everyone_here.clusters:
                return SlackMessage(self.plain(str(error)), public=True)
        return await self._ask_privately(query, origin, "private")

    async def _ask_privately(self, query: Query, origin: Origin, surface: Surface) -> SlackMessage:
        if surface == "private" and origin.is_direct and not origin.response_url:
            surface = "direct"
        try:
            return await self._ask(query, origin, surface, others_read_it=False)
        except InputError as error:
            return SlackMessage(self.plain(str(error)))

    async def _ask(self, query: Query, origin: Origin, surface: Surface, others_read_it: bool) -> SlackMessage:
        dispatcher = self._dispatcher
        channel = dispatcher.channel_behind(query, origin.member) or origin.channel
        asker = await self._people.asker(origin.member, channel, others_read_it)
        readings = await dispatcher.read(query, asker)
        async with self._turns.take(origin.member):
            reply = await dispatcher.answer(query, asker, readings)
            return SlackMessage(await self._laid_out(reply, surface), reply, surface == "public")

    async def _laid_out(self, reply: Reply, surface: Surface, *notes: Text) -> Json:
        return await self._dispatcher.off_the_loop(
            reply.query, lambda: blocks.message(reply, surface, self._command, notes)
        )

    async def _publish(self, response: SlackMessage, origin: Origin, credit: Credit | None = None) -> Json | None:
        """Post it. If that fails, return the whole answer to give privately instead.

        `credit` is for a post that nothing else in the channel explains.
        """
        reply, message = response.reply, response.message
        if reply is None:
            return None if await self._post_error(message, origin) else message
        if reply.failed and origin.thread is None:
            return message
        by_whom = _by_whom(credit, origin.member, reply.query) if credit else ""
        whole = await self._laid_out(reply, "public", by_whom) if credit else message
        try:
            if reply.question.posts_card and origin.thread is None:
                card = await self._laid_out(reply, "card", by_whom, tr("Details are in the thread."))
                thread = await self._slack.say(origin.channel or "", card)
                await self._slack.say(origin.channel or "", message, thread)
            else:
                ts = await self._slack.say(origin.channel or "", whole, origin.thread)
                thread = origin.thread or ts
        except (NotSent, Unclear) as error:
            log.info("Can't post in %s: %s", origin.channel, error)
            is_absent = isinstance(error, Refused) and error.code in ("not_in_channel", "channel_not_found")
            # Nobody can invite the bot to a conversation between people, and Share is a wish to be seen.
            if is_absent and (origin.is_direct or credit == "shared") and await self._post_as_a_guest(whole, origin):
                return None
            return await self._laid_out(reply, "private", _why_not_posted(error, is_absent and not origin.is_direct))
        if reply.document.chart:
            self.spawn(self._send_chart(reply.document.chart, origin, Origin(origin.member, origin.channel, thread)))
        return None

    async def _post_error(self, message: Json, origin: Origin) -> bool:
        try:
            await self._slack.say(origin.channel or "", message, origin.thread)
        except (NotSent, Unclear):
            return False
        return True

    async def _post_as_a_guest(self, message: Json, origin: Origin) -> bool:
        """A response URL needs no membership, but gives us no thread."""
        if not origin.response_url:
            return False
        try:
            await self._slack.respond(
                origin.response_url, message | {"response_type": "in_channel", "replace_original": False}
            )
        except (NotSent, Unclear):
            return False
        return True

    def _send_chart_privately(self, response: SlackMessage, origin: Origin) -> None:
        """A private message can't carry a file, so the chart comes as a direct message."""
        if response.reply and response.reply.document.chart and self._posts.spend(origin.member):
            self.spawn(self._send_chart(response.reply.document.chart, origin, Origin(origin.member)))

    async def _send_chart(self, draw: Callable[[], bytes], origin: Origin, to: Origin) -> None:
        async with self._drawing:
            png = await asyncio.to_thread(draw)
        try:
            await self._slack.upload(to.channel or await self._slack.channel_of(to.member), png, to.thread)
        except (NotSent, Unclear) as error:
            apology = tr("I couldn't send the chart ({reason}).", reason=error_text(error))
            await self.whisper(self.plain(apology), origin)

    def _finished(self, task: asyncio.Task[Any]) -> None:
        self.tasks.discard(task)
        if task.cancelled():
            return
        if error := task.exception():
            expected = isinstance(error, NotSent | Unclear)
            log.warning("A reply did not reach Slack: %s", error, exc_info=None if expected else error)


def _by_whom(credit: Credit, member: str, query: Query) -> Text:
    person, question = Member(member), Typed(str(query))
    if credit == "shared":
        return tr_spans("Shared by {person}: {question}", person=person, question=question)
    return tr_spans("Asked by {person}: {question}", person=person, question=question)


def _why_not_posted(error: Exception, can_be_invited: bool) -> str:
    if can_be_invited:
        return tr("I can't post here, so only you see this. Invite me to this channel with /invite.")
    code = error.code if isinstance(error, Refused) else error
    return tr("I couldn't post this ({reason}), so only you see it.", reason=code)
