"""The gates that a `Profile` can name. Each gives the job as it comes out: changed, in doubt, or stopped."""

from collections.abc import Callable

from msgspec.structs import replace

from bot.engine.gates.api_server import through_the_api_server
from bot.engine.gates.gang_queues import through_gang_queue
from bot.engine.gates.queues import through_queue
from bot.model import Job, Snapshot, Unjudged
from bot.model.profile import Gate
from bot.model.rules import LICENCES


def through_the_gates(snapshot: Snapshot, job: Job) -> Job:
    for gate in snapshot.profile.gates:
        job = _GATES[gate](snapshot, job)
    return job


def with_priority(snapshot: Snapshot, job: Job) -> Job:
    """That of its class, or of the default class. A pod that exists has been given its own."""
    priority = snapshot.priorities.get(dict(job.traits).get("priority-class", ""))
    if priority is None or job.already_admitted:
        return job
    return replace(job, priority=priority.value, may_preempt=job.may_preempt and priority.may_preempt)


def _in_the_default_partition(snapshot: Snapshot, job: Job) -> Job:
    """A typed job is left to any partition, since its snippet will name one."""
    if job.partitions or not job.written_for:
        return job
    defaults = tuple(name for name, partition in snapshot.partitions.items() if partition.is_default)
    if defaults:
        return replace(job, partitions=defaults)
    named = {name for node in snapshot.nodes for name in node.partitions}
    is_left_open = len(named) > 1 and not all(role.partitions for role in job.roles)
    return job.with_unjudged(Unjudged("quoted", "which partition is the default")) if is_left_open else job


def _with_known_licences(snapshot: Snapshot, job: Job) -> Job:
    for name, _ in job.licences:
        if all(quota.resource != name + LICENCES for quota in snapshot.quotas):
            return job.with_unjudged(Unjudged("licences"))
    return job


_GATES: dict[Gate, Callable[[Snapshot, Job], Job]] = {
    "priority class": with_priority,
    "default partition": _in_the_default_partition,
    "licences": _with_known_licences,
    "gang queue": through_gang_queue,
    "flavor": through_queue,
    "api server": through_the_api_server,
}
