"""What Slack sends us: commands, clicks, mentions, direct messages and the Home tab."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from cachetools import TTLCache
from slack_bolt.async_app import AsyncAck, AsyncApp
from slack_bolt.authorization import AuthorizeResult

from bot.config import Config
from bot.model.units import MINUTE
from handlers.slack.api import SlackApi
from handlers.slack.blocks import Json
from handlers.slack.conversation import Conversation, Origin
from handlers.slack.turns import Allowance

_ANSWER_IN_ACK = 1.8  # of Slack's 3 s; the rest is for the network and a busy event loop
_REMEMBER_EVENTS = 10 * MINUTE  # Slack's last retry comes after about 6
_TIME_TO_FINISH = 3


def _authorizer(slack: SlackApi) -> Callable[[], Awaitable[AuthorizeResult]]:
    """Bolt's own would call auth.test again while the first request waits."""

    async def authorize() -> AuthorizeResult:
        known = slack.identity
        return AuthorizeResult(
            enterprise_id=None, team_id=known["team_id"], bot_user_id=known["user_id"], bot_id=known.get("bot_id")
        )

    return authorize


class Listeners:
    """None of these waits on anything slow: the work goes on after the acknowledgement."""

    def __init__(self, conversation: Conversation, slack: SlackApi, config: Config) -> None:
        self._talk, self._slack = conversation, slack
        # Buttons must work wherever the bot itself posts them.
        self._channels = {*config.slack.channels, *config.posting_channels} if config.slack.channels else None
        self._seen: TTLCache[str, bool] = TTLCache(100_000, _REMEMBER_EVENTS)
        self._allowance = Allowance(config.slack.commands_per_minute)
        self.app = AsyncApp(
            client=slack.new_client(None),
            authorize=_authorizer(slack),
            process_before_response=True,  # otherwise Bolt polls for the ack every 10 ms
            request_verification_enabled=False,  # connection.http_handler does it before parsing anything
        )
        self.app.command(re.compile(".*"))(self._on_command)
        self.app.action(re.compile(".*"))(self._on_click)
        self.app.event(re.compile(".*"))(self._on_event)

    async def finish(self) -> None:
        """Let the answers under way go out."""
        if self._talk.tasks:
            await asyncio.wait(self._talk.tasks, timeout=_TIME_TO_FINISH)
        for task in list(self._talk.tasks):
            task.cancel()

    def _refusal(self, origin: Origin, *teams: str | None) -> Json | None:
        if any(team and team != self._slack.identity.get("team_id") for team in teams):
            return self._talk.plain("I only answer people from the workspace that installed me.")
        if self._channels and not origin.is_direct and origin.channel not in self._channels:
            return self._talk.plain("I'm not set up to answer in this channel.")
        if not self._allowance.spend(origin.member):
            return self._talk.plain(f"Slow down: the limit is {self._allowance.per_minute} questions a minute.")
        return None

    async def _on_command(self, ack: AsyncAck, body: Json) -> None:
        origin = Origin(body["user_id"], body.get("channel_id"), None, body.get("response_url"))
        if refusal := self._refusal(origin, body.get("team_id"), body.get("user_team_id")):
            await ack(**refusal, response_type="ephemeral")
            return
        answering = self._talk.spawn(self._talk.slash(body.get("text") or "", origin))
        await asyncio.wait([answering], timeout=_ANSWER_IN_ACK)
        if not answering.done():
            await ack(text="Looking…", response_type="ephemeral")
            self._talk.spawn(self._answer_late(answering, origin))
        elif message := answering.result():
            await ack(**message, response_type="ephemeral")
        else:
            await ack()

    async def _answer_late(self, answering: asyncio.Task[Json | None], origin: Origin) -> None:
        if message := await answering:
            await self._talk.whisper(message, origin)

    async def _on_click(self, ack: AsyncAck, body: Json, action: Json) -> None:
        await ack()
        container, user, talk = body.get("container") or {}, body["user"], self._talk
        # The value is only ever a question, and the clicker's own rights decide its answer.
        text = str(action.get("value") or (action.get("selected_option") or {}).get("value") or "")
        mode = action["action_id"].partition(":")[0]
        private = bool(container.get("is_ephemeral"))
        thread = container.get("thread_ts") or (body.get("message") or {}).get("thread_ts")
        channel = container.get("channel_id") or (body.get("channel") or {}).get("id")
        origin = Origin(user["id"], channel, thread, body.get("response_url"))

        work: Coroutine[Any, Any, None]
        if refusal := self._refusal(origin, user.get("team_id")):
            work = talk.whisper(refusal, origin)
        elif container.get("type") == "view":
            work = talk.at_home(text, origin)
        elif mode == "replace":
            work = talk.in_place(text, origin, public=not private)
        elif mode == "share":
            work = talk.in_public(text, origin)
        elif private:
            work = talk.in_private(text, origin)
        else:
            work = talk.in_public(text, origin, under=container.get("message_ts"))
        talk.spawn(work)

    async def _on_event(self, body: Json, event: Json) -> None:
        if event_id := body.get("event_id"):
            if event_id in self._seen:
                return
            self._seen[event_id] = True
        kind, talk = event.get("type"), self._talk
        channel = str(event.get("channel") or "")
        is_direct = kind == "message" and (event.get("channel_type") == "im" or channel.startswith("D"))
        is_mention = kind == "app_mention" and not channel.startswith("D")
        is_home = kind == "app_home_opened" and event.get("tab") == "home"
        if not (is_direct or is_mention or is_home) or not event.get("user"):
            return
        if (
            event.get("bot_id")
            or event.get("edited")
            or event.get("subtype") not in (None, "thread_broadcast", "file_share")
        ):
            return
        origin = Origin(event["user"], None if is_home else channel, event.get("thread_ts"))
        # The question is what follows our name; people often lead up to it.
        before, *after = re.split(
            rf"<@{self._slack.identity.get('user_id')}(?:\|[^>]*)?>[:,]?", event.get("text") or ""
        )
        text = " ".join(after).strip() or before.strip()
        if refusal := self._refusal(origin, event.get("user_team") or event.get("team")):
            talk.spawn(talk.whisper(refusal, origin))
        elif is_home:
            talk.spawn(talk.at_home("home", origin))
        elif is_direct:
            talk.spawn(talk.in_private(text, origin))
        else:
            talk.spawn(talk.in_public(text, origin, under=event.get("ts"), errors_too=True))
