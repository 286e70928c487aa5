"""When Kueue will admit a job that lacks quota, as the jobs that hold it end."""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

from msgspec.structs import replace

from bot.engine import copies
from bot.engine.gates.kueue.deciding import Application, ledger_of
from bot.engine.gates.kueue.flavors import cluster_queue_of, queue_of
from bot.engine.gates.kueue.nodes import members_of
from bot.model import Job, Member, Snapshot
from bot.model.jobs import key_of
from bot.model.per_snapshot import once_per_snapshot
from bot.model.queues import Admitted, ClusterQueue


class LetIn(NamedTuple):
    at: float
    job: Job  # in its flavors, and past its queue


def let_in_later(snapshot: Snapshot, job: Job, end_of: Callable[[Member], float]) -> LetIn | None:
    """None if it is let in now, or at no time that we can foresee, or if others wait for the same quota."""
    queue = cluster_queue_of(snapshot, job)
    if queue is None:
        return None
    root = _root_of(snapshot, queue)
    if any(key_of(other) != key_of(job) for other in _waiting_by_root(snapshot).get(root, ())):
        return None
    lenders = [other for other in snapshot.queue_tree.queues.values() if _root_of(snapshot, other) == root]
    job = job.with_trait("queue", queue_of(snapshot, job))
    holders = [holder for lender in lenders for holder in lender.admitted]
    ends = [max(map(end_of, members_of(snapshot, [holder])), default=math.inf) for holder in holders]
    times = [-math.inf, *sorted(set(ends) - {math.inf})]

    def as_admitted_at(moment: float) -> Job | None:
        return _admitted_after(snapshot, job, [it for it, end in zip(holders, ends, strict=True) if end <= moment])

    first = bisect_left(times, True, key=lambda moment: as_admitted_at(moment) is not None)
    admitted = as_admitted_at(times[first]) if 0 < first < len(times) else None
    return LetIn(times[first], replace(admitted, wait=None).with_trait("queue", "")) if admitted else None


def _root_of(snapshot: Snapshot, queue: ClusterQueue) -> str:
    """Queues with the same root may use each other's quota."""
    *_, root = ledger_of(snapshot).lineage(queue.name)
    return root


@once_per_snapshot
def _waiting_by_root(snapshot: Snapshot) -> dict[str, list[Job]]:
    waiting = defaultdict(list)
    for job in snapshot.waiting:
        is_out_of_line = job.wait is not None and (job.wait.cause == "held" or job.wait.reason.is_final)
        if not is_out_of_line and (queue := cluster_queue_of(snapshot, job)):
            waiting[_root_of(snapshot, queue)].append(job)
    return waiting


def _admitted_after(snapshot: Snapshot, job: Job, gone: list[Admitted]) -> Job | None:
    ledger = ledger_of(snapshot)
    for holder in gone:
        ledger = ledger.after(holder.queue, holder.usage, -1)
    decision = Application(copies.after_leaving(snapshot, members_of(snapshot, gone)), job, ledger).decide()
    return decision.job if decision.is_admitted and not decision.victims else None
