"""The hardware of a real cluster, for `play`. The engine places each job, on the nodes as they will be."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from bot.engine import copies
from bot.engine.placement.placing import Placement
from bot.engine.verdicts import demands_of, find_placement
from bot.forecast.play import Runner, Waiter, by_time_limit
from bot.forecast.quota_use import QuotaUse, could_bind
from bot.forecast.runs import line_of
from bot.model import Job, Member, Node, Quota, Snapshot

Holders = Sequence[Member]

_EFFORT_OF_ASKING = 100  # effort is roughly in microseconds, but counted, so that a plan is the same on any machine
_MOST_BOOKINGS = 4  # in one line; Slurm books for every job, but later ones are too far off to stop a backfill
_MOST_TRIES_TO_BOOK = 12
_MOST_NODES_KEPT = 128  # of each kind, in an `Opening`
_MOST_PLAIN_NODES = 16


class Opening(NamedTuple):
    """What the queue has left unused at one moment."""

    at: float
    nodes: Sequence[Node]
    quotas: Sequence[Quota]


def bare_cluster(snapshot: Snapshot) -> Snapshot:
    """Its rules alone, for `placement_in`."""
    plain_nodes = tuple(map(_totals_only, snapshot.plain_nodes[:_MOST_PLAIN_NODES]))
    return replace(snapshot, nodes=(), plain_nodes=plain_nodes, waiting=(), ended=(), helpers=(), waiting_helpers=())


def placement_in(cluster: Snapshot, opening: Opening, job: Job) -> Placement | None:
    least = _least_on_a_node(job)
    nodes = [node for node in opening.nodes if _has_vacant(node, least)]
    if not nodes or (job.one_per_node and len(nodes) < job.members):
        return None
    quotas = tuple(quota for quota in opening.quotas if could_bind(quota, job))
    then = copies.at_time(replace(cluster, nodes=tuple(nodes), quotas=quotas), opening.at)
    placement = find_placement(then, job)
    delays_a_booked_job = placement is not None and any(doubt.code == "planned" for doubt in placement.unjudged)
    return None if delays_a_booked_job else placement


class ClusterHardware:
    def __init__(self, snapshot: Snapshot, jobs: Mapping[str, Job], booked_by_slurm: set[str]) -> None:
        """`jobs` has what each `Waiter` stands for. Slurm has already chosen the nodes of some."""
        self.effort = 0
        self._cluster = bare_cluster(snapshot)
        self._jobs = jobs
        self._quota_use = QuotaUse(snapshot)
        self._nodes = {node.name: node for node in snapshot.nodes}
        self._vacant = {node.name: _totals_only(node) for node in snapshot.nodes if _has_vacant(node, 1)}
        self._bookings: dict[str, float] = {}  # by node
        self._booked_by_slurm = booked_by_slurm  # that still wait
        self._slurm_bookings = {node.name: node.planned_for for node in snapshot.nodes if node.planned_for}
        self._booked_in_line: Counter[str] = Counter()
        self._by_limit: list[Runner[Holders]] | None = None  # the running jobs, until those change
        self._roomy: dict[int, list[str]] = {}  # in this round: the nodes that may have so many GPUs vacant
        self._refused: set[Hashable] = set()  # in this round, in which room only shrinks

    def begin_round(self, now: float) -> None:
        self._bookings.clear()
        if self._slurm_bookings:
            in_force = {name: at for name, at in self._slurm_bookings.items() if at > now}
            self._slurm_bookings = in_force if self._booked_by_slurm else {}
        self._roomy.clear()
        self._by_limit = None
        self._booked_in_line.clear()
        self._refused.clear()

    def take(self, job: Waiter, now: float) -> Holders | None:
        whole = self._jobs[job.id]
        least = _least_on_a_node(whole)
        self.effort += 1
        if least not in self._roomy:
            self._roomy[least] = [name for name, node in self._vacant.items() if _has_vacant(node, least)]
            self.effort += len(self._vacant) // 10
        if not self._roomy[least] or (demands := (demands_of(whole), job.id in self._booked_by_slurm)) in self._refused:
            return None
        nodes = [self._vacant[name] for name in self._roomy[least] if name in self._vacant]
        nodes = [node for node in nodes if _has_vacant(node, least) and self._may_use(job, node, now + job.limit)]
        self._roomy[least] = [name for name in self._roomy[least] if name in self._vacant]
        self.effort += len(self._roomy[least]) // 10
        placement = self._place(whole, Opening(now, nodes, self._quota_use.quotas)) if nodes else None
        if placement is None:
            self._refused.add(demands)
            return None
        self._booked_by_slurm.discard(job.id)
        holders = _holders_of(job.id, whole, placement)
        self._hold(holders, +1)
        self._by_limit = None
        return holders

    def give_back(self, claim: Holders) -> None:
        self._hold(claim, -1)

    def book(self, job: Waiter, running: Sequence[Runner[Holders]]) -> None:
        """Only Slurm books, and not for a job that a quota holds back."""
        whole = self._jobs[job.id]
        line = line_of(whole)
        if not line or self._booked_in_line[line] >= _MOST_BOOKINGS or self._quota_use.is_used_up_for(whole):
            return
        self._booked_in_line[line] += 1
        nodes = {name: node for name, node in self._vacant.items() if self._can_be_booked(node, line)}
        if not nodes:  # so no later job could pass it anyway
            return
        tries_left = _MOST_TRIES_TO_BOOK
        for at, roomy_nodes in self._nodes_as_limits_free_them(nodes, whole, running):
            # After a few misses, a job of several nodes is tried only each time that as many again have come free.
            has_missed_often = tries_left < _MOST_TRIES_TO_BOOK // 2
            if has_missed_often and roomy_nodes % whole.members:
                continue
            if placement := self._place(whole, Opening(at, list(nodes.values()), ())):
                self._bookings |= dict.fromkeys(placement.nodes, at)
                return
            tries_left -= 1
            if not tries_left:
                return

    def _may_use(self, job: Waiter, node: Node, end: float) -> bool:
        if self._bookings.get(node.name, end) < end:
            return False
        return job.id in self._booked_by_slurm or self._slurm_bookings.get(node.name, end) >= end

    def _can_be_booked(self, node: Node, line: str) -> bool:
        return line in (node.partitions) and node.name not in self._bookings

    def _nodes_as_limits_free_them(
        self, nodes: dict[str, Node], job: Job, running: Sequence[Runner[Holders]]
    ) -> Iterator[tuple[float, int]]:
        """It changes `nodes`. Each time that enough of them could take a member: when, and how many."""
        least = _least_on_a_node(job)
        roomy = {name for name, node in nodes.items() if _has_vacant(node, least)}
        if self._by_limit is None:
            self._by_limit = by_time_limit(running)
            self.effort += len(running) // 5
        for ending in self._by_limit:
            self.effort += 1
            freed = [it for it in ending.claim if self._can_be_booked(self._nodes[it.node], line_of(job))]
            for holder in freed:
                node = nodes.get(holder.node) or self._as_it_is(holder.node)
                nodes[holder.node] = copies.with_held(node, [holder], -1)
            now_roomy = {holder.node for holder in freed if _has_vacant(nodes[holder.node], least)}
            roomy |= now_roomy
            if now_roomy and len(roomy) >= job.members:
                yield ending.ends_at_the_latest, len(roomy)

    def opening(self, now: float) -> Opening:
        """With only the roomiest nodes of each kind, since a plan keeps a few hundred of these."""
        by_kind: dict[Hashable, list[Node]] = {}
        for node in self._with_bookings(self._vacant.values()):
            by_kind.setdefault((node.partitions, node.pools[0].label, node.taints), []).append(node)
        kept = []
        for nodes in by_kind.values():
            nodes.sort(key=lambda node: (node.planned_for is not None, -node.pools[0].vacant))
            kept += nodes[:_MOST_NODES_KEPT]
        return Opening(now, kept, tuple(self._quota_use.quotas))

    def vacant_nodes(self) -> list[Node]:
        return list(self._vacant.values())

    def _place(self, job: Job, opening: Opening) -> Placement | None:
        self.effort += _EFFORT_OF_ASKING + len(opening.nodes) // 4
        return placement_in(self._cluster, opening, job)

    def _with_bookings(self, nodes: Iterable[Node]) -> list[Node]:
        bookings = self._slurm_bookings | self._bookings
        return [replace(node, planned_for=bookings[node.name]) if node.name in bookings else node for node in nodes]

    def _as_it_is(self, name: str) -> Node:
        return self._vacant.get(name) or _totals_only(self._nodes[name])

    def _hold(self, holders: Holders, sign: int) -> None:
        by_node: dict[str, list[Member]] = {}
        for holder in holders:
            by_node.setdefault(holder.node, []).append(holder)
        for name, own in by_node.items():
            node = self._nodes[name] = copies.with_held(self._as_it_is(name), own, sign)
            if _has_vacant(node, 1):
                self._vacant[name] = node
            else:
                self._vacant.pop(name, None)
        self._quota_use.add(holders, self._nodes[holders[0].node].pool(holders[0].resource), sign)


def _least_on_a_node(job: Job) -> int:
    return 1 if job.may_use_more_nodes else min([role.shape.gpus for role in job.roles if role.shape.gpus])


def _has_vacant(node: Node, gpus: int) -> bool:
    for pool in node.pools:  # without any(), which shows over a million calls
        if pool.vacant >= gpus or pool.cards:
            return not node.refuses_all or node.state == "reserved"
    return False


def _totals_only(node: Node) -> Node:
    """Only its totals are kept up to date. A reservation closes it by its times, and no longer by its state."""
    is_under_a_reservation = node.state == "reserved" and bool(node.partitions)
    return replace(
        node,
        holders=(),
        members=(),
        repels=(),
        nominees=(),
        planned_for=None,
        refuses_all=node.refuses_all and not is_under_a_reservation,
    )


def _holders_of(job_id: str, job: Job, placement: Placement) -> list[Member]:
    holders = []
    for role, members, offer in placement.assignments:
        shape = offer.admission.shape
        if shape.gpus:
            holder = Member(
                node=offer.node.name,
                name=role.name,
                id=job_id,
                team=job.team or "",
                user=job.user,
                resource=offer.pool.resource,
                gpus=members * shape.gpus,
                amounts=shape.needs.plus(shape.needs, members - 1),
                partition=offer.admission.partition_name,
                qos=dict(job.traits).get("qos"),
            )
            holders.append(holder)
    return holders
