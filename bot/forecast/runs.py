"""A cluster's waiting and running jobs, in the terms of its history."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeVar

from bot.model import Job, Member, Snapshot
from bot.model.job_runs import JobRun

Part = TypeVar("Part", Member, Job)


class Running(NamedTuple):
    run: JobRun
    members: Sequence[Member]  # those with GPUs first


def run_id(part: Member | Job) -> str:
    """The same for every member of a job, waiting or running. An array's tasks each have their own."""
    if part.id:
        return part.id
    return f"{part.team}/{part.owner.name if part.owner else part.name}"


def by_run(parts: Iterable[Part]) -> dict[str, list[Part]]:
    grouped = defaultdict(list)
    for part in parts:
        grouped[run_id(part)].append(part)
    return grouped


def waiting_run(job: Job, now: float) -> JobRun:
    return JobRun(
        id=run_id(job),
        submitted=job.since or now,
        gpus=job.gpus,
        limit=job.seconds,
        line=line_of(job),
        team=job.team or "",
        user=job.user or job.team or "",
        name=job.owner.name if job.owner else job.name,
    )


def running_run(holders: Sequence[Member], now: float) -> JobRun:
    first = holders[0]
    started = max(holder.since or now for holder in holders)
    return JobRun(
        id=run_id(first),
        submitted=min(first.submitted or started, started),
        gpus=sum(holder.gpus for holder in holders),
        started=started,
        limit=max(1, first.ends - started) if first.ends else None,
        line=first.partition or "",
        team=first.team,
        user=first.user or first.team,
        name=first.job_name,
    )


def running_jobs(snapshot: Snapshot) -> list[Running]:
    """With the members that have a time limit and no GPUs, since a GPU job may need their processors."""
    without_gpus = [member for member in snapshot.members if member.ends and not member.gpus]
    jobs = []
    for members in by_run([*snapshot.holders, *without_gpus]).values():
        holders = [member for member in members if member.gpus]
        jobs.append(Running(running_run(holders or members, snapshot.observed_at), members))
    return jobs


def line_of(job: Job) -> str:
    return job.partitions[0] if job.partitions else ""


def is_a_service(part: Member | Job) -> bool:
    """Its replicas are replaced when they end."""
    return part.owner is not None and not part.owner.is_gang and not part.id
