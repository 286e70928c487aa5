"""Forget what is no longer needed, so that the state file stays small."""

from collections.abc import Mapping, Set

from bot.model import Snapshot
from bot.model.alerts import Alert
from bot.model.incidents import Incident
from bot.model.jobs import job_id_or_name
from bot.model.records import RETENTION
from bot.model.units import DAY
from bot.notices.job_alerts import post_key
from bot.notices.posts import DELIVERY_PERIOD, subject_of
from bot.store import Store, Write, history, job_runs

_ENDED_WATCHES_KEPT = 30 * DAY  # for their "Watch again" buttons
_ALERTS_KEPT = 30 * DAY  # so that none is told twice
_OLD_NEWS_KEPT = 2 * DELIVERY_PERIOD  # on a large cluster, there are thousands of messages a day


def pruning(store: Store, clusters: Mapping[str, Snapshot | None], now: float) -> list[Write]:
    """`clusters` has the last snapshot of each in the config."""

    def is_outdated(incident: Incident) -> bool:
        # One on a cluster that has left the config can never be resolved.
        last_relevant = incident.resolved or (now if incident.cluster in clusters else incident.first_seen)
        if incident.left_behind:  # its message can be mended only once there is Slack again
            last_relevant = max(last_relevant, store.clusters.get(incident.cluster, 0))
        return last_relevant < now - RETENTION

    writes = [history.prune(now - RETENTION), job_runs.prune(list(clusters), now - RETENTION)]
    subjects: set[str | None] = set()
    in_open_incidents = {owner.label for it in store.incidents.values() if it.is_open for owner in it.condition.owners}
    going_on = {name: _ids_or_names_in(snapshot) for name, snapshot in clusters.items() if snapshot}
    for key, alert in store.alerts.items():
        is_over = _is_over(alert, going_on.get(alert.cluster), in_open_incidents)
        if alert.at < now - (_OLD_NEWS_KEPT if is_over else _ALERTS_KEPT):
            writes.append(store.alerts.remove(key))
        elif alert.at > now - _OLD_NEWS_KEPT:  # an array's message may be kept up to date for long
            subjects |= {subject_of(post_key(alert, member)) for member in alert.to}
    for incident in store.incidents.values():
        if is_outdated(incident):
            writes.append(store.incidents.remove(incident.id))
        else:
            subjects |= {incident.id, incident.message}
    for key, mute in store.mutes.items():
        if mute.until < now - DELIVERY_PERIOD:
            writes.append(store.mutes.remove(key))
        else:
            subjects.add(mute.message)
    for watch in store.watches.values():
        if watch.ended and watch.ended < now - _ENDED_WATCHES_KEPT:
            writes.append(store.watches.remove(watch.id))

    # A delivery outlives its subject, or the subject would be announced again.
    for key, delivery in store.deliveries.items():
        if subject_of(key) not in subjects and delivery.at < now - _OLD_NEWS_KEPT:
            writes.append(store.deliveries.remove(key))
    return writes


def _is_over(alert: Alert, going_on: Set[str] | None, in_open_incidents: Set[str]) -> bool:
    """Its job has ended for good, and its message stands in for none about a node."""
    if alert.kind == "time_limit":  # an array is warned once for all its tasks
        return going_on is not None and (alert.job_id or alert.workload.name) not in going_on
    if alert.kind not in ("failed", "wasted") or alert.occasion:
        return False
    return in_open_incidents.isdisjoint(told.label for told in alert.jobs.values())


def _ids_or_names_in(snapshot: Snapshot) -> set[str]:
    return {*map(job_id_or_name, snapshot.holders), *map(job_id_or_name, snapshot.waiting)}
