"""The bot's regular round: read, advance incidents and watches, record history, and work out the posts."""

import asyncio
from collections import defaultdict
from datetime import datetime, timedelta

from msgspec.structs import replace

from bot.analysis.accounting import sample_of
from bot.answers.question import Asker
from bot.answers.report import RETENTION
from bot.collector import Collector
from bot.commands import Command, parse
from bot.config import Cluster
from bot.desk import Desk
from bot.errors import InputError
from bot.model import Node
from bot.notices import incidents, posts, watches
from bot.notices.conditions import observe
from bot.notices.posts import Post
from bot.people import People
from bot.store import Incident, Store
from bot.store.history import Sample
from bot.wording import DAY, HOUR, MINUTE

_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_DELIVERY_PERIOD = DAY  # how long we keep trying to say that something is over


class Patrol:
    def __init__(self, desk: Desk, store: Store, people: People) -> None:
        self._desk, self._store, self._people = desk, store, people
        self._config, self._clock = desk.config, desk.clock
        self._samples: dict[str, tuple[float, Sample]] = {}
        self._contacts: dict[str, dict[str, dict[str, list[str]]]] = {}  # by cluster
        self._earlier: dict[str, dict[str, Node]] = {}
        self._pruned_at = 0.0
        # Whatever was under way when the last run stopped was not watched from end to end.
        with store.transaction():
            for incident in store.incidents.all():
                if incident.resolved is None:
                    store.incidents.put(incident.id, replace(incident, clear_since=None))
            for watch in store.watches.all():
                store.watches.put(watch.id, replace(watch, seen_at=None))

    async def check_cluster(self, collector: Collector) -> None:
        """Each cluster has its own round, so that a slow one delays no other."""
        await collector.sample()
        reading = await collector.read()
        cluster, store = collector.cluster, self._store
        first_sight = cluster.name not in store.clusters
        if first_sight and reading.is_current:
            reading = await collector.read(telemetry_patience=5)  # so that idle GPUs make the first summary
        now = self._clock()
        before = [i for i in store.incidents.all() if i.cluster == cluster.name and i.resolved is None]
        view, ongoing = self._desk.view(reading), {(i.condition.kind, i.condition.subject) for i in before}
        # On a large cluster these take long enough to delay a question, and they only read.
        seen = await asyncio.to_thread(observe, reading, view, self._earlier.get(cluster.name, {}), ongoing, now)
        sample = None
        if view and reading.is_current:
            self._earlier[cluster.name] = view.nodes
            sample = None if view.snapshot.usage_unknown else await asyncio.to_thread(sample_of, view)
        first_sight = first_sight and reading.is_current
        after = incidents.advance(cluster.name, before, seen, now, self._config, store.mutes.all(), first_sight)
        contacts = {i.id: await self._contacts_of(cluster, i) for i in after if i.is_open and i.condition.owners}
        mutes = store.mutes.all()

        def held_back(incident: Incident) -> bool:
            owner_first = incident.condition.kind == "idle" and bool(contacts.get(incident.id))
            in_grace = owner_first and now - (incident.confirmed or now) < self._config.idle.grace
            return in_grace or incidents.mute_on(incident, mutes, now) is not None

        after = incidents.announce(cluster, after, now, self._config.notices, held_back)
        await asyncio.sleep(0)
        with store.transaction():
            for key in {incident.id for incident in before} - {incident.id for incident in after}:
                store.incidents.remove(key)
            for incident in after:
                store.incidents.put(incident.id, incident)
            if first_sight:
                store.clusters.put(cluster.name, now)
            self._record(cluster.name, sample, now)
        self._contacts[cluster.name] = contacts

    async def check_watches(self) -> None:
        for watch in self._store.watches.all():
            if watch.ended:
                continue
            command, asker = parse(watch.command), await self._people.asker(watch.member, watch.channel)
            try:
                readings = [collector.latest() for collector in self._desk.visible(command, asker)]
                usable = [r for r in readings if r.is_current and r.snapshot and not r.snapshot.usage_unknown]
                later = watches.check(watch, self._desk.question(command, asker, usable))
            except InputError:  # its cluster is no longer in the config, or no longer open to them
                later = replace(watch, ended=self._clock() if self._clock() >= watch.expires else None)
            if self._store.watches.get(watch.id) == watch:  # unless they changed it meanwhile
                self._store.watches.put(watch.id, later)
            await asyncio.sleep(0)

    def posts(self) -> list[Post]:
        now, store = self._clock(), self._store
        mutes, everything = store.mutes.all(), store.incidents.all()
        live = {i.message for i in everything if (i.resolved or now) > now - _DELIVERY_PERIOD}
        recent = [incident for incident in everything if incident.message in live]
        contacts = {key: told for by_incident in self._contacts.values() for key, told in by_incident.items()}
        personal = posts.owner_posts(recent, contacts, mutes, now)
        return [
            *(watches.post_for(watch) for watch in store.watches.all() if watch.ended),
            *posts.incident_posts(recent, mutes, now),
            *(post for post in personal if post.to not in store.opt_outs),
            *self._digest(now),
        ]

    def prune(self) -> None:
        now, store = self._clock(), self._store
        if now - self._pruned_at < HOUR:
            return
        self._pruned_at = now
        clusters = {collector.cluster.name for collector in self._desk.collectors}
        with store.transaction():
            store.history.prune(now - RETENTION)
            for key, incident in list(store.incidents.items()):
                abandoned = incident.first_seen if incident.cluster not in clusters else now
                if (incident.resolved or abandoned) < now - RETENTION:
                    store.incidents.remove(key)
            for key in [key for key, mute in store.mutes.items() if mute.until < now]:
                store.mutes.remove(key)
            for key in [key for key, watch in store.watches.items() if (watch.ended or now) < now - _DELIVERY_PERIOD]:
                store.watches.remove(key)
            # A delivery outlives its subject, or the subject would be announced again.
            subjects = {name for incident in store.incidents.all() for name in (incident.id, incident.message)}
            for key, delivery in list(store.deliveries.items()):
                if key.partition("/")[0] not in subjects and delivery.at < now - 7 * _DELIVERY_PERIOD:
                    store.deliveries.remove(key)

    async def _contacts_of(self, cluster: Cluster, incident: Incident) -> dict[str, list[str]]:
        told: dict[str, list[str]] = defaultdict(list)
        for user, team, workload in incident.condition.owners:
            for contact in await self._people.contacts(user, team):
                if cluster.shows_to(contact, contact) and contact not in self._store.opt_outs:
                    told[contact].append(workload)
        return told

    def _record(self, cluster: str, sample: Sample | None, now: float) -> None:
        """A sample counts until the next one. A longer silence than a few missed rounds is a gap."""
        previous = self._samples.pop(cluster, None)
        if sample is not None:
            self._samples[cluster] = now, sample
            if previous and 0 < now - previous[0] <= max(MINUTE, 3 * self._config.notices.check_every):
                self._store.history.add(cluster, previous[0], now, previous[1])

    def _digest(self, now: float) -> list[Post]:
        settings, today = self._config.digest, datetime.fromtimestamp(now)
        due = today.replace(hour=settings.hour, minute=0, second=0, microsecond=0)
        due -= timedelta(days=(today.weekday() - _WEEKDAYS.index(settings.day)) % 7)
        key = f"digest-{due:%Y-%m-%d}"
        sent = self._store.deliveries.get(key)
        watched_before = any(first_read < due.timestamp() for first_read in self._store.clusters.all())
        if not (settings.channel and watched_before and 0 <= now - due.timestamp() < DAY) or (sent and sent.ts):
            return []
        reply = self._desk.reply(Command("report"), Asker(channel=settings.channel, public=True), [])
        return [Post(key, settings.channel, reply.answer)]
