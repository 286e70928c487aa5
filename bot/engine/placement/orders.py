"""Try every order and choice of nodes that the scheduler could take. It places one member at a time, for good."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from bot.engine.filters.neighbours import Neighbours
from bot.engine.placement.fillings import Filling, Fillings, TooMany, have_plain_amounts
from bot.model import Job, Offer, Role, Snapshot

_MOST_CHECKS = 30_000  # of a member against a node: about 0.1 s
_MOST_MEMBERS = 600  # each takes a frame of the stack

Placed = dict[str, Filling]
"""By node."""


class OrdersTried(NamedTuple):
    complete: Placed | None  # one way in which every member is placed
    can_get_stuck: bool
    all_were_tried: bool

    @property
    def is_sure(self) -> bool:
        return self.all_were_tried and not self.can_get_stuck

    @property
    def is_hopeless(self) -> bool:
        return self.all_were_tried and not self.complete


_NOT_TRIED = OrdersTried(None, can_get_stuck=False, all_were_tried=False)


def turn_of(job: Job, role: Role) -> int:
    """A member that must wait for a pod to join, or for a spread to even out, loses its turn."""
    may_wait = any(rule.kind != "apart" for other in job.roles for rule in other.rules)
    return 0 if may_wait else role.turn


def try_every_order(snapshot: Snapshot, job: Job, offers_by_role: Sequence[Sequence[Offer]]) -> OrdersTried:
    if job.members > _MOST_MEMBERS or not have_plain_amounts(job.roles):
        return _NOT_TRIED
    try:
        search = _Search(snapshot, job, offers_by_role)
    except TooMany:
        return _NOT_TRIED
    search.explore()
    return OrdersTried(search.complete, search.can_get_stuck, search.checks <= _MOST_CHECKS)


class _Move(NamedTuple):
    """One member of a role, onto a node of a class."""

    role: int
    node_class: int
    before: Filling
    after: Filling


class _Search:
    def __init__(self, snapshot: Snapshot, job: Job, offers_by_role: Sequence[Sequence[Offer]]) -> None:
        self.complete: Placed | None = None
        self.can_get_stuck = False
        self.checks = 0
        self._job = job
        self._turns = [turn_of(job, role) for role in job.roles]
        self._neighbours = [Neighbours(snapshot, job, role) for role in job.roles]
        self._left = [role.members for role in job.roles]
        self._seen: set[Hashable] = set()
        self._nodes = {offer.node.name: offer.node for offers in offers_by_role for offer in offers}

        # Nodes of one class that hold the same members can stand in for each other, so only one of them is tried.
        classes = self._classes(offers_by_role)
        empty = (0,) * len(job.roles)
        self._fillings = [fillings for fillings, _ in classes]
        self._alike = {(number, empty): names[::-1] for number, names in enumerate(classes.values())}

    def explore(self) -> None:
        state = frozenset((alike, len(names)) for alike, names in self._alike.items() if any(alike[1]))
        if state in self._seen:
            return
        self._seen.add(state)
        if not any(self._left):
            self.complete = self.complete or self._placed()
            return
        moves = list(self._moves())
        self.can_get_stuck |= not moves
        for move in moves:
            if (self.complete and self.can_get_stuck) or self.checks > _MOST_CHECKS:
                return
            self._make(move, +1)
            self.explore()
            self._make(move._replace(before=move.after, after=move.before), -1)

    def _placed(self) -> Placed:
        return {name: filling for (_, filling), names in self._alike.items() if any(filling) for name in names}

    def _moves(self) -> Iterator[_Move]:
        unplaced = [role for role, left in enumerate(self._left) if left]
        turn = min(self._turns[role] for role in unplaced)
        for role in unplaced:
            if self._turns[role] > turn:
                continue
            self.checks += len(self._alike)
            for (node_class, before), names in self._alike.items():
                after = (*before[:role], before[role] + 1, *before[role + 1 :])
                if after in self._fillings[node_class] and self._neighbours[role].allows(self._nodes[names[-1]]):
                    yield _Move(role, node_class, before, after)

    def _make(self, move: _Move, step: int) -> None:
        names = self._alike[move.node_class, move.before]
        name = names.pop()
        if not names:
            del self._alike[move.node_class, move.before]
        self._alike.setdefault((move.node_class, move.after), []).append(name)
        self._left[move.role] -= step
        for neighbours in self._neighbours:
            neighbours.add(self._job.roles[move.role], self._nodes[name], step)

    def _classes(
        self, offers_by_role: Sequence[Sequence[Offer]]
    ) -> dict[tuple[frozenset[Filling], Hashable], list[str]]:
        """The nodes that have the same room, and that the job's rules can't tell apart."""
        fillings = Fillings(self._job, self._job.roles)
        by_name = [{offer.node.name: offer for offer in offers} for offers in offers_by_role]
        wide_keys = self._keys_of_several_nodes()
        classes: dict[tuple[frozenset[Filling], Hashable], list[str]] = defaultdict(list)
        for name, node in self._nodes.items():
            room = fillings.of([offers.get(name) for offers in by_name])
            domains = [node.labels.get(key) for key in wide_keys]
            counts = [it.as_seen_from(node) for it in self._neighbours]
            classes[room, (*domains, *counts)].append(name)
        return classes

    def _keys_of_several_nodes(self) -> set[str]:
        keys = set()
        for key in {rule.key for role in self._job.roles for rule in role.rules}:
            domains = {node.labels.get(key) for node in self._nodes.values()}
            if None in domains or len(domains) < len(self._nodes):
                keys.add(key)
        return keys
