"""Put the members that are placed and the parts that wait together into the jobs that people submitted."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence

from msgspec.structs import replace

from bot.model.jobs import Job, JobKey, Role, job_id_or_name, key_of
from bot.model.nodes import Member
from bot.model.per_snapshot import once_per_snapshot
from bot.model.snapshot import Snapshot


class Jobs(Mapping[JobKey, Job]):
    """The jobs that hold GPUs or wait for some. Of tens of thousands, each is put together only when looked up."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot

    @property
    def waiting_parts(self) -> dict[JobKey, list[Job]]:
        return _waiting_parts(self._snapshot)

    def __getitem__(self, key: JobKey) -> Job:
        parts = self.waiting_parts.get(key, ())
        if parts and key.kind is None:  # it is all in one part
            return job_of((), parts)
        namesakes = _placed(self._snapshot).get(key.id_or_name, ())
        placed = [member for member in namesakes if member.team == key.team and key_of(member) == key]
        if not parts and not any(member.gpus for member in placed):
            raise KeyError(key)
        return job_of(placed, parts)

    def __iter__(self) -> Iterator[JobKey]:
        return iter(dict.fromkeys([*map(key_of, self._snapshot.holders), *self.waiting_parts]))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def of_several_members(self, holders: Iterable[Member]) -> list[Job]:
        """The jobs of these holders that have several members. Most have one, and are not even put together."""
        placed = _placed(self._snapshot)
        partly_waiting = {key.id_or_name for key in self.waiting_parts if key.kind}
        keys: dict[JobKey, None] = {}
        for holder in holders:
            name = job_id_or_name(holder)
            if len(placed[name]) > 1 or name in partly_waiting:
                keys[key_of(holder)] = None
        jobs = [self[key] for key in keys]
        return [job for job in jobs if job.all_members > 1]

    @property
    def waiting(self) -> dict[JobKey, Job]:
        """Those of which any part waits."""
        return _waiting(self._snapshot)


@once_per_snapshot
def _waiting(snapshot: Snapshot) -> dict[JobKey, Job]:
    jobs = Jobs(snapshot)
    return {key: jobs[key] for key in jobs.waiting_parts}


@once_per_snapshot
def _waiting_parts(snapshot: Snapshot) -> dict[JobKey, list[Job]]:
    """Parts with GPUs come first. A launcher counts only if its job holds GPUs or waits for some."""
    parts: dict[JobKey, list[Job]] = {}
    for part in snapshot.waiting:
        parts.setdefault(key_of(part), []).append(part)
    owners = {helper.owner.name for helper in snapshot.waiting_helpers if helper.owner}
    holders = snapshot.holders if owners else ()
    holding = {key_of(holder) for holder in holders if holder.owner and holder.owner.name in owners}
    for helper in snapshot.waiting_helpers:
        if (key := key_of(helper)) in parts or key in holding:
            parts.setdefault(key, []).append(helper)
    return parts


@once_per_snapshot
def _placed(snapshot: Snapshot) -> dict[str, list[Member]]:
    """By their jobs' ids or names, since making a key for each would take twice as long."""
    placed: dict[str, list[Member]] = {key.id_or_name: [] for key in _waiting_parts(snapshot)}
    for holder in snapshot.holders:
        placed.setdefault(job_id_or_name(holder), []).append(holder)
    for helper in snapshot.helpers:
        if (name := job_id_or_name(helper)) in placed:
            placed[name].append(helper)
    return placed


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
    rules = {rule for part in parts for role in part.roles for rule in role.rules}
    for part in parts:
        for role in part.roles:
            matched_by = frozenset(rule for rule in rules if rule.matches(part.team, dict(role.labels)))
            key = role.name, role.shape, role.rules, part.partitions, matched_by
            members = role.members + (roles[key].members if key in roles else 0)
            roles[key] = replace(role, members=members, partitions=part.partitions)
    return replace(
        first,
        roles=tuple(sorted(roles.values(), key=lambda role: -role.members * role.shape.gpus)),
        total_gpus=None,
        division=None,
        unjudged=tuple(dict.fromkeys(doubt for part in parts for doubt in part.unjudged)),
    )
