"""Forget what is no longer needed, so that the state file stays small."""

from collections.abc import Collection

from bot.model.incidents import Incident
from bot.model.records import RETENTION
from bot.model.units import DAY, WEEK
from bot.notices.job_alerts import post_key
from bot.notices.posts import DELIVERY_PERIOD, subject_of
from bot.store import Store, Write, history, job_runs

_ENDED_WATCHES_KEPT = 30 * DAY  # for their "Watch again" buttons
_ALERTS_KEPT = 30 * DAY  # so that none is told twice


def pruning(store: Store, clusters: Collection[str], now: float) -> list[Write]:
    def is_outdated(incident: Incident) -> bool:
        # One on a cluster that has left the config can never be resolved.
        last_relevant = incident.resolved or (now if incident.cluster in clusters else incident.first_seen)
        if incident.left_behind:  # its message can be mended only once there is Slack again
            last_relevant = max(last_relevant, store.clusters.get(incident.cluster, 0))
        return last_relevant < now - RETENTION

    writes = [history.prune(now - RETENTION), job_runs.prune(list(clusters), now - RETENTION)]
    subjects: set[str | None] = set()
    for key, alert in store.alerts.items():
        if alert.at < now - _ALERTS_KEPT:
            writes.append(store.alerts.remove(key))
        elif alert.at > now - WEEK:  # an array's message may be kept up to date for long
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
        if subject_of(key) not in subjects and delivery.at < now - WEEK:
            writes.append(store.deliveries.remove(key))
    return writes
