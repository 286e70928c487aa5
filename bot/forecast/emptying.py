"""When nodes would be empty, if nothing new started on them."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from bot.forecast.comebacks import comebacks_in
from bot.forecast.habits import Habits
from bot.forecast.rounds import runner_of
from bot.forecast.running import id_in_plan, is_overdue, running_jobs
from bot.model import Node, Snapshot


class Emptying(NamedTuple):
    """A time that we can't tell is infinite."""

    likely: float
    at_the_latest: float


def emptying_of(snapshot: Snapshot, nodes: Sequence[Node], habits: Habits | None) -> Emptying:
    likely_ends = _likely_ends(snapshot, nodes, habits) if habits and habits.knows_run_times else {}
    likely = at_the_latest = snapshot.observed_at
    for node in nodes:
        has_overdue_jobs = any(is_overdue(member, snapshot.observed_at) for member in node.members)
        if has_overdue_jobs or not snapshot.shows_jobs or _has_hidden_jobs(node):
            return Emptying(math.inf, math.inf)
        for member in node.members:
            likely_end = member.ends  # we know nothing of the habits of jobs without GPUs
            if member.gpus:
                end = likely_ends.get(id_in_plan(member, snapshot.observed_at), math.inf)
                likely_end = min(end, member.ends or end) if end < math.inf else None
            likely = max(likely, likely_end or math.inf)
            at_the_latest = max(at_the_latest, member.ends or math.inf)
    return Emptying(likely, at_the_latest)


def _likely_ends(snapshot: Snapshot, nodes: Sequence[Node], habits: Habits) -> dict[str, float]:
    """As on the likely timeline. The queue has no bearing on them, so it isn't played."""
    now, comebacks = snapshot.observed_at, comebacks_in(snapshot)
    there = {id_in_plan(holder, now) for node in nodes for holder in node.holders}
    jobs = [job for job in running_jobs(snapshot) if job.run.id in there]
    return {job.run.id: runner_of(job, now, habits.time_left, comebacks).ends for job in jobs}


def _has_hidden_jobs(node: Node) -> bool:
    if node.held_of("cpu") and not node.members:
        return True
    seen = sum(holder.gpus for holder in node.holders if node.pool(holder.resource).kind == "whole")
    has_only_cards = all(pool.kind == "whole" or not pool.held for pool in node.pools)
    held = sum(pool.held for pool in node.pools if pool.kind == "whole")
    return seen < held if has_only_cards else not node.holders
