"""A node's status, in the words that answers and notices share."""

from collections import Counter
from collections.abc import Iterable, Sequence

from bot.languages import tr, tr_n
from bot.model import Kind, Trouble
from bot.status import NodeStatus
from bot.wording.amounts import gpus_by_kind
from bot.wording.statuses import troubles_text


def out_sentence(nodes: Iterable[NodeStatus]) -> str:
    """Says how many of their GPUs are out of service, or nothing if none is."""
    out: Counter[Kind] = Counter()
    for status in nodes:
        out.update(status.out)
    if not out:
        return ""
    return tr_n("{gpus} is out of service.", "{gpus} are out of service.", out.total(), gpus=gpus_by_kind(out))


def fault_sentence(node: str, faults: Sequence[Trouble]) -> str:
    return tr("{node} has a GPU fault: {reason}.", node=node, reason=troubles_text(faults))
