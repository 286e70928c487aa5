"""Jobs and their members, as several questions publish them."""

from collections.abc import Sequence
from typing import TypedDict

from bot.model import Job, Member
from bot.model.jobs import JobState
from bot.model.money import Cost
from bot.questions.cluster import ClusterView
from bot.questions.rows import Time, iso
from bot.status.queue import Queued
from bot.wording.jobs import holder_status
from bot.wording.reasons import in_brief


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


class CostRow(TypedDict):
    amount: float
    currency: str
    unpriced: Sequence[str]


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
    return {
        "cluster": cluster.name,
        "team": job.key.team,
        "name": job.name,
        "id": job.whole_id,
        "kind": job.key.kind or cluster.snapshot.profile.plain_kind,
        "user": job.user,
        "state": job.state,
        "members": job.all_members,
        "running": job.running,
        "gpus": job.all_gpus,
        "nodes": job.nodes,
    }


def cost_row(cost: Cost | None) -> CostRow | None:
    return {"amount": round(cost.amount, 2), "currency": cost.currency, "unpriced": cost.unpriced} if cost else None
