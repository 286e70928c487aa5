"""The ways in which members of several roles can share one node."""

from collections import Counter
from collections.abc import Hashable, Sequence

from bot.engine.filters.capacity import Needs, room_of
from bot.model import Job, Offer, Role
from bot.model.allowance import checkpoint

_MOST_FILLINGS = 50_000  # over all kinds of node: about 0.1 s
_FEW_ROLES = 8  # with more, it tries fewer: each filling costs as the square of their number

Filling = tuple[int, ...]
"""How many members of each role."""


class TooMany(Exception):
    """There are more ways than we have time to try."""


def have_plain_amounts(roles: Sequence[Role]) -> bool:
    """Whether what their members take of a node simply adds up."""
    return not any(role.shape.share or role.shape.other_gpus for role in roles)


class Fillings:
    """Nodes with the same fillings are alike to a job, however their amounts differ."""

    def __init__(self, job: Job, roles: Sequence[Role]) -> None:
        self._roles = roles
        self._one_per_node = job.one_per_node
        self._needs = [Needs(role.shape, job.priority) for role in roles]
        self._known: dict[Hashable, frozenset[Filling]] = {}
        self._tried = 0
        self._most_tried = _MOST_FILLINGS / max(1, len(roles) / _FEW_ROLES) ** 2

    def of(self, offers: Sequence[Offer | None]) -> frozenset[Filling]:
        """`offers` are one node's, for each role."""
        checkpoint()
        room = self._room_that_matters(offers)
        if room not in self._known:
            found: list[Filling] = [()]
            for _ in self._roles:
                checkpoint()
                found = [(*before, more) for before in found for more in range(self._most(before, offers) + 1)]
                if self._tried + len(found) > self._most_tried:
                    raise TooMany
            self._tried += len(found)
            self._known[room] = frozenset(found)
        return self._known[room]

    def _most(self, before: Filling, offers: Sequence[Offer | None]) -> int:
        """The members of the next role that fit beside these of the roles before it."""
        index = len(before)
        offer = offers[index]
        if offer is None or (self._one_per_node and any(before)):
            return 0
        most = min(offer.members, self._roles[index].members)
        if not any(before):
            return most
        room = room_of(offer)
        for role, theirs, members in zip(self._roles, offers, before, strict=False):
            if members and theirs:
                room = room.after(role.shape, members, same_pool=theirs.pool.resource == offer.pool.resource)
        return min(most, self._needs[index].members_in(room, offer.node))

    def _room_that_matters(self, offers: Sequence[Offer | None]) -> Hashable:
        """Room beyond what all who could come would need makes no difference."""
        wanted: Counter[str] = Counter()
        for role, offer in zip(self._roles, offers, strict=True):
            for resource, amount in role.shape.needs.items():
                wanted[resource] += amount * min(offer.members, role.members) if offer else 0
        rooms: list[Hashable] = []
        for role, offer in zip(self._roles, offers, strict=True):
            if offer is None:
                rooms.append(None)
                continue
            spare = [min(amount, offer.spare.available(resource)) for resource, amount in wanted.items()]
            rooms.append((min(offer.members, role.members), offer.pool.resource, offer.free, *spare))
        return tuple(rooms)
