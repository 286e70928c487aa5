"""The quotas that apply to a user or a team, and what is left of each."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from bot.engine import binding_quotas, set_aside_under
from bot.model import Job, Member, Partition, Quota, Snapshot, satisfies
from bot.model.amounts import LIMIT
from bot.model.identities import Traits, identities, identity_for
from bot.model.per_snapshot import once_per_snapshot
from bot.model.reasons import OverQuota, Reason
from bot.model.rules import SUBMITTED

_NEEDED_BY_EVERY_JOB = ("cpu", "memory", "cpu" + LIMIT, "memory" + LIMIT, "jobs", "pods", SUBMITTED)


class Headroom(NamedTuple):
    quota: Quota
    owners: tuple[str, ...]  # none, if it is for anyone
    used: int
    binds: bool = True  # on a job with no special queue, class or QOS

    @property
    def left(self) -> int:
        return max(0, self.quota.limit_now - self.used)

    @property
    def stops_every_job(self) -> bool:
        """It is on something besides GPUs that every job needs, and all of that is taken."""
        is_needed = self.quota.resource in _NEEDED_BY_EVERY_JOB
        return is_needed and self.binds and self.used > 0 and self._is_at_its_ceiling

    @property
    def may_only_borrow(self) -> bool:
        """Its own is used up, but it is allowed more from its cohort."""
        return not (self.left or self.quota.stopped or self._is_at_its_ceiling)

    @property
    def _is_at_its_ceiling(self) -> bool:
        """With all that it may borrow."""
        most = self.quota.most_now
        return most is not None and self.used >= most


def every_gpu_quota(snapshot: Snapshot) -> Iterator[Headroom]:
    """A limit per user or per account stands once for each that uses any of it."""
    for quota in snapshot.quotas:
        if not quota.counts_gpus or quota.is_minimum:
            continue
        owners = quota.scope_of("user") or quota.scope_of("team")
        in_use = {name: used for name, used in quota.used.items() if used}
        for name, used in (in_use or {"": 0}).items():
            yield Headroom(quota, (name,) if name else owners, used + set_aside_under(snapshot, quota))


def headroom_of(snapshot: Snapshot, team: str | None, user: str | None) -> list[Headroom]:
    """Every GPU limit that any of their jobs could meet, and the other limits that all of them do."""
    options = identities(snapshot, team, user, {})
    names = dict.fromkeys(name for node in snapshot.nodes for name in node.partitions)
    partitions = [snapshot.partition(name) for name in names]

    # A limit binds every ordinary job only if it does so in every partition.
    binding_by_partition = [
        {quota.name for quota in binding_quotas(snapshot.quotas, traits)} for traits in _ways_in(partitions, options)
    ]
    rows: dict[tuple[str, str, str], Headroom] = {}
    for option in options:
        for traits in _ways_in(partitions, [option]):
            quotas = binding_quotas(snapshot.quotas, traits)
            if snapshot.profile.team == "namespace":  # its quotas for special jobs count too
                quotas += [quota for quota in snapshot.quotas if traits.get("team") in quota.scope_of("team")]
                quotas += _of_gang_queues(snapshot, team) if team else []
            for quota in quotas:
                binds = all(quota.name in binding for binding in binding_by_partition)
                if (binds or quota.counts_gpus) and not quota.is_minimum and (user or quota.per != "user"):
                    used = quota.used_by(traits) + set_aside_under(snapshot, quota)
                    row = Headroom(quota, (_whose(quota, traits),), used, binds)
                    rows.setdefault((quota.name, quota.resource, quota.per + quota.family), row)
    return list(rows.values())


def _whose(quota: Quota, traits: Traits) -> str:
    """A user's own limit is theirs. Any other, with its use, is their team's."""
    is_their_own = quota.per == "user" or quota.scope_of("user")
    own, team = traits.get("user", ""), traits.get("team", "")
    return own if is_their_own else team or own


def holders_of_quota(snapshot: Snapshot, job: Job, causes: Sequence[Reason]) -> list[Member]:
    """Whose GPUs count against the first limit that this job is over, the largest first."""
    over = next((cause for cause in causes if isinstance(cause, OverQuota) and cause.used), None)
    if over is None:
        return []
    quotas = [it for it in snapshot.quotas if (it.name, it.resource, it.per) == (over.quota, over.resource, over.per)]
    if any(quota.scope_of("gang-queue") for quota in quotas):  # we don't keep which queue a running pod came through
        return []
    own = {"team": job.team, "user": job.user}

    def counts(holder: Member, quota: Quota) -> bool:
        traits = {"team": holder.team, "user": holder.user, "partition": holder.partition, "qos": holder.qos}
        known = {trait: value or "" for trait, value in traits.items()}
        in_scope = all(rule.met_by(known) for rule in quota.scope if rule.key in known)
        return in_scope and (quota.per not in own or traits[quota.per] == own[quota.per])

    holders = []
    for node in snapshot.nodes:
        for holder in node.holders:
            is_counted = not quotas[0].counts_gpus or node.pool(holder.resource).answers_to(over.resource)
            if is_counted and any(counts(holder, quota) for quota in quotas):
                holders.append(holder)
    return sorted(holders, key=lambda holder: -holder.gpus)


def waiting_under(snapshot: Snapshot, quota: Quota) -> int:
    """The GPUs that it counts as used although nobody holds them: those of the pods that it let in, and that wait."""
    if quota.scope_of("gang-queue"):
        return set_aside_under(snapshot, quota)
    gpus = 0
    for team in quota.scope_of("team"):
        for part in _let_in_by_quotas(snapshot).get(team, ()):
            if part.shape.resource == quota.resource and satisfies(dict(part.traits, team=team), quota.scope):
                gpus += part.gpus
    return gpus


@once_per_snapshot
def _let_in_by_quotas(snapshot: Snapshot) -> dict[str, list[Job]]:
    by_team = defaultdict(list)
    for part in snapshot.waiting:
        if part.already_admitted:
            by_team[part.team or ""].append(part)
    return by_team


def models_beyond(snapshot: Snapshot, limits: Sequence[Headroom]) -> list[str]:
    """The labels of the pools that none of these limits on GPUs counts."""
    counted = {limit.quota.resource for limit in limits if limit.quota.counts_gpus}
    pools = {(pool.label, pool.resource, pool.aliases): pool for node in snapshot.nodes for pool in node.pools}
    beyond = [pool.label for pool in pools.values() if pool.total and not any(map(pool.answers_to, counted))]
    return list(dict.fromkeys(beyond)) if counted else []


def _of_gang_queues(snapshot: Snapshot, team: str) -> list[Quota]:
    """Gang queues are open to every team. Its own, if it has any, are those that it waits in or that bear its name."""
    quotas = [quota for quota in snapshot.quotas if quota.scope_of("gang-queue")]
    if not quotas:
        return []
    own = {dict(job.traits).get("gang-queue") for job in snapshot.waiting if job.team == team}
    own |= {name for name in snapshot.queues if name.partition("/")[2] == team}
    return [quota for quota in quotas if own.intersection(quota.scope_of("gang-queue"))] or quotas


def _ways_in(partitions: Sequence[Partition], options: Sequence[Traits]) -> list[Traits]:
    """The traits that a job would have in each partition that lets it in."""
    if not partitions:
        return list(options[:1])
    found = [identity_for(partition, options) for partition in partitions]
    return [traits for traits in found if traits]
