"""From a person's words to a message: work out the answer, then say it in the right place."""

import asyncio
import logging
import time
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

from bot.errors import InputError
from bot.notices.delivery import NotSent, Unclear
from bot.questions.dispatcher import Dispatcher
from bot.questions.grammar import parse
from bot.questions.people import People
from bot.questions.query import Query
from bot.questions.question import Question
from bot.questions.registry import questions
from bot.questions.reply import Reply
from bot.wording.document import Document
from handlers.slack import blocks
from handlers.slack.api import Refused, SlackApi
from handlers.slack.blocks import Json, Surface
from handlers.slack.turns import Allowance, Turns

log = logging.getLogger(__name__)

_POSTS_PER_MINUTE = 20  # for one person; beyond that, their answers come privately

Wish = Literal["private", "public", "public if it has a card", "home"]


@dataclass(frozen=True)
class Origin:
    """Where a question came from."""

    member: str
    channel: str | None = None  # None on the Home tab
    thread: str | None = None
    response_url: str | None = None

    @property
    def is_direct(self) -> bool:
        return self.channel is None or self.channel.startswith("D")


class SlackMessage(NamedTuple):
    message: Json
    reply: Reply | None = None  # None after an error
    public: bool = False


class Conversation:
    def __init__(
        self, dispatcher: Dispatcher, people: People, slack: SlackApi, answered: Callable[[str, float], None]
    ) -> None:
        self._dispatcher, self._people, self._slack, self._answered = dispatcher, people, slack, answered
        self._settings = dispatcher.config.slack
        self._turns, self._posts = Turns(), Allowance(_POSTS_PER_MINUTE)
        self._drawing = asyncio.Lock()  # matplotlib is not thread-safe
        self.tasks: set[asyncio.Task[Any]] = set()

    def spawn(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        task = asyncio.create_task(work)
        self.tasks.add(task)
        task.add_done_callback(self._finished)
        return task

    def plain(self, text: str) -> Json:
        return blocks.render(Document(text), self._settings.command)

    async def slash(self, text: str, origin: Origin) -> Json | None:
        """The private reply, if there is to be one."""
        response = await self._answer(text, origin, "public if it has a card")
        if response.public and response.reply:
            return await self._publish(response, origin)
        self._send_chart_privately(response, origin)
        return response.message

    async def in_public(self, text: str, origin: Origin, under: str | None = None, errors_too: bool = False) -> None:
        """In the origin's thread, a new one `under` a message, or the channel; unless it is personal."""
        response = await self._answer(text, origin, "public")
        unsent: Json | None = response.message
        if response.public and (response.reply is not None or errors_too):
            unsent = await self._publish(response, replace(origin, thread=origin.thread or under))
        if unsent:
            await self.whisper(unsent, origin)

    async def in_private(self, text: str, origin: Origin) -> None:
        response = await self._answer(text, origin)
        await self.whisper(response.message, origin)
        self._send_chart_privately(response, origin)

    async def in_place(self, text: str, origin: Origin, public: bool) -> None:
        """Replace the clicked message. An error must not wipe it out."""
        response = await self._answer(text, origin, "public" if public else "private", counts_as_post=False)
        if response.reply and (response.public == public or origin.is_direct) and origin.response_url:
            await self._slack.respond(origin.response_url, response.message | {"replace_original": True})
        else:
            await self.whisper(response.message, origin)

    async def at_home(self, text: str, origin: Origin) -> None:
        """The tab has no room for answers, so they come as direct messages; changes show on the tab."""
        if text != "home":
            response = await self._answer(text, origin)
            if not (response.reply and response.reply.question.slack_only):
                await self.whisper(response.message, origin)
        view = {"type": "home", "blocks": (await self._answer("home", origin, "home")).message["blocks"]}
        await self._slack.call(self._slack.client.views_publish(user_id=origin.member, view=view))

    async def whisper(self, message: Json, origin: Origin) -> None:
        slack = self._slack
        if origin.response_url:
            thread = {"thread_ts": origin.thread} if origin.thread else {}
            await slack.respond(
                origin.response_url, message | thread | {"response_type": "ephemeral", "replace_original": False}
            )
            return
        if origin.channel and not origin.is_direct:
            try:
                only_them = {"channel": origin.channel, "user": origin.member, "thread_ts": origin.thread, **message}
                await slack.call(slack.client.chat_postEphemeral(**only_them))
                return
            except NotSent:
                origin = Origin(origin.member)
        await slack.say(origin.channel or await slack.channel_of(origin.member), message, origin.thread)

    async def _answer(
        self, text: str, origin: Origin, wish: Wish = "private", counts_as_post: bool = True
    ) -> SlackMessage:
        started = time.perf_counter()
        verb = "unknown"
        try:
            query = parse(text.removeprefix(self._settings.command))
            verb = query.verb
            if self._goes_public(questions()[verb], wish, origin, counts_as_post):
                return await self._ask_publicly(query, origin)
            return await self._ask_privately(query, origin, "home" if wish == "home" else "private")
        except InputError as error:  # from the grammar, which knows nothing of any cluster
            return SlackMessage(self.plain(str(error)), public=True)
        except Exception as error:
            log.exception("Answering %s failed", verb)
            return SlackMessage(
                self.plain(f"Something went wrong on my side ({type(error).__name__}). It is in my log.")
            )
        finally:
            self._answered(verb, time.perf_counter() - started)

    def _goes_public(self, question: Question, wish: Wish, origin: Origin, counts_as_post: bool) -> bool:
        is_wished = wish == "public" or (wish == "public if it has a card" and question.posts_card)
        if not is_wished or question.personal:
            return False
        return not counts_as_post or self._posts.spend(origin.member)

    async def _ask_publicly(self, query: Query, origin: Origin) -> SlackMessage:
        """The asker may see a cluster that the channel may not. Then both the answer and any error are private."""
        try:
            return await self._ask(query, origin, "public")
        except InputError as error:
            as_themselves = await self._people.asker(origin.member, origin.channel)
            as_the_channel = await self._people.asker(origin.member, origin.channel, public=not origin.is_direct)
            if as_themselves.clusters == as_the_channel.clusters:
                return SlackMessage(self.plain(str(error)), public=True)
        return await self._ask_privately(query, origin, "private")

    async def _ask_privately(self, query: Query, origin: Origin, surface: Surface) -> SlackMessage:
        try:
            return await self._ask(query, origin, surface)
        except InputError as error:
            return SlackMessage(self.plain(str(error)))

    async def _ask(self, query: Query, origin: Origin, surface: Surface) -> SlackMessage:
        public = surface == "public"
        asker = await self._people.asker(origin.member, origin.channel, public and not origin.is_direct)
        readings = await self._dispatcher.read(query, asker)
        if surface == "private" and origin.is_direct and not origin.response_url:
            surface = "direct"
        async with self._turns.take(origin.member):
            reply = self._dispatcher.reply(query, asker, readings)
            return SlackMessage(blocks.message(reply, surface, self._settings.command), reply, public)

    async def _publish(self, response: SlackMessage, origin: Origin) -> Json | None:
        """Post it. If that fails, return the whole answer to give privately instead."""
        slack, channel, thread, reply = self._slack, origin.channel or "", origin.thread, response.reply
        if reply and reply.failed and origin.thread is None:
            return response.message
        try:
            if reply and reply.question.posts_card and thread is None:
                card = blocks.message(reply, "card", self._settings.command, "Details are in the thread.")
                thread = await slack.say(channel, card)
            ts = await slack.say(channel, response.message, thread)
        except (NotSent, Unclear) as error:
            log.info("Can't post in %s: %s", channel, error)
            absent = isinstance(error, Refused) and error.code in ("not_in_channel", "channel_not_found")
            hint = "I can't post here, so only you see this. Invite me to this channel with /invite."
            if not reply:
                return response.message
            return blocks.message(
                reply, "private", self._settings.command, hint if absent else f"I couldn't post this ({error})."
            )
        if reply and reply.document.chart:
            self.spawn(self._send_chart(reply.document.chart, Origin(origin.member, channel, thread or ts)))
        return None

    def _send_chart_privately(self, response: SlackMessage, origin: Origin) -> None:
        """A private message can't carry a file, so the chart comes as a direct message."""
        if response.reply and response.reply.document.chart and self._posts.spend(origin.member):
            self.spawn(self._send_chart(response.reply.document.chart, Origin(origin.member)))

    async def _send_chart(self, draw: Callable[[], bytes], to: Origin) -> None:
        async with self._drawing:
            png = await asyncio.to_thread(draw)
        await self._slack.upload(to.channel or await self._slack.channel_of(to.member), png, to.thread)

    def _finished(self, task: asyncio.Task[Any]) -> None:
        self.tasks.discard(task)
        if task.cancelled():
            return
        if error := task.exception():
            expected = isinstance(error, NotSent | Unclear)
            log.warning("A reply did not reach Slack: %s", error, exc_info=None if expected else error)
