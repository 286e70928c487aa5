"""What an autoscaler could add for a job."""

from collections.abc import Callable, Iterator

from msgspec.structs import replace

from bot.model import Job, Node, Snapshot
from bot.model.node_groups import NodeGroup
from bot.model.reasons import MayGrow, NodeComing
from bot.scheduling import what_if


def growth_that_starts(snapshot: Snapshot, job: Job, starts: Callable[[Snapshot], bool]) -> NodeComing | MayGrow | None:
    """Nodes that are on their way come before those that only could be."""
    groups = [(group, group.node) for group in snapshot.node_groups if group.node]
    for group, node in groups:
        if group.coming and starts(_grown(snapshot, group, node, min(job.members, group.coming))):
            return NodeComing(group.name, group.coming)
    for group, node in groups:
        most = job.members if group.more is None else min(job.members, group.coming + group.more)
        if group.more != 0 and starts(_grown(snapshot, group, _made_for(job, group, node), most)):
            pool = node.pools[0]
            return MayGrow(group.name, group.more and group.more * pool.total, pool.label)
    return None


def _made_for(job: Job, group: NodeGroup, node: Node) -> Node:
    labels = dict(node.labels)
    for rule in (rule for choice in job.shape.node_choices for rule in choice):
        if rule.operator == "In" and rule.key in group.label_choices:
            allowed = group.label_choices[rule.key] or rule.values
            if wanted := [value for value in rule.values if value in allowed]:
                labels[rule.key] = wanted[0]
    return replace(node, labels=labels)


def _grown(snapshot: Snapshot, group: NodeGroup, node: Node, number: int) -> Snapshot:
    return what_if.with_nodes(snapshot, (*snapshot.nodes, *_copies(what_if.empty_node(node), group.name, number)))


def _copies(node: Node, group: str, number: int) -> Iterator[Node]:
    own_labels = [key for key, value in node.labels.items() if value == node.name]
    for index in range(number):
        name = f"{group} (new {index + 1})"
        yield replace(node, name=name, labels={**node.labels, **dict.fromkeys(own_labels, name)})
