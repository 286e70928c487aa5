"""How a cluster's jobs are. Answers, notices and metrics read a job's status here, and decide none of it."""

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import cached_property

from msgspec.structs import replace

from bot.engine import never_fitting
from bot.model import Job, Member
from bot.model.endings import Ending
from bot.model.grouping import Jobs
from bot.model.incidents import Demand
from bot.model.jobs import JobKey, Part, job_id_or_name, key_of
from bot.model.reasons import Reason
from bot.status.activity import Activity, Use, use_of
from bot.status.demand import demand_by_model
from bot.status.diagnosis import ending_of
from bot.status.fleet import Fleet
from bot.status.idleness import Finding, devices_of, unused_on
from bot.status.job_status import Explanation, JobStatus
from bot.status.queue import QueueSummary, explain, request_of, summarise_queue
from bot.status.stalls import may_be_stalled


class Work:
    """A snapshot may last a second, so nothing is worked out until it is asked for."""

    def __init__(self, activity: Activity) -> None:
        self.snapshot = activity.snapshot
        self.jobs = Jobs(self.snapshot)
        self._activity = activity
        self._statuses: dict[JobKey, JobStatus] = {}
        self._never: dict[Hashable, Reason | None] = {}  # by request

    @property
    def waiting_jobs(self) -> dict[JobKey, Job]:
        return self.jobs.waiting

    def status_of(self, part: Part) -> JobStatus:
        """The status of the whole job that it is, or is a part of."""
        key = key_of(part)
        if key not in self._statuses:
            job = self.jobs.get(key) or self._ended(part)
            self._statuses[key] = JobStatus(job, self._activity)
        return self._statuses[key]

    def status_of_part(self, part: Job) -> JobStatus:
        """Its job's status, unless it is held back for a reason of its own, as one task of an array may be."""
        status = self.status_of(part)
        if part.wait is None or status.explains(part):
            return status
        return JobStatus(part, self._activity)

    def queue(self, jobs: Iterable[Job]) -> list[tuple[Job, Explanation]]:
        """Why each of these waiting jobs waits. The fewer they are, the more of them are checked."""
        return explain(self.snapshot, list(jobs), self.status_of)

    def queue_summary(self, fleet: Fleet) -> QueueSummary | None:
        return summarise_queue(self.jobs.waiting_parts, fleet)

    def never(self, job: Job) -> Reason | None:
        """Why this waiting job can never start, if so. One job is judged for all that are alike."""
        request = request_of(job)
        if request not in self._never:
            self._never[request] = self.status_of_part(job).never
        return self._never[request]

    def why_never(self, jobs: Iterable[Job], most_requests: float = math.inf) -> Iterator[tuple[Job, Reason | None]]:
        """Each waiting job with why it can never start, if so. Past so many different requests, jobs are left out."""
        reasons: dict[Hashable, Reason | None] = {}
        for job in jobs:
            request = request_of(job)
            if request not in reasons and len(reasons) < most_requests:
                reasons[request] = self.status_of(job).never
            if request in reasons:
                yield job, reasons[request]

    @cached_property
    def without_hardware(self) -> list[Job]:
        """The waiting jobs that no node could ever take, not even one that an autoscaler would add."""
        suspects = never_fitting(self.snapshot, self.waiting_jobs.values())
        return [job for job, reason in self.why_never(suspects) if reason]

    @cached_property
    def held_in_vain(self) -> Counter[str]:
        """By team/name, the GPUs that each gang holds on sound nodes while some of its members are down or wait."""
        on_dead_nodes = [holder for node in self.snapshot.nodes if node.state == "down" for holder in node.holders]
        keys = {key_of(holder) for holder in on_dead_nodes if holder.gpus and (holder.owner or holder.id)}
        gpus: Counter[str] = Counter()
        for job in ({key: self.jobs[key] for key in keys} | self.waiting_jobs).values():
            for holder in job.holders_awaiting_the_rest:
                if holder.status != "node down":
                    gpus[job.label] += holder.gpus
        return gpus

    def stalled(self, holders: Iterable[Member]) -> Iterator[JobStatus]:
        """The jobs of these holders that look stalled."""
        if not self._activity.is_measured:
            return
        keys = dict.fromkeys(map(key_of, may_be_stalled(holders, self._activity)))
        for key in keys:
            # Thousands may be suspect, and only those that are stalled are worth keeping.
            status = self._statuses.get(key) or JobStatus(self.jobs[key], self._activity)
            if status.stall:
                yield self._statuses.setdefault(key, status)

    def ailing(self, holders: Sequence[Member]) -> list[JobStatus]:
        """The jobs of these holders that look stalled, and then those in which one of these is broken."""
        broken = [self.status_of(holder) for holder in holders if holder.is_broken]
        return list(dict.fromkeys([*self.stalled(holders), *broken]))

    def is_stalled(self, holder: Member) -> bool:
        return self._activity.is_measured and self.status_of(holder).is_stalled(holder)

    def idle_gpus_of(self, holder: Member) -> Finding | None:
        """What the question `idle` lists for this holder."""
        findings = unused_on(self._activity.nodes[holder.node], self._activity)
        return next((it for it in findings if it.level == "idle" and it.holder == holder), None)

    def use_by(self, holder: Member) -> Use | None:
        return use_of(devices_of(holder, self._activity))

    @cached_property
    def demand(self) -> dict[str, Demand]:
        return demand_by_model(self.snapshot)

    def may_go_on(self, label: str, ending: Ending | None) -> bool:
        """Whether a job with no GPU pods left may get new ones. `ending` is that of its pods, if we saw one."""
        if ending is None or ending.how == "GONE":
            return label in self._jobs_with_helpers or label in self.snapshot.short_of_pods
        return ending.how != "COMPLETED" and label in self.snapshot.short_of_pods  # it will be tried again

    @cached_property
    def _jobs_with_helpers(self) -> set[str]:
        """As team/name. While its launcher or its head is there, a job without GPUs may yet get new workers."""
        helpers: list[Part] = [*self.snapshot.helpers, *self.snapshot.waiting_helpers]
        return {f"{helper.team}/{job_id_or_name(helper)}" for helper in helpers}

    def _ended(self, part: Part) -> Job:
        """Its latest member stands for a job that is over, with the name and the ending of the whole."""
        members = [member for member in self.snapshot.ended if key_of(member) == key_of(part)]
        if not members and isinstance(part, Job):  # only the history remembers it
            return part
        latest = max(members, key=lambda member: member.since or 0)
        name = latest.owner.name if latest.owner and len(members) > 1 else latest.name
        return replace(latest, name=name, ending=ending_of(members))
