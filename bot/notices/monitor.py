"""The bot's regular round: read, advance incidents and watches, record history, and work out the posts."""

import asyncio
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from bot.config import Cluster
from bot.errors import InputError
from bot.model import Node
from bot.model.incidents import Incident, Workload
from bot.model.records import Sample, Watch
from bot.model.units import HOUR, MINUTE
from bot.notices import watches
from bot.notices.announcing import announce
from bot.notices.conditions import Observation, observe
from bot.notices.digest import digest_due
from bot.notices.incidents import advance, key_of, mute_on
from bot.notices.posts import Contacts, Post, incident_posts, owner_posts
from bot.notices.pruning import DELIVERY_PERIOD, prune
from bot.questions.context import Context
from bot.questions.dispatcher import Dispatcher
from bot.questions.people import People
from bot.questions.query import Query
from bot.questions.verbs.watch import query_of
from bot.sources.collector import Collector, Reading
from bot.store import Store

_FIRST_TELEMETRY_PATIENCE = 5  # so that idle GPUs make the first summary


class Monitor:
    def __init__(self, dispatcher: Dispatcher, store: Store, people: People) -> None:
        self._dispatcher = dispatcher
        self._store = store
        self._people = people
        self._config = dispatcher.config
        self._clock = dispatcher.clock
        self._pruned_at = 0.0
        # By cluster, from its last check:
        self._samples: dict[str, tuple[float, Sample]] = {}
        self._nodes: dict[str, Mapping[str, Node]] = {}
        self._contacts: dict[str, dict[str, Contacts]] = {}  # by incident
        self._reset_timers()

    async def check_cluster(self, collector: Collector) -> None:
        """Each cluster has its own round, so that a slow one delays no other."""
        cluster = collector.cluster
        reading = await self._read(collector)
        now = self._clock()
        first_sight = reading.is_current and cluster.name not in self._store.clusters
        before = [it for it in self._store.incidents.all() if it.cluster == cluster.name and it.resolved is None]

        seen = await self._observe(reading, before, now)
        sample = await self._sample(reading)
        after = advance(cluster.name, before, seen, now, self._config, self._store.mutes.all(), first_sight)
        contacts = {it.id: await self._contacts_of(cluster, it) for it in after if it.is_open}
        after = self._announce(cluster, after, contacts, now)

        await asyncio.sleep(0)  # a waiting question goes before the write
        with self._store.transaction():
            self._save(before, after)
            self._add_to_history(cluster.name, sample, now)
            if first_sight:
                self._store.clusters.put(cluster.name, now)
        self._contacts[cluster.name] = contacts

    async def check_watches(self) -> None:
        for watch in self._store.watches.all():
            if watch.ended:
                continue
            later = watches.check(watch, await self._context_for(watch), self._clock())
            if self._store.watches.get(watch.id) == watch:  # unless they changed it meanwhile
                self._store.watches.put(watch.id, later)
            await asyncio.sleep(0)

    def posts(self) -> list[Post]:
        store, now = self._store, self._clock()
        mutes = store.mutes.all()
        incidents = _worth_posting(store.incidents.all(), now)
        contacts: dict[str, Contacts] = {}
        for by_incident in self._contacts.values():
            contacts |= by_incident
        return [
            *(watches.post_for(watch) for watch in store.watches.all() if watch.ended),
            *incident_posts(incidents, mutes, now),
            *(post for post in owner_posts(incidents, contacts, mutes, now) if post.to not in store.opt_outs),
            *self._digest(now),
        ]

    def prune(self) -> None:
        now = self._clock()
        if now - self._pruned_at >= HOUR:
            self._pruned_at = now
            prune(self._store, {collector.cluster.name for collector in self._dispatcher.collectors}, now)

    def _reset_timers(self) -> None:
        """Whatever was under way when the last run stopped was not watched from end to end."""
        with self._store.transaction():
            for incident in self._store.incidents.all():
                if incident.resolved is None:
                    self._store.incidents.put(incident.id, replace(incident, clear_since=None))
            for watch in self._store.watches.all():
                self._store.watches.put(watch.id, replace(watch, seen_at=None))

    async def _read(self, collector: Collector) -> Reading:
        await collector.sample()
        reading = await collector.read()
        if reading.is_current and collector.cluster.name not in self._store.clusters:
            return await collector.read(_FIRST_TELEMETRY_PATIENCE)
        return reading

    async def _observe(self, reading: Reading, unresolved: Sequence[Incident], now: float) -> Observation:
        view = self._dispatcher.view(reading)
        earlier = self._nodes.get(reading.name, {})
        # On a large cluster this takes long enough to delay a question, and it only reads.
        seen = await asyncio.to_thread(observe, reading, view, earlier, set(map(key_of, unresolved)), now)
        if view and reading.is_current:
            self._nodes[reading.name] = view.nodes
        return seen

    async def _sample(self, reading: Reading) -> Sample | None:
        view = self._dispatcher.view(reading)
        if view is None or not reading.is_current or view.snapshot.usage_unknown:
            return None
        return await asyncio.to_thread(view.sample)

    async def _contacts_of(self, cluster: Cluster, incident: Incident) -> Contacts:
        told: dict[str, list[Workload]] = defaultdict(list)
        for workload in incident.condition.owners:
            for contact in await self._people.contacts(workload.user, workload.team):
                if cluster.shows_to(contact, contact) and contact not in self._store.opt_outs:
                    told[contact].append(workload)
        return dict(told)

    def _announce(
        self, cluster: Cluster, incidents: Sequence[Incident], contacts: Mapping[str, Contacts], now: float
    ) -> list[Incident]:
        mutes = self._store.mutes.all()

        def held_back(incident: Incident) -> bool:
            owner_hears_first = incident.condition.kind == "idle" and bool(contacts.get(incident.id))
            in_grace = owner_hears_first and now - (incident.confirmed or now) < self._config.idle.grace
            return in_grace or mute_on(incident, mutes, now) is not None

        return announce(cluster, incidents, now, self._config.notices, held_back)

    def _save(self, before: Sequence[Incident], after: Sequence[Incident]) -> None:
        never_lasted = {incident.id for incident in before} - {incident.id for incident in after}
        for key in never_lasted:
            self._store.incidents.remove(key)
        for incident in after:
            self._store.incidents.put(incident.id, incident)

    def _add_to_history(self, cluster: str, sample: Sample | None, now: float) -> None:
        """A sample counts until the next one. A longer silence than a few missed rounds is a gap."""
        previous = self._samples.pop(cluster, None)
        if sample is None:
            return
        self._samples[cluster] = now, sample
        if previous is None:
            return
        taken_at, previous_sample = previous
        if 0 < now - taken_at <= max(MINUTE, 3 * self._config.notices.check_every):
            self._store.history.add(cluster, taken_at, now, previous_sample)

    async def _context_for(self, watch: Watch) -> Context | None:
        """None if its cluster is no longer in the config, or no longer open to them."""
        query = query_of(watch)
        asker = await self._people.asker(watch.member, watch.channel)
        try:
            readings = [collector.latest() for collector in self._dispatcher.visible(query, asker)]
        except InputError:
            return None
        usable = [it for it in readings if it.is_current and it.snapshot and not it.snapshot.usage_unknown]
        return self._dispatcher.context(query, asker, usable)

    def _digest(self, now: float) -> Iterator[Post]:
        channel = self._config.digest.channel
        if channel and (key := digest_due(self._config.digest, self._store, now)):
            reply = self._dispatcher.reply(Query("report"), self._people.everyone_in(channel), [])
            yield Post(key, channel, reply.document)


def _worth_posting(incidents: Sequence[Incident], now: float) -> list[Incident]:
    """The open and the recent ones, with all that share their messages. An owner may hear of one that has none."""
    recent = [it for it in incidents if it.resolved is None or it.resolved > now - DELIVERY_PERIOD]
    messages = {incident.message for incident in recent if incident.message}
    return [it for it in incidents if it.message in messages or (it.message is None and it.resolved is None)]
