"""Which GPUs people waited for, how long, and why."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple, get_args

from bot.model.job_runs import NOT_FOR_ROOM, JobRun
from bot.model.units import HOUR, MINUTE

Shortage = Literal["hardware", "quota", "fragmentation", "unknown"]

_AT_ONCE = 2 * MINUTE  # a scheduler takes about so long even with room to spare
_WORTH_ACTING_ON = 30 * MINUTE  # as the wait of the worst tenth
_FEWEST_JOBS = 5  # that waited, for a suggestion


class ModelDemand(NamedTuple):
    cluster: str
    model: str  # empty for the jobs that would have taken several
    jobs: int
    jobs_that_waited: int
    median_wait: float
    worst_tenth_wait: float
    hours_with_a_queue: float
    gpu_hours_waited: dict[Shortage, float]
    teams_on_quota: list[str]  # that waited most first

    @property
    def suggestion(self) -> Shortage | None:
        """What most of the waiting was for, if the waits were long and many enough to act on."""
        if self.worst_tenth_wait < _WORTH_ACTING_ON or self.jobs_that_waited < _FEWEST_JOBS:
            return None
        return max(self.gpu_hours_waited, key=self.gpu_hours_waited.__getitem__)

    @property
    def mean_gpus_short(self) -> int:
        """While there was a queue."""
        return math.ceil(self.gpu_hours_waited["hardware"] / self.hours_with_a_queue) if self.hours_with_a_queue else 0


class _Wait(NamedTuple):
    run: JobRun
    start: float
    end: float

    @property
    def seconds(self) -> float:
        return self.end - self.start


def demand_of(cluster: str, runs: Iterable[JobRun], start: float, now: float) -> list[ModelDemand]:
    """A job that still waits, or that left the queue, counts with its wait until then."""
    by_model = defaultdict(list)
    for run in runs:
        end = run.started or run.ended or now
        was_only_held = run.started is None and run.cause in NOT_FOR_ROOM
        if end >= start and run.queued <= now and not was_only_held:
            began = end if run.cause in NOT_FOR_ROOM else min(run.queued, end)
            by_model[run.model].append(_Wait(run, began, end))
    return [_of_model(cluster, model, waits, start) for model, waits in by_model.items()]


def _of_model(cluster: str, model: str, waits: Sequence[_Wait], start: float) -> ModelDemand:
    lengths = sorted(wait.seconds for wait in waits)
    in_period = [wait._replace(start=max(wait.start, start)) for wait in waits if wait.seconds > _AT_ONCE]
    by_shortage: dict[Shortage, float] = dict.fromkeys(get_args(Shortage), 0)
    on_quota: dict[str, float] = defaultdict(float)
    for wait in in_period:
        shortage, gpu_hours = _shortage_of(wait.run), wait.run.gpus * wait.seconds / HOUR
        by_shortage[shortage] += gpu_hours
        if shortage == "quota":
            on_quota[wait.run.team] += gpu_hours
    return ModelDemand(
        cluster=cluster,
        model=model,
        jobs=len(waits),
        jobs_that_waited=len(in_period),
        median_wait=statistics.median(lengths),
        worst_tenth_wait=lengths[min(len(lengths) - 1, int(0.9 * len(lengths)))],
        hours_with_a_queue=_covered(in_period) / HOUR,
        gpu_hours_waited=by_shortage,
        teams_on_quota=sorted(on_quota, key=lambda team: -on_quota[team]),
    )


def _shortage_of(run: JobRun) -> Shortage:
    if run.cause == "quota":
        return "quota"
    if run.cause in ("resources", "priority"):
        return "fragmentation" if run.is_fragmented else "hardware"
    return "unknown"


def _covered(waits: Iterable[_Wait]) -> float:
    """The seconds in which any of them waited."""
    total, reached = 0.0, -math.inf
    for wait in sorted(waits, key=lambda wait: wait.start):
        total += max(0, wait.end - max(wait.start, reached))
        reached = max(reached, wait.end)
    return total
