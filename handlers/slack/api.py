"""Slack's Web API, with every failure sorted into "certainly not sent" or "unclear"."""

import json
import logging
import re
from collections.abc import AsyncIterator, Awaitable, Callable, MutableMapping
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any, NamedTuple, Self, TypeVar

import aiohttp
from cachetools import TTLCache
from slack_sdk.errors import SlackApiError
from slack_sdk.web.async_client import AsyncWebClient
from slack_sdk.web.async_slack_response import AsyncSlackResponse
from tenacity import RetryCallState, retry, retry_if_exception, stop_after_attempt, wait_exponential

from bot.errors import InputError
from bot.languages import mark, tr
from bot.model.text import clip
from bot.model.units import HOUR
from bot.notices.delivery import RETRY_HOPELESS, RETRY_REFUSED, Gone, NotSent, Throttled, Unclear
from bot.sources.http import proxy_for
from bot.wording.document import Chart
from handlers.slack.blocks import WITH_A_TABLE, classic
from handlers.slack.elements import Json

log = logging.getLogger(__name__)

T = TypeVar("T")

GARBLED = "the reply is not what Slack's API sends"

_TIMEOUT = 10
_RETRY_UNREACHABLE = 2
_ATTEMPTS = 4
_BACK_OFF = wait_exponential(multiplier=0.5)
_PAGE = 200  # messages
_MAY_HAVE_WORKED = {"internal_error", "fatal_error", "request_timeout", "service_unavailable"}
_LONGEST_ALT_TEXT = 1000
_IN_A_MOMENT = {"team_added_to_org", "org_login_required"}  # a move to Enterprise Grid is under way
_GONE = {
    "message_not_found",
    "thread_not_found",
    "cannot_reply_to_message",
    "is_inactive",
    "restricted_action_thread_locked",
    "restricted_action_non_threadable_channel",
}
_BAD_TOKEN = {"invalid_auth", "token_revoked", "token_expired", "account_inactive", "not_authed"}
_BAD_BLOCKS = {"invalid_blocks", "invalid_blocks_format", "msg_blocks_too_long"}
_BAD_TABLES = {"only_one_table_allowed", "invalid_attachments", "invalid_arguments", "invalid_payload"}
_DEPARTED = {"user_disabled", "user_not_found"}
_ANNOUNCEMENTS_ONLY = ("restricted_action_read_only_channel", "restricted_action_thread_only_channel")
_WAITING_WONT_HELP = {"is_archived", *_BAD_BLOCKS, *_DEPARTED, *_ANNOUNCEMENTS_ONLY}
_FIXES = {
    "not_in_channel": mark("invite the bot there with /invite"),
    "channel_not_found": mark("check the channel's ID, and invite the bot there with /invite"),
    "is_archived": mark("the channel is archived; choose another"),
    "restricted_action": mark("the channel doesn't let apps post; change that in its settings"),
    **dict.fromkeys(
        _ANNOUNCEMENTS_ONLY, mark("only some may post in the channel; add the bot to them in its settings")
    ),
    **dict.fromkeys(_BAD_TOKEN, mark("reinstall the app, and restart the bot with its new token")),
    "missing_scope": mark("add the scopes in manifests/slack-app.yaml and reinstall the app"),
    "messages_tab_disabled": mark("turn on the Messages tab under App Home"),
}


def take_variables(environment: MutableMapping[str, str]) -> dict[str, str]:
    """Removes Slack's from the environment, so that neither a child process nor Bolt picks any up."""
    return {name: environment.pop(name).strip() for name in list(environment) if name.startswith("SLACK_")}


class Secrets(NamedTuple):
    bot_token: str
    app_token: str = ""
    signing_secret: str = ""
    api_url: str = AsyncWebClient.BASE_URL

    @classmethod
    def take_from(cls, environment: MutableMapping[str, str], *, to_be_reached: bool = True) -> Self:
        found = take_variables(environment)
        bot, app, signing = (found.get(f"SLACK_{name}", "") for name in ("BOT_TOKEN", "APP_TOKEN", "SIGNING_SECRET"))
        missing = []
        if not bot or bot.startswith("xapp-"):
            missing.append(tr("Set SLACK_BOT_TOKEN to the app's Bot User OAuth Token (xoxb-…), under Install App."))
        if to_be_reached and (app.startswith("xox") or not (app or signing)):
            missing.append(tr("Set SLACK_APP_TOKEN (xapp-…) for Socket Mode, or SLACK_SIGNING_SECRET for HTTP."))
        if missing and to_be_reached:
            missing.append(tr("To run without Slack, add --no-slack."))
        if missing:
            raise InputError(" ".join(missing))
        return cls(bot, app, signing, (found.get("SLACK_API_URL") or AsyncWebClient.BASE_URL).rstrip("/") + "/")


class Refused(NotSent):
    def __init__(self, code: str) -> None:
        retry_after = RETRY_HOPELESS if code in _WAITING_WONT_HELP else RETRY_REFUSED
        super().__init__(f"{code}: {_FIXES[code]}" if code in _FIXES else code, retry_after)
        self.code = code


def error_text(error: Exception) -> str:
    """The error as a person should read it. Its own text is for logs, and stays in English."""
    if isinstance(error, Refused) and error.code in _FIXES:
        return f"{error.code}: {tr(_FIXES[error.code])}"
    return str(error)


class SlackApi:
    def __init__(self, secrets: Secrets) -> None:
        self.secrets = secrets
        self.identity: Json = {}  # from auth.test
        self._session = aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=_TIMEOUT))
        self.client = self.new_client(secrets.bot_token)
        self.departed: set[str] = set()  # members whose accounts are closed
        self.token_error: str | None = None  # from the last time that Slack judged our token
        self.uses_tables = True
        self._routes_without_tables: TTLCache[str, bool] = TTLCache(8, HOUR)
        self._direct: dict[str, str] = {}  # each member's direct-message channel

    def new_client(self, token: str | None) -> AsyncWebClient:
        # The SDK's default handler sends again after a dropped connection, which would post twice.
        client = AsyncWebClient(token, self.secrets.api_url, session=self._session, retry_handlers=[])
        client.proxy = proxy_for(self.secrets.api_url)  # its own choice ignores NO_PROXY
        return client

    async def call(self, request: Awaitable[AsyncSlackResponse]) -> AsyncSlackResponse:
        try:
            return await request
        except SlackApiError as error:
            raise _failure_in(error.response) from None
        except aiohttp.ClientConnectorError:
            raise NotSent("can't connect to Slack", _RETRY_UNREACHABLE) from None
        except (aiohttp.ClientError, TimeoutError, OSError) as error:
            raise Unclear(f"no reply from Slack ({type(error).__name__})") from None
        except (ValueError, TypeError, AttributeError, LookupError, RecursionError):  # as the SDK decodes it
            raise Unclear(GARBLED) from None

    async def check_token(self) -> None:
        """A revoked token would otherwise go unnoticed until there is something to post."""
        try:
            await self.call(self.client.auth_test())
            self.token_error = None
        except (NotSent, Unclear) as error:
            if isinstance(error, Refused) and error.code in _BAD_TOKEN:
                self.token_error = str(error)

    async def post(self, channel: str, message: Json, **options: Any) -> str:
        def send(version: Json) -> Awaitable[AsyncSlackResponse]:
            unfurl: Json = {"unfurl_links": False, "unfurl_media": False}
            return self.call(self.client.chat_postMessage(channel=channel, **unfurl, **options, **version))

        return str((await self.falling_back("post", send, message))["ts"])

    async def edit(self, channel: str, ts: str, message: Json) -> None:
        await self.falling_back(
            "edit", lambda it: self.call(self.client.chat_update(channel=channel, ts=ts, **it)), message
        )

    async def falling_back(self, route: str, send: Callable[[Json], Awaitable[T]], message: Json) -> T:
        """Send it with a table block, else with classic blocks, else as plain text."""
        if WITH_A_TABLE in message and self.uses_tables and route not in self._routes_without_tables:
            try:
                return await send(classic(message) | {"blocks": message[WITH_A_TABLE]})
            except Refused as error:
                # A response URL may give only a status.
                if error.code not in _BAD_BLOCKS | _BAD_TABLES and not error.code.isdecimal():
                    raise
                log.info("Slack refused a table block (%s), so tables go as text for a while", error.code)
                self._routes_without_tables[route] = True
        try:
            return await send(classic(message))
        except Refused as error:
            if error.code not in _BAD_BLOCKS:
                raise
            log.warning("Slack refused the blocks of a message (%s), so it goes as plain text", error.code)
        return await send({"text": message["text"], "blocks": []})

    async def say(self, channel: str, message: Json, thread: str | None = None) -> str:
        """Post for someone who is waiting, and so sit out a short rate limit."""
        return await patiently(lambda: self.post(channel, message, thread_ts=thread))

    async def messages_in(self, channel: str, thread: str | None, **query: Any) -> AsyncIterator[Json]:
        """Those of the thread, or else of the channel itself."""
        read = partial(self.client.conversations_replies, ts=thread) if thread else self.client.conversations_history
        cursor = None
        while True:
            page = await self.call(read(channel=channel, limit=_PAGE, cursor=cursor, **query))
            for message in page["messages"]:
                yield message
            if not (cursor := next_cursor(page)):
                return

    async def respond(self, url: str, message: Json) -> None:
        """Send it through a response URL. That is a credential, so it must never reach a log."""
        async with self._request("POST", url, json=message) as response:
            status, body = response.status, await response.text(errors="replace")
        try:
            code = json.loads(body).get("error", "")
        except (ValueError, AttributeError):
            code = body.strip() if status != 200 and re.fullmatch(r"\s*\w{1,60}\s*", body) else ""
        if status != 200 or code:
            raise Refused(str(code or status))

    async def upload(self, channel: str, chart: Chart, png: bytes, thread: str | None = None) -> None:
        """Step by step, because the SDK's helper would reach the files' host through the proxy for the API's."""
        alt_text = clip(chart.alt_text, _LONGEST_ALT_TEXT)
        place = await self.call(
            self.client.files_getUploadURLExternal(filename="gpus.png", length=len(png), alt_txt=alt_text)
        )
        async with self._request("POST", place["upload_url"], data=png) as response:
            if response.status != 200:
                raise NotSent(f"the upload was answered with {response.status}")
        files = [{"id": place["file_id"], "title": chart.title}]
        await self.call(self.client.files_completeUploadExternal(files=files, channel_id=channel, thread_ts=thread))

    async def download(self, url: str, limit: int) -> tuple[aiohttp.ClientResponse, bytes]:
        """One request, which follows no redirect. It reads at most one byte more than the limit."""
        headers = {"Authorization": f"Bearer {self.secrets.bot_token}"}
        content = bytearray()
        async with self._request("GET", url, headers=headers, allow_redirects=False) as response:
            if response.status == 429 or response.status >= 500:
                raise _failure_in(response)
            while len(content) <= limit and (piece := await response.content.read(limit + 1 - len(content))):
                content += piece
        return response, bytes(content)

    @asynccontextmanager
    async def _request(self, method: str, url: str, **options: Any) -> AsyncIterator[aiohttp.ClientResponse]:
        """To an address that Slack gave us, outside its Web API."""
        try:
            async with self._session.request(method, url, proxy=proxy_for(url), **options) as response:
                yield response
        except (aiohttp.ClientError, TimeoutError, ValueError) as error:
            raise Unclear(f"no reply from Slack ({type(error).__name__})") from None

    async def channel_of(self, recipient: str) -> str:
        """A channel's own ID, or for a member (U… or W…) that of the direct messages."""
        if recipient[:1] in "UW" and recipient not in self._direct:
            try:
                opened = await self.call(self.client.conversations_open(users=recipient))
            except Refused as error:
                if error.code in _DEPARTED:
                    self.departed.add(recipient)
                raise
            self._direct[recipient] = opened["channel"]["id"]
        return self._direct.get(recipient, recipient)

    async def close(self) -> None:
        await self._session.close()


async def patiently(request: Callable[[], Awaitable[T]], *, only_reads: bool = False) -> T:
    """Sit out a short rate limit. After an unclear reply, only a request that changes nothing is made again."""

    def may_repeat(error: BaseException) -> bool:
        if isinstance(error, Throttled):
            return error.retry_after <= _TIMEOUT
        return only_reads and isinstance(error, Unclear)

    @retry(retry=retry_if_exception(may_repeat), wait=_pause_after, stop=stop_after_attempt(_ATTEMPTS), reraise=True)
    async def attempt() -> T:
        return await request()

    return await attempt()


def _pause_after(attempt: RetryCallState) -> float:
    error = attempt.outcome and attempt.outcome.exception()
    return error.retry_after if isinstance(error, Throttled) else _BACK_OFF(attempt)


def headers_of(response: Any) -> dict[str, str]:
    return {name.lower(): value for name, value in response.headers.items()}


def next_cursor(page: AsyncSlackResponse) -> str | None:
    metadata = page.get("response_metadata")
    return str(metadata["next_cursor"]) if isinstance(metadata, dict) and metadata.get("next_cursor") else None


def _failure_in(response: Any) -> NotSent | Unclear:
    status = getattr(response, "status_code", None) or getattr(response, "status", 500)
    data = getattr(response, "data", None)
    code = str(data.get("error") or "") if isinstance(data, dict) else ""
    if status == 429 or code in ("ratelimited", "rate_limited"):
        wait = 1.0
        with suppress(ValueError):
            wait = float(headers_of(response).get("retry-after", 1))
        return Throttled("rate limited", wait)
    if status == 200 and not code:
        return Unclear(GARBLED)
    if status >= 500 or not code or code in _MAY_HAVE_WORKED:
        return Unclear(f"Slack answered {code or status}")
    if code in _IN_A_MOMENT:
        return NotSent(code, _TIMEOUT)
    return Gone(code) if code in _GONE else Refused(code)
