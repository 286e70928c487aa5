"""Which GPUs jobs wait for now, and which they waited for in the past: how long, and why."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple, get_args

from msgspec import Struct
from msgspec.structs import replace

from bot.model import Job, Pool, Snapshot
from bot.model.incidents import Demand
from bot.model.job_runs import NOT_FOR_ROOM, JobRun, waiting_run
from bot.model.jobs import waits_for_hardware
from bot.model.pace import give_way
from bot.model.per_snapshot import once_per_snapshot
from bot.model.units import HOUR, MINUTE

Shortage = Literal["hardware", "quota", "fragmentation", "unknown"]

_ANYWHERE = ""  # in place of a partition's name
_AT_ONCE = 2 * MINUTE  # a scheduler takes about so long even with room to spare
_WORTH_ACTING_ON = 30 * MINUTE  # as the wait of the worst tenth
_FEWEST_JOBS = 5  # that waited, for a suggestion


# Now


def demand_by_model(snapshot: Snapshot) -> dict[str, Demand]:
    """By the label of each pool that jobs wait for."""
    pools = _pool_of_each_model(snapshot)
    competing = [job for job in snapshot.waiting if waits_for_hardware(job)]
    demand = {}
    for label, pool in pools.items():
        if jobs := sum(job.tasks for job in competing if _could_use(job, pool)):
            demand[label] = Demand(label, jobs)
    return demand


@once_per_snapshot
def _pool_of_each_model(snapshot: Snapshot) -> dict[str, Pool]:
    return {pool.label: pool for node in snapshot.nodes for pool in node.pools}


@once_per_snapshot
def models_by_partition(snapshot: Snapshot) -> dict[str, set[str]]:
    models: dict[str, set[str]] = defaultdict(set)
    for node in snapshot.nodes:
        for partition in node.partitions:
            models[partition].update(pool.label for pool in node.pools)
    return models


def pools_that_would_do(snapshot: Snapshot, job: Job) -> list[Pool]:
    """One pool stands for each model."""
    pools = [pool for pool in _pool_of_each_model(snapshot).values() if _could_use(job, pool)]
    if not job.partitions:
        return pools
    in_its_partitions = {label for name in job.partitions for label in models_by_partition(snapshot).get(name, ())}
    return [pool for pool in pools if pool.label in in_its_partitions]


def waiting_now(snapshot: Snapshot, job: Job, now: float) -> JobRun:
    """A waiting job, as the history keeps it. It has a model only if no other would do."""
    pools = pools_that_would_do(snapshot, job)
    run = replace(waiting_run(job, now), model=pools[0].label if len(pools) == 1 else "")
    return with_present_cause(run, job, snapshot)


def with_present_cause(run: JobRun, job: Job, snapshot: Snapshot) -> JobRun:
    return replace(run, cause=job.wait.cause if job.wait else None, is_fragmented=is_fragmented(snapshot, job))


def is_fragmented(snapshot: Snapshot, job: Job) -> bool:
    """It waits for room, though enough GPUs are free of the models that it could use."""
    if job.wait is None or job.wait.cause != "resources":
        return False
    usable = [pool.label for pool in pools_that_would_do(snapshot, job) if pool.kind == job.shape.kind]
    for partition in job.partitions or [_ANYWHERE]:
        free = _free_by_partition(snapshot).get(partition, Counter())
        if job.gpus <= sum(free[label] for label in usable):
            return True
    return False


@once_per_snapshot
def _free_by_partition(snapshot: Snapshot) -> dict[str, Counter[str]]:
    """Free GPUs by partition, and then by the label of their pool."""
    free: dict[str, Counter[str]] = defaultdict(Counter)
    for node in snapshot.nodes:
        for pool in node.pools:
            if pool.free:
                for partition in (_ANYWHERE, *node.partitions):
                    free[partition][pool.label] += pool.free
    return free


def _could_use(job: Job, pool: Pool) -> bool:
    if not pool.answers_to(job.shape.resource or ""):
        return False
    labels = dict([pool.selector]) if pool.selector else {}
    return any(all(rule.met_by(labels) for rule in choice if rule.key in labels) for choice in job.shape.node_choices)


# In the past


class ModelDemand(NamedTuple):
    cluster: str
    model: str  # empty for the jobs that would have taken several
    jobs: int
    jobs_that_waited: int
    median_wait: float
    worst_tenth_wait: float
    hours_with_a_queue: float
    gpu_hours_waited: dict[Shortage, float]
    teams_on_quota: list[str]  # that waited most first

    @property
    def suggestion(self) -> Shortage | None:
        """What most of the waiting was for, if the waits were long and many enough to act on."""
        if self.worst_tenth_wait < _WORTH_ACTING_ON or self.jobs_that_waited < _FEWEST_JOBS:
            return None
        return max(self.gpu_hours_waited, key=self.gpu_hours_waited.__getitem__)

    @property
    def mean_gpus_short(self) -> int:
        """How many more GPUs it would have taken, while there was a queue."""
        return math.ceil(self.gpu_hours_waited["hardware"] / self.hours_with_a_queue) if self.hours_with_a_queue else 0


class _Wait(Struct, frozen=True, gc=False):
    run: JobRun
    start: float
    end: float

    @property
    def seconds(self) -> float:
        return self.end - self.start


def demand_of(cluster: str, runs: Iterable[JobRun], start: float, now: float) -> list[ModelDemand]:
    """A job that still waits, or that left the queue, counts with its wait until then."""
    by_model = defaultdict(list)
    for run in runs:
        give_way()
        queued, end = run.queued, run.started or run.ended or now
        was_only_held = run.started is None and run.cause in NOT_FOR_ROOM
        if end >= start and queued <= now and not was_only_held:
            began = end if run.cause in NOT_FOR_ROOM else min(queued, end)
            by_model[run.model].append(_Wait(run, began, end))
    return [_of_model(cluster, model, waits, start) for model, waits in by_model.items()]


def _of_model(cluster: str, model: str, waits: Sequence[_Wait], start: float) -> ModelDemand:
    lengths = sorted(wait.seconds for wait in waits)
    in_period = [replace(wait, start=max(wait.start, start)) for wait in waits if wait.seconds > _AT_ONCE]
    by_shortage: dict[Shortage, float] = dict.fromkeys(get_args(Shortage), 0)
    on_quota: dict[str, float] = defaultdict(float)
    for wait in in_period:
        shortage, gpu_hours = _shortage_of(wait.run), wait.run.gpus * wait.seconds / HOUR
        by_shortage[shortage] += gpu_hours
        if shortage == "quota":
            on_quota[wait.run.team] += gpu_hours
    return ModelDemand(
        cluster=cluster,
        model=model,
        jobs=len(waits),
        jobs_that_waited=len(in_period),
        median_wait=statistics.median(lengths),
        worst_tenth_wait=lengths[int(0.9 * len(lengths))],
        hours_with_a_queue=_covered(in_period) / HOUR,
        gpu_hours_waited=by_shortage,
        teams_on_quota=sorted(on_quota, key=lambda team: -on_quota[team]),
    )


def _shortage_of(run: JobRun) -> Shortage:
    if run.cause == "quota":
        return "quota"
    if run.cause in ("resources", "priority"):
        return "fragmentation" if run.is_fragmented else "hardware"
    return "unknown"


def _covered(waits: Iterable[_Wait]) -> float:
    """The seconds in which any of them waited."""
    total, reached = 0.0, -math.inf
    for wait in sorted(waits, key=lambda wait: wait.start):
        total += max(0, wait.end - max(wait.start, reached))
        reached = max(reached, wait.end)
    return total
