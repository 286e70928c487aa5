"""What the HTTP sources share: timeouts, proxies, secrets in files, and errors in plain words."""

import ipaddress
import os
import ssl
import urllib.request
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import urlencode

import aiohttp
from yarl import URL

from bot.errors import InputError, UpstreamError
from bot.model.units import MIB
from bot.sources.files import read_utf8
from bot.sources.loopback import is_loopback_host
from bot.sources.streams import read_stream

# No total: a large cluster takes long but keeps talking. Silence is what marks a dead peer.
TIMEOUT = aiohttp.ClientTimeout(sock_connect=5, sock_read=20)
_LONGEST_QUERY = 7000  # in a URL: proxies refuse a request line of 8 kB


def proxy_for(url: str) -> str | None:
    """The environment's proxy, by kubectl's rules: NO_PROXY may hold networks, and loopback is direct."""
    address, proxies = URL(url), urllib.request.getproxies()
    if is_loopback_host(address.host or "") or urllib.request.proxy_bypass(address.host or ""):
        return None
    for entry in proxies.get("no", "").split(","):
        with suppress(ValueError):
            if ipaddress.ip_address(address.host or "") in ipaddress.ip_network(entry.strip(), strict=False):
                return None
    return proxies.get(address.scheme)


def read_token(path: str) -> str:
    """Read for every request, because tokens rotate."""
    try:
        token = read_utf8(path, limit=MIB).decode().strip()
    except InputError as error:
        raise UpstreamError(f"can't read the token file {error}") from None
    if len(token.split()) != 1:
        raise UpstreamError(f"the token file {path} must hold one token and nothing else")
    return token


@contextmanager
def reaching(url: str) -> Iterator[None]:
    server = URL(url)
    address = f"{server.host_subcomponent}:{server.port}"  # the rest of a URL may hold a password
    try:
        yield
    except TimeoutError:
        raise UpstreamError(f"{address} stopped answering") from None
    except aiohttp.ClientSSLError as error:
        raise UpstreamError(f"TLS to {address} failed: {error.__cause__}") from None
    except aiohttp.ClientConnectorError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise UpstreamError(f"can't connect to {address}: {cause}") from None
    except (aiohttp.ClientError, OSError) as error:
        raise UpstreamError(f"the connection to {address} failed ({type(error).__name__})") from None


async def fetch(
    url: str,
    *,
    headers: Mapping[str, str] | None = None,
    form: Mapping[str, str] | None = None,
    ca_file: str | None = None,
    take: Callable[[bytes], None] | None = None,
) -> tuple[int, bytes]:
    """The status and the body. With `take`, that gets a good body in pieces, and only the first is returned."""
    try:
        tls = ssl.create_default_context(cafile=os.path.expanduser(ca_file)) if ca_file else None
    except OSError as error:
        raise UpstreamError(f"can't use the CA file {ca_file}: {error.strerror}") from None
    with reaching(url):
        async with (
            aiohttp.ClientSession(timeout=TIMEOUT, headers=headers, proxy=proxy_for(url)) as session,
            # A redirect would carry custom token headers to wherever it points.
            session.request(**_request(url, form), ssl=tls or True, allow_redirects=not headers) as response,
        ):
            return response.status, await read_stream(response.content, take if response.status == 200 else None)


def _request(url: str, form: Mapping[str, str] | None) -> dict[str, Any]:
    """By GET where it can, since a read-only proxy may allow nothing else."""
    if form and len(urlencode(form)) > _LONGEST_QUERY:
        return {"method": "POST", "url": url, "data": form}
    return {"method": "GET", "url": url, "params": form}
