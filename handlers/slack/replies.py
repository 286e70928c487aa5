"""Get a finished message to the person who asked, by whichever way Slack leaves open."""

import logging
from contextlib import suppress
from dataclasses import dataclass

from bot.languages import ENGLISH
from bot.notices.delivery import NotSent, Unclear
from handlers.slack.api import SlackApi
from handlers.slack.elements import Json

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Origin:
    """Where a question came from."""

    member: str
    channel: str | None = None  # None on the Home tab
    thread: str | None = None
    response_url: str | None = None
    files: tuple[Json, ...] = ()  # those attached to it that may describe a job
    language: str = ENGLISH  # to answer in
    asked_in: str | None = None  # the language of their own words, or of those that led to the clicked button
    is_a_click: bool = False  # so its text is a whole command, and follows nothing
    has_onlookers: bool = False  # others will read the answer too

    @property
    def is_direct(self) -> bool:
        """It is from a direct conversation, which may be with another person."""
        return self.channel is None or self.channel.startswith("D")

    @property
    def is_with_the_bot(self) -> bool:
        """Events come only from the bot's own conversations. A command or a click may come from anyone's."""
        return self.is_direct and not self.response_url


async def is_alone_with_bot(slack: SlackApi, origin: Origin) -> bool:
    if origin.is_with_the_bot:
        return True
    with suppress(NotSent, Unclear):
        return origin.is_direct and origin.channel == await slack.channel_of(origin.member)
    return False


async def whisper(slack: SlackApi, message: Json, origin: Origin, replace: bool = False) -> None:
    """Send it so that only the asker sees it. With `replace`, it takes the clicked message's place if it can."""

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

    if origin.channel and origin.is_with_the_bot:
        await slack.say(origin.channel, message, origin.thread)
    else:
        await slack.say(await slack.channel_of(origin.member), message)
