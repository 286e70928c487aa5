"""When a message's thread hears: of each change in one node, and now and then of many nodes.

It is worked out from the stored events alone, so that every replica comes to the same replies.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from bot.model.incidents import NODE_KINDS, Incident, ThreadNews
from bot.model.units import DAY, HOUR, MINUTE
from bot.notices.ties import LONGEST_PAUSE

# How long news gathers for a thread's first reply, its second, and so on. After these it hears only of the end.
_GATHERING = (3 * MINUTE, 15 * MINUTE, 15 * MINUTE, HOUR)
_FEW = 3  # of so few nodes, each recovery is told at once


class Change(NamedTuple):
    """The same thing, happening to some incidents at once."""

    at: float
    what: ThreadNews
    incidents: Sequence[Incident]


class Summary(NamedTuple):
    changes: Sequence[Change]  # since the last one
    still_out: frozenset[str]  # the names of nodes
    so_far: int  # nodes, with those that are back


def replies_due(group: Sequence[Incident], now: float) -> list[Change | Summary]:
    """For the incidents that share a message."""
    nodes = [incident for incident in group if incident.condition.kind in NODE_KINDS]
    others = [incident for incident in group if incident.condition.kind not in NODE_KINDS]
    thread = _Thread(nodes)
    for change in _changes(nodes):
        thread.wait_until(change.at)
        thread.hear(change)
    thread.wait_until(now)
    return [*thread.replies, *_changes(others)]


def _changes(incidents: Sequence[Incident]) -> Iterator[Change]:
    together: dict[tuple[float, ThreadNews], list[Incident]] = defaultdict(list)
    for incident in incidents:
        for event in incident.events:
            together[event.at, event.what].append(incident)
    return (Change(at, what, its) for (at, what), its in sorted(together.items()))


class _Thread:
    """Goes through the changes in order of time."""

    def __init__(self, incidents: Sequence[Incident]) -> None:
        self.replies: list[Change | Summary] = []
        self._members = [it for it in incidents if not it.events or it.events[0].what != "joined"]
        self._out = {incident.id: incident for incident in self._members}
        # A muted incident gets no events.
        self._ended_unheard = [it for it in incidents if it.resolved and not _was_last_heard_to_end(it)]
        self._untold: list[Change] = []
        self._summary_at = math.inf
        self._end: Change | None = None  # that waits to see whether another node follows
        self._has_ended_before = self._was_last_told_the_end = False
        self._reminded_at = -math.inf

    def wait_until(self, now: float) -> None:
        if self._end and now >= self._end.at + LONGEST_PAUSE:
            self._tell_the_end(self._end)
        elif not self._end and now >= self._summary_at:
            self._tell(self._summary())

    def hear(self, change: Change) -> None:
        self._count(change)
        if change.what == "reminder":
            self._remind(change)
        elif change.what == "resolved" and not self._out:
            self._reach_the_end(change._replace(incidents=tuple(self._members)))
        elif self._cannot_wait(change):
            self._untold.append(change)
            self._tell(self._summary() if len(self._untold) > 1 and change.what == "resolved" else change)
        else:
            self._gather(change)

    def _cannot_wait(self, change: Change) -> bool:
        if len(self._members) == 1:
            return True
        if change.what == "relapsed":
            return self._was_last_told_the_end
        are_few_failures = len(self._members) <= _FEW and not self._began_with_a_drain
        return change.what == "resolved" and are_few_failures and self._has_room

    @property
    def _has_room(self) -> bool:
        return len(self.replies) < len(_GATHERING)

    @property
    def _began_with_a_drain(self) -> bool:
        first = self._members[0].condition
        return first.kind == "drain" or bool(first.drained_for)

    def _count(self, change: Change) -> None:
        if change.what == "joined":
            self._members += change.incidents
        if change.what in ("joined", "relapsed"):
            self._out |= {incident.id: incident for incident in change.incidents}
            self._end = None
        elif change.what == "resolved":
            unheard = [it for it in self._ended_unheard if (it.resolved or 0) <= change.at]
            for incident in [*change.incidents, *unheard]:
                self._out.pop(incident.id, None)

    def _gather(self, change: Change) -> None:
        if not self._untold and self._has_room:
            self._summary_at = change.at + _GATHERING[len(self.replies)]
        self._untold.append(change)

    def _summary(self) -> Summary:
        still_out = frozenset(incident.condition.subject for incident in self._out.values())
        so_far = len({incident.condition.subject for incident in self._members})
        return Summary(self._untold, still_out, so_far)

    def _remind(self, change: Change) -> None:
        if change.at >= self._reminded_at + DAY:
            self._reminded_at = change.at
            self.replies.append(change)

    def _reach_the_end(self, end: Change) -> None:
        if len(self._members) > 1 and any(map(_relapsed_unheard, self._members)):
            return
        is_the_last_reply = self._began_with_a_drain and not self._has_room
        if len(self._members) > 1 and (self._has_ended_before or is_the_last_reply):
            self._end = end
        else:
            self._tell_the_end(end)

    def _tell_the_end(self, end: Change) -> None:
        self._tell(end)
        self._has_ended_before = self._was_last_told_the_end = True

    def _tell(self, reply: Change | Summary) -> None:
        self.replies.append(reply)
        self._untold, self._summary_at, self._end = [], math.inf, None
        self._was_last_told_the_end = False


def _relapsed_unheard(incident: Incident) -> bool:
    return incident.resolved is None and _was_last_heard_to_end(incident)


def _was_last_heard_to_end(incident: Incident) -> bool:
    return bool(incident.events) and incident.events[-1].what == "resolved"
