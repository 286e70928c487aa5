"""Forget what is no longer needed, so that the state file stays small."""

from collections.abc import Collection, Set

from bot.model.alerts import Alert
from bot.model.incidents import Incident
from bot.model.records import RETENTION
from bot.model.units import DAY
from bot.notices.job_alerts import post_key
from bot.notices.posts import DELIVERY_PERIOD, subject_of
from bot.store import Store, Write, history, job_runs

_ENDED_WATCHES_KEPT = 30 * DAY  # for their "Watch again" buttons
_ALERTS_KEPT = 30 * DAY  # so that none is told twice
_OLD_NEWS_KEPT = 2 * DELIVERY_PERIOD  # on a large cluster, there are thousands of messages a day


def pruning(store: Store, clusters: Collection[str], now: float) -> list[Write]:
    def is_outdated(incident: Incident) -> bool:
        # One on a cluster that has left the config can never be resolved.
        last_relevant = incident.resolved or (now if incident.cluster in clusters else incident.first_seen)
        if incident.left_behind:  # its message can be mended only once there is Slack again
            last_relevant = max(last_relevant, store.clusters.get(incident.cluster, 0))
        return last_relevant < now - RETENTION

    writes = [history.prune(now - RETENTION), job_runs.prune(list(clusters), now - RETENTION)]
    subjects: set[str | None] = set()
    in_open_incidents = {owner.label for it in store.incidents.values() if it.is_open for owner in it.condition.owners}
    for key, alert in store.alerts.items():
        kept_for = _OLD_NEWS_KEPT if _is_over(alert, in_open_incidents) else _ALERTS_KEPT
        if alert.at < now - kept_for:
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


def _is_over(alert: Alert, in_open_incidents: Set[str]) -> bool:
    """Its job has ended for good, and its message stands in for none about a node."""
    if alert.kind not in ("failed", "wasted", "time_limit") or alert.occasion:
        return False
    return in_open_incidents.isdisjoint(told.label for told in alert.jobs.values())
