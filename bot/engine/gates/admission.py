"""The rules before the hardware: through which partition, and as whom, a job could reach a pool."""

from collections.abc import Hashable, Sequence

from bot.engine.gates.api_server import within_limit_ranges
from bot.engine.gates.partitions import partition_doubts, partition_obstacles, with_defaults
from bot.engine.gates.quotas import QuotaCheck
from bot.model import Admission, Job, Node, Partition, Pool, Shape, Snapshot
from bot.model.identities import identities_of, identity_for
from bot.model.reasons import NoAssociation, NotInPartition, Obstacle, PartitionRefuses

Admitted = Admission | list[Obstacle]
"""The terms on which a job is let in, or why it is not."""


def admit(snapshot: Snapshot, job: Job, shape: Shape, node: Node, pool: Pool) -> Admitted:
    """Try each of the node's partitions that the job may use, and give the surest way in."""
    if not identities_of(snapshot, job):
        return [NoAssociation(job.user)]
    if not snapshot.profile.has_partitions and not job.partitions:
        return _admit_through(None, snapshot, job, shape, node, pool)
    names = [name for name in node.partitions if name in job.partitions or not job.partitions]
    if not names:
        return [NotInPartition(job.partitions)]
    open_to_all_first = sorted(map(snapshot.partition, names), key=lambda it: bool(it.admits or it.unix_groups))
    outcomes = [_admit_through(partition, snapshot, job, shape, node, pool) for partition in open_to_all_first]
    admissions = [outcome for outcome in outcomes if isinstance(outcome, Admission)]
    return min(admissions, key=_surest_first) if admissions else outcomes[0]


def admission_key(node: Node, pool: Pool, node_limits: Sequence[frozenset[str]]) -> Hashable:
    """Nodes that agree in this get the same answer from `admit`. `node_limits` is from `nodes_under_limits`."""
    if not node.partitions:
        return pool.resource, pool.aliases
    size = node.allocatable, node.threads, pool.total
    return pool.resource, pool.aliases, node.partitions, size, *[node.name in nodes for nodes in node_limits]


def nodes_under_limits(snapshot: Snapshot, job: Job) -> list[frozenset[str]]:
    """The nodes in use under each limit on nodes that could apply to the job."""
    limits = [quota for quota in snapshot.quotas if quota.nodes_in_use]
    options = identities_of(snapshot, job)
    found = {quota.nodes_in_use.get(traits.get(quota.per, "")) for quota in limits for traits in options}
    return [nodes for nodes in found if nodes]


def _surest_first(admission: Admission) -> tuple[int, bool]:
    return len(admission.unjudged), bool(admission.partition and not admission.partition.restrictions_known)


def _admit_through(
    partition: Partition | None, snapshot: Snapshot, job: Job, shape: Shape, node: Node, pool: Pool
) -> Admitted:
    options = identities_of(snapshot, job)
    traits = options[0]
    obstacles: list[Obstacle] = []
    if partition:
        job, shape = with_defaults(job, shape, partition, node, pool)
        obstacles += partition_obstacles(partition, job)
        identity = identity_for(partition, options)
        if identity is None:
            who = (job.user,) if job.user else tuple(traits.values())
            return [*obstacles, PartitionRefuses(partition.name, who)]
        traits = identity
    if shape.is_typed and (limit_ranges := snapshot.api_server.limit_ranges_of(job.team)):
        shape, out_of_range = within_limit_ranges(shape, pool, limit_ranges)
        job = job.with_shape(shape)
        obstacles += out_of_range

    quotas = QuotaCheck(snapshot, traits, job, shape, node, pool)
    obstacles += quotas.obstacles()
    if obstacles or quotas.refuse_every_member():
        return [*obstacles, *quotas.over_quota()]

    doubts, time_limits = list(quotas.doubts()), list(quotas.time_limits())
    if partition:
        doubts += partition_doubts(partition, traits, shape, node)
        if partition.max_seconds:
            time_limits.append(partition.max_seconds)
    defaults = snapshot.users.get(job.user or "", [{}])[0]
    return Admission(
        partition=partition,
        shape=shape,
        choices={trait: value for trait, value in traits.items() if defaults.get(trait) != value},
        max_seconds=min(time_limits, default=None),
        max_members=quotas.most_members(),
        over_quota=quotas.over_quota(),
        counted=quotas.counted_resources(),
        unjudged=tuple(dict.fromkeys(doubts)),
    )
