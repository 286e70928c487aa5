"""Every job on the GPU nodes, with GPUs or not: what it gives back when it ends, and by when."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence, Set
from contextlib import suppress

from msgspec.structs import replace

from bot.model import Holder, Node
from bot.model.units import MIB
from bot.sources.slurm.gres import expand_hosts, parse_tres
from bot.sources.slurm.jobs import HOLDING, Share, end_by_limit, id_of, on_each_node, state_of
from bot.sources.slurm.records import JobRecord, NodeRecord


def with_every_job(
    nodes: Sequence[Node],
    records: Mapping[str, NodeRecord],
    jobs: Sequence[JobRecord],
    shares: Sequence[Share],
    overruns: Mapping[str | None, float],
) -> tuple[list[Node], list[Holder]]:
    """The nodes with their holders made exact, and the jobs without GPUs on them."""
    others = _without_gpus(jobs, shares, {node.name for node in nodes})
    on_several = {id_of(job) for job in jobs if parse_tres(job.tres_alloc_str or "").get("nodes", 1) > 1}
    exact_nodes, other_work = [], []
    for node in nodes:
        holders = [_with_overrun(holder, overruns) for holder in (*node.holders, *others.get(node.name, ()))]
        holders = _apportioned(holders, records[node.name], on_several)
        without_gpus = [holder for holder in holders if not holder.gpus]
        last = max((holder.ends or math.inf for holder in without_gpus), default=None)
        if records[node.name].alloc_cpus and not holders:  # something that we can't see runs there
            last = math.inf
        exact_nodes.append(replace(node, holders=tuple(it for it in holders if it.gpus), other_work_ends=last))
        other_work += without_gpus
    return exact_nodes, other_work


def _without_gpus(jobs: Sequence[JobRecord], shares: Sequence[Share], gpu_nodes: Set[str]) -> dict[str, list[Holder]]:
    """By node. A job with GPUs may have none on some of its nodes."""
    with_gpus = {(share.job.job_id, share.node) for share in shares}
    found = defaultdict(list)
    for job in jobs:
        if job.nodes and state_of(job) in HOLDING:
            with suppress(ValueError):
                for node in expand_hosts(job.nodes):
                    if node in gpu_nodes and (job.job_id, node) not in with_gpus:
                        found[node].append(_holder(job, node))
    return found


def _holder(job: JobRecord, node: str) -> Holder:
    cpu_milli, memory_bytes = on_each_node(job)
    return Holder(
        node=node,
        name="",  # no answer names it
        id=id_of(job),
        team=job.account or "none",
        partition=job.partition,
        resource="",
        gpus=0,
        ends=end_by_limit(job),
        status=HOLDING[state_of(job)],
        cpu_milli=cpu_milli,
        memory_bytes=memory_bytes,
    )


def _with_overrun(holder: Holder, overruns: Mapping[str | None, float]) -> Holder:
    seconds = overruns.get(holder.partition, overruns[None])
    if not seconds or not holder.ends or holder.status == "ending":
        return holder
    return replace(holder, ends=None if seconds == math.inf else holder.ends + seconds)


def _apportioned(holders: list[Holder], record: NodeRecord, on_several: Set[str]) -> list[Holder]:
    """A job of several nodes states only its total. Here, such jobs have what the others leave unexplained."""
    jobs = {holder.id: holder for holder in holders if holder.status in (None, "not started")}
    wide = [holder for holder in jobs.values() if holder.id in on_several]
    if not wide:
        return holders
    narrow = [holder for holder in jobs.values() if holder.id not in on_several]
    cpu_milli = 1000 * record.alloc_cpus - sum(it.cpu_milli for it in narrow)
    memory_bytes = MIB * record.alloc_memory - sum(it.memory_bytes for it in narrow)
    memory_bytes -= sum({it.id: it.memory_bytes for it in holders if it.status == "suspended"}.values())
    average_cpu_milli = sum(it.cpu_milli for it in wide)
    average_memory_bytes = sum(it.memory_bytes for it in wide)
    exact = []
    for holder in holders:
        if holder.id in on_several and holder.id in jobs:
            holder = replace(
                holder,
                cpu_milli=_part(holder.cpu_milli, average_cpu_milli, cpu_milli),
                memory_bytes=_part(holder.memory_bytes, average_memory_bytes, memory_bytes),
            )
        exact.append(holder)
    return exact


def _part(average: int, all_averages: int, left: int) -> int:
    return math.ceil(left * average / all_averages) if left > 0 and all_averages else average
