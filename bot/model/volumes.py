"""Persistent volumes, the claims on them, and what those mean for where a pod can run."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

from msgspec import Struct

from bot.model.nodes import Member
from bot.model.reasons import Obstacle
from bot.model.selectors import Requirement, satisfies

Choices = tuple[tuple[Requirement, ...], ...]
"""A node must meet one whole choice."""

ANYWHERE: Choices = ((),)
HOSTNAME = "kubernetes.io/hostname"
_FILE_SERVERS = {"nfs", "nfs.csi.k8s.io", "smb.csi.k8s.io", "efs.csi.aws.com", "fsx.csi.aws.com"}
_FILE_SERVERS |= {"filestore.csi.storage.gke.io", "gcsfuse.csi.storage.gke.io", "file.csi.azure.com"}

Problem = Literal[
    # Of the claim
    "missing",
    "deleted",
    "lost",  # its volume is gone
    "no_class",
    "no_volume",
    "too_few_volumes",  # for one to each member
    "unbound",
    "over_quota",
    # Of a node
    "out_of_reach",
    "not_offered",  # it has no volume yet, and can get none there
    "node_is_full",  # it has as many volumes as their driver can attach
    # Of sharing it
    "on_another_node",
    "with_another_pod",
    "for_one_node",
    "for_one_pod",
]


class VolumeProblem(Obstacle, frozen=True, tag="volume"):
    problem: Problem
    claim: str
    name: str = ""  # of the storage class, the quota, or the pod that has the claim
    requirement: Requirement | None = None  # on the nodes that could use it
    near: tuple[str, ...] = ()  # the names that may have been meant


class VolumeClaim(Struct, frozen=True, gc=False, omit_defaults=True):
    size: int
    modes: tuple[str, ...]
    storage_class: str | None = None  # None asks for the default one, and "" for none
    is_block: bool = False
    selector: tuple[Requirement, ...] = ()
    volume: str = ""
    is_bound: bool = False
    is_deleted: bool = False
    selected_node: str = ""  # for which its volume is being made


class Volume(Struct, frozen=True, gc=False, omit_defaults=True):
    modes: tuple[str, ...]
    storage_class: str = ""
    affinity: Choices = ANYWHERE
    zones: Choices = ANYWHERE  # by its labels, which count only once it is bound
    driver: str = ""  # CSI's name for it, or "nfs"

    # Only while it is free, so that thousands of bound ones can share a record
    is_free: bool = False
    name: str = ""
    size: int = 0
    is_block: bool = False
    kept_for: str = ""  # a claim, as namespace/name
    labels: tuple[tuple[str, str], ...] = ()


class StorageClass(Struct, frozen=True, gc=False, omit_defaults=True):
    name: str
    makes_volumes: bool
    waits_for_a_pod: bool
    driver: str = ""
    topologies: Choices = ANYWHERE
    default_since: float | None = None  # of several defaults, the newest counts


class StorageRoom(Struct, frozen=True, gc=False):
    """The largest volume that a class could still make for some nodes."""

    storage_class: str
    nodes: tuple[Requirement, ...]
    largest: int


class StorageLimit(Struct, frozen=True, gc=False):
    """What one ResourceQuota leaves for new claims."""

    team: str
    quota: str
    storage_class: str | None  # None is every class
    counts: Literal["claims", "bytes"]
    left: int


class Mount(Struct, frozen=True, gc=False, omit_defaults=True):
    """A claim that a pod uses."""

    team: str
    claim: str
    new: VolumeClaim | None = None  # which its template or its file makes, unless one of that name exists
    is_per_member: bool = False
    first_ordinal: int | None = None  # where each member's number ends the name of its claim
    has_later_users: bool = False  # the members that its job starts without
    new_volumes: tuple[Volume, ...] = ()  # in its file
    new_classes: tuple[StorageClass, ...] = ()

    @property
    def key(self) -> str:
        return f"{self.team}/{self.claim}"


class Tie(Struct, frozen=True, gc=False):
    """The nodes that a claim leaves a member, and what is wrong with the others."""

    elsewhere: VolumeProblem
    choices: Choices
    # Where each member needs a volume that is on one node: each free one's host, and its number there from 0.
    seats: frozenset[tuple[str, int]] = frozenset()

    def members_on(self, labels: Mapping[str, str], most: int) -> int:
        for choice in self.choices:
            if satisfies(labels, choice):
                return most
        if not self.seats:
            return 0
        host = labels.get(HOSTNAME, "")
        return next((number for number in range(most) if (host, number) not in self.seats), most)


@dataclass(frozen=True, eq=False)
class Storage:
    """None is a kind that we can't list. What is worked out from it waits until a job with a claim is judged."""

    claims: Mapping[str, VolumeClaim] | None = None  # by namespace/name
    volumes: Mapping[str, Volume] | None = None
    classes: Mapping[str, StorageClass] | None = None
    rooms: Sequence[StorageRoom] | None = ()
    limits: Sequence[StorageLimit] = ()
    most_attached: Mapping[str, Mapping[str, int]] | None = None  # by node and driver
    users: Sequence[Member] = ()  # the pods that have a node and a claim
    shown: Callable[[str], str] = str  # a claim is often named after its job, whose name may be hidden
    is_withheld: bool = False  # what is None is refused or stale, rather than left out of saved files
    is_at_rest: bool = False

    @cached_property
    def at_rest(self) -> "Storage":
        """Once every pod has ended, and the volumes that are being made are there."""
        return replace(self, users=(), is_at_rest=True)

    @cached_property
    def claim_names(self) -> dict[str, list[str]]:
        """By namespace."""
        names = defaultdict(list)
        for key in self.claims or ():
            team, _, name = key.partition("/")
            names[team].append(name)
        return names

    @cached_property
    def free_volumes(self) -> list[Volume]:
        return [volume for volume in (self.volumes or {}).values() if volume.is_free]

    @cached_property
    def scattered_classes(self) -> set[str]:
        """Those whose volumes are not all within reach of the same nodes."""
        places: dict[str, set[tuple[Choices, Choices]]] = defaultdict(set)
        for volume in (self.volumes or {}).values():
            if len(places[volume.storage_class]) < 2:
                places[volume.storage_class].add((volume.affinity, volume.zones))
        return {name for name, its_places in places.items() if len(its_places) > 1}

    @cached_property
    def claims_by_node(self) -> dict[str, set[str]]:
        """Those in use."""
        claims = defaultdict(set)
        for pod in self.users:
            for name in pod.volume_claims:
                claims[pod.node].add(f"{pod.team}/{name}")
        return claims

    def driver_of(self, claim_key: str) -> str:
        claim = (self.claims or {}).get(claim_key)
        volume = (self.volumes or {}).get(claim.volume) if claim else None
        return volume.driver if volume else ""

    def users_of(self, mount: Mount) -> list[Member]:
        return [pod for pod in self._users_by_claim.get(mount.claim, ()) if pod.team == mount.team]

    @cached_property
    def _users_by_claim(self) -> dict[str, list[Member]]:
        users = defaultdict(list)
        for pod in self.users:
            for claim in pod.volume_claims:
                users[claim].append(pod)
        return users


def both(one: Choices, other: Choices) -> Choices:
    return tuple((*first, *second) for first in one for second in other)


def is_attached(driver: str) -> bool:
    """A file server's volume is only mounted, so nothing keeps it to one node or counts it."""
    return driver not in _FILE_SERVERS and "nfs-subdir" not in driver


def is_for_one_node(modes: Sequence[str], driver: str) -> bool:
    return is_attached(driver) and "ReadWriteMany" not in modes and "ReadOnlyMany" not in modes
