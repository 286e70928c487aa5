"""What happens to a job between its submission and the scheduler's look at the nodes."""

from collections.abc import Hashable

from msgspec.structs import replace

from bot.engine.filters.neighbours import repelling_rules
from bot.engine.gates.passing import through_the_gates
from bot.model import Job, Role, Snapshot


def as_the_scheduler_sees_it(snapshot: Snapshot, job: Job) -> Job:
    job = through_the_gates(snapshot, job)
    return _with_roles_alike_merged(snapshot, job) if len(job.roles) > 1 else job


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
