"""From a person's words to a message: work out the answer, then say it in the right place."""

import asyncio
import logging
import time
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from bot.answers.document import Answer
from bot.commands import Command, parse
from bot.desk import VERBS, Desk, Reply
from bot.errors import InputError
from bot.notices.delivery import NotSent, Unclear
from bot.people import People
from handlers.slack import blocks
from handlers.slack.api import Refused, SlackApi
from handlers.slack.blocks import Json, Surface
from handlers.slack.turns import Allowance, Turns

log = logging.getLogger(__name__)

_POSTS_PER_MINUTE = 20  # for one person; beyond that, their answers come privately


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


class Result(NamedTuple):
    message: Json
    reply: Reply | None = None  # None after an error
    public: bool = False


class Conversation:
    def __init__(self, desk: Desk, people: People, slack: SlackApi, answered: Callable[[str, float], None]) -> None:
        self._desk, self._people, self._slack, self._answered = desk, people, slack, answered
        self._settings = desk.config.slack
        self._turns, self._posts = Turns(), Allowance(_POSTS_PER_MINUTE)
        self._drawing = asyncio.Lock()  # matplotlib is not thread-safe
        self.tasks: set[asyncio.Task[Any]] = set()

    def spawn(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        task = asyncio.create_task(work)
        self.tasks.add(task)
        task.add_done_callback(self._finished)
        return task

    def plain(self, text: str) -> Json:
        return blocks.render(Answer(text), self._settings.command)

    async def slash(self, text: str, origin: Origin) -> Json | None:
        """The private reply, if there is to be one."""
        result = await self._answer(text, origin, public=lambda command: command.verb == "node")
        if result.public and result.reply:
            return await self._publish(result, origin)
        self._send_chart_privately(result, origin)
        return result.message

    async def in_public(self, text: str, origin: Origin, under: str | None = None, errors_too: bool = False) -> None:
        """In the origin's thread, a new one `under` a message, or the channel; unless it is personal."""
        result = await self._answer(text, origin, public=lambda _: True)
        goes_public = result.public and (result.reply is not None or errors_too)
        place = replace(origin, thread=origin.thread or under)
        if private := await self._publish(result, place) if goes_public else result.message:
            await self.whisper(private, origin)

    async def in_private(self, text: str, origin: Origin) -> None:
        result = await self._answer(text, origin)
        await self.whisper(result.message, origin)
        self._send_chart_privately(result, origin)

    async def in_place(self, text: str, origin: Origin, public: bool) -> None:
        """Replace the clicked message. An error must not wipe it out."""
        result = await self._answer(text, origin, public=lambda _: public, posts=False)
        if result.reply and (result.public == public or origin.is_direct) and origin.response_url:
            await self._slack.respond(origin.response_url, result.message | {"replace_original": True})
        else:
            await self.whisper(result.message, origin)

    async def at_home(self, text: str, origin: Origin) -> None:
        """The tab has no room for answers, so they come as direct messages; changes show on the tab."""
        if text != "home":
            result = await self._answer(text, origin)
            if not (result.reply and VERBS[result.reply.command.verb].acts):
                await self.whisper(result.message, origin)
        view = {"type": "home", "blocks": (await self._answer("home", origin, home=True)).message["blocks"]}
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
        self,
        text: str,
        origin: Origin,
        public: Callable[[Command], bool] = lambda _: False,
        posts: bool = True,
        home: bool = False,
    ) -> Result:
        started, verb, public_error = time.perf_counter(), "unknown", None
        try:
            command = parse(text.removeprefix(self._settings.command))
            verb = command.verb
            if public(command) and not VERBS[verb].personal and (not posts or self._posts.spend(origin.member)):
                try:
                    return await self._ask(command, origin, "public")
                except InputError as error:
                    public_error = str(error)  # the asker may still see a cluster that the channel may not
            return await self._ask(command, origin, "home" if home else "private")
        except InputError as error:
            # An error may name what only the asker may see.
            return Result(self.plain(str(error)), public=verb == "unknown" or str(error) == public_error)
        except Exception as error:
            log.exception("Answering %s failed", verb)
            return Result(self.plain(f"Something went wrong on my side ({type(error).__name__}). It is in my log."))
        finally:
            self._answered(verb, time.perf_counter() - started)

    async def _ask(self, command: Command, origin: Origin, surface: Surface) -> Result:
        public = surface == "public"
        asker = await self._people.asker(origin.member, origin.channel, public and not origin.is_direct)
        readings = await self._desk.read(command, asker)
        async with self._turns.take(origin.member):
            reply = self._desk.reply(command, asker, readings)
            # Share in a direct message would share with nobody.
            surface = "public" if surface == "private" and origin.is_direct and not origin.response_url else surface
            return Result(blocks.message(reply, surface, self._settings.command), reply, public)

    async def _publish(self, result: Result, origin: Origin) -> Json | None:
        """Post it. If that fails, return the whole answer to give privately instead."""
        slack, channel, thread, reply = self._slack, origin.channel or "", origin.thread, result.reply
        if reply and reply.failed and origin.thread is None:
            return result.message
        try:
            if reply and reply.command.verb == "node" and thread is None:
                card = blocks.message(reply, "card", self._settings.command, "Details are in the thread.")
                thread = await slack.say(channel, card)
            ts = await slack.say(channel, result.message, thread)
        except (NotSent, Unclear) as error:
            log.info("Can't post in %s: %s", channel, error)
            absent = isinstance(error, Refused) and error.code in ("not_in_channel", "channel_not_found")
            hint = "I can't post here, so only you see this. Invite me to this channel with /invite."
            if not reply:
                return result.message
            return blocks.message(
                reply, "private", self._settings.command, hint if absent else f"I couldn't post this ({error})."
            )
        if reply and reply.answer.chart:
            self.spawn(self._send_chart(reply.answer.chart, Origin(origin.member, channel, thread or ts)))
        return None

    def _send_chart_privately(self, result: Result, origin: Origin) -> None:
        """A private message can't carry a file, so the chart comes as a direct message."""
        if result.reply and result.reply.answer.chart and self._posts.spend(origin.member):
            self.spawn(self._send_chart(result.reply.answer.chart, Origin(origin.member)))

    async def _send_chart(self, draw: Callable[[], bytes], to: Origin) -> None:
        async with self._drawing:
            png = await asyncio.to_thread(draw)
        await self._slack.upload(to.channel or await self._slack.channel_of(to.member), png, to.thread)

    def _finished(self, task: asyncio.Task[Any]) -> None:
        self.tasks.discard(task)
        if error := None if task.cancelled() else task.exception():
            expected = isinstance(error, NotSent | Unclear)
            log.warning("A reply did not reach Slack: %s", error, exc_info=None if expected else error)
