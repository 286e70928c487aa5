"""Nodes that look well to the scheduler, and kill every GPU pod that it gives them."""

from collections import defaultdict
from collections.abc import Iterable

from msgspec.structs import replace

from bot.model import Job, Node, Trouble
from bot.model.endings import Ending
from bot.model.units import HOUR

# Failed pods stay for weeks, and once people avoid a node, nothing else would show that it has been mended.
_RECENT = 6 * HOUR
_ENOUGH = 3  # one or two may only have raced a restart of the device plugin


def by_node(ended: Iterable[Job]) -> dict[str, list[Job]]:
    """The ended pods of each node whose devices have refused any."""
    pods = defaultdict(list)
    for job in ended:
        if job.ending:
            pods[job.ending.nodes].append(job)
    return {node: jobs for node, jobs in pods.items() if any(_by_its_devices(job.ending) for job in jobs)}


def as_its_pods_show(node: Node, ended: list[Job], ready_since: float | None, now: float) -> Node:
    """A kubelet that restarts refuses the pods that it had, so only pods made since then count."""
    refusals = [(job.since or now, job.ending) for job in ended if job.ending and _by_its_devices(job.ending)]
    if any(ending.is_about_shares for _, ending in refusals):
        node = _giving_one_share_each(node)

    started = [holder.since for holder in node.holders if holder.status != "not started"]
    started += [job.since for job in ended if job.ending and job.ending.how != "REFUSED"]
    last_known_good = max(filter(None, [now - _RECENT, ready_since, *started]))
    recent = [(made, ending) for made, ending in refusals if made > last_known_good and not ending.is_about_shares]
    if len(recent) < _ENOUGH or node.state == "down":
        return node
    _, latest = max(recent, key=lambda refusal: refusal[0])
    fault = Trouble("refuses_pods", latest.message or latest.reason, count=len(recent))
    pools = tuple(replace(pool.closed(), withheld=fault) for pool in node.pools)
    return replace(node, pools=pools, faults=(*node.faults, fault))


def _by_its_devices(ending: Ending | None) -> bool:
    return ending is not None and ending.is_refused_by_devices


def _giving_one_share_each(node: Node) -> Node:
    pools = [replace(pool, gives_several=False) if pool.gives_several is None else pool for pool in node.pools]
    return replace(node, pools=tuple(pools))
