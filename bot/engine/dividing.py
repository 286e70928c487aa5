"""A job that states totals starts if any division of them among nodes does. This finds one, on the fewest nodes."""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

from msgspec.structs import replace

from bot.engine.filters.node_filter import NodeFilter
from bot.model import Job, Node, Offer, Refusal, Requirement, Snapshot
from bot.model.division import Division, Total


class _Room(NamedTuple):
    """The most that a node would take of the job."""

    node: Node
    tasks: int
    gpus: int
    is_sure: bool


def divisions(snapshot: Snapshot, job: Job) -> Iterator[Job]:
    """The job as roles that are tied to their nodes, for each partition and domain that has room for it."""
    division = job.division
    if division is None or job.stopped_by or not job.one_per_node or len(job.roles) > 1:
        return
    # Only limits for each node bear on a node's room. The others judge the divided job.
    by_node = replace(snapshot, quotas=tuple(quota for quota in snapshot.quotas if quota.per == "node"))
    level = snapshot.label_for(job.roles[0].same or "")
    for partition in job.partitions or sorted({name for node in snapshot.nodes for name in node.partitions}):
        in_partition = replace(job, partitions=(partition,))
        by_domain = defaultdict(list)
        for room in _rooms(by_node, in_partition, division):
            by_domain[room.node.labels.get(level)].append(room)
        for rooms in by_domain.values():
            sure = [room for room in rooms if room.is_sure]
            if chosen := _enough(sure, division) or _enough(rooms, division):
                yield _divided(in_partition, division, chosen)


def on_enough_nodes(snapshot: Snapshot, job: Job) -> Job:
    """Evenly on as many of the largest nodes as it takes. That is the division by which a no is explained."""
    division = job.division
    if division is None or len(job.roles) > 1:
        return job
    node_filter = NodeFilter(snapshot, job, job.roles[0])
    allowed = [node for node in snapshot.nodes if node_filter.job_allows(node) and node_filter.pools_on(node)]
    sizes = {(max(pool.capacity for pool in node_filter.pools_on(it)), it.allocatable["cpu"]) for it in allowed}

    def is_enough(nodes: int) -> bool:
        shape = job.shape.with_part(division.rates, *division.evenly(nodes))
        return any(shape.gpus <= gpus and shape.amounts["cpu"] <= cpu for gpus, cpu in sizes)

    counts = range(division.least_nodes, division.most_nodes + 1)
    index = bisect_left(counts, True, key=is_enough)
    nodes = counts[index] if index < len(counts) else counts[0]
    return evenly_on(nodes, job, division)


def evenly_on(nodes: int, job: Job, division: Division) -> Job:
    return _laid_out(job, division, nodes, *division.evenly(nodes))


def at_its_finest(job: Job, nodes: int) -> Job:
    """With the least that any of its nodes could get, which shows every node that could be one of them."""
    division = job.division
    return _laid_out(job, division, nodes, division.tasks.least_each, division.gpus.least_each) if division else job


def _laid_out(job: Job, division: Division, nodes: int, tasks: int, gpus: int) -> Job:
    role = replace(job.roles[0], shape=job.shape.with_part(division.rates, tasks, gpus), members=nodes)
    return replace(job, roles=(role,), total_gpus=job.total_gpus if division.moves_gpus else None)


def _rooms(snapshot: Snapshot, job: Job, division: Division) -> Iterator[_Room]:
    most_on_nodes_alike: dict[object, tuple[int, int]] = {}

    @cache
    def filter_for(tasks: int, gpus: int) -> NodeFilter:
        part = _laid_out(job, division, division.least_nodes, tasks, gpus)
        return NodeFilter(snapshot, part, part.roles[0])

    def offer_for(node: Node, tasks: int, gpus: int) -> Offer | None:
        node_filter = filter_for(tasks, gpus)
        pools = node_filter.pools_on(node)
        outcome = node_filter.check_pools(node, pools) if pools else None
        return outcome.offer_if_lifted if isinstance(outcome, Refusal) else outcome

    def room_on(node: Node, least: Offer) -> _Room:
        key = node.pools, node.allocatable, node.spare, node.threads
        if key not in most_on_nodes_alike:
            tasks = _most(division.tasks, lambda tasks: offer_for(node, tasks, division.gpus.least_each))
            most_on_nodes_alike[key] = tasks, _most(division.gpus, lambda gpus: offer_for(node, tasks, gpus))
        return _Room(node, *most_on_nodes_alike[key], is_sure=not least.unjudged)

    for node in snapshot.nodes:
        if not node.has_vacancies or job.partitions[0] not in node.partitions:
            continue
        if least := offer_for(node, division.tasks.least_each, division.gpus.least_each):
            yield room_on(node, least)


def _most(total: Total, offer_for: Callable[[int], Offer | None]) -> int:
    more = range(total.least_each + 1, total.most_each + 1)
    return total.least_each + bisect_left(more, True, key=lambda amount: offer_for(amount) is None)


def _enough(rooms: Sequence[_Room], division: Division) -> list[_Room]:
    """The roomiest nodes, until they hold it all. Empty if that takes more than it may have."""
    tasks, gpus = division.tasks.in_all, division.gpus.in_all

    def shares_held(room: _Room) -> list[float]:
        return sorted([room.tasks / tasks if tasks else math.inf, room.gpus / gpus if gpus else math.inf])

    roomiest = sorted(rooms, key=shares_held, reverse=True)[: division.most_nodes]
    tasks_held = gpus_held = 0
    for count, room in enumerate(roomiest, 1):
        tasks_held, gpus_held = tasks_held + room.tasks, gpus_held + room.gpus
        if count >= division.least_nodes and tasks_held >= tasks and gpus_held >= gpus:
            return roomiest[:count]
    return []


def _divided(job: Job, division: Division, rooms: Sequence[_Room]) -> Job:
    tasks = _dealt(division.tasks, [room.tasks for room in rooms])
    gpus = _dealt(division.gpus, [room.gpus for room in rooms])
    names_by_shape = defaultdict(list)
    for room, its_tasks, its_gpus in zip(rooms, tasks, gpus, strict=True):
        names_by_shape[job.shape.with_part(division.rates, its_tasks, its_gpus)].append(room.node.name)
    roles = [
        replace(job.roles[0], shape=shape.narrowed(Requirement("node", "In", tuple(names))), members=len(names))
        for shape, names in names_by_shape.items()
    ]
    return replace(job, roles=tuple(roles), total_gpus=None, division=None)


def _dealt(total: Total, rooms: Sequence[int]) -> list[int]:
    """Each node gets the least, and the first get as much of the rest as they hold."""
    left = max(0, total.in_all - len(rooms) * total.least_each)
    amounts = []
    for room in rooms:
        more = min(left, room - total.least_each)
        amounts.append(total.least_each + more)
        left -= more
    return amounts
