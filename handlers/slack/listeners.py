"""What Slack sends us: commands, clicks, mentions, direct messages and the Home tab."""

import asyncio
import re
import time
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial

from cachetools import TTLCache
from slack_bolt.async_app import AsyncAck, AsyncApp
from slack_bolt.authorization import AuthorizeResult

from bot.languages import speaking, tr
from bot.model.units import MINUTE
from bot.questions.dispatcher import Dispatcher
from bot.questions.parsing.grammar import question_named_in
from bot.questions.parsing.own_words.asked_in import negates
from bot.questions.people import People
from handlers.slack import blocks, form
from handlers.slack.answering import Visibility
from handlers.slack.api import SlackApi
from handlers.slack.attachments import job_files_in
from handlers.slack.button_language import language_behind
from handlers.slack.conversation import Conversation
from handlers.slack.elements import Json
from handlers.slack.membership import Membership
from handlers.slack.rate_limit import RateLimit
from handlers.slack.replies import Origin, whisper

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
    """No listener waits on anything slow: the work goes on after the acknowledgement."""

    def __init__(
        self,
        conversation: Conversation,
        slack: SlackApi,
        membership: Membership,
        people: People,
        dispatcher: Dispatcher,
        is_first_with: Callable[[str, float], Awaitable[bool]],
    ) -> None:
        config = dispatcher.config
        self._people, self._dispatcher = people, dispatcher
        self._membership, self._is_first_with = membership, is_first_with
        self._talk, self._slack = conversation, slack
        # Buttons must work wherever the bot itself posts them.
        self._channels = {*config.slack.channels, *config.posting_channels} if config.slack.channels else None
        self._seen: TTLCache[str, bool] = TTLCache(100_000, _REMEMBER_EVENTS)
        self._rate_limit = RateLimit(config.slack.commands_per_minute)
        self.app = AsyncApp(
            client=slack.new_client(None),
            authorize=_authorizer(slack),
            process_before_response=True,  # otherwise Bolt polls for the ack every 10 ms
            request_verification_enabled=False,  # connection.http_handler does it before parsing anything
        )
        self.app.command(re.compile(".*"))(self._on_command)
        self.app.action(re.compile(".*"))(self._on_click)
        self.app.event(re.compile(".*"))(self._on_event)
        self.app.shortcut(form.CALLBACK)(self._on_shortcut)
        self.app.view(form.CALLBACK)(self._on_submission)

    async def finish(self) -> None:
        """Let the answers under way go out."""
        if self._talk.tasks:
            await asyncio.wait(self._talk.tasks, timeout=_TIME_TO_FINISH)
        for task in list(self._talk.tasks):
            task.cancel()

    def _refusal(self, origin: Origin, is_ours: bool) -> Json | None:
        if not is_ours:
            return blocks.plain(tr("I only answer people from the workspace that installed me."))
        if self._channels and not origin.is_direct and origin.channel not in self._channels:
            return blocks.plain(tr("I'm not set up to answer in this channel."))
        if not self._rate_limit.spend(origin.member):
            limit = self._rate_limit.per_minute
            return blocks.plain(tr("Slow down: the limit is {number} questions a minute.", number=limit))
        return None

    async def _in_their_language(self, origin: Origin, work: Callable[[Origin], Awaitable[None]]) -> None:
        language = await self._people.language_of(origin.member, origin.asked_in)
        with speaking(language):
            await work(replace(origin, language=language))

    async def _on_command(self, ack: AsyncAck, body: Json) -> None:
        deadline = time.monotonic() + _ANSWER_IN_ACK

        async def answer(origin: Origin) -> None:
            if refusal := self._refusal(origin, self._membership.admits_command(body)):
                await ack(**refusal, response_type="ephemeral")
                return
            answering = self._talk.spawn(self._talk.slash(body.get("text") or "", origin))
            await asyncio.wait([answering], timeout=deadline - time.monotonic())
            if not answering.done():
                await ack()  # without a word, since Slack lets nothing replace what a command's acknowledgement says
                self._talk.spawn(self._answer_late(answering, origin))
            elif message := answering.result():
                await ack(**blocks.classic(message), response_type="ephemeral")  # Slack reports no refusal of an ack
            else:
                await ack()

        origin = Origin(body["user_id"], body.get("channel_id"), None, body.get("response_url"))
        await self._in_their_language(origin, answer)

    async def _answer_late(self, answering: asyncio.Task[Json | None], origin: Origin) -> None:
        if message := await answering:
            await whisper(self._slack, message, origin)

    async def _on_click(self, ack: AsyncAck, body: Json, action: Json) -> None:
        await ack()
        container = body.get("container") or {}
        thread = container.get("thread_ts") or (body.get("message") or {}).get("thread_ts")
        channel = container.get("channel_id") or (body.get("channel") or {}).get("id")
        origin = Origin(body["user"]["id"], channel, thread, body.get("response_url"))
        origin = replace(origin, asked_in=language_behind(action), is_a_click=True)
        self._talk.spawn(self._in_their_language(origin, partial(self._answer_click, body, action)))

    async def _on_shortcut(self, ack: AsyncAck, body: Json) -> None:
        await self._on_click(ack, body, {"action_id": "form"})

    async def _on_submission(self, ack: AsyncAck, body: Json) -> None:
        async def submit(origin: Origin) -> None:
            command, errors = form.command_in(body["view"])
            if errors:
                await ack(response_action="errors", errors=errors)
            else:
                await self._on_click(ack, body, {"action_id": "ask", "value": command})

        await self._in_their_language(Origin(body["user"]["id"]), submit)

    async def _open_form(self, trigger: str, origin: Origin) -> None:
        """The trigger lasts 3 s, so this waits for no cluster."""
        context = await self._dispatcher.names_at_hand(await self._people.asker(origin.member, origin.channel))
        view = await asyncio.to_thread(form.view, context)
        await self._slack.call(self._slack.client.views_open(trigger_id=trigger, view=view))

    async def _answer_click(self, body: Json, action: Json, origin: Origin) -> None:
        container, talk = body.get("container") or {}, self._talk
        # The value is only ever a question, and the clicker's own rights decide its answer.
        text = str(action.get("value") or (action.get("selected_option") or {}).get("value") or "")
        mode = action["action_id"].partition(":")[0]
        private = bool(container.get("is_ephemeral")) or not container

        if refusal := self._refusal(origin, await self._membership.admits_click(body)):
            await whisper(self._slack, refusal, origin)
        elif mode == "form":
            await self._open_form(body["trigger_id"], origin)
        elif container.get("type") == "view":
            await talk.at_home(text, origin)
        elif mode == "replace":
            await talk.in_place(text, origin, public=not private)
        elif mode == "share":
            await talk.share(text, origin)
        else:
            visibility = Visibility.PRIVATE if private else Visibility.PUBLIC
            await talk.reply(text, origin, visibility, under=container.get("message_ts"))

    async def _on_event(self, body: Json, event: Json) -> None:
        if event_id := body.get("event_id"):
            if event_id in self._seen:
                return
            self._seen[event_id] = True
        if visibility := _visibility_for(event):
            channel = None if visibility is Visibility.HOME else event.get("channel")
            origin = Origin(event["user"], channel, event.get("thread_ts"))
            self._talk.spawn(self._in_their_language(origin, partial(self._answer_event, body, visibility)))

    async def _answer_event(self, body: Json, visibility: Visibility, origin: Origin) -> None:
        event, talk = body["event"], self._talk
        if "event_id" in body and not await self._is_first_with(str(body["event_id"]), time.time()):
            return
        text = _question_in(event.get("text") or "", self._slack.identity.get("user_id"))

        if refusal := self._refusal(origin, await self._membership.admits_event(body)):
            await whisper(self._slack, refusal, origin)
            return
        origin = replace(origin, files=await job_files_in(self._slack, event))
        if visibility is Visibility.HOME:
            await talk.at_home("home", origin)
        else:
            await talk.reply(text, origin, visibility, under=event.get("ts"))


def _question_in(text: str, our_id: object) -> str:
    """The text without our name. What leads up to that counts too, unless it only leads up to a command."""
    before, *parts = re.split(rf"<@{our_id}(?:\|[^>]*)?>[:,]?", text)
    before, after = before.strip(), " ".join(parts).strip()
    if question_named_in(after) and not (before and negates(before)):
        return after
    return ("\n" if "\n" in after else " ").join([before, after]).strip()


def _visibility_for(event: Json) -> Visibility | None:
    """None if it asks us nothing. An edit asks nothing new, or each typo mended would post another answer."""
    is_from_a_person = event.get("user") and not event.get("bot_id")
    is_new = not event.get("edited") and event.get("subtype") in (None, "thread_broadcast", "file_share")
    if not (is_from_a_person and is_new):
        return None
    is_direct = event.get("channel_type") == "im" or str(event.get("channel")).startswith("D")
    match event.get("type"):
        case "message" if is_direct:
            return Visibility.PRIVATE
        case "app_mention" if not is_direct:
            return Visibility.PUBLIC_ERRORS_TOO
        case "app_home_opened" if event.get("tab") == "home":
            return Visibility.HOME
    return None
