"""Notices on their way into Slack, each marked with its key so that it can be found again."""

import asyncio
import logging
import time
from contextlib import suppress

from bot.languages import speaking
from bot.model import clock
from bot.model.units import MINUTE
from bot.notices.delivery import Gone, NotSent, Unclear
from bot.notices.posts import Post
from handlers.slack import blocks
from handlers.slack.api import Refused, SlackApi

log = logging.getLogger(__name__)

_EVENT_TYPE = "gpus_notice"  # with a dot in it, Slack would drop the metadata
_CLOCK_SKEW = 10 * MINUTE


class SlackMessenger:
    def __init__(self, slack: SlackApi, slash: str) -> None:
        self._slack, self._slash = slack, slash

    async def channel_of(self, recipient: str) -> str:
        return await self._slack.channel_of(recipient)

    async def post(self, channel: str, post: Post, thread: str | None) -> str:
        chart = post.document.chart
        with speaking(post.language):
            png = await asyncio.wrap_future(chart.png) if chart else None
            message = blocks.render(post.document, self._slash)
        ts = await self._slack.post(
            channel,
            message,
            thread_ts=thread,
            reply_broadcast=post.broadcast or None,
            metadata={"event_type": _EVENT_TYPE, "event_payload": {"key": post.key}},
        )
        try:
            if chart and png:
                await self._slack.upload(channel, chart, png, ts)
        except (NotSent, Unclear) as error:
            log.warning("The chart did not reach %s: %s", channel, error)
        return ts

    async def edit(self, channel: str, ts: str, post: Post) -> None:
        with speaking(post.language):
            message = blocks.render(post.document, self._slash)
        try:
            await self._slack.edit(channel, ts, message)
        except Refused as error:
            if error.code not in ("edit_window_closed", "cant_update_message"):  # its thread still works
                raise

    async def find(self, channel: str, key: str, thread: str | None, since: float) -> list[str]:
        since -= max(0, clock.now() - time.time())  # ours stays ahead for a while after the wall clock is put back
        oldest = f"{since - _CLOCK_SKEW:.6f}"
        copies = []
        async for message in self._slack.messages_in(channel, thread, oldest=oldest, include_all_metadata=True):
            if message.get("metadata", {}).get("event_payload", {}).get("key") == key:
                copies.append(str(message["ts"]))
        return copies

    async def delete(self, channel: str, ts: str) -> None:
        with suppress(Gone):
            await self._slack.call(self._slack.client.chat_delete(channel=channel, ts=ts))
