"""Gather one cluster's past for its snapshots' track record, and go through it again only when it has changed."""

import math
import threading
from contextlib import suppress

from bot.errors import StateError
from bot.model import Snapshot
from bot.model.incidents import Incident
from bot.model.job_runs import Accounts
from bot.model.per_snapshot import nodes_by_name
from bot.model.records import Records
from bot.model.track_record import TrackRecord
from bot.model.units import MINUTE
from bot.status import shakiness
from bot.status.outages import Outage, accounted, recorded
from bot.status.shakiness import Spell

_READ_RUNS_EVERY = MINUTE
_STORED_WITHIN = 15 * MINUTE  # of its end, a run is in the store with what is to blame
_MOST_RUNS = 5_000


class NodeHistory:
    def __init__(self, cluster: str, records: Records) -> None:
        self._cluster, self._records = cluster, records
        self._lock = threading.Lock()
        self._incidents: list[Incident] = []
        self.accounts: Accounts | None = None
        self._shown_by_jobs: set[Spell] = set()
        self._node_names: set[str] = set()
        self._runs_read_at, self._latest_end = -math.inf, 0.0
        self._outages: list[Outage] = []
        self._faults: list[Spell] = []

    def track_record(self, snapshot: Snapshot, accounts: Accounts | None, now: float) -> TrackRecord:
        with self._lock:
            self._catch_up(snapshot, accounts, now)
            outages, faults = self._outages, self._faults
        return TrackRecord(shakiness.shaky_among(nodes_by_name(snapshot), faults, now))

    def _catch_up(self, snapshot: Snapshot, accounts: Accounts | None, now: float) -> None:
        nodes = nodes_by_name(snapshot)
        incidents = list(self._records.incidents.values())  # quick to compare, since most are the same objects
        shown_by_jobs = self._with_new_endings(snapshot, accounts, now)
        is_as_it_was = (incidents, shown_by_jobs) == (self._incidents, self._shown_by_jobs)
        if is_as_it_was and accounts is self.accounts and nodes.keys() == self._node_names:
            return
        outages = list(recorded(incident for incident in incidents if incident.cluster == self._cluster))
        if accounts:
            outages += list(accounted(self._cluster, accounts, nodes, outages))
        self._outages, self._faults = outages, shakiness.faults_in(outages, shown_by_jobs, nodes)
        self._incidents, self._shown_by_jobs = incidents, shown_by_jobs
        self.accounts, self._node_names = accounts, set(nodes)

    def _with_new_endings(self, snapshot: Snapshot, accounts: Accounts | None, now: float) -> set[Spell]:
        endings = [job.ending for job in snapshot.ended]
        if accounts and accounts is not self.accounts:
            endings += [run.ending for run in accounts.runs]
        forgotten_before = now - shakiness.FORGOTTEN_AFTER
        if now - self._runs_read_at >= _READ_RUNS_EVERY:
            self._runs_read_at = now
            since = max(forgotten_before, self._latest_end - _STORED_WITHIN)
            with suppress(StateError):  # the present is worth telling without the past
                runs = self._records.ended_since(self._cluster, since, _MOST_RUNS)
                self._latest_end = max([self._latest_end, *(run.ended or 0 for run in runs)])
                endings += [run.ending for run in runs]
        spells = self._shown_by_jobs.union(filter(None, map(shakiness.spell_shown_by, endings)))
        return {spell for spell in spells if spell.ended > forgotten_before}
