"""Where a scheduler plans ahead, a job starts on a node only if it would end before anyone else is due there."""

import math
from collections.abc import Sequence

from msgspec.structs import replace

from bot.engine.filters.standing import Standing
from bot.model import Admission, Job, Node, Offer, Reservation, Snapshot, Unjudged
from bot.model.plans import Booking, first_of
from bot.model.reasons import Reason, RunsIntoReservation


class Backfill:
    def __init__(self, snapshot: Snapshot, job: Job) -> None:
        self._planning = snapshot.planning
        self._now = snapshot.observed_at
        self._job = job
        self._standing = Standing(snapshot, job)
        self._upcoming = [window for window in snapshot.reservations if window.start > self._now]

    def obstacles(self, node: Node, admission: Admission | None) -> Sequence[Reason]:
        obstacles: list[Reason] = []
        window = self._next_reservation(node)
        # A typed job's length is still to be chosen, and the answer says until when the node is free.
        has_a_length = self._job.seconds or self._job.written_for
        if window and has_a_length and self._end(admission) > window.start:
            obstacles.append(self._running_into(window))
        if node.bookings and admission:
            sure = [booking for booking in self._bookings_ahead(node, admission) if booking.is_sure]
            due = first_of(booking for booking in sure if not self._standing.may_outrank(booking, admission))
            if due is not None and self._end(admission) > due - self._planning.leeway:
                obstacles.append(RunsIntoReservation(None, False, max(0, due - self._now)))
        return obstacles

    def with_its_terms(self, offer: Offer) -> Offer:
        """Until when the node is free, and whether a waiting job may get it first."""
        if until := self._next_reservation(offer.node):
            offer = replace(offer, until=until)
        if self._standing.is_beyond_backfill:
            return replace(offer, claimed_at=self._now, unjudged=(*offer.unjudged, Unjudged("planned")))
        due = first_of(self._bookings_ahead(offer.node, offer.admission)) if offer.node.bookings else None
        if due is None:
            return offer
        must_end_by = max(self._now, due - self._planning.leeway)
        doubts = (Unjudged("planned"),) if self._end(offer.admission) > must_end_by else ()
        return replace(offer, claimed_at=must_end_by, unjudged=offer.unjudged + doubts)

    def _end(self, admission: Admission | None) -> float:
        """A job that names no time limit gets its partition's default, or else all that it may."""
        if self._job.seconds or admission is None:
            return self._now + (self._job.seconds or 0)
        default = admission.partition.default_seconds if admission.partition else None
        return self._now + (default or admission.max_seconds or math.inf)

    def _bookings_ahead(self, node: Node, admission: Admission | None) -> list[Booking]:
        if admission is None:
            return []
        turn = self._planning.turn_of(self._job, admission.partition_name)
        return [booking for booking in node.bookings if booking.turn < turn and booking.job_id != self._job.id]

    def _next_reservation(self, node: Node) -> Reservation | None:
        for window in self._upcoming:
            if node.name in window.nodes:
                return window
        return None

    def _running_into(self, window: Reservation) -> Reason:
        if window.part:
            return Unjudged("partial_reservation", window.name)
        return RunsIntoReservation(window.name, window.maintenance, window.start - self._now)
