"""Which GPUs the waiting jobs want."""

from collections import defaultdict
from collections.abc import Sequence

from msgspec.structs import replace

from bot.engine.filters.claims import waits_for_hardware
from bot.forecast import waiting_run
from bot.model import Job, Pool, Snapshot
from bot.model.incidents import Demand
from bot.model.job_runs import JobRun
from bot.model.per_snapshot import once_per_snapshot
from bot.status.tally import Tally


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
    """One of each model."""
    pools = [pool for pool in _pool_of_each_model(snapshot).values() if _could_use(job, pool)]
    if not job.partitions:
        return pools
    in_its_partitions = {label for name in job.partitions for label in models_by_partition(snapshot).get(name, ())}
    return [pool for pool in pools if pool.label in in_its_partitions]


def waiting_now(snapshot: Snapshot, job: Job, rows: Sequence[Tally], now: float) -> JobRun:
    """As the history keeps it."""
    model = _wanted_model(snapshot, job)
    cause = job.wait.cause if job.wait else None
    return replace(waiting_run(job, now), model=model, cause=cause, is_fragmented=is_fragmented(job, rows, model))


def _wanted_model(snapshot: Snapshot, job: Job) -> str:
    """The label of the one pool that would do for it, or nothing if several would."""
    pools = pools_that_would_do(snapshot, job)
    return pools[0].label if len(pools) == 1 else ""


def is_fragmented(job: Job, rows: Sequence[Tally], model: str) -> bool:
    """Enough of its GPUs are free, but not together."""
    free = sum(row.free for row in rows if row.kind == job.shape.kind and model in ("", row.label))
    return job.wait is not None and job.wait.cause == "resources" and job.gpus <= free


def _could_use(job: Job, pool: Pool) -> bool:
    if not pool.answers_to(job.shape.resource or ""):
        return False
    labels = dict([pool.selector]) if pool.selector else {}
    return any(all(rule.met_by(labels) for rule in choice if rule.key in labels) for choice in job.shape.node_choices)
