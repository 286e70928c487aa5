"""Jobs: running, waiting, or only asked about."""

from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import TYPE_CHECKING, Literal, NamedTuple, Self

from msgspec import Struct, structs

from bot.model.amounts import NOTHING, Amounts
from bot.model.division import Division, Rates
from bot.model.endings import Ending
from bot.model.nodes import Member, Node, Owner, Pool, Share
from bot.model.reasons import Obstacle
from bot.model.selectors import HAS_CUDA, LEFT_OUT, PodRule, Requirement, Taint, Toleration, satisfies
from bot.model.statuses import Kind, Unjudged, WaitReason
from bot.model.units import GIB
from bot.model.volumes import Mount, Tie

if TYPE_CHECKING:
    from bot.model.snapshot import Snapshot

Cause = Literal["resources", "priority", "quota", "maintenance", "held", "dependency", "other"]
JobState = Literal["running", "half-started", "waiting"]
Spread = Literal["anywhere", "own nodes", "own nodes of one model"]
FileFormat = Literal["pod", "sbatch"]
Exclusive = Literal["job", "user"]  # to whom a node is given

ANY_NODE: tuple[tuple[Requirement, ...], ...] = ((),)


class Shape(Struct, frozen=True, gc=False, omit_defaults=True, cache_hash=True):
    """What one member of a job asks of its node."""

    gpus: int = 1
    kind: Kind = "whole"
    model: str | None = None
    profile: str | None = None
    gpu_memory_gb: int | None = None
    amounts: Amounts = NOTHING  # that it states, besides GPUs
    tolerations: tuple[Toleration, ...] = ()

    # The rest comes from real workloads.
    resource: str | None = None
    share: Share | None = None  # of each of its GPUs
    other_gpus: tuple[tuple[str, int], ...] = ()  # further GPU resources, and how many of each
    node_choices: tuple[tuple[Requirement, ...], ...] = ANY_NODE  # a node must meet one whole choice
    limits: tuple[tuple[str, int], ...] = ()  # what only quotas count: "cpu limit" and "memory limit"
    unstated: tuple[str, ...] = ()  # of those two, "cpu" and "memory": what some container leaves out
    gpus_in_a_container: int | None = None  # the most, where its GPUs may be divided among several
    mounts: tuple[Mount, ...] = ()
    ties: tuple[Tie, ...] = ()  # what the gate for volumes makes of its mounts
    flavors: tuple[str, ...] = ()  # whose quota its queue would give it

    # For Slurm, where the partition has a say
    left_to_defaults: tuple[Literal["cpu", "memory", "gpus"], ...] = ()
    memory_per_cpu: int | None = None  # in place of an amount of memory
    memory_per_gpu: int | None = None  # likewise
    takes_all_memory: bool = False
    exclusive: Exclusive | None = None
    threads: int | None = None  # the most that it uses of each core, which it takes whole all the same
    cpus_per_task: int | None = None  # None if its CPUs don't go by the task
    tasks_per_core: int | None = None  # at most
    minds_sockets: Literal["cores", "gpus"] | None = None  # it wants some cores of each, or those by its GPUs

    @property
    def is_typed(self) -> bool:
        """Typed words stand for whichever resource has such GPUs, and tolerate the taints that mark GPU nodes."""
        return self.resource is None

    @property
    def needs(self) -> Amounts:
        """Unless it says otherwise, a CPU and a GiB for each GPU."""
        return _with_defaults(self.amounts, self.gpus)

    def asking(self, **amounts: int) -> Self:
        return structs.replace(self, amounts=self.amounts.but(**amounts))

    def with_part(self, rates: Rates, tasks: int, gpus: int) -> Self:
        """For a node that gets so many of its job's tasks and GPUs."""
        gpus = tasks * rates.gpus_per_task or gpus
        memory = gpus * (self.memory_per_gpu or 0) or self.amounts["memory"]
        return structs.replace(self.asking(cpu=rates.cpu_for(tasks, gpus), memory=memory), gpus=gpus)

    def share_on(self, pool: Pool) -> Share:
        """Where cards are shared by memory. A typed share has the size that was typed, or else 1 GB."""
        if self.share:
            return self.share
        if not self.is_typed or self.kind != "shared":
            return Share()
        gb = self.gpu_memory_gb or 1
        return Share() if gb == pool.nominal_gb else Share(gb * 1024)

    def narrowed(self, *requirements: Requirement) -> Self:
        return structs.replace(self, node_choices=tuple((*choice, *requirements) for choice in self.node_choices))

    @property
    def left_out(self) -> tuple[str, ...]:
        """What exclude= names."""
        return next((rule.values for choice in self.node_choices for rule in choice if rule.operator == LEFT_OUT), ())

    def leaving_out(self, *nodes: str) -> Self:
        """These, in place of any that it left out before."""
        others = tuple(tuple(rule for rule in choice if rule.operator != LEFT_OUT) for choice in self.node_choices)
        shape = structs.replace(self, node_choices=others)
        return shape.narrowed(Requirement("node", LEFT_OUT, nodes)) if nodes else shape

    @property
    def picks_nodes(self) -> bool:
        """Other than by exclude= and cuda=."""
        typed = LEFT_OUT, HAS_CUDA
        return tuple(tuple(it for it in choice if it.operator not in typed) for choice in self.node_choices) != ANY_NODE

    def selects(self, node: Node) -> bool:
        for choice in self.node_choices:  # noqa: SIM110 - any() is slow enough to show over thousands of nodes
            if satisfies(node.labels, choice):
                return True
        return False

    def members_with_volumes(self, node: Node, most: int = 1) -> int:
        """How many members, of at most so many, could have their volumes there."""
        for tie in self.ties:
            most = tie.members_on(node.labels, most)
        return most

    def untolerated(self, taints: Iterable[Taint]) -> list[Taint]:
        """Those of the taints that keep it off a node."""
        blocking = [taint for taint in taints if taint.blocks and not (taint.marks_gpus and self.is_typed)]
        return [taint for taint in blocking if not any(it.covers(taint) for it in self.tolerations)]

    def tolerating(self, tolerations: Iterable[Toleration]) -> Self:
        return structs.replace(self, tolerations=(*self.tolerations, *tolerations))


@lru_cache(maxsize=4096)
def _with_defaults(stated: Amounts, gpus: int) -> Amounts:
    return Amounts({"cpu": 1000 * gpus, "memory": GIB * gpus, "pods": 1} | stated)


class Role(Struct, frozen=True, gc=False, omit_defaults=True):
    """So many members of one shape. A member is a pod, or a Slurm job's part of one node."""

    shape: Shape
    members: int = 1
    name: str = "main"
    same: str | None = None  # a level of the topology, or a node label, in which all of its nodes must agree
    labels: tuple[tuple[str, str], ...] = ()  # of its pods
    rules: tuple[PodRule, ...] = ()
    partitions: tuple[str, ...] = ()  # in place of the job's
    least_members: int = 1  # that it keeps when its job starts without all of them
    turn: int = 0  # its members reach the scheduler after all those of a lower turn
    parts: tuple[tuple[str, int], ...] = ()  # the names and members of the roles alike that it stands for
    position: int = 0  # in its manifest, which is the order in which Kueue deals out quota
    prefers: str | None = None  # a level that it asks Kueue to keep it in if it can; "" for any place of Kueue's choice


class Wait(Struct, frozen=True, gc=False):
    """What the scheduler says of a job that it has not started."""

    cause: Cause
    reason: WaitReason
    scheduler_code: str
    message: str | None = None  # in the scheduler's own words
    starts: float | None = None  # its estimate
    deadline: float | None = None  # it is cancelled once it can no longer end by then
    after: tuple[str, ...] = ()  # the ids of the jobs that it depends on
    planned_on: tuple[str, ...] = ()  # the nodes that the scheduler has chosen for it
    rank: int = 0  # the higher goes first


class Array(Struct, frozen=True, gc=False):
    """The rest of the array whose tasks wait."""

    at_once: int | None  # the most that may run
    running: int
    ended: int  # that the scheduler still remembers


class Completions(Struct, frozen=True, gc=False):
    """What a Kubernetes Job whose pods work alone says of its tasks."""

    total: int
    at_once: int  # the most that may run
    done: int
    failed: int  # for good
    retried: int  # pods that failed, and whose tasks get another try
    is_over: bool
    seconds: float | None  # that each may run

    @property
    def left(self) -> int:
        return max(0, self.total - self.done - self.failed)


class Job(Struct, frozen=True, gc=False):
    """A bare pod, a gang, a Slurm job, a manifest or `free 8 nodes=4`. Its members wait, are placed or have ended."""

    roles: tuple[Role, ...]  # the members that need a place, which are what the engine judges
    name: str = ""
    team: str | None = None
    user: str | None = None
    id: str | None = None  # where names are not unique
    since: float | None = None  # of its first waiting part, if any. Its `holders` say since when it runs
    tasks: int = 1  # an array is so many jobs alike
    array: Array | None = None
    owner: Owner | None = None  # where it is only a part of a job
    written_for: FileFormat | None = None  # where it comes from a file
    # A manifest's pods depend on their cluster and namespace. This gives the job as it would be there.
    submitted_to: "Callable[[Snapshot, str], Job] | None" = None
    # A manifest may bring its own queues. This gives the cluster as it would be with them.
    applied_to: "Callable[[Snapshot, str], Snapshot] | None" = None
    least_members: int | None = None  # where it starts as soon as so many have a place
    total_gpus: int | None = None  # where they don't divide evenly among the members
    division: Division | None = None  # where its one role is only the evenest of several ways to lay it out

    spread: Spread = "anywhere"
    partitions: tuple[str, ...] = ()  # any of these will do; if none, any at all
    seconds: float | None = None
    priority: int = 0
    may_preempt: bool = True
    licences: tuple[tuple[str, int], ...] = ()
    traits: tuple[tuple[str, str], ...] = ()  # what quotas select on, besides team and user
    already_admitted: bool = False  # quotas have let it in, and count it already
    unjudged: tuple[Unjudged, ...] = ()
    stopped_by: tuple[Obstacle | WaitReason, ...] = ()  # before any node is looked at: for good, or for now

    wait: Wait | None = None  # while it waits
    waiting: "tuple[Job, ...]" = ()  # the same members as `roles`, in the parts that the scheduler lists
    placed: tuple[Member, ...] = ()  # one that holds two pools stands twice
    ending: Ending | None = None  # afterwards
    last_words: str = ""  # a termination message, which may hold secrets: never stored, and only for its owner

    @classmethod
    def of(cls, shape: Shape) -> Self:
        return cls((Role(shape),))

    @property
    def label(self) -> str:
        return f"{self.team}/{self.name}"

    @property
    def key(self) -> "JobKey":
        return key_of(self)

    @property
    def whole_id(self) -> str | None:
        """That of its array or its heterogeneous job, where each part has one of its own."""
        return self.owner.id if self.owner else self.id

    @property
    def is_array(self) -> bool:
        return self.owner is not None and self.owner.kind == "array"

    @property
    def is_gang(self) -> bool:
        """Its members are of no use until the rest have a place. One that has its minimum is at work already."""
        has_its_minimum = self.least_members is not None and self.running >= self.least_members
        return (self.owner is None or self.owner.is_gang) and not has_its_minimum

    @property
    def is_past_every_quota(self) -> bool:
        """It is admitted, and in no gang queue, whose quotas count a pod only once it is placed."""
        return self.already_admitted and not self.trait("gang-queue")

    @property
    def state(self) -> JobState:
        if not self.waiting:
            return "running"
        if not self.holders:
            return "waiting"
        return "half-started" if self.is_gang else "running"

    # Its members that are placed

    @property
    def holders(self) -> list[Member]:
        return [member for member in self.placed if member.gpus]

    @property
    def holders_awaiting_the_rest(self) -> list[Member]:
        return self.holders if self.placed and self.is_gang and not self.is_array else []

    @property
    def running(self) -> int:
        """Pods, or Slurm nodes."""
        return len({(member.name, member.id, member.node) for member in self.placed})

    @property
    def gpus_held(self) -> int:
        return sum(member.gpus for member in self.placed)

    @property
    def nodes(self) -> list[str]:
        return list(dict.fromkeys(member.node for member in self.placed))

    # All its members

    @property
    def all_members(self) -> int:
        return self.running + sum(part.members * part.tasks for part in self.waiting)

    @property
    def all_gpus(self) -> int:
        return self.gpus_held + sum(part.gpus * part.tasks for part in self.waiting)

    # Its members that need a place

    @property
    def jobs_waiting(self) -> int:
        """One, but each of an array's tasks is a job to its scheduler."""
        return sum(part.tasks for part in self.waiting) if self.is_array else 1

    @property
    def shape(self) -> Shape:
        """Of the first role, which is the one with most GPUs, and for most jobs the only one."""
        return self.roles[0].shape

    @property
    def members(self) -> int:
        return sum(role.members for role in self.roles)

    @property
    def gpus(self) -> int:
        return self.total_gpus or sum(role.members * role.shape.gpus for role in self.roles)

    @property
    def gpus_at_once(self) -> int:
        """Over all the tasks that could run together."""
        at_once = self.array.at_once if self.array else None
        return self.gpus * min(self.tasks, at_once or self.tasks)

    @property
    def one_per_node(self) -> bool:
        return self.spread != "anywhere"

    @property
    def has_rules(self) -> bool:
        return any(role.rules for role in self.roles)

    @property
    def may_use_more_nodes(self) -> bool:
        """It asks for a total of GPUs, which the scheduler may spread as it likes."""
        division = self.division
        return division is not None and division.moves_gpus and division.most_nodes > division.least_nodes

    def with_shape(self, shape: Shape) -> Self:
        """The same job with its first role reshaped."""
        return self._with_first_role(structs.replace(self.roles[0], shape=shape))

    def with_members(self, members: int) -> Self:
        return self._with_first_role(structs.replace(self.roles[0], members=members))

    def cut_to(self, members: int) -> Self:
        """With only so many members, or as near as its roles allow."""
        surplus = self.members - members
        roles = []
        for role in self.roles:
            dropped = max(0, min(surplus, role.members - role.least_members))
            shape = role.shape
            if dropped and shape.mounts:
                mounts = tuple(structs.replace(mount, has_later_users=True) for mount in shape.mounts)
                shape = structs.replace(shape, mounts=mounts)
            roles.append(structs.replace(role, shape=shape, members=role.members - dropped))
            surplus -= dropped
        placed = self.placed if self.is_gang else ()  # or else, without its minimum, they would seem to await the rest
        return structs.replace(self, roles=tuple(roles), placed=placed, total_gpus=None, least_members=None)

    def with_unjudged(self, unjudged: Unjudged) -> Self:
        if unjudged in self.unjudged:
            return self
        return structs.replace(self, unjudged=(*self.unjudged, unjudged))

    def kept_out_by(self, obstacle: Obstacle | WaitReason) -> Self:
        return structs.replace(self, stopped_by=(*self.stopped_by, obstacle))

    def with_every_shape(self, change: Callable[[Shape], Shape]) -> Self:
        roles = tuple(structs.replace(role, shape=change(role.shape)) for role in self.roles)
        return structs.replace(self, roles=roles)

    def trait(self, name: str) -> str:
        """Empty if it has no such trait."""
        return dict(self.traits).get(name, "")

    def with_trait(self, trait: str, value: str) -> Self:
        return structs.replace(self, traits=tuple((dict(self.traits) | {trait: value}).items()))

    def _with_first_role(self, role: Role) -> Self:
        return structs.replace(self, roles=(role, *self.roles[1:]), total_gpus=None, division=None)


Part = Member | Job
"""A part of a job: a member that is placed, or some that wait."""


class JobKey(NamedTuple):
    team: str
    id_or_name: str
    kind: str | None  # None for a bare pod or a plain Slurm job


def key_of(part: Part) -> JobKey:
    return JobKey(part.team or "", job_id_or_name(part), part.owner.kind if part.owner else None)


def job_id_or_name(part: Part) -> str:
    named = part.owner or part
    return named.id or named.name


def waits_for_hardware(job: Job) -> bool:
    return job.wait is not None and job.wait.cause in ("resources", "priority")
