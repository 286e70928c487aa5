"""The rules before the hardware: through which partition, and as whom, a request could reach a pool."""

from typing import Literal, NamedTuple

from bot.analysis.limits import Charge, Traits, charges, identities
from bot.model import Entry, Partition, Pool, Request, Snapshot
from bot.wording import count, duration

ObstacleKind = Literal["gpus", "cpu", "memory", "taint", "selector", "closed", "quota", "time", "other"]


class Obstacle(NamedTuple):
    kind: ObstacleKind
    text: str
    excess: Charge | None = None


def find_entry(snapshot: Snapshot, request: Request, names: tuple[str, ...] | None, pool: Pool) -> Entry | Obstacle:
    """`names` are the node's partitions."""
    asked, options = request.partition, identities(request, snapshot)
    if not options:
        return Obstacle("other", f"{request.user} may not submit with that account or QOS")
    if names is None and not asked:
        return _within_quota(snapshot, request, pool, None, options[0])
    partitions = [snapshot.partition(name) for name in names or () if not asked or name in asked.split(",")]
    if not partitions:
        return Obstacle("selector", f"not in partition {asked}" if asked else "in no partition")
    # Those open to all come first, since we can't always tell whom the others admit.
    partitions.sort(key=lambda partition: bool(partition.admits or partition.caveat))
    outcomes = [_through(snapshot, request, pool, partition, options) for partition in partitions]
    return next((outcome for outcome in outcomes if isinstance(outcome, Entry)), outcomes[0])


def admitted(partition: Partition, options: list[Traits]) -> Traits | None:
    """The first that gets in. Another account or QOS is a way past a closed door, never past a quota."""
    for traits in options:
        rules_met = all(rule.met_by(traits) for rule in partition.admits if rule.key in traits)
        if rules_met and traits.get("partition", partition.name) == partition.name:
            return {**traits, "partition": partition.name}
    return None


def _through(
    snapshot: Snapshot, request: Request, pool: Pool, partition: Partition, options: list[Traits]
) -> Entry | Obstacle:
    name = f"partition {partition.name}"
    if partition.closed:
        return Obstacle("closed", f"{name} is {partition.closed}")
    if request.seconds and partition.max_seconds and request.seconds > partition.max_seconds:
        return Obstacle("time", f"{name} allows {duration(partition.max_seconds)} at most")
    if request.nodes < partition.min_nodes:
        return Obstacle("other", f"{name} takes only jobs of {count(partition.min_nodes, 'node')} or more")
    if (traits := admitted(partition, options)) is None:
        return Obstacle("other", f"{name} is closed to {request.user or ', '.join(options[0].values())}")
    return _within_quota(snapshot, request, pool, partition, traits)


def _within_quota(
    snapshot: Snapshot, request: Request, pool: Pool, partition: Partition | None, traits: Traits
) -> Entry | Obstacle:
    owed = list(charges(snapshot.quotas, traits, request, pool))
    if exceeded := [charge for charge in owed if charge.asked and charge.over > 0 and not charge.quota.elastic]:
        worst = max(exceeded, key=lambda charge: (charge.quota.counts_gpus, charge.over))
        return Obstacle("quota", f"{worst.briefly} ({worst.quota.name})", worst)
    time_limits = [charge.quota.limit for charge in owed if charge.quota.resource == "time"]
    each = [charge for charge in owed if charge.asked and not charge.quota.all_at_once]
    defaults = snapshot.users.get(request.user or "", [{}])[0]
    return Entry(
        partition=partition,
        choices={trait: value for trait, value in traits.items() if defaults.get(trait) != value},
        longest=min(filter(None, [*time_limits, partition.max_seconds if partition else None]), default=None),
        copies=min(((charge.quota.limit - charge.used) // charge.asked for charge in each), default=None),
        limited=bool(owed),
        unstated=tuple(
            {c.quota.resource: None for c in owed if not c.asked and c.quota.resource.startswith(("cpu", "memory"))}
        ),
    )
