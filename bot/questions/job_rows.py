"""Jobs and their members, as several questions publish and list them."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, Self

from msgspec import Struct

from bot.languages import tr
from bot.model import Job, Member
from bot.model.jobs import JobState
from bot.model.money import Cost
from bot.questions.cluster import ClusterView
from bot.questions.context import Context
from bot.questions.published import Timestamp, Words
from bot.status import Explanation, JobStatus
from bot.wording.document import MARKS, Line
from bot.wording.jobs import ailment_text, holder_name, holder_status
from bot.wording.reasons import in_brief

_MOST_AILING_NAMED = 3


class WorkRow(Struct):
    cluster: ClusterView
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
    since: Timestamp | None
    ends: Timestamp | None

    @classmethod
    def of(cls, cluster: ClusterView, holder: Member) -> Self:
        return cls(
            cluster=cluster,
            team=holder.team,
            name=holder.name,
            id=holder.id,
            user=holder.user,
            gpus=holder.gpus,
            node=holder.node,
            resource=holder.resource,
            status=holder_status(holder, cluster.work.is_stalled(holder)),
            devices=holder.devices,
            sharers=holder.sharers,
            since=Timestamp.of(holder.since),
            ends=Timestamp.of(holder.ends),
        )


class WaitingRow(WorkRow):
    reason: str
    explanation: Words
    count: int
    cause: str
    since: Timestamp | None
    starts: Timestamp | None

    @classmethod
    def of(cls, queued: "QueuedJob", part: Job) -> Self:
        """A part has its job's explanation, unless the scheduler holds it back for a reason of its own."""
        cluster, job, explanation = queued
        assert part.wait
        reason = explanation.reason if cluster.work.status_of(job).explains(part) else part.wait.reason
        return cls(
            cluster=cluster,
            team=part.team,
            name=part.name,
            id=part.id,
            user=part.user,
            gpus=part.gpus,
            reason=part.wait.scheduler_code,
            explanation=Words(in_brief, reason),
            count=part.tasks,
            cause=part.wait.cause,
            since=Timestamp.of(part.since),
            starts=Timestamp.of(part.wait.starts),
        )


class JobRow(WorkRow):
    kind: str
    state: JobState | Literal["ended"]
    members: int
    running: int
    nodes: Sequence[str]

    @classmethod
    def of(cls, cluster: ClusterView, job: Job) -> Self:
        return cls(
            cluster=cluster,
            team=job.key.team,
            name=job.name,
            id=job.whole_id,
            user=job.user,
            gpus=job.all_gpus,
            kind=job.key.kind or cluster.snapshot.profile.plain_kind,
            state="ended" if job.ending else job.state,
            members=job.all_members,
            running=0 if job.ending else job.running,
            nodes=job.nodes,
        )


class CostRow(Cost, frozen=True, omit_defaults=False):
    """Unlike a stored cost, it is rounded, and always has `unpriced`."""

    @classmethod
    def of(cls, cost: Cost | None) -> Self | None:
        return cls(round(cost.amount, 2), cost.currency, cost.unpriced) if cost else None


class QueuedJob(NamedTuple):
    cluster: ClusterView
    job: Job
    explanation: Explanation


def holder_text(cluster: ClusterView, holder: Member) -> str:
    return holder_name(holder, cluster.work.is_stalled(holder))


def ailment_lines(context: Context, ailing: Sequence[tuple[ClusterView, JobStatus]]) -> list[Line]:
    """A line for each of the first few jobs that look stalled, or that have a broken member."""
    lines = []
    for cluster, status in ailing[:_MOST_AILING_NAMED]:
        name = context.with_cluster(cluster, status.job.label)
        mark = MARKS["stalled" if status.stall else "warning"]
        lines.append(Line(f"{mark} {ailment_text(status, name)}", context.job_button(cluster, status.job)))
    if len(ailing) > len(lines):
        lines.append(Line(tr("And {number} more.", number=len(ailing) - len(lines))))
    return lines
