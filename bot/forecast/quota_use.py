"""A cluster's quotas, as planned jobs start and end."""

from collections.abc import Hashable, Sequence

from msgspec.structs import replace

from bot.engine import charges
from bot.model import Job, Member, Pool, Quota, Shape, Snapshot, satisfies
from bot.model.amounts import Amounts
from bot.model.identities import Traits, identities
from bot.model.rules import LICENCES, MINUTES


class QuotaUse:
    def __init__(self, snapshot: Snapshot) -> None:
        # Running jobs don't say which flavor or licences they have, so those are left out.
        tracked = [it for it in snapshot.quotas if not it.is_detail and not it.resource.endswith((MINUTES, LICENCES))]
        self.quotas = [replace(quota, nodes_in_use={}) for quota in tracked]
        self._snapshot = snapshot
        # Nor do they say which queue they came through, so we go by their team's waiting jobs.
        queued = () if snapshot.profile.has_partitions else snapshot.waiting
        self._queues = {job.team: dict(job.traits) for job in queued if job.traits}
        self._known: dict[Hashable, tuple[Traits, list[int]]] = {}

    def add(self, holders: Sequence[Member], pool: Pool, sign: int) -> None:
        """Charge one job's holders to its quotas; or with a sign of -1, refund them."""
        first = holders[0]
        traits, indexes = self._applying_to(first.team, first.user, first.partition, first.qos)
        if not indexes:
            return
        resources = {"cpu", "memory"}.union(*(holder.amounts for holder in holders))
        shape = Shape(
            gpus=sum(holder.gpus for holder in holders),
            resource=first.resource,
            amounts=Amounts({it: sum(holder.amounts[it] for holder in holders) for it in resources}),
        )
        for index in indexes:
            quota = self.quotas[index]
            for charge in charges([quota], traits, Job.of(shape), shape, pool):
                asked = len(holders) if quota.resource in ("nodes", "pods") else charge.asked
                used = {**quota.used, traits.get(quota.per, ""): max(0, charge.used + sign * asked)}
                self.quotas[index] = replace(quota, used=used)

    def is_used_up_for(self, job: Job) -> bool:
        if not self.quotas:
            return False
        partition = job.partitions[0] if job.partitions else None
        traits, indexes = self._applying_to(job.team, job.user, partition, dict(job.traits).get("qos"))
        pool = Pool(job.shape.resource or "", aliases=((job.shape.resource or "").partition(":")[0],))
        quotas = [self.quotas[index] for index in indexes]
        return any(charge.is_exceeded for charge in charges(quotas, traits, job, job.shape, pool))

    def _applying_to(
        self, team: str | None, user: str | None, partition: str | None, qos: str | None
    ) -> tuple[Traits, list[int]]:
        """The traits of such a job, and where in `quotas` those that count it are."""
        key = team, user, partition, qos
        if key not in self._known:
            stated = self._queues.get(team, {}) | ({"qos": qos} if qos else {})
            traits = next(iter(identities(self._snapshot, team, user, stated)), stated)
            traits = {**traits, "partition": partition} if partition else traits
            indexes = [
                index
                for index, quota in enumerate(self.quotas)
                if quota.per not in ("job", "node") and quota.resource != "time" and satisfies(traits, quota.scope)
            ]
            self._known[key] = traits, indexes
        return self._known[key]


def could_bind(quota: Quota, job: Job) -> bool:
    """A quick first test, for clusters with thousands of quotas."""
    for rule in quota.scope:
        named = job.team if rule.key == "team" else job.user if rule.key == "user" else None
        if named and rule.operator == "In" and named not in rule.values:
            return False
    return True
