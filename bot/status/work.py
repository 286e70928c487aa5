"""How a cluster's jobs are. Answers, notices and metrics read a job's status here, and decide none of it."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache, cached_property, partial

from bot.engine.verdicts import never_fitting
from bot.model import Job, Member, Snapshot
from bot.model.grouping import Jobs
from bot.model.incidents import Demand
from bot.model.jobs import Ending, JobKey, Part, job_id_or_name, key_of
from bot.model.per_snapshot import nodes_by_name
from bot.model.reasons import Deadlock, OwnOldPod
from bot.status.activity import GpuReadings, Use, use_of
from bot.status.endings import as_it_ended
from bot.status.idleness import Finding, unused_on
from bot.status.job_status import Explanation, JobStatus, waits_with
from bot.status.members import devices_of
from bot.status.queue import explain, request_of
from bot.status.stalls import may_be_stalled
from bot.status.wanted import demand_by_model
from bot.what_if.deadlocks import deadlocks


class Work:
    """A snapshot may last a second, so nothing is worked out until it is asked for."""

    def __init__(self, snapshot: Snapshot, readings: GpuReadings) -> None:
        self.snapshot = snapshot
        self.jobs = Jobs(snapshot)
        self._readings = readings
        self._statuses: dict[JobKey, JobStatus] = {}
        # Not a method: statuses that referred to us would keep the snapshot until the next garbage collection.
        self._deadlocks = cache(partial(_deadlocks, snapshot, self.jobs))

    @property
    def waiting_jobs(self) -> dict[JobKey, Job]:
        return self.jobs.waiting

    def status_of(self, part: Part) -> JobStatus:
        """Of the whole job that it is, or is a part of."""
        key = key_of(part)
        if key not in self._statuses:
            job = self.jobs.get(key) or self._ended(part)
            self._statuses[key] = JobStatus(job, self._readings, self._deadlocks)
        return self._statuses[key]

    def status_of_part(self, part: Job) -> JobStatus:
        """Its job's, unless the scheduler holds it back for a reason of its own, as it may one task of an array."""
        status = self.status_of(part)
        if part.wait is None or waits_with(part, status.job):
            return status
        return JobStatus(part, self._readings, self._deadlocks)

    def queue(self, jobs: Iterable[Job]) -> list[tuple[Job, Explanation]]:
        """Why each of these waiting jobs waits. The fewer they are, the more of them are checked."""
        return explain(self.snapshot, list(jobs), self.status_of)

    def without_hardware(self) -> list[Job]:
        """The waiting jobs that no node could ever take, not even one that an autoscaler would add."""
        suspects = never_fitting(self.snapshot, self.waiting_jobs.values())
        examples = {request_of(job): job for job in suspects}
        return [job for job in suspects if self.status_of(examples[request_of(job)]).never]

    def stalled(self, holders: Iterable[Member]) -> Iterator[JobStatus]:
        """Of the jobs that these are in."""
        if not self._readings.exist:
            return
        keys = dict.fromkeys(map(key_of, may_be_stalled(holders, self._readings)))
        for key in keys:
            # Thousands may be suspect, and only those that are stalled are worth keeping.
            status = self._statuses.get(key) or JobStatus(self.jobs[key], self._readings, self._deadlocks)
            if status.stall:
                yield self._statuses.setdefault(key, status)

    def ailing(self, holders: Sequence[Member]) -> list[JobStatus]:
        """Of the jobs that these are in: those that look stalled, and then those where one of these is broken."""
        broken = [self.status_of(holder) for holder in holders if holder.is_broken]
        return list(dict.fromkeys([*self.stalled(holders), *broken]))

    def is_stalled(self, holder: Member) -> bool:
        return self._readings.exist and self.status_of(holder).is_stalled(holder)

    def idle_gpus_of(self, holder: Member) -> Finding | None:
        """What `idle` lists of it."""
        node = nodes_by_name(self.snapshot)[holder.node]
        findings = unused_on(node, self._readings.activity, self._readings.idle, self.snapshot.observed_at)
        return next((it for it in findings if it.level == "idle" and it.holder == holder), None)

    def use_by(self, holder: Member) -> Use | None:
        return use_of(devices_of(holder, self._readings))

    @cached_property
    def demand(self) -> dict[str, Demand]:
        return demand_by_model(self.snapshot)

    def may_go_on(self, label: str, ending: Ending | None) -> bool:
        """Of a job that neither holds GPUs nor waits for any. `ending` is that of its pods, if we saw one."""
        if ending is None or ending.how == "GONE":
            return label in self._jobs_with_helpers or label in self.snapshot.short_of_pods
        return ending.how != "COMPLETED" and label in self.snapshot.short_of_pods  # it will be tried again

    @cached_property
    def _jobs_with_helpers(self) -> set[str]:
        """As team/name. While its launcher or its head is there, a job without GPUs may yet get new workers."""
        helpers: list[Part] = [*self.snapshot.helpers, *self.snapshot.waiting_helpers]
        return {f"{helper.team}/{job_id_or_name(helper)}" for helper in helpers}

    def _ended(self, part: Part) -> Job:
        members = [member for member in self.snapshot.ended if key_of(member) == key_of(part)]
        if not members and isinstance(part, Job):  # only the history remembers it
            return part
        return as_it_ended(members)


def _deadlocks(snapshot: Snapshot, jobs: Jobs) -> dict[JobKey, Deadlock | OwnOldPod]:
    return deadlocks(snapshot, list(jobs.waiting.values()))
