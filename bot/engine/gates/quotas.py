"""Quotas: which bind a job, what it would take from each, and what follows from that.

A source states each limit as a `Quota`. A new way of counting goes in `charges`. A new rule goes in `QuotaCheck`: in
`obstacles` if no wait would lift it, and in `doubts` if we can't tell whether it binds.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from bot.model import Job, Node, Pool, Quota, Shape, Snapshot, Unjudged, satisfies
from bot.model.amounts import LIMIT
from bot.model.identities import Traits
from bot.model.reasons import Obstacle, OutOfBounds, OverQuota
from bot.model.refusals import Invalid
from bot.model.rules import LICENCES, MINUTES, SLURM_UNITS, SUBMITTED, is_gpu_resource
from bot.model.units import MINUTE

_FIELDS = {
    "cpu": "requests.cpu",
    "memory": "requests.memory",
    "cpu limit": "limits.cpu",
    "memory limit": "limits.memory",
}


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
    def as_reason(self) -> OverQuota:
        quota = self.quota
        limit = quota.most_now or 0
        return OverQuota(
            quota.name, quota.resource, quota.per, limit, self.used, self.asked, quota.stopped, quota.is_no_gpu
        )


class QuotaCheck:
    """What the quotas say to a job whose members of this shape would take their GPUs from this pool."""

    def __init__(self, snapshot: Snapshot, traits: Traits, job: Job, shape: Shape, node: Node, pool: Pool) -> None:
        self._traits, self._job, self._pool = traits, job, pool
        self._has_all_its_defaults = job.written_for and snapshot.api_server.limit_ranges is not None
        self._in_full = list(charges(_still_to_pass(snapshot, job), traits, job, shape, pool))
        owed = [_less_nodes_in_use(charge, traits, node) for charge in self._in_full]
        self._in_doubt = [it for it in owed if it.quota.doubt and (it.is_exceeded or it.is_too_little)]
        self._owed = [it for it in owed if it not in self._in_doubt]
        self._exceeded = _exceeded(self._owed)
        self._unstated = [it for it, *_ in self._owed if it.must_be_stated and it.resource in shape.unstated]

    def obstacles(self) -> Iterator[Obstacle]:
        """Besides being over quota."""
        for charge in self._owed:
            if charge.is_too_little:
                yield OutOfBounds("quota", charge.quota.name, charge.quota.resource, charge.quota.limit, charge.asked)
        if self._has_all_its_defaults:
            for quota in self._unstated:
                yield Invalid("wanted_by_quota", _FIELDS[quota.resource], (quota.name,))

    def over_quota(self) -> tuple[OverQuota, ...]:
        return tuple(charge.as_reason for charge in self._exceeded)

    def refuse_every_member(self) -> bool:
        return any(charge.smallest_part > max(0, charge.left) for charge in self._exceeded)

    def most_members(self) -> int | None:
        """None if the whole job is within them."""
        return min((it.left // it.smallest_part for it in self._exceeded if it.smallest_part), default=None)

    def counted_resources(self) -> frozenset[str]:
        return frozenset(charge.quota.resource for charge in self._owed)

    def time_limits(self) -> Iterator[float]:
        for charge in self._owed:
            if charge.quota.resource == "time":
                yield charge.quota.limit
            elif charge.quota.resource.endswith(MINUTES) and charge.asked and not charge.quota.may_be_overrun:
                yield charge.left // _asked_each_minute(charge.quota, self._traits, self._job, self._pool) * MINUTE

    def doubts(self) -> Iterator[Unjudged]:
        yield from (charge.quota.doubt for charge in self._in_doubt if charge.quota.doubt)
        yield from (charge.quota.unjudged for charge in self._owed if charge.quota.unjudged and charge.asked)
        if self._unstated:
            resources = dict.fromkeys(quota.resource for quota in self._unstated)
            yield Unjudged("limit", names=tuple(resources), about="defaults")
        if self._job.members > 1:  # which of its other nodes are in use already, this one can't tell
            for charge in self._in_full:
                if charge.is_exceeded and charge not in self._exceeded + self._in_doubt:
                    yield Unjudged("limit", charge.quota.name, about="shared_nodes")


def _still_to_pass(snapshot: Snapshot, job: Job) -> Sequence[Quota]:
    """A gang queue's quotas count a pod only once it is placed. The others count it as soon as it exists."""
    if job.is_past_every_quota:
        return ()
    if job.already_admitted:
        return [quota for quota in snapshot.quotas if quota.scope_of("gang-queue")]
    return snapshot.quotas


def _less_nodes_in_use(charge: Charge, traits: Traits, node: Node) -> Charge:
    """A node counts once, however many jobs run on it. This is the least that a job with this node could add."""
    in_use = charge.quota.nodes_in_use.get(traits.get(charge.quota.per, ""))
    if not in_use:
        return charge
    new_nodes = max(charge.asked - len(in_use), 0 if node.name in in_use else 1)
    return charge._replace(asked=new_nodes, smallest_part=new_nodes)


def _exceeded(owed: Sequence[Charge]) -> list[Charge]:
    """GPUs first, then the furthest over. A quota's details add nothing once it is exceeded itself."""
    over = [charge for charge in owed if charge.is_exceeded]
    over = [charge for charge in over if not charge.quota.is_detail] or over
    return sorted(over, key=lambda charge: (not charge.quota.counts_gpus, charge.left - charge.asked))


def binding_quotas(quotas: Iterable[Quota], traits: Traits) -> list[Quota]:
    """Of the quotas whose scope has these traits, those of the lowest rank in each family."""
    applicable = [quota for quota in quotas if satisfies(traits, quota.scope)]
    lowest_rank: dict[tuple[str, str], int] = {}
    for quota in sorted(applicable, key=lambda quota: quota.rank):
        lowest_rank.setdefault((quota.family, quota.resource), quota.rank)
    return [quota for quota in applicable if quota.rank == lowest_rank[quota.family, quota.resource]]


def charges(quotas: Sequence[Quota], traits: Traits, job: Job, shape: Shape, pool: Pool) -> Iterator[Charge]:
    """What the job would take from each quota that binds it, if this shape got its GPUs from this pool."""
    for quota in binding_quotas(quotas, traits):
        one_member = _asked_by_member(quota.resource, shape, pool)
        if quota.may_be_overrun:
            asked = smallest_part = min(1, _asked_each_minute(quota, traits, job, pool))
        elif quota.resource.endswith(MINUTES):
            minutes = math.ceil((job.seconds or 1) / MINUTE)
            asked = smallest_part = _asked_each_minute(quota, traits, job, pool) * minutes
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
    for flavor in dict.fromkeys(flavor for role in job.roles for flavor in role.shape.flavors):
        in_it = replace(job, roles=tuple(role for role in job.roles if flavor in role.shape.flavors))
        for quota in binding_quotas(quotas, {**traits, "flavor": flavor}):
            if quota.scope_of("flavor"):
                asked = _asked_by_job(quota.resource, in_it, pool)
                yield Charge(quota, quota.used_by(traits), asked, asked)


def _asked_each_minute(quota: Quota, traits: Traits, job: Job, pool: Pool) -> int:
    resource = quota.resource.removesuffix(MINUTES)
    if resource == "billing":
        return _billed(quota, traits, job, pool)
    return _asked_by_job(resource, job, pool) // SLURM_UNITS.get(resource, 1)


def _billed(quota: Quota, traits: Traits, job: Job, pool: Pool) -> int:
    billing = quota.tariff.get(traits.get("partition", ""))
    if billing is None:
        return _asked_by_job("cpu", job, pool) // SLURM_UNITS["cpu"]
    licences = [name + LICENCES for name, _ in job.licences]
    amounts = [name for role in job.roles for name in role.shape.amounts]
    resources = ["cpu", "memory", "nodes", *amounts, *licences, *pool.aliases, pool.resource]
    return billing.of({resource: _asked_by_job(resource, job, pool) for resource in resources})


def _asked_by_job(resource: str, job: Job, pool: Pool) -> int:
    if resource == "jobs":
        return 1
    if resource.endswith(LICENCES):
        return dict(job.licences).get(resource.removesuffix(LICENCES), 0)
    asked = sum(role.members * _asked_by_member(resource, role.shape, pool) for role in job.roles)
    return min(asked, job.gpus) if is_gpu_resource(resource) and job.total_gpus else asked


def _asked_by_member(resource: str, shape: Shape, pool: Pool) -> int:
    amounts = {**shape.needs, **dict(shape.limits), "nodes": 1}
    if resource.endswith(LIMIT):  # where none is stated, a snippet's will be its request
        return amounts.get(resource, shape.needs[resource.removesuffix(LIMIT)])
    if shape.share and shape.share.splits_whole_cards:
        return amounts.get(resource, 0)  # it asks in annotations, which no such quota sees
    # Slurm checks a request for "gpu" before it has chosen a type, so a type's limits and weights don't apply.
    if shape.resource is None or (pool.answers_to(shape.resource) and shape.resource != "gpu"):
        amounts |= dict.fromkeys((pool.resource, *pool.aliases), shape.gpus)
    else:
        amounts[shape.resource] = shape.gpus
    amounts |= dict(shape.other_gpus)
    return amounts.get(resource, 0)
