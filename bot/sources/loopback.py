"""Apart from `http`, so that `gpus --server` needn't load aiohttp for it."""

import ipaddress
from contextlib import suppress


def is_loopback_host(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"
