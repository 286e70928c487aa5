"""Whom a job would preempt. The profile says whom it outranks, and the choice among those is kube-scheduler's."""

import heapq
import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from bot.engine import copies
from bot.engine.filters.capacity import Needs, room_of
from bot.engine.survey import Survey
from bot.model import Member, Node, Offer, Snapshot, satisfies
from bot.model.allowance import stop_if_spent
from bot.model.identities import identities_of
from bot.model.per_snapshot import once_per_snapshot

_PRIORITY_OFFSET = 2**31  # added to each priority in a sum, so that fewer victims always win

Harm = tuple[float, ...]
"""The least is chosen."""


class _Option(NamedTuple):
    """The fewest victims that make room for so many members on one node."""

    node: Node
    members: int
    victims: list[Member]
    budgets_broken: int

    @property
    def harm(self) -> Harm:
        if not self.victims:
            return ()
        top = max(victim.priority for victim in self.victims)
        first_start = min(victim.since or 0 for victim in self.victims if victim.priority == top)
        total = sum(victim.priority + _PRIORITY_OFFSET for victim in self.victims)
        return self.budgets_broken, top, total, len(self.victims), -first_start


def harm_of_one_victim(priority: float, since: float) -> Harm:
    """If it breaks no budget."""
    return 0, priority, priority + _PRIORITY_OFFSET, 1, -since


class VictimChooser:
    """For one role of a job. `candidates` has the members that it outranks, by node."""

    def __init__(self, snapshot: Snapshot, survey: Survey) -> None:
        self._snapshot = snapshot
        self._survey = survey
        self._job = survey.job
        options = identities_of(snapshot, self._job)
        self._qos = options[0].get("qos") if options else None
        self._nodes = {node.name: node for node in self._nodes_worth_a_look()}
        self.candidates = {name: found for name, node in self._nodes.items() if (found := self._outranked_on(node))}
        self._cleared_nodes: dict[str, Node] = {}

    def least_harmful(self) -> list[Member]:
        """The victims, chosen member by member as the scheduler would. A node that has taken one may take another."""
        first_options = enumerate(self._first_options().values())  # the earlier node wins a tie
        options = [(option.harm, place, option) for place, option in first_options if option]
        heapq.heapify(options)
        victims: dict[str, list[Member]] = {}
        for _ in range(self._survey.role.members - self._survey.members_with_room):
            if not options:
                break
            _, place, best = heapq.heappop(options)
            gone = victims[best.node.name] = [*victims.get(best.node.name, ()), *best.victims]
            if one_more := self._option(best.node.name, best.members + 1, gone):
                heapq.heappush(options, (one_more.harm, place, one_more))
        return [victim for on_node in victims.values() for victim in on_node]

    def harms(self) -> dict[str, Harm]:
        """Of making room for one more member, on each node where that can be done."""
        return {name: option.harm for name, option in self._first_options().items() if option}

    def after_leaving(self, victims: Sequence[Member]) -> Snapshot:
        """`copies.after_leaving` for some of the candidates. It reuses the nodes that all of them leave."""
        leaving = Counter(victim.node for victim in victims)
        cleared = {name: self._cleared(name) for name in leaving if leaving[name] == len(self.candidates[name])}
        later = copies.after_leaving(self._snapshot, (victim for victim in victims if victim.node not in cleared))
        return copies.with_changed(later, cleared)

    def _cleared(self, name: str) -> Node:
        """The node without any candidate."""
        if name not in self._cleared_nodes:
            self._cleared_nodes[name] = copies.without_members(self._nodes[name], self.candidates[name])
        return self._cleared_nodes[name]

    def _first_options(self) -> dict[str, _Option | None]:
        room = {offer.node.name: offer.members for offer in self._survey.offers}
        return {name: self._option(name, room.get(name, 0) + 1, []) for name in self.candidates}

    def _nodes_worth_a_look(self) -> list[Node]:
        survey = self._survey
        if self._snapshot.profile.victims == "by qos or partition" and not self._snapshot.preemptors:
            return []  # it spares a look at every running job
        # Where GPUs are short, one of those who hold them must go.
        by_priority = self._snapshot.profile.victims == "by priority"
        outranks_no_holder = by_priority and self._job.priority <= _lowest_priority_of_holders(self._snapshot)
        short = () if outranks_no_holder else survey.too_few_gpus
        nodes = [node for node, _ in short if any(map(self._outranks, node.holders))]
        nodes += [refusal.node for refusal in survey.refusals] + [offer.node for offer in survey.offers]
        # No preemption opens a node that is closed, or that withholds its GPUs.
        return [node for node in nodes if not node.refuses_all and not any(pool.withheld for pool in node.pools)]

    def _outranks(self, holder: Member) -> bool:
        if self._snapshot.profile.victims == "by priority":
            return holder.priority < self._job.priority
        by_partition = set(self._job.partitions).intersection(self._snapshot.outranking("partition", holder.partition))
        return bool(by_partition) or self._qos in self._snapshot.outranking("qos", holder.qos)

    def _outranked_on(self, node: Node) -> list[Member]:
        return [member for member in node.members if self._outranks(member)]

    def _option(self, name: str, members: int, gone: Sequence[Member]) -> _Option | None:
        """Remove every candidate, and put back each that still fits: the protected, the higher and the older first."""
        stop_if_spent()
        if members > 1 and self._job.one_per_node:
            return None
        candidates = [member for member in self.candidates[name] if member not in gone]
        node = self._cleared(name)
        pools = self._survey.node_filter.pools_on(node)
        offer = self._survey.node_filter.check_pools(node, pools) if pools else None
        if not isinstance(offer, Offer) or offer.members < members:
            return None

        candidates.sort(key=lambda member: (-member.priority, member.since or 0))
        protected = self._protected(candidates)
        needs = Needs(offer.admission.shape, self._job.priority)
        room = room_of(offer)
        victims = []
        for member in sorted(candidates, key=lambda member: member not in protected):
            with_it = room.less(member.gpus_from(offer.pool), member.amounts)
            if needs.members_in(with_it, node) >= members:
                room = with_it
            else:
                victims.append(member)
        return _Option(node, members, victims, sum(victim in protected for victim in victims))

    def _protected(self, candidates: Sequence[Member]) -> list[Member]:
        """Those whose going would break a disruption budget, if the ones before them went too."""
        spent: Counter[int] = Counter()
        protected = []
        for member in candidates:
            for index, budget in enumerate(self._snapshot.disruption_budgets):
                is_heeded = budget.selector and budget.team == member.team  # the scheduler ignores an empty selector
                if is_heeded and satisfies(member.labels, budget.selector):
                    spent[index] += 1
                    if spent[index] > budget.allowed:
                        protected.append(member)
        return protected


@once_per_snapshot
def _lowest_priority_of_holders(snapshot: Snapshot) -> float:
    return min((holder.priority for node in snapshot.nodes for holder in node.holders), default=math.inf)
