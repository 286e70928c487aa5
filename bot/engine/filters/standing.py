"""Where a job stands among those that wait. Slurm ranks a new one only once it is submitted, so this gives no yes."""

import math
from collections import defaultdict
from collections.abc import Mapping

from propcache import cached_property

from bot.model import Admission, Job, Snapshot
from bot.model.identities import identities_of
from bot.model.per_snapshot import once_per_snapshot
from bot.model.plans import Booking, competes


class Standing:
    def __init__(self, snapshot: Snapshot, job: Job) -> None:
        self._snapshot = snapshot
        self._job = job
        self._outranks: dict[tuple[str, str | None], bool] = {}  # by the rival's id, and the job's partition

    def may_outrank(self, booking: Booking, admission: Admission) -> bool:
        """Whether there is a sign that a new job would go before the one that has this booking."""
        key = booking.job_id, admission.partition_name
        if key not in self._outranks:
            rival = _in_line(self._snapshot).get(booking.job_id)
            tier = self._snapshot.planning.turn_of(self._job, admission.partition_name)[0]
            if self._job.wait or rival is None or booking.turn[0] < tier:
                return False
            self._outranks[key] = self._has_more_points(rival, admission) or self._one_like_it_passed(rival, admission)
        return self._outranks[key]

    @cached_property
    def is_beyond_backfill(self) -> bool:
        """Backfill may try only so many jobs of one user."""
        depth = self._snapshot.planning.depth_by_user
        return depth < math.inf and not self._job.wait and sum(job.tasks for job in self._of_its_user) >= depth

    def _has_more_points(self, rival: Job, admission: Admission) -> bool:
        """Their sizes are left out: what fits where the rival doesn't is seldom the larger."""
        snapshot, partition = self._snapshot, admission.partition_name or ""
        weights, traits = snapshot.planning.weights, self._traits(admission)
        rivals_partition = partition if partition in rival.partitions else rival.partitions[0]
        lead = weights.partitions.get(partition, 0) - weights.partitions.get(rivals_partition, 0)
        if "qos" in traits:
            lead += weights.qos.get(traits["qos"], 0) - weights.qos.get(rival.trait("qos"), 0)
        share = snapshot.fair_shares.get((traits.get("team", ""), self._job.user or ""))
        rivals_share = snapshot.fair_shares.get((rival.team or "", rival.user or ""))
        if share is not None and rivals_share is not None:
            lead += weights.fair_share * (share - rivals_share)
        waited = snapshot.observed_at - (rival.since or snapshot.observed_at)
        return lead > weights.age * min(1, max(0, waited) / weights.full_age)

    def _one_like_it_passed(self, rival: Job, admission: Admission) -> bool:
        """A job of the same user came later than the rival, and is ahead of it. That holds whatever the weights."""
        traits, turn_of = self._traits(admission), self._snapshot.planning.turn_of
        for other in self._of_its_user:
            is_alike = other.team == traits.get("team", other.team) and admission.partition_name in other.partitions
            has_its_qos = other.trait("qos") == traits.get("qos", other.trait("qos"))
            came_later = (other.since or 0) > (rival.since or 0)
            if is_alike and has_its_qos and came_later and turn_of(other, None) < turn_of(rival, None):
                return True
        return False

    def _traits(self, admission: Admission) -> Mapping[str, str]:
        return {**identities_of(self._snapshot, self._job)[0], **admission.choices}

    @cached_property
    def _of_its_user(self) -> list[Job]:
        return _by_user(self._snapshot).get(self._job.user, []) if self._job.user else []


@once_per_snapshot
def _in_line(snapshot: Snapshot) -> dict[str | None, Job]:
    return {job.id: job for job in (*snapshot.waiting, *snapshot.planning.jobs_without_gpus) if competes(job)}


@once_per_snapshot
def _by_user(snapshot: Snapshot) -> dict[str | None, list[Job]]:
    jobs = defaultdict(list)
    for job in _in_line(snapshot).values():
        jobs[job.user].append(job)
    return jobs
