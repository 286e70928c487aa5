"""Every job on the GPU nodes, with GPUs or not: what it gives back when it ends, and by when."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence, Set
from contextlib import suppress

from msgspec.structs import replace

from bot.config import Slurm
from bot.model import Member, Node
from bot.model.units import MIB
from bot.sources.slurm.gres import expand_hosts, parse_tres
from bot.sources.slurm.jobs import HOLDING, Share, id_of, member_of, state_of
from bot.sources.slurm.records import JobRecord, NodeRecord


class Occupancy:
    def __init__(self, jobs: Sequence[JobRecord], overruns: Mapping[str | None, float], settings: Slurm) -> None:
        self._overruns = overruns
        self._settings = settings
        self._jobs_on = _by_node(jobs)
        self._on_several = {id_of(job) for job in jobs if parse_tres(job.tres_alloc_str or "").get("nodes", 1) > 1}

    def with_every_job(self, node: Node, record: NodeRecord, shares: Sequence[Share]) -> Node:
        """The node with its holders made exact, and the jobs that have no GPUs on it, though they may elsewhere."""
        with_gpus = {share.job.job_id for share in shares}
        without_gpus = [job for job in self._jobs_on.get(node.name, ()) if job.job_id not in with_gpus]
        others = [member_of(job, node.name, self._settings) for job in without_gpus]
        holders = [_with_overrun(holder, self._overruns) for holder in (*node.holders, *others)]
        holders = _apportioned(holders, record, self._on_several)
        return replace(node, members=_each_once(holders), holders=tuple(it for it in holders if it.gpus))


def _each_once(holders: Sequence[Member]) -> tuple[Member, ...]:
    """One member for each job, although it may hold several of the node's pools."""
    by_id: dict[str | None, Member] = {}
    for holder in holders:
        first = by_id.get(holder.id)
        by_id[holder.id] = replace(first, other_gpus=first.other_gpus + holder.gpus_by_resource) if first else holder
    return tuple(by_id.values())


def _by_node(jobs: Sequence[JobRecord]) -> dict[str, list[JobRecord]]:
    found = defaultdict(list)
    for job in jobs:
        if job.nodes and state_of(job) in HOLDING:
            with suppress(ValueError):
                for node in expand_hosts(job.nodes):
                    found[node].append(job)
    return found


def _with_overrun(holder: Member, overruns: Mapping[str | None, float]) -> Member:
    seconds = overruns.get(holder.partition, overruns[None])
    if not seconds or not holder.ends or holder.status == "ending":
        return holder
    return replace(holder, ends=None if seconds == math.inf else holder.ends + seconds)


def _apportioned(holders: list[Member], record: NodeRecord, on_several: Set[str]) -> list[Member]:
    """A job of several nodes states only its total. Here, such jobs have what the others leave unexplained."""
    jobs = {holder.id: holder for holder in holders if holder.status in (None, "not started")}
    wide = [holder for holder in jobs.values() if holder.id in on_several]
    if not wide:
        return holders
    narrow = [holder for holder in jobs.values() if holder.id not in on_several]
    suspended = {holder.id: holder for holder in holders if holder.status == "suspended"}.values()
    cpu_left = 1000 * record.alloc_cpus - _total(narrow, "cpu")
    memory_left = MIB * record.alloc_memory - _total([*narrow, *suspended], "memory")
    exact = []
    for holder in holders:
        if holder.id in on_several and holder.id in jobs:
            cpu = _part(holder.amounts["cpu"], _total(wide, "cpu"), cpu_left)
            memory = _part(holder.amounts["memory"], _total(wide, "memory"), memory_left)
            holder = replace(holder, amounts=holder.amounts.but(cpu=cpu, memory=memory))
        exact.append(holder)
    return exact


def _total(members: Sequence[Member], resource: str) -> int:
    return sum(member.amounts[resource] for member in members)


def _part(average: int, all_averages: int, left: int) -> int:
    """A job's part of what is left, in proportion to its average."""
    return math.ceil(left * average / all_averages) if left > 0 and all_averages else average
