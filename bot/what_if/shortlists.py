"""Where one pod after another would preempt. A node's victims are chosen again only once that node has changed."""

from msgspec.structs import replace

from bot.engine import Harm, VictimChooser, judge
from bot.model import Job, Node, Pool, Snapshot


class Shortlist:
    """For pods alike that mind no others, so that what preempting on a node costs depends on that node alone."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._seen: dict[str, Node] = {}
        self._harms: dict[str, Harm] = {}

    def narrow(self, snapshot: Snapshot) -> Snapshot:
        """The cluster with only those nodes that the scheduler might choose."""
        self._weigh_changed_nodes(snapshot)
        least = min(self._harms.values(), default=())
        best: dict[tuple[Pool, ...], Node] = {}  # a tie goes by the free GPUs, and then to the first node
        for node in snapshot.all_nodes:
            if self._harms.get(node.name) == least:
                best.setdefault(node.pools, node)
        return replace(snapshot, nodes=tuple(best.values()), plain_nodes=())

    def _weigh_changed_nodes(self, snapshot: Snapshot) -> None:
        changed = [node for node in snapshot.all_nodes if self._seen.get(node.name) is not node]
        for node in changed:
            self._seen[node.name] = node
            self._harms.pop(node.name, None)
        part = replace(snapshot, nodes=tuple(changed), plain_nodes=())
        self._harms |= VictimChooser(part, judge(part, self._job).survey).harms()
