"""The room that the queue leaves unused. A new job is last in line, so it may take only that."""

import math
import threading
from bisect import bisect_left
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from bot.engine import Placement, tasks_at_once
from bot.forecast.free_times import Backlog, FreeTimes, Slot
from bot.forecast.habits import HORIZON
from bot.forecast.room import Opening, Vacancy, cluster_in, placement_in
from bot.forecast.waves import Places
from bot.model import Job, Snapshot

_MOST_OPENINGS_TRIED = 16  # besides those that narrow the first that works down


class Start(Struct, frozen=True, gc=False):
    at: float
    nodes: tuple[str, ...] = ()
    placement: Placement | None = None  # for a new job, like the next
    line: str = ""


class Leftovers:
    def __init__(
        self,
        cluster: Snapshot,
        openings: Sequence[Opening],
        free_times: FreeTimes,
        backlog: Backlog | None = None,
        at_the_end: Sequence[Vacancy] = (),
    ) -> None:
        """A queue that was too long to play to its end leaves a `backlog`. Any other leaves room `at_the_end`."""
        self._cluster = cluster
        self._openings = openings  # one for each round
        self._free_times = free_times
        self._backlog = backlog
        self._at_the_end = at_the_end
        self._asking = threading.Lock()  # `FreeTimes` tidies itself as it answers

    def start_of(self, job: Job, only_placed: bool = False, not_before: float = 0) -> Start | None:
        """With `only_placed`, it gives up rather than go by a count of GPUs, which yields no `placement`."""
        start = self._first_placed(job, [it for it in self._openings if it.at >= not_before])
        if start or only_placed or not_before:
            return start
        # An opening keeps too few nodes for a large job, and there are none beyond the part that was played.
        slot = self._first_slot(job)
        if slot is None or slot.at > self._openings[0].at + HORIZON:
            return None
        if self._backlog:
            return Start(slot.at, slot.nodes, line=slot.line)
        # Its GPUs are free from then on, so ask the engine about all the rest.
        later = [it._replace(vacancies=self._at_the_end) for it in self._openings if it.at >= slot.at]
        start = self._first_placed(job, later)
        if start is None:
            return None
        needs_only_gpus = start.at == later[0].at
        return Start(slot.at if needs_only_gpus else start.at, slot.nodes, line=slot.line)

    def places_for(self, job: Job) -> list[Places]:
        """How many of a sweep's tasks could run at once, over time. Room that the queue takes later doesn't count."""
        *earlier, last = self._openings
        stride = max(1, math.ceil(len(earlier) / _MOST_OPENINGS_TRIED))
        openings = [*earlier[::stride], last._replace(vacancies=self._at_the_end or last.vacancies)]
        places: list[Places] = []
        for opening in reversed(openings):
            then = cluster_in(self._cluster, opening, job)
            tasks = tasks_at_once(then, job, with_doubts=True).tasks if then else 0
            if not tasks:
                break
            places.append(Places(opening.at, min(tasks, places[-1].tasks) if places else tasks))
        return places[::-1]

    def _first_slot(self, job: Job) -> Slot | None:
        limit = job.seconds or 0
        with self._asking:
            slot = self._free_times.first_slot(job, self._openings[0].at, limit)
            if slot is None or self._backlog is None:
                return slot
            _, resource = next(iter(slot.gpus))  # which typed words leave open, and quotas go by
            not_before = self._backlog.not_before(job.with_shape(replace(job.shape, resource=resource)))
            return self._free_times.first_slot(job, not_before, limit)

    def _first_placed(self, job: Job, openings: Sequence[Opening]) -> Start | None:
        """Room comes and goes, so it strides to an opening that works, and only then halves its way back."""
        starts: list[Start] = []

        def works(index: int) -> bool:
            opening = openings[index]
            placement = placement_in(self._cluster, opening, job)
            if placement:
                line = placement.offers[0].admission.partition_name or ""
                starts.append(Start(opening.at, tuple(placement.nodes), placement, line))
            return placement is not None

        if not openings:
            return None
        stride = max(1, len(openings) // _MOST_OPENINGS_TRIED)
        last = len(openings) - 1
        for index in (*range(0, last, stride), last):
            if works(index):
                stridden_over = range(max(0, index - stride + 1), index)
                bisect_left(stridden_over, True, key=works)
                return starts[-1]  # each that works is earlier than the one before
        return None
