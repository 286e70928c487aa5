"""Gather one cluster's past for its snapshots' track record, and go through it again only when it has changed."""

import math
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress

from bot.errors import StateError
from bot.model import Node, Snapshot
from bot.model.incidents import Incident
from bot.model.job_runs import Accounts
from bot.model.per_snapshot import nodes_by_name, once_per_snapshot
from bot.model.records import Records
from bot.model.track_record import TrackRecord
from bot.model.units import MINUTE
from bot.status import (
    FORGOTTEN_AFTER,
    NodeStatus,
    Spell,
    backs_of,
    faults_in,
    out_of_service,
    shaky_among,
    spell_shown_by,
)
from bot.status.outages import Outage, accounted, brought_up_to_date, recorded

_GOOD_FOR = MINUTE  # while nothing happens. Faults fade over days
_STORED_WITHIN = 15 * MINUTE  # of its end, a run is in the store with what is to blame
_MOST_RUNS = 5_000


class NodeHistory:
    def __init__(self, cluster: str, records: Records) -> None:
        self._cluster, self._records = cluster, records
        self._lock = threading.Lock()
        self.accounts: Accounts | None = None  # that it has taken in
        self._shown_by_jobs: frozenset[Spell] = frozenset()
        self._latest_end = 0.0  # of the stored runs that it has read
        self._grounds: object = None  # what the record was worked out from
        self._record, self._good_until = TrackRecord(), -math.inf

    def track_record(self, snapshot: Snapshot, accounts: Accounts | None, now: float) -> TrackRecord:
        with self._lock:
            is_due = now >= self._good_until
            self._take_in_endings(snapshot, accounts, now, is_due)
            if is_due or accounts is not self.accounts:
                self.accounts = accounts
                self._grounds = None  # so that it is worked out again
            self._bring_up_to_date(snapshot, now)
            if is_due:
                self._good_until = now + _GOOD_FOR
            return self._record

    def prepare(self, snapshot: Snapshot, now: float) -> None:
        """Most of the work of the next `track_record`. It never waits for the database, nor for anyone who does."""
        if self._lock.acquire(blocking=False):
            try:
                self._take_in_endings(snapshot, self.accounts, now, with_stored=False)
                self._bring_up_to_date(snapshot, now)
            finally:
                self._lock.release()

    def _bring_up_to_date(self, snapshot: Snapshot, now: float) -> None:
        incidents = self._incidents()  # quick to compare, since most are the same objects
        grounds = incidents, self._shown_by_jobs, _present(snapshot)
        if grounds != self._grounds:
            nodes = nodes_by_name(snapshot)
            outages = self._outages(incidents, self.accounts, nodes, out_of_service(snapshot), now)
            faults = faults_in(outages, self._shown_by_jobs, nodes)
            self._record = TrackRecord(shaky_among(nodes, faults, now), backs_of(snapshot, outages, now))
            self._grounds = grounds

    def _incidents(self) -> list[Incident]:
        """Those of idle GPUs change often, and say nothing of a node."""
        everywhere = self._records.incidents.values()
        return [it for it in everywhere if it.cluster == self._cluster and it.condition.kind != "idle"]

    def _outages(
        self,
        incidents: Sequence[Incident],
        accounts: Accounts | None,
        nodes: Mapping[str, Node],
        out: Sequence[NodeStatus],
        now: float,
    ) -> list[Outage]:
        outages = list(recorded(incidents))
        still_out = {status.node.name for status in out}
        for outage in list(accounted(self._cluster, accounts or Accounts(), nodes, outages)):
            has_ended_unseen = outage.ended is None and outage.node not in still_out
            if not has_ended_unseen:  # accounts may have been read long ago
                outages.append(outage)
        return brought_up_to_date(self._cluster, outages, out, now)

    def _take_in_endings(self, snapshot: Snapshot, accounts: Accounts | None, now: float, with_stored: bool) -> None:
        endings = [job.ending for job in snapshot.ended]
        if accounts and accounts is not self.accounts:
            endings += [run.ending for run in accounts.runs]
        forgotten_before = now - FORGOTTEN_AFTER
        if with_stored:
            since = max(forgotten_before, self._latest_end - _STORED_WITHIN)
            with suppress(StateError):  # the present is worth telling without the past
                runs = self._records.ended_since(self._cluster, since, _MOST_RUNS)
                self._latest_end = max([self._latest_end, *(run.ended or 0 for run in runs)])
                endings += [run.ending for run in runs]
        spells = self._shown_by_jobs.union(filter(None, map(spell_shown_by, endings)))
        self._shown_by_jobs = frozenset(spell for spell in spells if spell.ended > forgotten_before)


@once_per_snapshot
def _present(snapshot: Snapshot) -> object:
    """All of a snapshot that a track record rests on."""
    return len(snapshot.nodes), [status.condition for status in out_of_service(snapshot)], snapshot.reservations
