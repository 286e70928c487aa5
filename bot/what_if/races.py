"""Whether pods that seek room at the same time compete for it. It tries no orders: it weighs them against the room."""

import math
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from msgspec.structs import replace

from bot.engine import copies
from bot.engine.filters.capacity import members_displaced, room_on
from bot.engine.filters.node_filter import NodeFilter, Refusal
from bot.engine.filters.pools import PoolPicker
from bot.engine.verdicts import find_placement
from bot.model import Job, Offer, Shape, Snapshot
from bot.what_if.rehoming import Seekers, has_vacancies

Amounts = tuple[float, ...]  # GPUs, CPU, memory and pod slots

_NODES_WEIGHED_FIRST = 16
_MOST_YARDSTICKS = 6


class _Others(NamedTuple):
    """So many pods like this job."""

    job: Job
    number: int


class _Rival(NamedTuple):
    job: Job
    number: int
    amounts: Amounts
    nodes_closed: int  # by one of them, whatever their room


class Races:
    def __init__(self, snapshot: Snapshot, displaced: Sequence[Seekers]) -> None:
        """`snapshot` is the cluster before any of them has landed."""
        self._snapshot = snapshot
        self._everyone = [*displaced, *_waiting_with_room(snapshot, displaced)]
        self._known: dict[Hashable, bool] = {}
        self._cleared: dict[Hashable, Snapshot] = {}

    def has_room_to_spare(self, seekers: Seekers, preempting: bool = False) -> bool:
        """For each of them, even if it comes last, and the others have landed where that hurts most."""
        key = seekers, preempting
        if key not in self._known:
            self._known[key] = self._weigh(seekers, preempting)
        return self._known[key]

    def has_room_alone(self, seekers: Seekers, members: int, but_on: frozenset[str]) -> bool:
        """For so many of them, if they come first."""
        key = seekers, members, but_on
        if key not in self._known:
            snapshot = self._without_those_outranked_by(seekers.job)
            snapshot = copies.without_nodes(snapshot, but_on) if but_on else snapshot
            self._known[key] = find_placement(snapshot, seekers.job.with_members(members)) is not None
        return self._known[key]

    def is_drawn_by_another(self, seekers: Seekers) -> bool:
        """Where it may go depends on where another has gone."""
        rules = [rule for rule in seekers.job.roles[0].rules if rule.kind != "apart"]
        return any(rule.matches(job.team, _labels(job)) for rule in rules for job, _ in self._others(seekers))

    def _without_those_outranked_by(self, job: Job) -> Snapshot:
        rank = job.may_preempt, job.priority
        if rank not in self._cleared:
            pods = [pod for node in self._snapshot.all_nodes for pod in node.members if pod.priority < job.priority]
            self._cleared[rank] = copies.after_leaving(self._snapshot, pods if job.may_preempt else ())
        return self._cleared[rank]

    def _weigh(self, seekers: Seekers, preempting: bool) -> bool:
        if self.is_drawn_by_another(seekers):
            return False
        job = seekers.job
        others = [it for it in self._others(seekers) if not (preempting and _outranks(job, it.job.priority))]
        offers: list[Offer] = []
        further = self._offers(seekers, preempting)
        # On a large cluster, a few of the nodes are mostly enough.
        while more := list(islice(further, max(_NODES_WEIGHED_FIRST, 3 * len(offers)))):
            offers += more
            if self._outlasts(job, others, offers):
                return True
        # A small node may be safe, since the larger rivals can't land there.
        offers.sort(key=lambda offer: -offer.free)
        smaller = [offers[first:] for first in range(1, len(offers))] if len(offers) <= _NODES_WEIGHED_FIRST else []
        alone = [[offer] for offer in offers[:_NODES_WEIGHED_FIRST]]
        return any(self._outlasts(job, others, some) for some in (*smaller, *alone))

    def _outlasts(self, job: Job, others: Sequence[_Others], offers: Sequence[Offer]) -> bool:
        rivals = list(self._rivals(job, others, offers))
        return _has_a_place_left(job, rivals, offers) or _has_a_node_left(job, rivals, offers)

    def _others(self, seekers: Seekers) -> list[_Others]:
        """Everyone but one of these."""
        others = [_Others(it.job, it.number - 1 if it is seekers else it.number) for it in self._everyone]
        return [it for it in others if it.number]

    def _offers(self, seekers: Seekers, preempting: bool) -> Iterator[Offer]:
        job = seekers.job
        node_filter, picker = NodeFilter(self._snapshot, job, job.roles[0]), PoolPicker(job.shape)
        for node in (self._without_those_outranked_by(job) if preempting else self._snapshot).all_nodes:
            pools = picker.pools_on(node)
            if pools and pools[0].vacant >= job.shape.gpus:
                outcome = node_filter.check_pools(node, pools)
                offer = outcome.offer_if_lifted if isinstance(outcome, Refusal) else outcome
                if offer and seekers.doubts.issuperset(offer.unjudged):
                    yield offer

    def _rivals(self, job: Job, others: Sequence[_Others], offers: Sequence[Offer]) -> Iterator[_Rival]:
        """Those that could land on one of these nodes, or keep the job off it."""
        pools = {(offer.pool.resource, offer.pool.aliases): offer.pool for offer in offers}.values()
        allowed: dict[Hashable, list[Offer]] = {}
        for other, number in others:
            shape = other.shape
            choice = shape.node_choices, shape.tolerations
            if choice not in allowed:
                allowed[choice] = [offer for offer in offers if _may_use(shape, offer)]
            asked = [(shape.resource or "", shape.gpus), *shape.other_gpus]
            gpus = sum(amount for resource, amount in asked if any(pool.answers_to(resource) for pool in pools))
            closed = _nodes_closed_by_rules(job, other, offers)
            if closed or any(_could_land(other, offer) for offer in allowed[choice]):
                is_hard_to_count = shape.gpus and _is_hard_to_count(job.shape, shape, offers[0])
                yield _Rival(other, number, _amounts(shape, gpus), closed or (1 if is_hard_to_count else 0))


def _waiting_with_room(snapshot: Snapshot, displaced: Sequence[Seekers]) -> list[Seekers]:
    """The jobs of the queue that could take some of the same room."""
    alike: dict[Hashable, Seekers] = {}
    for job in snapshot.waiting:
        if job.wait and job.wait.cause == "resources":
            for role in job.roles:
                one = replace(job, roles=(replace(role, members=1),), total_gpus=None)
                alike.setdefault((role.shape, role.rules, job.priority), Seekers(one)).number += role.members
    if not alike:
        return []
    shapes = {it.job.shape.node_choices: it.job.shape for it in displaced}.values()
    vacant = [node for node in snapshot.nodes if has_vacancies(node)]
    wanted = copies.with_nodes(snapshot, [node for node in vacant if any(shape.selects(node) for shape in shapes)])
    return [it for it in alike.values() if find_placement(snapshot if it.job.has_rules else wanted, it.job)]


def _has_a_place_left(job: Job, rivals: Sequence[_Rival], offers: Sequence[Offer]) -> bool:
    """Each rival takes so many of the places that the nodes have for it. That suits rivals of its own size."""
    if any(rival.nodes_closed and (job.has_rules or rival.job is not job) for rival in rivals):
        return False
    taken = sum(rival.number * members_displaced(rival.job.shape, job.shape) for rival in rivals)
    return taken < sum(offer.members for offer in offers)


def _has_a_node_left(job: Job, rivals: Sequence[_Rival], offers: Sequence[Offer]) -> bool:
    """The rivals together are too few to fill every node. That suits many small ones.

    Both sides are measured in nodes like one of these. Any will do as the yardstick, so a few are tried.
    """
    resources = range(len(_amounts(job.shape)))
    totals = [sum(rival.number * rival.amounts[it] for rival in rivals) for it in resources]
    steps = [math.gcd(*(int(rival.amounts[it]) for rival in rivals)) or 1 for it in resources]
    nodes = Counter(_least_that_fills(job, offer, steps) for offer in offers)
    for yardstick in sorted(nodes, reverse=True)[:: math.ceil(len(nodes) / _MOST_YARDSTICKS)]:
        scarce = [it for it in resources if totals[it] >= yardstick[it]]
        needed = 0.0
        for fills, number in nodes.items():
            if all(totals[it] < fills[it] for it in resources if it not in scarce):
                needed += number * min([1, *(fills[it] / yardstick[it] for it in scarce)])
        brought = 0.0
        for rival in rivals:
            share = max([0, *(rival.amounts[it] / yardstick[it] for it in scarce)])
            brought += rival.number * (rival.nodes_closed or min(1, share))
        if brought < needed and not math.isclose(brought, needed):
            return True
    return False


def _least_that_fills(job: Job, offer: Offer, steps: Sequence[int]) -> Amounts:
    """Of each resource, what others must take for the job to have no room there."""
    spare = [free - asked for free, asked in zip(_room(job, offer), _amounts(job.shape), strict=True)]
    # They take it in multiples of a step, so this is the first multiple beyond what is spare.
    return tuple(it if it == math.inf else (it // step + 1) * step for it, step in zip(spare, steps, strict=True))


def _amounts(shape: Shape, gpus: int | None = None) -> Amounts:
    return shape.gpus if gpus is None else gpus, shape.needs["cpu"], shape.needs["memory"], 1


def _room(job: Job, offer: Offer) -> Amounts:
    room = room_on(offer.node, offer.pool, job.priority)
    return tuple(math.inf if it is None else it for it in (room.gpus, *map(room.spare.get, ("cpu", "memory", "pods"))))


def _may_use(shape: Shape, offer: Offer) -> bool:
    taints = [taint for taint in offer.node.taints if taint.blocks]
    return shape.selects(offer.node) and all(any(it.covers(taint) for it in shape.tolerations) for taint in taints)


def _could_land(job: Job, offer: Offer) -> bool:
    node, shape = offer.node, job.shape
    pools = [pool for pool in node.pools if pool.answers_to(shape.resource or "")]
    has_gpus = shape.gpus <= sum(pool.vacant for pool in pools) or any(pool.cards for pool in pools)
    if has_gpus and shape.needs["cpu"] <= node.free_of("cpu"):
        return True
    return any(_outranks(job, pod.priority) for pod in node.members)


def _is_hard_to_count(shape: Shape, other: Shape, offer: Offer) -> bool:
    """Parts of cards, and slices that are carved on demand, don't add up. So one such rival may fill a node."""
    is_carved = offer.pool.vacant_when_empty is not None and shape.resource != other.resource
    return bool(shape.share or other.share or shape.other_gpus or is_carved)


def _nodes_closed_by_rules(job: Job, other: Job, offers: Sequence[Offer]) -> int:
    """Anti-affinity, on either side, closes a whole domain."""
    keys = [it.key for it in job.roles[0].rules if it.kind == "apart" and it.matches(other.team, _labels(other))]
    keys += [it.key for it in other.roles[0].rules if it.kind == "apart" and it.matches(job.team, _labels(job))]
    return sum(max(Counter(offer.node.labels.get(key) for offer in offers).values()) for key in set(keys))


def _labels(job: Job) -> dict[str, str]:
    return dict(job.roles[0].labels)


def _outranks(job: Job, priority: int) -> bool:
    return job.may_preempt and job.priority > priority
