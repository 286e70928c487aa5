"""Which quotas bind a request, and by how much it would exceed them."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from bot.model import Pool, Quota, Request, Snapshot, satisfies
from bot.wording import count, cpus, duration, size

Traits = Mapping[str, str]


class Excess(NamedTuple):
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
        used = "" if quota.per in ("job", "node") else f", with {amount(quota, self.used)} in use"
        note = f"; {quota.note}" if quota.note else ""
        return f"{self.briefly}: {quota.name} allows {limit}{used}{note}"


def amount(quota: Quota, value: int) -> str:
    if quota.resource.startswith("cpu"):
        return cpus(value)
    if quota.resource.startswith("memory"):
        return size(value)
    return (
        duration(value) if quota.resource == "time" else count(value, "GPU" if quota.counts_gpus else "job")
    )


def traits_of(request: Request, snapshot: Snapshot) -> dict[str, str]:
    stated = {"team": request.team, "user": request.user}
    defaults = snapshot.users.get(request.user or "", {})
    return {**defaults, **dict(request.traits), **{trait: value for trait, value in stated.items() if value}}


def binding(quotas: Iterable[Quota], traits: Traits) -> list[Quota]:
    applicable = [
        quota
        for quota in quotas
        if satisfies(traits, quota.scope) and (quota.per in ("", "job", "node") or quota.per in traits)
    ]
    first_rank: dict[tuple[str, str], int] = {}
    for quota in sorted(applicable, key=lambda quota: quota.rank):
        first_rank.setdefault((quota.family, quota.resource), quota.rank)
    return [quota for quota in applicable if quota.rank == first_rank[quota.family, quota.resource]]


def worst_excess(quotas: Iterable[Quota], traits: Traits, request: Request, pool: Pool) -> Excess | None:
    per_node = {
        "cpu": request.cpu_milli_needed,
        "cpu limit": request.cpu_milli_needed,
        "memory": request.memory_bytes_needed,
        "memory limit": request.memory_bytes_needed,
        **dict.fromkeys((pool.resource, *pool.aliases), request.gpus),
        **dict(request.other_gpus),
        **dict(request.charges),
    }
    excesses = []
    for quota in binding(quotas, traits):
        asked = per_node.get(quota.resource, 0) * (1 if quota.per == "node" else request.nodes)
        if quota.resource == "jobs":
            asked = 1 if quota.family else request.nodes  # a pod for each node, but one batch job
        elif quota.resource == "time":
            asked = int(request.seconds or 0)
        if asked and (excess := Excess(quota, quota.used_by(traits), asked)).over > 0:
            excesses.append(excess)
    return max(excesses, key=lambda excess: (excess.quota.counts_gpus, excess.over), default=None)
