"""The replies in the thread of a channel's message."""

from collections.abc import Sequence

from bot.languages import tr, tr_n
from bot.model.incidents import Incident, ThreadNews
from bot.notices.messages.shared import maintenance_phase, names_of, recovery, seconds_lasted, sentences, tone_of
from bot.wording.amounts import duration
from bot.wording.document import Document
from bot.wording.incidents import state_text


def reply_message(change: ThreadNews, incidents: Sequence[Incident], at: float) -> Document:
    """What the thread hears when these incidents change in the same way at once."""
    first = incidents[0]
    names = names_of(incidents, 10)
    match change:
        case "resolved":
            return Document(_resolved(incidents, names), tone="recovered")
        case "relapsed":
            return Document(_relapsed(incidents, names), tone=tone_of(incidents))
        case "joined":
            # Translators: as in "Also down: wrk-3 and wrk-4."
            return Document(tr("Also {state}: {names}.", state=state_text(first.condition), names=names))
        case "drained":
            return Document(tr_n("{nodes} is empty now.", "{nodes} are empty now.", len(incidents), nodes=names))
        case "reminder":
            return Document(_reminder(incidents, names, at))
    return Document(maintenance_phase(first.condition, change), tone="planned")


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
