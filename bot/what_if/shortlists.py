"""Where one pod after another would preempt. Victims are chosen only on the nodes that could be the best."""

from collections.abc import Callable, Iterable
from functools import cache
from heapq import heappop, heappush
from typing import NamedTuple

from msgspec.structs import replace

from bot.engine import NO_HARM, Harm, VictimChooser, judge, least_harm_on, least_harms
from bot.model import Job, Node, Pool, Snapshot
from bot.model.per_snapshot import once_per_snapshot
from bot.what_if.remedies import with_vacancies

_WEIGHED_AT_A_TIME = 16
_MOST_TIED = 100  # of thousands whose jobs began together. The scheduler, too, looks at only some


class _Entry(NamedTuple):
    harm: Harm
    place: int  # in the cluster's order
    is_weighed: bool  # or else the harm is the least that it could be
    version: int  # of that node


class Shortlist:
    """For pods alike that mind no others, so that what preempting on a node costs depends on that node alone."""

    def __init__(self, snapshot: Snapshot, job: Job) -> None:
        self._snapshot = snapshot
        self._job = job
        self._shape = job.shape
        self._nodes = list(snapshot.all_nodes)
        self._places = _places(snapshot)
        self._versions = [0] * len(self._nodes)
        may_have_enough = with_vacancies(snapshot).nodes if job.gpus and not job.shape.share else snapshot.all_nodes
        with_enough = sorted(self._places[node.name] for node in may_have_enough if self._has_enough_gpus(node))
        harmless = [_Entry(NO_HARM, place, False, 0) for place in with_enough]
        self._heap = harmless + _with_a_holder_below(snapshot)(job.priority)  # in order, which makes it a heap

    def update(self, changed: Iterable[Node]) -> None:
        for node in changed:
            place = self._places[node.name]
            self._nodes[place] = node
            self._versions[place] += 1
            if self._has_enough_gpus(node):
                heappush(self._heap, _Entry(NO_HARM, place, False, self._versions[place]))
            elif (least := least_harm_on(node)).priority < self._job.priority:
                heappush(self._heap, _Entry(least.harm, place, False, self._versions[place]))

    def narrow(self) -> Snapshot:
        """The cluster with only those nodes that the scheduler might choose."""
        tied: dict[int, _Entry] = {}  # by place, since a node may stand in the heap twice
        least = NO_HARM
        while self._heap and len(tied) < _MOST_TIED:
            if tied and least < self._heap[0].harm:
                break
            if not self._heap[0].is_weighed:
                self._weigh_the_next()
            elif self._is_current(entry := heappop(self._heap)):
                tied[entry.place] = entry
                least = entry.harm
        best: dict[tuple[Pool, ...], Node] = {}  # a tie goes by the free GPUs, and then to the first node
        for entry in tied.values():
            heappush(self._heap, entry)
            node = self._nodes[entry.place]
            best.setdefault(node.pools, node)
        return self._only(best.values())

    def _weigh_the_next(self) -> None:
        nodes: list[Node] = []
        while self._heap and not self._heap[0].is_weighed and len(nodes) < _WEIGHED_AT_A_TIME:
            entry = heappop(self._heap)
            node = self._nodes[entry.place]
            if self._is_current(entry) and self._shape.selects(node):
                nodes.append(node)
        if not nodes:
            return
        part = self._only(nodes)
        for name, harm in VictimChooser(part, judge(part, self._job).survey).harms().items():
            place = self._places[name]
            heappush(self._heap, _Entry(harm, place, True, self._versions[place]))

    def _has_enough_gpus(self, node: Node) -> bool:
        """Then room there may cost nothing. Otherwise one holder at least must go."""
        return self._shape.gpus <= node.most_for_one_member or self._shape.share is not None

    def _is_current(self, entry: _Entry) -> bool:
        return entry.version == self._versions[entry.place]

    def _only(self, nodes: Iterable[Node]) -> Snapshot:
        return replace(self._snapshot, nodes=tuple(nodes), plain_nodes=())


@once_per_snapshot
def _places(snapshot: Snapshot) -> dict[str, int]:
    return {node.name: place for place, node in enumerate(snapshot.all_nodes)}


@once_per_snapshot
def _with_a_holder_below(snapshot: Snapshot) -> Callable[[int], list[_Entry]]:
    """Gives the nodes with a holder of less than that priority, the least harmful first."""
    by_place = list(enumerate(least_harms(snapshot).values()))

    @cache
    def entries(priority: int) -> list[_Entry]:
        return sorted(_Entry(least.harm, place, False, 0) for place, least in by_place if least.priority < priority)

    return entries
