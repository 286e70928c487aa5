"""How this cluster's backfill is set up, and what it has planned."""

import math
import re
from collections.abc import Sequence

from msgspec.structs import replace

from bot.model import Job
from bot.model.plans import Planning, Weights
from bot.model.units import MINUTE, slurm_seconds
from bot.sources.slurm.records import Replies, Tree, dig_number

_DEFAULTS = {"bf_window": 1440, "bf_max_job_test": 500, "bf_resolution": 60, "bf_interval": 30}
_LIMITS_BY_USER = ("bf_max_job_user", "bf_max_job_user_part", "bf_max_job_assoc")


def read_planning(replies: Replies, jobs_without_gpus: Sequence[Job]) -> Planning:
    """Where its settings are hidden, backfill is taken to plan without end."""
    planning = Planning(
        weights=_weights(replies),
        tiers=_by_name(replies.partitions, "priority.tier", "priority_tier"),
        jobs_without_gpus=tuple(jobs_without_gpus),
    )
    config = replies.config or {}
    if config.get("SchedulerType") == "sched/builtin":
        return replace(planning, depth=0)
    if "SchedulerParameters" not in config:
        return planning
    settings = _DEFAULTS | _numbers_in(config["SchedulerParameters"])
    return replace(
        planning,
        window=settings["bf_window"] * MINUTE,
        depth=settings["bf_max_job_test"],
        depth_by_partition=settings.get("bf_max_job_part") or math.inf,
        depth_by_user=min(settings.get(name) or math.inf for name in _LIMITS_BY_USER),
        leeway=max(planning.leeway, settings["bf_resolution"] + settings["bf_interval"]),
    )


def _weights(replies: Replies) -> Weights:
    config = {name.lower(): value for name, value in (replies.config or {}).items()}  # releases differ in case
    if "multifactor" not in config.get("prioritytype", ""):
        return Weights()

    def weight(name: str) -> int:
        value = config.get(f"priorityweight{name}", "")
        return int(value) if value.isdecimal() else 0

    def points(name: str, factors: dict[str, int], raw_flag: str) -> dict[str, float]:
        is_raw = raw_flag in config.get("priorityflags", "")
        highest = 1 if is_raw else max([1, *factors.values()])
        return {key: weight(name) * factor / highest for key, factor in factors.items()}

    of_partitions = _by_name(replies.partitions, "priority.job_factor", "priority_job_factor")
    return Weights(
        fair_share=weight("fairshare"),
        age=weight("age"),
        full_age=slurm_seconds(config.get("prioritymaxage", "")) or math.inf,
        qos=points("qos", _by_name(replies.qos, "priority"), "NO_NORMAL_QOS"),
        partitions=points("partition", of_partitions, "NO_NORMAL_PART"),
    )


def _by_name(records: Sequence[Tree], *paths: str) -> dict[str, int]:
    numbers = {str(record.get("name")): dig_number(record, *paths) for record in records}
    return {name: number for name, number in numbers.items() if number is not None}


def note_planned_nodes(replies: Replies, text: str) -> None:
    """From squeue's lines, each with a job's id and its SchedNodes."""
    planned = dict(re.findall(r"(?m)^([0-9]+) (\w\S*)$", text))
    for job in replies.jobs:
        job.scheduled_nodes = planned.get(str(job.job_id), job.scheduled_nodes)


def _numbers_in(parameters: str) -> dict[str, int]:
    return {name: int(value) for name, value in re.findall(r"(\w+)=([0-9]{1,9})", parameters.lower())}
