"""When each node has room, by time limits, and when it is kept for someone. It finds a waiting job its first slot."""

import math
from bisect import bisect_left, bisect_right, insort
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial
from operator import itemgetter
from typing import NamedTuple

from msgspec.structs import replace

from bot.model import Job, Member, Node, Shape, Snapshot
from bot.model.units import MINUTE

TOGETHER = 2 * MINUTE  # to the scheduler, nodes that come free within this time are all alike
_EFFORT_OF_A_SELECTOR = 2


class Slot(NamedTuple):
    at: float
    nodes: Sequence[str]
    spares: Sequence[str]  # that would do as well


class Diary:
    """It does its own sums. Asking the engine about every node, job and moment would take seconds."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.effort = 0  # roughly in microseconds, but counted, so that a plan is the same on any machine
        self._snapshot = snapshot
        self._now = snapshot.observed_at
        self._kept: dict[str, list[tuple[float, float]]] = defaultdict(list)  # by node: from and until when, in order
        self._started: dict[str, list[Member]] = defaultdict(list)  # by node: of the jobs that can start now
        self._by_room: dict[Hashable, list[tuple[float, Node]]] = {}
        self._members: dict[str, list[Member]] = {}  # by node: the first to end first
        self._ends: dict[str, list[float]] = {}  # by partition: those of its running jobs, in order
        for window in snapshot.reservations:
            for name in () if window.part else window.nodes:
                insort(self._kept[name], (window.start, window.end))
        self.nodes_in: dict[str, list[Node]] = defaultdict(list)  # by partition: those in service
        for node in snapshot.nodes:
            is_under_a_reservation = node.state == "reserved" and node.name in self._kept
            for partition in node.partitions if node.is_open or is_under_a_reservation else ():
                self.nodes_in[partition].append(node)

    def first_slot(self, job: Job, partition: str, not_before: float) -> Slot | None:
        shape, at = self._shape_in(job, partition), max(self._now, not_before)
        while True:
            starts = self._first_starts(job, shape, partition, at)
            if len(starts) < job.members:
                return None
            enough_at = starts[job.members - 1][0]
            if enough_at == at or job.members == 1:
                names = [name for start, name in starts if start <= enough_at + TOGETHER]
                return Slot(enough_at, names[: job.members], names[job.members :])
            at = enough_at  # by when some of the others may be kept for someone

    def put_off_until(self, partition: str, at: float) -> float:
        """Slurm tries a job only after several ends, in spans that double from the first. This is the worst of that."""
        if partition not in self._ends:
            ends = {member.ends for node in self.nodes_in[partition] for member in node.members if member.ends}
            self._ends[partition] = sorted(ends)
        in_order = self._ends[partition]
        place = bisect_left(in_order, at)
        if in_order[place : place + 1] != [at]:
            return at  # it waits for a booking to end, and not for a running job
        return in_order[bisect_right(in_order, at + (at - in_order[0]) + TOGETHER) - 1]

    def keep(self, job: Job, slot: Slot) -> None:
        """A job that starts later gets its nodes to itself, however little it asks for."""
        shape, ends = job.shape, slot.at + (job.seconds or math.inf)
        for name in slot.nodes:
            if slot.at > self._now:
                insort(self._kept[name], (slot.at, ends))
            else:
                member = Member(name, "", "", resource=shape.resource or "", gpus=shape.gpus, amounts=shape.amounts)
                self._started[name].append(replace(member, ends=ends))

    def is_full(self, node: Node) -> bool:
        """Once the jobs that can start now have started."""
        taken = sum(member.gpus for member in self._started.get(node.name, ()))
        return taken >= sum(pool.vacant for pool in node.pools)

    def nodes_for(self, job: Job, partition: str) -> Iterator[Node]:
        """Those that could take a member some day."""
        shape = job.shape
        self.effort += 2 * len(self.nodes_in[partition])
        for node in self.nodes_in[partition]:
            pools = [pool for pool in node.pools if pool.answers_to(shape.resource or "")]
            if sum(pool.capacity for pool in pools) >= shape.gpus and shape.selects(node):
                yield node

    def _shape_in(self, job: Job, partition: str) -> Shape:
        return (
            replace(job.shape, exclusive="job") if self._snapshot.partition(partition).exclusive == "job" else job.shape
        )

    def _first_starts(self, job: Job, shape: Shape, partition: str, at: float) -> list[tuple[float, str]]:
        """The nodes that could take a member soonest, in that order: as many as it needs, and any as soon as those."""
        members, length = job.members, job.seconds or math.inf
        starts: list[tuple[float, str]] = []
        for has_gpus_at, node in self._by_when_they_have_gpus(shape, partition):
            if len(starts) >= members and has_gpus_at > starts[members - 1][0] + TOGETHER:
                break
            self.effort += 1
            start = self._first_gap(node, max(at, has_gpus_at), length)
            if len(starts) >= members and start > starts[members - 1][0] + TOGETHER:
                continue
            self.effort += _EFFORT_OF_A_SELECTOR
            if shape.selects(node):
                start = self._first_gap(node, max(start, self._room_at(node, shape)), length)
                if start < math.inf:
                    insort(starts, (start, node.name), key=itemgetter(0))
        return starts

    def _by_when_they_have_gpus(self, shape: Shape, partition: str) -> list[tuple[float, Node]]:
        """Many jobs share this list, and most look only at its head. Of nodes alike, the fullest comes first."""
        key = partition, shape.resource, shape.gpus, shape.exclusive
        if key not in self._by_room:
            only_gpus = Shape(shape.gpus, resource=shape.resource, exclusive=shape.exclusive)
            times = [(self._room_at(node, only_gpus), node) for node in self.nodes_in[partition]]
            some_day = [(at, node) for at, node in times if at < math.inf]
            self._by_room[key] = sorted(some_day, key=lambda it: (it[0], it[1].pools[0].vacant))
        return self._by_room[key]

    def _first_gap(self, node: Node, start: float, length: float) -> float:
        for begins, ends in self._kept.get(node.name, ()):
            if begins >= start + length:
                break
            start = max(start, ends)
        return start

    def _room_at(self, node: Node, shape: Shape) -> float:
        """When enough of its jobs will have ended. Infinite if they never will."""
        started = self._started.get(node.name, ())
        self.effort += 5 + 2 * (len(node.members) + len(started))
        pools = [pool for pool in node.pools if pool.answers_to(shape.resource or "")]
        if shape.gpus and not pools:
            return math.inf
        members = sorted([*node.members, *started], key=_end_of) if started else self._first_to_end(node)

        def gpus_of(member: Member) -> int:
            return sum(map(member.gpus_from, pools))

        vacant = sum([pool.vacant for pool in pools]) - sum(map(gpus_of, started))
        at = self._freed_at(shape.gpus - vacant, members, gpus_of)
        for resource, asked in shape.amounts.items():
            if resource in node.allocatable:
                spare = node.spare[resource] - sum(member.amounts[resource] for member in started)
                at = max(at, self._freed_at(asked - spare, members, partial(_amount_of, resource)))
        if shape.exclusive == "job":
            at = max(at, self._freed_at(len(members), members, lambda member: 1))
        return at

    def _first_to_end(self, node: Node) -> list[Member]:
        if node.name not in self._members:
            self._members[node.name] = sorted(node.members, key=_end_of)
        return self._members[node.name]

    def _freed_at(self, lacking: int, members: Sequence[Member], held_by: Callable[[Member], int]) -> float:
        if lacking <= 0:
            return self._now
        for member in members:
            lacking -= held_by(member)
            if lacking <= 0:
                return max(_end_of(member), self._now + MINUTE)  # it may have overrun its limit
        return math.inf


def _end_of(member: Member) -> float:
    return member.ends or math.inf


def _amount_of(resource: str, member: Member) -> int:
    return member.amounts[resource]
