"""What a drain does to each job."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, get_args

from bot.model import Job, Kind, Member, Snapshot, Unjudged
from bot.model.grouping import Jobs, job_of
from bot.model.jobs import JobKey, key_of
from bot.model.per_snapshot import nodes_by_name

Outcome = Literal["blocks", "lost", "waits", "moves", "finishes"]  # the worst first
Awaited = Literal["room", "a new node", "these nodes", "quota", "its old pod", "unknown"]


@dataclass(eq=False)
class Fate:
    """What becomes of a job that has members on the drained nodes, or whose members those would preempt."""

    job: Job
    outcome: Outcome = "moves"
    is_a_race: bool = False  # then the outcome is the worst that it may come to
    displaced: list[Member] = field(default_factory=list)
    gpus: Counter[Kind] = field(default_factory=Counter)  # one member of a gang takes the whole job with it
    gpus_elsewhere: Counter[Kind] = field(default_factory=Counter)  # of those, with members that aren't displaced
    moves_to: dict[str, str] = field(default_factory=dict)  # the new node of each member, by its name
    preempts: list[Member] = field(default_factory=list)
    preempted_by: list[str] = field(default_factory=list)
    blocked: list[str] = field(default_factory=list)  # the members that can't be evicted
    budgets: tuple[str, ...] = ()  # that block them
    has_no_retries: bool = False  # which is why it is lost
    waits_for: Awaited = "room"
    unjudged: tuple[Unjudged, ...] = ()

    @property
    def has_gpus(self) -> bool:
        return bool(self.job.placed)

    @property
    def may_be_restarted(self) -> bool:
        """Whether what made its Job may make another, after this one has failed."""
        return self.has_no_retries and self.job.owner is not None and self.job.owner.may_restart_jobs

    @property
    def may_fare_better(self) -> bool:
        return self.is_a_race or (self.outcome == "lost" and self.may_be_restarted)

    def worsen(self, outcome: Outcome) -> None:
        self.outcome = min(self.outcome, outcome, key=get_args(Outcome).index)

    def doubt(self, unjudged: Iterable[Unjudged]) -> None:
        self.unjudged = tuple(dict.fromkeys([*self.unjudged, *unjudged]))

    def block(self, pod: Member, budgets: tuple[str, ...]) -> None:
        self.worsen("blocks")
        if pod.name not in self.blocked:
            self.blocked.append(pod.name)
        self.budgets = budgets
        self.moves_to.pop(pod.name, None)

    def count_gpus(self, snapshot: Snapshot) -> None:
        displaced = {(member.node, member.name) for member in self.displaced}
        for holder in self.job.holders:
            kind = nodes_by_name(snapshot)[holder.node].pool(holder.resource).kind
            if (holder.node, holder.name) in displaced:
                self.gpus[kind] += holder.gpus
            elif self.job.is_gang:
                self.gpus[kind] += holder.gpus
                self.gpus_elsewhere[kind] += holder.gpus


class Drain(NamedTuple):
    fates: list[Fate]  # of the jobs with GPUs
    other_blockers: Sequence[Job] = ()  # pods of no such job, whose budgets may hold the drain up as well
    not_stopping: Sequence[Member] = ()  # pods that it would wait for: on a node that is down, or ending already
    is_a_race: bool = False  # in another order, the outcomes could differ, or other jobs be preempted
    is_rough: bool = False  # no room was sought, so each outcome is the worst that it may come to


def gpu_jobs_of(snapshot: Snapshot, members: Iterable[Member]) -> dict[JobKey, Job]:
    """The jobs with GPUs that these members belong to: whole, with their members elsewhere."""
    jobs = filter(None, map(Jobs(snapshot).get, dict.fromkeys(map(key_of, members))))
    return {job.key: job_of(job.placed) for job in jobs if job.holders}
