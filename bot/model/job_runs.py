"""The history of jobs. These are stored as JSON: a new field needs a default, or a migration."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from sys import intern
from typing import NamedTuple, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from bot.model.amounts import Amounts
from bot.model.efficiency import Efficiency
from bot.model.endings import Ending
from bot.model.hardware import short_name
from bot.model.interning import interner
from bot.model.jobs import Cause, Job, Role, Shape
from bot.model.nodes import Member, Node

_Part = TypeVar("_Part", Member, Job)

NOT_FOR_ROOM: tuple[Cause, ...] = ("held", "dependency")  # with these, a job doesn't compete for room yet
_interned = interner()


class Seat(Struct, frozen=True, gc=False, array_like=True):
    """Where one member held its GPUs."""

    member: str  # a pod's name; empty for a Slurm job's part of a node
    node: str
    gpus: int
    devices: tuple[str, ...] = ()  # indices or UUIDs, where they are known
    cards: tuple[str, ...] = ()  # as telemetry and its faults name them, where it shares its node


class JobRun(Struct, frozen=True, gc=False, omit_defaults=True):
    """One job, from its submission to its end, as far as that is known."""

    id: str
    submitted: float
    gpus: int
    started: float | None = None
    ended: float | None = None  # without a start, it left the queue then
    eligible: float | None = None  # where it was held, or waited for another job, until then
    limit: float | None = None  # seconds
    line: str = ""  # its partition, whose jobs compete for the same GPUs; empty on Kubernetes
    team: str = ""
    user: str = ""
    name: str = ""
    plain_id: str = ""  # an array's task has one besides, which exporters know it by
    asked: Role | None = None  # its members with most GPUs, with only what typed words could say of them
    seats: tuple[Seat, ...] = ()
    efficiency: Efficiency | None = None  # once it has ended, and has been measured

    # What only the running bot sees.
    model: str = ""  # a pool's label
    cause: Cause | None = None  # of its wait
    is_fragmented: bool = False  # enough GPUs were free, but not together
    ending: Ending | None = None
    was_forecast: bool = False
    likely: float | None = None  # with `by`, the first forecast of its start
    by: float | None = None

    def as_ended_job(self) -> Job:
        user = self.named_user
        job_id = self.id if self.has_own_id else None
        placed = tuple(
            Member(it.node, self.team, it.member, job_id, gpus=it.gpus, devices=it.devices, since=self.started)
            for it in self.seats
        )
        return Job(
            roles=(self.asked or Role(Shape(self.gpus)),),
            name=self.name,
            team=self.team,
            user=user,
            id=job_id,
            since=self.submitted,
            total_gpus=self.gpus,
            partitions=(self.line,) if self.line else (),
            seconds=self.limit,
            placed=placed,
            ending=self.ending,
        )

    @property
    def named_user(self) -> str | None:
        """A pod that names no user is recorded under its team. On Slurm, a user may be called as their account is."""
        return (self.user or None) if self.has_own_id or self.user != self.team else None

    @property
    def has_own_id(self) -> bool:
        """Otherwise its name is its id, and no other job has that at the same time."""
        return "/" not in self.id

    @property
    def queued(self) -> float:
        """When it began to compete for room."""
        return max(self.submitted, self.eligible) if self.eligible else self.submitted

    @property
    def wait(self) -> float | None:
        return None if self.started is None else max(0, self.started - self.queued)


Sift = Callable[[Iterable[JobRun]], Iterable[JobRun]]
"""What is kept of some runs as they are read. A cluster's whole history would take 100 MiB."""


def slimmed(runs: Iterable[JobRun]) -> Iterator[JobRun]:
    """Without their members and their endings, and sharing the words that recur."""
    for run in runs:
        team, user, model = intern(run.team), intern(run.user), intern(run.model)
        yield replace(run, asked=None, seats=(), ending=None, efficiency=None, team=team, user=user, model=model)


def run_id(part: Member | Job) -> str:
    """The same for every member of a job, waiting or running. An array's tasks each have their own."""
    if part.id:
        return part.id
    return f"{part.team}/{part.owner.name if part.owner else part.name}"


def by_run(parts: Iterable[_Part]) -> dict[str, list[_Part]]:
    grouped = defaultdict(list)
    for part in parts:
        grouped[run_id(part)].append(part)
    return grouped


def waiting_run(job: Job, now: float) -> JobRun:
    return JobRun(
        id=run_id(job),
        submitted=job.since or now,
        gpus=job.gpus,
        limit=job.seconds,
        line=job.partitions[0] if job.partitions else "",
        team=job.team or "",
        user=job.user or job.team or "",
        name=job.owner.name if job.owner else job.name,
    )


def running_run(holders: Sequence[Member], now: float) -> JobRun:
    return replace(unseated_run(holders, now), seats=seats_of(holders))


def unseated_run(holders: Sequence[Member], now: float) -> JobRun:
    """A plan needs no seats, and has tens of thousands of runs."""
    first = holders[0]
    started, gpus = first.since or now, first.gpus
    for holder in holders[1:]:
        started = max(started, holder.since or now)
        gpus += holder.gpus
    return JobRun(
        id=run_id(first),
        submitted=min(first.submitted or started, started),
        gpus=gpus,
        started=started,
        limit=max(1, first.ends - started) if first.ends else None,
        line=first.partition or "",
        team=first.team,
        user=first.user or first.team,
        name=first.job_name,
        plain_id=first.own_id or "",
    )


def seats_of(holders: Iterable[Member]) -> tuple[Seat, ...]:
    return tuple([Seat("" if it.id else it.name, it.node, it.gpus, it.devices) for it in holders])


def asked_by(holders: Sequence[Member], nodes: Mapping[str, Node]) -> Role:
    """Those with most GPUs, on the model that they got."""
    largest = max(holders, key=lambda holder: holder.gpus)
    pool = nodes[largest.node].pool(largest.resource)
    model = short_name(pool.model).lower() or None
    shape = Shape(largest.gpus, pool.kind, model, pool.profile, amounts=_cpu_and_memory(largest.amounts))
    return _interned(Role(shape, members=sum(holder.gpus == largest.gpus for holder in holders)))


def run_of_ended(members: Sequence[Job]) -> JobRun:
    """All but its ending."""
    pods = [it for it in members if not (it.owner and it.name == it.owner.name)] or members  # a Job tells of itself too
    largest = max(pods, key=lambda member: member.gpus)
    placed = [holder for member in members for holder in member.holders]
    ended = max(member.ending.at or 0 for member in members if member.ending) or None
    submitted = min((member.since for member in members if member.since), default=ended or 0)
    shape = largest.shape
    typed = Shape(shape.gpus, shape.kind, shape.model, shape.profile, amounts=_cpu_and_memory(shape.amounts))
    if (limit := dict(shape.limits).get("memory limit", 0)) > shape.amounts["memory"]:  # it is killed only there
        typed = replace(typed, limits=(("memory limit", limit),))
    return replace(
        waiting_run(largest, submitted),
        name=largest.name if largest.id or not largest.owner else largest.owner.name,
        submitted=submitted,
        gpus=sum(member.gpus for member in pods),
        started=max((holder.since for holder in placed if holder.since), default=None),
        ended=ended,
        plain_id=next((holder.own_id for holder in placed if holder.own_id), ""),
        asked=Role(typed, members=sum(it.roles[0].members for it in pods if it.gpus == largest.gpus)),
        seats=seats_of(placed) or tuple(_seats_by_their_endings(pods)),
    )


def _seats_by_their_endings(members: Iterable[Job]) -> Iterator[Seat]:
    for pod in members:
        if pod.ending and pod.ending.nodes and not pod.id:
            yield Seat(pod.name, pod.ending.nodes, pod.gpus)


def _cpu_and_memory(amounts: Amounts) -> Amounts:
    return Amounts({name: amounts[name] for name in ("cpu", "memory") if amounts[name]})


class NodeEvent(NamedTuple):
    """A time in which a node was down or drained."""

    node: str
    start: float
    end: float | None
    is_down: bool
    reason: str


class Accounts(NamedTuple):
    """What a cluster itself remembers of its past."""

    runs: Sequence[JobRun] = ()
    node_events: Sequence[NodeEvent] = ()
    has_node_events: bool = False  # so that none means that nothing broke
