"""A node's status, in the words that answers and notices share."""

from collections import Counter
from collections.abc import Iterable, Sequence

from bot.languages import tr, tr_n
from bot.model import Kind, Node, Snapshot, Trouble
from bot.model.track_record import Shaky
from bot.model.units import MINUTE, WEEK
from bot.status import NodeStatus
from bot.wording.amounts import age, cpus, gpus_by_kind, listing, size
from bot.wording.statuses import troubles_text


def out_sentence(nodes: Iterable[NodeStatus]) -> str:
    """Says how many of their GPUs are out of service, or nothing if none is."""
    out: Counter[Kind] = Counter()
    for status in nodes:
        out.update(status.out)
    if not out:
        return ""
    return tr_n("{gpus} is out of service.", "{gpus} are out of service.", out.total(), gpus=gpus_by_kind(out))


def why_unusable(snapshot: Snapshot, node: Node) -> str:
    """Why no job can have its stranded GPUs."""
    if snapshot.profile.has_partitions and all(snapshot.partition(name).closed for name in node.partitions):
        return tr("the node is in no open partition")
    left = [cpus(node.free_of("cpu"))]
    if "memory" in node.allocatable:
        left.append(size(node.free_of("memory")))
    if node.spare.get("pods", 1) < 1:
        left.append(tr("no pod slots"))
    # Translators: {amounts} are of CPUs and memory.
    return tr("too little else is left on the node: {amounts}", amounts=listing(left))


def shaky_text(name: str, shaky: Shaky, now: float) -> str:
    """Why it is called shaky: a clause, without its full stop."""
    if shaky.faults == 1:
        if now - shaky.last < MINUTE:
            return tr("{node} had a fault just now", node=name)
        return tr("{node} had a fault {duration} ago", node=name, duration=age(shaky.last, now))
    if now - shaky.first > WEEK:
        period = age(shaky.first, now)
        return tr("{node} failed {number} times in {period}", node=name, number=shaky.faults, period=period)
    if shaky.faults == 2:
        return tr("{node} failed twice this week", node=name)
    return tr("{node} failed {number} times this week", node=name, number=shaky.faults)


def fault_sentence(node: str, faults: Sequence[Trouble]) -> str:
    return tr("{node} has a GPU fault: {reason}.", node=node, reason=troubles_text(faults))
