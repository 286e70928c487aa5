"""Short names, patterns and host lists: what each takes in."""

import fnmatch
import re
from collections.abc import Callable
from functools import lru_cache, partial

from bot.errors import InputError
from bot.languages import tr
from bot.model.hostlist import HostList, is_listed

# As a pattern, gpu[01-16] would match three one-digit names.
_HOST_LIST = re.compile(r"[^*?]*\[\d+[-,][\d,-]+\][^*?]*")
_BETWEEN_COMMAS = re.compile(r"(?:[^,\[]|\[[^\]]*\]?)+")


def parts_of(text: str) -> list[str]:
    """The names, patterns and host lists between its commas."""
    return list(dict.fromkeys(_BETWEEN_COMMAS.findall(text)))


def is_meant(name: str, typed: str) -> bool:
    """People also type a node's full host name where its cluster knows only the short one."""
    return name_test(typed)(name) or name.lower() == short_host(typed)


def short_host(name: str) -> str:
    """In lower case, up to the first dot."""
    return name.lower().partition(".")[0]


def is_host_list(text: str) -> bool:
    return bool(_HOST_LIST.fullmatch(text))


def is_pattern(text: str) -> bool:
    return any(character in text for character in "*?[") and not is_host_list(text)


@lru_cache(maxsize=1024)
def name_test(text: str) -> Callable[[str], bool]:
    """Whether a host list or a pattern takes in a name, whole or short, in any letter case.

    Raises ValueError for a malformed host list.
    """
    text = text.lower()
    matches: Callable[[str], object]
    if is_host_list(text):
        HostList(text)  # a malformed one is refused now, and not at the first name
        matches = partial(is_listed, host_list=text)
    else:
        matches = re.compile(fnmatch.translate(text)).match

    def test(name: str) -> bool:
        return bool(matches(name.lower()) or ("." in name and matches(short_host(name))))

    return test


def typed_name_test(text: str) -> Callable[[str], bool]:
    try:
        return name_test(text)
    except ValueError as error:
        raise InputError(tr("I can't read that list of nodes: {reason}.", reason=error)) from None
