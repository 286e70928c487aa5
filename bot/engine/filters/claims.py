"""Nodes that look free, but that Slurm may be saving for waiting jobs whose nodes it has not chosen yet."""

from collections import defaultdict
from functools import lru_cache
from typing import NamedTuple

from bot.model import Job, Pool, Snapshot
from bot.model.jobs import waits_for_hardware


class Claim(NamedTuple):
    jobs: int
    starts: float | None  # the first of them; None unless the scheduler has planned them all


class _Wanted(NamedTuple):
    partitions: tuple[str, ...]
    resource: str
    least_on_a_node: int


def claim_on(snapshot: Snapshot, partitions: tuple[str, ...], pool: Pool, gpus_on_node: int) -> Claim | None:
    """The claim of the waiting jobs that could use this pool, on a node of this size, through these partitions."""
    claims = [
        claim
        for wanted, claim in _claims(_Queue(snapshot.waiting)).items()
        if pool.answers_to(wanted.resource)
        and gpus_on_node >= wanted.least_on_a_node
        and not set(wanted.partitions).isdisjoint(partitions)
    ]
    return _together(claims) if claims else None


class _Queue:
    """Compared by identity, since the changed copies of a snapshot share its waiting jobs."""

    def __init__(self, jobs: tuple[Job, ...]) -> None:
        self.jobs = jobs

    def __hash__(self) -> int:
        return id(self.jobs)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Queue) and other.jobs is self.jobs


@lru_cache(maxsize=4)
def _claims(queue: _Queue) -> dict[_Wanted, Claim]:
    claims = defaultdict(list)
    for job in queue.jobs:
        if job.wait and job.partitions and waits_for_hardware(job) and not job.wait.is_planned:
            least = 1 if job.may_use_more_nodes else job.shape.gpus
            wanted = _Wanted(job.partitions, job.shape.resource or "", least)
            claims[wanted].append(Claim(job.tasks, job.wait.starts))
    return {wanted: _together(several) for wanted, several in claims.items()}


def _together(claims: list[Claim]) -> Claim:
    planned = [claim.starts for claim in claims if claim.starts]
    starts = min(planned) if len(planned) == len(claims) else None
    return Claim(sum(claim.jobs for claim in claims), starts)
