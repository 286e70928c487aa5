"""Whose token is this, and which clusters does it show?"""

import hmac
import logging
from collections.abc import Sequence

from aiohttp import web

from bot.config import Token
from bot.errors import UpstreamError
from bot.sources.collector import Collector
from bot.sources.http import read_token

log = logging.getLogger(__name__)


def token_of(incoming: web.Request, tokens: Sequence[Token]) -> Token | None:
    scheme, _, presented = incoming.headers.get("Authorization", "").partition(" ")
    if scheme.lower() != "bearer":
        return None
    for token in tokens:
        try:
            if hmac.compare_digest(presented.strip().encode(errors="replace"), read_token(token.token_file).encode()):
                return token
        except UpstreamError as error:
            log.warning("The API token %s is unusable: %s", token.name, error)
    return None


def shown_to(token: Token | None, collectors: Sequence[Collector]) -> list[Collector]:
    """A restricted cluster shows only to a token that names it."""
    if token is None or token.clusters is None:
        return [it for it in collectors if not it.cluster.is_restricted]
    return [it for it in collectors if it.cluster.name in token.clusters]
