"""Give each confirmed incident its channel and its message. Those that began together, or have a tie, share one."""

from collections import defaultdict
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from bot.config import Cluster, Notices
from bot.model.incidents import NODE_KINDS, NOTICE_PREFIX, Event, Incident, NoticeKind, Workload
from bot.model.units import MINUTE
from bot.notices.ties import Tie, cause_of, ties_offered, ties_sought

_ONE_OCCASION = 15 * MINUTE  # an owner has one message for all the jobs that are hit within this time

_GroupKey = tuple[str | None, str]  # the channel, and which incidents may share a message there


def announce(
    cluster: Cluster, incidents: Sequence[Incident], now: float, notices: Notices, held_back: Callable[[Incident], bool]
) -> list[Incident]:
    by_id = {}
    for incident in sorted(incidents, key=lambda incident: incident.first_seen):
        # The config may have changed since: a corrected channel hears of what is still open.
        is_being_told = incident.message and incident.resolved is None
        by_id[incident.id] = _routed(cluster, incident, notices) if is_being_told else incident
    due = [it for it in by_id.values() if it.is_open and not it.message and not it.clear_since and not held_back(it)]
    if due:
        messages = _Messages([it for it in by_id.values() if it.message], now, notices)
        for incident in due:
            by_id[incident.id] = messages.place(_routed(cluster, incident, notices))
    return list(by_id.values())


class _Messages:
    """Those that can take more incidents in this round."""

    def __init__(self, announced: Sequence[Incident], now: float, notices: Notices) -> None:
        self._now = now
        self._at_once = max(3, 2 * notices.check_every)
        self._new: dict[tuple[_GroupKey, Tie], str] = {}  # and by cause
        self._latest: dict[_GroupKey, Incident] = {}
        self._by_tie: dict[tuple[str | None, Tie], str | None] = {}  # and by channel
        self._occasions: dict[str | None, float] = {}  # the latest of each message
        self._first_told: dict[str | None, float] = {}
        self._hit: dict[str | None, set[Workload]] = defaultdict(set)
        for incident in announced:
            self._note(incident)

    def place(self, incident: Incident) -> Incident:
        message = self._message_to_join(incident)
        if message and message not in self._new.values():
            joined = Event(self._now, "joined")
            incident = replace(incident, message=message, events=(joined,), occasion=self._occasion(message, incident))
        else:
            cause = cause_of(incident.condition) if _can_roll(incident) else ()
            message = message or self._new.setdefault((_group_key(incident), cause), NOTICE_PREFIX + incident.id)
            incident = replace(incident, message=message)
        self._note(incident)
        return incident

    def _note(self, incident: Incident) -> None:
        message = incident.message
        if incident.resolved is None:
            self._latest[_group_key(incident)] = incident
        if _can_roll(incident):
            self._by_tie |= {(incident.channel, tie): message for tie in ties_offered(incident, self._now)}
        self._first_told.setdefault(message, incident.confirmed or self._now)
        self._occasions[message] = max(self._occasions.get(message, 0), incident.occasion)
        self._hit[message].update(incident.condition.owners)

    def _message_to_join(self, incident: Incident) -> str | None:
        if self._now - (incident.confirmed or self._now) > self._at_once:
            return None  # held back for long, it is news again rather than a footnote to an old message
        if _can_roll(incident):
            tied = (self._by_tie.get((incident.channel, tie)) for tie in ties_sought(incident.condition))
            return next(filter(None, tied), None)
        peer = self._latest.get(_group_key(incident))
        return peer.message if peer and abs(incident.first_seen - peer.first_seen) <= self._at_once else None

    def _occasion(self, message: str, incident: Incident) -> float:
        """An edit makes no phone ring, so a job that is hit much later gets a new message."""
        latest = self._occasions[message]
        is_late = self._now - (latest or self._first_told[message]) > _ONE_OCCASION
        hits_another_job = not self._hit[message].issuperset(incident.condition.owners)
        return self._now if is_late and hits_another_job else latest


def _can_roll(incident: Incident) -> bool:
    return incident.condition.kind in NODE_KINDS and not incident.is_for_the_summary


def _group_key(incident: Incident) -> _GroupKey:
    if incident.is_for_the_summary:
        return incident.channel, "summary"
    if incident.condition.kind == "maintenance":
        return incident.channel, incident.id
    return incident.channel, incident.condition.kind


def _routed(cluster: Cluster, incident: Incident, notices: Notices) -> Incident:
    return replace(incident, channel=channel_for(cluster, incident.condition.kind, notices))


def channel_for(cluster: Cluster, kind: NoticeKind, notices: Notices) -> str | None:
    for route in notices.routes:
        if route.kinds and kind not in route.kinds:
            continue
        if cluster.name in route.clusters:  # naming a restricted cluster is the operator's consent
            return route.channel
        if not route.clusters and cluster.shows_to(None, route.channel):
            return route.channel
    return notices.channel if cluster.shows_to(None, notices.channel) else None
