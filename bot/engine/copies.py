"""Changed copies of a cluster, to ask the engine about."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence, Set

from msgspec.structs import replace

from bot.model import Member, Node, Snapshot
from bot.model.amounts import Amounts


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
