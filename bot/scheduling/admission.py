"""The rules before the hardware: through which partition, and as whom, a job could reach a pool."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from bot.model import Admission, Job, Partition, Pool, Shape, Snapshot, Unjudged
from bot.model.reasons import (
    NoAssociation,
    NotInPartition,
    Obstacle,
    OverQuota,
    PartitionClosed,
    PartitionMinNodes,
    PartitionRefuses,
    PartitionTimeLimit,
)
from bot.model.rules import RESTRICTED
from bot.scheduling.quotas import Charge, Traits, charges, identities


class Rejection(NamedTuple):
    obstacles: tuple[Obstacle, ...]


def admit(
    snapshot: Snapshot, job: Job, shape: Shape, pool: Pool, node_partitions: tuple[str, ...] | None
) -> Admission | Rejection:
    options = identities(snapshot, job.team, job.user, dict(job.traits))
    if not options:
        return Rejection((NoAssociation(job.user),))
    if node_partitions is None and not job.partitions:
        return _admit_through(None, snapshot, job, shape, pool, options)
    names = [name for name in node_partitions or () if name in job.partitions or not job.partitions]
    if not names:
        return Rejection((NotInPartition(job.partitions),))
    partitions = sorted(map(snapshot.partition, names), key=_is_selective)
    outcomes = [_admit_through(partition, snapshot, job, shape, pool, options) for partition in partitions]
    admissions = [outcome for outcome in outcomes if isinstance(outcome, Admission)]
    if admissions:
        return min(admissions, key=lambda admission: len(admission.unjudged))
    return outcomes[0]


def identity_for(partition: Partition, options: Sequence[Traits]) -> Traits | None:
    """The first that gets in. Another account or QOS is a way into a partition, never past a quota."""
    for traits in options:
        rules_met = all(rule.met_by(traits) for rule in partition.admits if rule.key in traits)
        if rules_met and traits.get("partition", partition.name) == partition.name:
            return {**traits, "partition": partition.name}
    return None


def _is_selective(partition: Partition) -> bool:
    return bool(partition.admits or partition.unix_groups)


def _admit_through(
    partition: Partition | None, snapshot: Snapshot, job: Job, shape: Shape, pool: Pool, options: Sequence[Traits]
) -> Admission | Rejection:
    traits = options[0]
    obstacles: list[Obstacle] = []
    if partition:
        obstacles += _partition_obstacles(partition, job)
        identity = identity_for(partition, options)
        if identity is None:
            who = (job.user,) if job.user else tuple(options[0].values())
            return Rejection((*obstacles, PartitionRefuses(partition.name, who)))
        traits = identity

    owed = [] if job.already_admitted else list(charges(snapshot.quotas, traits, job, shape, pool))
    exceeded = _exceeded(owed)
    if obstacles or any(charge.refuses_any_part for charge in exceeded):
        return Rejection((*obstacles, *_as_reasons(exceeded)))

    time_limits = [float(charge.quota.limit) for charge in owed if charge.quota.resource == "time"]
    if partition and partition.max_seconds:
        time_limits.append(partition.max_seconds)
    defaults = snapshot.users.get(job.user or "", [{}])[0]
    return Admission(
        partition=partition,
        choices={trait: value for trait, value in traits.items() if defaults.get(trait) != value},
        max_seconds=min(time_limits, default=None),
        max_members=min(
            (charge.left // charge.smallest_part for charge in exceeded if charge.smallest_part), default=None
        ),
        over_quota=_as_reasons(exceeded),
        counted=frozenset(charge.quota.resource for charge in owed),
        unjudged=tuple(_unjudged(partition, traits, owed)),
    )


def _partition_obstacles(partition: Partition, job: Job) -> Iterator[Obstacle]:
    reservation_may_open_it = partition.closed == RESTRICTED and Unjudged("own_reservation") in job.unjudged
    if partition.closed and not reservation_may_open_it:
        yield PartitionClosed(partition.name, partition.closed)
    if job.seconds and partition.max_seconds and job.seconds > partition.max_seconds:
        yield PartitionTimeLimit(partition.name, partition.max_seconds)
    if job.members < partition.min_nodes:
        yield PartitionMinNodes(partition.name, partition.min_nodes)


def _exceeded(owed: Sequence[Charge]) -> list[Charge]:
    """GPUs first, then the furthest over. How much a quota without a ceiling may borrow is its cohort's to say."""
    over = [charge for charge in owed if charge.quota.most_now is not None and charge.asked > max(0, charge.left)]
    return sorted(over, key=lambda charge: (not charge.quota.counts_gpus, charge.left - charge.asked))


def _as_reasons(exceeded: Sequence[Charge]) -> tuple[OverQuota, ...]:
    return tuple(charge.as_reason for charge in exceeded)


def _unjudged(partition: Partition | None, traits: Traits, owed: Sequence[Charge]) -> Iterator[Unjudged]:
    yield from {charge.quota.unjudged for charge in owed if charge.quota.unjudged}
    if partition and not partition.state_known:
        yield Unjudged("partition_state", partition.name)
    if partition and partition.unix_groups:
        yield Unjudged("unix_groups", partition.name, partition.unix_groups)
    if partition and any(rule.key not in traits for rule in partition.admits):
        yield Unjudged("partition_access", partition.name)
    # A default that we don't read may fill in what the job leaves out.
    if left_out := [charge.quota.resource for charge in owed if charge.quota.must_be_stated and not charge.asked]:
        yield Unjudged("quota_defaults", names=tuple(dict.fromkeys(left_out)))
