"""Which quotas bind a job, and what it would take from each."""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from bot.model import Job, Pool, Quota, Shape, Snapshot, satisfies
from bot.model.reasons import OverQuota
from bot.model.rules import LICENCES, MINUTES, SLURM_UNITS, SUBMITTED, is_gpu_resource
from bot.model.units import MINUTE

Traits = Mapping[str, str]
"""What quotas and partitions select jobs by: team, user, qos, partition and so on."""


class Charge(NamedTuple):
    """What a job would take from one quota."""

    quota: Quota
    used: int
    asked: int  # by the whole job
    smallest_part: int  # by the least of it that could be let in alone

    @property
    def left(self) -> int:
        return (self.quota.most_now or 0) - self.used

    @property
    def is_exceeded(self) -> bool:
        """How much a quota without a ceiling may borrow is its cohort's to say."""
        return self.quota.most_now is not None and not self.quota.is_minimum and self.asked > max(0, self.left)

    @property
    def is_too_little(self) -> bool:
        return self.quota.is_minimum and self.asked < self.quota.limit

    @property
    def refuses_any_part(self) -> bool:
        return self.smallest_part > max(0, self.left)

    @property
    def as_reason(self) -> OverQuota:
        quota = self.quota
        limit = quota.most_now or 0
        return OverQuota(quota.name, quota.resource, quota.per, limit, self.used, self.asked, quota.stopped)


def identities(snapshot: Snapshot, team: str | None, user: str | None, traits: Traits) -> list[Traits]:
    """The traits that a job could be submitted with, the user's defaults first."""
    stated = {**snapshot.team_defaults.get(team or "", {}), **traits}
    if team:
        stated["team"] = team
    if user:
        stated["user"] = user
    if user is None or user not in snapshot.users:
        return [stated]
    found: list[Traits] = []
    for association in snapshot.users[user]:
        if all(association.get(trait, value) == value for trait, value in stated.items()):
            found.append({**association, **stated})
    return found


def binding_quotas(quotas: Iterable[Quota], traits: Traits) -> list[Quota]:
    applicable = [quota for quota in quotas if satisfies(traits, quota.scope)]
    lowest_rank: dict[tuple[str, str], int] = {}
    for quota in sorted(applicable, key=lambda quota: quota.rank):
        lowest_rank.setdefault((quota.family, quota.resource), quota.rank)
    return [quota for quota in applicable if quota.rank == lowest_rank[quota.family, quota.resource]]


def charges(quotas: Iterable[Quota], traits: Traits, job: Job, shape: Shape, pool: Pool) -> Iterator[Charge]:
    """If the members of this shape took their GPUs from this pool."""
    for quota in binding_quotas(quotas, traits):
        one_member = _asked_by_member(quota.resource, shape, pool)
        if quota.may_be_overrun:
            asked = smallest_part = min(1, asked_each_minute(quota, traits, job, pool))
        elif quota.resource.endswith(MINUTES):
            minutes = math.ceil((job.seconds or 1) / MINUTE)
            asked = smallest_part = asked_each_minute(quota, traits, job, pool) * minutes
        elif quota.resource == "billing":
            asked = smallest_part = _billed(quota, traits, job, pool) // (job.members if quota.per == "node" else 1)
        elif quota.resource == SUBMITTED:
            asked = smallest_part = 0 if job.id else job.tasks  # one that has an id is counted already
        elif quota.resource == "jobs" or quota.resource.endswith(LICENCES):
            asked = smallest_part = _asked_by_job(quota.resource, job, pool)
        elif quota.resource == "time":
            asked = smallest_part = int(job.seconds or 0)
        elif quota.per == "node":
            asked = smallest_part = one_member
        else:
            asked = _asked_by_job(quota.resource, job, pool)
            smallest_part = asked if quota.all_at_once or job.one_per_node else one_member
        yield Charge(quota, quota.used_by(traits), asked, smallest_part)


def asked_each_minute(quota: Quota, traits: Traits, job: Job, pool: Pool) -> int:
    resource = quota.resource.removesuffix(MINUTES)
    if resource == "billing":
        return _billed(quota, traits, job, pool)
    return _asked_by_job(resource, job, pool) // SLURM_UNITS.get(resource, 1)


def _billed(quota: Quota, traits: Traits, job: Job, pool: Pool) -> int:
    billing = quota.tariff.get(traits.get("partition", ""))
    if billing is None:
        return _asked_by_job("cpu", job, pool) // SLURM_UNITS["cpu"]
    licences = [name + LICENCES for name, _ in job.licences]
    resources = ["cpu", "memory", "nodes", *licences, *pool.aliases, pool.resource]
    return billing.of({resource: _asked_by_job(resource, job, pool) for resource in resources})


def _asked_by_job(resource: str, job: Job, pool: Pool) -> int:
    if resource == "jobs":
        return 1
    if resource.endswith(LICENCES):
        return dict(job.licences).get(resource.removesuffix(LICENCES), 0)
    asked = sum(role.members * _asked_by_member(resource, role.shape, pool) for role in job.roles)
    return min(asked, job.gpus) if is_gpu_resource(resource) and job.total_gpus else asked


def _asked_by_member(resource: str, shape: Shape, pool: Pool) -> int:
    needs = shape.needs
    amounts = {**needs, "cpu limit": needs["cpu"], "memory limit": needs["memory"], "nodes": 1}
    if shape.share and shape.share.splits_whole_cards:
        return amounts.get(resource, 0)  # it asks in annotations, which no such quota sees
    # Slurm checks a request for "gpu" before it has chosen a type, so a type's limits and weights don't apply.
    if shape.resource is None or (pool.answers_to(shape.resource) and shape.resource != "gpu"):
        amounts |= dict.fromkeys((pool.resource, *pool.aliases), shape.gpus)
    else:
        amounts[shape.resource] = shape.gpus
    amounts |= dict(shape.other_gpus)
    amounts |= dict(shape.limits)
    return amounts.get(resource, 0)
