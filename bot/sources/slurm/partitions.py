"""Partitions: who may use each, its limits, its defaults, and whose jobs preempt whose."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence, Set
from typing import Literal

from msgspec.structs import replace

from bot.model import Partition, Quota, Requirement
from bot.model.jobs import Exclusive
from bot.model.rules import RESTRICTED, MemoryRate
from bot.model.units import MIB, MINUTE
from bot.sources.slurm.jobs import user_of
from bot.sources.slurm.limits import Accounts
from bot.sources.slurm.records import JobRecord, NodeRecord, Replies, Tree, dig, dig_number, number, words

_LIMITS = {
    "nodes": ("job", 1, "maximums.nodes", "maximum_nodes_per_job"),
    "cpu": ("node", 1000, "maximums.cpus_per_node", "maximum_cpus_per_node"),
    "memory": ("node", MIB, "maximums.partition_memory_per_node", "maximum_memory_per_node"),
}
_IN_JSON = {
    "DefMemPerCPU": ("defaults.partition_memory_per_cpu", "default_memory_per_cpu"),
    "DefMemPerNode": ("defaults.partition_memory_per_node", "default_memory_per_node"),
    "MaxMemPerCPU": ("maximums.partition_memory_per_cpu", "maximum_memory_per_cpu"),
}
_EXCLUSIVE: dict[str, Exclusive] = {"NODE": "job", "TOPO": "job", "USER": "user"}
_DEFAULT_MEMORY: dict[str, Literal["gpu", "cpu", "node"]] = {
    "DefMemPerGPU": "gpu",
    "DefMemPerCPU": "cpu",
    "DefMemPerNode": "node",
}


def read_partition(record: Tree, accounts: Accounts, replies: Replies, in_use: Set[str]) -> Partition:
    """`in_use` is from `in_ordinary_use`."""
    config, selection = replies.config or {}, _select_type_parameters(replies)
    state = "".join(words(dig(record, "partition.state", "state"))[:1]).lower()
    minutes = dig_number(record, "maximums.time", "max_time_limit")
    default_minutes = dig_number(record, "defaults.time", "default_time_limit")
    rules = (
        ("team", "In", accounts.under(_names(record, "accounts.allowed", "allowed_accounts"))),
        ("team", "NotIn", accounts.under(_names(record, "accounts.deny", "denied_accounts"))),
        ("qos", "In", _names(record, "qos.allowed", "allowed_qos")),
        ("qos", "NotIn", _names(record, "qos.deny", "denied_qos")),
    )
    flags = {flag.lower() for flag in words(record.get("flags"))}
    closed = RESTRICTED if flags & {"root_only", "reservation_required", "req_resv"} else None
    own, inherited = _own_settings(record), _settings(config, config.get("JobDefaults"))
    most_per_cpu = own.get("MaxMemPerCPU") or (None if "MaxMemPerNode" in own else inherited.get("MaxMemPerCPU"))
    return Partition(
        name=record["name"],
        closed=closed if state in ("up", "") else state,
        max_seconds=minutes * MINUTE if minutes else None,
        min_nodes=dig_number(record, "minimums.nodes", "min nodes per job") or 0,
        admits=tuple(Requirement(*rule) for rule in rules if rule[2]),
        unix_groups=_names(record, "groups.allowed", "allowed_groups"),
        state_known=bool(state),
        restrictions_known="flags" in record or record["name"] in in_use,
        is_default="default" in flags,
        default_seconds=default_minutes * MINUTE if default_minutes else None,
        exclusive=_exclusive(record, flags),
        cpus_per_gpu=(inherited | own).get("DefCpuPerGPU"),
        default_memory=_default_memory(own, inherited, knows_inherited="DefMemPerNode" in config),
        max_memory_per_cpu=most_per_cpu * MIB if most_per_cpu else None,
        tasks_per_core=1 if "ONE_TASK_PER_CORE" in selection else None,
        charges_whole_cores="CR_CPU" not in selection,
    )


def _select_type_parameters(replies: Replies) -> str:
    """Where the settings are hidden, one of them still shows in every job."""
    if stated := (replies.config or {}).get("SelectTypeParameters"):
        return stated.upper()
    is_in_every_job = replies.jobs and all(number(job.tasks_per_core) == 1 for job in replies.jobs)
    return "ONE_TASK_PER_CORE" if is_in_every_job else ""


def with_their_nodes(
    partitions: Sequence[Partition], nodes: Iterable[NodeRecord], with_gpus: Set[str]
) -> dict[str, Partition]:
    """By name, each with what a script must know of its nodes, those without GPUs too."""
    features, with_plain_nodes = defaultdict(set), set()
    for listed, names, has_gpus in {(it.partitions, it.features, it.name in with_gpus) for it in nodes}:
        for partition in words(listed):
            features[partition].update(words(names))
            if not has_gpus:
                with_plain_nodes.add(partition)
    return {
        it.name: replace(it, features=frozenset(features[it.name]), has_plain_nodes=it.name in with_plain_nodes)
        for it in partitions
    }


def in_ordinary_use(jobs: Sequence[JobRecord]) -> set[str]:
    """The partitions that have started a job which was neither root's nor in a reservation."""
    return {
        job.partition or "" for job in jobs if job.nodes and not job.resv_name and user_of(job) not in ("root", "0")
    }


def overruns(replies: Replies) -> dict[str | None, float]:
    """The seconds by which OverTimeLimit lets a job outlast its limit, by partition, or under None for the rest."""
    found = {None: _overrun((replies.config or {}).get("OverTimeLimit")) or 0}
    own = {
        it.get("name"): _overrun(dig(it, "maximums.over_time_limit", "over_time_limit")) for it in replies.partitions
    }
    return found | {name: seconds for name, seconds in own.items() if seconds is not None}


def _overrun(setting: object) -> float | None:
    if isinstance(setting, dict):
        if setting.get("infinite"):
            return math.inf
        setting = setting.get("number") if setting.get("set") else None
    minutes = str(setting).removesuffix(" min")
    if minutes in ("UNLIMITED", "65535"):
        return math.inf
    return int(minutes) * MINUTE if minutes.isdecimal() else None


def _names(record: Tree, *paths: str) -> tuple[str, ...]:
    return tuple(name for name in words(dig(record, *paths)) if name != "ALL")


def _exclusive(record: Tree, flags: set[str]) -> Exclusive | None:
    said = dig(record, "partition.exclusive")  # from 26.05, in place of all the rest
    if said:
        return _EXCLUSIVE.get(said.upper())
    shares = dig_number(record, "maximums.oversubscribe.jobs", "maximums.shares")
    if record.get("oversubscribe") == "EXCLUSIVE" or shares == 0 or "exclusive_topo" in flags:
        return "job"
    return "user" if "exclusive_user" in flags else None


def _own_settings(record: Tree) -> dict[str, int]:
    in_json = {name: str(dig_number(record, *paths)) for name, paths in _IN_JSON.items()}
    return _settings(in_json | (record.get("memory_settings") or {}), dig(record, "defaults.job", "job_defaults"))


def _settings(values: Mapping[str, str], job_defaults: str | None) -> dict[str, int]:
    """Those that are set to a number."""
    values = {**values, **dict(re.findall(r"(\w+)=(\d+)", job_defaults or ""))}
    return {name: int(value) for name, value in values.items() if value.strip().isdecimal() and int(value)}


def _default_memory(own: Mapping[str, int], inherited: Mapping[str, int], knows_inherited: bool) -> MemoryRate | None:
    if per_gpu := own.get("DefMemPerGPU") or inherited.get("DefMemPerGPU"):
        return MemoryRate(per_gpu * MIB, "gpu")
    for settings in (own, inherited):
        for name, per in _DEFAULT_MEMORY.items():
            if name in settings:
                return MemoryRate(settings[name] * MIB, per)
    return MemoryRate(0, "node") if knows_inherited else None


def partition_quotas(record: Tree) -> list[Quota]:
    name, inside = f"partition {record['name']}", (Requirement("partition", "In", (record["name"],)),)
    return [
        Quota(name, resource, unit * cap, inside, per, family="partition")
        for resource, (per, unit, *paths) in _LIMITS.items()
        if (cap := dig_number(record, *paths))
    ]


def preemptors(replies: Replies) -> dict[tuple[str, str], tuple[str, ...]]:
    """A cluster preempts by QOS or by partition, never both. Suspending a job frees no GPUs, so it doesn't count."""
    found = defaultdict(list)
    partitions, plugin = replies.partitions, (replies.config or {}).get("PreemptType")  # None if it is hidden
    for qos in replies.qos if plugin in (None, "preempt/qos") else ():
        for victim in words(dig(qos, "preempt.list")):
            found["qos", victim].append(str(qos.get("name")))
    if not found and plugin in (None, "preempt/partition_prio"):
        tiers = {str(it.get("name")): dig_number(it, "priority.tier", "priority_tier") or 1 for it in partitions}
        for partition in partitions:
            name, modes = str(partition.get("name")), {mode.upper() for mode in words(partition.get("preemption_mode"))}
            if modes & {"CANCEL", "REQUEUE"}:
                found["partition", name] = [other for other, tier in tiers.items() if tier > tiers[name]]
    return {victim: tuple(names) for victim, names in found.items() if names}
