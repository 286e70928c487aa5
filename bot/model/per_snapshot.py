"""Work something out once for each snapshot."""

import threading
from collections import Counter
from collections.abc import Callable
from functools import wraps
from typing import TypeVar

from bot.model import Node, PodRule, Snapshot
from bot.model.allowance import unstoppable
from bot.model.pace import not_counted

T = TypeVar("T")


def once_per_snapshot(work_out: Callable[[Snapshot], T]) -> Callable[[Snapshot], T]:
    """The snapshot keeps the result, which must not refer back to it: cycles are seldom collected."""
    name = f"{work_out.__module__}.{work_out.__name__}"
    one_at_a_time = threading.RLock()  # or all who ask about a new snapshot would each do the work

    @wraps(work_out)
    def cached(snapshot: Snapshot) -> T:
        results: dict[str, T] = snapshot.__dict__
        if name not in results:
            with one_at_a_time, unstoppable(), not_counted():
                if name not in results:
                    results[name] = work_out(snapshot)
        return results[name]

    return cached


@once_per_snapshot
def nodes_by_name(snapshot: Snapshot) -> dict[str, Node]:
    return {node.name: node for node in snapshot.nodes}


@once_per_snapshot
def hides_usage(snapshot: Snapshot) -> bool:
    """Whether there is any node on which we can't see what runs."""
    return any(pool.unjudged.code == "usage" for node in snapshot.nodes for pool in node.pools if pool.unjudged)


@once_per_snapshot
def repelling_rules(snapshot: Snapshot) -> dict[PodRule, Counter[str]]:
    """The anti-affinity of the pods that run, with the domains that they are in."""
    domains: dict[PodRule, Counter[str]] = {}
    for node in snapshot.all_nodes:
        for rule in node.repels:
            if rule.key in node.labels:
                domains.setdefault(rule, Counter())[node.labels[rule.key]] += 1
    return domains
