"""A readable cluster, with what several questions and notices need of it worked out once."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import NamedTuple, Self

from msgspec.structs import replace

from bot.config import Idle
from bot.forecast.runs import by_run, is_a_service, run_id
from bot.model import Job, Member, Node, Reservation, Shape, Snapshot, Trouble
from bot.model.alerts import Stall
from bot.model.grouping import jobs_of
from bot.model.hardware import short_name
from bot.model.incidents import Demand
from bot.model.jobs import Ending, JobKey, Part, job_id_or_name, key_of
from bot.model.node_names import short_host
from bot.model.per_snapshot import nodes_by_name
from bot.model.reasons import Deadlock, OwnOldPod, Reason
from bot.model.records import Sample
from bot.sources.collector import Reading
from bot.status.accounting import sample_of
from bot.status.activity import Activity, Neighbours, Use, by_host_labels, use_of
from bot.status.faults import OddDriver, driver_of, odd_drivers, troubles_on
from bot.status.idleness import Finding, find_unused
from bot.status.queue import Queued, QueueSummary, demand_by_model, explained_queue, summarise_queue
from bot.status.stalls import spins, stall_of
from bot.status.tally import Sizes, Tally, sizes_by_model, sizes_that_start, stranded_gpus, tally
from bot.what_if.deadlocks import deadlocks

_SEVERITY = {"down": 0, "ready": 1, "sleeping": 1, "draining": 2, "drained": 3, "reserved": 4}


@dataclass(frozen=True, eq=False)
class ClusterView:
    reading: Reading
    snapshot: Snapshot
    idle: Idle
    grouped_devices: Callable[[], list[Neighbours]]

    @classmethod
    def of(cls, reading: Reading, snapshot: Snapshot, idle: Idle, earlier: "ClusterView | None" = None) -> Self:
        """Telemetry changes less often than the cluster, so the `earlier` view's work on it may still serve."""
        if earlier and earlier.reading.devices is reading.devices:
            return cls(reading, snapshot, idle, earlier.grouped_devices)
        return cls(reading, snapshot, idle, cache(partial(by_host_labels, reading.devices or ())))

    @property
    def name(self) -> str:
        return self.reading.name

    # Nodes

    @cached_property
    def nodes(self) -> dict[str, Node]:
        return nodes_by_name(self.snapshot)

    @cached_property
    def by_short_name(self) -> dict[str, list[Node]]:
        nodes = defaultdict(list)
        for node in self.snapshot.nodes:
            nodes[short_host(node.name)].append(node)
        return dict(nodes)

    @cached_property
    def troubled_nodes(self) -> list[Node]:
        """The worst first."""
        faulty = self.gpu_faults
        troubled = [self.with_gpu_faults(it) for it in self.snapshot.nodes if it.is_troubled or it.name in faulty]
        return sorted(troubled, key=lambda node: _SEVERITY[node.state])

    @property
    def maintenance(self) -> list[Reservation]:
        return [window for window in self.snapshot.reservations if window.maintenance]

    @cached_property
    def tally(self) -> list[Tally]:
        return tally(self.snapshot)

    def stranded_on(self, node: Node) -> int:
        return sum(stranded_gpus(self.snapshot, node, pool) for pool in node.pools)

    @cached_property
    def sizes(self) -> Sizes:
        """Of whole GPUs, for a job that names no model, team or user."""
        return sizes_that_start(self.snapshot, Job.of(Shape()))

    @cached_property
    def sizes_by_model(self) -> dict[str, Sizes]:
        return sizes_by_model(self.snapshot, Job.of(Shape()))

    # Whole jobs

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

    # Waiting jobs

    @cached_property
    def queue(self) -> list[Queued]:
        return explained_queue(self.snapshot, self.waiting_jobs)

    def queued_jobs(self) -> list["QueuedJob"]:
        """The queue by whole jobs. It isn't kept, since rows that refer to us would keep us alive."""
        return [
            QueuedJob(self, self.waiting_jobs[key], queued, self.deadlocks.get(key) or queued.explanation)
            for key, queued in self._first_parts.items()
        ]

    @cached_property
    def _first_parts(self) -> dict[JobKey, Queued]:
        """The part that has waited longest speaks for each job."""
        first_parts: dict[JobKey, Queued] = {}
        for queued in self.queue:
            first_parts.setdefault(key_of(queued.job), queued)
        return first_parts

    @cached_property
    def queue_summary(self) -> QueueSummary | None:
        return summarise_queue(self.snapshot, self.tally)

    @cached_property
    def demand(self) -> dict[str, Demand]:
        return demand_by_model(self.snapshot)

    # Telemetry

    @property
    def has_telemetry(self) -> bool:
        return self.reading.devices is not None

    @cached_property
    def activity(self) -> Activity:
        return Activity(self.snapshot, self.grouped_devices(), self.reading.cluster)

    @cached_property
    def findings(self) -> list[Finding]:
        return find_unused(self.snapshot, self.activity, self.idle)

    @cached_property
    def gpu_faults(self) -> dict[str, tuple[Trouble, ...]]:
        """By node."""
        if not any(neighbours.have_errors for neighbours in self.grouped_devices()):
            return {}
        troubles = {name: troubles_on(self.activity.on(self.nodes[name])) for name in self.activity.nodes_with_errors}
        return {name: found for name, found in troubles.items() if found}

    def with_gpu_faults(self, node: Node) -> Node:
        """Only for showing: the scheduler knows nothing of them."""
        faults = self.gpu_faults.get(node.name)
        return replace(node, faults=node.faults + faults) if faults else node

    @cached_property
    def odd_drivers(self) -> list[OddDriver]:
        devices = self.activity.by_node
        return list(odd_drivers((node, driver_of(node, devices.get(node.name, ()))) for node in self.snapshot.nodes))

    def use_by(self, holder: Member) -> Use | None:
        return use_of(self.activity.of_holder(self.nodes[holder.node], holder))

    def stall_of(self, holders: Sequence[Member]) -> Stall | None:
        return stall_of(holders, self.nodes, self.activity, self.idle, self.snapshot.observed_at)

    def stalls(self) -> Iterator[tuple[list[Member], Stall]]:
        spinning = {name for name, devices in self.activity.by_node.items() if any(map(spins, devices))}
        suspects = {run_id(it) for name in spinning for it in self.nodes[name].holders if not is_a_service(it)}
        suspects -= {run_id(job) for job in self.snapshot.waiting}
        for name, holders in by_run(self.snapshot.holders).items() if suspects else ():
            if name in suspects and (stall := self.stall_of(holders)):
                yield holders, stall

    def sample(self) -> Sample:
        stranded = {row.label: row.stranded for row in self.tally}
        return sample_of(self.snapshot, self.findings if self.has_telemetry else [], stranded)

    # The names that people may type

    @cached_property
    def models(self) -> set[str]:
        return {pool.model for node in self.snapshot.nodes for pool in node.pools if pool.model}

    @cached_property
    def typable_names(self) -> dict[str, set[str]]:
        """By kind, in lower case."""
        work: list[Member | Job] = [*self.snapshot.holders, *self.snapshot.waiting, *self.snapshot.ended]
        jobs = {it.name for it in work} | {it.owner.name for it in work if it.owner} | {it.id for it in work if it.id}
        short_names = [short_name(model).split() for model in self.models]
        models = {word for words in short_names for word in ("".join(words), *words) if not word.isalpha()}
        names = {"model": models, "node": {*self.nodes, *self.by_short_name}, "job": jobs}
        names |= {"user": self.users, "ns": self.teams, "partition": self.partitions}
        return {kind: {name.lower() for name in of_that_kind} for kind, of_that_kind in names.items()}

    @cached_property
    def largest_nodes(self) -> dict[str, int]:
        """In whole GPUs, by model."""
        sizes = {(it.total, it.model or "") for node in self.snapshot.nodes for it in node.pools if it.kind == "whole"}
        return {model: gpus for gpus, model in sorted(sizes)}

    @cached_property
    def label_keys(self) -> set[str]:
        return set().union(*(node.labels for node in self.snapshot.nodes))

    @cached_property
    def partitions(self) -> set[str]:
        names = set(self.snapshot.partitions)
        for node in self.snapshot.nodes:
            names.update(node.partitions or ())
        return names

    @cached_property
    def teams_by_user(self) -> dict[str | None, set[str]]:
        teams = defaultdict(set)
        for holder in self.snapshot.holders:
            teams[holder.user].add(holder.team)
        for job in self.snapshot.waiting:
            if job.team:
                teams[job.user].add(job.team)
        return dict(teams)

    @cached_property
    def teams(self) -> set[str]:
        """Every one that we have seen a sign of, which is all of them only if `snapshot.teams` is set."""
        teams = set(self.snapshot.teams or ()).union(*self.teams_by_user.values())
        for quota in self.snapshot.quotas:
            teams.update(quota.scope_of("team"))
        return teams

    @cached_property
    def users(self) -> set[str]:
        return {*self.snapshot.users, *filter(None, self.teams_by_user)}

    @cached_property
    def qos_names(self) -> set[str]:
        return {traits["qos"] for options in self.snapshot.users.values() for traits in options}


class NodeIn(NamedTuple):
    cluster: ClusterView
    node: Node


class HolderIn(NamedTuple):
    cluster: ClusterView
    holder: Member


class QueuedIn(NamedTuple):
    cluster: ClusterView
    queued: Queued


class QueuedJob(NamedTuple):
    cluster: ClusterView
    job: Job
    first: Queued
    explanation: Reason
