"""When each GPU comes free. For what is too much for the engine: the rest of a long queue, or a very large job."""

import heapq
import math
from collections import defaultdict
from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Sequence
from functools import cache, lru_cache, partial
from itertools import filterfalse
from operator import attrgetter
from typing import NamedTuple, Self

from cachetools import LRUCache
from msgspec import Struct
from msgspec.structs import replace

from bot.engine import (
    Needs,
    copies,
    demands_of,
    demands_when_empty,
    empty_node,
    grouped_by_kind,
    pools_that_let_in,
    with_its_volumes,
    without_its_size,
)
from bot.forecast.comebacks import Comebacks, repaired
from bot.forecast.quota_use import QuotaUse
from bot.forecast.room import Runner, bare_cluster
from bot.model import Job, Node, Pool, Shape, Snapshot
from bot.model.amounts import Amounts
from bot.model.hostlist import HostList
from bot.model.jobs import ANY_NODE
from bot.model.per_snapshot import nodes_by_name

PoolKey = tuple[str, str]  # a node, and a resource
_DEMANDS_KEPT = 1024  # a long queue may have thousands
_SELECTORS_KEPT = 32
_MOST_NODES_EXCLUDED = 128


class _PoolTimes(Struct, order=True, gc=False):
    """When each GPU of one pool comes free. They are ordered so that seats which tie in a heap go by their keys."""

    key: PoolKey
    times: list[float]  # in order


_Seat = tuple[float, _PoolTimes, int]  # room for one member: from this time, this pool has so many GPUs free
_Domains = dict[str | None, list[_PoolTimes]]


class Slot(NamedTuple):
    at: float
    line: str
    gpus: dict[PoolKey, int]

    @property
    def nodes(self) -> tuple[str, ...]:
        return tuple(name for name, _ in self.gpus)


class _Kind(NamedTuple):
    """Nodes that differ only in their labels, and slightly in their size."""

    smallest: Node  # empty, and with the least of each resource that any of them has
    largest: Node  # likewise, with the most
    nodes: Sequence[Node]

    @classmethod
    def of(cls, nodes: Sequence[Node]) -> Self:
        empty, sizes = empty_node(nodes[0]), {node.allocatable for node in nodes}
        least = Amounts({name: min(size[name] for size in sizes) for name in empty.allocatable})
        most = Amounts({name: max(size[name] for size in sizes) for name in empty.allocatable})
        return cls(replace(empty, allocatable=least), replace(empty, allocatable=most), nodes)


class _LargeEnough(NamedTuple):
    """The nodes of one kind that could hold a member."""

    kind: int
    must_have: Amounts | None  # where only some of them do


class FreeTimes:
    def __init__(self, snapshot: Snapshot, running: Iterable[Runner], comebacks: Comebacks) -> None:
        self._cluster = copies.without_quotas(bare_cluster(snapshot))
        nodes = [repaired(node) if node.name in comebacks else node for node in snapshot.nodes]
        usable = [node for node in nodes if node.is_open or node.state == "reserved"]
        self._kinds = list(map(_Kind.of, grouped_by_kind(usable)))
        self._pools = {pool.key: pool for pool in _vacant_now(usable, snapshot.observed_at)}
        for runner in running:
            for member in runner.members:
                if pool := self._pools.get((member.node, member.resource)):
                    pool.times += [runner.ends] * member.gpus
        for pool in self._pools.values():
            pool.times.sort()
        for name, back in comebacks.items():
            self.hold(_out_on(nodes_by_name(snapshot)[name]), until=back)
        self._choices: LRUCache[Hashable, list[tuple[str, list[_Seat]]]] = LRUCache(_DEMANDS_KEPT)
        self._large_enough = lru_cache(_DEMANDS_KEPT)(partial(_large_enough_among, self._kinds))
        self._seats: dict[Hashable, list[list[_Seat]]] = {}  # heaps, which jobs that ask alike share
        self._selected: LRUCache[Hashable, _Domains] = LRUCache(_SELECTORS_KEPT)

    def hold(self, gpus: dict[PoolKey, int], until: float) -> None:
        """In each pool, keep so many GPUs until then, choosing those that come free first."""
        for key, number in gpus.items():
            if pool := self._pools.get(key):
                pool.times[:number] = [max(time, until) for time in pool.times[:number]]
                pool.times.sort()

    def first_slot(self, job: Job, not_before: float, limit: float) -> Slot | None:
        """For a job that may run for `limit`. It counts GPUs, and nothing else."""
        job, excluded = _without_a_short_exclusion(_as_one_role(with_its_volumes(self._cluster, job)))
        slots = []
        for line, seats in self._choices_for(job):
            if first := self._earliest_seats(seats, job.members, excluded):
                gpus: dict[PoolKey, int] = defaultdict(int)
                for _, pool, _ in first:
                    gpus[pool.key] += job.shape.gpus
                slots.append(self._after_reservations(Slot(max(not_before, first[-1][0]), line, gpus), limit))
        return min(slots, key=lambda slot: slot.at, default=None)

    def _earliest_seats(self, seats: list[_Seat], number: int, excluded: Container[str]) -> Sequence[_Seat]:
        """Times only grow, so a seat in the heap is brought up to date when it comes to the top."""
        if len(seats) < number:
            return ()
        first: list[_Seat] = []
        popped = []
        while seats and len(first) < number:
            time, pool, gpus = seats[0]
            if pool.times[gpus - 1] != time:
                heapq.heapreplace(seats, (pool.times[gpus - 1], pool, gpus))
                continue
            node, _ = pool.key
            if node not in excluded:
                first.append(seats[0])
            if len(first) < number:  # the last can stay where it is
                popped.append(heapq.heappop(seats))
        for seat in popped:
            heapq.heappush(seats, seat)
        return first if first and len(first) == number and first[-1][0] < math.inf else ()

    def _after_reservations(self, slot: Slot, limit: float) -> Slot:
        for window in sorted(self._cluster.reservations, key=lambda window: window.start):
            overlaps = window.start < slot.at + limit and slot.at < window.end
            if overlaps and not window.part and not window.nodes.isdisjoint(slot.nodes):
                slot = slot._replace(at=window.end)
        return slot

    def _choices_for(self, job: Job) -> list[tuple[str, list[_Seat]]]:
        """The sets of seats that it may span, each with its line. Its size says only which nodes are large enough."""
        groups = self._large_enough(job.shape.needs)
        if not job.shape.is_typed:  # whose size a LimitRange may yet refuse
            job = without_its_size(job)
        key = demands_when_empty(self._cluster, job), groups
        if (choices := self._choices.get(key)) is None:
            choices = self._choices[key] = list(self._choices_among(groups, job))
        return choices

    def _choices_among(self, groups: Sequence[_LargeEnough], job: Job) -> Iterator[tuple[str, list[_Seat]]]:
        anywhere = job.with_shape(replace(job.shape, node_choices=ANY_NODE, ties=()))
        pools_through = cache(partial(self._pools_through, anywhere))
        spans: dict[tuple[str, str], list[tuple[_LargeEnough, str]]] = defaultdict(list)
        for group in groups:
            node = self._kinds[group.kind].largest
            for line in node.partitions or ("",):
                for pool in pools_through(line)(node):
                    model = pool.label if job.spread == "own nodes of one model" else ""
                    spans[line, model].append((group, pool.resource))
        for (line, _), pools in spans.items():
            asks = *pools, job.shape.gpus, job.shape.node_choices, job.shape.ties, job.roles[0].same, job.one_per_node
            if asks not in self._seats:
                self._seats[asks] = self._seats_by_domain(job, pools)
            yield from ((line, seats) for seats in self._seats[asks])

    def _pools_through(self, job: Job, line: str) -> Callable[[Node], list[Pool]]:
        if line and job.partitions and line not in job.partitions:
            return lambda _: []
        return pools_that_let_in(self._cluster, replace(job, partitions=(line,)) if line else job)

    def _seats_by_domain(self, job: Job, pools: Sequence[tuple[_LargeEnough, str]]) -> list[list[_Seat]]:
        each, label = job.shape.gpus, self._cluster.label_for(job.roles[0].same or "")
        domains: dict[str | None, list[_Seat]] = defaultdict(list)
        for group, resource in pools:
            for domain, in_it in self._selected_by(job.shape, group, resource, label).items():
                most = each if job.one_per_node else max([len(pool.times) for pool in in_it])
                for gpus in range(each, most + 1, each):
                    domains[domain] += [(pool.times[gpus - 1], pool, gpus) for pool in in_it if gpus <= len(pool.times)]
        for seats in domains.values():
            heapq.heapify(seats)
        return list(domains.values())

    def _selected_by(self, shape: Shape, group: _LargeEnough, resource: str, label: str) -> _Domains:
        """That pool on each of these nodes that its selectors and its volumes allow, by the node's value of `label`."""
        asks = group, resource, label, shape.node_choices, shape.ties
        if asks not in self._selected:
            domains: _Domains = defaultdict(list)
            nodes = self._kinds[group.kind].nodes
            for node in filterfalse(_needs_of(group.must_have).are_beyond, nodes) if group.must_have else nodes:
                pool = self._pools.get((node.name, resource))
                if pool and shape.members_with_volumes(node) and shape.selects(node):
                    domains[node.labels.get(label)].append(pool)
            self._selected[asks] = domains
        return self._selected[asks]


class Backlog:
    """The queue beyond the last round played. Whoever is at a quota by then can hold no more GPUs than they do."""

    def __init__(self, cluster: Snapshot, at: float, running: Sequence[Runner]) -> None:
        self._quota_use = QuotaUse(cluster)
        self._at_quota: dict[Hashable, bool] = {}
        self._next_round = min((runner.ends for runner in running if runner.ends < math.inf), default=at)
        self._ends: dict[Hashable, list[float]] = defaultdict(list)  # of each GPU: by team, and by user
        if not self._quota_use.quotas:  # then nobody awaits their own ends
            return
        for runner in sorted(running, key=attrgetter("ends")):
            for holder in runner.members:
                for owner in (("team", holder.team), ("user", holder.user or "")):
                    self._ends[owner] += [runner.ends] * holder.gpus

    def not_before(self, job: Job) -> float:
        ends = self._ends_awaited_by(job)
        return max([self._next_round, *ends[: job.gpus]])

    def hold(self, job: Job, until: float) -> None:
        ends = self._ends_awaited_by(job)
        if ends:
            ends[: job.gpus] = [until] * job.gpus
            ends.sort()

    def _ends_awaited_by(self, job: Job) -> list[float]:
        if not self._quota_use.quotas:
            return []
        demands = demands_of(job)
        if demands not in self._at_quota:
            self._at_quota[demands] = self._quota_use.is_used_up_for(job)
        if not self._at_quota[demands]:
            return []
        return self._ends.get(("user", job.user)) or self._ends.get(("team", job.team), [])


def _vacant_now(nodes: Iterable[Node], now: float) -> Iterator[_PoolTimes]:
    for node in nodes:
        for pool in node.pools:
            yield _PoolTimes((node.name, pool.resource), [now] * pool.vacant)


def _out_on(node: Node) -> dict[PoolKey, int]:
    """The GPUs that come back with its repair."""
    out = {}
    for pool in node.pools:
        out[node.name, pool.resource] = pool.unhealthy if node.is_open and not pool.withheld else pool.capacity
    return out


def _large_enough_among(kinds: Sequence[_Kind], amounts: Amounts) -> tuple[_LargeEnough, ...]:
    needs, found = _needs_of(amounts), []
    for number, kind in enumerate(kinds):
        if not needs.are_beyond(kind.largest):
            found.append(_LargeEnough(number, amounts if needs.are_beyond(kind.smallest) else None))
    return tuple(found)


def _needs_of(amounts: Amounts) -> Needs:
    return Needs(Shape(gpus=0, amounts=amounts))


def _without_a_short_exclusion(job: Job) -> tuple[Job, Container[str]]:
    """And the nodes that it named. Every user may have a list of their own, and seats for each would take seconds."""
    choices = job.shape.node_choices
    rule = next((it for it in choices[0] if it.operator == "NotInHosts"), None) if len(choices) == 1 else None
    if rule is None or (hosts := HostList(rule.values[0])).size > _MOST_NODES_EXCLUDED:
        return job, ()
    other_rules = tuple(it for it in choices[0] if it is not rule)
    return job.with_shape(replace(job.shape, node_choices=(other_rules,))), frozenset(hosts.expand())


def _as_one_role(job: Job) -> Job:
    """The same number of GPUs, in members that are all alike."""
    role = max(job.roles, key=lambda role: role.shape.gpus)
    if job.may_use_more_nodes:
        one_gpu = replace(role.shape.asking(cpu=0, memory=0), gpus=1)
        return replace(job, roles=(replace(role, shape=one_gpu, members=job.gpus),), spread="anywhere")
    return replace(job, roles=(replace(role, members=math.ceil(job.gpus / role.shape.gpus), rules=()),))
