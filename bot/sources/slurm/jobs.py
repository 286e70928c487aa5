"""Running jobs as holders of GPUs."""

import re
import sys
from collections.abc import Iterator, Sequence
from functools import lru_cache

from msgspec import Struct
from msgspec.structs import replace

from bot.config import Slurm
from bot.model import Kind, Member, Owner
from bot.model.amounts import Amounts, member_amounts
from bot.model.hardware import MIG_PROFILE
from bot.model.nodes import MemberStatus
from bot.model.text import clip
from bot.sources.slurm.gres import Gres, expand_hosts, parse_gres, parse_tres
from bot.sources.slurm.records import JobRecord, moment, number, words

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
    states = words(job.job_state)
    state = next((flag for flag in states[1:] if flag in HOLDING), states[0] if states else "")
    return _BEHIND_FLAGS.get(state, state)


def kind_of(gres: Gres) -> tuple[Kind, str | None]:
    profile = found[0] if (found := MIG_PROFILE.search((gres.type or "").lower())) else None
    return ("shared" if gres.name == "shard" else "mig" if profile else "whole"), profile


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
        yield from (Share(job, node, gres) for gres in allocation if gres.count)


def gres_in_tres(tres: str | None) -> list[Gres]:
    """Typed where the types explain the whole total, since sites track only some of them."""
    items = [gres for gres in parse_gres(tres or "") if gres.count]
    typed, untyped = [g for g in items if g.type], [g for g in items if not g.type]
    return typed if sum(g.count for g in typed) >= sum(g.count for g in untyped) else untyped


def id_of(job: JobRecord) -> str:
    array, task = number(job.array_job_id), number(job.array_task_id)
    if array and job.array_task_string:
        return f"{array}_[{clip(job.array_task_string, 30)}]"
    return f"{array}_{task}" if array and task is not None else str(job.job_id)


def owner_of(job: JobRecord, settings: Slurm) -> Owner | None:
    """For a task of an array, or a component of a heterogeneous job."""
    name = settings.workload_name(job.name or str(job.job_id))
    if array := number(job.array_job_id):
        return Owner("array", name, id=str(array), is_gang=False)
    if leader := number(job.het_job_id):
        return Owner("heterogeneous job", name, f"component {number(job.het_job_offset) or 0}", str(leader))
    return None


def licences_in(text: str | None) -> tuple[tuple[str, int], ...]:
    """As in "matlab:2,ansys@server"."""
    found = re.findall(r"([^,;:*|]+)(?:[:*]([0-9]{1,9}))?", text or "")
    return tuple((name, int(number or 1)) for name, number in found)


def end_by_limit(job: JobRecord) -> float | None:
    is_limited = number(job.time_limit) is not None and state_of(job) != "SUSPENDED"
    return moment(job.end_time) if is_limited else None


@lru_cache(maxsize=1024)
def _device_names(indices: tuple[int, ...]) -> tuple[str, ...]:
    return tuple(map(str, indices))


def on_each_node(job: JobRecord) -> Amounts:
    """Its CPUs and its memory, on average."""
    amounts = parse_tres(job.tres_alloc_str or "")
    nodes = amounts.get("nodes") or 1
    return member_amounts(amounts.get("cpu", 0) // nodes, amounts.get("memory", 0) // nodes)


def holder_of(share: Share, resource: str, settings: Slurm) -> Member:
    job, state = share.job, state_of(share.job)
    return Member(
        node=share.node,
        name=settings.workload_name(job.name or str(job.job_id)),
        id=id_of(job),
        own_id=str(job.job_id) if number(job.array_job_id) else None,
        team=job.account or "none",
        user=user_of(job),
        group=job.group_name or None,
        partition=job.partition,
        qos=job.qos or None,
        resource=sys.intern(resource),
        gpus=share.gres.count,
        submitted=moment(job.submit_time),
        since=moment(job.start_time),
        ends=end_by_limit(job),
        status=HOLDING[state],
        owner=owner_of(job, settings),
        amounts=on_each_node(job),
        devices=_device_names(share.gres.indices),
    )
