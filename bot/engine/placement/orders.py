"""Try every order and choice of nodes that the scheduler could take. It places one member at a time, for good."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from bot.engine.filters.capacity import Needs, room_of
from bot.engine.filters.neighbours import Neighbours
from bot.model import Job, Offer, Snapshot

_MOST_CHECKS = 30_000  # of a member against a node: about 0.1 s
_MOST_MEMBERS = 200

Placed = dict[str, tuple[int, ...]]
"""By node, how many members of each role."""


class OrdersTried(NamedTuple):
    complete: Placed | None  # one way in which every member is placed
    can_get_stuck: bool
    all_were_tried: bool


def try_every_order(snapshot: Snapshot, job: Job, offers_by_role: Sequence[Sequence[Offer]]) -> OrdersTried:
    has_plain_amounts = not any(role.shape.share or role.shape.other_gpus for role in job.roles)
    if job.members > _MOST_MEMBERS or not has_plain_amounts:
        return OrdersTried(None, can_get_stuck=False, all_were_tried=False)
    search = _Search(snapshot, job, offers_by_role)
    search.explore()
    return OrdersTried(search.complete, search.can_get_stuck, search.checks <= _MOST_CHECKS)


class _Search:
    def __init__(self, snapshot: Snapshot, job: Job, offers_by_role: Sequence[Sequence[Offer]]) -> None:
        self.complete: Placed | None = None
        self.can_get_stuck = False
        self.checks = 0
        self._job = job
        self._needs = [Needs(role.shape, job.priority) for role in job.roles]
        self._neighbours = [Neighbours(snapshot, job, role) for role in job.roles]
        self._offers = [{offer.node.name: offer for offer in offers} for offers in offers_by_role]
        self._left = [role.members for role in job.roles]
        self._whole_job: Counter[str] = Counter()
        for role in job.roles:
            self._whole_job.update({resource: role.members * amount for resource, amount in role.shape.needs.items()})
        self._placed: Placed = {}
        self._seen: set[Hashable] = set()

        # Nodes that are alike can stand in for each other, so of those still unused only the first is tried.
        self._nodes = {offer.node.name: offer.node for offers in offers_by_role for offer in offers}
        self._wide_keys = self._keys_of_several_nodes()
        classes: dict[Hashable, list[str]] = {}
        for name in self._nodes:
            classes.setdefault(self._class_of(name), []).append(name)
        self._node_classes = list(classes.values())
        self._class_of_node = {name: number for number, names in enumerate(self._node_classes) for name in names}

    def explore(self) -> None:
        state = frozenset(
            Counter((self._class_of_node[name], members) for name, members in self._placed.items()).items()
        )
        if state in self._seen:
            return
        self._seen.add(state)
        if not any(self._left):
            self.complete = self.complete or dict(self._placed)
            return
        moves = list(self._moves())
        self.can_get_stuck |= not moves
        for index, name in moves:
            if (self.complete and self.can_get_stuck) or self.checks > _MOST_CHECKS:
                return
            self._move(index, name, +1)
            self.explore()
            self._move(index, name, -1)

    def _moves(self) -> Iterator[tuple[int, str]]:
        unused = [next((name for name in names if name not in self._placed), None) for names in self._node_classes]
        used = {(self._class_of_node[name], members): name for name, members in self._placed.items()}
        names = [*used.values(), *filter(None, unused)]
        for index, left in enumerate(self._left):
            if left:
                self.checks += len(names)
                yield from ((index, name) for name in names if self._takes(index, name))

    def _takes(self, index: int, name: str) -> bool:
        offer = self._offers[index].get(name)
        if offer is None or not self._neighbours[index].allows(offer.node):
            return False
        placed = self._placed.get(name)
        if placed is None:
            return True
        if self._job.one_per_node:
            return False
        room = room_of(offer)
        for role, offers, members in zip(self._job.roles, self._offers, placed, strict=True):
            if members:
                room = room.after(role.shape, members, same_pool=offers[name].pool.resource == offer.pool.resource)
        return self._needs[index].members_in(room, offer.node) > 0

    def _move(self, index: int, name: str, step: int) -> None:
        members = list(self._placed.pop(name, [0] * len(self._left)))
        members[index] += step
        if any(members):
            self._placed[name] = tuple(members)
        self._left[index] -= step
        for neighbours in self._neighbours:
            neighbours.add(self._job.roles[index], self._nodes[name], step)

    def _keys_of_several_nodes(self) -> set[str]:
        keys = set()
        for key in {rule.key for role in self._job.roles for rule in role.rules}:
            domains = {node.labels.get(key) for node in self._nodes.values()}
            if None in domains or len(domains) < len(self._nodes):
                keys.add(key)
        return keys

    def _class_of(self, name: str) -> Hashable:
        node = self._nodes[name]
        rooms = [self._room_that_matters(offers.get(name)) for offers in self._offers]
        domains = [node.labels.get(key) for key in self._wide_keys]
        counts = [it.as_seen_from(node) for it in self._neighbours]
        return *rooms, *domains, *counts

    def _room_that_matters(self, offer: Offer | None) -> Hashable:
        """Room beyond what the whole job needs makes no difference."""
        if offer is None:
            return None
        spare = [min(amount, self._whole_job[resource]) for resource, amount in offer.spare.items()]
        return offer.pool.resource, min(offer.free, self._job.gpus), *spare
