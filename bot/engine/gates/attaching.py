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
        for spare, node in _fullest_first(self._snapshot, driver):
            if spare >= enough_anywhere:
                break
            if role.shape.gpus and not node.pools:
                continue
            room = spare + len(shared.intersection(storage.attached.get((node.name, driver), ())))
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


def _fullest_first(snapshot: Snapshot, driver: str) -> list[tuple[int, Node]]:
    """The nodes that have a limit, each after the number of volumes that it can still take."""
    by_driver, storage = _by_driver(snapshot), snapshot.storage
    if driver not in by_driver:
        limits, spares = storage.most_attached, []
        for node in snapshot.all_nodes:
            limit = _USUAL_LIMIT if limits is None else limits.get(node.name, {}).get(driver)
            if limit is not None:
                spares.append((max(0, limit - len(storage.attached.get((node.name, driver), ()))), node))
        by_driver[driver] = sorted(spares, key=lambda it: it[0])
    return by_driver[driver]


@once_per_snapshot
def _by_driver(snapshot: Snapshot) -> dict[str, list[tuple[int, Node]]]:
    """A drain asks once for each of its pods."""
    return {}


@once_per_snapshot
def _most_gpus(snapshot: Snapshot) -> int:
    return max(map(_gpus_of, snapshot.nodes), default=0)


def _gpus_of(node: Node) -> int:
    return sum(pool.capacity for pool in node.pools)
