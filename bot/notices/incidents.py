"""Incidents over time: confirmed when they last, announced together, and resolved when they stay clear."""

import hashlib
from collections.abc import Callable, Iterable, Sequence

from msgspec.structs import replace

from bot.config import Cluster, Config, Notices
from bot.notices.conditions import Observation
from bot.store import Condition, Event, Incident, Mute


def mute_on(incident: Incident, mutes: Iterable[Mute], now: float) -> Mute | None:
    covering = (mute for mute in mutes if mute.until > now and mute.covers(incident.cluster, incident.condition))
    return max(covering, key=lambda mute: mute.until, default=None)


def advance(
    cluster: str,
    incidents: Sequence[Incident],
    seen: Observation,
    now: float,
    config: Config,
    mutes: Sequence[Mute],
    first_sight: bool,
) -> list[Incident]:
    """The cluster's unresolved incidents, one check later. One that never lasted is left out."""
    known = {(incident.condition.kind, incident.condition.subject): incident for incident in incidents}
    for key, condition in seen.present.items():
        if key not in known:
            known[key] = Incident(_digest(cluster, *key, now), cluster, condition, now, first_sight)
    advanced = []
    for key, incident in known.items():
        if key in seen.present:
            later = _persisting(incident, seen.present[key], now, config)
        elif key in seen.unknown and incident.confirmed is None:
            continue  # time spent hidden behind another trouble is not time that it lasted
        elif not seen.is_clear(key):
            later = replace(incident, clear_since=None)  # a recovery has to be watched from end to end
        elif incident.confirmed is None:
            continue
        else:
            later = _clearing(incident, now, config.notices, gone=key[1] not in seen.subjects)
        if later.events != incident.events and mute_on(incident, mutes, now):
            later = replace(later, events=incident.events)
        advanced.append(later)
    return advanced


def _must_last(condition: Condition, config: Config) -> float:
    notices = config.notices
    if condition.kind == "blind":
        return 5 * notices.confirm_after if notices.blind_after is None else notices.blind_after
    return max(notices.confirm_after, config.idle.window if condition.phase == "empty" else 0)


def _persisting(incident: Incident, condition: Condition, now: float, config: Config) -> Incident:
    old, events = incident.condition, incident.events
    if condition.kind == "down" and old.work:  # evictions soon hide whose work was lost
        condition = replace(condition, work=old.work, owners=old.owners)
    if condition.kind == "drain":
        condition = replace(condition, owners=old.owners or condition.owners)
    if condition.kind != "maintenance":
        condition = replace(condition, since=old.since)  # a relapse is no new beginning
    if condition.phase == "idle":
        condition = replace(condition, reason=old.reason)  # or each wobble of the peak would be an edit
    if incident.message:
        # Once for each phase, however often pods come and go on a draining node.
        is_news = condition.kind == "maintenance" or (old.phase, condition.phase) == ("draining", "drained")
        if is_news and condition.phase != old.phase and all(event.what != condition.phase for event in events):
            events += (Event(now, condition.phase),)
        forgotten = condition.kind == "drain" and now - incident.first_seen >= config.notices.remind_after
        if forgotten and all(event.what != "reminder" for event in events):
            events += (Event(now, "reminder"),)
    lasted = now - incident.first_seen >= _must_last(condition, config)
    return replace(
        incident,
        condition=condition,
        confirmed=incident.confirmed or (now if lasted else None),
        relapses=incident.relapses + (incident.clear_since is not None),
        clear_since=None,
        events=events,
    )


def _clearing(incident: Incident, now: float, notices: Notices, gone: bool) -> Incident:
    clear_since = incident.clear_since or now
    if now - clear_since < notices.recover_after:
        return replace(incident, clear_since=clear_since)
    events = (*incident.events, Event(now, "resolved")) if incident.message else ()
    return replace(incident, clear_since=clear_since, resolved=clear_since, gone=gone, events=events)


def channel_for(cluster: Cluster, condition: Condition, notices: Notices) -> str | None:
    for route in notices.routes:
        named = cluster.name in route.clusters  # naming a restricted cluster is the operator's consent
        if (named or (not route.clusters and cluster.shows_to(None, route.channel))) and (
            not route.kinds or condition.kind in route.kinds
        ):
            return route.channel
    return notices.channel if cluster.shows_to(None, notices.channel) else None


def announce(
    cluster: Cluster, incidents: Sequence[Incident], now: float, notices: Notices, held_back: Callable[[Incident], bool]
) -> list[Incident]:
    """Give each confirmed incident its message. Those that began together share one."""
    together = max(3, 2 * notices.check_every)
    # The config may have changed since: a corrected channel hears of what is still open.
    incidents = [replace(i, channel=channel_for(cluster, i.condition, notices)) if i.message else i for i in incidents]
    # The latest beginning in each message that can still take more.
    open_messages: dict[tuple[str | None, str], Incident] = {}
    for incident in sorted(incidents, key=lambda incident: incident.first_seen):
        if incident.message and incident.resolved is None:
            open_messages[incident.channel, _family(incident)] = incident
    new_messages, announced = set(), []
    for incident in sorted(incidents, key=lambda incident: incident.first_seen):
        if incident.is_open and not incident.message and not incident.clear_since and not held_back(incident):
            channel = channel_for(cluster, incident.condition, notices)
            peer = open_messages.get((channel, _family(incident)))
            # Held back for long, it is news again rather than a footnote to an old message.
            timely = now - (incident.confirmed or now) <= together
            if peer and (
                peer.message in new_messages or (timely and abs(incident.first_seen - peer.first_seen) <= together)
            ):
                events = () if peer.message in new_messages else (Event(now, "joined"),)
                incident = replace(incident, message=peer.message, channel=channel, events=events)
            else:
                incident = replace(incident, message=f"notice-{incident.id}", channel=channel)
                new_messages.add(incident.message)
            open_messages[channel, _family(incident)] = incident
        announced.append(incident)
    return announced


def _family(incident: Incident) -> str:
    if incident.at_start:
        return "summary"
    return incident.id if incident.condition.kind == "maintenance" else incident.condition.kind


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]
