"""Say each answer in the right place: in the channel, in a thread, in place of another, or in private."""

import asyncio
import logging
from collections.abc import Coroutine
from dataclasses import replace
from typing import Any, Literal

from cachetools import TTLCache

from bot.languages import speaking, tr
from bot.model.units import MINUTE
from bot.notices.delivery import NotSent, Unclear
from bot.questions.query import Query
from bot.wording.document import Chart, Mention, Text, Typed, tr_spans
from handlers.slack import blocks, replies
from handlers.slack.answering import Answerer, SlackMessage, Visibility
from handlers.slack.api import Refused, SlackApi, error_text
from handlers.slack.blocks import Json
from handlers.slack.replies import Origin, is_alone_with_bot

log = logging.getLogger(__name__)

_SHARED_ONCE_IN = 2 * MINUTE

Credit = Literal["asked", "shared"]


class Conversation:
    def __init__(self, answerer: Answerer, slack: SlackApi) -> None:
        self._answerer = answerer
        self._slack = slack
        self._shared: TTLCache[tuple[str, str | None, str], bool] = TTLCache(10_000, _SHARED_ONCE_IN)
        self._drawing = asyncio.Lock()  # so that those who wait their turn take no thread
        self.tasks: set[asyncio.Task[Any]] = set()

    def spawn(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        task = asyncio.create_task(work)
        self.tasks.add(task)
        task.add_done_callback(self._finished)
        return task

    def plain(self, text: str) -> Json:
        return self._answerer.plain(text)

    async def slash(self, text: str, origin: Origin) -> Json | None:
        """The private reply, if there is to be one."""
        response = await self._answerer.answer(text, origin, Visibility.PUBLIC_IF_A_CARD)
        unsent = await self._publish(response, origin, credit="asked") if response.public else response.message
        if unsent:
            self._send_chart_privately(response, origin)
        return unsent

    async def in_public(self, text: str, origin: Origin, under: str | None = None, errors_too: bool = False) -> None:
        """In the origin's thread, or a new one `under` a message; unless it is personal."""
        visibility = Visibility.PUBLIC_ERRORS_TOO if errors_too else Visibility.PUBLIC
        response = await self._answerer.answer(text, origin, visibility)
        unsent: Json | None = response.message
        if response.public:
            unsent = await self._publish(response, replace(origin, thread=origin.thread or under))
        if unsent:
            await self.whisper(unsent, origin)
            self._send_chart_privately(response, origin)

    async def share(self, text: str, origin: Origin) -> None:
        key = (origin.member, origin.channel, text)
        if key in self._shared:
            await self.whisper(self.plain(tr("You have just shared that here.")), origin)
            return
        self._shared[key] = True
        response = await self._answerer.answer(text, origin, Visibility.PUBLIC)
        unsent: Json | None = response.message
        if response.public:
            unsent = await self._publish(response, origin, credit="shared")
        if unsent:
            self._shared.pop(key, None)
            await self.whisper(unsent, origin)

    async def in_private(self, text: str, origin: Origin) -> None:
        response = await self._answerer.answer(text, origin)
        await self.whisper(response.message, origin)
        self._send_chart_privately(response, origin)

    async def in_place(self, text: str, origin: Origin, public: bool) -> None:
        """Replace the clicked message. An error must not wipe it out."""
        response = await self._answerer.answer(
            text, origin, Visibility.IN_ITS_PUBLIC_PLACE if public else Visibility.PRIVATE
        )
        suits_its_place = response.public == public or await is_alone_with_bot(self._slack, origin)
        await self.whisper(response.message, origin, replace=response.reply is not None and suits_its_place)
        if not response.public:
            self._send_chart_privately(response, origin)

    async def at_home(self, text: str, origin: Origin) -> None:
        """The tab has no room for answers, so they come as direct messages; changes show on the tab."""
        if text != "home":
            response = await self._answerer.answer(text, origin)
            if not (response.reply and response.reply.question.slack_only):
                await self.whisper(response.message, origin)
        view = {
            "type": "home",
            "blocks": (await self._answerer.answer("home", origin, Visibility.HOME)).message["blocks"],
        }
        await self._slack.call(self._slack.client.views_publish(user_id=origin.member, view=view))

    async def whisper(self, message: Json, origin: Origin, replace: bool = False) -> None:
        await replies.whisper(self._slack, message, origin, replace)

    async def _publish(self, response: SlackMessage, origin: Origin, credit: Credit | None = None) -> Json | None:
        """Post it. If that fails, return the whole answer to give privately instead.

        `credit` is for a post that nothing else in the channel explains.
        """
        reply, message = response.reply, response.message
        if reply is None:
            return None if await self._post_error(message, origin) else message
        if reply.failed and origin.thread is None:
            return message
        with speaking(reply.language):
            by_whom = _by_whom(credit, origin.member, reply.query) if credit else ""
            details_below = tr("Details are in the thread.")
        whole = await self._answerer.laid_out(reply, "public", by_whom) if credit else message
        try:
            if reply.question.kind == "card" and origin.thread is None:
                card = await self._answerer.laid_out(reply, "card", by_whom, details_below)
                thread = await self._slack.say(origin.channel or "", card)
                await self._slack.say(origin.channel or "", await self._answerer.laid_out(reply, "drill-down"), thread)
            else:
                ts = await self._slack.say(origin.channel or "", whole, origin.thread)
                thread = origin.thread or ts
        except (NotSent, Unclear) as error:
            log.info("Can't post in %s: %s", origin.channel, error)
            is_absent = isinstance(error, Refused) and error.code in ("not_in_channel", "channel_not_found")
            # Nobody can invite the bot to a conversation between people, and Share is a wish to be seen.
            if is_absent and (origin.is_direct or credit == "shared") and await self._post_as_a_guest(whole, origin):
                return None
            with speaking(reply.language):
                why_not = _why_not_posted(error, can_be_invited=is_absent and not origin.is_direct)
            return await self._answerer.laid_out(reply, "private", why_not)
        in_its_thread = Origin(origin.member, origin.channel, thread)
        self._answerer.earlier.remember_posted(reply.query, in_its_thread)
        if reply.document.chart:
            with speaking(reply.language):
                self.spawn(self._send_chart(reply.document.chart, origin, in_its_thread))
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
            for_everyone = {"response_type": "in_channel", "replace_original": False}
            await self._slack.respond(origin.response_url, blocks.classic(message) | for_everyone)
        except (NotSent, Unclear):
            return False
        return True

    def _send_chart_privately(self, response: SlackMessage, origin: Origin) -> None:
        """A private message can't carry a file, so the chart comes as a direct message."""
        if response.reply and response.reply.document.chart and self._answerer.posts.spend(origin.member):
            self.spawn(self._send_chart(response.reply.document.chart, origin, Origin(origin.member)))

    async def _send_chart(self, chart: Chart, origin: Origin, to: Origin) -> None:
        async with self._drawing:
            png = await asyncio.to_thread(chart.draw)
        try:
            await self._slack.upload(to.channel or await self._slack.channel_of(to.member), chart, png, to.thread)
        except (NotSent, Unclear) as error:
            with speaking(origin.language):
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
    person, question = Mention(member), Typed(str(query))
    if credit == "shared":
        return tr_spans("Shared by {person}: {question}", person=person, question=question)
    return tr_spans("Asked by {person}: {question}", person=person, question=question)


def _why_not_posted(error: Exception, can_be_invited: bool) -> str:
    if can_be_invited:
        return tr("I can't post here, so only you see this. Invite me to this channel with /invite.")
    code = error.code if isinstance(error, Refused) else error
    return tr("I couldn't post this ({reason}), so only you see it.", reason=code)
