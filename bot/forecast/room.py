"""A cluster's room, as planned jobs take it and give it back. The engine places each, on the nodes as they will be."""

import math
from bisect import bisect_right, insort
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Sequence
from functools import reduce
from itertools import groupby, islice
from operator import attrgetter, itemgetter
from typing import NamedTuple, Self

from msgspec import Struct
from msgspec.structs import replace

from bot.engine import Placement, copies, find_placement
from bot.forecast.comebacks import repaired
from bot.forecast.line import InLine
from bot.forecast.quota_use import QuotaUse, could_bind
from bot.model import Job, Member, Node, Quota, Snapshot
from bot.model.job_runs import run_id
from bot.model.narrowing import cuda_for
from bot.model.plans import Booking
from bot.model.units import GIB

_EFFORT_OF_ASKING = 100  # effort is roughly in microseconds, but counted, so that a plan is the same on any machine
_MOST_BOOKINGS = 4  # in one line; Slurm books for every job, but later ones are too far off to stop a backfill
_MOST_TRIES_TO_BOOK = 12
_NODES_TRIED_FIRST = 16  # of thousands that may come free together
_MOST_NODES_WEIGHED = 128  # for a job that chooses among them, unless none of those will do
_MOST_NODES_KEPT = 128  # of each kind, in an `Opening`
_MOST_PLAIN_NODES = 16  # of each kind
_LIMIT = attrgetter("limit_ends")

_Roomy = dict[str, Sequence[Member]]  # nodes that could take a member, each with the members that must be gone first


class Waiter(Struct, frozen=True, gc=False):
    """A job in line, or one task of it."""

    id: str
    entry: InLine
    limit: float  # which is all that the scheduler knows; like the next, it may be infinite
    lasts: float  # on this timeline
    after: tuple[str, ...]  # the ids of those that must end first
    least_on_a_node: int  # GPUs
    lane: int  # jobs that want other hardware are in another, and don't keep it from being tried
    demands: int  # the same number for jobs that have the same placements


class Runner(Struct, frozen=True, gc=False):
    """A job that has started. They are ordered by `ends` alone, so a tie never compares their members."""

    ends: float  # on this timeline
    id: str
    limit_ends: float  # as the scheduler expects
    members: Sequence[Member]

    def __lt__(self, other: "Runner") -> bool:
        return self.ends < other.ends


class Vacancy(Struct, frozen=True, gc=False):
    """A node, with what rules it out for most jobs before the engine is asked."""

    node: Node
    gpus: float  # no member could take more
    booked: float  # from when the node is kept for a job that waits

    @classmethod
    def on(cls, node: Node, booked: float = math.inf) -> Self:
        return cls(node, _vacant_on(node), booked)


class Opening(NamedTuple):
    """What the queue has left unused at one moment."""

    at: float
    vacancies: Sequence[Vacancy]
    quotas: Sequence[Quota]


def bare_cluster(snapshot: Snapshot) -> Snapshot:
    """The cluster without its GPU nodes and its jobs, for `placement_in` to add an opening's nodes to."""
    by_kind: dict[Hashable, list[Node]] = defaultdict(list)
    for node in sorted(snapshot.plain_nodes, key=lambda node: (node.refuses_all, -node.free_of("cpu"))):
        by_kind[node.taints, node.allocatable["cpu"], node.allocatable["ephemeral-storage"] // GIB].append(node)
    plain_nodes = tuple(_unclaimed(node) for alike in by_kind.values() for node in alike[:_MOST_PLAIN_NODES])
    return replace(snapshot, nodes=(), plain_nodes=plain_nodes, waiting=(), ended=(), helpers=(), waiting_helpers=())


def placement_in(cluster: Snapshot, opening: Opening, job: Job) -> Placement | None:
    then = cluster_in(cluster, opening, job)
    return find_placement(then, job) if then else None


def cluster_in(cluster: Snapshot, opening: Opening, job: Job) -> Snapshot | None:
    """The cluster as the job would find it then. None if it has too few nodes to be worth asking about."""
    least = least_on_a_node(job)
    ends, leeway = opening.at + (job.seconds or 0), cluster.planning.leeway
    # Only nodes that the engine would refuse are left out. It still judges the bookings of the rest.
    usable = [it for it in opening.vacancies if it.gpus >= least and ends <= it.booked - leeway]
    if cuda_for(job.shape):  # no time is promised on a node whose driver is unknown
        usable = [it for it in usable if job.shape.selects(it.node)]
    if len(usable) < _fewest_nodes(job):
        return None
    quotas = tuple(quota for quota in opening.quotas if could_bind(quota, job))
    return copies.at_time(replace(cluster, nodes=tuple(map(_with_its_booking, usable)), quotas=quotas), opening.at)


def least_on_a_node(job: Job) -> int:
    return 1 if job.may_use_more_nodes else min([role.shape.gpus for role in job.roles if role.shape.gpus], default=0)


class Room:
    """It counts each node's vacant GPUs, and asks the engine only about the nodes that have enough."""

    def __init__(self, snapshot: Snapshot, running: Sequence[Runner], waiters: Sequence[Waiter]) -> None:
        self.effort = 0
        self._cluster = bare_cluster(snapshot)
        self.backfills = snapshot.profile.backfills
        self._quota_use = QuotaUse(snapshot)
        reserved = {name for window in snapshot.reservations for name in window.nodes}
        self._nodes = {node.name: _unclaimed(node, reserved) for node in snapshot.nodes}
        self._moves: dict[str, list[tuple[Member, int]]] = defaultdict(list)  # that `_nodes` has yet to see
        self._open = {name for name, node in self._nodes.items() if not node.refuses_all}
        self._open_by_line: dict[str, set[str]] = {}
        self._vacant = {name: gpus for name, node in self._nodes.items() if (gpus := _vacant_on(node))}
        self._kinds: dict[Hashable, int] = {}  # numbered, since each round sorts a thousand nodes into them
        self._kind_of = {name: self._kind(node) for name, node in self._nodes.items()}
        self._vacancies: dict[str, Vacancy] = {}  # of the last opening: most are the same in the next
        self._by_limit = sorted(running, key=_LIMIT) if self.backfills else []  # those that run

        # Backfill has chosen the nodes of some jobs already. That holds until they start, or their time has come.
        self._booked_by_scheduler = {booking.job_id for node in snapshot.nodes for booking in node.bookings}
        self._planned = {
            node.name: min(node.bookings, key=attrgetter("at")) for node in snapshot.nodes if node.bookings
        }
        self._scheduler_bookings: dict[str, float] = {}  # by node: the times of those that hold

        # Room that was promised to a pod, while its victims leave, is kept until that pod starts.
        self._promised_nodes: dict[str, list[str]] = defaultdict(list)  # by job
        for nominee in _nominees_that_will_start(snapshot, waiters):
            node = self._nodes[nominee.node]
            self._nodes[node.name] = replace(node, nominees=(*node.nominees, nominee))
            self._promised_nodes[run_id(nominee)].append(node.name)

        # These last for one round, in which room only shrinks.
        self._bookings: dict[str, float] = {}  # by node: from when it is kept for a job that waits
        self._booked_in_line: Counter[str] = Counter()
        self._roomy: dict[int, _Roomy] = {}  # the nodes that have so many GPUs vacant
        self._refused: set[Hashable] = set()  # the kinds of job that found no room

    @property
    def is_full(self) -> bool:
        return not self._vacant

    def begin_round(self, now: float) -> None:
        waiting = self._booked_by_scheduler
        self._planned = {name: it for name, it in self._planned.items() if it.at > now and it.job_id in waiting}
        self._scheduler_bookings = {name: booking.at for name, booking in self._planned.items()}
        self._bookings.clear()
        self._booked_in_line.clear()
        self._roomy.clear()
        self._refused.clear()

    def take(self, waiter: Waiter, now: float) -> Runner | None:
        """Start it if it fits now."""
        self.effort += 1
        least = waiter.least_on_a_node
        if least not in self._roomy:
            self._roomy[least] = {name: () for name, gpus in self._vacant.items() if gpus >= least}
            self.effort += len(self._vacant) // 10
        members = self._members_now(waiter, now) if self._roomy[least] else ()
        if not members:
            return None
        self._booked_by_scheduler.discard(waiter.id)
        for name in self._promised_nodes.pop(waiter.id, ()):
            self._nodes[name] = _without_promise_to(waiter, self._nodes[name])
        self._move(members, +1)
        for gpus, roomy in self._roomy.items():
            for member in members:
                if self._vacant.get(member.node, 0) < gpus:
                    roomy.pop(member.node, None)
        runner = Runner(now + waiter.lasts, waiter.id, now + waiter.limit, members)
        if self.backfills:
            insort(self._by_limit, runner, key=_LIMIT)
        return runner

    def give_back(self, ended: Sequence[Runner], until: float) -> None:
        """`ended` must be every runner whose end is at or before `until`."""
        for runner in ended:
            self._move(runner.members, -1)
        affected = bisect_right(self._by_limit, max(map(_LIMIT, ended), default=0), key=_LIMIT)
        self._by_limit[:affected] = [runner for runner in self._by_limit[:affected] if runner.ends > until]

    def reopen(self, name: str) -> None:
        node = self._nodes[name] = repaired(self._node(name))
        self._open.add(name)
        self._open_by_line.clear()
        self._kind_of[name] = self._kind(node)  # it has lost taints
        if gpus := _vacant_on(node):
            self._vacant[name] = gpus

    def book(self, waiter: Waiter) -> None:
        """For one of the first jobs that found no room: keep the nodes that time limits will free first."""
        job, line = waiter.entry.job, waiter.entry.run.line
        if self._booked_in_line[line] >= _MOST_BOOKINGS or self._quota_use.is_used_up_for(job):
            return
        self._booked_in_line[line] += 1
        in_line, booked = self._open_in(line), self._bookings
        vacant = {name: gpus for name, gpus in self._vacant.items() if name in in_line and name not in booked}
        if not vacant:  # so no later job could pass it, or any other
            self._booked_in_line[line] = _MOST_BOOKINGS
            return
        tries_left = _MOST_TRIES_TO_BOOK
        for at, roomy in self._as_limits_free_nodes(waiter, vacant, in_line):
            # After a few misses, a job of several nodes is tried only each time that as many again have come free.
            has_missed_often = tries_left < _MOST_TRIES_TO_BOOK // 2
            if has_missed_often and len(roomy) % job.members:
                continue
            if members := self._place(waiter, at, roomy, quotas=()):
                self._bookings |= {member.node: at for member in members}
                return
            tries_left -= 1
            if not tries_left:
                return

    def opening(self, now: float) -> Opening:
        """With only the roomiest nodes of each kind, since a timeline keeps a few hundred of these."""
        bookings = self._scheduler_bookings | self._bookings
        best_first = sorted(self._vacant, key=self._vacant.__getitem__, reverse=True)
        best_first.sort(key=bookings.__contains__)
        by_kind: dict[int, list[str]] = defaultdict(list)
        for name in best_first:
            by_kind[self._kind_of[name]].append(name)
        kept = [name for names in by_kind.values() for name in names[:_MOST_NODES_KEPT]]
        self._vacancies = {name: self._vacancy(name, bookings.get(name, math.inf)) for name in kept}
        return Opening(now, list(self._vacancies.values()), tuple(self._quota_use.quotas))

    def vacancies(self) -> list[Vacancy]:
        return [Vacancy.on(self._node(name)) for name in self._vacant]

    def _vacancy(self, name: str, booked: float) -> Vacancy:
        node, earlier = self._node(name), self._vacancies.get(name)
        return earlier if earlier and earlier.node is node and earlier.booked == booked else Vacancy.on(node, booked)

    def _kind(self, node: Node) -> int:
        return self._kinds.setdefault((node.partitions, node.pools[0].label, node.taints), len(self._kinds))

    def _members_now(self, waiter: Waiter, now: float) -> Sequence[Member]:
        least, end = waiter.least_on_a_node, now + waiter.limit
        is_booked = waiter.id in self._booked_by_scheduler
        # Room that was promised to it is closed to similar jobs.
        own_promise = waiter.id if waiter.id in self._promised_nodes else None
        alike = least, end, is_booked, own_promise, waiter.demands
        if alike in self._refused:
            return ()
        roomy = self._roomy[least]
        self.effort += len(roomy) // 10
        for bookings in ({} if is_booked else self._scheduler_bookings, self._bookings):
            if bookings and roomy:
                roomy = {name: () for name in roomy if bookings.get(name, end) >= end}
        members = self._place(waiter, now, roomy, self._quota_use.quotas) if roomy else ()
        if not members:
            self._refused.add(alike)
        return members

    def _open_in(self, line: str) -> set[str]:
        if line not in self._open_by_line:
            self._open_by_line[line] = {name for name in self._open if line in self._nodes[name].partitions}
        return self._open_by_line[line]

    def _as_limits_free_nodes(
        self, waiter: Waiter, vacant: dict[str, float], in_line: Container[str]
    ) -> Iterator[tuple[float, _Roomy]]:
        """Each time that enough nodes could take a member: when, and those nodes, with the members gone by then."""
        least = waiter.least_on_a_node
        gone: dict[str, list[Member]] = defaultdict(list)
        roomy: _Roomy = {name: gone[name] for name, gpus in vacant.items() if gpus >= least}
        self.effort += len(self._by_limit) // 5
        for runner in self._by_limit:
            if runner.limit_ends == math.inf:
                return
            self.effort += 1
            has_made_room = False
            for member in runner.members:
                if member.node in in_line and member.node not in self._bookings:
                    gone[member.node].append(member)
                    vacant[member.node] = vacant.get(member.node, 0) + member.gpus
                    if vacant[member.node] >= least:
                        roomy[member.node] = gone[member.node]
                        has_made_room = True
            if has_made_room and len(roomy) >= waiter.entry.job.members:
                yield runner.limit_ends, roomy

    def _place(self, waiter: Waiter, at: float, roomy: _Roomy, quotas: Sequence[Quota]) -> Sequence[Member]:
        if waiter.entry.only_place:
            return (waiter.entry.only_place,)
        self.effort += _EFFORT_OF_ASKING + len(roomy) // 4
        job = waiter.entry.job

        def placement_on(names: Iterable[str]) -> Placement | None:
            nodes = [copies.without_members(self._node(it), roomy[it]) if roomy[it] else self._node(it) for it in names]
            vacancies = [Vacancy.on(_without_promise_to(waiter, node)) for node in nodes]
            return placement_in(self._cluster, Opening(at, vacancies, quotas), job)

        takes_the_first = self._takes_the_first_that_fit(job)
        enough = job.members + (_NODES_TRIED_FIRST if takes_the_first else _MOST_NODES_WEIGHED)
        suitable = (name for name in roomy if _could_matter(self._nodes[name], job))
        first = list(islice(suitable, enough))
        if len(first) == enough:
            placement = _on_ever_more(first, suitable, placement_on)
        elif self._are_too_few(first, roomy, job):
            placement = None
        else:
            placement = placement_on(first if takes_the_first else roomy)  # whose pods count for its rules
        return _members_of(waiter, placement)

    def _takes_the_first_that_fit(self, job: Job) -> bool:
        """Then the other nodes make no difference."""
        return len(job.roles) == 1 and not (job.has_rules or job.division or self._cluster.queues)

    def _are_too_few(self, names: Sequence[str], roomy: _Roomy, job: Job) -> bool:
        """By their number, or by that of their GPUs. False for a job that could start with fewer."""
        may_shrink = job.least_members or self._cluster.queues or (job.division and not job.may_use_more_nodes)
        if may_shrink or len(job.roles) > 1 or job.shape.share:
            return False
        vacant = sum(self._vacant.get(name, 0) for name in names)
        freed = sum(member.gpus for name in names for member in roomy[name])
        return len(names) < _fewest_nodes(job) or vacant + freed < job.gpus

    def _move(self, members: Sequence[Member], sign: int) -> None:
        """They come; or with a sign of -1, they go."""
        for member in members:
            self._moves[member.node].append((member, sign))
            gpus = self._vacant.get(member.node, 0) - sign * member.gpus
            if gpus > 0 and member.node in self._open:
                self._vacant[member.node] = gpus
            else:
                self._vacant.pop(member.node, None)
        if self._quota_use.quotas:
            self._quota_use.add(members, self._nodes[members[0].node].pool(members[0].resource), sign)

    def _node(self, name: str) -> Node:
        """With its moves applied. That is put off until here, since most nodes are never asked about."""
        node = self._nodes[name]
        if name not in self._moves:
            return node
        for sign, moves in groupby(self._moves.pop(name), key=itemgetter(1)):
            members = [member for member, _ in moves]
            node = reduce(copies.with_member, members, node) if sign > 0 else copies.without_members(node, members)
        self._nodes[name] = node
        return node


def _on_ever_more(
    tried: list[str], others: Iterator[str], placement_on: Callable[[list[str]], Placement | None]
) -> Placement | None:
    """Until it has nodes that would surely take it, or there are no others."""
    while True:
        placement = placement_on(tried)
        if placement and not any(offer.unjudged for offer in placement.offers):
            return placement
        more = list(islice(others, 3 * len(tried)))
        if not more:
            return placement
        tried = tried + more


def _could_matter(node: Node, job: Job) -> bool:
    """It may take a member with GPUs, or its pods may keep one away. This costs far less than asking the engine."""
    for role in job.roles:
        resource, partitions = role.shape.resource, role.partitions or job.partitions
        if partitions and set(partitions).isdisjoint(node.partitions):
            continue
        has_such_gpus = resource is None or any(pool.answers_to(resource) for pool in node.pools)
        if has_such_gpus and role.shape.selects(node):
            return True
    return bool(node.repels)


def _fewest_nodes(job: Job) -> int:
    return job.members if job.one_per_node else 1


def _vacant_on(node: Node) -> float:
    return 0 if node.refuses_all else node.most_for_one_member


def _with_its_booking(vacancy: Vacancy) -> Node:
    if vacancy.booked == math.inf:
        return vacancy.node
    return replace(vacancy.node, bookings=(Booking(vacancy.booked),))


def _unclaimed(node: Node, reserved: Container[str] = ()) -> Node:
    """The timeline knows who waits for it. A reservation closes it by its times, and no longer by its state."""
    is_under_a_reservation = node.state == "reserved" and node.name in reserved
    if not (node.nominees or node.bookings or is_under_a_reservation):
        return node
    return replace(node, nominees=(), bookings=(), refuses_all=node.refuses_all and not is_under_a_reservation)


def _nominees_that_will_start(snapshot: Snapshot, waiters: Sequence[Waiter]) -> list[Member]:
    """A pod without GPUs is never in line. So it keeps its room for good, as it would once it runs."""
    in_line = {waiter.id for waiter in waiters}
    nominees = [nominee for node in snapshot.nodes for nominee in node.nominees]
    return [nominee for nominee in nominees if run_id(nominee) in in_line or not nominee.gpus]


def _without_promise_to(waiter: Waiter, node: Node) -> Node:
    if not node.nominees:
        return node
    return replace(node, nominees=tuple(nominee for nominee in node.nominees if run_id(nominee) != waiter.id))


def _members_of(waiter: Waiter, placement: Placement | None) -> list[Member]:
    """The placed members that have GPUs. One stands for all of its role on its node."""
    job, members = waiter.entry.job, []
    for role, number, offer in placement.assignments if placement else ():
        shape = offer.admission.shape
        if shape.gpus:
            member = Member(
                node=offer.node.name,
                name=role.name,
                id=waiter.id,
                team=job.team or "",
                user=job.user,
                resource=offer.pool.resource,
                gpus=number * shape.gpus,
                amounts=shape.needs.plus(shape.needs, number - 1),
                partition=offer.admission.partition_name,
                qos=dict(job.traits).get("qos"),
            )
            members.append(member)
    return members
