"""Changed copies of a cluster, to ask the engine about."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence, Set

from msgspec.structs import replace

from bot.engine.gates.kueue.flavors import queue_of
from bot.model import Card, Job, Member, Node, Pool, Snapshot, WaitReason
from bot.model.amounts import Amounts
from bot.model.cuda import cuda_on
from bot.model.jobs import ANY_NODE
from bot.model.narrowing import cuda_for
from bot.model.per_snapshot import once_per_snapshot
from bot.model.rules import RESTRICTED


def with_nodes(snapshot: Snapshot, nodes: Iterable[Node]) -> Snapshot:
    return replace(snapshot, nodes=tuple(nodes))


def without_nodes(snapshot: Snapshot, names: Set[str]) -> Snapshot:
    """The nodes take no work any more. Their domains still count for a spread, as those of cordoned nodes do."""

    def closed(node: Node) -> Node:
        no_room = Amounts(cpu=0, pods=0)
        empty = replace(node, pools=(), holders=(), members=(), repels=())
        return replace(empty, refuses_all=True, allocatable=no_room, spare=no_room)

    nodes = tuple(node for node in snapshot.nodes if node.name not in names)
    plain_nodes = [node for node in snapshot.plain_nodes if node.name not in names]
    plain_nodes += [closed(node) for node in snapshot.all_nodes if node.name in names]
    return replace(snapshot, nodes=nodes, plain_nodes=tuple(plain_nodes))


def without_quotas(snapshot: Snapshot) -> Snapshot:
    return replace(snapshot, quotas=())


def from_the_start(snapshot: Snapshot, job: Job) -> tuple[Snapshot, Job]:
    """The empty cluster, and the job on it: with the members that run already, and needing no other pod to be near."""
    roles = list(job.roles)
    for holder in {holder.label: holder for holder in job.holders_awaiting_the_rest}.values():
        index = next((index for index, role in enumerate(roles) if role.shape.gpus == holder.gpus), None)
        if index is not None:
            roles[index] = replace(roles[index], members=roles[index].members + 1)
    own_labels = [dict(role.labels) for role in roles]
    for index, role in enumerate(roles):
        rules = [it for it in role.rules if it.kind != "near" or any(it.matches(job.team, own) for own in own_labels)]
        roles[index] = replace(role, rules=tuple(rules))
    for_good = tuple(reason for reason in job.stopped_by if not isinstance(reason, WaitReason))
    job = replace(job, roles=tuple(roles), placed=(), stopped_by=for_good)
    return emptied(snapshot, job), job


def emptied(snapshot: Snapshot, job: Job) -> Snapshot:
    """Every job has finished, every node is repaired, and whatever was paused runs again.

    Of nodes that are then alike, it keeps only as many as this job could use.
    """
    minds_its_neighbours = any(role.rules or role.same or not role.shape.gpus for role in job.roles)
    is_tied_to_nodes = any(role.shape.mounts or role.shape.ties for role in job.roles)
    if minds_its_neighbours or is_tied_to_nodes or queue_of(snapshot, job):  # whose flavors select nodes too
        nodes, plain_nodes = _all_emptied(snapshot)
    else:
        nodes, plain_nodes = _enough_emptied(snapshot, job), ()
    partitions = {
        name: partition if partition.closed == RESTRICTED else replace(partition, closed=None)
        for name, partition in snapshot.partitions.items()
    }
    return replace(
        snapshot,
        nodes=nodes,
        plain_nodes=plain_nodes,
        quotas=tuple(replace(quota, used={}, nodes_in_use={}, stopped=False) for quota in snapshot.quotas),
        partitions=partitions,
        reservations=(),
        waiting=(),
        storage=snapshot.storage.at_rest,
    )


@once_per_snapshot
def _all_emptied(snapshot: Snapshot) -> tuple[tuple[Node, ...], tuple[Node, ...]]:
    return tuple(map(empty_node, snapshot.nodes)), tuple(map(empty_node, snapshot.plain_nodes))


@once_per_snapshot
def _alike_when_empty(snapshot: Snapshot) -> list[list[Node]]:
    """The nodes, grouped by all that the filters see of an empty node but its labels."""
    groups: dict[Hashable, list[Node]] = defaultdict(list)
    for node in snapshot.nodes:
        pools = [
            (it.resource, it.label, it.model, it.capacity, it.aliases, it.unjudged, it.gives_several, len(it.cards))
            for it in node.pools
        ]
        key = (*pools, node.allocatable, node.threads, node.taints, node.partitions, _is_kept_for_good(node))
        groups[key].append(node)
    return list(groups.values())


def _enough_emptied(snapshot: Snapshot, job: Job) -> tuple[Node, ...]:
    """A selector may pass over thousands of nodes, and a long queue has few different ones."""
    most = job.division.most_nodes if job.division else job.members
    kept = 16 ** math.ceil(math.log(max(2, most), 16))  # rounded far up, so that jobs of most sizes share them
    known, key = _emptied_by_selectors(snapshot), (kept, *[role.shape.node_choices for role in job.roles])
    if key not in known:
        kinds = [kind for alike in _alike_when_empty(snapshot) for kind in _split_by_selectors(job, alike, kept)]
        known[key] = [list(map(empty_node, kind[:kept])) for kind in kinds]
    return tuple([node for kind in known[key] for node in kind[:most]])


@once_per_snapshot
def _emptied_by_selectors(_: Snapshot) -> dict[Hashable, list[list[Node]]]:
    return {}


def _split_by_selectors(job: Job, alike: list[Node], enough: int) -> list[list[Node]]:
    """These nodes, by which of the job's roles select them. It stops once so many suit every role."""
    if all(role.shape.node_choices == ANY_NODE for role in job.roles):
        return [alike]
    shapes = [role.shape for role in job.roles]
    minds_the_driver = bool(cuda_for(job.shape))  # an unknown one might do, and a no names the newest
    by_roles_that_select: dict[Hashable, list[Node]] = defaultdict(list)
    for node in alike:
        selected = tuple([shape.selects(node) for shape in shapes])
        kind = by_roles_that_select[selected, minds_the_driver and cuda_on(node.labels)]
        kind.append(node)
        if len(kind) >= enough and all(selected):
            break
    return list(by_roles_that_select.values())


def _is_kept_for_good(node: Node) -> bool:
    return node.reason is not None and node.reason.about == "virtual_machines"


def empty_node(node: Node) -> Node:
    return replace(
        node,
        pools=tuple(map(_empty_pool, node.pools)),
        taints=tuple(taint for taint in node.taints if not taint.temporary),
        refuses_all=_is_kept_for_good(node),
        spare=node.allocatable,
        nominees=(),
        holders=(),
        members=(),
        repels=(),
        bookings=(),
    )


def _empty_pool(pool: Pool) -> Pool:
    cards = () if pool.kind == "whole" else tuple(Card(card.memory_mib, card.slots) for card in pool.cards)
    return replace(pool, vacant=pool.capacity, withheld=None, cards=cards)


def with_held(node: Node, members: Sequence[Member], sign: int) -> Node:
    """The node with only its totals changed, once these members have come; or with a sign of -1, gone."""
    pools = []
    for pool in node.pools:
        if taken := sign * sum([member.gpus_from(pool) for member in members]):
            vacant = max(0, min(pool.capacity - pool.unhealthy, pool.vacant - taken))
            pool = replace(pool, vacant=vacant, withheld=pool.withheld if pool.withheld in node.faults else None)
        pools.append(pool)
    spare = node.spare
    for member in {member.identity: member for member in members}.values():
        spare = spare.plus(member.amounts, -sign)
    if sign < 0:  # a job's part of a node may be only an estimate
        spare = Amounts({name: min(amount, node.allocatable.available(name)) for name, amount in spare.items()})
    return replace(node, pools=tuple(pools), spare=spare)


def without_members(node: Node, leaving: Sequence[Member]) -> Node:
    gone = {member.identity for member in leaving}
    staying = tuple(member for member in node.members if member.identity not in gone)
    later = with_held(node, leaving, -1)
    pools = []
    for before, after in zip(node.pools, later.pools, strict=True):
        if before.withheld and before.withheld.about == "user":  # until their last job ends
            after = replace(after, withheld=before.withheld if staying else None)
        pools.append(after)
    return replace(
        later,
        pools=tuple(pools),
        members=staying,
        holders=tuple(holder for holder in node.holders if holder.identity not in gone),
        repels=tuple(rule for member in staying for rule in member.repels),
    )


def with_member(node: Node, member: Member) -> Node:
    return replace(
        with_held(node, [member], +1), members=(*node.members, member), repels=(*node.repels, *member.repels)
    )


def after_leaving(snapshot: Snapshot, members: Iterable[Member]) -> Snapshot:
    by_node = defaultdict(list)
    for member in members:
        by_node[member.node].append(member)
    if not by_node:
        return snapshot
    left = (node for node in snapshot.all_nodes if node.name in by_node)
    return with_changed(snapshot, {node.name: without_members(node, by_node[node.name]) for node in left})


def with_changed(snapshot: Snapshot, changed: Mapping[str, Node]) -> Snapshot:
    """These nodes, in place of those of their names."""

    def after(nodes: Sequence[Node]) -> tuple[Node, ...]:
        return tuple([changed.get(node.name, node) for node in nodes])

    return replace(snapshot, nodes=after(snapshot.nodes), plain_nodes=after(snapshot.plain_nodes))


def at_time(snapshot: Snapshot, moment: float) -> Snapshot:
    """The cluster at a later moment, without the nodes that a reservation will have closed by then."""
    reserved: set[str] = set()
    for window in snapshot.reservations:
        if window.start <= moment < window.end and not window.part:
            reserved |= window.nodes
    nodes = tuple(node for node in snapshot.nodes if node.name not in reserved)
    return replace(snapshot, observed_at=moment, nodes=nodes)
