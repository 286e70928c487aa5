"""Text that came from outside: made safe, cut to size, and sorted."""

import re
from functools import lru_cache

# Control characters, bidirectional overrides and lone surrogates.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    return _UNPRINTABLE.sub(" ", text)


def clip(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"


@lru_cache(maxsize=2**15)
def natural(name: str) -> str:
    """A sort key that puts wrk-2 before wrk-10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(8), name)
