"""The bot's regular round: read, advance incidents and watches, record history, and work out the posts.

What grows with the cluster runs in a thread and only reads, so that no question waits for it.
"""

import asyncio
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from bot.config import Cluster
from bot.errors import InputError
from bot.languages import speaking
from bot.model import Node
from bot.model.alerts import Alert
from bot.model.incidents import Incident, Workload
from bot.model.mutes import in_force
from bot.model.records import Sample, Watch
from bot.model.units import HOUR, MINUTE
from bot.notices import job_alerts, watches
from bot.notices.announcing import announce
from bot.notices.conditions import observe
from bot.notices.digest import digest_due
from bot.notices.incidents import advance, key_of, may_change
from bot.notices.job_monitor import JobMonitor
from bot.notices.mute_posts import mute_posts
from bot.notices.posts import Contacts, Post, incident_posts, is_member, owner_posts
from bot.notices.pruning import DELIVERY_PERIOD, pruning
from bot.questions.context import Context
from bot.questions.dispatcher import Dispatcher
from bot.questions.people import LookupFailed, People
from bot.questions.query import Query
from bot.questions.verbs.watch import query_of
from bot.sources.collector import Collector, Reading
from bot.store import Store, Write, history

_FIRST_TELEMETRY_PATIENCE = 5  # so that idle GPUs make the first summary


class Monitor:
    def __init__(self, dispatcher: Dispatcher, store: Store, people: People) -> None:
        self._dispatcher = dispatcher
        self._store = store
        self._people = people
        self._config = dispatcher.config
        self._clock = dispatcher.clock
        self._pruned_at = 0.0
        # What was under way when the last run stopped was not watched from end to end. These have been checked since.
        self._checked_clusters: set[str] = set()
        self._watches_checked = False
        self._jobs = {
            name: JobMonitor(name, forecaster, store, people, self._config)
            for name, forecaster in dispatcher.forecasters.items()
        }
        # By cluster, from its last check:
        self._samples: dict[str, tuple[float, Sample]] = {}
        self._nodes: dict[str, Mapping[str, Node]] = {}
        self._contacts: dict[str, dict[str, Contacts]] = {}  # by incident
        self._unsaved: dict[str, list[Incident]] = {}  # so that incidents go on while the database is away

    async def check_cluster(self, collector: Collector) -> None:
        """Each cluster has its own round, so that a slow one delays no other."""
        cluster = collector.cluster
        reading = await self._read(collector)
        now = self._clock()
        first_sight = reading.is_current and cluster.name not in self._store.clusters

        stored = await asyncio.to_thread(self._recent_incidents, cluster.name, now)
        known = self._unsaved.get(cluster.name, stored)
        changing = [incident for incident in known if may_change(incident, now, self._config.notices)]
        settled = [incident for incident in known if not may_change(incident, now, self._config.notices)]
        changing = await asyncio.to_thread(self._advance, reading, changing, now, first_sight)
        contacts, unreached = await self._contacts_of(cluster, [*settled, *changing])
        hear_first = unreached | {key for key, told in contacts.items() if told}
        changing = await asyncio.to_thread(self._announce, cluster, changing, hear_first, now)
        self._unsaved[cluster.name] = [*settled, *changing]
        self._checked_clusters.add(cluster.name)

        writes = await asyncio.to_thread(self._differences, stored, self._unsaved[cluster.name])
        writes += self._history(cluster.name, await asyncio.to_thread(self._sample, reading), now)
        if first_sight:
            writes.append(self._store.clusters.put(cluster.name, now))
        await self._store.save(*writes)
        del self._unsaved[cluster.name]
        self._contacts[cluster.name] = contacts
        view = self._dispatcher.view(reading)
        if view and reading.is_current and view.snapshot.shows_jobs:
            await self._jobs[cluster.name].check(view, now)

    async def check_watches(self) -> None:
        for watch in [watch for watch in self._store.watches.values() if not watch.ended]:
            context = await self._context_for(watch)
            trusted = watch if self._watches_checked else replace(watch, seen_at=None)
            later = await asyncio.to_thread(watches.check, trusted, context, self._clock())
            if later != watch:
                await self._store.save(self._store.watches.put(watch.id, later, if_still=watch))
        self._watches_checked = True

    async def posts(self) -> list[Post]:
        contacts: dict[str, Contacts] = {}
        for by_incident in self._contacts.values():
            contacts |= by_incident
        since = self._clock() - DELIVERY_PERIOD
        ended_watches = [it for it in self._store.watches.values() if it.ended and it.ended > since]
        alerts = [alert for alert in self._store.alerts.values() if alert.at > since]
        recipients = {watch.member for watch in ended_watches}.union(*(it.to for it in alerts), *contacts.values())
        languages = {member: await self._people.language_of(member) for member in filter(is_member, recipients)}
        return await asyncio.to_thread(self._posts, contacts, ended_watches, alerts, languages)

    async def prune(self) -> None:
        now = self._clock()
        if now - self._pruned_at >= HOUR:
            self._pruned_at = now
            clusters = {collector.cluster.name for collector in self._dispatcher.collectors}
            await self._store.save(*await asyncio.to_thread(pruning, self._store, clusters, now))

    async def _read(self, collector: Collector) -> Reading:
        await collector.sample()
        reading = await collector.read()
        if reading.is_current and collector.cluster.name not in self._store.clusters:
            return await collector.read(_FIRST_TELEMETRY_PATIENCE)
        return reading

    def _recent_incidents(self, cluster: str, now: float) -> list[Incident]:
        return [it for it in self._store.incidents.values() if it.cluster == cluster and _is_recent(it, now)]

    def _advance(self, reading: Reading, incidents: list[Incident], now: float, first_sight: bool) -> list[Incident]:
        if reading.name not in self._checked_clusters:
            incidents = [replace(it, clear_since=None) if it.is_open else it for it in incidents]
        view = self._dispatcher.view(reading)
        ongoing = {key_of(it): it.condition for it in incidents if it.resolved is None}
        seen = observe(reading, view, self._nodes.get(reading.name, {}), ongoing, self._config.prices, now)
        if view and reading.is_current:
            self._nodes[reading.name] = view.nodes
        mutes = in_force(self._store.mutes.values(), now)
        return advance(reading.name, incidents, seen, now, self._config, mutes, first_sight)

    def _sample(self, reading: Reading) -> Sample | None:
        view = self._dispatcher.view(reading)
        if view is None or not reading.is_current or view.snapshot.usage_unknown:
            return None
        return view.fleet.sample()

    async def _contacts_of(
        self, cluster: Cluster, incidents: Sequence[Incident]
    ) -> tuple[dict[str, Contacts], set[str]]:
        """By incident; and the incidents with an owner whom we can't look up this round, and so don't tell yet."""
        contacts: dict[str, Contacts] = {}
        unreached = set()
        for incident in (incident for incident in incidents if incident.confirmed and incident.condition.owners):
            told: dict[str, list[Workload]] = defaultdict(list)
            for workload in incident.condition.owners:
                try:
                    people = await self._people.contacts(workload.user, workload.team)
                except LookupFailed:
                    unreached.add(incident.id)
                    continue
                for contact in people:
                    if cluster.shows_to(contact, contact) and self._store.wants_messages(contact):
                        told[contact].append(workload)
            contacts[incident.id] = dict(told)
            await asyncio.sleep(0)
        return contacts, unreached

    def _announce(
        self, cluster: Cluster, incidents: list[Incident], hear_first: set[str], now: float
    ) -> list[Incident]:
        """`hear_first` has the incidents with an owner to tell."""
        mutes = in_force(self._store.mutes.values(), now)

        def held_back(incident: Incident) -> bool:
            owner_hears_first = incident.condition.kind == "idle" and incident.id in hear_first
            in_grace = owner_hears_first and now - (incident.confirmed or now) < self._config.idle.grace
            return in_grace or mutes.on(incident) is not None

        return announce(cluster, incidents, now, self._config.notices, held_back)

    def _differences(self, before: Sequence[Incident], after: Sequence[Incident]) -> list[Write]:
        table = self._store.incidents
        dropped = {incident.id for incident in before} - {incident.id for incident in after}
        changed = [incident for incident in after if table.get(incident.id) != incident]
        return [*map(table.remove, dropped), *(table.put(incident.id, incident) for incident in changed)]

    def _history(self, cluster: str, sample: Sample | None, now: float) -> list[Write]:
        """A sample counts until the next one. A longer silence than a few missed rounds is a gap."""
        previous = self._samples.pop(cluster, None)
        if sample is None:
            return []
        self._samples[cluster] = now, sample
        if previous is None:
            return []
        taken_at, previous_sample = previous
        is_unbroken = 0 < now - taken_at <= max(MINUTE, 3 * self._config.notices.check_every)
        return [history.add(cluster, taken_at, now, previous_sample)] if is_unbroken else []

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

    def _posts(
        self,
        contacts: Mapping[str, Contacts],
        ended_watches: Sequence[Watch],
        alerts: Sequence[Alert],
        languages: Mapping[str, str],
    ) -> list[Post]:
        """`languages` is by member. Channels have the config's."""

        def language_of(contact: str) -> str:
            return languages.get(contact, self._config.language)

        store, now = self._store, self._clock()
        posts = []
        for watch in ended_watches:
            with speaking(language_of(watch.member)):
                posts.append(watches.post_for(watch))
        for alert in alerts:
            for member in (member for member in alert.to if store.wants_messages(member)):
                with speaking(language_of(member)):
                    posts.append(job_alerts.post_for(alert, member))
        mutes = in_force(store.mutes.values(), now)
        incidents = _worth_posting(store.incidents.all(), now)
        with speaking(self._config.language):
            to_owners = [
                it for it in owner_posts(incidents, contacts, mutes, language_of) if store.wants_messages(it.to)
            ]
            clusters = [collector.cluster for collector in self._dispatcher.collectors]
            of_mutes = mute_posts(store.mutes.all(), clusters, self._config.notices)
            to_channels = list(incident_posts(incidents, mutes))
            channels = self._config.posting_channels
            for post in to_channels:
                if post.to not in channels:  # an incident that is over keeps its channel when the config drops that
                    post.send_if_new = False
            return [*posts, *to_channels, *of_mutes, *to_owners, *self._digest(now)]

    def _digest(self, now: float) -> Iterator[Post]:
        channel = self._config.digest.channel
        if channel and (key := digest_due(self._config.digest, self._store, now)):
            reply = self._dispatcher.reply(Query("report"), self._people.everyone_in(channel), [])
            if not reply.failed:
                yield Post(key, channel, reply.document)


def _is_recent(incident: Incident, now: float) -> bool:
    return incident.resolved is None or incident.resolved > now - DELIVERY_PERIOD


def _worth_posting(incidents: Sequence[Incident], now: float) -> list[Incident]:
    """The open and the recent ones, with all that share their messages. An owner may hear of one that has none."""
    messages = {incident.message for incident in incidents if incident.message and _is_recent(incident, now)}
    return [it for it in incidents if it.message in messages or (it.message is None and _is_recent(it, now))]
