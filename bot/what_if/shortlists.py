"""Where one pod after another would preempt. Victims are chosen only on the nodes that could be the best."""

import math
from collections.abc import Iterable
from heapq import heappop, heappush
from typing import NamedTuple

from msgspec.structs import replace

from bot.engine import Harm, VictimChooser, harm_of_one_victim, judge
from bot.model import Job, Node, Pool, Snapshot
from bot.model.per_snapshot import once_per_snapshot

_WEIGHED_AT_A_TIME = 16


class _Entry(NamedTuple):
    harm: Harm
    is_weighed: bool  # or else the harm is the least that it could be
    place: int  # in the cluster's order
    version: int  # of that node


class _AtLeast(NamedTuple):
    """What preempting on a node costs at best: its lowest and youngest holder, alone."""

    vacant: float  # a pod that needs no more GPUs than this may cost nothing
    priority: float
    harm: Harm


class Shortlist:
    """For pods alike that mind no others, so that what preempting on a node costs depends on that node alone."""

    def __init__(self, snapshot: Snapshot, job: Job) -> None:
        self._snapshot = snapshot
        self._job = job
        self._nodes = list(snapshot.all_nodes)
        self._places = {node.name: place for place, node in enumerate(self._nodes)}
        self._versions = [0] * len(self._nodes)
        self._heap: list[_Entry] = []
        for place, least in enumerate(_at_least_on_each(snapshot)):
            self._note(place, least)

    def update(self, changed: Iterable[Node]) -> None:
        for node in changed:
            place = self._places[node.name]
            self._nodes[place] = node
            self._versions[place] += 1
            self._note(place, _at_least(node))

    def narrow(self) -> Snapshot:
        """The cluster with only those nodes that the scheduler might choose."""
        tied: list[_Entry] = []
        while self._heap and not (tied and tied[0].harm < self._heap[0].harm):
            if not self._heap[0].is_weighed:
                self._weigh_the_next()
            elif self._is_current(entry := heappop(self._heap)):
                tied.append(entry)
        best: dict[tuple[Pool, ...], Node] = {}  # a tie goes by the free GPUs, and then to the first node
        for entry in tied:
            heappush(self._heap, entry)
            node = self._nodes[entry.place]
            best.setdefault(node.pools, node)
        return self._only(best.values())

    def _weigh_the_next(self) -> None:
        nodes: list[Node] = []
        while self._heap and not self._heap[0].is_weighed and len(nodes) < _WEIGHED_AT_A_TIME:
            entry = heappop(self._heap)
            node = self._nodes[entry.place]
            if self._is_current(entry) and self._job.shape.selects(node):
                nodes.append(node)
        if not nodes:
            return
        part = self._only(nodes)
        for name, harm in VictimChooser(part, judge(part, self._job).survey).harms().items():
            place = self._places[name]
            heappush(self._heap, _Entry(harm, True, place, self._versions[place]))

    def _note(self, place: int, least: _AtLeast) -> None:
        shape = self._job.shape
        if shape.share or shape.gpus <= least.vacant:
            heappush(self._heap, _Entry((), False, place, self._versions[place]))
        elif least.priority < self._job.priority:  # GPUs are short, so one holder at least must go
            heappush(self._heap, _Entry(least.harm, False, place, self._versions[place]))

    def _is_current(self, entry: _Entry) -> bool:
        return entry.version == self._versions[entry.place]

    def _only(self, nodes: Iterable[Node]) -> Snapshot:
        return replace(self._snapshot, nodes=tuple(nodes), plain_nodes=())


def _at_least(node: Node) -> _AtLeast:
    is_divided = any(pool.cards for pool in node.pools)
    vacant = math.inf if is_divided else sum(pool.vacant for pool in node.pools)
    holders = [*node.holders, *(it for it in node.members if it.gpus)]  # those that landed are only members
    priority, youth = min(((it.priority, -(it.since or 0)) for it in holders), default=(math.inf, 0))
    return _AtLeast(vacant, priority, harm_of_one_victim(priority, since=-youth))


@once_per_snapshot
def _at_least_on_each(snapshot: Snapshot) -> list[_AtLeast]:
    return [_at_least(node) for node in snapshot.all_nodes]
