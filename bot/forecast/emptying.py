"""When nodes would be empty, if nothing new started on them."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from bot.forecast.outlook import Outlook
from bot.forecast.running import is_overdue
from bot.model import Node, Snapshot


class Emptying(NamedTuple):
    """A time that we can't tell is infinite."""

    likely: float
    at_the_latest: float


def emptying_of(snapshot: Snapshot, nodes: Iterable[Node], outlook: Outlook | None) -> Emptying:
    likely = at_the_latest = snapshot.observed_at
    for node in nodes:
        has_overdue_jobs = any(is_overdue(member, snapshot.observed_at) for member in node.members)
        if has_overdue_jobs or not snapshot.shows_jobs or _has_hidden_jobs(node):
            return Emptying(math.inf, math.inf)
        for member in node.members:
            likely_end = member.ends  # we know nothing of the habits of jobs without GPUs
            if member.gpus:
                likely_end = outlook.likely_end(member) if outlook else None
            likely = max(likely, likely_end or math.inf)
            at_the_latest = max(at_the_latest, member.ends or math.inf)
    return Emptying(likely, at_the_latest)


def _has_hidden_jobs(node: Node) -> bool:
    if node.held_of("cpu") and not node.members:
        return True
    seen = sum(holder.gpus for holder in node.holders if node.pool(holder.resource).kind == "whole")
    has_only_cards = all(pool.kind == "whole" or not pool.held for pool in node.pools)
    held = sum(pool.held for pool in node.pools if pool.kind == "whole")
    return seen < held if has_only_cards else not node.holders
