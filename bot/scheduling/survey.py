"""One role of a job, tried on every node."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from msgspec import structs

from bot.model import Job, Node, Offer, Pool, Role, Snapshot
from bot.model.reasons import TooFewAlike
from bot.scheduling.filters import NodeFilter, Refusal
from bot.scheduling.pools import PoolPicker

Order = Callable[[Offer], tuple[float, float, float, str]]
"""A sort key that puts the best offer first."""

_Group = tuple[str | None, ...]


def roominess(offer: Offer, pack: bool) -> tuple[int, int]:
    """A sort key: roomiest first, or with `pack` tightest first."""
    sign = 1 if pack else -1
    return sign * offer.free, sign * (offer.node.memory_bytes_free or 0)


def node_order(pack: bool = False, utilization: Mapping[str, float] | None = None) -> Order:
    """By roominess. The quieter node wins a tie."""
    busy = utilization or {}
    return lambda offer: (*roominess(offer, pack), busy.get(offer.node.name, 0), offer.node.name)


@dataclass
class Survey:
    """Each node that has GPUs of the right kind is in one of the three lists."""

    job: Job
    role: Role
    node_filter: NodeFilter
    offers: list[Offer] = field(default_factory=list)  # best first
    refusals: list[Refusal] = field(default_factory=list)  # enough GPUs, but something else is in the way
    too_few_gpus: list[tuple[Node, Pool]] = field(default_factory=list)
    # The offers again, with those that only might hold, in the sets that one job may span.
    groups: list[list[Offer]] = field(default_factory=list)

    @property
    def members_needed(self) -> int:
        """Roles of one shape compete for the very same room."""
        return sum(role.members for role in self.job.roles if role.shape == self.role.shape)

    @property
    def members_with_room(self) -> int:
        """In the best group."""
        return max((room_in(group) for group in self.groups), default=0)

    def add(self, outcome: Offer | Refusal) -> None:
        if isinstance(outcome, Offer):
            self.offers.append(outcome)
        else:
            self.refusals.append(outcome)

    def usable_offers(self) -> list[Offer]:
        """A node is no use to a job of several nodes unless enough others like it are free too."""
        if not _needs_nodes_alike(self.job):
            return self.offers
        offered = {offer.node.name for offer in self.offers}
        by_name: dict[str, Offer] = {}
        for group in self.groups:
            firm = [offer for offer in group if offer.node.name in offered]
            if len(firm) >= self.members_needed:
                for offer in firm:
                    by_name.setdefault(offer.node.name, offer)
        return [by_name[offer.node.name] for offer in self.offers if offer.node.name in by_name]

    def near_misses(self) -> list[Refusal]:
        """The nodes that have the GPUs but won't do, nearest first."""
        misses = list(self.refusals)
        if _needs_nodes_alike(self.job):
            usable = {offer.node.name for offer in self.usable_offers()}
            alone = (TooFewAlike(self.members_needed),)
            misses += [Refusal(offer.node, offer.pool, alone) for offer in self.offers if offer.node.name not in usable]
        return sorted(misses, key=lambda miss: (miss.node.refuses_all, len(miss.reasons), -miss.pool.vacant))


def room_in(offers: Sequence[Offer]) -> int:
    return sum(offer.members for offer in offers)


def survey_nodes(snapshot: Snapshot, job: Job, role: Role, order: Order) -> Survey:
    survey = Survey(job, role, NodeFilter(snapshot, job, role.shape))
    picker = PoolPicker(role.shape)
    for node in snapshot.nodes:
        pools = picker.pools_on(node)
        if not pools:
            continue
        if pools[0].vacant < role.shape.gpus:
            survey.too_few_gpus.append((node, pools[0]))
        else:
            survey.add(survey.node_filter.check_pools(node, pools))
    survey.offers.sort(key=order)
    survey.groups = _groups(snapshot, survey)
    return survey


def survey_quickly(snapshot: Snapshot, job: Job, role: Role) -> Survey:
    """Enough to place the job, but not to say why not: it skips sure refusals, and stops at a sure placement."""
    survey = Survey(job, role, NodeFilter(snapshot, job, role.shape))
    picker = PoolPicker(role.shape)
    sure_room: Counter[_Group] = Counter()
    for node in snapshot.nodes:
        pools = picker.pools_on(node)
        if not pools or pools[0].vacant < role.shape.gpus:
            continue
        if len(pools) == 1 and not survey.node_filter.might_take(node, pools[0]):
            continue
        outcome = survey.node_filter.check_pools(node, pools)
        survey.add(outcome)
        if isinstance(outcome, Offer) and not outcome.unjudged and not outcome.admission.over_quota:
            group = _group_of(job, outcome)
            sure_room[group] += outcome.members
            if len(job.roles) == 1 and sure_room[group] >= job.members:
                break
    survey.groups = _groups(snapshot, survey)
    return survey


def _needs_nodes_alike(job: Job) -> bool:
    return job.one_per_node and job.members > 1


def _group_of(job: Job, offer: Offer) -> _Group:
    """A job stays inside one partition, and a typed one on one model."""
    if job.spread == "own nodes of one model":
        return offer.admission.partition_name, offer.pool.resource, offer.pool.model
    return (offer.admission.partition_name,)


def _groups(snapshot: Snapshot, survey: Survey) -> list[list[Offer]]:
    """The group of the best offer comes first."""
    job, role = survey.job, survey.role
    offers = survey.offers + [refusal.offer_if_lifted for refusal in survey.refusals if refusal.offer_if_lifted]
    if not _needs_nodes_alike(job):
        return [offers]
    filters: dict[str, NodeFilter] = {}
    groups: dict[_Group, list[Offer]] = defaultdict(list)
    for offer in offers:
        groups[_group_of(job, offer)].append(offer)

        # That offer is through one of the node's partitions. The node may serve in the others too.
        for name in offer.node.partitions or ():
            if name == offer.admission.partition_name or (job.partitions and name not in job.partitions):
                continue
            if name not in filters:
                filters[name] = NodeFilter(snapshot, structs.replace(job, partitions=(name,)), role.shape)
            outcome = filters[name].check(offer.node, offer.pool)
            other = outcome.offer_if_lifted if isinstance(outcome, Refusal) else outcome
            if other:
                groups[_group_of(job, other)].append(other)
    return list(groups.values())
