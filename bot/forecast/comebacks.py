"""The nodes that are out, and should come back. Only the likely timeline counts on them."""

from collections.abc import Mapping

from msgspec.structs import replace

from bot.forecast.running import Running
from bot.model import Node, Pool, Snapshot
from bot.model.nodes import OUT_OF_SERVICE
from bot.model.per_snapshot import nodes_by_name

Comebacks = Mapping[str, float]  # by node: when it is likely to be back


def comebacks_in(snapshot: Snapshot) -> Comebacks:
    comebacks = {}
    for name, back in snapshot.track_record.back.items():
        node = nodes_by_name(snapshot).get(name)
        if node and _keeps_gpus_out(node) and back.likely > snapshot.observed_at:
            comebacks[name] = back.likely
    return comebacks


def _keeps_gpus_out(node: Node) -> bool:
    """A reservation doesn't count: every timeline knows when that ends."""
    is_closed = node.state in OUT_OF_SERVICE
    return is_closed or any(pool.unhealthy or pool.withheld in node.faults for pool in node.pools)


def repaired(node: Node) -> Node:
    """Its jobs keep what they hold."""

    def whole_again(pool: Pool) -> Pool:
        return replace(pool, vacant=min(pool.capacity, pool.vacant + pool.unhealthy), unhealthy=0, withheld=None)

    pools = tuple(map(whole_again, node.pools))
    taints = tuple(taint for taint in node.taints if not taint.temporary)
    return replace(node, state="ready", reason=None, faults=(), refuses_all=False, pools=pools, taints=taints)


def is_lost_with_its_nodes(job: Running, comebacks: Comebacks) -> bool:
    """It holds their GPUs only until they are heard from again."""
    return all(member.status == "node down" and member.node in comebacks for member in job.members)
