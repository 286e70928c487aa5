"""The replies in the thread of a channel's message."""

from collections import defaultdict
from collections.abc import Sequence

from bot.languages import figure, tr, tr_n
from bot.model import hostlist
from bot.model.incidents import NODE_KINDS, Incident, ThreadNews
from bot.notices.messages.shared import (
    maintenance_phase,
    name_of,
    names_of,
    recovery,
    seconds_lasted,
    sentences,
    tone_of,
)
from bot.notices.threads import Change, Summary
from bot.wording.amounts import duration
from bot.wording.document import Document, Tone
from bot.wording.incidents import state_text

_MOST_LISTED = 10
_LONGEST_HOST_LIST = 300


def reply_message(change: Change) -> Document:
    is_maintenance = change.incidents[0].condition.kind == "maintenance"
    tones: dict[ThreadNews, Tone] = {"resolved": "recovered", "relapsed": tone_of(change.incidents)}
    usual: Tone = "planned" if is_maintenance else "plain"
    return Document(_sentence(change), tone=tones.get(change.what, usual))


def summary_message(summary: Summary) -> Document:
    """How things stand, and the latest of each node that has changed."""
    latest: dict[str, tuple[ThreadNews, Incident]] = {}
    for change in summary.changes:
        for incident in change.incidents:
            name = incident.condition.subject
            says_back, is_back = change.what == "resolved", name not in summary.still_out
            if says_back == is_back:  # back from a reboot, it may still be drained
                latest[name] = change.what, incident
    alike: dict[tuple[ThreadNews, str], list[Incident]] = defaultdict(list)
    for what, incident in latest.values():
        alike[what, state_text(incident.condition) if what != "resolved" else ""].append(incident)
    news = [_sentence(Change(0, what, incidents)) for (what, _), incidents in sorted(alike.items())]
    return Document(sentences(*news, _tally(len(summary.still_out), summary.so_far)))


def _tally(still_out: int, so_far: int) -> str:
    if so_far == 1:  # drained, and then rebooted
        return tr("It is not back to normal yet.")
    if still_out == so_far:
        return tr("That makes {number} nodes.", number=figure(so_far))
    return tr(
        "Back to normal so far: {back} of {number} nodes.", back=figure(so_far - still_out), number=figure(so_far)
    )


def _sentence(change: Change) -> str:
    incidents = change.incidents
    if change.what == "resolved":  # a node's drain and its reboot are one
        longest = {name_of(incident): incident for incident in sorted(incidents, key=seconds_lasted)}
        incidents = list(longest.values())
    first = incidents[0]
    names = _names(incidents)
    match change.what:
        case "resolved":
            return _resolved(incidents, names)
        case "relapsed":
            return _relapsed(incidents, names)
        case "joined":
            # Translators: as in "Also down: wrk-3 and wrk-4."
            return tr("Also {state}: {names}.", state=state_text(first.condition), names=names)
        case "drained":
            return tr_n("{nodes} is empty now.", "{nodes} are empty now.", len(incidents), nodes=names)
        case "reminder":
            return _reminder(incidents, names, change.at)
    return maintenance_phase(first.condition, change.what)


def _names(incidents: Sequence[Incident]) -> str:
    """A host list names them all, where a plain list would stop short."""
    if len(incidents) > _MOST_LISTED and incidents[0].condition.kind in NODE_KINDS:
        hosts = hostlist.collapse(map(name_of, incidents))
        if len(hosts) <= _LONGEST_HOST_LIST:
            return hosts
    return names_of(incidents, _MOST_LISTED)


def _resolved(incidents: Sequence[Incident], names: str) -> str:
    if len(incidents) == 1:
        return recovery(incidents[0])
    longest = duration(max(map(seconds_lasted, incidents)))
    if any(incident.gone for incident in incidents):
        return tr("{names} are gone or back, after up to {duration}.", names=names, duration=longest)
    return tr("{names} are back to normal, after up to {duration}.", names=names, duration=longest)


def _relapsed(incidents: Sequence[Incident], names: str) -> str:
    """Only a node that was down, or that had a GPU fault, can relapse."""
    number = len(incidents)
    if incidents[0].condition.kind == "down":
        again = tr_n("{nodes} is down again.", "{nodes} are down again.", number, nodes=names)
    else:
        again = tr_n("{nodes} is faulty again.", "{nodes} are faulty again.", number, nodes=names)
    promise = tr_n(
        "It keeps failing: I'll say when that stops.", "They keep failing: I'll say when that stops.", number
    )
    return sentences(again, promise)


def _reminder(incidents: Sequence[Incident], names: str, at: float) -> str:
    return tr_n(
        "{nodes} is still closed after {duration}. Forgotten?",
        "{nodes} are still closed after {duration}. Forgotten?",
        len(incidents),
        nodes=names,
        duration=duration(at - incidents[0].began),
    )
