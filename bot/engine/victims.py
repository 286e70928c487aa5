"""Whom a job would preempt. The profile says whom it outranks, and the choice among those is kube-scheduler's."""

import heapq
import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from propcache import cached_property

from bot.engine import copies
from bot.engine.filters.capacity import Needs, room_of
from bot.engine.survey import Survey
from bot.model import Member, Node, Offer, Snapshot, satisfies
from bot.model.allowance import checkpoint
from bot.model.identities import identities_of
from bot.model.per_snapshot import once_per_snapshot

_PRIORITY_OFFSET = 2**31  # added to each priority in a sum, so that fewer victims always win

Harm = tuple[float, ...]
"""The least is chosen."""
NO_HARM: Harm = ()


class _Option(NamedTuple):
    """The fewest victims that make room for so many members on one node."""

    node: Node
    members: int
    victims: list[Member]
    budgets_broken: int

    @property
    def harm(self) -> Harm:
        if not self.victims:
            return NO_HARM
        top = max(victim.priority for victim in self.victims)
        first_start = min(victim.since or 0 for victim in self.victims if victim.priority == top)
        total = sum(victim.priority + _PRIORITY_OFFSET for victim in self.victims)
        return self.budgets_broken, top, total, len(self.victims), -first_start


class LeastHarm(NamedTuple):
    """What it costs at best to free any GPUs on a node: its lowest and youngest holder goes, and breaks no budget."""

    harm: Harm
    priority: float  # of that holder


def least_harm_on(node: Node) -> LeastHarm:
    lowest, youngest = math.inf, 0.0
    for member in (*node.holders, *node.members):  # one that a drain has landed here is only among the members
        if member.gpus and (member.priority, -(member.since or 0)) < (lowest, -youngest):
            lowest, youngest = member.priority, member.since or 0
    return LeastHarm((0, lowest, lowest + _PRIORITY_OFFSET, 1, -youngest), lowest)


@once_per_snapshot
def least_harms(snapshot: Snapshot) -> dict[str, LeastHarm]:
    """By node."""
    return {node.name: least_harm_on(node) for node in snapshot.all_nodes}


class VictimChooser:
    """For one role of a job. Its candidates are the members that it outranks."""

    def __init__(self, snapshot: Snapshot, survey: Survey) -> None:
        self._snapshot = snapshot
        self._survey = survey
        self._job = survey.job
        options = identities_of(snapshot, self._job)
        self._qos = options[0].get("qos") if options else None
        self._prospects = self._nodes_worth_a_look()
        self._nodes = {node.name: node for _, node in self._prospects}
        self._members_with_room = {offer.node.name: offer.members for offer in survey.offers}
        self._cleared_nodes: dict[str, Node] = {}

    @cached_property
    def candidates(self) -> dict[str, list[Member]]:
        """By node. It is costly, and the choice of victims does without it."""
        return {name: found for name in self._nodes if (found := self._candidates_on(name))}

    def least_harmful(self) -> list[Member]:
        """The victims, chosen member by member as the scheduler would. A node that has taken one may take another.

        A node stands in line with the least harm that it could come to, and is weighed only when that comes first.
        """
        line: list[tuple[Harm, int, _Option | None]]  # the earlier place wins a tie
        line = [(at_least, place, None) for place, (at_least, _) in enumerate(self._prospects)]
        heapq.heapify(line)
        victims: dict[str, list[Member]] = {}
        unplaced = self._survey.role.members - self._survey.members_with_room
        while line and unplaced > 0:
            _, place, chosen = heapq.heappop(line)
            name = self._prospects[place][1].name
            if chosen:
                unplaced -= 1
                victims[name] = [*victims.get(name, ()), *chosen.victims]
                option = self._option(name, chosen.members + 1, victims[name])
            else:
                option = self._first_option(name)
            if option:
                heapq.heappush(line, (option.harm, place, option))
        return [victim for on_node in victims.values() for victim in on_node]

    def harms(self) -> dict[str, Harm]:
        """Of making room for one more member, on each node where that can be done."""
        return {name: option.harm for name in self._nodes if (option := self._first_option(name))}

    def after_leaving(self, victims: Sequence[Member]) -> Snapshot:
        """`copies.after_leaving` for some of the candidates. It reuses the nodes that all of them leave."""
        leaving = Counter(victim.node for victim in victims)
        cleared = {name: self._cleared(name) for name in leaving if leaving[name] == len(self._candidates_on(name))}
        later = copies.after_leaving(self._snapshot, (victim for victim in victims if victim.node not in cleared))
        return copies.with_changed(later, cleared) if cleared else later

    def _cleared(self, name: str) -> Node:
        """The node without any candidate."""
        if name not in self._cleared_nodes:
            self._cleared_nodes[name] = copies.without_members(self._nodes[name], self._candidates_on(name))
        return self._cleared_nodes[name]

    def _first_option(self, name: str) -> _Option | None:
        if not self._candidates_on(name) or not self._survey.node_filter.job_allows(self._nodes[name]):
            return None
        return self._option(name, self._members_with_room.get(name, 0) + 1, [])

    def _nodes_worth_a_look(self) -> list[tuple[Harm, Node]]:
        """Each with the least harm that room there could do."""
        survey = self._survey
        by_priority = self._snapshot.profile.victims == "by priority"
        if not by_priority and not self._snapshot.preemptors:
            return []
        nodes: list[tuple[Harm, Node]] = []
        least_by_node = least_harms(self._snapshot)
        for node, pool in survey.too_few_gpus:  # so one of those who hold them must go
            harm, lowest = least_by_node[node.name]
            outranks_one = lowest < self._job.priority if by_priority else any(map(self._outranks, node.holders))
            if outranks_one:
                nodes.append((NO_HARM if pool.cards else harm, node))
        nodes += [(NO_HARM, refusal.node) for refusal in survey.refusals]
        nodes += [(NO_HARM, offer.node) for offer in survey.offers]
        return [(harm, node) for harm, node in nodes if _preemption_could_open(node)]

    def _outranks(self, holder: Member) -> bool:
        if self._snapshot.profile.victims == "by priority":
            return holder.priority < self._job.priority
        by_partition = set(self._job.partitions).intersection(self._snapshot.outranking("partition", holder.partition))
        return bool(by_partition) or self._qos in self._snapshot.outranking("qos", holder.qos)

    def _candidates_on(self, name: str) -> list[Member]:
        return [member for member in self._nodes[name].members if self._outranks(member)]

    def _option(self, name: str, members: int, gone: Sequence[Member]) -> _Option | None:
        """Remove every candidate, and put back each that still fits: the protected, the higher and the older first."""
        checkpoint()
        if members > 1 and self._job.one_per_node:
            return None
        candidates = [member for member in self._candidates_on(name) if member not in gone]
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


def _preemption_could_open(node: Node) -> bool:
    """None opens a node that is closed, or that withholds its GPUs."""
    for pool in node.pools:
        if pool.withheld:
            return False
    return not node.refuses_all
