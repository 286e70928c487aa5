"""Why a job doesn't start, as codes and figures. `bot.wording.reasons` has their sentences."""

from collections.abc import Hashable
from typing import Literal, get_args

from msgspec import Struct

from bot.model.nodes import State
from bot.model.selectors import Requirement, Taint
from bot.model.statuses import Kind, Trouble, Unjudged, WaitReason


class Obstacle(Struct, frozen=True, gc=False, tag_field="code"):
    """A reason that the fit engine has worked out. Alerts store these: a new field needs a default."""


# On one node


class TooFewGpus(Obstacle, frozen=True, tag="too_few_gpus"):
    kind: Kind
    free: int
    needed: int
    promised_to: str | None = None  # a waiting job whose room is already taken off


class TooLittle(Obstacle, frozen=True, tag="too_little"):
    """Of any resource but the GPUs that it chiefly asks for."""

    resource: str
    free: int
    needed: int
    promised_to: str | None = None


class OneShareEach(Obstacle, frozen=True, tag="one_share_each"):
    """The scheduler would give a container several shares, and the kubelet would then refuse it."""


class NodeClosed(Obstacle, frozen=True, tag="node_closed"):
    state: State
    why: Trouble | None


class GpusWithheld(Obstacle, frozen=True, tag="gpus_withheld"):
    why: Trouble


class Untolerated(Obstacle, frozen=True, tag="untolerated_taint"):
    taint: Taint
    typed: bool  # the job was typed, so `tolerate=` would do


class SelectorMismatch(Obstacle, frozen=True, tag="selector_mismatch"):
    requirement: Requirement | None


class LacksCuda(Obstacle, frozen=True, tag="lacks_cuda"):
    needed: str
    supported: str | None  # None for GPUs that aren't NVIDIA's
    newest: str | None  # of all the nodes that have such GPUs and too old a driver


class RunsIntoReservation(Obstacle, frozen=True, tag="runs_into_reservation"):
    reservation: str | None  # None where the scheduler itself has planned another job there
    maintenance: bool
    starts_in_seconds: float


class NotEmpty(Obstacle, frozen=True, tag="not_empty"):
    """The job is to have its nodes to itself."""


class BreaksPodRule(Obstacle, frozen=True, tag="breaks_pod_rule"):
    rule: Literal["near", "apart", "spread", "repelled"]  # the last is another pod's rule
    key: str


class NotInTopology(Obstacle, frozen=True, tag="not_in_topology"):
    level: str


class TooFewAlike(Obstacle, frozen=True, tag="too_few_alike"):
    """The node would do, but has too few of its model and partition beside it."""

    nodes: int


# In the rules


class NotInPartition(Obstacle, frozen=True, tag="not_in_partition"):
    partitions: tuple[str, ...]


class PartitionClosed(Obstacle, frozen=True, tag="partition_closed"):
    partition: str
    state: str


class PartitionRefuses(Obstacle, frozen=True, tag="partition_refuses"):
    partition: str
    who: tuple[str, ...]
    of: Literal["partition", "reservation"] = "partition"


class NoAssociation(Obstacle, frozen=True, tag="no_association"):
    user: str | None


class OverQuota(Obstacle, frozen=True, tag="over_quota"):
    quota: str
    resource: str
    per: str
    limit: int
    used: int
    asked: int
    stopped: bool = False
    is_no_gpu: bool = False  # as in `Quota`

    @property
    def over(self) -> int:
        return self.used + self.asked - self.limit


class OutOfBounds(Obstacle, frozen=True, tag="out_of_bounds"):
    """It asks for less than a minimum, or for more than a maximum."""

    of: Literal["partition", "quota"]
    name: str
    resource: str
    bound: int
    asked: int


class NoFlavor(Obstacle, frozen=True, tag="no_flavor"):
    queue: str
    flavors: tuple[str, ...] = ()  # the nearest
    taints: tuple[Taint, ...] = ()  # one of each of those, that the job doesn't tolerate
    requirement: Requirement | None = None  # or else what it selects, and they lack


class QueueRefuses(Obstacle, frozen=True, tag="refused_by_queue"):
    queue: str
    why: Literal["missing", "team", "resource", "priority", "level", "no_topology", "only_topology"]
    name: str = ""  # of the resource, the priority class or the level


class BehindInQueue(Obstacle, frozen=True, tag="behind_in_queue"):
    """A queue that keeps strict order holds the quota for a job that can't start yet."""

    queue: str
    job: str


class SetAside(Obstacle, frozen=True, tag="set_aside"):
    """For gangs that its scheduler has let in, and that have not started."""

    jobs: tuple[str, ...]  # the largest first
    gpus: int


# Of the whole job


class NoSuchGpus(Obstacle, frozen=True, tag="no_such_gpus"):
    resource: str | None
    unlabelled_nodes: bool  # a model was asked for, and some nodes name none


class NodesTooSmall(Obstacle, frozen=True, tag="nodes_too_small"):
    """Even when they are empty."""

    largest: int
    needed: int
    better_nodes_excluded: bool = False  # larger nodes exist, but the job may not use them
    resource: str = "gpu"


class TooFewFree(Obstacle, frozen=True, tag="too_few_free"):
    """No node that would otherwise do has enough GPUs free."""

    free: int
    nodes: int  # that have any
    most_on_one: int
    needed: int
    better_nodes_excluded: bool  # other nodes have enough free, but the job may not use them


class TooFewMembers(Obstacle, frozen=True, tag="too_few_members"):
    room: int
    members: int
    gpus_each: int
    one_per_node: bool
    mixed: bool  # more nodes have room, but not of one model and partition
    even_when_empty: bool = False
    within: str | None = None  # the level of the topology that it must stay in
    ruled: bool = False  # its own anti-affinity or spread keeps it from using all the room
    others_refused: bool = False  # further nodes have the GPUs free


class Blocker(Struct, frozen=True, gc=False):
    node: str
    holders: tuple[str, ...]
    gpus: int  # that they hold
    state: State


class LacksOnly(Obstacle, frozen=True, tag="lacks_only"):
    """The few nodes that stand between it and a start."""

    level: str | None
    domain: str | None
    nodes: tuple[Blocker, ...]


class RolesCompete(Obstacle, frozen=True, tag="roles_compete"):
    """Each role has room on its own, but not all together."""

    gpus: int
    needed: int


class NotEnoughForAll(Obstacle, frozen=True, tag="not_enough_for_all"):
    """GPUs are not what its further members lack, but this."""

    resource: str


class NoArrangement(Obstacle, frozen=True, tag="no_arrangement"):
    """There are GPUs enough, but every way of placing its members leaves one out."""

    ruled: bool  # it has affinity or spread rules


class Deadlock(Obstacle, frozen=True, tag="deadlock"):
    rivals: tuple[str, ...]  # half-started jobs


class OwnOldPod(Obstacle, frozen=True, tag="own_old_pod"):
    pod: str
    node: str


class NodeComing(Obstacle, frozen=True, tag="node_coming"):
    group: str
    nodes: int


class MayGrow(Obstacle, frozen=True, tag="may_grow"):
    group: str
    gpus: int | None  # None if there is no limit
    model: str  # "" for nodes without GPUs


class CannotGrow(Obstacle, frozen=True, tag="cannot_grow"):
    group: str
    why: Literal["in_use", "limit", "not_ready", "deleted", "static", "taint", "requirements"]
    name: str = ""  # of the limited resource, or the taint


Reason = Obstacle | Unjudged | WaitReason
Verdict = Literal["fits", "unknown", "waits", "never"]
BEST_FIRST: tuple[Verdict, ...] = get_args(Verdict)


def subject_of(reason: Reason) -> Hashable:
    """What a reason is about. Reasons that differ only in their figures have one subject."""
    match reason:
        case TooFewGpus() | TooFewFree():
            return "gpu"
        case TooLittle() | NodesTooSmall() | NotEnoughForAll():
            return reason.resource
        case OutOfBounds():
            return OutOfBounds, reason.resource
    return type(reason)
