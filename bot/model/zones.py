"""Time zones by their names, as Slack and terminals give them."""

import os
from datetime import tzinfo
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError


def zone_called(name: str | None) -> tzinfo | None:
    try:
        return ZoneInfo(name) if name else None
    except (ZoneInfoNotFoundError, ValueError, OSError):
        return None


def local_zone_name() -> str | None:
    """None where this machine's zone has no name that another would know."""
    setting = os.environ.get("TZ", "/etc/localtime").removeprefix(":")
    if os.path.isabs(setting):
        setting = os.path.realpath(setting).rpartition("/zoneinfo/")[2]
    return setting if zone_called(setting) else None
