"""How a scheduler plans ahead, and the nodes that it keeps for waiting jobs."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING

from msgspec import Struct

if TYPE_CHECKING:
    from bot.model.jobs import Job

Turn = tuple[float, ...]
"""A job's place in line. The lower goes first."""


class Booking(Struct, frozen=True, gc=False, cache_hash=True):
    """A whole node, kept for a waiting job. A job that is behind that one may use it only if it ends first."""

    at: float  # 0 if the scheduler doesn't say when
    is_sure: bool = True  # or else the waiting job may get another node instead
    job_id: str = ""
    turn: Turn = ()  # by default, ahead of all


class Weights(Struct, frozen=True):
    """What adds to a job's rank. With none of them, the first to come is the first in line."""

    fair_share: float = 0  # for a factor of 1
    age: float = 0  # once it has waited for `full_age` seconds
    full_age: float = math.inf
    qos: Mapping[str, float] = {}
    partitions: Mapping[str, float] = {}


class Planning(Struct, frozen=True):
    window: float = math.inf  # nothing is kept for a job that would start later than so many seconds from now
    depth: float = math.inf  # how many waiting jobs it tries to start out of turn
    depth_by_partition: float = math.inf  # and how many of one partition
    depth_by_user: float = math.inf
    leeway: float = 90  # seconds: it books from the full minute, and comes round to a new job only every half minute
    weights: Weights = Weights()
    tiers: Mapping[str, int] = {}  # by partition: all the jobs of a higher one go first
    jobs_without_gpus: "tuple[Job, ...]" = ()  # that wait, and could take a node with GPUs

    def turn_of(self, job: "Job", partition: str | None) -> Turn:
        """A new job is at worst the last of its tier."""
        tier = self.tiers.get(partition or "", 1)
        return (-tier, -job.wait.rank, job.since or 0) if job.wait else (-tier, math.inf)


def competes(job: "Job") -> bool:
    """One that is held, depends on another, begins later or sits at a limit claims nothing."""
    assert job.wait
    if job.wait.cause == "quota":
        # Backfill counts only the GPUs that a job names, although one that has a node to itself gets them all.
        limit = job.wait.reason.limit
        return bool(job.wait.planned_on or (job.shape.exclusive == "job" and limit and limit.resource == "gpu"))
    return job.wait.cause in ("resources", "priority", "maintenance") or job.wait.reason.code == "not_looked_at"
