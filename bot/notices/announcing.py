"""Give each confirmed incident its channel and its message. Those that began together share one."""

from collections.abc import Callable, Sequence

from msgspec.structs import replace

from bot.config import Cluster, Notices
from bot.model.incidents import NOTICE_PREFIX, Event, Incident, NoticeKind

_GroupKey = tuple[str | None, str]  # the channel, and which incidents may share a message there


def announce(
    cluster: Cluster, incidents: Sequence[Incident], now: float, notices: Notices, held_back: Callable[[Incident], bool]
) -> list[Incident]:
    in_order = sorted(incidents, key=lambda incident: incident.first_seen)
    # The config may have changed since: a corrected channel hears of what is still open.
    in_order = [
        _routed(cluster, incident, notices) if incident.message and incident.resolved is None else incident
        for incident in in_order
    ]
    # In each group, the incident that began last: its message can still take more.
    latest = {_group_key(incident): incident for incident in in_order if incident.message and incident.resolved is None}
    new_messages: set[str | None] = set()

    announced = []
    for incident in in_order:
        if incident.is_open and not incident.message and not incident.clear_since and not held_back(incident):
            incident = _routed(cluster, incident, notices)
            peer = latest.get(_group_key(incident))
            if peer and peer.message in new_messages:
                incident = replace(incident, message=peer.message)
            elif peer and _began_together(incident, peer, now, notices):
                incident = replace(incident, message=peer.message, events=(Event(now, "joined"),))
            else:
                incident = replace(incident, message=NOTICE_PREFIX + incident.id)
                new_messages.add(incident.message)
            latest[_group_key(incident)] = incident
        announced.append(incident)
    return announced


def _began_together(incident: Incident, peer: Incident, now: float, notices: Notices) -> bool:
    grouping_window = max(3, 2 * notices.check_every)
    # Held back for long, it is news again rather than a footnote to an old message.
    is_timely = now - (incident.confirmed or now) <= grouping_window
    return is_timely and abs(incident.first_seen - peer.first_seen) <= grouping_window


def _group_key(incident: Incident) -> _GroupKey:
    if incident.at_start:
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
