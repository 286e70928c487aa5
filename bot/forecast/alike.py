"""Which waiting jobs are alike on an empty cluster. A queue has hundreds of users, and few different requests."""

from collections.abc import Hashable

from msgspec.structs import replace

from bot.engine import demands_of
from bot.model import Job, Snapshot
from bot.model.per_snapshot import once_per_snapshot


def demands_when_empty(snapshot: Snapshot, job: Job) -> Hashable:
    """With nothing in use, users differ only in their associations, and in the rules that name them."""
    if not job.user or job.user in _users_named_by_rules(snapshot):
        return demands_of(job)
    associations = snapshot.users.get(job.user)
    may_submit_as = None if associations is None else tuple([tuple(traits.items()) for traits in associations])
    return demands_of(replace(job, user=None)), may_submit_as


@once_per_snapshot
def _users_named_by_rules(snapshot: Snapshot) -> set[str]:
    rules = [rule for quota in snapshot.quotas for rule in quota.scope]
    rules += [rule for partition in snapshot.partitions.values() for rule in partition.admits]
    return {user for rule in rules if rule.key == "user" for user in rule.values}
