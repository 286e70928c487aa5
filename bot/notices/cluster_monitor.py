"""One cluster's round: read it, advance its incidents, record its history, and alert the owners of its jobs.

What grows with the cluster runs in a thread and only reads, so that no question waits for it.
"""

import asyncio
from collections import defaultdict
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from bot.model import Node
from bot.model.alerts import Alert
from bot.model.incidents import Incident, Workload
from bot.model.job_runs import JobRun
from bot.model.mutes import in_force
from bot.model.records import Sample
from bot.model.units import MINUTE
from bot.notices.announcing import announce
from bot.notices.conditions import observe
from bot.notices.endings.alerts import NEWS_FOR, ending_alerts
from bot.notices.endings.groups import EndingGroups, endings_told, has_heard_first
from bot.notices.endings.measuring import Measurer
from bot.notices.incidents import advance, key_of, may_change
from bot.notices.job_alerts import AlertFinder
from bot.notices.job_recorder import JobRecorder
from bot.notices.messages.owners import message_kind
from bot.notices.posts import Contacts, is_member, is_recent
from bot.notices.usual_repair import with_usual_repair
from bot.notices.without_slack import set_aside
from bot.questions.cluster import ClusterView
from bot.questions.dispatcher import Dispatcher
from bot.questions.people import LookupFailed, People
from bot.sources.collector import Collector, Reading
from bot.store import Store, Write, history, job_runs

_FIRST_TELEMETRY_PATIENCE = 5  # so that idle GPUs make the first summary
_MOST_RESUMED = 2000  # ended runs that a restart may have left unmeasured
_PLAN_PATIENCE = 1  # a slower plan serves the next round


class ClusterMonitor:
    def __init__(self, collector: Collector, dispatcher: Dispatcher, store: Store, people: People | None) -> None:
        self.contacts: dict[str, Contacts] = {}  # by incident
        self._collector = collector
        self._cluster = collector.cluster
        self._dispatcher = dispatcher
        self._store = store
        self._people = people  # None without Slack
        self._config = dispatcher.config
        self._alert_finder = AlertFinder(self._config)
        self._measurer = Measurer(collector)
        self._recorder: JobRecorder | None = None
        # From the last round:
        self._has_checked = False
        self._sample: tuple[float, Sample] | None = None  # and when it was taken
        self._nodes: Mapping[str, Node] = {}
        self._unaddressed: list[Alert] = []  # of endings, whose owners couldn't be looked up
        self._unsaved: list[Incident] | None = None  # so that incidents go on while the database is away

    async def check(self) -> None:
        store, name = self._store, self._cluster.name
        reading = await self._read()
        now = self._dispatcher.clock()
        view = await asyncio.to_thread(self._dispatcher.view, reading) if reading.is_current else None
        first_sight = reading.is_current and name not in store.clusters

        stored = await asyncio.to_thread(self._recent_incidents, now)
        known = stored if self._unsaved is None else self._unsaved
        changing = [incident for incident in known if self._may_change(incident, now)]
        settled = [incident for incident in known if not self._may_change(incident, now)]
        changing = await asyncio.to_thread(self._advance, reading, view, changing, now, first_sight)
        contacts: dict[str, Contacts] = {}
        if self._people:
            contacts, unreached = await self._contacts_of([*settled, *changing], self._people)
            hear_first = unreached | {key for key, told in contacts.items() if told}
            self._unsaved = await asyncio.to_thread(self._announce, [*settled, *changing], hear_first, now)
        else:
            self._unsaved = await asyncio.to_thread(set_aside, [*settled, *changing], list(store.deliveries))
        self._has_checked = True

        writes = await asyncio.to_thread(self._differences, stored, self._unsaved)
        writes += await self._history(view, now)
        is_without_slack = self._people is None
        if first_sight or (is_without_slack and name in store.clusters):
            writes.append(store.clusters.put(name, now))  # nothing until now will ever be news
        await store.save(*writes)
        self._unsaved = None
        self.contacts = contacts
        if view and view.snapshot.shows_jobs:
            await self._follow_jobs(view, now)

    async def _read(self) -> Reading:
        await self._collector.sample()
        reading = await self._collector.read()
        if reading.is_current and self._cluster.name not in self._store.clusters:
            return await self._collector.read(_FIRST_TELEMETRY_PATIENCE)
        return reading

    # Incidents

    def _recent_incidents(self, now: float) -> list[Incident]:
        return [it for it in self._store.incidents.values() if it.cluster == self._cluster.name and is_recent(it, now)]

    def _may_change(self, incident: Incident, now: float) -> bool:
        """Without Slack, a relapse is a new incident: its owners' first message must still be told of the end."""
        stays_over = self._people is None and incident.left_behind and incident.resolved is not None
        return may_change(incident, now, self._config.notices) and not stays_over

    def _advance(
        self, reading: Reading, view: ClusterView | None, incidents: list[Incident], now: float, first_sight: bool
    ) -> list[Incident]:
        if not self._has_checked:  # a recovery that began before the last run stopped was not watched from end to end
            incidents = [replace(it, clear_since=None) if it.is_open else it for it in incidents]
        ongoing = {key_of(it): it.condition for it in incidents if it.resolved is None}
        seen = observe(reading, view, self._nodes, ongoing, self._config.prices, now)
        if view:
            self._nodes = view.nodes
        mutes = in_force(self._store.mutes.values(), now)
        incidents = advance(reading.name, incidents, seen, now, self._config, mutes, first_sight)
        past = (it for it in self._store.incidents.values() if it.cluster == reading.name)
        return with_usual_repair(incidents, past, view.snapshot, now) if view else incidents

    async def _contacts_of(self, incidents: Sequence[Incident], people: People) -> tuple[dict[str, Contacts], set[str]]:
        """Whom to tell of each incident; and the incidents with an owner whom we can't look up this round."""
        contacts: dict[str, Contacts] = {}
        unreached = set()
        about_jobs = [incident for incident in incidents if incident.confirmed and incident.condition.owners]
        endings = await asyncio.to_thread(endings_told, self._alerts()) if about_jobs else {}
        for incident in about_jobs:
            told: dict[str, list[Workload]] = defaultdict(list)
            kind = message_kind(incident)
            for workload in incident.condition.owners:
                try:
                    found = await people.contacts(workload.user, workload.team)
                except LookupFailed:
                    unreached.add(incident.id)
                    continue
                for contact in (it for it in found if not has_heard_first(endings, it, workload, incident)):
                    if self._cluster.shows_to(contact, contact) and self._store.wants_messages(contact, kind):
                        told[contact].append(workload)
            contacts[incident.id] = dict(told)
            await asyncio.sleep(0)
        return contacts, unreached

    def _announce(self, incidents: list[Incident], hear_first: set[str], now: float) -> list[Incident]:
        """`hear_first` has the incidents with an owner to tell."""
        mutes = in_force(self._store.mutes.values(), now)

        def held_back(incident: Incident) -> bool:
            owner_hears_first = incident.condition.kind == "idle" and incident.id in hear_first
            told_at = max(incident.confirmed or now, self._store.clusters.get(incident.cluster, 0))
            in_grace = owner_hears_first and now - told_at < self._config.idle.grace
            return in_grace or mutes.on(incident) is not None

        return announce(self._cluster, incidents, now, self._config.notices, held_back)

    def _differences(self, before: Sequence[Incident], after: Sequence[Incident]) -> list[Write]:
        table = self._store.incidents
        dropped = {incident.id for incident in before} - {incident.id for incident in after}
        changed = [incident for incident in after if table.get(incident.id) != incident]
        return [*map(table.remove, dropped), *(table.put(incident.id, incident) for incident in changed)]

    # GPU time and jobs

    async def _history(self, view: ClusterView | None, now: float) -> list[Write]:
        """A sample counts until the next one. A longer silence than a few missed rounds is a gap."""
        previous, self._sample = self._sample, None
        if view is None or view.snapshot.usage_unknown:
            return []
        self._sample = now, await asyncio.to_thread(view.fleet.sample)
        if previous is None:
            return []
        taken_at, sample = previous
        is_unbroken = 0 < now - taken_at <= max(MINUTE, 3 * self._config.notices.check_every)
        return [history.add(view.name, taken_at, now, sample)] if is_unbroken else []

    async def _follow_jobs(self, view: ClusterView, now: float) -> None:
        store, name = self._store, view.name
        forecaster = self._dispatcher.forecasters[name]
        if self._recorder is None:
            just_ended = await asyncio.to_thread(store.records().ended_since, name, now - NEWS_FOR, _MOST_RESUMED)
            self._measurer.note(just_ended)
            self._recorder = JobRecorder(await asyncio.to_thread(store.unfinished_runs, name))
        if self._recorder.awaits_forecasts:
            await forecaster.refresh(view, _PLAN_PATIENCE)
        changes = await asyncio.to_thread(self._recorder.changes, view, forecaster.outlook, now)
        measured = await self._measurer.measured(changes.updated, now)
        alerts = await self._new_alerts(view, [*changes.updated, *measured], now) if self._people else []

        writes = [store.alerts.put(alert.key, alert) for alert in alerts]
        if changes.updated or changes.lost or measured:
            writes += [job_runs.put(name, [*changes.updated, *measured]), job_runs.remove(name, changes.lost)]
        await store.save(*writes)
        self._recorder.saved(changes, now)
        if forecaster.outlook is None and self._recorder.awaits_forecasts:  # or whoever asks first would wait for it
            await forecaster.refresh(view, patience=0)

    async def _new_alerts(self, view: ClusterView, runs: Sequence[JobRun], now: float) -> list[Alert]:
        found = await asyncio.to_thread(self._alert_finder.alerts, view, self._store.alerts, now)
        alerts, _ = await self._addressed(found, now)
        return alerts + await self._alerts_of_endings(view, runs, now)

    async def _alerts_of_endings(self, view: ClusterView, runs: Sequence[JobRun], now: float) -> list[Alert]:
        """Those that are new, and those that now tell of more jobs."""
        since = max(now - NEWS_FOR, self._store.clusters[view.name])

        def group(alerts: Sequence[Alert]) -> list[Alert]:
            groups = EndingGroups(self._alerts(), self._recent_incidents(now), self._store.wants_messages)
            return groups.changed_by(alerts)

        retried = [alert for alert in self._unaddressed if alert.ended and alert.at >= since]
        found = await asyncio.to_thread(ending_alerts, view, runs, since, now)
        addressed, self._unaddressed = await self._addressed([*retried, *found], now)
        return await asyncio.to_thread(group, addressed) if addressed else []

    def _alerts(self) -> list[Alert]:
        return [alert for alert in self._store.alerts.values() if alert.cluster == self._cluster.name]

    async def _addressed(self, alerts: Sequence[Alert], now: float) -> tuple[list[Alert], list[Alert]]:
        """The alerts that aren't muted and have someone to go to; and those whose owner can't be looked up just now."""
        assert self._people
        mutes = in_force(self._store.mutes.values(), now)
        addressed, unreached = [], []
        for alert in alerts:
            names = [alert.workload.label, *([alert.stall.node] if alert.stall else [])]
            if any(not mute.snooze for name in names for mute in mutes.on_name(name, self._cluster.name)):
                continue
            try:
                contacts = await self._people.contacts(alert.workload.user, alert.workload.team)
            except LookupFailed:
                unreached.append(alert)
                continue
            members = [it for it in contacts if is_member(it) and self._cluster.shows_to(it, it)]
            if to := tuple(member for member in members if self._store.wants_messages(member, alert.kind)):
                addressed.append(replace(alert, to=to))
            await asyncio.sleep(0)
        return addressed, unreached
