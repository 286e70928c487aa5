"""Partitions, QOS and associations: who may use what. Usage is summed from the running jobs."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from bot.model import Partition, Quota, Requirement
from bot.model.rules import RESTRICTED
from bot.model.units import MIB, MINUTE
from bot.sources.slurm.gres import parse_gres, parse_tres
from bot.sources.slurm.jobs import Share, state_of, user_of
from bot.sources.slurm.records import JobRecord, NodeRecord, Replies, Tree, dig, dig_number, words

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
_PARTITION_LIMITS = {
    "nodes": ("job", 1, "maximums.nodes", "maximum_nodes_per_job"),
    "cpu": ("node", 1000, "maximums.cpus_per_node", "maximum_cpus_per_node"),
    "memory": ("node", MIB, "maximums.partition_memory_per_node", "maximum_memory_per_node"),
}
_UNITS = {"cpu": 1000, "memory": MIB}  # ours in one of Slurm's

Usage = dict[tuple[str, str, str, str], Counter[str]]  # by team, user, qos and partition
_TRAITS = ("team", "user", "qos", "partition")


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


def read_partition(record: Tree, accounts: Accounts) -> Partition:
    state = "".join(words(dig(record, "partition.state", "state"))[:1]).lower()
    minutes = dig_number(record, "maximums.time", "max_time_limit")
    rules = (
        ("team", "In", accounts.under(_names(record, "accounts.allowed", "allowed_accounts"))),
        ("team", "NotIn", accounts.under(_names(record, "accounts.deny", "denied_accounts"))),
        ("qos", "In", _names(record, "qos.allowed", "allowed_qos")),
        ("qos", "NotIn", _names(record, "qos.deny", "denied_qos")),
    )
    flags = {flag.lower() for flag in words(record.get("flags"))}
    closed = RESTRICTED if flags & {"root_only", "reservation_required", "req_resv"} else None
    return Partition(
        name=record["name"],
        closed=closed if state in ("up", "") else state,
        max_seconds=minutes * MINUTE if minutes else None,
        min_nodes=dig_number(record, "minimums.nodes", "min nodes per job") or 0,
        admits=tuple(Requirement(*rule) for rule in rules if rule[2]),
        unix_groups=_names(record, "groups.allowed", "allowed_groups"),
        state_known=bool(state),
        restrictions_known="flags" in record,
    )


def _names(record: Tree, *paths: str) -> tuple[str, ...]:
    return tuple(name for name in words(dig(record, *paths)) if name != "ALL")


def usage_of(jobs: Iterable[JobRecord], shares: Iterable[Share]) -> Usage:
    def key(job: JobRecord) -> tuple[str, str, str, str]:
        return job.account or "", user_of(job) or "", job.qos or "", job.partition or ""

    usage: Usage = defaultdict(Counter)
    for job in jobs:
        if state_of(job) in ("RUNNING", "SUSPENDED", "CONFIGURING"):
            amounts, used = parse_tres(job.tres_alloc_str or ""), usage[key(job)]
            used["jobs"] += 1
            used["cpu"] += amounts.get("cpu", 0)
            used["memory"] += amounts.get("memory", 0)
    for share in shares:
        for resource in {share.gres.name, share.gres.resource}:
            usage[key(share.job)][resource] += share.gres.count
    return usage


def partition_quotas(record: Tree) -> list[Quota]:
    name, inside = f"partition {record['name']}", (Requirement("partition", "In", (record["name"],)),)
    return [
        Quota(name, resource, unit * cap, inside, per, family="partition")
        for resource, (per, unit, *paths) in _PARTITION_LIMITS.items()
        if (cap := dig_number(record, *paths))
    ]


def qos_quotas(qos: Tree, partitions: Sequence[Tree], nodes: Sequence[NodeRecord], ledger: "Ledger") -> list[Quota]:
    name = qos["name"]
    flags = {flag.lower() for flag in words(qos.get("flags"))}
    overrides = flags & {"overpartqos", "override_partition_qos"}
    scopes = {_OVERRIDING_QOS if overrides else _JOB_QOS: Requirement("qos", "In", (name,))}
    assigned = tuple(p["name"] for p in partitions if name in (dig(p, "qos.assigned"), p.get("qos")))
    if assigned:
        scopes[_PARTITION_QOS] = Requirement("partition", "In", assigned)
    totals = _totals(nodes, assigned) if "relative" in flags else None

    quotas = []
    for family, per, resource, limit in _limits(dig(qos, "limits.max") or {}, _QOS_LIMITS):
        if totals is not None and resource not in ("jobs", "time"):
            percent = limit // _UNITS.get(resource, 1)
            limit = totals[resource] * percent // 100
        used = ledger.used([[scope] for scope in scopes.values()], resource, per)
        quotas += [Quota(f"QOS {name}", resource, limit, (s,), per, used, family, rank) for rank, s in scopes.items()]
    return quotas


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


def association_quotas(row: Tree, accounts: Accounts, ledger: "Ledger") -> list[Quota]:
    account, user = row["account"], row.get("user")
    name = f"user {user} in account {account}" if user else f"account {account}"
    scope = (
        Requirement("team", "In", (account,) if user else accounts.under([account])),
        *(Requirement(trait, "In", (row[trait],)) for trait in ("user", "partition") if row.get(trait)),
    )
    return [
        Quota(name, resource, limit, scope, per, ledger.used([scope], resource, per), family, _ASSOCIATION)
        for family, per, resource, limit in _limits(row.get("max") or {}, _ASSOCIATION_LIMITS)
        # Users inherit an account's other limits, and their own rows already show those.
        if user or family == "group"
    ]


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


class Ledger:
    """Usage, indexed so that thousands of limits don't each scan all of it."""

    def __init__(self, usage: Usage) -> None:
        self._usage = usage
        self._by_trait: dict[tuple[str, str], list[tuple[str, str, str, str]]] = defaultdict(list)
        for key in usage:
            for trait in zip(_TRAITS, key, strict=True):
                self._by_trait[trait].append(key)

    def used(self, scopes: Sequence[Sequence[Requirement]], resource: str, per: str) -> dict[str, int]:
        """What the jobs in any of these scopes use."""
        if per in ("job", "node"):
            return {}
        keys = {
            key
            for *others, last in scopes
            for value in last.values
            for key in self._by_trait.get((last.key, value), ())
            if all(key[_TRAITS.index(other.key)] in other.values for other in others)
        }
        used: Counter[str] = Counter()
        for key in keys:
            used[key[_TRAITS.index(per)] if per else ""] += self._usage[key][resource]
        return dict(used)
