"""When the running jobs' time limits will have made room for a job, at the latest."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from bot.engine import copies
from bot.engine.filters.pools import PoolPicker
from bot.engine.placement.placing import Placement
from bot.engine.survey import Survey
from bot.engine.verdicts import Judgement, find_placement
from bot.model import Job, Member, Node, Offer, Snapshot
from bot.model.per_snapshot import once_per_snapshot

_MOST_MOMENTS_TRIED = 100  # each judges every node that is free by then


class Deadline(NamedTuple):
    at: float
    placement: Placement

    @property
    def is_contested(self) -> bool:
        """Jobs that already wait may take the room first."""
        return not self.placement.is_sure


def room_at_the_latest(snapshot: Snapshot, job: Job, judgement: Judgement) -> Deadline | None:
    """End the running jobs one by one, and ask the engine whenever that frees another node."""
    if judgement.verdict != "waits" or judgement.placement or not _by_end(snapshot):
        return None
    if job.wait and job.wait.cause != "resources":
        return None  # room that comes free goes to those ahead of it, or is not what it waits for
    free = {offer.node.name: offer.node for offer in judgement.survey.offers}
    tries_left = _MOST_MOMENTS_TRIED
    for moment, node in _nodes_as_they_come_free(snapshot, judgement.survey):
        free[node.name] = node
        if len(free) < job.members:
            continue
        then = copies.at_time(copies.with_nodes(snapshot, free.values()), moment)
        placement = find_placement(then, job)
        if placement and all(doubt.code in ("waiting_jobs", "planned") for doubt in placement.unjudged):
            return Deadline(moment, placement)
        tries_left -= 1
        if not tries_left:
            break
    return None


def _nodes_as_they_come_free(snapshot: Snapshot, survey: Survey) -> Iterator[tuple[float, Node]]:
    """Each time that a job's end leaves a busy node able to take a member: when, and that node as it is then."""
    picker = PoolPicker(survey.role.shape)
    refused = [(refusal.node, refusal.pool) for refusal in survey.refusals]
    busy = {node.name: (node, pool) for node, pool in (*survey.too_few_gpus, *refused) if node.is_open}
    ended: dict[str, list[Member]] = defaultdict(list)
    for moment, holder in _by_end(snapshot):
        if holder.node not in busy:
            continue
        node, pool = busy[holder.node]
        ended[node.name].append(holder)
        if pool.vacant + sum(it.gpus_from(pool) for it in ended[node.name]) < survey.role.shape.gpus:
            continue  # only a shortcut: the filter would refuse it
        later = copies.without_members(node, ended[node.name])
        if isinstance(survey.node_filter.check_pools(later, picker.pools_on(later)), Offer):
            yield moment, later


@once_per_snapshot
def _by_end(snapshot: Snapshot) -> list[tuple[float, Member]]:
    ending = [(holder.ends, holder) for holder in snapshot.members if holder.ends]
    return sorted(ending, key=lambda pair: pair[0])
