"""Which jobs are alike, and need be judged only once. A queue has hundreds of owners, and few different requests."""

from collections import defaultdict
from collections.abc import Hashable, Mapping

from msgspec.structs import replace

from bot.model import Job, Snapshot
from bot.model.identities import Traits, identities_of
from bot.model.per_snapshot import once_per_snapshot
from bot.model.rules import MINUTES


def demands_of(job: Job) -> Hashable:
    """Jobs that agree in this have the same placements."""
    roles = job.roles if job.has_rules else tuple([(role.shape, role.members, role.same) for role in job.roles])
    identity = job.team, job.user, job.traits, job.priority, job.already_admitted
    minimum = job.least_members, len(job.holders_awaiting_the_rest)
    return roles, identity, minimum, job.division, job.partitions, job.seconds, job.licences, job.unjudged


def demands_when_empty(snapshot: Snapshot, job: Job) -> Hashable:
    """With nothing in use, a job's owner, priority and length count only as far as some rule tells them apart."""
    identities = identities_of(snapshot, job)
    named = _named_by_rules(snapshot)
    may_submit_as = tuple([_as_rules_see(traits, named) for traits in identities])
    is_in_a_queue = any("queue" in traits or "gang-queue" in traits for traits in identities)
    is_bound_to_its_team = any(role.rules or role.shape.mounts or role.shape.is_typed for role in job.roles)
    if is_in_a_queue or is_bound_to_its_team:
        return demands_of(replace(job, user=None)), may_submit_as
    anyones = replace(job, user=None, team=None, traits=(), priority=0, seconds=None)
    length = _length_as_limits_see(snapshot, job.seconds)
    return demands_of(anyones), may_submit_as, length, job.spread, job.total_gpus, job.stopped_by


def _as_rules_see(traits: Traits, named: Mapping[str, set[str]]) -> Hashable:
    seen = dict(traits)
    for key in ("team", "user"):
        if key in seen and seen[key] not in named.get(key, ()):
            seen[key] = ""
    for key in ("priority-class", "deadline", "gang"):
        if key not in named:
            seen.pop(key, None)
    return frozenset(seen.items())


def _length_as_limits_see(snapshot: Snapshot, seconds: float | None) -> Hashable:
    if not seconds or _has_quotas_on_time(snapshot):
        return seconds
    return tuple([seconds > it.max_seconds for it in snapshot.partitions.values() if it.max_seconds])


@once_per_snapshot
def _has_quotas_on_time(snapshot: Snapshot) -> bool:
    return any(quota.resource == "time" or quota.resource.endswith(MINUTES) for quota in snapshot.quotas)


@once_per_snapshot
def _named_by_rules(snapshot: Snapshot) -> Mapping[str, set[str]]:
    """The traits that quotas and partitions select by, each with the values that they name."""
    rules = [rule for quota in snapshot.quotas for rule in quota.scope]
    rules += [rule for partition in snapshot.partitions.values() for rule in partition.admits]
    named: dict[str, set[str]] = defaultdict(set)
    for rule in rules:
        named[rule.key].update(rule.values)
    return named
