"""QOS and associations: who may use how much."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from msgspec.structs import replace

from bot.model import Quota, Requirement, Unjudged
from bot.model.rules import MINUTES, SLURM_UNITS, SUBMITTED, Billing
from bot.model.units import MIB, MINUTE
from bot.sources.slurm.billing import tariffs
from bot.sources.slurm.gres import minutes_in, other_gres, parse_gres, parse_tres, tres_string
from bot.sources.slurm.jobs import state_of
from bot.sources.slurm.ledger import Ledger
from bot.sources.slurm.reasons import read_reason
from bot.sources.slurm.records import Replies, Tree, dig, dig_factor, dig_number, words

# Slurm takes each kind of limit from the first of these that sets it.
_OVERRIDING_QOS, _PARTITION_QOS, _JOB_QOS, _SCALED_ASSOCIATION = range(4)
_ASSOCIATION = _SCALED_ASSOCIATION + 3  # a QOS of each of the three ranks may have scaled its limits

# Where each limit stands: its family, what it is counted per, and what it counts.
_TRES, _TRES_MINUTES, _WALL = "tres", "tres minutes", "jobs" + MINUTES
_QOS_LIMITS = {
    "tres.total": ("group", "", _TRES),
    "active_jobs.count": ("group", "", "jobs"),
    "jobs.count": ("group", "", SUBMITTED),
    "tres.per.user": ("user", "user", _TRES),
    "jobs.active_jobs.per.user": ("user", "user", "jobs"),
    "jobs.per.user": ("user", "user", SUBMITTED),
    "tres.minutes.per.user": ("user", "user", _TRES_MINUTES),
    "tres.per.account": ("account", "team", _TRES),
    "jobs.active_jobs.per.account": ("account", "team", "jobs"),
    "jobs.per.account": ("account", "team", SUBMITTED),
    "tres.minutes.per.account": ("account", "team", _TRES_MINUTES),
    "tres.per.job": ("job", "job", _TRES),
    "wall_clock.per.job": ("job", "job", "time"),
    "tres.minutes.per.job": ("job", "job", _TRES_MINUTES),
    "tres.per.node": ("node", "node", _TRES),
    "tres.minutes.per.qos": ("running", "", _TRES_MINUTES),
    "tres.minutes.total": ("budget", "", _TRES_MINUTES),
    "wall_clock.per.qos": ("budget", "", _WALL),
}
_ASSOCIATION_LIMITS = {
    "tres.total": ("group", "", _TRES),
    "jobs.per.count": ("group", "", "jobs"),
    "jobs.per.submitted": ("group", "", SUBMITTED),
    "jobs.active": ("user", "user", "jobs"),
    "jobs.total": ("user", "user", SUBMITTED),
    "tres.per.job": ("job", "job", _TRES),
    "jobs.per.wall_clock": ("job", "job", "time"),
    "tres.minutes.per.job": ("job", "job", _TRES_MINUTES),
    "tres.per.node": ("node", "node", _TRES),
    "tres.group.active": ("running", "", _TRES_MINUTES),
    "tres.group.minutes": ("budget", "", _TRES_MINUTES),
    "per.account.wall_clock": ("budget", "", _WALL),
}
_SPENT_BUDGET = re.compile(r"QOSGrp(?!.*Run)\w+Minutes(?:Limit)?")


class Accounts:
    """The account tree of this cluster."""

    def __init__(self, replies: Replies) -> None:
        self.cluster = replies.cluster or next((job.cluster for job in replies.jobs if job.cluster), None)
        self.associations = [a for a in replies.associations if self.cluster in (None, a.get("cluster"))]
        anyone_has_every_qos = replies.config is not None and not replies.enforces("qos")
        self._open_qos = [str(qos.get("name")) for qos in replies.qos if anyone_has_every_qos]
        self._children: dict[str, list[str]] = defaultdict(list)
        for association in self.associations:
            if not association.get("user") and association.get("parent_account"):
                self._children[association["parent_account"]].append(association["account"])

    def under(self, accounts: Iterable[str]) -> tuple[str, ...]:
        """These accounts, and all below them."""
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
            if not row.get("user"):
                continue
            allowed = dict.fromkeys([*(words(row.get("qos")) or ["normal"]), *self._open_qos])
            default = dig(row, "default.qos") or "normal"
            only_in = {"partition": row["partition"]} if row.get("partition") else {}
            for qos in sorted(allowed, key=lambda qos: qos != default):
                found[row["user"]].append({"team": row["account"], "qos": qos, **only_in})
        return dict(found)


def has_budgets(replies: Replies) -> bool:
    every = [_limits("", dig(qos, "limits.max"), _QOS_LIMITS) for qos in replies.qos]
    every += [_limits("", row.get("max"), _ASSOCIATION_LIMITS) for row in replies.associations]
    return any(quota.family == "budget" for quotas in every for quota in quotas)


def as_far_as_known(quotas: Iterable[Quota], replies: Replies, saved: bool) -> Iterator[Quota]:
    """The limits that Slurm may enforce, with their tariffs, and with a doubt where it hides how one applies."""
    if replies.config is not None and not replies.enforces("limits", "safe"):
        return
    # Whoever saves limits beside the nodes means them to count.
    are_enforced = replies.config is not None or saved or _some_job_waits_at_a_limit(replies)
    possible_tariffs = tariffs(replies) if replies.partitions else []
    for quota in quotas:
        if not are_enforced:
            quota = replace(quota, doubt=Unjudged("limit", quota.name, about="enforcement"))
        if quota.resource.startswith("billing"):
            yield from _with_tariffs(quota, possible_tariffs)
        else:
            yield quota


def _with_tariffs(quota: Quota, cheapest_first: Sequence[Mapping[str, Billing]]) -> list[Quota]:
    """A job that fails even by the most lenient tariff is refused. One that fails only by the strictest is in doubt."""
    doubt = Unjudged("limit", quota.name, about="billing")
    if not cheapest_first:
        return [replace(quota, doubt=doubt, unjudged=doubt)]
    if len(cheapest_first) == 1:
        return [replace(quota, tariff=cheapest_first[0])]
    cheapest, dearest = cheapest_first[0], cheapest_first[-1]
    lenient, strict = (dearest, cheapest) if quota.is_minimum else (cheapest, dearest)
    return [replace(quota, tariff=lenient), replace(quota, tariff=strict, doubt=quota.doubt or doubt)]


def _some_job_waits_at_a_limit(replies: Replies) -> bool:
    codes = {job.state_reason for job in replies.jobs if state_of(job) == "PENDING"}
    return any(read_reason(code)[1].limit for code in codes if code)


def qos_quotas(qos: Tree, replies: Replies, ledger: Ledger) -> list[Quota]:
    name, scopes = qos["name"], _scopes(qos, replies.partitions)
    title, every_scope = f"QOS {name}", [[scope] for scope in scopes.values()]
    limits = list(_limits(title, dig(qos, "limits.max"), _QOS_LIMITS))
    if "relative" in _flags(qos):
        totals = _totals(replies, scopes[_PARTITION_QOS].values if _PARTITION_QOS in scopes else ())
        limits = [_as_a_share(quota, totals) for quota in limits]
    quotas = [ledger.charged(quota, every_scope, spender=("qos", name)) for quota in limits]
    for resource, least in parse_tres(tres_string(dig(qos, "limits.min.tres.per.job"))).items():
        quotas.append(Quota(title, resource, least, per="job", family="minimum", is_minimum=True))
    if _hides_a_spent_budget(qos, scopes.values(), replies):
        doubt = Unjudged("limit", title, about="budget")
        quotas.append(Quota(title, _WALL, 0, family="hidden", may_be_overrun=True, doubt=doubt))
    return [replace(quota, scope=(scope,), rank=rank) for quota in quotas for rank, scope in scopes.items()]


def _flags(qos: Tree) -> set[str]:
    return {flag.lower() for flag in words(qos.get("flags"))}


def _scopes(qos: Tree, partitions: Sequence[Tree]) -> dict[int, Requirement]:
    """The jobs that a QOS applies to, by its rank for them."""
    name, overrides = qos.get("name"), _flags(qos) & {"overpartqos", "override_partition_qos"}
    scopes = {_OVERRIDING_QOS if overrides else _JOB_QOS: Requirement("qos", "In", (str(name),))}
    assigned = tuple(p["name"] for p in partitions if name in (dig(p, "qos.assigned"), p.get("qos")))
    if assigned:
        scopes[_PARTITION_QOS] = Requirement("partition", "In", assigned)
    return scopes


def _hides_a_spent_budget(qos: Tree, scopes: Collection[Requirement], replies: Replies) -> bool:
    """Before 24.11, JSON leaves out a QOS's GrpTRESMins. Only the jobs that wait at it show it."""
    if dig(qos, "limits.max.tres.minutes.total") is not None:
        return False
    for job in replies.jobs:
        if job.state_reason and _SPENT_BUDGET.fullmatch(job.state_reason):
            traits = {"qos": job.qos or "", "partition": job.partition or ""}
            if state_of(job) == "PENDING" and any(scope.met_by(traits) for scope in scopes):
                return True
    return False


def _is_tres(quota: Quota) -> bool:
    return quota.resource not in ("jobs", SUBMITTED, "time") and not quota.resource.endswith(MINUTES)


def _as_a_share(quota: Quota, totals: Counter[str]) -> Quota:
    """A relative QOS states its limits as percentages."""
    if not _is_tres(quota) or not (quota.counts_gpus or quota.resource in totals):
        return quota
    percent = quota.limit // SLURM_UNITS.get(quota.resource, 1)
    return replace(quota, limit=totals[quota.resource] * percent // 100)


def _totals(replies: Replies, partitions: Sequence[str]) -> Counter[str]:
    """What a relative QOS's limits are percentages of: its partition if it has one, or else the cluster."""
    totals: Counter[str] = Counter()
    for node in replies.nodes:
        if partitions and set(partitions).isdisjoint(words(node.partitions)):
            continue
        totals.update({"nodes": 1, "cpu": node.cpu_milli, "memory": node.real_memory * MIB})
        totals.update(other_gres(node.gres or ""))
        for gres in parse_gres(node.gres or ""):
            totals.update(dict.fromkeys((gres.name, gres.resource), gres.count))
    for partition in replies.partitions:
        if partition.get("name") in partitions:
            totals["billing"] += parse_tres(str(dig(partition, "tres.configured", "tres") or "")).get("billing", 0)
    return totals


def association_quotas(row: Tree, accounts: Accounts, ledger: Ledger) -> list[Quota]:
    account, user = row["account"], row.get("user")
    name = f"user {user} in account {account}" if user else f"account {account}"
    scope = (
        Requirement("team", "In", (account,) if user else accounts.under([account])),
        *(Requirement(trait, "In", (row[trait],)) for trait in ("user", "partition") if row.get(trait)),
    )
    quotas = _limits(name, row.get("max"), _ASSOCIATION_LIMITS)
    spender = (account, user or "", row.get("partition") or "")
    return [
        replace(ledger.charged(quota, [scope], spender), scope=scope, rank=_ASSOCIATION)
        for quota in quotas
        # Users inherit an account's limits per user, job and node, and their own rows already show those.
        if user or not quota.per
    ]


def scaled_by(qos: Tree, partitions: Sequence[Tree], of_associations: Sequence[Quota]) -> list[Quota]:
    """For its own jobs, a QOS's LimitFactor multiplies the associations' GrpTRES and MaxTRES."""
    factor = dig_factor(qos, "limits.factor")
    if not factor:
        return []
    scaled = []
    for quota in of_associations:
        if _is_tres(quota) and quota.family in ("group", "job"):
            unit = SLURM_UNITS.get(quota.resource, 1)
            limit = int(quota.limit // unit * factor) * unit
            for rank, scope in _scopes(qos, partitions).items():
                scaled.append(replace(quota, limit=limit, scope=(*quota.scope, scope), rank=_SCALED_ASSOCIATION + rank))
    return scaled


def _limits(name: str, tree: Tree | None, layout: Mapping[str, tuple[str, str, str]]) -> Iterator[Quota]:
    for path, (family, per, counted) in layout.items():
        for resource, limit in _amounts(tree or {}, path, counted).items():
            yield Quota(name, resource, limit, per=per, family=family)


def _amounts(tree: Tree, path: str, counted: str) -> Mapping[str, int]:
    if counted == _TRES:
        return parse_tres(tres_string(dig(tree, path)))
    if counted == _TRES_MINUTES:
        return minutes_in(tres_string(dig(tree, path)))
    limit = dig_number(tree, path)
    if counted == "time":
        return {counted: limit * MINUTE} if limit else {}
    return {} if limit is None else {counted: limit}
