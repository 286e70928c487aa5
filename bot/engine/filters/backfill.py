"""Where a scheduler plans ahead, a job starts on a node only if it would end before anyone else is due there."""

import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from bot.engine.filters.standing import Standing
from bot.model import Admission, Job, Node, Offer, Reservation, Snapshot, Unjudged
from bot.model.plans import Booking
from bot.model.reasons import Reason, RunsIntoReservation


class _Due(NamedTuple):
    """When the first job that is ahead comes to a node. Infinite if none does."""

    perhaps: float
    surely: float


class Backfill:
    def __init__(self, snapshot: Snapshot, job: Job) -> None:
        self._planning = snapshot.planning
        self._now = snapshot.observed_at
        self._job = job
        self._standing = Standing(snapshot, job)
        self._upcoming = [window for window in snapshot.reservations if window.start > self._now]
        self._known: dict[Hashable, _Due] = {}

    def obstacles(self, node: Node, admission: Admission | None) -> Sequence[Reason]:
        obstacles: list[Reason] = []
        window = self._next_reservation(node)
        # A typed job's length is still to be chosen, and the answer says until when the node is free.
        has_a_length = self._job.seconds or self._job.written_for
        if window and has_a_length and self._end(admission) > window.start:
            obstacles.append(self._running_into(window))
        if admission and self.would_delay_a_job_ahead(node, admission):
            due = self._due_on(node, admission).surely
            obstacles.append(RunsIntoReservation(None, False, max(0, due - self._now)))
        return obstacles

    def would_delay_a_job_ahead(self, node: Node, admission: Admission) -> bool:
        if not node.bookings:
            return False
        return self._end(admission) > self._due_on(node, admission).surely - self._planning.leeway

    def with_its_terms(self, offer: Offer) -> Offer:
        """Until when the node is free, and whether a waiting job may get it first."""
        if until := self._next_reservation(offer.node):
            offer = replace(offer, until=until)
        if self._standing.is_beyond_backfill:
            return replace(offer, claimed_at=self._now, unjudged=(*offer.unjudged, Unjudged("planned")))
        due = self._due_on(offer.node, offer.admission).perhaps
        if due == math.inf:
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

    def _due_on(self, node: Node, admission: Admission) -> _Due:
        """Hundreds of nodes may have the same bookings."""
        key = node.bookings, admission.partition_name
        if (due := self._known.get(key)) is None:
            turn = self._planning.turn_of(self._job, admission.partition_name)
            ahead = [it for it in node.bookings if it.turn < turn and it.job_id != self._job.id]
            sure = [it for it in ahead if it.is_sure and not self._standing.may_outrank(it, admission)]
            due = self._known[key] = _Due(perhaps=_first_of(ahead), surely=_first_of(sure))
        return due

    def _next_reservation(self, node: Node) -> Reservation | None:
        for window in self._upcoming:
            if node.name in window.nodes:
                return window
        return None

    def _running_into(self, window: Reservation) -> Reason:
        if window.part:
            return Unjudged("partial_reservation", window.name)
        return RunsIntoReservation(window.name, window.maintenance, window.start - self._now)


def _first_of(bookings: Sequence[Booking]) -> float:
    return min([booking.at for booking in bookings], default=math.inf)
