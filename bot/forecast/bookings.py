"""Backfill's plan as it stands: for whom each node is kept, and from when. The engine and the timeline both go by it.

Each job that waits for room alone gets, in its turn, the first nodes that time limits will free for long enough.
Where the scheduler has said which nodes or when, that holds. Where it could choose others, the booking is not sure.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable

from msgspec.structs import replace
from propcache import cached_property

from bot.forecast.diary import TOGETHER, Diary, Slot
from bot.forecast.quota_use import QuotaUse
from bot.model import Job, Node, Snapshot, Unjudged
from bot.model.per_snapshot import nodes_by_name, once_per_snapshot
from bot.model.plans import Booking, Turn, competes

_MOST_TASKS_BOOKED = 20  # of one array, as Slurm's own bf_max_job_array_resv
_EFFORT_OF_A_JOB = 30
_MOST_EFFORT = 200_000  # about a fifth of a second. The rest of the queue may then claim any node that it could use.


def with_bookings(snapshot: Snapshot) -> Snapshot:
    booked = _booked(snapshot) if snapshot.profile.backfills else None
    return booked or snapshot


@once_per_snapshot
def _booked(snapshot: Snapshot) -> Snapshot | None:
    """None if nothing waits, since what is kept for a snapshot must not refer to it."""
    line = _in_turn(snapshot)
    if not line:
        return None
    plan = _Plan(snapshot)
    plan.book(line)
    bookings = plan.bookings()
    nodes = [_marked(node, bookings[node.name]) if node.name in bookings else node for node in snapshot.nodes]
    return replace(snapshot, nodes=tuple(nodes))


def _in_turn(snapshot: Snapshot) -> list[tuple[Turn, str, Job]]:
    """A job stands in line once for each of its partitions, and is booked in each."""
    line = []
    for job in (*snapshot.waiting, *snapshot.planning.jobs_without_gpus):
        for partition in job.partitions if competes(job) else ():
            if snapshot.partition(partition).closed not in ("down", "inactive"):
                line.append((snapshot.planning.turn_of(job, partition), partition, job))
    return sorted(line, key=lambda entry: entry[0])


def _marked(node: Node, bookings: Iterable[Booking]) -> Node:
    """It keeps only those that begin before all that are ahead, since no other could stop a job."""
    kept = []
    first = first_sure = math.inf
    for booking in bookings:
        if booking.at < (first_sure if booking.is_sure else first):
            kept.append(booking)
            first = min(first, booking.at)
            first_sure = booking.at if booking.is_sure else first_sure
    return replace(node, bookings=tuple(kept))


class _Plan:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._now = snapshot.observed_at
        self._horizon = self._now + snapshot.planning.window
        self._nodes = nodes_by_name(snapshot)
        self._diary = Diary(snapshot)
        self._slots: list[tuple[Slot, Booking]] = []  # in turn
        self._as_told: set[str | None] = set()  # the ids of the jobs that are booked as the scheduler has them
        self._booked_at: dict[str | None, float] = {}  # by id: its earliest slot
        self._claimed: set[tuple[str, float]] = set()  # the partitions in which any node may be taken, and from when

    def book(self, line: list[tuple[Turn, str, Job]]) -> None:
        planning = self._snapshot.planning
        depth, with_room = planning.depth, self._partitions_with_room()
        jobs_in: Counter[str] = Counter()  # by partition
        for place, (turn, partition, job) in enumerate(line, start=1):
            booking = Booking(at=0, is_sure=not self._is_overdue(job), job_id=job.id or "", turn=turn)
            has_started = job.tasks == 1 and self._booked_at.get(job.id) == self._now  # in another partition
            is_settled = has_started or self._book_as_told(job, partition, booking)
            if partition in with_room and place <= depth and not is_settled:
                self._book_by_limits(job, partition, booking)
            jobs_in[partition] += 1
            # Backfill tries no more, and without it no job passes another. But a new job may well rank higher.
            is_too_deep = place >= depth or jobs_in[partition] >= planning.depth_by_partition
            if is_too_deep:
                for name in jobs_in if place == depth else [partition]:
                    self._claim_all(name, self._now, replace(booking, is_sure=not depth))

    def bookings(self) -> dict[str, list[Booking]]:
        """By node, in turn. A choice among nodes is no choice if the others surely go to other jobs just then."""
        starts_on = defaultdict(list)
        for slot, booking in self._slots:
            for name in slot.nodes if booking.is_sure else ():
                starts_on[name].append(slot.at)

        def is_taken(name: str, at: float) -> bool:
            return any(abs(start - at) <= TOGETHER for start in starts_on.get(name, ()))

        by_node = defaultdict(list)
        for slot, booking in self._slots:
            left_over = [name for name in slot.spares if not is_taken(name, slot.at)]
            booking = replace(booking, at=slot.at, is_sure=booking.is_sure and not left_over)
            for name in (*slot.nodes, *[name for name in left_over if self._nodes[name].has_vacancies]):
                by_node[name].append(booking)
        return by_node

    def _is_overdue(self, job: Job) -> bool:
        """The start that it was given has passed, so that plan says little."""
        return bool(job.wait and job.wait.starts and job.wait.starts < self._now - TOGETHER)

    def _partitions_with_room(self) -> set[str]:
        """On full nodes nothing starts now anyway, so their queue needs no plan of ours."""
        nodes_in = self._diary.nodes_in
        return {partition for partition, nodes in nodes_in.items() if any(node.has_vacancies for node in nodes)}

    def _book_as_told(self, job: Job, partition: str, booking: Booking) -> bool:
        """The scheduler tells of only one of a job's partitions."""
        assert job.wait
        if not (job.wait.planned_on and job.wait.starts) or job.tasks > 1 or job.id in self._as_told:
            return False
        names = [name for name in job.wait.planned_on if name in self._nodes]
        if any(partition not in self._nodes[name].partitions for name in names):
            return False
        self._as_told.add(job.id)
        self._keep(job, Slot(max(job.wait.starts, self._now + 1), names, ()), booking)
        return True

    def _book_by_limits(self, job: Job, partition: str, booking: Booking) -> None:
        assert job.wait
        if self._diary.effort > _MOST_EFFORT:
            self._claim_all(partition, self._first_end, replace(booking, is_sure=False))
            return
        self._diary.effort += _EFFORT_OF_A_JOB
        promised = max(job.wait.starts, self._now) if job.wait.starts and job.tasks == 1 else None
        if self._gets_no_booking(job, promised):
            return
        if self._may_be_booked_otherwise(job, partition):
            booking = replace(booking, is_sure=False)
        earliest = promised or self._first_end
        if Unjudged("own_reservation") in job.unjudged:
            reserved = [node.name for node in self._diary.nodes_for(job, partition) if node.state == "reserved"]
            self._slots.append((Slot(earliest, (), reserved), booking))
        elif job.may_use_more_nodes:
            self._claim_any(job.with_shape(replace(job.shape, gpus=1)), partition, earliest, booking)
        elif job.tasks > 1:
            self._book_tasks(job, partition, booking)
        else:
            self._book_one(job, partition, promised, booking)

    def _gets_no_booking(self, job: Job, promised: float | None) -> bool:
        """It is too far off, or at a limit that its reason doesn't show."""
        assert job.wait
        if promised and promised > self._horizon:
            return True
        may_be_at_a_limit = not job.wait.starts or job.wait.cause == "quota"
        return may_be_at_a_limit and self._quota_use.is_used_up_for(job)

    def _may_be_booked_otherwise(self, job: Job, partition: str) -> bool:
        assert job.wait
        if self._gives_starts and not job.wait.starts:
            return True  # backfill has yet to come to it, or has passed it over
        known = self._snapshot.partitions.get(partition)
        has_plain_nodes = known.has_plain_nodes if known else bool(self._snapshot.other_nodes)
        return has_plain_nodes and not job.gpus  # it may go to one of those, whose use we can't see

    def _book_one(self, job: Job, partition: str, promised: float | None, booking: Booking) -> None:
        slot = self._diary.first_slot(job, partition, promised or self._now)
        if slot and promised and slot.at <= promised + TOGETHER:
            self._keep(job, slot, booking)
        elif promised and not self._has_a_slot_elsewhere(job, promised):
            self._claim_any(job, partition, promised, booking)  # the scheduler knows of room that we don't
        elif slot and slot.at <= self._horizon:
            self._keep_roughly(job, partition, slot, booking)

    def _book_tasks(self, job: Job, partition: str, booking: Booking) -> None:
        """An array's start is that of its first task. Older releases give the last one's, and book past a throttle."""
        assert job.wait
        told = job.wait.starts or 0
        may_start = job.array.at_once - job.array.running if job.array and job.array.at_once else job.tasks
        unexplained = set(job.wait.planned_on)  # the nodes of one of its tasks
        for task in range(min(job.tasks, _MOST_TASKS_BOOKED)):
            slot = self._diary.first_slot(job, partition, self._now)
            if slot is None or slot.at > self._horizon:
                break
            is_by_then = slot.at <= told + TOGETHER
            if task >= may_start and not (is_by_then and slot.at > self._now):
                break
            unexplained.difference_update(slot.nodes)
            self._keep_roughly(job, partition, slot, booking, by=told if is_by_then else math.inf)
        if told:
            self._slots.append((Slot(max(told, self._now), sorted(unexplained), ()), replace(booking, is_sure=False)))

    def _keep_roughly(self, job: Job, partition: str, slot: Slot, booking: Booking, by: float = math.inf) -> None:
        """The scheduler has not said when. It may plan for later than we do, and then has more nodes to choose from."""
        latest = min(by, self._diary.put_off_until(partition, slot.at))
        later = self._diary.first_slot(job, partition, latest) if latest > slot.at + TOGETHER else None
        if later is None:
            self._keep(job, slot, booking)
            return
        spares = [name for name in (*later.nodes, *later.spares) if name not in slot.nodes]
        self._keep(job, Slot(slot.at, slot.nodes, spares), replace(booking, is_sure=False))
        if latest <= self._horizon:
            self._slots.append((Slot(latest, slot.nodes, spares), booking))

    def _has_a_slot_elsewhere(self, job: Job, at: float) -> bool:
        """A job's start is the earliest over all its partitions."""
        if len(job.partitions) == 1:
            return False
        slots = [self._diary.first_slot(job, partition, at) for partition in job.partitions]
        is_booked = self._booked_at.get(job.id, math.inf) <= at + TOGETHER
        return is_booked or any(slot and slot.at <= at + TOGETHER for slot in slots)

    def _keep(self, job: Job, slot: Slot, booking: Booking) -> None:
        self._diary.keep(job, slot)
        self._booked_at[job.id] = min(slot.at, self._booked_at.get(job.id, math.inf))
        if slot.at > self._now:
            self._slots.append((slot, booking))
            return
        # It is about to start, and may leave some room. Of the nodes that are alike it takes only so many.
        spares = self._a_few_of_each_kind(slot)
        for name in slot.nodes:
            is_sure = booking.is_sure and not spares and self._diary.is_full(self._nodes[name])
            self._slots.append((Slot(slot.at, (name,), ()), replace(booking, is_sure=is_sure)))
        self._slots.append((Slot(slot.at, (), spares), booking))

    def _a_few_of_each_kind(self, slot: Slot) -> list[str]:
        """Of its spares: as many as would make up the job's number."""
        by_kind = defaultdict(list)
        for name in (*slot.nodes, *slot.spares):
            node = self._nodes[name]
            by_kind[node.partitions, *[(pool.resource, pool.vacant) for pool in node.pools]].append(name)
        return [name for names in by_kind.values() for name in names[: len(slot.nodes)] if name not in slot.nodes]

    def _claim_any(self, job: Job, partition: str, at: float, booking: Booking) -> None:
        names = [node.name for node in self._diary.nodes_for(job, partition)]
        self._slots.append((Slot(at, (), names), booking))

    def _claim_all(self, partition: str, at: float, booking: Booking) -> None:
        if (partition, at) not in self._claimed:
            self._claimed.add((partition, at))
            names = [node.name for node in self._diary.nodes_in[partition]]
            self._slots.append((Slot(at, names, ()) if booking.is_sure else Slot(at, (), names), booking))

    @cached_property
    def _first_end(self) -> float:
        """Until a job ends, none that lacks room can start."""
        ends = [member.ends for member in self._snapshot.members if member.ends]
        return max(self._now, min(ends, default=self._now))

    @cached_property
    def _gives_starts(self) -> bool:
        return any(job.wait and job.wait.starts and competes(job) for job in self._snapshot.waiting)

    @cached_property
    def _quota_use(self) -> QuotaUse:
        return QuotaUse(self._snapshot)
