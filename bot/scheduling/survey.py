"""One role of a job, tried on every node."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from msgspec import structs

from bot.model import Job, Node, Offer, Pool, Role, Snapshot
from bot.model.reasons import TooFewAlike
from bot.scheduling.filters import NodeFilter, Refusal
from bot.scheduling.pools import PoolPicker

Order = Callable[[Offer], tuple[float, float, float, str]]
"""A sort key that puts the best offer first."""


def node_order(pack: bool = False, utilization: Mapping[str, float] | None = None) -> Order:
    """Roomiest first, or with `pack` tightest first. The quieter node wins a tie."""
    sign = 1 if pack else -1
    busy = utilization or {}

    def key(offer: Offer) -> tuple[float, float, float, str]:
        node = offer.node
        return sign * offer.free, sign * (node.memory_bytes_free or 0), busy.get(node.name, 0), node.name

    return key


@dataclass
class Survey:
    """Each node that has GPUs of the right kind is in one of the three lists."""

    job: Job
    role: Role
    node_filter: NodeFilter
    offers: list[Offer] = field(default_factory=list)  # best first
    refusals: list[Refusal] = field(default_factory=list)  # enough GPUs, but something else is in the way
    short: list[tuple[Node, Pool]] = field(default_factory=list)  # too few GPUs vacant
    # The offers again, with those that only might hold, in the sets that one job may span.
    groups: list[list[Offer]] = field(default_factory=list)

    @property
    def needed(self) -> int:
        """Roles of one shape compete for the very same room."""
        return sum(role.members for role in self.job.roles if role.shape == self.role.shape)

    @property
    def room(self) -> int:
        """How many members the best group has room for."""
        return max((room_in(group) for group in self.groups), default=0)

    def usable_offers(self) -> list[Offer]:
        """A node is no use to a job of several nodes unless enough others like it are free too."""
        if not _needs_nodes_alike(self.job):
            return self.offers
        offered = {offer.node.name for offer in self.offers}
        by_name: dict[str, Offer] = {}
        for group in self.groups:
            firm = [offer for offer in group if offer.node.name in offered]
            if len(firm) >= self.needed:
                by_name = {offer.node.name: offer for offer in firm} | by_name
        return [by_name[offer.node.name] for offer in self.offers if offer.node.name in by_name]

    def near_misses(self) -> list[Refusal]:
        """The nodes that have the GPUs but won't do, nearest first."""
        misses = list(self.refusals)
        if _needs_nodes_alike(self.job):
            usable = {offer.node.name for offer in self.usable_offers()}
            alone = (TooFewAlike(self.needed),)
            misses += [Refusal(offer.node, offer.pool, alone) for offer in self.offers if offer.node.name not in usable]
        return sorted(misses, key=lambda miss: (miss.node.refuses_all, len(miss.reasons), -miss.pool.vacant))


def room_in(offers: Sequence[Offer]) -> int:
    return sum(offer.members for offer in offers)


def survey_nodes(snapshot: Snapshot, job: Job, role: Role, order: Order | None) -> Survey:
    """Without an order, any placement will do: it keeps no refusal that it needn't, and may stop early."""
    survey = Survey(job, role, NodeFilter(snapshot, job, role.shape))
    picker = PoolPicker(role.shape)
    one_will_do = order is None and job.members == 1
    gpus = role.shape.gpus
    for node in snapshot.nodes:
        pool = picker.pool_on(node)
        if pool is None:
            continue
        if pool.vacant < gpus:
            survey.short.append((node, pool))
            continue
        if order is None and not survey.node_filter.has_room(node, pool):
            continue
        outcome = survey.node_filter.check(node, pool)
        if isinstance(outcome, Refusal):
            survey.refusals.append(outcome)
            continue
        survey.offers.append(outcome)
        if one_will_do and not outcome.unjudged:
            break
    if order:
        survey.offers.sort(key=order)
    possible = survey.offers + [refusal.maybe for refusal in survey.refusals if refusal.maybe]
    survey.groups = _groups(snapshot, job, role, possible) if _needs_nodes_alike(job) else [possible]
    return survey


def _needs_nodes_alike(job: Job) -> bool:
    return job.one_per_node and job.members > 1


def _groups(snapshot: Snapshot, job: Job, role: Role, offers: list[Offer]) -> list[list[Offer]]:
    """A job stays inside one partition, and a typed one on one model. The group of the best offer comes first."""
    filters: dict[str, NodeFilter] = {}
    groups: dict[tuple[str | None, ...], list[Offer]] = defaultdict(list)
    for offer in offers:
        model = (offer.pool.resource, offer.pool.model) if job.spread == "own nodes of one model" else ()
        groups[offer.admission.partition_name, *model].append(offer)

        # The offer is through one of the node's partitions. The others may have more company for it.
        for name in offer.node.partitions or ():
            if name == offer.admission.partition_name or (job.partitions and name not in job.partitions):
                continue
            if name not in filters:
                filters[name] = NodeFilter(snapshot, structs.replace(job, partitions=(name,)), role.shape)
            outcome = filters[name].check(offer.node, offer.pool)
            if other := outcome.maybe if isinstance(outcome, Refusal) else outcome:
                groups[name, *model].append(other)
    return list(groups.values())
