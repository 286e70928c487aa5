"""Which quotas bind a request, and by how much it would exceed them."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from bot.model import Pool, Quota, Request, Snapshot, satisfies
from bot.wording import count, cpus, duration, size

Traits = Mapping[str, str]


class Charge(NamedTuple):
    """What a request would take from one quota."""

    quota: Quota
    used: int
    asked: int

    @property
    def over(self) -> int:
        return self.used + self.asked - self.quota.limit

    @property
    def briefly(self) -> str:
        return f"{amount(self.quota, self.over)} over quota"

    def __str__(self) -> str:
        quota = self.quota
        limit = f"{amount(quota, quota.limit)}{f' per {quota.per}' if quota.per else ''}"
        used = f", with {amount(quota, self.used)} in use" if self.used else ""
        note = f"; {quota.note}" if quota.note else ""
        return f"{self.briefly}: {quota.name} allows {limit}{used}{note}"


def amount(quota: Quota, value: int) -> str:
    if quota.counts_gpus:
        return count(value, "GPU")
    if quota.resource.startswith("cpu"):
        return cpus(value)
    if quota.resource.startswith("memory"):
        return size(value)
    if quota.resource == "time":
        return duration(value)
    return count(value, quota.resource.removesuffix("s"))


def identities(request: Request, snapshot: Snapshot) -> list[Traits]:
    """The traits that the job could be submitted with, the user's defaults first."""
    named = {"team": request.team, "user": request.user}
    stated = dict(request.traits) | {trait: value for trait, value in named.items() if value}
    if (own := snapshot.users.get(request.user or "")) is None:
        return [stated]
    return [{**it, **stated} for it in own if all(it.get(trait, value) == value for trait, value in stated.items())]


def binding(quotas: Iterable[Quota], traits: Traits) -> list[Quota]:
    applicable = [quota for quota in quotas if satisfies(traits, quota.scope)]
    first_rank: dict[tuple[str, str], int] = {}
    for quota in sorted(applicable, key=lambda quota: quota.rank):
        first_rank.setdefault((quota.family, quota.resource), quota.rank)
    return [quota for quota in applicable if quota.rank == first_rank[quota.family, quota.resource]]


def charges(quotas: Iterable[Quota], traits: Traits, request: Request, pool: Pool) -> Iterator[Charge]:
    per_node = {
        **dict.fromkeys(("cpu", "cpu limit"), request.cpu_milli_needed),
        **dict.fromkeys(("memory", "memory limit"), request.memory_bytes_needed),
        **dict.fromkeys(("pods", "nodes"), 1),
        **dict.fromkeys((pool.resource, *pool.aliases), request.gpus),
        **dict(request.other_gpus),
        **dict(request.charges),
    }
    per_job = {"jobs": 1, "time": int(request.seconds or 0)}
    for quota in binding(quotas, traits):
        times = 1 if quota.per == "node" else request.nodes * (request.copies if quota.all_at_once else 1)
        asked = per_job.get(quota.resource, per_node.get(quota.resource, 0) * times)
        yield Charge(quota, quota.used_by(traits), asked)
