"""When the running jobs' time limits will have made room for a job, at the latest."""

from collections import Counter, defaultdict
from typing import NamedTuple

from bot.model import Holder, Job, Node, Offer, Snapshot
from bot.scheduling import what_if
from bot.scheduling.engine import Judgement, find_placement
from bot.scheduling.per_snapshot import once_per_snapshot
from bot.scheduling.placement import Placement
from bot.scheduling.pools import PoolPicker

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
    survey = judgement.survey
    picker = PoolPicker(job.shape)
    refused = [(refusal.node, refusal.pool) for refusal in survey.refusals]
    busy = {node.name: (node, pool) for node, pool in (*survey.short, *refused) if node.is_open}
    free: dict[str, Node] = {offer.node.name: offer.node for offer in survey.offers}
    ended: dict[str, list[Holder]] = defaultdict(list)
    gpus_freed: Counter[str] = Counter()
    tries_left = _MOST_MOMENTS_TRIED

    for moment, holder in _by_end(snapshot):
        if holder.node not in busy:
            continue
        node, pool = busy[holder.node]
        ended[node.name].append(holder)
        gpus_freed[node.name] += holder.gpus
        if pool.vacant + gpus_freed[node.name] < job.shape.gpus:
            continue  # only a shortcut: the filter would refuse it

        later = what_if.after_holders_end(node, ended[node.name])
        if not isinstance(survey.node_filter.check(later, picker.pool_on(later) or pool), Offer):
            continue
        free[node.name] = later
        if len(free) < job.members:
            continue

        placement = find_placement(what_if.at_time(what_if.with_nodes(snapshot, free.values()), moment), job)
        if placement and all(doubt.code == "waiting_jobs" for doubt in placement.unjudged):
            return Deadline(moment, placement)
        tries_left -= 1
        if not tries_left:
            break
    return None


@once_per_snapshot
def _by_end(snapshot: Snapshot) -> list[tuple[float, Holder]]:
    ending = [(holder.ends, holder) for holder in snapshot.holders if holder.ends]
    return sorted(ending, key=lambda pair: pair[0])
