"""The clusters' counts as metrics. A cluster that can't be read just now has none, rather than old ones."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import get_args

from prometheus_client.core import GaugeMetricFamily, Metric

from bot.model import Job, Shape
from bot.model.jobs import Cause
from bot.model.records import Sample, by_largest_teams
from bot.questions.cluster import ClusterView
from bot.status.tally import sizes_by_model

_MOST_MODELS = 50  # of each cluster
_BY_MODEL = {
    "free": "Whole GPUs that a job could use now.",
    "stranded": "Whole GPUs that are free, but unusable.",
    "reserved": "Whole GPUs that are unheld and sound, but kept for someone.",
    "out": "Whole GPUs on nodes that are down, and unheld ones that are withdrawn, drained or in maintenance.",
}


def fleet_metrics(clusters: Sequence[ClusterView], names_teams: bool) -> Iterator[Metric]:
    by_model = {name: _gauge(name, meaning, "model") for name, meaning in _BY_MODEL.items()}
    holder = ("model", "team") if names_teams else ("model",)
    held = _gauge("held", "Whole GPUs that jobs hold on nodes that are up, the idle ones included.", *holder)
    idle = _gauge("idle", "Held GPUs that telemetry shows idle.", *holder)
    largest = _gauge("largest_job", "The most whole GPUs that surely start now on one node.", "model")
    waiting = _gauge("waiting_jobs", "GPU jobs that wait.", "cause")
    for cluster in clusters:
        sample, largest_jobs = by_largest_teams(cluster.fleet.sample()), _largest_jobs(cluster)
        models = [row.label for row in cluster.fleet.tally if row.kind == "whole"][:_MOST_MODELS]
        for model in models:
            for category, gauge in by_model.items():
                gauge.add_metric([cluster.name, model], sample.get((category, model, ""), 0))
            largest.add_metric([cluster.name, model], largest_jobs.get(model, 0))
        for labels, gpus in sorted(_by_holder(sample, models, names_teams).items()):
            held.add_metric([cluster.name, *labels], gpus.total())
            if cluster.has_telemetry:
                idle.add_metric([cluster.name, *labels], gpus["idle"])
        for cause, jobs in _waiting_by_cause(cluster).items():
            waiting.add_metric([cluster.name, cause], jobs)
    yield from (*by_model.values(), held, idle, largest, waiting)


def _gauge(name: str, meaning: str, *labels: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"gpus_{name}", meaning, labels=["cluster", *labels])


def _largest_jobs(cluster: ClusterView) -> dict[str, int]:
    """By model."""
    every_size = range(1, max(cluster.names.largest_nodes.values(), default=0) + 1)
    largest = {}
    for model, sizes in sizes_by_model(cluster.snapshot, Job.of(Shape()), every_size).items():
        largest[model] = max((size for size, is_sure in sizes.items() if is_sure), default=0)
    return largest


def _by_holder(sample: Sample, models: Sequence[str], names_teams: bool) -> dict[tuple[str, ...], Counter[str]]:
    """The GPUs that are "used" and "idle", by a model and perhaps a team."""
    held: dict[tuple[str, ...], Counter[str]] = defaultdict(Counter)
    for (category, model, team), gpus in sample.items():
        if model in models and category in ("used", "idle"):
            held[(model, team) if names_teams else (model,)][category] += gpus
    return held


def _waiting_by_cause(cluster: ClusterView) -> Counter[str]:
    if not cluster.snapshot.shows_jobs:
        return Counter()
    jobs = Counter(dict.fromkeys(get_args(Cause), 0))
    for job in cluster.work.waiting_jobs.values():
        wait = job.waiting[0].wait
        jobs[wait.cause if wait else "other"] += job.jobs_waiting
    return jobs
