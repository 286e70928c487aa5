"""Jobs as holders of GPUs, or as work that waits for them."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from bot.config import Slurm
from bot.hardware import MIG_PROFILE
from bot.model import Holder, Kind, Node, Request, Requirement, Reservation, Waiting, satisfies
from bot.sources.slurm import reasons
from bot.sources.slurm.gres import Gres, array_size, expand_hosts, parse_gres, parse_tres
from bot.sources.slurm.records import JobRecord, moment, number, words
from bot.wording import MINUTE, clip

# A suspended job gives back its CPUs but keeps its GPUs.
HOLDING = {"RUNNING": None, "SUSPENDED": "suspended", "CONFIGURING": "not started", "COMPLETING": "ending"}

Maintenance = Sequence[tuple[Reservation, Sequence[Node]]]


class Share(NamedTuple):
    """A job's GPUs of one type on one node."""

    job: JobRecord
    node: str
    gres: Gres


def state_of(job: JobRecord) -> str:
    states = words(job.job_state)
    return next((flag for flag in states[1:] if flag in HOLDING), states[0] if states else "")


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
        totals = _gres_in_tres(job.tres_alloc_str)
        allocations = [
            [replace(gres, count=(gres.count + len(nodes) - 1 - i) // len(nodes)) for gres in totals]
            for i in range(len(nodes))
        ]
    if len(nodes) != len(allocations):
        return  # a job that is ending has left some nodes, and nothing says which details were theirs
    for node, allocation in zip(nodes, allocations, strict=True):
        yield from (Share(job, node, gres) for gres in allocation if gres.count)


def _gres_in_tres(tres: str | None) -> list[Gres]:
    """Typed where the types explain the whole total, since sites track only some of them."""
    items = [gres for gres in parse_gres(tres or "") if gres.count]
    typed, untyped = [g for g in items if g.type], [g for g in items if not g.type]
    return typed if sum(g.count for g in typed) >= sum(g.count for g in untyped) else untyped


def _id(job: JobRecord) -> str:
    array, task = number(job.array_job_id), number(job.array_task_id)
    if array and job.array_task_string:
        return f"{array}_[{clip(job.array_task_string, 30)}]"
    return f"{array}_{task}" if array and task is not None else str(job.job_id)


def holder_of(share: Share, resource: str, settings: Slurm) -> Holder:
    job, state = share.job, state_of(share.job)
    limited = number(job.time_limit) is not None and state != "SUSPENDED"
    amounts = parse_tres(job.tres_alloc_str or "")
    nodes = amounts.get("nodes") or 1
    return Holder(
        node=share.node,
        name=settings.workload_name(job.name or str(job.job_id)),
        id=_id(job),
        team=job.account or "none",
        user=user_of(job),
        group=job.group_name or None,
        partition=job.partition,
        resource=resource,
        gpus=share.gres.count,
        since=moment(job.start_time),
        ends=moment(job.end_time) if limited else None,
        status=HOLDING[state],
        cpu_milli=amounts.get("cpu", 0) // nodes,
        memory_bytes=amounts.get("memory", 0) // nodes,
        devices=tuple(map(str, share.gres.indices)),
    )


def waiting_of(job: JobRecord, maintenance: Maintenance, now: float, settings: Slurm) -> Waiting | None:
    nodes = number(job.node_count) or 1
    if state_of(job) != "PENDING" or not (wanted := _wanted(job, nodes)):
        return None
    gpus, (kind, profile) = sum(gres.count for gres in wanted), kind_of(wanted[0])
    amounts, minutes = parse_tres(job.tres_req_str or ""), number(job.time_limit)
    pinned, excluded = expand_hosts(job.required_nodes or ""), expand_hosts(job.excluded_nodes or "")
    rules = [Requirement("node", "In", pinned)] if len(pinned) >= nodes else []
    rules += [Requirement("node", "NotIn", excluded)] if excluded else []
    request = Request(
        gpus=math.ceil(gpus / nodes),
        kind=kind,
        profile=profile,
        model=wanted[0].type if len(wanted) == 1 and not profile else None,
        nodes=nodes,
        cpu_milli=amounts.get("cpu", 1000) // nodes,
        memory_bytes=amounts.get("memory", 0) // nodes,
        team=job.account or None,
        user=user_of(job),
        partition=job.partition or None,
        seconds=minutes * MINUTE if minutes else None,
        resource=wanted[0].resource if len(wanted) == 1 and wanted[0].name == "gpu" else wanted[0].name,
        node_choices=(tuple(rules),),
        unchecked=_unchecked(job, wanted),
        traits=(("qos", job.qos),) if job.qos else (),
    )
    code = (job.state_reason or "None").partition(",")[0]
    cause, explanation = reasons.explain(code)
    if code == "ReqNodeNotAvail" and (window := _maintenance_in_the_way(request, maintenance, now)):
        cause, explanation = "maintenance", f"would run into the maintenance {window.name} on {window.hosts}"
    return Waiting(
        name=settings.workload_name(job.name or str(job.job_id)),
        id=_id(job),
        team=job.account or "none",
        user=user_of(job),
        gpus=gpus,
        count=array_size(job.array_task_string or ""),
        reason=code,
        cause=cause,
        explanation=explanation,
        request=request,
        since=moment(job.submit_time),
        starts=moment(job.start_time),
        detail=job.state_description or (job.dependency if cause == "dependency" else None) or None,
    )


def _wanted(job: JobRecord, nodes: int) -> list[Gres]:
    # TRES strings leave GPUs out unless the site accounts for them.
    requests = (
        (job.tres_per_job, 1),
        (job.tres_per_node, nodes),
        (job.tres_per_socket, nodes * (number(job.sockets_per_node) or 1)),
        (job.tres_per_task, number(job.tasks) or nodes),
    )
    asked: list[Gres] = []
    for text, times in requests:
        if text and not asked:
            asked = [replace(gres, count=gres.count * times) for gres in parse_gres(text) if gres.count]
    tracked = _gres_in_tres(job.tres_req_str) if "gres/" in (job.tres_req_str or "") else []
    return tracked if sum(g.count for g in tracked) > sum(g.count for g in asked) else asked


def _unchecked(job: JobRecord, wanted: Sequence[Gres]) -> tuple[str, ...]:
    constraints = {
        "its features": job.features,
        "its reservation": job.resv_name,
        "its licences": job.licenses,
        "exclusive use": {"none", "user", "mcs"}.intersection(words(job.shared)),
        "its mix of models": len(wanted) > 1,
        "spreading it over more nodes": job.tres_per_job and wanted[0].count > 1,
    }
    return tuple(name for name, present in constraints.items() if present)


def _maintenance_in_the_way(request: Request, maintenance: Maintenance, now: float) -> Reservation | None:
    def would_do(node: Node) -> bool:
        in_partition = set((request.partition or "").split(",")).intersection(node.partitions or ())
        has_them = any(pool.answers_to(request.resource or "") for pool in node.pools)
        return bool(in_partition) and has_them and satisfies(node.labels, request.node_choices[0])

    ends = now + (request.seconds or math.inf)
    return next((w for w, nodes in maintenance if w.start < ends and any(map(would_do, nodes))), None)
