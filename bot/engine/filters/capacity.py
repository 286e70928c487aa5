"""The fit arithmetic: what is left on a node, and how many members of a shape that holds."""

import math
from collections.abc import Iterator

from msgspec import Struct

from bot.model import Node, Pool, Shape
from bot.model.reasons import NoPodSlots, Obstacle, TooFewCpus, TooFewGpus, TooFewOtherGpus, TooLittleMemory

_PLENTY = 10**6  # members, where nothing limits them


class Room(Struct, gc=False):
    gpus: int
    cpu_milli: int
    memory_bytes: int | None  # None where the scheduler doesn't count it
    slots: int | None
    promised_to: str | None = None

    def less(self, shape: Shape, members: int, same_pool: bool) -> "Room":
        """After so many members of this shape have come."""
        return Room(
            max(0, self.gpus - members * shape.gpus) if same_pool else self.gpus,
            max(0, self.cpu_milli - members * shape.cpu_milli_needed),
            None if self.memory_bytes is None else max(0, self.memory_bytes - members * shape.memory_bytes_needed),
            None if self.slots is None else self.slots - members,
        )


def room_on(node: Node, pool: Pool, priority: int = 0) -> Room:
    """What a job of this priority may use: room promised to a job that ranks no lower is gone."""
    room = Room(pool.vacant, node.cpu_milli_free, node.memory_bytes_free, node.slots)
    for nomination in node.nominations:
        if nomination.priority < priority:
            continue
        room.promised_to = nomination.label
        room.gpus = max(0, room.gpus - nomination.gpus_from(pool))
        room.cpu_milli = max(0, room.cpu_milli - nomination.cpu_milli)
        if room.memory_bytes is not None:
            room.memory_bytes = max(0, room.memory_bytes - nomination.memory_bytes)
        if room.slots is not None:
            room.slots -= 1
    return room


class Needs:
    """One member's amounts, worked out once for thousands of nodes."""

    def __init__(self, shape: Shape, priority: int = 0) -> None:
        self.gpus = shape.gpus
        self.cpu_milli = shape.cpu_milli_needed
        self.memory_bytes = shape.memory_bytes_needed
        self._other_gpus = shape.other_gpus
        self._priority = priority

    def members_in(self, room: Room, node: Node) -> int:
        """This is 0 exactly when `shortages` finds something. It avoids min(), which shows over thousands of nodes."""
        members = room.gpus // self.gpus if self.gpus else _PLENTY
        if room.cpu_milli < members * self.cpu_milli:
            members = room.cpu_milli // self.cpu_milli
        if room.memory_bytes is not None and room.memory_bytes < members * self.memory_bytes:
            members = room.memory_bytes // self.memory_bytes
        if room.slots is not None and room.slots < members:
            members = max(0, room.slots)
        for resource, needed in self._other_gpus:
            members = min(members, self._free_of(resource, node) // needed)
        return members

    def shortages(self, room: Room, node: Node, pool: Pool) -> Iterator[Obstacle]:
        if room.gpus < self.gpus:
            yield TooFewGpus(pool.kind, room.gpus, self.gpus, room.promised_to)
        for resource, needed in self._other_gpus:
            if (free := self._free_of(resource, node)) < needed:
                yield TooFewOtherGpus(resource, free, needed)
        if room.cpu_milli < self.cpu_milli:
            yield TooFewCpus(room.cpu_milli, self.cpu_milli, room.promised_to)
        if room.memory_bytes is not None and room.memory_bytes < self.memory_bytes:
            yield TooLittleMemory(room.memory_bytes, self.memory_bytes, room.promised_to)
        if room.slots is not None and room.slots < 1:
            yield NoPodSlots(room.promised_to)

    def _free_of(self, resource: str, node: Node) -> int:
        return room_on(node, node.pool(resource), self._priority).gpus


def members_displaced(newcomer: Shape, shape: Shape) -> int:
    """The most members of `shape` that a node has no more room for, once one `newcomer` is on it."""
    theirs = _amounts(newcomer)
    displaced = 1  # by its pod slot
    for resource, amount in _amounts(shape).items():
        if amount:
            displaced = max(displaced, math.ceil(theirs.get(resource, 0) / amount))
    return displaced


def _amounts(shape: Shape) -> dict[str, int]:
    gpus = shape.gpus + sum(number for _, number in shape.other_gpus)
    return {"gpus": gpus, "cpu": shape.cpu_milli_needed, "memory": shape.memory_bytes_needed} | dict(shape.other_gpus)


_ONE_GPU = Needs(Shape())


def usable_gpus(node: Node, pool: Pool) -> int:
    """Those with a CPU and a GiB each beside them. One job could take them all, so one pod slot is enough."""
    room = room_on(node, pool)
    if room.slots is not None and room.slots > 0:
        room.slots = None
    return _ONE_GPU.members_in(room, node)
