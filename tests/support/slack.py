"""A stand-in for Slack on loopback: the Web API, Socket Mode and response URLs, as strict as documented."""

import asyncio
import itertools
import json
import re
import time
from collections import Counter, defaultdict

from aiohttp import WSMsgType, web

from tests.support import block_kit
from tests.support.machine import eventually

BOT_TOKEN, APP_TOKEN, TEAM, BOT = "xoxb-test-token", "xapp-test-token", "T1", "UBOT"
SCOPES = {
    "chat.postMessage": "chat:write",
    "chat.update": "chat:write",
    "chat.delete": "chat:write",
    "conversations.list": "channels:read",
    "chat.postEphemeral": "chat:write",
    "conversations.open": "im:write",
    "conversations.history": "channels:history",
    "conversations.replies": "channels:history",
    "files.getUploadURLExternal": "files:write",
    "files.completeUploadExternal": "files:write",
    "files.info": "files:read",
    "users.lookupByEmail": "users:read.email",
    "users.info": "users:read",
}
_BURST = 4  # posts that a channel takes at once, before its one a second
_PER_MINUTE = dict.fromkeys(["chat.update", "conversations.open", "conversations.history", "users.lookupByEmail"], 60)


def has_a_table(message):
    return any(block["type"] == "table" for block in message.get("blocks") or ())


class Refusal(Exception):
    pass


class Slack:
    def __init__(self, scopes, clock=time.time):
        self.scopes, self.clock = set(scopes), clock
        self.member_of = {"C1", "C2", "CNOTICES"}
        self.emails = {}  # by member
        self.organisation = None  # set on Enterprise Grid
        self.homes_of = {}  # by member: their workspace and organisation, where those aren't ours
        self.shared_with_outsiders = set()  # channels
        self.departed, self.invisible = set(), set()  # members
        self.errors = {}  # by method, or by channel for posts
        self.refuses_blocks = self.refuses_tables = False
        self.locales, self.zones = {}, {}  # by member
        self.modals, self._triggers = [], set()
        self.response_urls_expired = False
        self.upload_status = 200
        self.token = BOT_TOKEN
        self.intercept = None  # async (method, proceed) -> response, to inject faults
        self.refuse_handshakes = 0
        self.violations = []
        self._attached, self._described = {}, {}
        self.before_download = []  # responses, each given once in place of the file
        self._serial = itertools.count(1)
        self.sockets, self._acks = [], {}
        self.goodbye_takes = 0  # seconds to arrive, during which we go on sending into a closing socket
        self.forget()

    def forget(self):
        self.messages, self.private, self.uploads, self.homes = [], [], [], {}
        self.calls, self._files, self._responders = Counter(), {}, {}
        self._allowance = defaultdict(lambda: (_BURST, 0))
        self._called_at = defaultdict(list)

    async def __aenter__(self):
        site = web.Application(client_max_size=2**24)
        site.router.add_route("*", "/api/{method}", self._api)
        site.add_routes([web.get("/socket", self._socket), web.post("/hooks/{id}", self._respond)])
        site.router.add_post("/upload/{id}", self._upload)
        site.router.add_get("/files/{id}", self._download)
        self._runner = web.AppRunner(site, access_log=None, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=1024).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        self.environment = {
            "SLACK_BOT_TOKEN": BOT_TOKEN,
            "SLACK_APP_TOKEN": APP_TOKEN,
            "SLACK_API_URL": f"{self.url}/api/",
        }
        return self

    async def __aexit__(self, *_):
        await self.drop_sockets()
        await self._runner.cleanup()
        assert not self.violations

    # What people see

    def parents(self, channel="CNOTICES"):
        return [m for m in self.messages if m["channel"] == channel and not m.get("thread_ts")]

    def thread(self, parent):
        return [m for m in self.messages if m.get("thread_ts") == parent["ts"]]

    def direct(self, member):
        return self.parents(f"D{member}")

    # What people do

    @property
    def connected(self):
        return bool(self.sockets)

    async def drop_sockets(self):
        for socket in list(self.sockets):
            await socket.close()

    async def ask_to_reconnect(self):
        await self.sockets[-1].send_json({"type": "disconnect", "reason": "refresh_requested"})

    def command_payload(self, text, user="U1", channel="C1", **more):
        payload = {"command": "/gpus", "text": text, "user_id": user, "channel_id": channel, "team_id": TEAM}
        payload |= {"enterprise_id": self.organisation} if self.organisation else {}
        return payload | {"response_url": self._response_url(channel, user), **more}

    async def command(self, text, user="U1", channel="C1", **more):
        """The message in the acknowledgement, if there is one."""
        started = time.perf_counter()
        payload = self.command_payload(text, user, channel, **more)
        ack = await self._envelope("slash_commands", payload)
        if has_a_table(ack or {}):
            self.violations.append("a table in an acknowledgement, whose refusal nobody would hear of")
        return ack and self._private(channel, user, ack | {"took": time.perf_counter() - started})

    async def answer_to(self, text):
        """To a command, whether it comes in the acknowledgement or, on a busy machine, after it."""
        earlier = len(self.private)
        await self.command(text)
        return (await eventually(lambda: self.private[earlier:]))[0]

    async def click(self, message, label, user="U1", team=TEAM, value=None):
        control = next(
            c for c in block_kit.controls_of(message) if (c.get("text") or c["placeholder"])["text"] == label
        )
        action = {key: control[key] for key in ("type", "action_id")}
        action |= {"value": value or control["value"]} if "value" in control else {"selected_option": {"value": value}}
        payload = {
            "type": "block_actions",
            "user": {"id": user, "team_id": team},
            "team": {"id": TEAM},  # like the enterprise, the app's own, whoever clicked
            "enterprise": self.organisation and {"id": self.organisation},
            "actions": [action],
            "trigger_id": self._trigger(),
        }
        if message.get("type") == "home":
            payload |= {"container": {"type": "view", "view_id": "V1"}, "view": message}
        else:
            private = message in self.private
            container = {"type": "message", "message_ts": message["ts"], "channel_id": message["channel"]}
            container |= {"is_ephemeral": private} | {k: message[k] for k in ["thread_ts"] if message.get(k)}
            payload |= {"container": container, "channel": {"id": message["channel"]}}
            payload |= {"response_url": self._response_url(message["channel"], user, message)}
            payload |= {} if private else {"message": message}
        await self._envelope("interactive", payload)

    async def shortcut(self, callback, user="U1"):
        payload = {"type": "shortcut", "callback_id": callback, "trigger_id": self._trigger()}
        await self._envelope("interactive", payload | {"user": {"id": user, "team_id": TEAM}, "team": {"id": TEAM}})

    async def submit(self, modal, user="U1", **typed):
        """The errors in the acknowledgement, if there are any."""
        values = {}
        for block in modal["blocks"]:
            element, value = block["element"], typed.get(block["block_id"], block["element"].get("initial_value"))
            chosen = next((option for option in element.get("options", ()) if option["value"] == value), None)
            values[block["block_id"]] = {
                element["action_id"]: {"selected_option": chosen} if "options" in element else {"value": value}
            }
        payload = {"type": "view_submission", "view": modal | {"state": {"values": values}}}
        ack = await self._envelope(
            "interactive", payload | {"user": {"id": user, "team_id": TEAM}, "team": {"id": TEAM}}
        )
        return ack and ack["errors"]

    def _trigger(self):
        self._triggers.add(trigger := f"trigger{next(self._serial)}")
        return trigger

    async def event(self, event, event_id=None):
        wrapper = {"type": "event_callback", "team_id": TEAM, "event_id": event_id or f"Ev{next(self._serial)}"}
        wrapper["is_ext_shared_channel"] = event.get("channel") in self.shared_with_outsiders
        await self._envelope("events_api", wrapper | {"event": event})

    async def mention(self, text, user="U1", channel="C1", times=1, **more):
        """`team` is ours whoever writes, and a message with a file may name no team at all."""
        teams = {} if "files" in more else {"team": TEAM, "user_team": self.homes_of.get(user, (TEAM,))[0]}
        message = self._store(channel, {"user": user, "text": f"<@{BOT}> {text}", **teams, **more})
        for _ in range(times):
            await self.event({**message, "type": "app_mention"}, event_id=f"Ev{message['ts']}")
        return message

    def attachment(self, name, content, user="U1"):
        """For a message's `files`."""
        file_id = f"F{next(self._serial)}"
        self._attached[file_id] = content
        address = f"{self.url}/files/{file_id}"
        file = {"id": file_id, "name": name, "mimetype": "text/plain", "user": user, "url_private_download": address}
        self._described[file_id] = file
        return file

    async def _download(self, request):
        """Without the token or the scope, Slack answers with its login page, and no error."""
        if self.before_download:
            return self.before_download.pop(0)
        if request.headers.get("Authorization") != f"Bearer {self.token}" or "files:read" not in self.scopes:
            return web.Response(text="<html>Sign in</html>", content_type="text/html")
        return web.Response(body=self._attached[request.match_info["id"]])

    async def open_home(self, user="U1"):
        await self.event({"type": "app_home_opened", "user": user, "channel": f"D{user}", "tab": "home"})

    async def _envelope(self, kind, payload):
        envelope_id = str(next(self._serial))
        ack = self._acks[envelope_id] = asyncio.get_running_loop().create_future()
        envelope = {"envelope_id": envelope_id, "type": kind, "payload": payload}
        await self.sockets[-1].send_json(envelope | {"accepts_response_payload": kind == "slash_commands"})
        return await asyncio.wait_for(ack, 3)  # Slack's own deadline

    # The server

    def _ts(self):
        return f"{int(self.clock())}.{next(self._serial):06}"

    def _store(self, channel, message):
        self.messages.append({**message, "channel": channel, "ts": self._ts(), "edits": 0})
        return self.messages[-1]

    def _private(self, channel, user, message):
        self._validate(message)
        self.private.append({**message, "channel": channel, "user": user, "ts": self._ts()})
        return self.private[-1]

    def _validate(self, message, most_blocks=50):
        if (self.refuses_blocks and message.get("blocks")) or (self.refuses_tables and has_a_table(message)):
            raise Refusal("invalid_blocks")
        try:
            assert "blocks_with_a_table" not in message, "an argument that Slack doesn't know"
            block_kit.check(message, most_blocks)
        except Exception as error:
            self.violations.append(repr(error))
            raise Refusal("invalid_blocks") from None

    def _response_url(self, channel, user, message=None):
        key = f"secret{next(self._serial)}"
        self._responders[key] = {"channel": channel, "user": user, "message": message, "uses": 0}
        return f"{self.url}/hooks/{key}"

    async def _respond(self, request):
        responder, body = self._responders[request.match_info["id"]], await request.json()
        responder["uses"] += 1
        try:
            if responder["uses"] > 5 or self.response_urls_expired:
                raise Refusal("used_url" if responder["uses"] > 5 else "expired_url")
            self._validate(body)
        except Refusal as refusal:
            return web.json_response({"ok": False, "error": str(refusal)}, status=404)
        original = responder["message"]  # only one that was clicked: a command's replies can't be replaced
        if original and body.get("replace_original", True):
            original.update(text=body["text"], blocks=body.get("blocks"))
        elif body.get("response_type") == "in_channel":
            self._store(responder["channel"], body)
        else:
            body.pop("thread_ts", None)  # only a post to the channel can be threaded this way
            self._private(responder["channel"], responder["user"], body)
        return web.Response(text="ok")

    async def _socket(self, request):
        if self.refuse_handshakes:
            self.refuse_handshakes -= 1
            self._files[request.query["ticket"]] = "spent"
        if request.query["ticket"] in self._files:
            raise web.HTTPForbidden
        socket = web.WebSocketResponse(autoclose=False)
        await socket.prepare(request)
        await socket.send_json({"type": "hello"})
        self.sockets.append(socket)
        try:
            async for frame in socket:
                if frame.type == WSMsgType.TEXT and (waiter := self._acks.pop(frame.json()["envelope_id"], None)):
                    waiter.done() or waiter.set_result(frame.json().get("payload"))
            await asyncio.sleep(self.goodbye_takes)
        finally:
            self.sockets.remove(socket)
        await socket.close()
        return socket

    async def _upload(self, request):
        self._files[request.match_info["id"]] = await request.read()
        return web.Response(status=self.upload_status, text="OK")

    async def _api(self, request):
        method = request.match_info["method"]
        body = await request.json() if request.content_type == "application/json" else await request.post()
        self.calls[method] += 1

        def proceed():
            return self._handle(method, {**request.query, **body}, request.headers.get("Authorization", ""))

        return await self.intercept(method, proceed, request) if self.intercept else proceed()

    def _handle(self, method, args, authorization):
        try:
            if authorization != f"Bearer {APP_TOKEN if method == 'apps.connections.open' else self.token}":
                raise Refusal("invalid_auth")
            if error := self.errors.get(method) or (method == "chat.postMessage" and self.errors.get(args["channel"])):
                raise Refusal(error)
            recent = self._called_at[method] = [at for at in self._called_at[method] if at > self.clock() - 60]
            if method in _PER_MINUTE:
                if len(recent) >= _PER_MINUTE[method]:
                    raise Refusal("ratelimited")
                recent.append(self.clock())
            if method in SCOPES and SCOPES[method] not in self.scopes:
                raise Refusal("missing_scope")
            result = {"ok": True} | getattr(self, "_" + method.replace(".", "_"))(args)
        except Refusal as refusal:
            result = {"ok": False, "error": str(refusal)}
        if result.get("error") == "ratelimited":
            return web.json_response(result, status=429, headers={"Retry-After": "1"})
        return web.json_response(result, headers={"X-OAuth-Scopes": ",".join(self.scopes)})

    def _joined(self, args, key="channel"):
        if args[key] not in self.member_of:
            raise Refusal("not_in_channel" if args[key].startswith("C") else "channel_not_found")
        return args[key]

    def _message(self, channel, ts, error):
        found = [message for message in self.messages if (message["channel"], message["ts"]) == (channel, ts)]
        if not found:
            raise Refusal(error)
        return found[0]

    def _auth_test(self, _):
        return {"team_id": TEAM, "team": "Test", "user_id": BOT, "bot_id": "B1", "enterprise_id": self.organisation}

    def _apps_connections_open(self, _):
        return {"url": f"{self.url.replace('http', 'ws')}/socket?ticket=t{next(self._serial)}"}

    def _chat_postMessage(self, args):
        channel = self._joined(args)
        self._validate(args)
        if args.get("thread_ts") and self._message(channel, args["thread_ts"], "thread_not_found").get("thread_ts"):
            self.violations.append("threaded under a reply")
        left, at = self._allowance[channel]
        left = min(_BURST, left + self.clock() - at)
        if left < 1:
            raise Refusal("ratelimited")
        self._allowance[channel] = (left - 1, self.clock())
        if not re.fullmatch(r"[\w-]+", args.get("metadata", {}).get("event_type", "")):
            args.pop("metadata", None)
        return {"channel": channel, "ts": self._store(channel, args | {"user": BOT})["ts"]}

    def _chat_update(self, args):
        message = self._message(self._joined(args), args["ts"], "message_not_found")
        self._validate(args)
        message.update(text=args["text"], blocks=args["blocks"], edits=message["edits"] + 1)
        return {"ts": message["ts"]}

    def _chat_delete(self, args):
        message = self._message(self._joined(args), args["ts"], "message_not_found")
        if message["user"] != BOT:
            raise Refusal("cant_delete_message")
        self.messages.remove(message)
        return {"ts": message["ts"]}

    def _chat_postEphemeral(self, args):
        return {"message_ts": self._private(self._joined(args), args["user"], args)["ts"]}

    def _conversations_open(self, args):
        if args["users"] in self.departed:
            raise Refusal("user_disabled")
        self.member_of.add(f"D{args['users']}")
        return {"channel": {"id": f"D{args['users']}"}}

    def _conversations_list(self, args):
        """A page may have fewer channels than its limit."""
        start, public = int(args.get("cursor") or 0), sorted(it for it in self.member_of if it.startswith("C"))
        channels = [{"id": it, "name": it[1:].lower()} for it in public[start : start + 1]]
        return {
            "channels": channels,
            "response_metadata": {"next_cursor": str(start + 1) if public[start + 1 :] else ""},
        }

    def _conversations_history(self, args):
        return self._page(self.parents(self._joined(args))[::-1], args)

    def _conversations_replies(self, args):
        parent = self._message(self._joined(args), args["ts"], "thread_not_found")
        return self._page([parent, *self.thread(parent)], args)

    def _page(self, messages, args):
        """Pages are short, and a new message takes two seconds to show."""
        oldest, start = float(args.get("oldest", 0)), int(args.get("cursor") or 0)
        visible = [message for message in messages if oldest < float(message["ts"]) <= self.clock() - 2]
        with_metadata = args.get("include_all_metadata") in ("1", "true")
        page = [{k: v for k, v in m.items() if with_metadata or k != "metadata"} for m in visible[start : start + 2]]
        more = start + 2 < len(visible)
        return {
            "messages": page,
            "has_more": more,
            "response_metadata": {"next_cursor": str(start + 2) if more else ""},
        }

    def _views_open(self, args):
        if args["trigger_id"] not in self._triggers:
            raise Refusal("invalid_trigger_id")
        self._triggers.remove(args["trigger_id"])
        try:
            block_kit.check_modal(args["view"])
        except ValueError as error:
            self.violations.append(repr(error))
            raise Refusal("invalid_arguments") from None
        self.modals.append(args["view"])
        return {"view": {"id": "V2"}}

    def _views_publish(self, args):
        self._validate(args["view"], most_blocks=100)
        self.homes[args["user_id"]] = args["view"]
        return {"view": {"id": "V1"}}

    def _files_info(self, args):
        if args["file"] not in self._described:
            raise Refusal("file_not_found")
        return {"file": self._described[args["file"]]}

    def _files_getUploadURLExternal(self, _):
        file_id = f"F{next(self._serial)}"
        return {"file_id": file_id, "upload_url": f"{self.url}/upload/{file_id}"}

    def _files_completeUploadExternal(self, args):
        file_id, channel = json.loads(args["files"])[0]["id"], self._joined(args, "channel_id")
        self.uploads.append({"channel": channel, "thread_ts": args.get("thread_ts"), "content": self._files[file_id]})
        return {"files": [{"id": file_id}]}

    def _users_info(self, args):
        member = args["user"]
        if member in self.invisible:
            raise Refusal("user_not_visible")
        team, organisation = self.homes_of.get(member, (TEAM, self.organisation))
        profile = {"email": self.emails.get(member)} if "users:read.email" in self.scopes else {}
        locale = {"locale": self.locales.get(member, "en-US")} if args.get("include_locale") in ("1", "true") else {}
        zone = {"tz": self.zones[member]} if member in self.zones else {}
        grid = {"enterprise_user": {"enterprise_id": organisation}} if organisation else {}
        return {"user": {"id": member, "team_id": team, "profile": profile, **grid, **locale, **zone}}

    def _users_lookupByEmail(self, args):
        for member, email in self.emails.items():
            if email == args["email"]:
                return {"user": {"id": member}}
        raise Refusal("users_not_found")
