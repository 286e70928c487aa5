"""Work something out once for each snapshot."""

import threading
from collections import Counter
from collections.abc import Callable
from functools import wraps
from typing import TypeVar
from weakref import WeakKeyDictionary

from bot.model import Node, PodRule, Snapshot
from bot.model.allowance import unstoppable

T = TypeVar("T")


def once_per_snapshot(work_out: Callable[[Snapshot], T]) -> Callable[[Snapshot], T]:
    """The result goes when its snapshot does, so it must not refer to that snapshot."""
    results: WeakKeyDictionary[Snapshot, T] = WeakKeyDictionary()
    one_at_a_time = threading.RLock()  # or all who ask about a new snapshot would each do the work

    @wraps(work_out)
    def cached(snapshot: Snapshot) -> T:
        if snapshot not in results:
            with one_at_a_time, unstoppable():
                if snapshot not in results:
                    results[snapshot] = work_out(snapshot)
        return results[snapshot]

    return cached


@once_per_snapshot
def nodes_by_name(snapshot: Snapshot) -> dict[str, Node]:
    return {node.name: node for node in snapshot.nodes}


@once_per_snapshot
def repelling_rules(snapshot: Snapshot) -> dict[PodRule, Counter[str]]:
    """The anti-affinity of the pods that run, with the domains that they are in."""
    domains: dict[PodRule, Counter[str]] = {}
    for node in snapshot.all_nodes:
        for rule in node.repels:
            if rule.key in node.labels:
                domains.setdefault(rule, Counter())[node.labels[rule.key]] += 1
    return domains
