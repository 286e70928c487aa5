"""Incidents over time: confirmed when they last, and resolved when they stay clear."""

import hashlib
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from bot.config import Config, Notices
from bot.model.incidents import Condition, Event, Incident, ThreadNews
from bot.model.records import Mute
from bot.notices.conditions import Key, Observation


def mute_on(incident: Incident, mutes: Iterable[Mute], now: float) -> Mute | None:
    covering = (mute for mute in mutes if mute.until > now and mute.covers(incident.cluster, incident.condition))
    return max(covering, key=lambda mute: mute.until, default=None)


def key_of(incident: Incident) -> Key:
    return incident.condition.kind, incident.condition.subject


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
    known = {key_of(incident): incident for incident in incidents}
    for key, condition in seen.present.items():
        if key not in known:
            known[key] = Incident(_new_id(cluster, key, now), cluster, condition, now, first_sight)
    advanced = []
    for incident in known.values():
        later = _one_check_later(incident, seen, now, config)
        if later is None:
            continue
        if later.events != incident.events and mute_on(incident, mutes, now):
            later = replace(later, events=incident.events)
        advanced.append(later)
    return advanced


def _new_id(cluster: str, key: Key, now: float) -> str:
    return hashlib.sha256(repr((cluster, *key, now)).encode()).hexdigest()[:12]


def _one_check_later(incident: Incident, seen: Observation, now: float, config: Config) -> Incident | None:
    key = key_of(incident)
    if key in seen.present:
        return _persisting(incident, seen.present[key], now, config)
    is_clear = seen.is_clear(key)
    is_hidden = key in seen.unknown  # behind another trouble, and that is not time that it lasted
    if incident.confirmed is None and (is_clear or is_hidden):
        return None
    if not is_clear:
        return replace(incident, clear_since=None)  # a recovery has to be watched from end to end
    return _clearing(incident, now, config.notices, gone=incident.condition.subject not in seen.subjects)


def _persisting(incident: Incident, condition: Condition, now: float, config: Config) -> Incident:
    condition = _keep_original_details(incident.condition, condition)
    confirmed = incident.confirmed
    if confirmed is None and now - incident.first_seen >= _must_last(condition, config):
        confirmed = now
    events = incident.events
    if incident.message:
        already_told = {event.what for event in events}  # once each, however often pods come and go
        changes = _changes(incident, condition, now, config.notices)
        events += tuple(Event(now, change) for change in changes if change not in already_told)
    relapses = incident.relapses + (incident.clear_since is not None)
    return replace(
        incident, condition=condition, confirmed=confirmed, relapses=relapses, clear_since=None, events=events
    )


def _keep_original_details(old: Condition, new: Condition) -> Condition:
    if new.kind == "down" and old.work:  # evictions soon hide whose work was lost
        new = replace(new, work=old.work, owners=old.owners)
    if new.kind == "drain":
        new = replace(new, owners=old.owners or new.owners)
    if new.kind != "maintenance":
        new = replace(new, since=old.since)  # a relapse is no new beginning
    if (new.nodes, new.gpus) == (old.nodes, old.gpus):
        new = replace(new, peak_percent=old.peak_percent)  # or each wobble of the peak would be an edit
    return new


def _must_last(condition: Condition, config: Config) -> float:
    notices = config.notices
    if condition.kind == "blind":
        return 5 * notices.confirm_after if notices.blind_after is None else notices.blind_after
    if condition.phase == "empty":
        return max(notices.confirm_after, config.idle.window)
    return notices.confirm_after


def _changes(incident: Incident, condition: Condition, now: float, notices: Notices) -> list[ThreadNews]:
    """That are news in its thread."""
    changes: list[ThreadNews] = []
    old_phase = incident.condition.phase
    has_emptied = old_phase == "draining" and condition.phase == "drained"
    if has_emptied or (condition.kind == "maintenance" and condition.phase != old_phase):
        changes.append(condition.phase)
    if condition.kind == "drain" and now - incident.first_seen >= notices.remind_after:
        changes.append("reminder")
    return changes


def _clearing(incident: Incident, now: float, notices: Notices, gone: bool) -> Incident:
    clear_since = incident.clear_since or now
    if now - clear_since < notices.recover_after:
        return replace(incident, clear_since=clear_since)
    events = (*incident.events, Event(now, "resolved")) if incident.message else ()
    return replace(incident, clear_since=clear_since, resolved=clear_since, gone=gone, events=events)
