"""Raw requests to the API server, by our own client or through kubectl or oc."""

import asyncio
import re
import shutil
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import Any
from urllib.parse import urlencode

import aiohttp
import msgspec
from tenacity import RetryCallState, retry, retry_if_exception, stop_after_attempt

from bot.config import Kubernetes
from bot.errors import UpstreamError
from bot.model.text import clip
from bot.model.units import MIB
from bot.sources import process
from bot.sources.http import TIMEOUT, reaching
from bot.sources.kubernetes import kubeconfig
from bot.sources.kubernetes.credentials import Credentials, Unauthenticated, load_in_background

Params = Mapping[str, str]
Peek = Callable[[bytes], None]

_THROTTLED_ATTEMPTS = 5
_LONGEST_RETRY_AFTER = 60
_LARGEST_EVENT = 32 * MIB  # etcd takes objects of 1.5 MiB
_STDOUT, _EXIT_STATUS = b"\x01", b"\x03"  # the first byte of an exec frame names its stream
_KUBECTL_STATUSES = {"Forbidden": 403, "NotFound": 404, "Expired": 410, "Gone": 410}


class Refused(UpstreamError):
    def __init__(self, status: int, message: str, retry_after: float = 1) -> None:
        super().__init__(f"the API server answered {status}: {clip(message, 200)}")
        self.status, self.retry_after = status, retry_after


class Garbled(UpstreamError):
    """The server said yes, but what it sent is not what the protocol promises."""


def if_refused(status: int) -> retry_if_exception:
    return retry_if_exception(lambda error: isinstance(error, Refused) and error.status == status)


def _as_long_as_asked(attempt: RetryCallState) -> float:
    refusal = attempt.outcome and attempt.outcome.exception()
    assert isinstance(refusal, Refused)
    return min(refusal.retry_after, _LONGEST_RETRY_AFTER)


class Api:
    def __init__(self, settings: Kubernetes) -> None:
        self.settings = settings
        # The program that makes our requests, if our own client doesn't.
        self.via: str | None = settings.client if settings.client in ("kubectl", "oc") else None
        self._login: asyncio.Future[Credentials] | None = None
        self._session: aiohttp.ClientSession | None = None

    async def get(self, path: str, params: Params | None = None, *, peek: Peek | None = None) -> bytes:
        """`peek` is shown as much of the reply as arrives first, which may be little. Through kubectl it sees none."""
        if self.via:
            return await self._through(self.via, path, params or {})
        try:
            return await self.send("GET", path, peek=peek, params=params)
        except Unauthenticated as error:
            # With no kubeconfig, kubectl would try an address of its own.
            can_fall_back = self.settings.client == "auto" and kubeconfig.existing_files(self.settings.kubeconfig)
            if not can_fall_back or not (program := next(filter(shutil.which, ("kubectl", "oc")), None)):
                raise
            try:
                content = await self._through(program, path, params or {})
            except Refused:
                self.via = program  # the server answered, so its login works
                raise
            except UpstreamError as second:
                raise Unauthenticated(f"{error}; {second}") from None
            self.via = program
            return content

    async def send(self, method: str, path: str, *, peek: Peek | None = None, **options: Any) -> bytes:
        async with self._request(method, path, **options) as response:
            pieces = [await response.content.readany()]
            if peek:
                peek(pieces[0])
            pieces += [piece async for piece in response.content.iter_any()]
        return b"".join(pieces)

    async def watch(self, path: str, params: Params, silence: float) -> AsyncGenerator[Sequence[bytes]]:
        """Batches of event lines, starting with an empty one when the server accepts the watch."""
        if self.via:
            raise Refused(405, f"{self.via} is only polled")
        timeout = aiohttp.ClientTimeout(sock_connect=TIMEOUT.sock_connect, sock_read=silence)
        async with self._request("GET", path, params=params, timeout=timeout) as response:
            yield []
            # Split by hand: one object can outgrow aiohttp's line buffer.
            unfinished = b""
            async for chunk in response.content.iter_chunked(MIB // 4):
                *lines, unfinished = (unfinished + chunk).split(b"\n")
                if len(unfinished) > _LARGEST_EVENT:
                    raise Garbled("a line of the watch has no end")
                yield lines
                await asyncio.sleep(0)  # buffered chunks would otherwise starve the event loop
            if unfinished.strip():
                raise Garbled("the watch ended in the middle of an event")

    async def execute(self, namespace: str, pod: str, container: str, argv: Sequence[str]) -> bytes:
        """The standard output of a command in a running container. It fails only if there is none."""
        credentials = await self._credentials()
        params = [("container", container), ("stdout", "true"), *(("command", word) for word in argv)]
        output = b""
        with reaching(credentials.server):
            try:
                socket = await self._http().ws_connect(
                    f"{credentials.server}/api/v1/namespaces/{namespace}/pods/{pod}/exec",
                    params=params,
                    protocols=["v4.channel.k8s.io"],
                    **_connection(credentials),
                )
            except aiohttp.WSServerHandshakeError as error:
                raise Refused(error.status, "exec was refused; it needs get and create on pods/exec") from None
            async with socket:
                async for message in socket:
                    frame = message.data if isinstance(message.data, bytes) else b""
                    if frame[:1] == _STDOUT:
                        output += frame[1:]
                    elif frame[:1] == _EXIT_STATUS and b'"Failure"' in frame and not output:
                        raise UpstreamError(f"{argv[0]} failed in the pod: {_message(frame[1:])}")
                    if len(output) > MIB:
                        raise UpstreamError(f"{argv[0]} wrote more than 1 MiB")
        return output

    async def close(self) -> None:
        if self._session:
            await self._session.close()

    def _http(self) -> aiohttp.ClientSession:
        self._session = self._session or aiohttp.ClientSession(timeout=TIMEOUT, read_bufsize=MIB)
        return self._session

    async def _credentials(self) -> Credentials:
        login = self._login
        if login is None or (login.done() and (login.exception() or login.result().is_due_for_renewal)):
            self._login = login = asyncio.wrap_future(load_in_background(self.settings))
        return await asyncio.shield(login)

    @asynccontextmanager
    async def _request(self, method: str, path: str, **options: Any) -> AsyncIterator[aiohttp.ClientResponse]:
        try:
            response = await self._accepted(method, path, **options)
        except Refused as refusal:
            if refusal.status == 401:
                raise Unauthenticated("the API server rejected the credentials (401); log in again") from None
            raise
        with reaching(str(response.url)):
            async with response:
                yield response

    @retry(retry=if_refused(429), wait=_as_long_as_asked, stop=stop_after_attempt(_THROTTLED_ATTEMPTS), reraise=True)
    @retry(retry=if_refused(401), stop=stop_after_attempt(2), reraise=True)
    async def _accepted(self, method: str, path: str, **options: Any) -> aiohttp.ClientResponse:
        """A good response, with its body unread. After a 401, the second attempt logs in afresh."""
        credentials = await self._credentials()
        login = self._login
        with reaching(credentials.server):
            try:
                response = await self._http().request(
                    method, credentials.server + path, **_connection(credentials), **options
                )
            except aiohttp.ClientSSLError:
                self._login = None  # certificates rotate too
                raise
            if response.status < 300:
                return response
            message = _message(await response.read())
        if response.status == 401 and self._login is login:
            self._login = None  # the token has probably rotated or expired
        wait = response.headers.get("Retry-After", "")
        raise Refused(response.status, message, int(wait) if wait.isdecimal() else 1)

    async def _through(self, program: str, path: str, params: Params) -> bytes:
        if not (files := kubeconfig.existing_files(self.settings.kubeconfig)) and not kubeconfig.in_cluster():
            raise UpstreamError(f"no kubeconfig for {program} to use")
        context = [f"--context={self.settings.context}"] if self.settings.context else []
        address = f"{path}?{urlencode(params)}" if params else path
        try:
            return await process.run(program, *context, "get", "--raw", address, env={"KUBECONFIG": ":".join(files)})
        except UpstreamError as error:
            if (found := re.search(r"Error from server \((\w+)\)", str(error))) and found[1] in _KUBECTL_STATUSES:
                raise Refused(_KUBECTL_STATUSES[found[1]], str(error)) from None
            raise


def _connection(credentials: Credentials) -> dict[str, Any]:
    return {
        "headers": credentials.headers,
        "ssl": credentials.tls,
        "server_hostname": credentials.server_name,
        "proxy": credentials.proxy,
    }


def _message(body: bytes) -> str:
    try:
        return str(msgspec.json.decode(body)["message"])
    except (ValueError, KeyError, TypeError):
        return body[:200].decode(errors="replace").strip()
