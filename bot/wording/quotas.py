"""Amounts of what quotas count."""

from bot.languages import figure
from bot.model.rules import LICENCES, MINUTES, gpu_kind_in, is_gpu_resource
from bot.model.units import GIB
from bot.wording.amounts import count, cpus, exact_duration, size, whole_cpus


def quota_amount(resource: str, value: int) -> str:
    if resource.endswith((MINUTES, LICENCES)):
        return count(value, quota_unit(resource).removesuffix("s"))
    if is_gpu_resource(resource):
        return count(value, "GPU")
    if resource.startswith("cpu"):
        return cpus(value)
    if resource.startswith("memory"):
        return size(value)
    if resource == "time":
        return exact_duration(value)
    return count(value, resource.removesuffix("s"))


def quota_figure(resource: str, value: int) -> str:
    """Without its unit, which is `quota_unit` for every value."""
    if resource.endswith((MINUTES, LICENCES)):
        return figure(value)
    if resource.startswith("cpu"):
        return figure(whole_cpus(value))
    if resource.startswith("memory"):
        return figure(value / GIB)
    if resource == "time":
        return exact_duration(value)
    return figure(value)


def quota_unit(resource: str) -> str:
    if resource.endswith(MINUTES):
        return "CPU-minutes" if resource.startswith("cpu") else "GPU-minutes"
    if resource.endswith(LICENCES):
        return resource
    if is_gpu_resource(resource):
        return gpu_kind_in(resource) or "GPUs"
    if resource.startswith("cpu"):
        return "CPUs"
    if resource.startswith("memory"):
        return "GiB"
    return "" if resource == "time" else resource
