"""Pending jobs that ask for GPUs."""

import math
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from bot.config import Slurm
from bot.model import Job, Node, Requirement, Reservation, Role, Shape, Unjudged, Wait, WaitReason, satisfies
from bot.model.units import MINUTE
from bot.sources.slurm.gres import Gres, array_size, expand_hosts, parse_gres, parse_tres
from bot.sources.slurm.jobs import gres_in_tres, id_of, kind_of, state_of, user_of
from bot.sources.slurm.reasons import read_reason
from bot.sources.slurm.records import JobRecord, moment, number, words

Maintenance = Sequence[tuple[Reservation, Sequence[Node]]]


def waiting_job(record: JobRecord, maintenance: Maintenance, now: float, settings: Slurm) -> Job | None:
    if state_of(record) != "PENDING":
        return None
    nodes = number(record.node_count) or 1
    wanted = _wanted(record, nodes)
    if not wanted:
        return None
    minutes = number(record.time_limit)
    job = Job(
        roles=(Role(_shape(record, wanted, nodes), nodes),),
        name=settings.workload_name(record.name or str(record.job_id)),
        team=record.account or "none",
        user=user_of(record),
        id=id_of(record),
        since=moment(record.submit_time),
        tasks=array_size(record.array_task_string or ""),
        total_gpus=sum(gres.count for gres in wanted),
        spread="own nodes",
        partitions=tuple(words(record.partition)),
        seconds=minutes * MINUTE if minutes else None,
        traits=(("qos", record.qos),) if record.qos else (),
        unjudged=tuple(_unjudged(record, wanted, nodes)),
    )
    return replace(job, wait=_wait(record, job, maintenance, now))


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
    tracked = gres_in_tres(job.tres_req_str) if "gres/" in (job.tres_req_str or "") else []
    return tracked if sum(g.count for g in tracked) > sum(g.count for g in asked) else asked


def _shape(record: JobRecord, wanted: Sequence[Gres], nodes: int) -> Shape:
    first = wanted[0]
    kind, profile = kind_of(first)
    amounts = parse_tres(record.tres_req_str or "")
    of_one_type = len(wanted) == 1
    return Shape(
        gpus=math.ceil(sum(gres.count for gres in wanted) / nodes),
        kind=kind,
        profile=profile,
        model=first.type if of_one_type and not profile else None,
        cpu_milli=amounts.get("cpu", 1000) // nodes,
        memory_bytes=amounts.get("memory", 0) // nodes,
        resource=first.resource if of_one_type and first.name == "gpu" else first.name,
        node_choices=(_node_rules(record, nodes),),
    )


def _node_rules(record: JobRecord, nodes: int) -> tuple[Requirement, ...]:
    rules = []
    required = expand_hosts(record.required_nodes or "")
    if len(required) >= nodes:  # a shorter list leaves Slurm to pick the rest
        rules.append(Requirement("node", "In", required))
    if excluded := expand_hosts(record.excluded_nodes or ""):
        rules.append(Requirement("node", "NotIn", excluded))
    return tuple(rules)


def _unjudged(record: JobRecord, wanted: Sequence[Gres], nodes: int) -> Iterator[Unjudged]:
    if record.features:
        yield Unjudged("features")
    if record.resv_name:
        yield Unjudged("own_reservation")
    if record.licenses:
        yield Unjudged("licences")
    if {"none", "user", "mcs"}.intersection(words(record.shared)):
        yield Unjudged("exclusive_use")
    if len(wanted) > 1:
        yield Unjudged("mix_of_models")
    # A waiting job's node count is only its minimum, unless that is its maximum too.
    asks_for_a_total = record.tres_per_job or (record.tres_per_task and not record.tres_per_node)
    if asks_for_a_total and wanted[0].count > nodes and number(record.max_nodes) != nodes:
        yield Unjudged("more_nodes")


def _wait(record: JobRecord, job: Job, maintenance: Maintenance, now: float) -> Wait:
    code = (record.state_reason or "None").partition(",")[0]
    cause, reason = read_reason(code)
    if code == "ReqNodeNotAvail" and (window := _maintenance_in_the_way(job, maintenance, now)):
        cause = "maintenance"
        reason = WaitReason("maintenance", window.name, window.hosts)
    message = record.state_description or (record.dependency if cause == "dependency" else None)
    return Wait(cause, reason, code, message or None, moment(record.start_time))


def _maintenance_in_the_way(job: Job, maintenance: Maintenance, now: float) -> Reservation | None:
    def would_do(node: Node) -> bool:
        in_partition = set(job.partitions).intersection(node.partitions or ())
        has_them = any(pool.answers_to(job.shape.resource or "") for pool in node.pools)
        return bool(in_partition) and has_them and satisfies(node.labels, job.shape.node_choices[0])

    ends = now + (job.seconds or math.inf)
    for window, nodes in maintenance:
        if window.start < ends and any(map(would_do, nodes)):
            return window
    return None
