"""The order in which Kueue takes the jobs that wait for it."""

import math

from bot.engine.gates.kueue.reclaiming import Applicant
from bot.model import Job, Snapshot
from bot.model.per_snapshot import once_per_snapshot
from bot.model.queues import ClusterQueue, Queue
from bot.model.rules import Priority

_NO_QUEUE = Queue()


def applicant_of(snapshot: Snapshot, job: Job, queue: ClusterQueue) -> Applicant:
    if job.wait:
        return Applicant(queue, job.wait.rank, job.since or 0)
    of_its_pods = snapshot.priorities.get(job.trait("priority-class"), Priority(job.priority)).value
    return Applicant(queue, snapshot.queue_tree.priorities.get(job.trait("queue-priority"), of_its_pods), math.inf)


@once_per_snapshot
def strict_heads(snapshot: Snapshot) -> dict[str, Job]:
    """The first in line of each queue that keeps strict order."""
    in_line = []
    for job in snapshot.waiting:
        local = snapshot.queues.get(job.trait("queue"), _NO_QUEUE)
        queue = snapshot.queue_tree.queues.get(local.cluster_queue)
        if queue and queue.is_strict and local.admits_its_team and not local.is_stopped and _asks_for_quota(job):
            in_line.append((applicant_of(snapshot, job, queue), job))
    heads: dict[str, Job] = {}
    for applicant, job in sorted(in_line, key=lambda it: it[0].turn):
        heads.setdefault(applicant.queue.name, job)
    return heads


def _asks_for_quota(job: Job) -> bool:
    wait = job.wait
    return wait is not None and not job.already_admitted and wait.cause != "held" and wait.reason.about != "checks"
