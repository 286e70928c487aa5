"""The jobs that run now, each with its members."""

from collections.abc import Sequence
from typing import NamedTuple

from bot.model import Job, Member, Snapshot
from bot.model.job_runs import JobRun, by_run, unseated_run


class Running(NamedTuple):
    run: JobRun
    members: Sequence[Member]  # those with GPUs first


def running_jobs(snapshot: Snapshot) -> list[Running]:
    """With the members that have a time limit and no GPUs, since a GPU job may need their processors."""
    without_gpus = [member for member in snapshot.members if member.ends and not member.gpus]
    jobs = []
    for members in by_run([*snapshot.holders, *without_gpus]).values():
        holders = [member for member in members if member.gpus]
        jobs.append(Running(unseated_run(holders or members, snapshot.observed_at), members))
    return jobs


def is_overdue(member: Member, now: float) -> bool:
    """It has outlived its time limit, so nothing says when it will end."""
    return member.ends is not None and member.ends <= now and member.status != "ending"


def is_a_service(part: Member | Job) -> bool:
    """Its replicas are replaced when they end."""
    return part.owner is not None and not part.owner.is_gang and part.owner.kind != "array"
