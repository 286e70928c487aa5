"""How much of each limit is in use, summed from the running jobs."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from msgspec.structs import replace

from bot.model import Quota, Requirement, Unjudged
from bot.model.arrays import array_size
from bot.model.rules import LICENCES, MINUTES, SLURM_UNITS, SUBMITTED, is_gpu_resource
from bot.model.units import MINUTE
from bot.sources.slurm.gres import expand_hosts, parse_tres
from bot.sources.slurm.jobs import Share, licences_in, state_of, user_of
from bot.sources.slurm.records import JobRecord, Replies, dig_factor, moment, words

_TRAITS = ("team", "user", "qos", "partition")
_COUNTED_STATES = ("RUNNING", "SUSPENDED", "CONFIGURING")

Key = tuple[str, str, str, str]  # the values of _TRAITS


class Ledger:
    """What the jobs use, indexed by their traits, so that thousands of limits don't each scan every job."""

    def __init__(self, jobs: Iterable[JobRecord], shares: Iterable[Share], replies: Replies, now: float) -> None:
        self._spent = replies.minutes_spent
        self._is_safe = replies.enforces("safe")  # then a job starts only if the budget covers all of it
        self._usage_factors = {qos.get("name"): dig_factor(qos, "usage_factor") for qos in replies.qos}
        self._now = now
        self._used: dict[Key, Counter[str]] = defaultdict(Counter)
        self._host_lists: dict[Key, set[str]] = defaultdict(set)
        for job in jobs:
            if state_of(job) == "PENDING":
                self._used[_key(job)][SUBMITTED] += array_size(job.array_task_string or "")
            elif state_of(job) in _COUNTED_STATES:
                # GPUs come from the shares, since many sites leave them out here.
                amounts = {it: n for it, n in parse_tres(job.tres_alloc_str or "").items() if not is_gpu_resource(it)}
                self._add(job, {**amounts, "jobs": 1, SUBMITTED: 1})
                self._host_lists[_key(job)].add(job.nodes or "")
        for share in shares:
            self._add(share.job, dict.fromkeys((share.gres.name, share.gres.resource), share.gres.count))
        self._by_trait: dict[tuple[str, str], list[Key]] = defaultdict(list)
        for key in self._used:
            for trait in zip(_TRAITS, key, strict=True):
                self._by_trait[trait].append(key)

    def _add(self, job: JobRecord, amounts: Mapping[str, int]) -> None:
        used, factor = self._used[_key(job)], self._usage_factors.get(job.qos)
        minutes = _minutes_left(job, self._now) * (1 if factor is None else factor)
        for resource, amount in amounts.items():
            used[resource] += amount
            used[resource + MINUTES] += int(amount // SLURM_UNITS.get(resource, 1) * minutes)

    def charged(self, quota: Quota, scopes: Sequence[Sequence[Requirement]], spender: tuple[str, ...] = ()) -> Quota:
        """The quota with what the jobs in any of these scopes use. A budget is that of the `spender`."""
        if quota.per in ("job", "node"):
            return quota
        used: Counter[str] = Counter()
        nodes: dict[str, set[str]] = defaultdict(set)
        for key in self._keys_in(scopes):
            whose = key[_TRAITS.index(quota.per)] if quota.per else ""
            used[whose] += self._used[key][quota.resource]
            if quota.resource == "nodes":
                nodes[whose].update(name for hosts in self._host_lists[key] for name in expand_hosts(hosts))
        if quota.resource == "nodes":
            in_use = {whose: frozenset(names) for whose, names in nodes.items()}
            return replace(quota, used={whose: len(names) for whose, names in nodes.items()}, nodes_in_use=in_use)
        if quota.family == "budget":
            return self._budget(quota, used[""], spender)
        return replace(quota, used=dict(used))

    def _budget(self, quota: Quota, still_to_run: int, spender: tuple[str, ...]) -> Quota:
        if spender not in self._spent:
            return replace(quota, may_be_overrun=True, unjudged=Unjudged("limit", quota.name, about="budget"))
        spent = self._spent[spender].get(quota.resource, 0)
        return replace(quota, used={"": spent + still_to_run * self._is_safe}, may_be_overrun=not self._is_safe)

    def _keys_in(self, scopes: Sequence[Sequence[Requirement]]) -> set[Key]:
        """A scope's last requirement is its narrowest, so that is the one to look up."""
        return {
            key
            for *others, last in scopes
            for value in last.values
            for key in self._by_trait.get((last.key, value), ())
            if all(key[_TRAITS.index(other.key)] in other.values for other in others)
        }


def licence_quotas(totals: Mapping[str, int], jobs: Iterable[JobRecord]) -> list[Quota]:
    used: Counter[str] = Counter()
    for job in jobs:
        if job.licenses and state_of(job) in _COUNTED_STATES:
            used.update(dict(licences_in(job.licenses)))
    return [
        Quota(f"licence {name}", name + LICENCES, total, used={"": used[name]}, is_detail=True)
        for name, total in totals.items()
    ]


def _key(job: JobRecord) -> Key:
    return job.account or "", user_of(job) or "", job.qos or "", next(iter(words(job.partition)), "")


def _minutes_left(job: JobRecord, now: float) -> int:
    return max(0, math.ceil(((moment(job.end_time) or now) - now) / MINUTE))
