"""The part of the round that follows one cluster's jobs: it records their history, and alerts their owners."""

import asyncio
from collections.abc import Sequence

from msgspec.structs import replace

from bot.config import Cluster, Config
from bot.model.alerts import Alert
from bot.model.mutes import in_force
from bot.notices.job_alerts import AlertFinder
from bot.notices.job_recorder import JobRecorder
from bot.notices.posts import is_member
from bot.questions.cluster import ClusterView
from bot.questions.forecaster import Forecaster
from bot.questions.people import LookupFailed, People
from bot.store import Store, job_runs

_PLAN_PATIENCE = 1  # a slower plan serves the next round


class JobMonitor:
    def __init__(self, cluster: str, forecaster: Forecaster, store: Store, people: People, config: Config) -> None:
        self._cluster = cluster
        self._forecaster = forecaster
        self._store = store
        self._people = people
        self._alert_finder = AlertFinder(config)
        self._recorder: JobRecorder | None = None

    async def check(self, view: ClusterView, now: float) -> None:
        store, name = self._store, self._cluster
        if self._recorder is None:
            self._recorder = JobRecorder(await asyncio.to_thread(store.unfinished_runs, name))
        if self._recorder.awaits_forecasts:
            await self._forecaster.refresh(view, _PLAN_PATIENCE)
        changes = await asyncio.to_thread(self._recorder.changes, view, self._forecaster.outlook, now)
        found = await asyncio.to_thread(self._alert_finder.alerts, view, changes.updated, store.alerts, now)
        alerts = await self._addressed(view.reading.cluster, found, now)

        writes = [store.alerts.put(alert.key, alert) for alert in alerts]
        if changes.updated or changes.lost:
            writes += [job_runs.put(name, changes.updated), job_runs.remove(name, changes.lost)]
        await store.save(*writes)
        self._recorder.saved(changes, now)

    async def _addressed(self, cluster: Cluster, alerts: Sequence[Alert], now: float) -> list[Alert]:
        """Those that have someone to go to. A muted one waits, as does one whose owner can't be looked up just now."""
        mutes = in_force(self._store.mutes.values(), now)
        addressed = []
        for alert in alerts:
            names = [alert.workload.label, *([alert.stall.node] if alert.stall else [])]
            if any(not mute.snooze for name in names for mute in mutes.on_name(name, cluster.name)):
                continue
            try:
                contacts = await self._people.contacts(alert.workload.user, alert.workload.team)
            except LookupFailed:
                continue
            members = [it for it in contacts if is_member(it) and cluster.shows_to(it, it)]
            if to := tuple(member for member in members if self._store.wants_messages(member)):
                addressed.append(replace(alert, to=to))
            await asyncio.sleep(0)
        return addressed
