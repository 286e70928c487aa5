"""A storage driver attaches only so many volumes to a node."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from bot.model import Job, Node, Role, Shape, Snapshot
from bot.model.per_snapshot import once_per_snapshot
from bot.model.volumes import Mount

_USUAL_LIMIT = 25  # where we can't see a node's own


class Tight(NamedTuple):
    full: list[Node]  # they lack the room for one member's volumes
    crowded: list[Node]  # they may lack it for all the members that they could get


class _Room(NamedTuple):
    spare: int  # volumes that it can still take
    attached: list[str]  # claims
    node: Node


class Attacher:
    """For the roles of one job."""

    def __init__(self, snapshot: Snapshot, job: Job) -> None:
        self._snapshot = snapshot
        self._has_several = sum(role.members for role in job.roles) > 1
        self._shared = {mount.key for role in job.roles for mount in role.shape.mounts if not mount.is_per_member}
        self._members: Counter[Shape] = Counter()  # with volumes of their own, whatever those are called
        for role in job.roles:
            if own := tuple(Mount("", "") for mount in role.shape.mounts if mount.is_per_member):
                self._members[replace(role.shape, mounts=own)] += role.members

    def tight_nodes(self, role: Role, driver: str, mounts: Sequence[Mount]) -> Tight:
        """`mounts` are those of the role that this driver serves."""
        storage = self._snapshot.storage
        shared = {mount.key for mount in mounts if not mount.is_per_member}
        enough_anywhere = self._most_added(_most_gpus(self._snapshot))
        tight = Tight([], [])
        for spare, attached, node in _with_room_for_fewer(self._snapshot, driver, enough_anywhere):
            if role.shape.gpus and not node.pools:
                continue
            room = spare + len(shared.intersection(attached))
            if room < len(mounts) and storage.most_attached is not None:
                tight.full.append(node)
            elif room < (self._most_added(_gpus_of(node)) if self._has_several else len(mounts)):
                tight.crowded.append(node)
        return tight

    def _most_added(self, gpus: int) -> int:
        """How many volumes, of any driver, the job could bring to a node with so many GPUs."""
        added = len(self._shared)
        for shape, members in self._members.items():
            there = min(members, max(1, gpus // shape.gpus)) if shape.gpus and not shape.share else members
            added += there * len(shape.mounts)
        return added


def _with_room_for_fewer(snapshot: Snapshot, driver: str, volumes: int) -> list[_Room]:
    """The nodes that can't take so many more of this driver's volumes, the fullest first."""
    known, storage = _known_rooms(snapshot), snapshot.storage
    if (driver, volumes) not in known:
        limits, rooms = storage.most_attached, []
        for node in snapshot.all_nodes:
            limit = _USUAL_LIMIT if limits is None else limits.get(node.name, {}).get(driver)
            claims = storage.claims_by_node.get(node.name, ())
            if limit is None or limit - len(claims) >= volumes:  # whichever drivers they have
                continue
            attached = [claim for claim in claims if storage.driver_of(claim) == driver]
            if (spare := max(0, limit - len(attached))) < volumes:
                rooms.append(_Room(spare, attached, node))
        known[driver, volumes] = sorted(rooms, key=lambda room: room.spare)
    return known[driver, volumes]


@once_per_snapshot
def _known_rooms(snapshot: Snapshot) -> dict[tuple[str, int], list[_Room]]:
    """A drain asks once for each of its pods."""
    return {}


@once_per_snapshot
def _most_gpus(snapshot: Snapshot) -> int:
    return max(map(_gpus_of, snapshot.nodes), default=0)


def _gpus_of(node: Node) -> int:
    return sum(pool.capacity for pool in node.pools)
