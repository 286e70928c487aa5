"""The CPU and the memory that a job's pods used, where Prometheus has the kubelet's cAdvisor series."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from statistics import fmean

from bot.config import Cluster
from bot.model.efficiency import Efficiency
from bot.model.units import MIB, MINUTE
from bot.sources.telemetry.own_gpus import ENOUGH_COVERAGE, OwnGpus
from bot.sources.telemetry.promql import Period, Server, Tagged, any_of, equals, matches, span, tagged

_CPU, _MEMORY = "container_cpu_usage_seconds_total", "container_memory_working_set_bytes"
_ONLY_CONTAINERS = 'container!="",container!="POD"'  # the pod's own total would count them twice


def pod_pattern(own: OwnGpus, settings: Cluster) -> str:
    """Where names are hidden we know only their hashes, so a reply must be sifted."""
    return ".+" if settings.hide_names else any_of(own.pods)


def parts(server: Server, own: OwnGpus, settings: Cluster, period: Period) -> Iterator[str]:
    if not own.pods:
        return
    pods = (equals("namespace", own.run.team), matches("pod", pod_pattern(own, settings)), _ONLY_CONTAINERS)
    cpu, memory = server.selector(_CPU, *pods), server.selector(_MEMORY, *pods)
    rate = f"rate({cpu}[{span(max(MINUTE, period.step))}]) or irate({cpu}[5m])"
    cores = _by_pod(rate)
    yield tagged(f"avg_over_time(({cores})[{period.span}:{span(period.step)}])", f"mean {_CPU}")
    yield tagged(period.coverage(f"max by (pod) ({cpu})"), f"coverage {_CPU}")
    yield tagged(_by_pod(f"max_over_time({memory}[{period.span}])"), f"peak {_MEMORY}")
    yield tagged(period.coverage(f"max by (pod) ({memory})"), f"coverage {_MEMORY}")


def _by_pod(query: str) -> str:
    """A container has several series if it restarted, or is scraped twice."""
    return f"sum by (pod) (max by (pod, container) ({query}))"


def efficiency_in(results: Iterable[Tagged], own: OwnGpus, settings: Cluster) -> Efficiency:
    figures: dict[tuple[str, str], dict[str, float]] = defaultdict(dict)
    for tag, labels, value in results:
        if value >= 0:
            figures[tag][settings.workload_name(labels.get("pod", ""))] = value

    def of_each(pods: list[str], statistic: str, metric: str) -> list[float]:
        """Nothing, unless every one was measured."""
        values, coverage = figures[statistic, metric], figures["coverage", metric]
        is_covered = all(pod in values and coverage.get(pod, 0) >= ENOUGH_COVERAGE for pod in pods)
        return [values[pod] for pod in pods] if is_covered else []

    seats, asked = own.pods, own.run.asked
    peaks = of_each(list(seats), "peak", _MEMORY)
    cpus = asked.shape.amounts["cpu"] / 1000 if asked else 0
    cores = of_each([pod for pod, seat in seats.items() if asked and seat.gpus == asked.shape.gpus], "mean", _CPU)
    return Efficiency(
        cpu_busy=min(1, fmean(cores) / cpus) if cores and cpus else None,  # a pod may use more than it asked for
        memory_peak_mib=max(peaks) / MIB if peaks else None,
    )
