"""Put the members that run and the parts that wait together into the jobs that people submitted."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

from msgspec.structs import replace

from bot.model import Holder, Job, Owner, Resident, Role, Snapshot

JobState = Literal["running", "half-started", "waiting"]
Part = Holder | Job | Resident


class JobKey(NamedTuple):
    team: str
    id_or_name: str
    kind: str | None  # None for a bare pod or a plain Slurm job


def key_of(part: Part) -> JobKey:
    return JobKey(part.team or "", job_id_or_name(part), part.owner.kind if part.owner else None)


def job_id_or_name(part: Part) -> str:
    if part.owner:
        return part.owner.id or part.owner.name
    return (None if isinstance(part, Resident) else part.id) or part.name


@dataclass(eq=False)
class WholeJob:
    key: JobKey
    name: str
    id: str | None
    owner: Owner | None
    holders: list[Holder] = field(default_factory=list)
    helpers: list[Resident] = field(default_factory=list)  # its running members without GPUs
    waiting: list[Job] = field(default_factory=list)  # those with GPUs first

    @property
    def label(self) -> str:
        return f"{self.key.team}/{self.name}"

    @property
    def user(self) -> str | None:
        parts: list[Holder | Job] = [*self.holders, *self.waiting]
        return next((part.user for part in parts if part.user), None)

    @property
    def is_gang(self) -> bool:
        """Its members are of no use until the rest have a place. One that has its minimum is at work already."""
        least = self.waiting[0].least_members if self.waiting else None
        has_its_minimum = least is not None and self.running >= least
        return (self.owner is None or self.owner.is_gang) and not has_its_minimum

    @property
    def running(self) -> int:
        """Pods, or Slurm nodes. One that holds two pools counts once."""
        return len({(holder.name, holder.id, holder.node) for holder in self.holders}) + len(self.helpers)

    @property
    def members(self) -> int:
        return self.running + sum(part.members * part.tasks for part in self.waiting)

    @property
    def gpus_held(self) -> int:
        return sum(holder.gpus for holder in self.holders)

    @property
    def gpus(self) -> int:
        return self.gpus_held + sum(part.gpus * part.tasks for part in self.waiting)

    @property
    def nodes(self) -> list[str]:
        parts: list[Holder | Resident] = [*self.holders, *self.helpers]
        return list(dict.fromkeys(part.node for part in parts))

    @property
    def state(self) -> JobState:
        if not self.waiting:
            return "running"
        if not self.holders:
            return "waiting"
        return "half-started" if self.is_gang else "running"

    @property
    def jobs_waiting(self) -> int:
        """One, but each of an array's tasks is a job to its scheduler."""
        return sum(part.tasks for part in self.waiting) if self.key.kind == "array" else 1

    @cached_property
    def rest(self) -> Job:
        """All that still waits, as one job to judge. An array's tasks start one by one, so there it is the first."""
        first = self.waiting[0]
        if first.owner is None or first.owner.kind == "array":
            return first
        roles: dict[Hashable, Role] = {}
        for part in self.waiting:
            for role in part.roles:
                key = role.name, role.shape, role.rules, part.partitions
                members = role.members + (roles[key].members if key in roles else 0)
                roles[key] = replace(role, members=members, partitions=part.partitions)
        return replace(
            first,
            name=self.name,
            roles=tuple(sorted(roles.values(), key=lambda role: -role.members * role.shape.gpus)),
            total_gpus=None,
            least_members=first.least_members if self.is_gang or not first.least_members else 1,
            unjudged=tuple(dict.fromkeys(doubt for part in self.waiting for doubt in part.unjudged)),
            holders=tuple(self.holders) if self.is_gang else (),
        )


def whole_jobs(snapshot: Snapshot, holders: Iterable[Holder], waiting: Iterable[Job]) -> dict[JobKey, WholeJob]:
    """Of these parts, with the members that those jobs have without GPUs."""
    jobs: dict[JobKey, WholeJob] = {}

    def job_of(part: Part) -> WholeJob:
        key = key_of(part)
        if key not in jobs:
            named = part.owner or part
            jobs[key] = WholeJob(key, named.name, None if isinstance(named, Resident) else named.id, part.owner)
        return jobs[key]

    for holder in holders:
        job_of(holder).holders.append(holder)
    for part in waiting:
        job_of(part).waiting.append(part)
    for helper in snapshot.helpers:
        if key_of(helper) in jobs:
            job_of(helper).helpers.append(helper)
    for part in snapshot.waiting_helpers:
        if key_of(part) in jobs:
            job_of(part).waiting.append(part)
    return jobs
