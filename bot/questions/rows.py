"""The JSON rows that several questions share. A released key is never removed."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Annotated, TypedDict, cast

import msgspec

from bot.engine.placement.placing import Placement
from bot.forecast.outlook import Basis, Forecast
from bot.model import Job, Kind, Member, Node, Pool, State
from bot.model.jobs import JobState
from bot.model.money import Cost
from bot.model.reasons import Reason
from bot.questions.cluster import ClusterView
from bot.status.queue import Queued
from bot.status.tally import SIZES, Sizes
from bot.wording.jobs import holder_status
from bot.wording.reasons import in_brief, in_full
from bot.wording.statuses import trouble_text

Time = Annotated[str, msgspec.Meta(description="RFC 3339, in UTC")] | None


class PoolRow(TypedDict):
    resource: str
    kind: Kind
    model: str | None
    memory_mib: int | None
    total: int
    held: int
    free: int
    unavailable: int
    unhealthy: int
    profile: str | None


class NodeRow(TypedDict):
    cluster: str
    name: str
    state: State
    reason: str | None
    cards: int
    faults: list[str]
    usage_known: bool
    pools: list[PoolRow]


class WorkRow(TypedDict):
    cluster: str
    team: str | None
    name: str
    id: str | None
    user: str | None
    gpus: int


class HolderRow(WorkRow):
    node: str
    resource: str
    status: str | None
    devices: Sequence[str]
    sharers: Sequence[str]
    since: Time
    ends: Time


class WaitingRow(WorkRow):
    reason: str
    explanation: str
    count: int
    cause: str
    since: Time
    starts: Time


class JobRow(WorkRow):
    kind: str
    state: JobState
    members: int
    running: int
    nodes: Sequence[str]


class ForecastRow(TypedDict):
    cluster: str
    id: str | None
    name: str | None
    likely: Time
    by: Time
    basis: Basis


class CauseRow(TypedDict):
    """It also has the figures that go with its code."""

    code: str
    text: str
    cluster: str | None


class PlacementRow(TypedDict):
    cluster: str
    node: str
    role: str
    members: int


class CostRow(TypedDict):
    amount: float
    currency: str
    unpriced: Sequence[str]


def iso(moment: float | None) -> str | None:
    if moment is None or not 0 < moment < 2**37:
        return None
    return datetime.fromtimestamp(moment, UTC).isoformat(timespec="seconds").replace("+00:00", "Z")


def node_row(cluster: ClusterView, node: Node) -> NodeRow:
    return {
        "cluster": cluster.name,
        "name": node.name,
        "state": node.state,
        "reason": trouble_text(node.reason) or None,
        "cards": node.cards,
        "faults": [trouble_text(fault) for fault in node.faults],
        "usage_known": not cluster.snapshot.usage_unknown,
        "pools": [_pool_row(pool) for pool in node.pools if pool.total],
    }


def _pool_row(pool: Pool) -> PoolRow:
    return {
        "resource": pool.resource,
        "kind": pool.kind,
        "model": pool.model,
        "memory_mib": pool.memory_mib,
        "total": pool.total,
        "held": pool.held,
        "free": pool.free,
        "unavailable": pool.unavailable,
        "unhealthy": pool.unhealthy,
        "profile": pool.profile,
    }


def holder_row(cluster: ClusterView, holder: Member) -> HolderRow:
    return {
        "cluster": cluster.name,
        "node": holder.node,
        "name": holder.name,
        "team": holder.team,
        "user": holder.user,
        "resource": holder.resource,
        "gpus": holder.gpus,
        "id": holder.id,
        "status": holder_status(holder),
        "devices": holder.devices,
        "sharers": holder.sharers,
        "since": iso(holder.since),
        "ends": iso(holder.ends),
    }


def waiting_row(cluster: ClusterView, queued: Queued) -> WaitingRow:
    job, wait, explanation = queued
    return {
        "cluster": cluster.name,
        "name": job.name,
        "team": job.team,
        "gpus": job.gpus,
        "reason": wait.scheduler_code,
        "explanation": in_brief(explanation),
        "user": job.user,
        "id": job.id,
        "count": job.tasks,
        "cause": wait.cause,
        "since": iso(job.since),
        "starts": iso(wait.starts),
    }


def job_row(cluster: ClusterView, job: Job) -> JobRow:
    is_slurm = cluster.snapshot.dialect.snippet_format == "sbatch"
    return {
        "cluster": cluster.name,
        "team": job.key.team,
        "name": job.name,
        "id": job.whole_id,
        "kind": job.key.kind or ("job" if is_slurm else "Pod"),
        "user": job.user,
        "state": job.state,
        "members": job.all_members,
        "running": job.running,
        "gpus": job.all_gpus,
        "nodes": job.nodes,
    }


def forecast_row(cluster: ClusterView, job: Job, forecast: Forecast) -> ForecastRow:
    return {
        "cluster": cluster.name,
        "id": job.id,
        "name": job.name or None,
        "likely": iso(forecast.likely),
        "by": iso(forecast.by),
        "basis": forecast.basis,
    }


def cause_row(cluster: ClusterView | None, reason: Reason) -> CauseRow:
    figures = msgspec.to_builtins(reason)
    row: CauseRow = {"code": figures["code"], "text": in_full(reason), "cluster": cluster.name if cluster else None}
    return cast(CauseRow, row | figures)


def placement_rows(cluster: ClusterView, placement: Placement | None) -> list[PlacementRow]:
    return [
        {"cluster": cluster.name, "node": offer.node.name, "role": role.name, "members": members}
        for role, members, offer in (placement.assignments if placement else ())
    ]


def cost_row(cost: Cost | None) -> CostRow | None:
    return {"amount": round(cost.amount, 2), "currency": cost.currency, "unpriced": cost.unpriced} if cost else None


def fits_now(sizes: Sizes) -> dict[str, bool]:
    return {str(size): sizes.get(size, False) for size in SIZES}
