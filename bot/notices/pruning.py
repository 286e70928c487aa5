"""Forget what is no longer needed, so that the state file stays small."""

from collections.abc import Collection

from bot.model.records import RETENTION
from bot.model.units import DAY, WEEK
from bot.notices.posts import subject_of
from bot.store import Store

DELIVERY_PERIOD = DAY  # how long we keep trying to say that something is over


def prune(store: Store, clusters: Collection[str], now: float) -> None:
    with store.transaction():
        store.history.prune(now - RETENTION)
        for incident in store.incidents.all():
            # One on a cluster that has left the config can never be resolved.
            last_relevant = incident.resolved or (now if incident.cluster in clusters else incident.first_seen)
            if last_relevant < now - RETENTION:
                store.incidents.remove(incident.id)
        for key, mute in list(store.mutes.items()):
            if mute.until < now:
                store.mutes.remove(key)
        for watch in store.watches.all():
            if watch.ended and watch.ended < now - DELIVERY_PERIOD:
                store.watches.remove(watch.id)

        # A delivery outlives its subject, or the subject would be announced again.
        subjects = {name for incident in store.incidents.all() for name in (incident.id, incident.message)}
        for key, delivery in list(store.deliveries.items()):
            if subject_of(key) not in subjects and delivery.at < now - WEEK:
                store.deliveries.remove(key)
