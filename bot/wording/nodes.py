"""A node's status, in the words that answers and notices share."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from bot.languages import tr, tr_n
from bot.model import Kind, Trouble
from bot.status.node_status import NodeStatus, ShownState
from bot.wording.amounts import gpus_by_kind
from bot.wording.document import Line
from bot.wording.statuses import state_name, troubles_text

_MOST_FAULT_LINES = 3


def shown_state_name(state: ShownState) -> str:
    """It completes "wrk-3 is …"."""
    # Translators: of a node that takes no new work.
    return tr("closed") if state == "closed" else state_name(state)


def out_sentence(nodes: Iterable[NodeStatus]) -> str:
    """Empty if none of their GPUs is out."""
    out: Counter[Kind] = Counter()
    for status in nodes:
        out.update(status.out)
    if not out:
        return ""
    return tr_n("{gpus} is out of service.", "{gpus} are out of service.", out.total(), gpus=gpus_by_kind(out))


def fault_sentence(node: str, faults: Sequence[Trouble]) -> str:
    return tr("{node} has a GPU fault: {reason}.", node=node, reason=troubles_text(faults))


def fault_lines(faulty: Sequence[tuple[str, Sequence[Trouble]]]) -> Iterator[Line]:
    """Each is a node's name, and its faults."""
    for node, faults in faulty[:_MOST_FAULT_LINES]:
        yield Line("⚠️ " + fault_sentence(node, faults))
    if more := len(faulty[_MOST_FAULT_LINES:]):
        # Translators: health is a command.
        yield Line(
            tr_n("{n} more node has a GPU fault: see health.", "{n} more nodes have GPU faults: see health.", more)
        )
