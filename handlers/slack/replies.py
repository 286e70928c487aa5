"""Get a finished message to the person who asked, by whichever way Slack leaves open."""

import logging
from dataclasses import dataclass

from bot.languages import ENGLISH
from bot.notices.delivery import NotSent, Unclear
from handlers.slack.api import SlackApi
from handlers.slack.blocks import Json

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Origin:
    """Where a question came from."""

    member: str
    channel: str | None = None  # None on the Home tab
    thread: str | None = None
    response_url: str | None = None
    files: tuple[Json, ...] = ()  # attached to it, that may be a job's
    language: str = ENGLISH  # of the person who asked

    @property
    def is_direct(self) -> bool:
        """With the bot; or, where there is a response URL, perhaps with another person."""
        return self.channel is None or self.channel.startswith("D")


async def is_alone_with_bot(slack: SlackApi, origin: Origin) -> bool:
    if not origin.is_direct or not origin.response_url:  # events come only from the bot's own conversations
        return origin.is_direct
    try:
        return origin.channel == await slack.channel_of(origin.member)
    except (NotSent, Unclear):
        return False


async def whisper(slack: SlackApi, message: Json, origin: Origin, replace: bool = False) -> None:
    """For their eyes only. With `replace`, in place of the message that the response URL belongs to, if it can."""

    async def by_response_url(version: Json) -> None:
        # What has fallen back to plain text must not wipe out what it was to replace.
        replaces = replace and bool(version.get("blocks"))
        kind = {"replace_original": True} if replaces else {"response_type": "ephemeral", "replace_original": False}
        await slack.respond(origin.response_url or "", version | kind)

    async def in_the_channel(version: Json) -> None:
        only_them = {"channel": origin.channel, "user": origin.member, "thread_ts": origin.thread, **version}
        await slack.call(slack.client.chat_postEphemeral(**only_them))

    ways = [by_response_url] if origin.response_url else []
    if not origin.is_direct and origin.thread and not replace:
        ways = [in_the_channel, *ways]  # only this method is known to keep a private message in its thread
    elif not origin.is_direct:
        ways = [*ways, in_the_channel]
    for way in ways:
        try:
            await slack.falling_back(way.__name__, way, message)
            return
        except (NotSent, Unclear) as error:
            log.info("A private reply must go another way: %s", error)

    if origin.channel and origin.is_direct and not origin.response_url:
        await slack.say(origin.channel, message, origin.thread)
    else:
        await slack.say(await slack.channel_of(origin.member), message)
