"""The jobs that run now, each with its members."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from bot.model import Job, Member, Snapshot
from bot.model.job_runs import JobRun, run_id, unseated_run
from bot.model.units import MINUTE

_STUCK_AFTER = 5 * MINUTE  # past its grace period, as a pod is whose GPU hangs


class Running(NamedTuple):
    run: JobRun
    members: Sequence[Member]  # those with GPUs first


def running_jobs(snapshot: Snapshot) -> list[Running]:
    """With the members that have a time limit and no GPUs, since a GPU job may need their processors."""
    now = snapshot.observed_at
    without_gpus = [member for member in snapshot.members if (member.ends or member.gone_by) and not member.gpus]
    by_id = defaultdict(list)
    for member in (*snapshot.holders, *without_gpus):
        by_id[id_in_plan(member, now)].append(member)

    jobs = []
    for plan_id, members in by_id.items():
        holders = [member for member in members if member.gpus] or members
        if _will_soon_be_gone(members[0], now):
            until_gone = [replace(member, ends=member.gone_by) for member in holders]
            run = replace(unseated_run(until_gone, now), id=plan_id)
        else:
            run = unseated_run(holders, now)
        jobs.append(Running(run, members))
    return jobs


def id_in_plan(member: Member, now: float) -> str:
    """A pod that terminates is a job of its own, since the rest of its job, or a job of its name, may go on."""
    return f"{member.label} terminating" if _will_soon_be_gone(member, now) else run_id(member)


def _will_soon_be_gone(member: Member, now: float) -> bool:
    return member.gone_by is not None and now < member.gone_by + _STUCK_AFTER


def is_overdue(member: Member, now: float) -> bool:
    """It has outlived its time limit, so nothing says when it will end."""
    return member.ends is not None and member.ends <= now and member.status != "ending"


def is_a_service(part: Member | Job) -> bool:
    """Its replicas are replaced when they end."""
    return part.owner is not None and not part.owner.is_gang and part.owner.kind != "array"
