"""What happens to a job between its submission and the scheduler's look at the nodes."""

from collections.abc import Hashable

from msgspec.structs import replace

from bot.engine.filters.neighbours import repelling_rules
from bot.engine.gates.api_server import through_the_api_server
from bot.engine.gates.queues import through_queues
from bot.model import Job, Role, Snapshot, Unjudged
from bot.model.rules import LICENCES


def as_the_scheduler_sees_it(snapshot: Snapshot, job: Job) -> Job:
    job = with_priority(snapshot, job)
    if job.written_for == "sbatch" and not job.partitions:
        job = _in_the_default_partition(snapshot, job)
    if job.licences:
        counted = {quota.resource for quota in snapshot.quotas}
        if any(name + LICENCES not in counted for name, _ in job.licences):
            job = job.with_unjudged(Unjudged("licences"))
    job = through_queues(snapshot, job)
    job = through_the_api_server(snapshot, job)  # a queue sees only the template, before any pod is made
    return _with_roles_alike_merged(snapshot, job) if len(job.roles) > 1 else job


def with_priority(snapshot: Snapshot, job: Job) -> Job:
    """That of its class, or of the default class. A pod that exists has been given its own."""
    priority = snapshot.priorities.get(dict(job.traits).get("priority-class", ""))
    if priority is None or job.already_admitted:
        return job
    return replace(job, priority=priority.value, may_preempt=job.may_preempt and priority.may_preempt)


def from_the_start(job: Job) -> Job:
    """For an empty cluster: with the members that run already, and needing no other pod to be near."""
    roles = list(job.roles)
    for holder in {holder.label: holder for holder in job.holders_awaiting_the_rest}.values():
        index = next((index for index, role in enumerate(roles) if role.shape.gpus == holder.gpus), None)
        if index is not None:
            roles[index] = replace(roles[index], members=roles[index].members + 1)
    own_labels = [dict(role.labels) for role in roles]
    for index, role in enumerate(roles):
        rules = [it for it in role.rules if it.kind != "near" or any(it.matches(job.team, own) for own in own_labels)]
        roles[index] = replace(role, rules=tuple(rules))
    return replace(job, roles=tuple(roles), placed=())


def _in_the_default_partition(snapshot: Snapshot, job: Job) -> Job:
    defaults = tuple(name for name, partition in snapshot.partitions.items() if partition.is_default)
    if defaults:
        return replace(job, partitions=defaults)
    named = {name for node in snapshot.nodes for name in node.partitions or ()}
    is_left_open = len(named) > 1 and not all(role.partitions for role in job.roles)
    return job.with_unjudged(Unjudged("sbatch_option", "which partition is the default")) if is_left_open else job


def _with_roles_alike_merged(snapshot: Snapshot, job: Job) -> Job:
    """A master and its workers often differ only in name. As one role they need no search."""
    rules = [*(rule for role in job.roles for rule in role.rules), *repelling_rules(snapshot)]
    merged: dict[Hashable, Role] = {}
    for role in job.roles:
        matched_by = tuple(rule.matches(job.team, dict(role.labels)) for rule in rules)
        key = (role.shape, role.rules, role.partitions, matched_by, role.same and role.name)
        if earlier := merged.get(key):
            parts = dict(earlier.parts or [(earlier.name, earlier.members)])
            parts[role.name] = parts.get(role.name, 0) + role.members
            role = replace(earlier, members=earlier.members + role.members, parts=tuple(parts.items()))
        merged[key] = role
    return replace(job, roles=tuple(merged.values()))
