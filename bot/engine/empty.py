"""The cluster once every job has finished, every node is repaired, and whatever was paused runs again."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator

from msgspec.structs import replace

from bot.engine.gates.kueue.flavors import queue_of
from bot.model import Card, Job, Node, Pool, Snapshot, WaitReason
from bot.model.amounts import Amounts, roughly
from bot.model.cuda import cuda_on
from bot.model.jobs import ANY_NODE
from bot.model.narrowing import cuda_for
from bot.model.per_snapshot import once_per_snapshot
from bot.model.rules import RESTRICTED

_A_HANDFUL = 32  # nodes
_LAST_PART_TIMES = 16  # as large as the one before
_KEPT_IN_POWERS_OF = 16  # so that jobs of most sizes share the same empty nodes

_Kinds = list[list[Node]]


def with_all_its_members(job: Job) -> Job:
    """As it would come to the empty cluster: with the members that run already, and needing no other pod to be near."""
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
    return replace(job, roles=tuple(roles), placed=(), stopped_by=for_good)


def from_the_start(snapshot: Snapshot, job: Job) -> tuple[Snapshot, Job]:
    job = with_all_its_members(job)
    return emptied(snapshot, job), job


def emptied(snapshot: Snapshot, job: Job) -> Snapshot:
    """Of nodes that are then alike, it keeps only as many as this job could use."""
    minds_its_neighbours = any(role.rules or role.same or not role.shape.gpus for role in job.roles)
    is_tied_to_nodes = any(role.shape.mounts or role.shape.ties for role in job.roles)
    if minds_its_neighbours or is_tied_to_nodes or queue_of(snapshot, job):  # whose flavors select nodes too
        return _all_emptied(snapshot)
    return replace(_at_rest(snapshot), nodes=_of_each_kind(snapshot, _exact_kinds, job, _most_nodes(job)))


def parts_emptied(snapshot: Snapshot, job: Job) -> Iterator[Snapshot]:
    """A handful of nodes, and then ever more of every kind. A job that fits on one of these fits on the whole."""
    if _more_nodes_could_hurt(snapshot, job):
        return
    yield _a_handful_emptied(snapshot)
    needs_plain_nodes = not all(role.shape.gpus for role in job.roles)
    for most in (_most_nodes(job), _LAST_PART_TIMES * _most_nodes(job)):
        nodes = _of_each_kind(snapshot, _rough_kinds, job, most)
        plain_nodes = _of_each_kind(snapshot, _rough_plain_kinds, job, most) if needs_plain_nodes else ()
        yield replace(_at_rest(snapshot), nodes=nodes, plain_nodes=plain_nodes)


def _more_nodes_could_hurt(snapshot: Snapshot, job: Job) -> bool:
    """A spread counts every domain, a range takes every node, and a typed job's flavor goes by the nodes there are."""
    spreads = any(rule.kind == "spread" for role in job.roles for rule in role.rules)
    is_a_range = job.division is not None and job.division.takes_most
    return spreads or is_a_range or (job.shape.is_typed and queue_of(snapshot, job) is not None)


def _most_nodes(job: Job) -> int:
    return job.division.most_nodes if job.division else job.members


@once_per_snapshot
def _at_rest(snapshot: Snapshot) -> Snapshot:
    """Without its nodes."""
    partitions = {
        name: partition if partition.closed == RESTRICTED else replace(partition, closed=None)
        for name, partition in snapshot.partitions.items()
    }
    return replace(
        snapshot,
        nodes=(),
        plain_nodes=(),
        quotas=tuple(replace(quota, used={}, nodes_in_use={}, stopped=False) for quota in snapshot.quotas),
        partitions=partitions,
        reservations=(),
        waiting=(),
        storage=snapshot.storage.at_rest,
    )


@once_per_snapshot
def _all_emptied(snapshot: Snapshot) -> Snapshot:
    nodes, plain_nodes = tuple(map(empty_node, snapshot.nodes)), tuple(map(empty_node, snapshot.plain_nodes))
    return replace(_at_rest(snapshot), nodes=nodes, plain_nodes=plain_nodes)


@once_per_snapshot
def _a_handful_emptied(snapshot: Snapshot) -> Snapshot:
    """From all over the cluster, since a job may exclude a long range."""
    stride = max(1, len(snapshot.nodes) // _A_HANDFUL)
    return replace(_at_rest(snapshot), nodes=tuple(map(empty_node, snapshot.nodes[::-stride])))


@once_per_snapshot
def _exact_kinds(snapshot: Snapshot) -> _Kinds:
    return grouped_by_kind(snapshot.nodes, lambda size: size)


@once_per_snapshot
def _rough_kinds(snapshot: Snapshot) -> _Kinds:
    return grouped_by_kind(snapshot.nodes)


@once_per_snapshot
def _rough_plain_kinds(snapshot: Snapshot) -> _Kinds:
    return grouped_by_kind(snapshot.plain_nodes)


def grouped_by_kind(nodes: Iterable[Node], size_key: Callable[[Amounts], Hashable] = roughly) -> _Kinds:
    """By all that the filters see of an empty node. Labels are ignored, and sizes are compared by `size_key`."""
    kinds: dict[Hashable, list[Node]] = defaultdict(list)
    for node in nodes:
        pools = [
            (it.resource, it.label, it.model, it.capacity, it.aliases, it.unjudged, it.gives_several, len(it.cards))
            for it in node.pools
        ]
        key = (*pools, size_key(node.allocatable), node.threads, node.taints, node.partitions, _is_kept_for_good(node))
        kinds[key].append(node)
    return list(kinds.values())


def _of_each_kind(snapshot: Snapshot, kinds_in: Callable[[Snapshot], _Kinds], job: Job, most: int) -> tuple[Node, ...]:
    """So many empty nodes. A selector may pass over thousands, and a long queue has few different ones."""
    kept = _KEPT_IN_POWERS_OF
    while kept < most:
        kept *= _KEPT_IN_POWERS_OF
    known, key = _kinds_by_selectors(snapshot), (kinds_in, kept, *[role.shape.node_choices for role in job.roles])
    if key not in known:
        kinds = [kind for alike in kinds_in(snapshot) for kind in _split_by_selectors(job, alike, kept)]
        known[key] = [list(map(empty_node, kind[:kept])) for kind in kinds]
    return tuple([node for kind in known[key] for node in kind[:most]])


@once_per_snapshot
def _kinds_by_selectors(_: Snapshot) -> dict[Hashable, _Kinds]:
    return {}


def _split_by_selectors(job: Job, alike: list[Node], enough: int) -> _Kinds:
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
