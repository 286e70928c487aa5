"""How a cluster's jobs are."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property

from bot.forecast.runs import by_run, is_a_service, run_id
from bot.model import Job, Member, Snapshot
from bot.model.alerts import Stall
from bot.model.grouping import jobs_of
from bot.model.incidents import Demand
from bot.model.jobs import Ending, JobKey, Part, job_id_or_name, key_of
from bot.model.per_snapshot import nodes_by_name
from bot.model.reasons import Deadlock, OwnOldPod
from bot.status.activity import GpuReadings, Use, use_of
from bot.status.queue import Queued, demand_by_model, explained_queue
from bot.status.stalls import spins, stall_of
from bot.what_if.deadlocks import deadlocks


class Work:
    def __init__(self, snapshot: Snapshot, readings: GpuReadings) -> None:
        self.snapshot = snapshot
        self._readings = readings

    @cached_property
    def jobs(self) -> dict[JobKey, Job]:
        return jobs_of(self.snapshot, self.snapshot.holders, self.snapshot.waiting)

    @cached_property
    def jobs_of_several(self) -> list[Job]:
        """Members, of which some run."""
        snapshot = self.snapshot
        waiting = [part for part in snapshot.waiting if part.owner]
        parts: list[Part] = [*snapshot.holders, *waiting, *snapshot.helpers, *snapshot.waiting_helpers]
        # Most jobs have one member, and counting is far quicker than putting each together.
        parts_by_name = Counter(map(job_id_or_name, parts))
        holders = [holder for holder in snapshot.holders if parts_by_name[job_id_or_name(holder)] > 1]
        jobs = jobs_of(snapshot, holders, waiting)
        return [job for job in jobs.values() if job.holders and job.all_members > 1]

    @cached_property
    def waiting_jobs(self) -> dict[JobKey, Job]:
        """Those of which any part waits. They are far fewer than all."""
        parts = (*self.snapshot.waiting, *self.snapshot.waiting_helpers)
        owners = {(part.team, part.owner.name) for part in parts if part.owner}
        holders = (
            [it for it in self.snapshot.holders if it.owner and (it.team, it.owner.name) in owners] if owners else []
        )
        jobs = jobs_of(self.snapshot, holders, self.snapshot.waiting)
        return {key: job for key, job in jobs.items() if job.waiting}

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

    @cached_property
    def deadlocks(self) -> dict[JobKey, Deadlock | OwnOldPod]:
        return deadlocks(self.snapshot, list(self.waiting_jobs.values()))

    @cached_property
    def queue(self) -> list[Queued]:
        return explained_queue(self.snapshot, self.waiting_jobs)

    @cached_property
    def first_parts(self) -> dict[JobKey, Queued]:
        """The part that has waited longest speaks for each job."""
        first_parts: dict[JobKey, Queued] = {}
        for queued in self.queue:
            first_parts.setdefault(key_of(queued.job), queued)
        return first_parts

    @cached_property
    def demand(self) -> dict[str, Demand]:
        return demand_by_model(self.snapshot)

    def use_by(self, holder: Member) -> Use | None:
        return use_of(self._readings.activity.of_holder(nodes_by_name(self.snapshot)[holder.node], holder))

    def stall_of(self, holders: Sequence[Member]) -> Stall | None:
        return stall_of(
            holders,
            nodes_by_name(self.snapshot),
            self._readings.activity,
            self._readings.idle,
            self.snapshot.observed_at,
        )

    def stalls(self) -> Iterator[tuple[list[Member], Stall]]:
        spinning = {name for name, devices in self._readings.activity.by_node.items() if any(map(spins, devices))}
        suspects = {
            run_id(it) for name in spinning for it in nodes_by_name(self.snapshot)[name].holders if not is_a_service(it)
        }
        suspects -= {run_id(job) for job in self.snapshot.waiting}
        for name, holders in by_run(self.snapshot.holders).items() if suspects else ():
            if name in suspects and (stall := self.stall_of(holders)):
                yield holders, stall
