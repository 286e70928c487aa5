"""The names in one cluster that people may type."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from itertools import takewhile

from bot.model import Job, Member, Node, Snapshot
from bot.model.hardware import short_name
from bot.model.node_names import short_host
from bot.model.per_snapshot import nodes_by_name


def stem_of(name: str) -> str:
    """The letters that it begins with."""
    return "".join(takewhile(str.isalpha, name))


def _job_names(work: Sequence[Member | Job]) -> set[str]:
    names = {it.name for it in work} | {it.owner.name for it in work if it.owner} | {it.id for it in work if it.id}
    return {name.lower() for name in names}


class KnownNames:
    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot

    @cached_property
    def by_short_name(self) -> dict[str, list[Node]]:
        nodes = defaultdict(list)
        for node in self.snapshot.nodes:
            nodes[short_host(node.name)].append(node)
        return dict(nodes)

    @cached_property
    def models(self) -> set[str]:
        return {pool.model for node in self.snapshot.nodes for pool in node.pools if pool.model}

    @cached_property
    def typable_names(self) -> dict[str, set[str]]:
        """Every name in lower case, by the kind of thing that it names."""
        jobs = _job_names([*self.snapshot.holders, *self.snapshot.waiting, *self.snapshot.ended])
        short_names = [short_name(model).split() for model in self.models]
        models = {word for words in short_names for word in ("".join(words), *words) if not word.isalpha()}
        names = {"model": models, "node": {*nodes_by_name(self.snapshot), *self.by_short_name}, "job": jobs}
        names |= {"user": self.users, "ns": self.teams, "partition": self.partitions}
        return {kind: {name.lower() for name in of_that_kind} for kind, of_that_kind in names.items()}

    @cached_property
    def running_jobs(self) -> set[str]:
        """The names and ids, in lower case, of the jobs that hold GPUs and wait for none."""
        return _job_names(list(self.snapshot.holders)) - _job_names(self.snapshot.waiting)

    @cached_property
    def stems(self) -> dict[str, set[str]]:
        """How the names of jobs begin, and those of nodes."""
        return {kind: set(map(stem_of, self.typable_names[kind])) - {""} for kind in ("job", "node")}

    @cached_property
    def largest_nodes(self) -> dict[str, int]:
        """For each model, the most whole GPUs that one node has."""
        sizes = {(it.total, it.model or "") for node in self.snapshot.nodes for it in node.pools if it.kind == "whole"}
        return {model: gpus for gpus, model in sorted(sizes)}

    @cached_property
    def label_keys(self) -> set[str]:
        return set().union(*(node.labels for node in self.snapshot.nodes))

    @cached_property
    def by_partition(self) -> dict[str, list[Node]]:
        nodes = defaultdict(list)
        for node in self.snapshot.nodes:
            for name in node.partitions:
                nodes[name].append(node)
        return dict(nodes)

    @cached_property
    def partitions(self) -> set[str]:
        return {*self.snapshot.partitions, *self.by_partition}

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
        """The teams that we have seen a sign of, which is all of them only if `snapshot.teams` is set."""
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
