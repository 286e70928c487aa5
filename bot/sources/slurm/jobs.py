"""What a job's record says, whatever its state, and running jobs as members of their nodes."""

import re
import sys
from collections.abc import Iterator, Sequence
from functools import lru_cache

from msgspec import Struct
from msgspec.structs import replace

from bot.config import Slurm
from bot.model import Job, Kind, Member, Owner, Shape
from bot.model.amounts import Amounts, member_amounts
from bot.model.division import Division, Rates, Total
from bot.model.hardware import MIG_PROFILE
from bot.model.nodes import MemberStatus
from bot.model.text import clip
from bot.sources.slurm.gres import Gres, expand_hosts, other_gres, parse_gres, parse_tres
from bot.sources.slurm.records import JobRecord, Words, moment, number, words

# A suspended job gives back its CPUs but keeps its GPUs.
HOLDING: dict[str, MemberStatus | None] = {
    "RUNNING": None,
    "SUSPENDED": "suspended",
    "CONFIGURING": "not started",
    "COMPLETING": "ending",
}
# Up to 23.02, a flag is given in place of the state.
_BEHIND_FLAGS = {
    **dict.fromkeys(("REQUEUED", "REQUEUE_HOLD", "SPECIAL_EXIT", "RESV_DEL_HOLD"), "PENDING"),
    **dict.fromkeys(("STOPPED", "SIGNALING", "RESIZING"), "RUNNING"),
}


class Share(Struct, frozen=True, gc=False):
    """A job's GPUs of one type on one node."""

    job: JobRecord
    node: str
    gres: Gres


def state_of(job: JobRecord) -> str:
    return _state_in(job.job_state)


@lru_cache(maxsize=1024)
def _state_in(said: Words) -> str:
    states = words(said)
    state = next((flag for flag in states[1:] if flag in HOLDING), states[0] if states else "")
    return _BEHIND_FLAGS.get(state, state)


def kind_of(gres: Gres) -> tuple[Kind, str | None]:
    """Whole, MIG or shared, and the profile of a MIG slice."""
    profile = found[0] if (found := MIG_PROFILE.search((gres.type or "").lower())) else None
    return ("shared" if gres.name == "shard" else "mig" if profile else "whole"), profile


def shape_of(gres: Gres) -> Shape:
    """What a job asks of a node that is to give it these GPUs."""
    kind, profile = kind_of(gres)
    resource = gres.resource if gres.name == "gpu" else gres.name
    return Shape(gres.count, kind, model=None if profile else gres.type, profile=profile, resource=resource)


def name_of(job: JobRecord, settings: Slurm) -> str:
    return settings.workload_name(job.name or str(job.job_id))


def user_of(job: JobRecord) -> str | None:
    return job.user_name or (None if job.user_id is None else str(job.user_id))


def shares_of(job: JobRecord) -> Iterator[Share]:
    if state_of(job) not in HOLDING or not (job.gres_detail or "gres/" in (job.tres_alloc_str or "")):
        return
    nodes = expand_hosts(job.nodes or "")
    allocations: Sequence[Sequence[Gres]] = [parse_gres(detail) for detail in job.gres_detail or ()]
    if not allocations and nodes and state_of(job) != "COMPLETING":
        # Without details, all that is left is the total.
        totals = gres_in_tres(job.tres_alloc_str)
        allocations = [
            [replace(gres, count=(gres.count + len(nodes) - 1 - i) // len(nodes)) for gres in totals]
            for i in range(len(nodes))
        ]
    if len(nodes) != len(allocations):
        return  # a job that is ending has left some nodes, and nothing says which details were theirs
    for node, allocation in zip(nodes, allocations, strict=True):
        for gres in allocation:
            if gres.count:
                yield Share(job, node, gres)


def gres_in_tres(tres: str | None) -> list[Gres]:
    """The GPUs in a TRES string: by type only where the types explain the total, since sites track only some."""
    items = [gres for gres in parse_gres(tres or "") if gres.count]
    typed, untyped = [g for g in items if g.type], [g for g in items if not g.type]
    return typed if sum(g.count for g in typed) >= sum(g.count for g in untyped) else untyped


def id_of(job: JobRecord) -> str:
    array = number(job.array_job_id)
    if not array:
        return str(job.job_id)
    if job.array_task_string:
        return f"{array}_[{clip(job.array_task_string, 30)}]"
    task = number(job.array_task_id)
    return str(job.job_id) if task is None else f"{array}_{task}"


def owner_of(job: JobRecord, settings: Slurm) -> Owner | None:
    """The array that it is a task of, or the heterogeneous job that it is a component of."""
    if array := number(job.array_job_id):
        return Owner("array", name_of(job, settings), id=str(array), is_gang=False)
    if leader := number(job.het_job_id):
        role = f"component {number(job.het_job_offset) or 0}"
        return Owner("heterogeneous job", name_of(job, settings), role, str(leader))
    return None


def with_its_division(job: Job, record: JobRecord) -> Job:
    """For a waiting job that asks for a total of GPUs. Its record has only the fewest nodes that it could have."""
    gpus, nodes = job.gpus, job.members
    if record.tres_per_node or not (record.tres_per_job or record.tres_per_task) or gpus <= nodes:
        return job
    parts = (number(record.tasks) or nodes) if record.tres_per_task else gpus
    most_nodes = max(nodes, min(number(record.max_nodes) or parts, parts))
    # The record has only totals, so CPUs and memory are taken to go by the GPU.
    cpu, memory = (job.shape.amounts[resource] * nodes // gpus for resource in ("cpu", "memory"))
    rates = Rates(cpu_per_gpu=cpu, gpus_per_task=max(1, gpus // parts))
    division = Division(Total(parts, 1, parts), Total(), nodes, most_nodes, rates)
    if division.is_fixed:
        return job
    role = replace(job.roles[0], shape=replace(job.shape, memory_per_gpu=memory))
    return replace(job, roles=(role,), division=division)


def licences_in(text: str | None) -> tuple[tuple[str, int], ...]:
    """As in "matlab:2,ansys@server"."""
    found = re.findall(r"([^,;:*|]+)(?:[:*]([0-9]{1,9}))?", text or "")
    return tuple((name, int(number or 1)) for name, number in found)


def member_of(job: JobRecord, node: str, settings: Slurm) -> Member:
    """A job's part of one node, without any GPUs. Its CPUs and memory are the average over its nodes."""
    state = state_of(job)
    is_limited = number(job.time_limit) is not None and state != "SUSPENDED"
    return Member(
        node=node,
        name=name_of(job, settings),
        id=id_of(job),
        team=job.account or "none",
        partition=job.partition,
        qos=job.qos or None,
        ends=moment(job.end_time) if is_limited else None,
        status=HOLDING[state],
        amounts=_on_each_node(job.tres_alloc_str or "", job.tres_per_node or ""),
    )


@lru_cache(maxsize=4096)
def _on_each_node(allocated: str, per_node: str) -> Amounts:
    in_all = parse_tres(allocated)
    nodes = in_all.get("nodes") or 1
    amounts = member_amounts(in_all.get("cpu", 0) // nodes, in_all.get("memory", 0) // nodes)
    return amounts.but(**other_gres(per_node))


def holder_of(share: Share, resource: str, settings: Slurm) -> Member:
    job = share.job
    return replace(
        member_of(job, share.node, settings),
        own_id=str(job.job_id) if number(job.array_job_id) else None,
        user=user_of(job),
        group=job.group_name or None,
        resource=sys.intern(resource),
        gpus=share.gres.count,
        submitted=moment(job.submit_time),
        since=moment(job.start_time),
        owner=owner_of(job, settings),
        devices=_device_names(share.gres.indices),
    )


@lru_cache(maxsize=1024)
def _device_names(indices: tuple[int, ...]) -> tuple[str, ...]:
    return tuple(map(str, indices))
