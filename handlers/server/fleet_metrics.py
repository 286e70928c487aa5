"""The clusters' counts as metrics. A cluster that can't be read just now has none, rather than old ones."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import get_args

from prometheus_client.core import GaugeMetricFamily, Metric

from bot.model import Job, Shape
from bot.model.jobs import Cause
from bot.questions.cluster import ClusterView
from bot.status.tally import sizes_by_model

_MOST_MODELS = 50  # of each cluster. A sample bounds the teams.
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
        sample = cluster.fleet.sample()
        models = [row.label for row in cluster.fleet.tally if row.kind == "whole"][:_MOST_MODELS]
        every_size = range(1, max(cluster.names.largest_nodes.values(), default=0) + 1)
        sizes = sizes_by_model(cluster.snapshot, Job.of(Shape()), every_size)
        for model in models:
            for category, gauge in by_model.items():
                gauge.add_metric([cluster.name, model], sample.get((category, model, ""), 0))
            sure_sizes = [size for size, is_sure in sizes.get(model, {}).items() if is_sure]
            largest.add_metric([cluster.name, model], max(sure_sizes, default=0))
        held_gpus: Counter[tuple[str, ...]] = Counter()
        idle_gpus: Counter[tuple[str, ...]] = Counter()
        for (category, model, team), gpus in sample.items():
            if team and model in models and category in ("used", "idle"):
                labels: tuple[str, ...] = (cluster.name, model, team) if names_teams else (cluster.name, model)
                held_gpus[labels] += gpus
                idle_gpus[labels] += gpus if category == "idle" else 0
        for labels in sorted(held_gpus):
            held.add_metric(labels, held_gpus[labels])
            if cluster.has_telemetry:
                idle.add_metric(labels, idle_gpus[labels])
        for cause, jobs in _waiting_by_cause(cluster).items():
            waiting.add_metric([cluster.name, cause], jobs)
    yield from (*by_model.values(), held, idle, largest, waiting)


def _gauge(name: str, meaning: str, *labels: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"gpus_{name}", meaning, labels=["cluster", *labels])


def _waiting_by_cause(cluster: ClusterView) -> Counter[str]:
    if not cluster.snapshot.shows_jobs:
        return Counter()
    jobs = Counter(dict.fromkeys(get_args(Cause), 0))
    for job in cluster.work.waiting_jobs.values():
        wait = job.waiting[0].wait
        jobs[wait.cause if wait else "other"] += job.jobs_waiting
    return jobs
