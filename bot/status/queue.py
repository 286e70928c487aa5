"""The waiting jobs as a whole: why each waits, what they want, and what is striking about that."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from typing import Literal, NamedTuple

from bot.engine.filters.claims import waits_for_hardware
from bot.engine.verdicts import Judgement, judge
from bot.model import Job, Kind, Pool, Snapshot, Wait, WaitReason
from bot.model.incidents import Demand
from bot.model.jobs import JobKey, key_of
from bot.model.per_snapshot import once_per_snapshot
from bot.model.reasons import (
    NodeClosed,
    NodesTooSmall,
    NoFlavor,
    OverQuota,
    Reason,
    SelectorMismatch,
    SetAside,
    TooFewFree,
    TooLittle,
    subject_of,
)
from bot.status.tally import Tally

# Judging a job costs a few microseconds a node. Past this many, the rarer jobs keep the scheduler's reason.
_NODE_CHECKS_PER_QUEUE = 10_000


class Queued(NamedTuple):
    job: Job
    wait: Wait
    explanation: Reason


def explanation_of(wait: Wait, judgement: Judgement) -> Reason:
    """The scheduler's reason; or ours, where that says more."""
    if wait.reason.is_vague:
        named = [cause for cause in judgement.causes if isinstance(cause, NoFlavor | SetAside | OverQuota)]
        return named[0] if named else wait.reason
    if wait.reason.code != "not_placed":
        return wait.reason
    return judgement.causes[0] if judgement.causes else WaitReason("fits_by_our_check")


def explained_queue(snapshot: Snapshot, jobs: Mapping[JobKey, Job]) -> list[Queued]:
    """Each waiting part, with the explanation for the whole job that it is in."""
    waiting = [(part, part.wait) for part in snapshot.waiting if part.wait]
    judged = () if snapshot.usage_unknown else waiting
    unplaced = {key_of(part) for part, wait in judged if wait.reason.code == "not_placed" or wait.reason.is_vague}
    keys_by_demands = defaultdict(list)
    for key in sorted(unplaced, key=str):
        keys_by_demands[_demands(jobs[key])].append(key)
    affordable = max(1, _NODE_CHECKS_PER_QUEUE // max(1, len(snapshot.nodes)))
    judgements: dict[JobKey, Judgement] = {}
    for keys in sorted(keys_by_demands.values(), key=len, reverse=True)[:affordable]:
        judgements |= dict.fromkeys(keys, judge(snapshot, jobs[keys[0]]))

    queue = []
    for part, wait in waiting:
        judgement = judgements.get(key_of(part)) if judgements else None
        queue.append(Queued(part, wait, explanation_of(wait, judgement) if judgement else wait.reason))
    return queue


def _demands(job: Job) -> Hashable:
    """Jobs that agree in this get the same judgement."""
    roles = job.roles if job.has_rules else tuple((role.shape, role.members) for role in job.roles)
    queueing = [(trait, value) for trait, value in job.traits if trait != "gang"]
    is_in_a_queue = not job.already_admitted or "gang-queue" in dict(queueing)
    return (
        roles,
        job.priority,
        job.unjudged,
        job.least_members,
        len(job.holders_awaiting_the_rest),
        (job.team, *queueing) if is_in_a_queue else (),
    )


def gist_of(explanation: Reason) -> Hashable:
    """The same for explanations that differ only in their figures."""
    if isinstance(explanation, TooFewFree | TooLittle | SelectorMismatch | NodeClosed):
        return subject_of(explanation)
    if isinstance(explanation, OverQuota):
        return explanation.quota, explanation.resource
    if isinstance(explanation, NodesTooSmall) and explanation.resource == "gpu":
        return NodesTooSmall, explanation.better_nodes_excluded
    if isinstance(explanation, WaitReason) and (explanation.code, explanation.about) == ("at_limit", "namespace"):
        return explanation.about  # whichever quota it is
    return explanation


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


def wanted_model(snapshot: Snapshot, job: Job) -> str:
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


class QueueSummary(NamedTuple):
    jobs: int
    wanted: dict[Kind, int]
    free_gpus: int
    # The jobs that wait although GPUs are free, and why.
    surprise: Literal["quota", "fragmentation"] | None = None
    surprising_jobs: int = 0
    smallest_too_big: int = 0


def summarise_queue(snapshot: Snapshot, rows: Sequence[Tally]) -> QueueSummary | None:
    if not snapshot.waiting:
        return None
    whole = [row for row in rows if row.kind == "whole"]
    free = sum(row.free for row in whole)
    roomiest = max((row.roomiest for row in whole), default=0)

    wanted: Counter[Kind] = Counter()
    on_quota = 0
    too_big = []
    jobs = 0
    counted = set()
    for job in snapshot.waiting:
        cause = job.wait.cause if job.wait else None
        wanted[job.shape.kind] += job.gpus_at_once
        if job.owner and job.owner.kind != "array":  # an array's tasks are each a job
            if key_of(job) in counted:
                continue
            counted.add(key_of(job))
        jobs += job.tasks
        if cause == "quota":
            on_quota += job.tasks
        if cause == "resources" and job.shape.kind == "whole" and roomiest < job.shape.gpus <= free:
            too_big.append(job.shape.gpus)

    summary = QueueSummary(jobs, dict(wanted), free)
    if on_quota and free and on_quota >= len(too_big):
        return summary._replace(surprise="quota", surprising_jobs=on_quota)
    if too_big:
        return summary._replace(surprise="fragmentation", surprising_jobs=len(too_big), smallest_too_big=min(too_big))
    return summary
