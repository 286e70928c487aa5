"""Amounts of what quotas count."""

from bot.languages import figure, mark, tr, tr_n
from bot.model.amounts import is_in_bytes
from bot.model.rules import LICENCES, MINUTES, OTHER_GRES, SUBMITTED, gpu_kind_in, is_gpu_resource
from bot.model.units import GIB
from bot.wording.amounts import (
    cpus,
    exact_duration,
    gpus,
    job_count,
    node_count,
    pod_count,
    resource_amount,
    resource_name,
    size,
    whole_cpus,
)

_COUNTS = {mark("pods"): pod_count, mark("jobs"): job_count, mark("nodes"): node_count}
# Slurm's rarer limits, whose amounts are plain figures.
_PLAIN_UNITS = {
    # Translators: Slurm's "billing" is a weighted sum of a job's CPUs, memory and GPUs.
    "billing": mark("billing units"),
    SUBMITTED: mark("submitted jobs"),
    "billing" + MINUTES: mark("billing-minutes"),
    "memory" + MINUTES: mark("MiB-minutes"),
    "nodes" + MINUTES: mark("node-minutes"),
    "jobs" + MINUTES: mark("job-minutes"),
}
_PER_SCOPE = {
    "user": mark("{limit} per user"),
    "team": mark("{limit} per team"),
    "account": mark("{limit} per account"),
    "job": mark("{limit} per job"),
    "node": mark("{limit} per node"),
}


def quota_amount(resource: str, value: int, is_no_gpu: bool = False) -> str:
    if is_no_gpu:
        return resource_amount(resource, value)
    if resource == "billing":
        return tr_n("{n} billing unit", "{n} billing units", value)
    if resource == SUBMITTED:
        return tr_n("{n} submitted job", "{n} submitted jobs", value)
    if resource in _PLAIN_UNITS or (resource.startswith(OTHER_GRES) and resource.endswith(MINUTES)):
        return f"{figure(value)} {quota_unit(resource)}"
    if resource.endswith(MINUTES) and resource.startswith("cpu"):
        return tr_n("{n} CPU-minute", "{n} CPU-minutes", value)
    if resource.endswith(MINUTES):
        return tr_n("{n} GPU-minute", "{n} GPU-minutes", value)
    if resource.endswith(LICENCES):
        return tr_n("{n} {product} licence", "{n} {product} licences", value, product=resource.removesuffix(LICENCES))
    if is_gpu_resource(resource):
        return gpus(value)
    if resource.startswith("cpu"):
        return cpus(value)
    if resource.startswith("memory"):
        return size(value)
    if resource == "time":
        return exact_duration(value)
    return _COUNTS[resource](value) if resource in _COUNTS else resource_amount(resource, value)


def quota_figure(resource: str, value: int) -> str:
    """An amount without its unit, which `quota_unit` gives."""
    if resource.endswith((MINUTES, LICENCES)):
        return figure(value)
    if resource in ("cpu", "cpu limit"):
        return figure(whole_cpus(value))
    if is_in_bytes(resource):
        return figure(value / GIB)
    if resource == "time":
        return exact_duration(value)
    return figure(value)


def quota_unit(resource: str, is_no_gpu: bool = False) -> str:
    if is_no_gpu:
        return resource
    if resource in _PLAIN_UNITS:
        return tr(_PLAIN_UNITS[resource])
    if resource.startswith(OTHER_GRES) and resource.endswith(MINUTES):
        return tr("{resource}-minutes", resource=resource.removesuffix(MINUTES))
    if resource.endswith(MINUTES):
        return tr("CPU-minutes") if resource.startswith("cpu") else tr("GPU-minutes")
    if resource.endswith(LICENCES):
        return tr("{product} licences", product=resource.removesuffix(LICENCES))
    if is_gpu_resource(resource):
        return gpu_kind_in(resource) or tr("GPUs")
    if resource.startswith("cpu"):
        return tr("CPUs")
    if resource.startswith("memory"):
        return "GiB"
    if is_in_bytes(resource):
        return tr("{amount} of {resource}", amount="GiB", resource=resource_name(resource))
    if resource in _COUNTS:
        return tr(resource)
    return "" if resource == "time" else resource


def per_scope(limit: str, per: str) -> str:
    """As in "8 GPUs per user". A limit that is shared stays as it is."""
    return tr(_PER_SCOPE[per], limit=limit) if per in _PER_SCOPE else limit
