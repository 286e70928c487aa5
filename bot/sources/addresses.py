"""Take the addresses out of an upstream's complaint, for those who have no business with its servers."""

import re

from msgspec.structs import replace

from bot.model import Snapshot

_HOST = r"[\w-]+(?:\.[\w-]+)*"
_FORMS = (
    r"\b[a-z][a-z0-9+]*://[^\s\"'<>]*[^\s\"'<>.,:;)]",  # a URL
    r"\[[\da-f.]*:[\da-f:.]*(?:%\w+)?\](?::\d+)?",  # IPv6, in brackets
    r"(?<![\w:])(?=[\da-f:]*::|(?:[\da-f]+:){7})[\da-f:]{3,}",  # and bare
    r"\b\d{1,3}(?:\.\d{1,3}){3}(?::\d+)?",
    rf"(?<![\w.-])(?=[\d.-]*[a-z]){_HOST}:\d{{2,5}}\b(?!:\d)",  # with a port, unlike a time of day
    r"(?<=[\s\"'(=:,@>])(?<!list )[\w-]+(?:\.[\w-]+)*\.[a-z][\w-]+",  # with a domain, unlike a kind that we list
    # Only the words before it give a short name away.
    rf"(?:(?<=lookup )|(?<=exporter at )|(?<=host[=:])|(?<=connection to the server )){_HOST}",
    rf"(?:(?<=resolve [\"'])|(?<=host[ =][\"'])|(?<=server [\"'])){_HOST}",
    r"(?<=valid for )[^;]+",  # a certificate's names
)
_ADDRESS = re.compile("|".join(_FORMS), re.IGNORECASE)
_GAPS_THAT_NAME_OBJECTS = ("skipped", "uncounted")


def without_addresses(complaint: str) -> str:
    return _ADDRESS.sub("(address hidden)", complaint)


def complaints_in(snapshot: Snapshot) -> set[str]:
    details = {it for gap in snapshot.gaps if gap.code not in _GAPS_THAT_NAME_OBJECTS for it in gap.details}
    return details | {snapshot.usage_unknown} if snapshot.usage_unknown else details


def reworded(snapshot: Snapshot, complaints: dict[str, str]) -> Snapshot:
    gaps = tuple(replace(gap, details=tuple(complaints.get(it, it) for it in gap.details)) for gap in snapshot.gaps)
    usage_unknown = snapshot.usage_unknown and complaints.get(snapshot.usage_unknown, snapshot.usage_unknown)
    return replace(snapshot, gaps=gaps, usage_unknown=usage_unknown)
