"""The fit arithmetic: what is left on a node, and how many members of a shape that holds."""

import math
from collections.abc import Iterator

from msgspec import Struct

from bot.model import Amounts, Node, Offer, Pool, Shape
from bot.model.amounts import if_unlisted
from bot.model.reasons import Obstacle, TooFewGpus, TooLittle

_PLENTY = 10**6  # members, where nothing limits them


class Room(Struct, frozen=True, gc=False):
    gpus: int
    spare: Amounts  # besides GPUs; read it with `available`
    promised_to: str | None = None

    def less(self, gpus: int, amounts: Amounts, times: int = 1) -> "Room":
        return Room(max(0, self.gpus - times * gpus), self.spare.plus(amounts, -times), self.promised_to)

    def after(self, shape: Shape, members: int, same_pool: bool) -> "Room":
        """What is left once so many members of this shape have come."""
        return self.less(shape.gpus if same_pool else 0, shape.needs, members)


def room_on(node: Node, pool: Pool, priority: int = 0) -> Room:
    """What a job of this priority may use: room promised to a job that ranks no lower is gone."""
    room = Room(pool.vacant, node.spare)
    for nominee in node.nominees:
        if nominee.priority >= priority:
            left = room.less(nominee.gpus_from(pool), nominee.amounts)
            room = Room(left.gpus, left.spare, promised_to=nominee.label)
    return room


def room_of(offer: Offer) -> Room:
    return Room(offer.free, offer.spare)


class Needs:
    """One member's amounts, worked out once for thousands of nodes."""

    def __init__(self, shape: Shape, priority: int = 0) -> None:
        self.gpus = shape.gpus
        self._amounts = [(name, amount, if_unlisted(name)) for name, amount in shape.needs.items() if amount]
        self._other_gpus = shape.other_gpus
        self._priority = priority

    def members_in(self, room: Room, node: Node) -> int:
        """This is 0 exactly when `shortages` finds something. It avoids min(), which shows over thousands of nodes."""
        members = room.gpus // self.gpus if self.gpus else _PLENTY
        spare = room.spare
        for resource, needed, unlisted in self._amounts:
            if (left := spare.get(resource, unlisted)) < members * needed:
                members = max(0, left // needed)
        for resource, needed in self._other_gpus:
            members = min(members, self._free_gpus(resource, node) // needed)
        return members

    def shortages(self, room: Room, node: Node, pool: Pool) -> Iterator[Obstacle]:
        if room.gpus < self.gpus:
            yield TooFewGpus(pool.kind, room.gpus, self.gpus, room.promised_to)
        for resource, needed in self._other_gpus:
            if (free := self._free_gpus(resource, node)) < needed:
                yield TooLittle(resource, free, needed)
        for resource, needed, unlisted in self._amounts:
            if (left := room.spare.get(resource, unlisted)) < needed:
                yield TooLittle(resource, max(0, left), needed, room.promised_to)

    def are_beyond(self, node: Node) -> bool:
        """Whether the node has too little even when it is empty. GPUs are left aside."""
        return any(node.allocatable.get(resource, unlisted) < needed for resource, needed, unlisted in self._amounts)

    def _free_gpus(self, resource: str, node: Node) -> int:
        return room_on(node, node.pool(resource), self._priority).gpus


def members_displaced(newcomer: Shape, shape: Shape) -> int:
    """The most members of `shape` that a node has no more room for, once one `newcomer` is on it."""
    theirs = _all_amounts(newcomer)
    return max(math.ceil(theirs[resource] / amount) for resource, amount in _all_amounts(shape).items() if amount)


def _all_amounts(shape: Shape) -> Amounts:
    other_gpus = dict(shape.other_gpus)
    return shape.needs.but(gpus=shape.gpus + sum(other_gpus.values()), **other_gpus)


_ONE_GPU = Needs(Shape())


def usable_gpus(node: Node, pool: Pool) -> int:
    """The vacant GPUs that have a CPU and a GiB each. One job could take them all, so one pod slot is enough."""
    room = room_on(node, pool)
    if 0 < room.spare["pods"] < room.gpus:
        room = Room(room.gpus, room.spare.but(pods=room.gpus))
    return _ONE_GPU.members_in(room, node)
