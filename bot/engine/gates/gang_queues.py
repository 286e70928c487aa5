"""What Volcano's and KAI's queues weigh besides their quotas."""

from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from bot.model import Job, Quota, Shape, Snapshot, WaitReason
from bot.model.jobs import key_of
from bot.model.per_snapshot import once_per_snapshot
from bot.model.queues import LET_IN, NOT_PREEMPTIBLE, OUTSIDE, PREEMPTIBLE, Queue
from bot.model.reasons import SetAside

_OVERCOMMIT = 1.2  # by default, Volcano lets gangs in up to so many times what the cluster has


def through_gang_queue(snapshot: Snapshot, job: Job) -> Job:
    job = _as_its_queue_sees_it(snapshot, job)
    set_aside = set_aside_against(snapshot, job)
    return job.kept_out_by(set_aside) if set_aside else job


def _as_its_queue_sees_it(snapshot: Snapshot, job: Job) -> Job:
    """Fair shares decide only between jobs that wait. With no other, a job within the caps starts if it has room."""
    queue = snapshot.queues.get(_queue_of(job))
    if queue is None:
        return job
    if queue.default_priorities:
        job = _with_preemptibility(queue, job)
    if not _is_judged(snapshot, queue, job):
        return job
    return replace(job, unjudged=tuple(doubt for doubt in job.unjudged if doubt.code != "other_scheduler"))


def set_aside_against(snapshot: Snapshot, job: Job) -> SetAside | None:
    """The gangs that were let in and have not started, if it is they that keep this one from being let in."""
    let_in = _let_in(snapshot) if _queue_of(job) else ()
    is_outside = OUTSIDE in job.traits or not (job.wait or job.already_admitted)
    if not let_in or not is_outside or not snapshot.queues.get(_queue_of(job), Queue(sets_aside=True)).sets_aside:
        return None
    resource = job.shape.resource or ""
    rivals = [part for part in let_in if part.shape.resource == resource]
    totals, held = _totals_and_held(snapshot)
    ceilings: list[tuple[float, Sequence[Job]]] = [
        (quota.limit - quota.used_by({}), _under(quota, rivals))
        for quota in snapshot.quotas
        if quota.resource == resource and _under(quota, [job])
    ]
    in_its_queue = [part for part in rivals if _queue_of(part) == _queue_of(job)]
    ceilings.append((_left_beside_guarantees(snapshot, job), in_its_queue))
    ceilings.append((_OVERCOMMIT * totals[resource] - held[resource], rivals))
    for left, parts in ceilings:
        gpus: Counter[str] = Counter()
        for part in parts:
            gpus[f"{part.team}/{part.owner.name if part.owner else part.name}"] += part.gpus
        if job.gpus <= left < job.gpus + gpus.total():
            return SetAside(tuple(label for label, _ in gpus.most_common()), gpus.total())
    return None


def set_aside_under(snapshot: Snapshot, quota: Quota) -> int:
    """The GPUs that a quota has promised to gangs, beyond those in use."""
    if not quota.scope_of("gang-queue"):
        return 0
    return sum(part.gpus for part in _under(quota, _let_in(snapshot)) if part.shape.resource == quota.resource)


def cpu_and_memory_asked(shape: Shape) -> set[str]:
    return {resource for resource in ("cpu", "memory") if shape.needs[resource]}


def _queue_of(job: Job) -> str:
    return job.trait("gang-queue")


def _with_preemptibility(queue: Queue, job: Job) -> Job:
    if PREEMPTIBLE in job.traits or NOT_PREEMPTIBLE in job.traits:
        return job
    kind = job.trait("kind") or (job.owner.kind if job.owner else "")
    name = job.trait("gang-priority") or queue.default_priorities.get(kind) or queue.default_priorities[""]
    if name not in queue.preemptible:
        return job
    return job.with_trait(*(PREEMPTIBLE if queue.preemptible[name] else NOT_PREEMPTIBLE))


def _is_judged(snapshot: Snapshot, queue: Queue, job: Job) -> bool:
    knows_better = job.wait is not None and job.wait.reason == WaitReason("not_placed", "gang")
    if not queue.is_judged or knows_better or any(key_of(it) != key_of(job) for it in _competing(snapshot)):
        return False
    if queue.sets_aside:  # whether guarantees bind depends on plugins that we can't see
        return not _guaranteed_to_others(snapshot, job) or job.gpus <= _left_beside_guarantees(snapshot, job)
    shapes = [role.shape for role in job.roles]
    asked = {it for shape in shapes for it in (*cpu_and_memory_asked(shape), shape.resource) if it}
    knows_its_kind = PREEMPTIBLE in job.traits or NOT_PREEMPTIBLE in job.traits
    return knows_its_kind and asked <= queue.resources and not any(shape.share for shape in shapes)


def _left_beside_guarantees(snapshot: Snapshot, job: Job) -> int:
    """The GPUs that the job's queue could still take, if the other queues kept all that they are guaranteed."""
    resource = job.shape.resource or ""
    totals, _ = _totals_and_held(snapshot)
    used = snapshot.queues.get(_queue_of(job), Queue()).used.get(resource, 0)
    return totals[resource] - _guaranteed_to_others(snapshot, job) - used


def _guaranteed_to_others(snapshot: Snapshot, job: Job) -> int:
    others = (queue for name, queue in snapshot.queues.items() if name != _queue_of(job))
    return sum(queue.guaranteed.get(job.shape.resource or "", 0) for queue in others)


def _under(quota: Quota, parts: Sequence[Job]) -> list[Job]:
    queues = quota.scope_of("gang-queue")
    return [part for part in parts if _queue_of(part) in queues]


@once_per_snapshot
def _totals_and_held(snapshot: Snapshot) -> tuple[Counter[str], Counter[str]]:
    totals: Counter[str] = Counter()
    held: Counter[str] = Counter()
    for pool in (pool for node in snapshot.nodes if node.state != "down" for pool in node.pools):
        totals[pool.resource] += pool.total - pool.unhealthy
        held[pool.resource] += pool.held
    return totals, held


@once_per_snapshot
def _let_in(snapshot: Snapshot) -> list[Job]:
    return [part for part in snapshot.waiting if LET_IN in part.traits]


@once_per_snapshot
def _competing(snapshot: Snapshot) -> list[Job]:
    return [part for part in snapshot.waiting if _queue_of(part) and not (part.wait and part.wait.cause == "quota")]
