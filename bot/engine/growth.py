"""What an autoscaler could add for a job."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from fractions import Fraction
from functools import reduce
from typing import NamedTuple

from msgspec.structs import replace

from bot.engine import copies
from bot.engine.empty import empty_node, from_the_start
from bot.engine.fitting import as_the_scheduler_sees_it, find_placement
from bot.engine.survey import survey_quickly
from bot.model import Job, Node, Pool, Requirement, Role, Snapshot, Unjudged
from bot.model.amounts import BASICS
from bot.model.node_groups import NodeGroup
from bot.model.reasons import CannotGrow, MayGrow, NodeComing, NoFlavor, OverQuota, QueueRefuses, Reason, Verdict
from bot.model.refusals import Invalid, OutOfRange
from bot.model.volumes import both

_Most = Callable[[NodeGroup], int | None]  # how many nodes a group may add; None is any number


class _Option(NamedTuple):
    """A type of node that would take members of one role."""

    group: NodeGroup
    role: Role
    node: Node
    members: int  # on each
    is_sure: bool

    @property
    def pool(self) -> Pool:
        return self.node.pools[0] if self.node.pools else Pool("")

    def needed(self, most: int | None) -> int:
        nodes = self.role.members if self.role.rules else math.ceil(self.role.members / self.members)
        return nodes if most is None else min(nodes, most)


def growth_that_starts(snapshot: Snapshot, job: Job) -> NodeComing | MayGrow | CannotGrow | None:
    """Nodes that are on their way, else those that could be, else those that must wait for their pool's limit."""
    options = [option for option in _options(snapshot, job, snapshot.node_groups) if option.is_sure]
    if not options:
        return None
    coming = [(option, option.needed(option.group.coming)) for option in options if option.group.coming]
    coming.sort(key=lambda addition: not addition[0].group.has_gpus)
    if coming and find_placement(_grown(snapshot, coming), job):
        group = coming[0][0].group
        return NodeComing(group.name, group.coming)

    snapshot = _grown(snapshot, coming)
    if option := _first_that_starts(snapshot, job, options, lambda group: group.more):
        group, pool = option.group, option.pool
        return MayGrow(group.name, group.more and group.more * pool.total, pool.label if group.has_gpus else "")

    limited = [option for option in options if option.group.most_in_all > (option.group.more or 0)]
    leaving = {name for option in limited for name in option.group.own_nodes}
    others = copies.with_nodes(snapshot, (node for node in snapshot.nodes if node.name not in leaving))
    option = _first_that_starts(others, job, limited, lambda group: group.most_in_all)
    return replace(option.group.held_by, why="in_use") if option and option.group.held_by else None


def verdict_with_autoscalers(
    snapshot: Snapshot, job: Job, causes: Sequence[Reason], growth: Reason | None
) -> tuple[Verdict, Sequence[Reason]]:
    """The verdict on a job that today's nodes could never take. `growth` is what would start it as things are."""
    unreadable = [Unjudged("unreadable", gap.kind, about="kind") for gap in snapshot.gaps if gap.needed_for == "growth"]
    if not (snapshot.node_groups or unreadable) or any(map(_holds_on_any_node, causes)):
        return "never", causes
    empty, job = from_the_start(snapshot, job)
    if growth := growth or growth_that_starts(empty, job):
        return "waits", [growth, *causes]
    if doubt := unreadable[0] if unreadable else _doubt_about_growth(empty, job):
        return "unknown", [doubt, *causes]
    return "never", _with_why_no_growth(empty, job, causes)


def _holds_on_any_node(cause: Reason) -> bool:
    if isinstance(cause, OverQuota):
        return cause.asked > cause.limit
    return isinstance(cause, Invalid | OutOfRange | NoFlavor | QueueRefuses)


def _doubt_about_growth(empty: Snapshot, job: Job) -> Unjudged | None:
    """For a job that no sure growth starts: a pool that may yet have a type of node for it."""
    if option := _first_that_starts(empty, job, _options(empty, job, empty.node_groups), _most_ever):
        return Unjudged("new_nodes", option.group.name, about="types")
    unseen = next((group for group in empty.node_groups if group.node is None), None)
    if unseen is None:
        return None
    return Unjudged("new_nodes", unseen.name, about="types" if unseen.own_nodes else "empty")


def _with_why_no_growth(empty: Snapshot, job: Job, causes: Sequence[Reason]) -> list[Reason]:
    """A pool that nearly has a node for it explains more than today's nodes do, so it comes first."""
    empty = replace(empty, node_groups=tuple(group for group in empty.node_groups if group.has_gpus))
    options = _options(empty, job, empty.node_groups)
    if options:
        without_limits = _first_that_starts(empty, job, options, lambda _: None)
        limit = without_limits.group.held_by if without_limits else None
        return [limit, *causes] if limit else list(causes)
    if taint := _taint_of_a_pool(empty, job):
        return [taint, *causes]
    pools_with_requirements = {group.name for group in empty.node_groups if group.label_choices}
    if len(pools_with_requirements) == 1:
        return [*causes, CannotGrow(pools_with_requirements.pop(), "requirements")]
    return list(causes)


def _taint_of_a_pool(empty: Snapshot, job: Job) -> CannotGrow | None:
    """The taints of the first pool from which nothing else keeps the job."""
    for group in empty.node_groups:
        if group.node is None or not group.node.taints:
            continue
        untainted = replace(group, node=replace(group.node, taints=()))
        if options := _options(empty, job, [untainted]):
            taints = options[0].role.shape.untolerated(group.node.taints)
            return CannotGrow(group.name, "taint", ", ".join(map(str, taints)))
    return None


def _most_ever(group: NodeGroup) -> int | None:
    return None if group.more is None else max(group.more, group.most_in_all)


def _first_that_starts(snapshot: Snapshot, job: Job, options: Iterable[_Option], most: _Most) -> _Option | None:
    """The option that starts the job. Each pool is tried alone, with its best type for each role, and then all."""
    by_pool: dict[str, dict[Role, _Option]] = defaultdict(dict)
    for option in sorted(options, key=lambda it: _merit(it, most(it.group))):
        if most(option.group) != 0:
            by_pool[option.group.name][option.role] = option
    pools = [list(by_role.values()) for _, by_role in sorted(by_pool.items())]
    # Today's nodes may take any of its roles, so each gets a turn at being served first.
    attempts = [_within_limit(best[turn:] + best[:turn], most) for best in pools for turn in range(len(best))]
    if len(pools) > 1:
        attempts.append([part for best in pools for part in _within_limit(best, most)])
    for attempt in attempts:
        if find_placement(_grown(snapshot, attempt), job):
            return max((option for option, _ in attempt), key=lambda option: option.group.has_gpus)
    return None


def _within_limit(options: Sequence[_Option], most: _Most) -> list[tuple[_Option, int]]:
    """How many nodes each option adds. The types of one pool share its limit."""
    share_left = Fraction(1)
    additions = []
    for option in options:
        limit = most(option.group)
        number = option.needed(None if limit is None else int(limit * share_left))
        share_left -= Fraction(number, limit) if limit else 0
        additions.append((option, number))
    return additions


def _merit(option: _Option, most: int | None) -> tuple[int, int, int]:
    """Room for as many of its members as can be, on the smallest type."""
    room = min(option.role.members, option.members * option.needed(most))
    return room, -option.pool.total, -option.node.allocatable["cpu"]


def _options(snapshot: Snapshot, job: Job, groups: Sequence[NodeGroup]) -> list[_Option]:
    if not groups:
        return []
    job = as_the_scheduler_sees_it(snapshot, job)  # with its flavor's labels and tolerations
    options = []
    for role in job.roles:
        of_its_sort = [group for group in groups if group.has_gpus == bool(role.shape.gpus)]
        found = [option for group in of_its_sort if (option := _option(snapshot, job, role, group))]
        options += [option if _has_variety(option, found) else option._replace(is_sure=False) for option in found]
    return options


def _option(snapshot: Snapshot, job: Job, role: Role, group: NodeGroup) -> _Option | None:
    if group.node is None:
        return None
    node = _made_for(role, group, empty_node(group.node))
    if node is None:
        return None
    untold = _untold_resources(role, group, node)
    node = replace(node, allocatable=node.allocatable.but(**untold), spare=node.spare.but(**untold))
    alone = replace(role, rules=(), same=None)
    offers = survey_quickly(replace(snapshot, nodes=(node,), plain_nodes=()), job, alone).possible_offers
    is_guessed = bool(untold) or not group.untold_labels.isdisjoint(node.labels)
    return _Option(group, role, node, offers[0].members, group.is_sure and not is_guessed) if offers else None


def _untold_resources(role: Role, group: NodeGroup, node: Node) -> dict[str, int]:
    """Enough of each resource that the node lacks, and that the pool might give a new one all the same."""
    if not group.may_have_more:
        return {}
    others = {resource: amount for resource, amount in role.shape.needs.items() if resource not in BASICS}
    return {name: role.members * amount for name, amount in others.items() if node.allocatable.available(name) < amount}


def _has_variety(option: _Option, options: Sequence[_Option]) -> bool:
    """Whether enough types of its pool suit the job, where the pool demands a choice among several."""
    for key, fewest in option.group.variety.items():
        if len({it.node.labels.get(key) for it in options if it.group.name == option.group.name}) < fewest:
            return False
    return True


def _made_for(role: Role, group: NodeGroup, node: Node) -> Node | None:
    """The node with labels that suit both the pool and the job, if there are any."""
    for choice in reduce(both, [tie.choices for tie in role.shape.ties], role.shape.node_choices):
        labels = dict(node.labels)
        for key in (*group.label_choices, *group.untold_labels):
            rules = [*group.label_choices.get(key, ()), *(rule for rule in choice if rule.key == key)]
            if (rules or key in group.label_choices) and (value := _value_that_meets(rules, key)) is not None:
                labels[key] = value
        own_rules = [rule for rules in group.label_choices.values() for rule in rules]
        if all(rule.met_by(labels) for rule in (*choice, *own_rules)):
            return replace(node, labels=labels)
    return None


def _value_that_meets(rules: Sequence[Requirement], key: str) -> str | None:
    named = [value for rule in rules for value in rule.values]
    next_to_bounds = [str(int(value) + step) for value in named if value.isdecimal() for step in (1, -1)]
    return next((it for it in (*named, *next_to_bounds, "any") if all(rule.met_by({key: it}) for rule in rules)), None)


def _grown(snapshot: Snapshot, additions: Sequence[tuple[_Option, int]]) -> Snapshot:
    if not additions:
        return snapshot
    nodes = list(snapshot.all_nodes)
    for option, number in additions:
        nodes += _copies(option.node, option.group.name, range(len(nodes), len(nodes) + number))
    new = nodes[len(snapshot.all_nodes) :]
    plain_nodes = (*snapshot.plain_nodes, *(node for node in new if not node.pools))
    return replace(snapshot, nodes=(*snapshot.nodes, *(node for node in new if node.pools)), plain_nodes=plain_nodes)


def _copies(node: Node, group: str, numbers: range) -> Iterator[Node]:
    own_labels = [key for key, value in node.labels.items() if value == node.name]
    for number in numbers:
        name = f"{group} (new {number})"
        yield replace(node, name=name, labels={**node.labels, **dict.fromkeys(own_labels, name)})
