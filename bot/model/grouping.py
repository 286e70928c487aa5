"""Put the members that are placed and the parts that wait together into the jobs that people submitted."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence

from msgspec.structs import replace

from bot.model.jobs import Job, JobKey, Role, key_of
from bot.model.nodes import Member
from bot.model.snapshot import Snapshot


def jobs_of(snapshot: Snapshot, holders: Iterable[Member], waiting: Iterable[Job]) -> dict[JobKey, Job]:
    """Of these members and parts with GPUs. Each job also gets its members without any."""
    placed: dict[JobKey, list[Member]] = defaultdict(list)
    parts: dict[JobKey, list[Job]] = defaultdict(list)
    for holder in holders:
        placed[key_of(holder)].append(holder)
    for part in waiting:
        parts[key_of(part)].append(part)
    keys = dict.fromkeys([*placed, *parts])
    for helper in snapshot.helpers:
        if (key := key_of(helper)) in keys:
            placed[key].append(helper)
    for part in snapshot.waiting_helpers:
        if (key := key_of(part)) in keys:
            parts[key].append(part)
    return {key: job_of(placed.get(key, ()), parts.get(key, ())) for key in keys}


def job_of(placed: Sequence[Member], waiting: Sequence[Job] = ()) -> Job:
    """The first part that waits speaks for the job, or else its first member does."""
    job = _all_that_waits(waiting) if waiting else _placed_whole(placed[0])
    users = [member.user for member in placed] + [part.user for part in waiting]
    return replace(
        job,
        name=job.owner.name if job.owner else job.name,
        user=next(filter(None, users), None),
        placed=tuple(placed),
        waiting=tuple(waiting),
    )


def _placed_whole(first: Member) -> Job:
    return Job(roles=(), name=first.name, team=first.team, id=first.id, owner=first.owner, since=first.since)


def _all_that_waits(parts: Sequence[Job]) -> Job:
    """An array's tasks start one by one, so there it is only the first."""
    first = parts[0]
    if first.owner is None or first.is_array:
        return first
    roles: dict[Hashable, Role] = {}
    for part in parts:
        for role in part.roles:
            key = role.name, role.shape, role.rules, part.partitions
            members = role.members + (roles[key].members if key in roles else 0)
            roles[key] = replace(role, members=members, partitions=part.partitions)
    return replace(
        first,
        roles=tuple(sorted(roles.values(), key=lambda role: -role.members * role.shape.gpus)),
        total_gpus=None,
        unjudged=tuple(dict.fromkeys(doubt for part in parts for doubt in part.unjudged)),
    )
