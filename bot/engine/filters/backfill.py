"""Where a scheduler plans ahead, a job starts on a node only if it would end before anyone else is due there."""

import math
from collections.abc import Hashable, Sequence

from msgspec.structs import replace

from bot.engine.filters.claims import Claim, claim_on
from bot.model import Admission, Job, Node, Offer, Pool, Reservation, Snapshot, Unjudged
from bot.model.reasons import Reason, RunsIntoReservation


class Backfill:
    def __init__(self, snapshot: Snapshot, job: Job) -> None:
        self._snapshot = snapshot
        self._now = snapshot.observed_at
        self._job = job
        self._upcoming = [window for window in snapshot.reservations if window.start > self._now]
        self._is_next_in_line = job.wait is not None and job.wait.reason.code == "next_in_line"
        self._claims: dict[Hashable, Claim | None] = {}

    def obstacles(self, node: Node, admission: Admission | None) -> Sequence[Reason]:
        seconds = self._length(admission)
        if not seconds:
            return ()
        obstacles: list[Reason] = []
        window = self._next_reservation(node)
        if window and not self._ends_by(window.start, seconds):
            obstacles.append(self._running_into(window))
        planned_for = self._planned_for(node)
        if planned_for and not self._ends_by(planned_for, seconds):
            obstacles.append(RunsIntoReservation(None, False, max(0, planned_for - self._now)))
        return obstacles

    def with_its_terms(self, offer: Offer) -> Offer:
        """Until when the node is free, and whether waiting jobs may get it first."""
        claim = self._claim(offer.node, offer.pool)
        planned_for = self._planned_for(offer.node)
        until = self._next_reservation(offer.node)
        if claim is None and planned_for is None and until is None:
            return offer
        seconds = self._length(offer.admission)
        unjudged = offer.unjudged
        if claim and not self._ends_by(claim.starts, seconds):
            unjudged += (Unjudged("waiting_jobs", count=claim.jobs),)
        elif planned_for is not None and not self._ends_by(planned_for, seconds):
            unjudged += (Unjudged("planned"),)
        claimed_at = min(filter(None, [claim.starts if claim else None, planned_for]), default=None)
        return replace(offer, until=until, claimed_at=claimed_at, unjudged=unjudged)

    def _length(self, admission: Admission | None) -> float | None:
        """None for a job whose length is still to be chosen. A script that names none gets all that it may."""
        if self._job.seconds or not self._job.written_for or admission is None:
            return self._job.seconds
        default = admission.partition.default_seconds if admission.partition else None
        return default or admission.max_seconds or math.inf

    def _planned_for(self, node: Node) -> float | None:
        return None if self._job.wait else node.planned_for  # a waiting job has its own place in the plan

    def _next_reservation(self, node: Node) -> Reservation | None:
        for window in self._upcoming:
            if node.name in window.nodes:
                return window
        return None

    def _running_into(self, window: Reservation) -> Reason:
        if window.part:
            return Unjudged("partial_reservation", window.name)
        return RunsIntoReservation(window.name, window.maintenance, window.start - self._now)

    def _ends_by(self, moment: float | None, seconds: float | None) -> bool:
        return bool(seconds and moment and self._now + seconds <= moment)

    def _claim(self, node: Node, pool: Pool) -> Claim | None:
        if self._is_next_in_line or not self._snapshot.waiting:
            return None
        gpus_on_node = sum([other.capacity for other in node.pools if other.kind == pool.kind])
        key = (node.partitions, pool.resource, gpus_on_node)
        if key not in self._claims:
            self._claims[key] = claim_on(self._snapshot, node.partitions, pool, gpus_on_node)
        return self._claims[key]
