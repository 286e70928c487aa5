"""How this cluster's backfill is set up, and what it has planned."""

import re
from collections.abc import Sequence

from msgspec.structs import replace

from bot.model import Job
from bot.model.plans import Planning
from bot.model.units import MINUTE
from bot.sources.slurm.records import Replies, dig_number

_DEFAULTS = {"bf_window": 1440, "bf_max_job_test": 500}


def read_planning(replies: Replies, jobs_without_gpus: Sequence[Job]) -> Planning:
    """Where its settings are hidden, backfill is taken to plan without end."""
    tiers = {str(it.get("name")): dig_number(it, "priority.tier", "priority_tier") for it in replies.partitions}
    planning = Planning(
        tiers={name: tier for name, tier in tiers.items() if tier is not None},
        jobs_without_gpus=tuple(jobs_without_gpus),
    )
    config = replies.config or {}
    if config.get("SchedulerType") == "sched/builtin":
        return replace(planning, depth=0)
    if "SchedulerParameters" not in config:
        return planning
    settings = _DEFAULTS | _numbers_in(config["SchedulerParameters"])
    return replace(planning, window=settings["bf_window"] * MINUTE, depth=settings["bf_max_job_test"])


def note_planned_nodes(replies: Replies, text: str) -> None:
    """From squeue's lines, each with a job's id and its SchedNodes."""
    planned = dict(re.findall(r"(?m)^([0-9]+) (\w\S*)$", text))
    for job in replies.jobs:
        job.scheduled_nodes = planned.get(str(job.job_id), job.scheduled_nodes)


def _numbers_in(parameters: str) -> dict[str, int]:
    return {name: int(value) for name, value in re.findall(r"(\w+)=([0-9]{1,9})", parameters.lower())}
