"""The waiting jobs that a drain would leave with no node that could ever take them."""

from collections.abc import Hashable, Iterable, Iterator, Sequence, Set

from bot.engine import copies, demands_of, emptied, never_because, never_fitting
from bot.model import Job, Node, Snapshot

_MOST_SELECTORS = 16  # each may take a pass over all nodes, and every job may have its own


def left_without_hardware(snapshot: Snapshot, names: Set[str], waiting: Iterable[Job]) -> list[Job]:
    """The waiting jobs that only those nodes could ever take."""
    drained = copies.without_quotas(copies.without_nodes(snapshot, names))
    concerned = _that_select_any([node for node in snapshot.all_nodes if node.name in names], waiting)
    hopeless = never_fitting(drained, _with_fewer_nodes_to_use(snapshot, drained, concerned))
    hopeless_anyway = set(never_fitting(snapshot, hopeless))
    hopeless = [job for job in hopeless if job not in hopeless_anyway]
    if not snapshot.node_groups:
        return hopeless
    examples = {demands_of(job): job for job in hopeless}
    beyond_autoscalers = {demands for demands, job in examples.items() if never_because(drained, job)}
    return [job for job in hopeless if demands_of(job) in beyond_autoscalers]


def _that_select_any(nodes: Sequence[Node], waiting: Iterable[Job]) -> Iterator[Job]:
    selects_any: dict[Hashable, bool] = {}  # by selector
    for job in waiting:
        for role in job.roles:
            if role.shape.node_choices not in selects_any:
                selects_any[role.shape.node_choices] = any(map(role.shape.selects, nodes))
        if job.holders or any(selects_any[role.shape.node_choices] for role in job.roles):
            yield job


def _with_fewer_nodes_to_use(snapshot: Snapshot, drained: Snapshot, waiting: Iterable[Job]) -> Iterator[Job]:
    """A job loses nothing if as many nodes of each kind stay as it could use. Thousands share a few selectors."""
    loses_nodes: dict[Hashable, bool] = {}
    for job in waiting:
        if snapshot.queues or not _minds_only_the_kind_of_node(job):  # a queue's flavors select nodes too
            yield job
            continue
        key = job.shape.node_choices, job.division.most_nodes if job.division else job.members
        if key not in loses_nodes and len(loses_nodes) < _MOST_SELECTORS:
            loses_nodes[key] = _nodes_of_use(drained, job) < _nodes_of_use(snapshot, job)
        if loses_nodes.get(key, True):
            yield job


def _nodes_of_use(snapshot: Snapshot, job: Job) -> int:
    return sum(map(job.shape.selects, emptied(snapshot, job).nodes))


def _minds_only_the_kind_of_node(job: Job) -> bool:
    role, *others = job.roles
    minds_its_place = role.rules or role.same or role.shape.mounts or role.shape.ties
    return bool(role.shape.gpus) and not (others or minds_its_place or job.holders)
