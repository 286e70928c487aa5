"""Slack's Web API, with every failure sorted into "certainly not sent" or "unclear"."""

import asyncio
import logging
from collections.abc import Awaitable, MutableMapping
from contextlib import suppress
from typing import Any, NamedTuple, Self

import aiohttp
from cachetools import LRUCache, TTLCache
from slack_sdk.errors import SlackApiError
from slack_sdk.web.async_client import AsyncWebClient
from slack_sdk.web.async_slack_response import AsyncSlackResponse

from bot.errors import InputError
from bot.model.units import HOUR, MINUTE
from bot.notices.delivery import Gone, NotSent, Throttled, Unclear
from bot.sources.http import proxy_for
from handlers.slack.blocks import Json

log = logging.getLogger(__name__)

_TIMEOUT = 10
_RETRY_UNREACHABLE = 2
_MAY_HAVE_WORKED = {"internal_error", "fatal_error", "request_timeout", "service_unavailable"}
_GONE = {"message_not_found", "thread_not_found", "cannot_reply_to_message", "restricted_action_thread_locked"}
_FIXES = {
    "not_in_channel": "invite the bot there with /invite",
    "channel_not_found": "check the channel's ID, and invite the bot there with /invite",
    "is_archived": "the channel is archived; choose another",
    "restricted_action": "the channel doesn't let apps post; change that in its settings",
    "missing_scope": "add the scopes in manifests/slack-app.yaml and reinstall the app",
    "messages_tab_disabled": "turn on the Messages tab under App Home",
}


class Secrets(NamedTuple):
    bot_token: str
    app_token: str = ""
    signing_secret: str = ""
    api_url: str = AsyncWebClient.BASE_URL

    @classmethod
    def take_from(cls, environment: MutableMapping[str, str]) -> Self:
        """Removes them, so that neither a child process nor Bolt's own defaults pick any up."""
        found = {name: environment.pop(name).strip() for name in list(environment) if name.startswith("SLACK_")}
        bot, app, signing = (found.get(f"SLACK_{name}", "") for name in ("BOT_TOKEN", "APP_TOKEN", "SIGNING_SECRET"))
        if not bot or bot.startswith("xapp-"):
            raise InputError("Set SLACK_BOT_TOKEN to the app's Bot User OAuth Token (xoxb-…), under Install App.")
        if app.startswith("xox") or not (app or signing):
            raise InputError("Set SLACK_APP_TOKEN (xapp-…) for Socket Mode, or SLACK_SIGNING_SECRET for HTTP.")
        return cls(bot, app, signing, (found.get("SLACK_API_URL") or AsyncWebClient.BASE_URL).rstrip("/") + "/")


class Refused(NotSent):
    def __init__(self, code: str) -> None:
        super().__init__(f"{code}: {_FIXES[code]}" if code in _FIXES else code)
        self.code = code


class SlackApi:
    def __init__(self, secrets: Secrets) -> None:
        self.secrets = secrets
        self.identity: Json = {}  # from auth.test
        self._session = aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=_TIMEOUT))
        self.client = self.new_client(secrets.bot_token)
        self._profiles: LRUCache[str, str | None] = LRUCache(10_000)
        self._recently_asked: TTLCache[str, bool] = TTLCache(10_000, HOUR)
        self._lookups_paused: TTLCache[str, bool] = TTLCache(1, MINUTE)
        self._direct: dict[str, str] = {}

    def new_client(self, token: str | None) -> AsyncWebClient:
        # The SDK's default handler sends again after a dropped connection, which would post twice.
        client = AsyncWebClient(token, self.secrets.api_url, session=self._session, retry_handlers=[])
        client.proxy = proxy_for(self.secrets.api_url)  # its own choice ignores NO_PROXY
        return client

    async def call(self, request: Awaitable[AsyncSlackResponse]) -> AsyncSlackResponse:
        try:
            return await request
        except SlackApiError as error:
            raise _sorted(error.response) from None
        except aiohttp.ClientConnectorError:
            raise NotSent("can't connect to Slack", _RETRY_UNREACHABLE) from None
        except (aiohttp.ClientError, TimeoutError, OSError) as error:
            raise Unclear(f"no reply from Slack ({type(error).__name__})") from None

    async def post(self, channel: str, message: Json, **options: Any) -> str:
        sent = self.client.chat_postMessage(
            channel=channel, unfurl_links=False, unfurl_media=False, **message, **options
        )
        return str((await self.call(sent))["ts"])

    async def say(self, channel: str, message: Json, thread: str | None = None) -> str:
        """For someone who is waiting: sit out a short rate limit, and give up on anything else."""
        for _ in range(4):
            try:
                return await self.post(channel, message, thread_ts=thread)
            except Throttled as error:
                if error.retry_after > _TIMEOUT:
                    raise
                await asyncio.sleep(error.retry_after)
        return await self.post(channel, message, thread_ts=thread)

    async def respond(self, url: str, message: Json) -> None:
        """Through a response URL. That is a credential, so it must never reach a log."""
        try:
            async with self._session.post(url, json=message, proxy=proxy_for(url)) as response:
                if response.status != 200:
                    log.warning("Slack refused a response with status %s", response.status)
        except (aiohttp.ClientError, TimeoutError, ValueError) as error:
            log.warning("A response did not reach Slack (%s)", type(error).__name__)

    async def upload(self, channel: str, png: bytes, thread: str | None = None) -> None:
        title = "What the GPUs were doing"
        await self.call(
            self.client.files_upload_v2(
                channel=channel, thread_ts=thread, file=png, filename="gpus.png", title=title, alt_txt=title
            )
        )

    async def channel_of(self, recipient: str) -> str:
        if recipient[:1] in "UW" and recipient not in self._direct:
            opened = await self.call(self.client.conversations_open(users=recipient))
            self._direct[recipient] = opened["channel"]["id"]
        return self._direct.get(recipient, recipient)

    async def member_with(self, email: str) -> str | None:
        return await self._look_up(email)

    async def email_of(self, member: str) -> str | None:
        return await self._look_up(member)

    async def close(self) -> None:
        await self._session.close()

    async def _look_up(self, key: str) -> str | None:
        """A member by e-mail address, or the reverse. While Slack can't say, its last word stands."""
        if key not in self._recently_asked and not self._lookups_paused:
            try:
                by_email = "@" in key
                request = self.client.users_lookupByEmail(email=key) if by_email else self.client.users_info(user=key)
                user = (await self.call(request))["user"]
                found = user["id"] if by_email else user.get("profile", {}).get("email")
                self._profiles[key], self._recently_asked[key] = None if user.get("deleted") else found, True
            except (NotSent, Unclear) as error:
                if isinstance(error, Refused) and error.code.endswith("_not_found"):
                    self._profiles[key], self._recently_asked[key] = None, True
                else:
                    self._lookups_paused["all"] = True
                    log.warning("Can't look people up by e-mail (it needs users:read.email): %s", error)
        return self._profiles.get(key)


def headers_of(response: Any) -> dict[str, str]:
    return {name.lower(): value for name, value in response.headers.items()}


def _sorted(response: Any) -> NotSent | Unclear:
    status = getattr(response, "status_code", None) or getattr(response, "status", 500)
    data = getattr(response, "data", None)
    code = data.get("error", "") if isinstance(data, dict) else ""
    if status == 429 or code in ("ratelimited", "rate_limited"):
        wait = 1.0
        with suppress(ValueError):
            wait = float(headers_of(response).get("retry-after", 1))
        return Throttled("rate limited", wait)
    if status >= 500 or not code or code in _MAY_HAVE_WORKED:
        return Unclear(f"Slack answered {code or status}")
    return Gone(code) if code in _GONE else Refused(code)
