"""The waiting jobs as a whole: why each waits, and what is striking about that."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Literal, NamedTuple

from msgspec.structs import replace

from bot.engine import demands_of
from bot.model import Job, Kind, Snapshot
from bot.model.jobs import JobKey
from bot.status.demand import is_fragmented
from bot.status.fleet import Fleet
from bot.status.job_status import Explanation, JobStatus, says_little

# Judging a job costs a few microseconds a node. Past this many, the rarer jobs keep the scheduler's reason.
_NODE_CHECKS_PER_LIST = 10_000


def explain(
    snapshot: Snapshot, jobs: Sequence[Job], status_of: Callable[[Job], JobStatus]
) -> list[tuple[Job, Explanation]]:
    """Each job with why it waits, in the same order. One job speaks for all that are alike."""
    by_request: dict[Hashable, list[Job]] = defaultdict(list)
    for job in jobs:
        by_request[request_of(job)].append(job)
    groups = sorted(by_request.values(), key=_worth_of_checking, reverse=True)
    affordable = max(1, _NODE_CHECKS_PER_LIST // max(1, len(snapshot.nodes)))
    # The job that has waited longest heads every list, and is the likeliest never to start.
    oldest = min((job.since or math.inf for job in jobs), default=None)
    with_the_oldest = next((it for it in groups if any(job.since == oldest for job in it)), None)

    explanations: dict[int, Explanation] = {}  # by the identity of each job, which is slow to hash
    for place, alike in enumerate(groups):
        example = alike[0]
        assert example.wait
        if place < affordable or alike is with_the_oldest or (example.placed and status_of(example).deadlock):
            explanation = status_of(example).explanation
        else:
            explanation = Explanation(example.wait.reason, is_checked=False)
        explanations |= dict.fromkeys(map(id, alike), explanation)
    return [(job, explanations[id(job)]) for job in jobs]


def request_of(job: Job) -> Hashable:
    """Waiting jobs that agree in this wait for the same reason."""
    if job.placed:  # the rest depend on where those are
        return job.key
    if job.is_past_every_quota:
        alike = replace(job, team=job.team if job.has_rules else None, user=None, traits=())
    else:
        alike = replace(job, traits=tuple(trait for trait in job.traits if trait[0] != "gang"))
    return demands_of(alike), job.spread, job.total_gpus, job.wait.reason if job.wait else None


def _worth_of_checking(alike: list[Job]) -> tuple[bool, int]:
    wait = alike[0].wait
    return wait is not None and says_little(wait), len(alike)


class QueueSummary(NamedTuple):
    jobs: int
    wanted: dict[Kind, int]
    free_gpus: int
    # The jobs that wait although GPUs are free, and why.
    surprise: Literal["quota", "fragmentation"] | None = None
    surprising_jobs: int = 0
    smallest_too_big: int = 0


def summarise_queue(waiting_parts: Mapping[JobKey, Sequence[Job]], fleet: Fleet) -> QueueSummary | None:
    if not waiting_parts:
        return None
    whole = [row for row in fleet.tally if row.kind == "whole"]
    free = sum(row.free for row in whole)
    roomiest = max((row.roomiest for row in whole), default=0)

    wanted: Counter[Kind] = Counter()
    jobs = on_quota = 0
    too_big = []
    for parts in waiting_parts.values():
        for part in parts:
            wanted[part.shape.kind] += part.gpus_at_once
        for job in parts if parts[0].is_array else parts[:1]:  # an array's tasks are each a job
            jobs += job.tasks
            if job.wait and job.wait.cause == "quota":
                on_quota += job.tasks
            is_too_big = job.shape.kind == "whole" and roomiest < job.shape.gpus <= free
            if is_too_big and is_fragmented(fleet.snapshot, job):
                too_big.append(job.shape.gpus)

    summary = QueueSummary(jobs, dict(wanted), free)
    if on_quota and free and on_quota >= len(too_big):
        return summary._replace(surprise="quota", surprising_jobs=on_quota)
    if too_big:
        return summary._replace(surprise="fragmentation", surprising_jobs=len(too_big), smallest_too_big=min(too_big))
    return summary
