"""Incidents over time: confirmed when they last, and resolved when they stay clear."""

import hashlib
from collections.abc import Sequence

from msgspec.structs import replace

from bot.config import Config, Notices
from bot.model.incidents import Condition, Event, Incident, ThreadNews
from bot.model.mutes import MuteIndex
from bot.notices.conditions import MOST_OWNERS, Key, Observation

_CAN_FLAP = ("down", "lost")
_FLAP_WINDOW = 10  # times `recover_after`: failures that come closer together than this are one incident
_RELAPSES_THAT_CONFIRM = 2  # however short each failure was


def key_of(incident: Incident) -> Key:
    return incident.condition.kind, incident.condition.subject


def may_change(incident: Incident, now: float, notices: Notices) -> bool:
    """It is unresolved, or was resolved so lately that a new failure would reopen it."""
    if incident.resolved is None:
        return True
    could_flap = incident.condition.kind in _CAN_FLAP and not incident.gone
    time_to_confirm = _flap_window(notices) + notices.confirm_after
    return could_flap and now - incident.resolved <= _flap_window(notices) + time_to_confirm


def advance(
    cluster: str,
    incidents: Sequence[Incident],
    seen: Observation,
    now: float,
    config: Config,
    mutes: MuteIndex,
    first_sight: bool,
) -> list[Incident]:
    """The cluster's incidents that `may_change`, one check later. One that never lasted is left out."""
    over = {incident.id: incident for incident in incidents if incident.resolved is not None}
    last_over = {key_of(incident): incident for incident in sorted(over.values(), key=lambda it: it.first_seen)}
    known = {key_of(incident): incident for incident in incidents if incident.resolved is None}
    for key, condition in seen.present.items():
        if key not in known:
            known[key] = Incident(_new_id(cluster, key, now), cluster, condition, now, first_sight)

    advanced = []
    for key, before in known.items():
        later = _one_check_later(before, seen, now, config)
        if later is None:
            continue
        earlier = last_over.get(key)
        if earlier and later.confirmed == now and _is_a_relapse(later, earlier, config.notices):
            before = over.pop(earlier.id)
            later = _reopened(earlier, later, now)
        if later.events != before.events and mutes.on(before):
            later = replace(later, events=before.events)
        advanced.append(later)
    return [*over.values(), *advanced]


def _flap_window(notices: Notices) -> float:
    return _FLAP_WINDOW * notices.recover_after


def _is_a_relapse(new: Incident, earlier: Incident, notices: Notices) -> bool:
    # Its short failures before the last each came within one window.
    return new.first_seen - (earlier.resolved or 0) <= (1 + new.relapses) * _flap_window(notices)


def _reopened(earlier: Incident, new: Incident, now: float) -> Incident:
    """Its thread has heard that it was over, so it must hear that it is not. So must those whose jobs it runs now."""
    condition = replace(new.condition, since=earlier.condition.since, work=new.condition.work or earlier.condition.work)
    return replace(
        earlier,
        condition=condition,
        clear_since=None,
        resolved=None,
        relapses=earlier.relapses + 1 + new.relapses,
        reopened=True,
        times_reopened=earlier.times_reopened + 1,
        events=(*earlier.events, Event(now, "relapsed")) if earlier.keeps_events else earlier.events,
    )


def _new_id(cluster: str, key: Key, now: float) -> str:
    return hashlib.sha256(repr((cluster, *key, now)).encode()).hexdigest()[:12]


def _one_check_later(incident: Incident, seen: Observation, now: float, config: Config) -> Incident | None:
    key = key_of(incident)
    if key in seen.present:
        return _persisting(incident, seen.present[key], now, config)
    is_clear = seen.is_clear(key)
    is_hidden = key in seen.unknown  # behind another trouble, and that is not time that it lasted
    if incident.confirmed is None and is_hidden:
        return None
    if incident.confirmed is None and (is_clear or incident.clear_since):
        return _remembered_blip(incident, now, config.notices)
    if not is_clear:
        return replace(incident, clear_since=None)  # a recovery has to be watched from end to end
    return _clearing(incident, now, config.notices, gone=incident.condition.subject not in seen.subjects)


def _remembered_blip(incident: Incident, now: float, notices: Notices) -> Incident | None:
    """A failure that was too short to be news still counts, if more follow soon."""
    clear_since = incident.clear_since or now
    if incident.condition.kind not in _CAN_FLAP or now - clear_since >= _flap_window(notices):
        return None
    return replace(incident, clear_since=clear_since)


def _persisting(incident: Incident, condition: Condition, now: float, config: Config) -> Incident:
    relapses = incident.relapses + (incident.clear_since is not None)
    confirmed = incident.confirmed
    if confirmed is None and incident.clear_since:  # a new failure, after a blip
        incident = replace(incident, condition=condition, first_seen=now, at_start=False)
    hit = condition.owners
    condition = _keep_original_details(incident.condition, condition)
    if incident.clear_since:  # new jobs may have come while it was back
        condition = replace(condition, owners=tuple(dict.fromkeys([*condition.owners, *hit]))[:MOST_OWNERS])
    has_lasted = now - incident.first_seen >= _must_last(condition, config)
    if confirmed is None and (has_lasted or relapses >= _RELAPSES_THAT_CONFIRM):
        confirmed = now
    events = incident.events
    if incident.keeps_events:
        already_told = {event.what for event in events}  # once each, however often pods come and go
        changes = _changes(incident, condition, now, config.notices)
        events += tuple(Event(now, change) for change in changes if change not in already_told)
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
    """What its thread should hear of, now that it has this condition."""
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
    must_stay_clear = _flap_window(notices) if incident.reopened else notices.recover_after
    if now - clear_since < must_stay_clear:
        return replace(incident, clear_since=clear_since)
    events = (*incident.events, Event(now, "resolved")) if incident.keeps_events else ()
    return replace(incident, clear_since=clear_since, resolved=clear_since, gone=gone, events=events)
