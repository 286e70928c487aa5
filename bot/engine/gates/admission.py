"""The rules before the hardware: through which partition, and as whom, a job could reach a pool."""

import math
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from bot.engine.gates.api_server import within_limit_ranges
from bot.engine.gates.gang_queues import quotas_ahead_of
from bot.engine.gates.partition_defaults import with_defaults
from bot.engine.gates.quotas import Charge, Traits, asked_each_minute, charges, identities
from bot.model import Admission, Job, Node, Partition, Pool, Shape, Snapshot, Unjudged
from bot.model.reasons import (
    NoAssociation,
    NotInPartition,
    Obstacle,
    OutOfBounds,
    OverQuota,
    PartitionClosed,
    PartitionRefuses,
)
from bot.model.refusals import Invalid
from bot.model.rules import MINUTES, RESTRICTED
from bot.model.units import MINUTE

_FIELDS = {
    "cpu": "requests.cpu",
    "memory": "requests.memory",
    "cpu limit": "limits.cpu",
    "memory limit": "limits.memory",
}


class Rejection(NamedTuple):
    obstacles: tuple[Obstacle, ...]


def admit(snapshot: Snapshot, job: Job, shape: Shape, node: Node, pool: Pool) -> Admission | Rejection:
    """Nodes that agree in `admission_key` get the same answer."""
    options = identities(snapshot, job.team, job.user, dict(job.traits))
    if not options:
        return Rejection((NoAssociation(job.user),))
    if not snapshot.profile.has_partitions and not job.partitions:
        return _admit_through(None, snapshot, job, shape, node, pool, options)
    names = [name for name in node.partitions if name in job.partitions or not job.partitions]
    if not names:
        return Rejection((NotInPartition(job.partitions),))
    partitions = sorted(map(snapshot.partition, names), key=_is_selective)
    outcomes = [_admit_through(partition, snapshot, job, shape, node, pool, options) for partition in partitions]
    admissions = [outcome for outcome in outcomes if isinstance(outcome, Admission)]
    if admissions:
        return min(admissions, key=_surest_first)
    return outcomes[0]


def admission_key(node: Node, pool: Pool, node_limits: Sequence[frozenset[str]]) -> Hashable:
    """`node_limits` has the nodes in use under each limit on nodes that could apply."""
    if not node.partitions:
        return pool.resource, pool.aliases
    size = *node.allocatable.values(), pool.total
    return pool.resource, pool.aliases, node.partitions, size, *[node.name in nodes for nodes in node_limits]


def nodes_under_limits(snapshot: Snapshot, job: Job) -> list[frozenset[str]]:
    limits = [quota for quota in snapshot.quotas if quota.nodes_in_use]
    options = identities(snapshot, job.team, job.user, dict(job.traits))
    found = {quota.nodes_in_use.get(traits.get(quota.per, ""), frozenset()) for quota in limits for traits in options}
    return [nodes for nodes in found if nodes]


def identity_for(partition: Partition, options: Sequence[Traits]) -> Traits | None:
    """The first that gets in. Another account or QOS is a way into a partition, never past a quota."""
    for traits in options:
        rules_met = all(rule.met_by(traits) for rule in partition.admits if rule.key in traits)
        if rules_met and traits.get("partition", partition.name) == partition.name:
            return {**traits, "partition": partition.name}
    return None


def _surest_first(admission: Admission) -> tuple[int, bool]:
    return len(admission.unjudged), bool(admission.partition and not admission.partition.restrictions_known)


def _is_selective(partition: Partition) -> bool:
    return bool(partition.admits or partition.unix_groups)


def _admit_through(
    partition: Partition | None,
    snapshot: Snapshot,
    job: Job,
    shape: Shape,
    node: Node,
    pool: Pool,
    options: Sequence[Traits],
) -> Admission | Rejection:
    traits = options[0]
    obstacles: list[Obstacle] = []
    if partition:
        job, shape = with_defaults(job, shape, partition, node, pool)
        obstacles += _partition_obstacles(partition, job)
        identity = identity_for(partition, options)
        if identity is None:
            who = (job.user,) if job.user else tuple(options[0].values())
            return Rejection((*obstacles, PartitionRefuses(partition.name, who)))
        traits = identity
    if shape.is_typed and (limit_ranges := snapshot.api_server.limit_ranges_of(job.team)):
        shape, out_of_range = within_limit_ranges(shape, pool, limit_ranges)
        job = job.with_shape(shape)
        obstacles += out_of_range

    in_full = list(charges(quotas_ahead_of(snapshot, job), traits, job, shape, pool))
    owed = [_less_nodes_in_use(charge, traits, node) for charge in in_full]
    in_doubt = [charge for charge in owed if charge.quota.doubt and (charge.is_exceeded or charge.is_too_little)]
    owed = [charge for charge in owed if charge not in in_doubt]
    obstacles += _below_minimums(owed)
    left_out = [it.quota for it in owed if it.quota.must_be_stated and it.quota.resource in shape.unstated]
    if job.written_for and snapshot.api_server.limit_ranges is not None:  # so it has all its defaults
        obstacles += [Invalid("wanted_by_quota", _FIELDS[quota.resource], (quota.name,)) for quota in left_out]
    exceeded = _exceeded(owed)
    if obstacles or any(charge.refuses_any_part for charge in exceeded):
        return Rejection((*obstacles, *_as_reasons(exceeded)))

    unjudged = [charge.quota.doubt for charge in in_doubt if charge.quota.doubt]
    unjudged += _unjudged(partition, traits, owed)
    if left_out:
        unjudged.append(
            Unjudged("limit", names=tuple(dict.fromkeys(quota.resource for quota in left_out)), about="defaults")
        )
    if job.members > 1:  # which of its other nodes are in use already, this one can't tell
        only_if_shared = [charge for charge in in_full if charge.is_exceeded and charge not in exceeded + in_doubt]
        unjudged += [Unjudged("limit", charge.quota.name, about="shared_nodes") for charge in only_if_shared]
    defaults = snapshot.users.get(job.user or "", [{}])[0]
    return Admission(
        partition=partition,
        shape=shape,
        choices={trait: value for trait, value in traits.items() if defaults.get(trait) != value},
        max_seconds=min(_time_limits(partition, traits, job, pool, owed), default=None),
        max_members=min(
            (charge.left // charge.smallest_part for charge in exceeded if charge.smallest_part), default=None
        ),
        over_quota=_as_reasons(exceeded),
        counted=frozenset(charge.quota.resource for charge in owed),
        unjudged=tuple(dict.fromkeys(unjudged)),
    )


def _less_nodes_in_use(charge: Charge, traits: Traits, node: Node) -> Charge:
    """A node counts once, however many jobs run on it. This is the least that a job with this node could add."""
    in_use = charge.quota.nodes_in_use.get(traits.get(charge.quota.per, ""))
    if not in_use:
        return charge
    new_nodes = max(charge.asked - len(in_use), 0 if node.name in in_use else 1)
    return charge._replace(asked=new_nodes, smallest_part=new_nodes)


def _below_minimums(owed: Sequence[Charge]) -> Iterator[OutOfBounds]:
    for charge in owed:
        if charge.is_too_little:
            yield OutOfBounds("quota", charge.quota.name, charge.quota.resource, charge.quota.limit, charge.asked)


def _time_limits(
    partition: Partition | None, traits: Traits, job: Job, pool: Pool, owed: Sequence[Charge]
) -> Iterator[float]:
    if partition and partition.max_seconds:
        yield partition.max_seconds
    for charge in owed:
        if charge.quota.resource == "time":
            yield charge.quota.limit
        elif charge.quota.resource.endswith(MINUTES) and charge.asked and not charge.quota.may_be_overrun:
            yield charge.left // asked_each_minute(charge.quota, traits, job, pool) * MINUTE


def _partition_obstacles(partition: Partition, job: Job) -> Iterator[Obstacle]:
    reservation_may_open_it = partition.closed == RESTRICTED and Unjudged("own_reservation") in job.unjudged
    if partition.closed and not reservation_may_open_it:
        yield PartitionClosed(partition.name, partition.closed)
    if job.seconds and partition.max_seconds and job.seconds > partition.max_seconds:
        yield OutOfBounds("partition", partition.name, "time", int(partition.max_seconds), math.ceil(job.seconds))
    if job.members < partition.min_nodes:
        yield OutOfBounds("partition", partition.name, "nodes", partition.min_nodes, job.members)


def _exceeded(owed: Sequence[Charge]) -> list[Charge]:
    """GPUs first, then the furthest over. A quota's details add nothing once it is exceeded itself."""
    over = [charge for charge in owed if charge.is_exceeded]
    over = [charge for charge in over if not charge.quota.is_detail] or over
    return sorted(over, key=lambda charge: (not charge.quota.counts_gpus, charge.left - charge.asked))


def _as_reasons(exceeded: Sequence[Charge]) -> tuple[OverQuota, ...]:
    return tuple(charge.as_reason for charge in exceeded)


def _unjudged(partition: Partition | None, traits: Traits, owed: Sequence[Charge]) -> Iterator[Unjudged]:
    yield from {charge.quota.unjudged for charge in owed if charge.quota.unjudged and charge.asked}
    if partition and not partition.state_known:
        yield Unjudged("partition", partition.name, about="state")
    if partition and partition.unix_groups:
        yield Unjudged("partition", partition.name, partition.unix_groups, about="groups")
    if partition and any(rule.key not in traits for rule in partition.admits):
        yield Unjudged("partition", partition.name, about="access")
