"""Which jobs are alike, and need be judged only once. A queue has hundreds of owners, and few different requests."""

from collections import defaultdict
from collections.abc import Hashable, Mapping
from functools import lru_cache

from msgspec.structs import replace

from bot.model import Job, Shape, Snapshot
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
    is_in_a_queue = any("queue" in traits or "gang-queue" in traits for traits in identities)
    named = {} if job.is_past_every_quota else _named_by_rules(snapshot)
    may_submit_as = tuple([_as_rules_see(traits, named) for traits in identities])
    is_bound_to_its_team = any(role.shape.mounts or role.shape.is_typed for role in job.roles)
    if is_in_a_queue or is_bound_to_its_team:
        demands = demands_of(replace(job, user=None))
    else:
        demands = _anyones_demands(snapshot, job)
    return demands, may_submit_as, job.spread, job.total_gpus, job.stopped_by


def _anyones_demands(snapshot: Snapshot, job: Job) -> Hashable:
    rules = _rules_among_its_own(job) if job.has_rules else ()
    roles = tuple(replace(role, rules=()) for role in job.roles) if rules else job.roles
    anyones = replace(job, roles=roles, user=None, team=None, traits=(), priority=0, seconds=None)
    return demands_of(anyones), rules, _length_as_limits_see(snapshot, job.seconds)


def without_its_size(job: Job) -> Job:
    """It asks for no CPUs and no memory."""
    return job.with_every_shape(_without_its_size)


@lru_cache(maxsize=1024)
def _without_its_size(shape: Shape) -> Shape:
    return replace(shape.asking(cpu=0, memory=0), limits=())


def smaller_fits_no_worse(snapshot: Snapshot, job: Job) -> bool:
    """Whether nothing but room goes by its CPUs and memory: no minimum, no choice of a flavor, no quota on limits."""
    if len(job.roles) > 1 or job.division or job.shape.is_typed or snapshot.queues:
        return False
    return job.already_admitted or not (job.shape.limits or _has_minimums(snapshot))


def _rules_among_its_own(job: Job) -> Hashable:
    """Where no other pods run, a rule's selector counts only by which of the job's own roles it matches."""
    labels = [dict(role.labels) for role in job.roles]
    rules = []
    for index, role in enumerate(job.roles):
        for rule in role.rules:
            matched = tuple([rule.matches(job.team, of_a_role) for of_a_role in labels])
            rules.append((index, replace(rule, selector=(), teams=None), matched))
    turns = [(role.turn, role.least_members) for role in job.roles]  # which decide who comes to mind whom
    return *rules, *turns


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
def _has_minimums(snapshot: Snapshot) -> bool:
    return any(quota.is_minimum for quota in snapshot.quotas)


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
