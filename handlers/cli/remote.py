"""`gpus --server URL`: ask a running bot. It loads little, since starting is most of its time."""

import argparse
import http.client
import os
import time
from contextlib import closing, suppress
from urllib.parse import urlsplit

import msgspec
from msgspec.structs import replace

from bot.errors import InputError, UpstreamError
from bot.languages import tr
from bot.model.zones import local_zone_name
from bot.sources.loopback import is_loopback_host
from handlers.cli.output import request_in, show
from handlers.printing.printout import ZONE_HEADER, Printout, Request

_PATIENCE = 150  # seconds: longer than a cluster's first reading may take


class _Refusal(msgspec.Struct):
    error: str
    commands: list[str] = []


class _WrongToken(UpstreamError):
    """Asking again won't help."""


def run(options: argparse.Namespace) -> int:
    request = replace(request_in(options), utc_offset=time.localtime().tm_gmtoff)
    while True:
        try:
            printout = ask(options.server, request)
        except UpstreamError as error:
            if not options.watch or isinstance(error, _WrongToken):
                raise
            printout = Printout([], [str(error)], status=1)  # the bot may only be restarting
        show(printout, options)
        if not options.watch:
            return printout.status
        time.sleep(options.interval)


def ask(server: str, request: Request) -> Printout:
    """It follows no redirect and uses no proxy, so the token goes nowhere else."""
    token = os.environ.get("GPUS_TOKEN", "").strip()
    if not token or not (token.isascii() and token.isprintable()):
        raise InputError(tr("Put the server's token in GPUS_TOKEN."))
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
    if zone := local_zone_name():
        headers[ZONE_HEADER] = zone
    with closing(_connection_to(server)) as connection:
        try:
            path = f"{urlsplit(server).path.rstrip('/')}/v1/terminal"
            connection.request("POST", path, msgspec.json.encode(request), headers)
            response = connection.getresponse()
            body = response.read()
        except (OSError, http.client.HTTPException) as error:
            raise UpstreamError(tr("Can't reach {host}: {reason}.", host=connection.host, reason=error)) from None
    with suppress(msgspec.DecodeError):
        if response.status == 200:
            return msgspec.json.decode(body, type=Printout)
        refusal = msgspec.json.decode(body, type=_Refusal)
        if response.status == 400:
            raise InputError(refusal.error, refusal.commands)
        raise _WrongToken(refusal.error) if response.status == 401 else UpstreamError(refusal.error)
    raise UpstreamError(tr("{host} answered {status}. Is its API on?", host=connection.host, status=response.status))


def _connection_to(server: str) -> http.client.HTTPConnection:
    with suppress(ValueError, http.client.InvalidURL):
        url = urlsplit(server)
        if url.hostname and url.scheme == "https":
            return http.client.HTTPSConnection(url.hostname, url.port or 443, timeout=_PATIENCE)
        if url.hostname and url.scheme == "http" and is_loopback_host(url.hostname):
            return http.client.HTTPConnection(url.hostname, url.port or 80, timeout=_PATIENCE)
    raise InputError(tr("The server's URL must begin with https://. I send a token over plain HTTP only to loopback."))
