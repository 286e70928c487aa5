"""The gates that a `Profile` can name. Each gives the job as it comes out: changed, in doubt, or stopped."""

from collections.abc import Callable

from msgspec.structs import replace

from bot.engine.gates.api_server import through_the_api_server
from bot.engine.gates.gang_queues import through_gang_queue
from bot.engine.gates.kueue.deciding import through_kueue
from bot.engine.gates.partitions import in_the_default_partition
from bot.engine.gates.volumes import with_its_volumes
from bot.model import Job, Snapshot, Unjudged
from bot.model.profile import Gate
from bot.model.rules import LICENCES


def through_the_gates(snapshot: Snapshot, job: Job) -> Job:
    for gate in snapshot.profile.gates:
        job = _GATES[gate](snapshot, job)
    return job


def _with_priority(snapshot: Snapshot, job: Job) -> Job:
    """A job gets the priority of its class, or of the default class. A pod that exists has its own already."""
    priority = snapshot.priorities.get(job.trait("priority-class"))
    if priority is None or job.already_admitted:
        return job
    return replace(job, priority=priority.value, may_preempt=job.may_preempt and priority.may_preempt)


def _with_known_licences(snapshot: Snapshot, job: Job) -> Job:
    for name, _ in job.licences:
        if all(quota.resource != name + LICENCES for quota in snapshot.quotas):
            return job.with_unjudged(Unjudged("licences"))
    return job


_GATES: dict[Gate, Callable[[Snapshot, Job], Job]] = {
    "priority class": _with_priority,
    "default partition": in_the_default_partition,
    "licences": _with_known_licences,
    "gang queue": through_gang_queue,
    "flavor": through_kueue,
    "api server": through_the_api_server,
    "volumes": with_its_volumes,
}
