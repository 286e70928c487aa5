"""A readable cluster, with the analyses that several answers and notices share worked out once."""

from dataclasses import dataclass
from functools import cached_property

from bot.analysis import diagnosis
from bot.analysis.activity import Activity, Finding, averages
from bot.analysis.tally import Tally, largest_job, tally
from bot.collector import Reading
from bot.config import Idle
from bot.model import Holder, Node, Snapshot, Waiting
from bot.wording import agree, count


@dataclass(frozen=True, eq=False)
class ClusterView:
    reading: Reading
    snapshot: Snapshot
    idle: Idle

    @property
    def name(self) -> str:
        return self.reading.name

    @property
    def has_telemetry(self) -> bool:
        return self.reading.devices is not None

    @cached_property
    def nodes(self) -> dict[str, Node]:
        return {node.name: node for node in self.snapshot.nodes}

    @cached_property
    def tally(self) -> list[Tally]:
        return tally(self.snapshot)

    @cached_property
    def largest_job(self) -> int:
        return largest_job(self.snapshot, self.tally)

    @cached_property
    def queue(self) -> list[Waiting]:
        return diagnosis.explained(self.snapshot)

    @cached_property
    def activity(self) -> Activity:
        return Activity(self.snapshot, self.reading.devices or (), self.reading.cluster.workload_name)

    @cached_property
    def utilization(self) -> dict[str, float]:
        measured = ((name, averages(devices)[0]) for name, devices in self.activity.by_node.items())
        return {name: value for name, value in measured if value is not None}

    @cached_property
    def findings(self) -> list[Finding]:
        return self.activity.findings(self.idle, self.snapshot.observed_at)

    @cached_property
    def demand(self) -> dict[str, str]:
        """For each model that jobs wait for, a phrase that says so."""
        pools = {pool.label: pool for node in self.snapshot.nodes for pool in node.pools}
        waiting = self.snapshot.waiting
        jobs = {label: sum(w.count for w in waiting if diagnosis.wants(w, pool)) for label, pool in pools.items()}
        return {label: f"{count(n, 'job')} {agree(n, 'waits', 'wait')} for {label}" for label, n in jobs.items() if n}

    @cached_property
    def models(self) -> set[str]:
        return {pool.model for node in self.snapshot.nodes for pool in node.pools if pool.model}

    @cached_property
    def partitions(self) -> set[str]:
        return {*self.snapshot.partitions, *(name for node in self.snapshot.nodes for name in node.partitions or ())}

    @cached_property
    def teams_by_user(self) -> dict[str | None, set[str]]:
        teams: dict[str | None, set[str]] = {}
        workloads: list[Holder | Waiting] = [*self.snapshot.holders, *self.snapshot.waiting]
        for workload in workloads:
            teams.setdefault(workload.user, set()).add(workload.team)
        return teams

    @cached_property
    def teams(self) -> set[str]:
        """Every one that we have seen a sign of, which is all of them only if `snapshot.teams` is set."""
        limited = (rule.values for quota in self.snapshot.quotas for rule in quota.scope if rule.key == "team")
        return set(self.snapshot.teams or ()).union(*self.teams_by_user.values(), *limited)

    @cached_property
    def users(self) -> set[str]:
        return {*self.snapshot.users, *filter(None, self.teams_by_user)}
