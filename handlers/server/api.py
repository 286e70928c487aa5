"""The routes under /v1. A token sees only its clusters, and is no member of Slack, so it can change nothing."""

from collections.abc import Awaitable, Callable
from functools import partial

import msgspec
from aiohttp import web
from msgspec.structs import replace

from bot import languages
from bot.config import Token
from bot.errors import InputError, UpstreamError
from bot.languages import speaking, tr
from bot.model.units import DAY
from bot.questions.asker import Asker
from bot.questions.dispatcher import Dispatcher
from bot.questions.json_schema import schema
from bot.questions.lanes import Busy, Turns
from bot.questions.parsing.grammar import parse
from bot.questions.parsing.job_file import JobFile, with_file
from bot.questions.query import Query
from bot.questions.reply import Reply
from bot.sources.http import read_token
from handlers.printing.answering import printout_for
from handlers.printing.printout import ZONE_HEADER, Request
from handlers.printing.rendering import with_options
from handlers.server.tokens import shown_to, token_of
from handlers.slack.rate_limit import RateLimit

Handler = Callable[[Request, Token], Awaitable[bytes]]

_WIDTHS = range(20, 2000)


class Api:
    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher
        self._tokens = dispatcher.config.api.tokens
        self._rate_limits = {token.name: RateLimit(token.per_minute) for token in self._tokens}
        self._turns = Turns()
        for token in self._tokens:
            try:
                read_token(token.token_file)
            except UpstreamError as error:
                raise InputError(str(error)) from None

    def routes(self) -> list[web.RouteDef]:
        if not self._tokens:
            return []
        ask, terminal = partial(self._guarded, self._ask), partial(self._guarded, self._terminal)
        asking = [web.get("/v1/ask", ask), web.post("/v1/ask", ask), web.post("/v1/terminal", terminal)]
        return [*asking, web.get("/v1/schema", _schema)]

    async def _guarded(self, handler: Handler, incoming: web.Request) -> web.Response:
        token = token_of(incoming, self._tokens)
        if token is None:
            return wrong_token()
        if not self._rate_limits[token.name].spend(token.name):
            slow_down = tr("Slow down: the limit is {number} questions a minute.", number=token.per_minute)
            return _refusal(429, slow_down, headers={"Retry-After": "60"})
        try:
            request = await _request_in(incoming)
            async with self._turns.take(token.name):
                body = await handler(request, token)
        except InputError as error:
            return _refusal(400, str(error), error.commands)
        except Busy as error:
            return _refusal(429, str(error), headers={"Retry-After": "60"})
        return web.Response(body=body, content_type="application/json", headers={"Cache-Control": "no-store"})

    async def _ask(self, request: Request, token: Token) -> bytes:
        request = Request(request.q, request.file)  # the other fields are the terminal's
        reply = await self._answer(request, token, parse(request.q))
        return await self._dispatcher.lanes.run(lambda: msgspec.json.encode(reply.json()))

    async def _terminal(self, request: Request, token: Token) -> bytes:
        read_names = partial(self._dispatcher.names_known_to, self._asker(request, token))
        answer = partial(self._answer, request, token)
        with speaking(languages.nearest(request.language) or languages.ENGLISH):
            return msgspec.json.encode(await printout_for(request, answer, read_names, self._dispatcher.lanes.run))

    def _asker(self, request: Request, token: Token) -> Asker:
        return Asker(
            clusters=frozenset(it.cluster.name for it in shown_to(token, self._dispatcher.collectors)),
            users=(request.user,) if request.user else (),
            teams=(request.namespace,) if request.namespace else (),
            zone=request.zone,
        )

    async def _answer(self, request: Request, token: Token, query: Query) -> Reply:
        dispatcher = self._dispatcher
        query = with_options(query, request)
        if request.file is not None:
            file = JobFile(request.file_name, request.file.encode(errors="replace"))
            query = await dispatcher.off_the_loop(query, partial(with_file, query, file, dispatcher.config))
        return await dispatcher.ask(query, self._asker(request, token))


async def _request_in(incoming: web.Request) -> Request:
    if incoming.method != "POST":
        return Request(incoming.query.get("q", ""))
    try:
        request = msgspec.json.decode(await incoming.read(), type=Request)
    except web.HTTPRequestEntityTooLarge:
        raise InputError(tr("A server takes files of up to 1 MiB.")) from None
    except (ValueError, RecursionError) as error:
        raise InputError(tr("The body must be JSON with `q`, and perhaps `file`: {reason}", reason=error)) from None
    offset = request.utc_offset if abs(request.utc_offset or 0) < DAY else None
    width = min(max(request.width, _WIDTHS[0]), _WIDTHS[-1])
    return replace(request, width=width, utc_offset=offset, time_zone=incoming.headers.get(ZONE_HEADER))


async def _schema(_: web.Request) -> web.Response:
    return web.json_response(schema())


def wrong_token() -> web.Response:
    return _refusal(401, tr("The token is missing or wrong."), headers={"WWW-Authenticate": "Bearer"})


def _refusal(
    status: int, error: str, commands: list[str] | None = None, headers: dict[str, str] | None = None
) -> web.Response:
    return web.json_response({"error": error, "commands": commands or []}, status=status, headers=headers)
