"""As whom a job could be submitted: with which account, QOS and queue."""

from collections.abc import Mapping, Sequence

from bot.model import Job, Partition, Snapshot

Traits = Mapping[str, str]
"""What quotas and partitions select jobs by: team, user, qos, partition and so on."""


def identities(snapshot: Snapshot, team: str | None, user: str | None, traits: Traits) -> list[Traits]:
    """The traits that a job could be submitted with, the user's defaults first."""
    stated = {**snapshot.team_defaults.get(team or "", {}), **traits}
    if team:
        stated["team"] = team
    if user:
        stated["user"] = user
    if user is None or user not in snapshot.users:
        return [stated]
    found: list[Traits] = []
    for association in snapshot.users[user]:
        if all(association.get(trait, value) == value for trait, value in stated.items()):
            found.append({**association, **stated})
    return found


def identities_of(snapshot: Snapshot, job: Job) -> list[Traits]:
    return identities(snapshot, job.team, job.user, dict(job.traits))


def identity_for(partition: Partition, options: Sequence[Traits]) -> Traits | None:
    """The first option that gets in. Another account or QOS is a way into a partition, never past a quota."""
    for traits in options:
        rules_met = all(rule.met_by(traits) for rule in partition.admits if rule.key in traits)
        if rules_met and traits.get("partition", partition.name) == partition.name:
            return {**traits, "partition": partition.name}
    return None
