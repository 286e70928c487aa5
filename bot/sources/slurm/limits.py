"""QOS and associations: who may use how much."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from bot.model import Quota, Requirement
from bot.model.units import MIB, MINUTE
from bot.sources.slurm.gres import parse_gres, parse_tres
from bot.sources.slurm.ledger import Ledger, minutes_in
from bot.sources.slurm.records import NodeRecord, Replies, Tree, dig, dig_number, words

# Slurm takes each kind of limit from the first of these that sets it.
_OVERRIDING_QOS, _PARTITION_QOS, _JOB_QOS, _ASSOCIATION = range(4)

# For each family of limit: what it is counted per, then where its TRES, job and time caps stand.
_QOS_LIMITS = {
    "group": ("", "tres.total", "active_jobs.count", ""),
    "user": ("user", "tres.per.user", "jobs.active_jobs.per.user", ""),
    "account": ("team", "tres.per.account", "jobs.active_jobs.per.account", ""),
    "job": ("job", "tres.per.job", "", "wall_clock.per.job"),
    "node": ("node", "tres.per.node", "", ""),
}
_ASSOCIATION_LIMITS = {
    "group": ("", "tres.total", "jobs.per.count", ""),
    "user": ("user", "", "jobs.active", ""),
    "job": ("job", "tres.per.job", "", "jobs.per.wall_clock"),
    "node": ("node", "tres.per.node", "", ""),
}
_UNITS = {"cpu": 1000, "memory": MIB}  # ours in one of Slurm's

# Limits on a resource times minutes: what each is counted per, and where it stands.
_QOS_MINUTES = {
    "budget": ("", "tres.minutes.total", "tres.minutes.per.qos"),
    "running": ("", "tres.running_minutes"),
    "job minutes": ("job", "tres.minutes.per.job"),
}
_ASSOCIATION_MINUTES = {
    "budget": ("", "tres.group.minutes"),
    "running": ("", "tres.group.active"),
    "job minutes": ("job", "tres.minutes.per.job"),
}


class Accounts:
    """The account tree of this cluster."""

    def __init__(self, replies: Replies) -> None:
        cluster = replies.cluster or next((job.cluster for job in replies.jobs if job.cluster), None)
        self.associations = [a for a in replies.associations if cluster in (None, a.get("cluster"))]
        self._children: dict[str, list[str]] = defaultdict(list)
        for association in self.associations:
            if not association.get("user") and association.get("parent_account"):
                self._children[association["parent_account"]].append(association["account"])

    def under(self, accounts: Iterable[str]) -> tuple[str, ...]:
        found = list(dict.fromkeys(accounts))
        seen = set(found)
        for account in found:
            children = [child for child in self._children.get(account, ()) if child not in seen]
            seen.update(children)
            found += children
        return tuple(found)

    def identities(self) -> dict[str, list[dict[str, str]]]:
        """For each user, every account and QOS that they may submit with, their defaults first."""
        found = defaultdict(list)
        for row in sorted(self.associations, key=lambda row: not row.get("is_default")):
            allowed = words(row.get("qos")) or ["normal"]
            default = dig(row, "default.qos") or "normal"
            for qos in sorted(allowed, key=lambda qos: qos != default) if row.get("user") else ():
                only_in = {"partition": row["partition"]} if row.get("partition") else {}
                found[row["user"]].append({"team": row["account"], "qos": qos, **only_in})
        return dict(found)


def qos_quotas(qos: Tree, partitions: Sequence[Tree], nodes: Sequence[NodeRecord], ledger: Ledger) -> list[Quota]:
    name = qos["name"]
    flags = {flag.lower() for flag in words(qos.get("flags"))}
    overrides = flags & {"overpartqos", "override_partition_qos"}
    scopes = {_OVERRIDING_QOS if overrides else _JOB_QOS: Requirement("qos", "In", (name,))}
    assigned = tuple(p["name"] for p in partitions if name in (dig(p, "qos.assigned"), p.get("qos")))
    if assigned:
        scopes[_PARTITION_QOS] = Requirement("partition", "In", assigned)
    totals = _totals(nodes, assigned) if "relative" in flags else None
    title, every_scope = f"QOS {name}", [[scope] for scope in scopes.values()]

    quotas = []
    for family, per, resource, limit in _limits(dig(qos, "limits.max") or {}, _QOS_LIMITS):
        if totals is not None and resource not in ("jobs", "time"):
            percent = limit // _UNITS.get(resource, 1)
            limit = totals[resource] * percent // 100
        quotas.append(ledger.charged(Quota(title, resource, limit, per=per, family=family), every_scope))
    for quota in _minutes(title, dig(qos, "limits.max") or {}, _QOS_MINUTES):
        quotas.append(ledger.charged(quota, every_scope, spender=("qos", name)))
    for resource, least in parse_tres(_tres_string(dig(qos, "limits.min.tres.per.job"))).items():
        quotas.append(Quota(title, resource, least, per="job", family="minimum", is_minimum=True))
    return [replace(quota, scope=(scope,), rank=rank) for quota in quotas for rank, scope in scopes.items()]


def _totals(nodes: Sequence[NodeRecord], partitions: Sequence[str]) -> Counter[str]:
    """What a relative QOS's limits are percentages of: its partition if it has one, or else the cluster."""
    totals: Counter[str] = Counter()
    for node in nodes:
        if partitions and set(partitions).isdisjoint(words(node.partitions)):
            continue
        totals.update({"nodes": 1, "cpu": node.cpu_milli, "memory": node.real_memory * MIB})
        for gres in parse_gres(node.gres or ""):
            totals.update(dict.fromkeys((gres.name, gres.resource), gres.count))
    return totals


def association_quotas(row: Tree, accounts: Accounts, ledger: Ledger) -> list[Quota]:
    account, user = row["account"], row.get("user")
    name = f"user {user} in account {account}" if user else f"account {account}"
    scope = (
        Requirement("team", "In", (account,) if user else accounts.under([account])),
        *(Requirement(trait, "In", (row[trait],)) for trait in ("user", "partition") if row.get(trait)),
    )
    limits = _limits(row.get("max") or {}, _ASSOCIATION_LIMITS)
    quotas = [Quota(name, resource, limit, per=per, family=family) for family, per, resource, limit in limits]
    quotas += _minutes(name, row.get("max") or {}, _ASSOCIATION_MINUTES)
    spender = (account, user or "", row.get("partition") or "")
    return [
        replace(ledger.charged(quota, [scope], spender), scope=scope, rank=_ASSOCIATION)
        for quota in quotas
        # Users inherit an account's limits per user, job and node, and their own rows already show those.
        if user or not quota.per
    ]


def _minutes(name: str, tree: Tree, layout: Mapping[str, tuple[str, ...]]) -> Iterator[Quota]:
    for family, (per, *paths) in layout.items():
        for resource, limit in minutes_in(_tres_string(dig(tree, *paths))).items():
            yield Quota(name, resource, limit, per=per, family=family)


def _limits(tree: Tree, layout: Mapping[str, tuple[str, str, str, str]]) -> Iterator[tuple[str, str, str, int]]:
    for family, (per, tres_path, jobs_path, time_path) in layout.items():
        amounts = dict(parse_tres(_tres_string(dig(tree, tres_path))))
        if (jobs := dig_number(tree, jobs_path)) is not None:
            amounts["jobs"] = jobs
        if minutes := dig_number(tree, time_path):
            amounts["time"] = minutes * MINUTE
        yield from ((family, per, resource, limit) for resource, limit in amounts.items())


def _tres_string(tres: Any) -> str:
    if not isinstance(tres, list):
        return tres or ""
    return ",".join(
        f"{item['type']}{'/' if item.get('name') else ''}{item.get('name') or ''}={item['count']}"
        for item in tres
        if item["count"] >= 0
    )
