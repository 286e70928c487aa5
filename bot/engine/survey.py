"""One role of a job, tried on every node."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from msgspec import structs
from propcache import cached_property

from bot.engine.filters.node_filter import NodeFilter
from bot.engine.filters.own_rules import is_self_contained, within_own_rules
from bot.engine.filters.pools import nodes_by_gpus
from bot.model import Job, Node, Offer, Pool, Refusal, Role, Snapshot
from bot.model.allowance import checkpoint
from bot.model.offers import roominess
from bot.model.per_snapshot import once_per_snapshot
from bot.model.reasons import TooFewAlike

Order = Callable[[Offer], tuple[float, float, float, str]]
"""A sort key that puts the best offer first."""

_Group = tuple[str | None, ...]


def node_order(pack: bool = False, utilization: Mapping[str, float] | None = None) -> Order:
    """Roomiest first, or with `pack` tightest first. The quieter node wins a tie."""
    busy = utilization or {}

    def key(offer: Offer) -> tuple[float, float, float, str]:
        gpus, memory = roominess(offer, pack)
        name = offer.node.name
        return gpus, memory, busy.get(name, 0), name

    return key


@dataclass
class Survey:
    """Each node that has GPUs of the right kind is in one of the three lists."""

    job: Job
    role: Role
    node_filter: NodeFilter
    offers: list[Offer] = field(default_factory=list)  # best first
    refusals: list[Refusal] = field(default_factory=list)  # enough GPUs, but something else is in the way
    too_few_gpus: Sequence[tuple[Node, Pool]] = ()
    # The offers again, with those that only might hold, in the sets that one job may span.
    groups: list[list[Offer]] = field(default_factory=list)
    level: str | None = None  # of the topology, that it must stay in: by its own word, or by its affinity to itself
    rules_applied: bool = False  # the groups have only the room that its affinity and spread leave
    scheduler_picks_group: bool = False  # by where its first member lands, without looking ahead

    @property
    def possible_offers(self) -> list[Offer]:
        """The offers, and then those that hold only if something unjudged lifts their obstacles."""
        return self.offers + [refusal.offer_if_lifted for refusal in self.refusals if refusal.offer_if_lifted]

    @cached_property
    def chosen_and_short(self) -> Sequence[tuple[Node, Pool]]:
        """The nodes with too few GPUs that the job's own selectors and partitions allow."""
        if self.node_filter.job_allows_all:
            return self.too_few_gpus
        return [short for short in self.too_few_gpus if self.node_filter.job_allows(short[0])]

    @property
    def members_with_room(self) -> int:
        """How many members the roomiest group would take."""
        return max((room_in(group) for group in self.groups), default=0)

    @cached_property
    def best_group(self) -> list[Offer] | None:
        """A group that has room for the whole role. One whose sure offers alone are enough comes first."""
        within_quota = [[offer for offer in group if not offer.admission.over_quota] for group in self.groups]
        sure = [[offer for offer in group if not offer.unjudged] for group in within_quota]
        return next((group for group in sure + within_quota if room_in(group) >= self.role.members), None)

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
            if len(firm) >= self.role.members:
                for offer in firm:
                    by_name.setdefault(offer.node.name, offer)
        return [by_name[offer.node.name] for offer in self.offers if offer.node.name in by_name]

    def near_misses(self) -> list[Refusal]:
        """The nodes that have the GPUs but won't do, nearest first."""
        misses = list(self.refusals)
        if _needs_nodes_alike(self.job):
            usable = {offer.node.name for offer in self.usable_offers()}
            alone = (TooFewAlike(self.role.members),)
            misses += [Refusal(offer.node, offer.pool, alone) for offer in self.offers if offer.node.name not in usable]
        return sorted(misses, key=lambda miss: (miss.node.refuses_all, len(miss.reasons), -miss.pool.vacant))


def room_in(offers: Sequence[Offer]) -> int:
    return sum(offer.members for offer in offers)


def lacking_room(surveys: Sequence[Survey]) -> Survey | None:
    """The survey of the first role that has too little room even by itself."""
    return next((survey for survey in surveys if survey.best_group is None), None)


def survey_roles(snapshot: Snapshot, job: Job, order: Order | None = None) -> list[Survey]:
    return [_survey_nodes(snapshot, job, role, order or node_order()) for role in job.roles]


def _survey_nodes(snapshot: Snapshot, job: Job, role: Role, order: Order) -> Survey:
    checkpoint()
    node_filter = NodeFilter(snapshot, job, role)
    nodes = nodes_by_gpus(snapshot, role.shape)
    survey = Survey(job, role, node_filter, too_few_gpus=nodes.with_too_few)
    for node in nodes.with_enough:
        survey.add(node_filter.check_pools(node, node_filter.pools_on(node)))
    survey.offers.sort(key=order)
    _fill_in_groups(snapshot, survey)
    return survey


def survey_quickly(snapshot: Snapshot, job: Job, role: Role) -> Survey:
    """Enough to place the job, but not to say why not: it skips sure refusals, and stops at a sure placement."""
    checkpoint()
    node_filter = NodeFilter(snapshot, job, role)
    survey = Survey(job, role, node_filter)
    sure_room: Counter[_Group] = Counter()
    for node in _nodes_for(snapshot, role):
        pools = node_filter.pools_on(node)
        if not pools or pools[0].vacant < role.shape.gpus:
            continue
        if len(pools) == 1 and not node_filter.might_take(node, pools[0]):
            continue
        outcome = node_filter.check_pools(node, pools)
        survey.add(outcome)
        if isinstance(outcome, Offer) and not outcome.unjudged and not outcome.admission.over_quota:
            group = _group_of(snapshot, job, role, outcome)
            sure_room[group] += outcome.members
            if len(job.roles) == 1 and not role.rules and sure_room[group] >= job.members:
                break
    _fill_in_groups(snapshot, survey)
    return survey


def offers_and_refusals(snapshot: Snapshot, job: Job) -> Iterator[Offer | Refusal]:
    """For the job's first role, from each node that has enough GPUs. A node is tried only when its turn comes."""
    node_filter = NodeFilter(snapshot, job, job.roles[0])
    for node in _nodes_for(snapshot, job.roles[0]):
        pools = node_filter.pools_on(node)
        if pools and pools[0].vacant >= job.shape.gpus:
            yield node_filter.check_pools(node, pools)


def _needs_nodes_alike(job: Job) -> bool:
    return job.one_per_node and job.members > 1


def _nodes_for(snapshot: Snapshot, role: Role) -> Sequence[Node]:
    return _nodes_with_vacancies(snapshot) if role.shape.gpus else snapshot.all_nodes


@once_per_snapshot
def _nodes_with_vacancies(snapshot: Snapshot) -> Sequence[Node]:
    return [node for node in snapshot.nodes if node.has_vacancies]


def _group_of(snapshot: Snapshot, job: Job, role: Role, offer: Offer) -> _Group:
    """A role stays inside one partition, inside one domain if it asks to, and on one model if it was typed."""
    domain = offer.node.labels.get(snapshot.label_for(role.same)) if role.same else None
    if job.spread == "own nodes of one model":
        return offer.admission.partition_name, domain, offer.pool.resource, offer.pool.model
    return offer.admission.partition_name, domain


def _fill_in_groups(snapshot: Snapshot, survey: Survey) -> None:
    survey.groups = _groups(snapshot, survey)
    survey.level = survey.role.same
    neighbours = survey.node_filter.neighbours
    if neighbours and is_self_contained(neighbours, survey.groups):
        if neighbours.follows_its_first_member:
            survey.scheduler_picks_group = True
            survey.level = snapshot.level_of(neighbours.near[0].rule.key)
        survey.groups = [part for group in survey.groups for part in within_own_rules(neighbours, group)]
        survey.rules_applied = True


def _groups(snapshot: Snapshot, survey: Survey) -> list[list[Offer]]:
    """The group of the best offer comes first."""
    job, role = survey.job, survey.role
    offers = survey.possible_offers
    if not _needs_nodes_alike(job) and not role.same:
        return [offers]
    partitions = role.partitions or job.partitions
    filters: dict[str, NodeFilter] = {}
    groups: dict[_Group, list[Offer]] = defaultdict(list)
    for offer in offers:
        groups[_group_of(snapshot, job, role, offer)].append(offer)

        # That offer is through one of the node's partitions. The node may serve in the others too.
        for name in offer.node.partitions:
            if name == offer.admission.partition_name or (partitions and name not in partitions):
                continue
            if name not in filters:
                filters[name] = NodeFilter(snapshot, job, structs.replace(role, partitions=(name,)))
            outcome = filters[name].check(offer.node, offer.pool)
            other = outcome.offer_if_lifted if isinstance(outcome, Refusal) else outcome
            if other:
                groups[_group_of(snapshot, job, role, other)].append(other)
    return list(groups.values())
