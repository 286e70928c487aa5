"""What ties one node's trouble to another's, and for how long. Troubles with no tie never join one message."""

import re
from collections.abc import Hashable, Iterator

from bot.model import Trouble
from bot.model.incidents import Condition, Incident
from bot.model.statuses import GPU_FAULTS
from bot.model.units import HOUR, MINUTE

# The longest pause between two nodes of one incident.
_IF_ALIKE = 5 * MINUTE
_IF_ONE_CAUSE = 15 * MINUTE
LONGEST_PAUSE = 30 * MINUTE  # in an upgrade
_LONGEST_STEP = 6 * HOUR  # of an upgrade, on one node. A drain that lasts longer has left it

_SAY_NO_CAUSE = (
    "not_responding",
    "not_reported_yet",
    "kubelet_not_ready",
    "marked_down",
    "cordoned",
    "no_reason_given",
)
_NO_CAUSE: tuple[Hashable, ...] = ()
_WORD_WITH_A_NUMBER = re.compile(r"(?<!xid )\b(?!xid)[\w.-]*\d[\w.-]*")  # a node, a GPU, a date or a ticket

Tie = tuple[Hashable, ...]


def ties_sought(condition: Condition) -> Iterator[Tie]:
    """The closest first."""
    if not any(trouble.code in GPU_FAULTS for trouble in condition.troubles):  # which no reboot explains
        yield ("after its reboot" if condition.kind == "drain" else "after its drain"), condition.subject
    yield from (tie for tie, _ in _shared(condition))
    if _may_be_an_upgrade(condition):
        yield "next in turn", cause_of(condition)


def ties_offered(incident: Incident, now: float) -> Iterator[Tie]:
    """Those by which a trouble that is confirmed now would join this one's message."""
    condition = incident.condition
    quiet_for = now - _last_moved(incident, now)
    if quiet_for >= _LONGEST_STEP:
        return
    is_upgrade = _may_be_an_upgrade(condition)
    yield from (tie for tie, pause in _shared(condition) if quiet_for < pause)
    if is_upgrade and incident.ended and quiet_for < _IF_ALIKE:  # an upgrade goes on to other models and racks
        yield "next in turn", cause_of(condition)
    # A node's drain and its reboot belong together, whichever is seen first.
    if condition.kind == "drain" and (incident.ended is None or quiet_for < _IF_ALIKE):
        yield "after its drain", condition.subject
    elif condition.kind == "down" and quiet_for < LONGEST_PAUSE:
        yield "after its reboot", condition.subject


def _last_moved(incident: Incident, now: float) -> float:
    """An upgrade takes the next node when it has done with this one."""
    confirmed = incident.confirmed or now
    ended = incident.ended
    if ended and _may_be_an_upgrade(incident.condition) and ended - incident.began < _LONGEST_STEP:
        return ended
    return confirmed


def _shared(condition: Condition) -> Iterator[tuple[Tie, float]]:
    """Each with the longest pause that it bridges."""
    is_upgrade = _may_be_an_upgrade(condition)
    kind = "upgrade" if is_upgrade else condition.kind
    cause = cause_of(condition)
    if_one_cause = LONGEST_PAUSE if is_upgrade else _IF_ONE_CAUSE
    if_alike = LONGEST_PAUSE if is_upgrade else _IF_ALIKE
    places = condition.places.items()

    if cause != _NO_CAUSE:
        yield (kind, cause), if_one_cause
    for level, place in places:
        yield (kind, cause, level, place), if_alike if level == "zone" else if_one_cause
    for level, place in places:
        if level != "zone" and not is_upgrade:
            yield (kind, level, place), _IF_ALIKE
    if condition.driver:
        yield (kind, cause, "driver", condition.driver), if_alike
    for gpus in condition.gpus:
        yield (kind, cause, "model", gpus.model), if_alike


def _may_be_an_upgrade(condition: Condition) -> bool:
    """Any drain may, whatever its words: they tell whether it is a fault (status/spells.py), but not its pace."""
    if condition.kind == "drain" or condition.drained_for:
        return True
    return any(it.during or it.code == "rebooting" for it in condition.troubles)


def cause_of(condition: Condition) -> tuple[Hashable, ...]:
    troubles = condition.drained_for or condition.troubles
    return _cause_in(troubles[0]) if troubles else _NO_CAUSE


def _cause_in(trouble: Trouble) -> tuple[Hashable, ...]:
    """The same for every node that has this trouble for the same cause."""
    trouble = trouble.during or trouble
    if trouble.code in GPU_FAULTS:
        return trouble.code, trouble.count if trouble.code == "xid" else 0
    words = _WORD_WITH_A_NUMBER.sub("#", trouble.detail.lower())
    if words == "not responding" or (not words and trouble.code in _SAY_NO_CAUSE):  # the first is Slurm's
        return _NO_CAUSE
    return trouble.code, trouble.about, words
