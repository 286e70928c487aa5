"""Whether pods that seek room at the same time compete for it. It tries no orders, and where in doubt they race."""

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import islice

from msgspec.structs import replace

from bot.engine import Placement, copies, find_placement, offers_and_refusals
from bot.model import Amounts, Job, Offer, Refusal, Shape, Snapshot
from bot.model.allowance import checkpoint
from bot.what_if.rehoming import Seekers
from bot.what_if.remedies import with_vacancies

_Limits = tuple[tuple[str, int], ...]  # so much of each resource

_NODES_TRIED_FIRST = 16
_PARTS_TRIED_FIRST = (128, 512, 2048)  # nodes
_RIVALS_TRIED_FIRST = (32, 256)


class Races:
    def __init__(self, snapshot: Snapshot, displaced: Sequence[Seekers]) -> None:
        """`snapshot` is the cluster before any of them has landed."""
        self._snapshot = snapshot
        self._everyone = [*displaced, *_waiting_with_room(snapshot)]
        self._known: dict[Hashable, bool] = {}
        self._placements: dict[Hashable, Placement | None] = {}
        self._cleared: dict[tuple[Snapshot, int], Snapshot] = {}  # by the priority of the job that preempts
        sizes = [size for size in _PARTS_TRIED_FIRST if size < len(snapshot.nodes)]
        self._parts = [replace(snapshot, nodes=snapshot.nodes[:size], plain_nodes=()) for size in sizes]

    def has_room_if_last(self, seekers: Seekers, preempting: bool = False) -> bool:
        """Whether one of these pods has room, wherever all the others have landed."""
        key = seekers, preempting
        if key not in self._known:
            rivals = self._rivals_of(seekers)
            if preempting:
                rivals = [it for it in rivals if not _outranks(seekers.job, it.job.priority)]
            clusters = self._after_preempting(seekers) if preempting else [self._snapshot]
            offers = _offers(clusters, seekers)
            self._known[key] = not self._follows_another(seekers) and _has_a_node_left(offers, seekers, rivals)
        return self._known[key]

    def may_have_room_if_first(self, seekers: Seekers, members: int, but_on: frozenset[str]) -> bool:
        placement = self._placement_if_first(seekers, members, frozenset())
        if seekers.minds_other_pods or (placement and not but_on.isdisjoint(placement.nodes)):
            placement = self._placement_if_first(seekers, members, but_on)  # which copies the cluster
        return placement is not None or self._follows_another(seekers)

    def _placement_if_first(self, seekers: Seekers, members: int, but_on: frozenset[str]) -> Placement | None:
        key = seekers, members, but_on
        if key not in self._placements:
            job = seekers.job.with_members(members)
            clusters = (copies.without_nodes(it, but_on) if but_on else it for it in self._after_preempting(seekers))
            placements = (find_placement(cluster, job) for cluster in clusters)
            self._placements[key] = next(filter(None, placements), None)
        return self._placements[key]

    def _rivals_of(self, seekers: Seekers) -> list[Seekers]:
        """Everyone but one of these."""
        rivals = [Seekers(it.job, number=it.number - 1) if it is seekers else it for it in self._everyone]
        return [it for it in rivals if it.number]

    def _follows_another(self, seekers: Seekers) -> bool:
        """By affinity or spread, where it may go depends on where another has gone."""
        rules = [rule for rule in seekers.job.roles[0].rules if rule.kind != "apart"]
        return any(rule.matches(it.job.team, _labels(it.job)) for rule in rules for it in self._rivals_of(seekers))

    def _after_preempting(self, seekers: Seekers) -> Iterator[Snapshot]:
        """The cluster without all whom they outrank. That is costly, so first come parts, which mostly have room."""
        if not seekers.job.may_preempt:
            yield self._snapshot
            return
        parts = [] if seekers.minds_other_pods else self._parts
        for cluster in (*parts, self._snapshot):
            yield self._without_those_below(seekers.job.priority, cluster)

    def _without_those_below(self, priority: int, cluster: Snapshot) -> Snapshot:
        if (cluster, priority) not in self._cleared:
            pods = [pod for node in cluster.all_nodes for pod in node.members if pod.priority < priority]
            self._cleared[cluster, priority] = copies.after_leaving(cluster, pods)
        return self._cleared[cluster, priority]


def _waiting_with_room(snapshot: Snapshot) -> list[Seekers]:
    """The queue's pods that could take some of the same room."""
    vacant = with_vacancies(snapshot)
    most_gpus = max((node.most_for_one_member for node in vacant.nodes), default=0)
    alike: dict[Hashable, Seekers] = {}
    for job in snapshot.waiting:
        for role in job.roles if job.wait and job.wait.cause == "resources" else ():
            if role.shape.gpus <= most_gpus or role.shape.share:  # which on a full cluster rules most of them out
                one = replace(job, roles=(replace(role, members=1),), total_gpus=None)
                alike.setdefault((role.shape, role.rules, job.priority), Seekers(one)).number += role.members
    return [it for it in alike.values() if find_placement(snapshot if it.job.has_rules else vacant, it.job)]


def _has_a_node_left(further: Iterator[Offer], seekers: Seekers, rivals: Sequence[Seekers]) -> bool:
    """Its rivals can't fill all the nodes that would take it. On a large cluster, the first few are mostly enough."""
    offers: list[Offer] = []
    while more := list(islice(further, max(_NODES_TRIED_FIRST, len(offers)))):
        offers += more
        if not _could_fill(rivals, offers, seekers.job):
            return True
    # One of them may be of no use to the larger rivals.
    return any(not _could_fill(rivals, [offer], seekers.job) for offer in offers[:_NODES_TRIED_FIRST])


def _offers(parts: Iterable[Snapshot], seekers: Seekers) -> Iterator[Offer]:
    """The offers with no doubt but those that the answer names already. Each part has the nodes of the one before."""
    seen: set[str] = set()
    for part in parts:
        for outcome in offers_and_refusals(part, seekers.job):
            offer = outcome.offer_if_lifted if isinstance(outcome, Refusal) else outcome
            if offer and offer.node.name not in seen and seekers.doubts.issuperset(offer.unjudged):
                seen.add(offer.node.name)
                yield offer


def _could_fill(rivals: Sequence[Seekers], offers: Sequence[Offer], job: Job) -> bool:
    """Whether the rivals could leave the job no room on any of these nodes."""
    # If some of them could, all could. The last are those of the queue, which may be thousands.
    parts = [rivals[-size:] for size in _RIVALS_TRIED_FIRST if 2 * size < len(rivals)]
    return any(_could_fill_together(part, offers, job) for part in (*parts, rivals))


def _could_fill_together(rivals: Sequence[Seekers], offers: Sequence[Offer], job: Job) -> bool:
    """It errs towards yes."""
    checkpoint()
    closed = 0
    landing: list[tuple[Amounts, int]] = []
    unselected: set[Hashable] = set()  # the selectors that pass over all these nodes
    for rival in rivals:
        shape = rival.job.shape
        if by_rules := _closed_by_rules(offers, job, rival.job):
            closed += rival.number * by_rules
        elif shape.node_choices in unselected or not any(shape.selects(offer.node) for offer in offers):
            unselected.add(shape.node_choices)
        elif not any(_could_land(rival.job, offer) for offer in offers):
            continue
        elif _is_hard_to_count(job.shape, shape, offers):
            closed += rival.number
        else:
            takes_those_gpus = shape.gpus and any(offer.pool.answers_to(shape.resource or "") for offer in offers)
            landing.append((shape.needs.but(gpus=shape.gpus if takes_those_gpus else 0), rival.number))

    # Nodes and rivals are both measured as shares of the roomiest node, in the resources that could run out.
    nodes = _least_that_fills(offers, job, landing)
    roomiest: dict[str, int] = {}
    for limits in nodes:
        roomiest |= {name: max(amount, roomiest.get(name, 0)) for name, amount in limits}
    needed = 0.0
    for limits, number in nodes.items():
        needed += number * min((amount / roomiest[name] for name, amount in limits), default=1)
    brought = float(closed)
    for amounts, number in landing:
        share = max([amounts[name] / most for name, most in roomiest.items()], default=0)
        brought += number * min(1, share)
    return brought > needed or math.isclose(brought, needed)


def _least_that_fills(offers: Sequence[Offer], job: Job, landing: Sequence[tuple[Amounts, int]]) -> Counter[_Limits]:
    """The nodes, counted by what the rivals must take of any one resource. One that they can't use up is left out."""
    nodes: list[_Limits] = [()] * len(offers)
    for name, own in job.shape.needs.but(gpus=job.shape.gpus).items():
        total = sum(amounts[name] * number for amounts, number in landing)
        if not own or not total:
            continue
        step = math.gcd(*(amounts[name] for amounts, _ in landing))  # they take it in multiples of this
        for index, offer in enumerate(offers):
            free = offer.free if name == "gpus" else offer.spare.available(name)
            spare = max(0, free - own)
            if total > spare:
                nodes[index] += ((name, (spare // step + 1) * step),)
    return Counter(nodes)


def _could_land(job: Job, offer: Offer) -> bool:
    node, shape = offer.node, job.shape
    if not shape.selects(node) or not shape.members_with_volumes(node) or shape.untolerated(node.taints):
        return False
    pools = [pool for pool in node.pools if pool.answers_to(shape.resource or "")]
    has_gpus = shape.gpus <= sum(pool.vacant for pool in pools) or any(pool.cards for pool in pools)
    if has_gpus and shape.needs["cpu"] <= node.free_of("cpu"):
        return True
    return any(_outranks(job, pod.priority) for pod in node.members)


def _is_hard_to_count(shape: Shape, rival: Shape, offers: Sequence[Offer]) -> bool:
    """Parts of cards, slices that are carved on demand and several resources don't add up. One may fill a node."""
    is_carved = shape.resource != rival.resource and any(it.pool.vacant_when_empty is not None for it in offers)
    return bool(rival.gpus and (shape.share or rival.share or shape.other_gpus or rival.other_gpus or is_carved))


def _closed_by_rules(offers: Sequence[Offer], job: Job, rival: Job) -> int:
    """Anti-affinity, on either side, closes a whole domain."""
    if not (job.roles[0].rules or rival.roles[0].rules):
        return 0
    keys = {it.key for it in job.roles[0].rules if it.kind == "apart" and it.matches(rival.team, _labels(rival))}
    keys |= {it.key for it in rival.roles[0].rules if it.kind == "apart" and it.matches(job.team, _labels(job))}
    return sum(max(Counter(offer.node.labels.get(key) for offer in offers).values(), default=0) for key in keys)


def _labels(job: Job) -> dict[str, str]:
    return dict(job.roles[0].labels)


def _outranks(job: Job, priority: int) -> bool:
    return job.may_preempt and job.priority > priority
