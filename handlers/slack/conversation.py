"""Say each answer in the right place: in the channel, in a thread, in place of another, or in private."""

import asyncio
import logging
from collections.abc import Coroutine
from contextlib import suppress
from dataclasses import replace
from typing import Any, Literal

from cachetools import TTLCache

from bot.languages import speaking, tr
from bot.model.units import MINUTE
from bot.notices.delivery import NotSent, Unclear
from bot.questions.parsing.grammar import question_named_in
from bot.questions.reply import Reply
from bot.wording.document import Chart, Mention, Text, Typed, tr_spans
from handlers.slack import blocks
from handlers.slack.answering import Answerer, SlackMessage, Visibility
from handlers.slack.api import Refused, SlackApi, error_text
from handlers.slack.elements import Json
from handlers.slack.replies import Origin, is_alone_with_bot, whisper

log = logging.getLogger(__name__)

_SHARED_ONCE_IN = 2 * MINUTE

Credit = Literal["asked", "shared"]


class Conversation:
    def __init__(self, answerer: Answerer, slack: SlackApi) -> None:
        self._answerer = answerer
        self._slack = slack
        self._shared: TTLCache[tuple[str, str | None, str], bool] = TTLCache(10_000, _SHARED_ONCE_IN)
        self.tasks: set[asyncio.Task[Any]] = set()

    def spawn(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        task = asyncio.create_task(work)
        self.tasks.add(task)
        task.add_done_callback(self._finished)
        return task

    async def slash(self, text: str, origin: Origin) -> Json | None:
        """Answer a slash command. Returns the private reply, if there is to be one."""
        response = await self._answerer.answer(text, origin, Visibility.PUBLIC_IF_A_CARD)
        if unsent := await self._publish(response, origin, credit="asked"):
            self._send_chart_privately(response, origin)
        return unsent

    async def reply(self, text: str, origin: Origin, visibility: Visibility, under: str | None = None) -> None:
        """A public answer goes in the origin's thread, or in a new one `under` a message."""
        response = await self._answerer.answer(text, origin, visibility)
        if unsent := await self._publish(response, replace(origin, thread=origin.thread or under)):
            await whisper(self._slack, unsent, origin)
            self._send_chart_privately(response, origin)

    async def share(self, text: str, origin: Origin) -> None:
        key = (origin.member, origin.channel, text)
        if key in self._shared:
            await whisper(self._slack, blocks.plain(tr("You have just shared that here.")), origin)
            return
        self._shared[key] = True
        response = await self._answerer.answer(text, origin, Visibility.PUBLIC)
        if unsent := await self._publish(response, origin, credit="shared"):
            self._shared.pop(key, None)
            await whisper(self._slack, unsent, origin)

    async def in_place(self, text: str, origin: Origin, public: bool) -> None:
        """Replace the clicked message. An error must not wipe it out."""
        visibility = Visibility.IN_ITS_PUBLIC_PLACE if public else Visibility.PRIVATE
        response = await self._answerer.answer(text, origin, visibility)
        suits_its_place = response.public == public or await is_alone_with_bot(self._slack, origin)
        await whisper(self._slack, response.message, origin, replace=response.reply is not None and suits_its_place)
        if not response.public:
            self._send_chart_privately(response, origin)

    async def at_home(self, text: str, origin: Origin) -> None:
        """The tab has no room for answers, so they come as direct messages; changes show on the tab."""
        is_the_tab = question_named_in(text) == "home"  # as its Refresh, Details and Less are
        pointer: list[Json] = []  # or the button would seem to do nothing
        if not is_the_tab:
            response = await self._answerer.answer(text, origin)
            if not (response.reply and response.reply.question.slack_only):
                await whisper(self._slack, response.message, origin)
                pointer = blocks.plain("✉️ " + tr("My answer is in the Messages tab."))["blocks"]
        home = await self._answerer.answer(text if is_the_tab else "home", origin, Visibility.HOME)
        view = {"type": "home", "blocks": [*pointer, *home.message["blocks"]]}
        await self._slack.call(self._slack.client.views_publish(user_id=origin.member, view=view))

    async def _publish(self, response: SlackMessage, origin: Origin, credit: Credit | None = None) -> Json | None:
        """Post it if it is public. Returns what is left to give privately, where it is not or the post fails.

        `credit` is for a post that nothing else in the channel explains.
        """
        message, reply, is_public = response
        if not is_public or (reply and reply.failed and origin.thread is None):
            return message
        if reply is None:
            with suppress(NotSent, Unclear):
                await self._slack.say(origin.channel or "", message, origin.thread)
                return None
            return message
        with speaking(reply.language):
            by_whom = _by_whom(credit, origin.member, reply) if credit else ""
            whole = await self._answerer.laid_out(reply, "public", by_whom) if credit else message
            try:
                thread = await self._post(reply, whole, origin, by_whom)
            except (NotSent, Unclear) as error:
                return await self._instead_of_a_post(error, reply, whole, origin, credit)
            in_its_thread = Origin(origin.member, origin.channel, thread)
            self._answerer.earlier.remember_posted(reply.query, in_its_thread)
            if reply.document.chart:
                self.spawn(self._send_chart(reply.document.chart, origin, in_its_thread))
        return None

    async def _post(self, reply: Reply, whole: Json, origin: Origin, by_whom: Text) -> str:
        """Post the whole answer, or a card with the rest under it. Returns the thread that it is in."""
        channel = origin.channel or ""
        if reply.question.kind != "card" or origin.thread:
            posted = await self._slack.say(channel, whole, origin.thread)
            return origin.thread or posted
        card = await self._answerer.laid_out(reply, "card", by_whom, tr("Details are in the thread."))
        thread = await self._slack.say(channel, card)
        await self._slack.say(channel, await self._answerer.laid_out(reply, "drill-down"), thread)
        return thread

    async def _instead_of_a_post(
        self, error: Exception, reply: Reply, whole: Json, origin: Origin, credit: Credit | None
    ) -> Json | None:
        log.info("Can't post in %s: %s", origin.channel, error)
        reason = error.code if isinstance(error, Refused) else str(error)
        is_absent = reason in ("not_in_channel", "channel_not_found")
        # Nobody can invite the bot to a conversation between people, and Share is a wish to be seen.
        # A response URL needs no membership, but gives us no thread.
        if is_absent and origin.response_url and (origin.is_direct or credit == "shared"):
            for_everyone = {"response_type": "in_channel", "replace_original": False}
            with suppress(NotSent, Unclear):
                await self._slack.respond(origin.response_url, blocks.classic(whole) | for_everyone)
                return None
        if is_absent and not origin.is_direct:
            why_not = tr("I can't post here, so only you see this. Invite me to this channel with /invite.")
        else:
            why_not = tr("I couldn't post this ({reason}), so only you see it.", reason=reason)
        return await self._answerer.laid_out(reply, "private", why_not, asked_in=reply.language)

    def _send_chart_privately(self, response: SlackMessage, origin: Origin) -> None:
        """A private message can't carry a file, so the chart comes as a direct message."""
        if response.reply and response.reply.document.chart and self._answerer.posts.spend(origin.member):
            self.spawn(self._send_chart(response.reply.document.chart, origin, Origin(origin.member)))

    async def _send_chart(self, chart: Chart, origin: Origin, to: Origin) -> None:
        png = await asyncio.wrap_future(chart.png)
        try:
            if png is None:
                raise NotSent("it could not be drawn")
            await self._slack.upload(to.channel or await self._slack.channel_of(to.member), chart, png, to.thread)
        except (NotSent, Unclear) as error:
            with speaking(origin.language):
                apology = tr("I couldn't send the chart ({reason}).", reason=error_text(error))
            await whisper(self._slack, blocks.plain(apology), origin)

    def _finished(self, task: asyncio.Task[Any]) -> None:
        self.tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            expected = isinstance(error, NotSent | Unclear)
            log.warning("A reply did not reach Slack: %s", error, exc_info=None if expected else error)


def _by_whom(credit: Credit, member: str, reply: Reply) -> Text:
    person, question = Mention(member), Typed(str(reply.query))
    if credit == "shared":
        return tr_spans("Shared by {person}: {question}", person=person, question=question)
    return tr_spans("Asked by {person}: {question}", person=person, question=question)
