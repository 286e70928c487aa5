"""The `free` query that describes a job: the reverse of `job_words`."""

import math
from collections.abc import Iterator

from msgspec.structs import replace

from bot.model import Job, Offer, Shape, Toleration
from bot.model.amounts import BASICS
from bot.model.hardware import short_name
from bot.model.narrowing import cuda_for, narrowed_like
from bot.model.units import GIB, KIB, MIB, typed_duration
from bot.questions.query import Query


def free_query(job: Job, offer: Offer) -> Query | None:
    """None where the grammar can't say it. For a real workload, `offer` shows which GPUs and taints it means."""
    shape = job.shape
    shares_nodes = job.members > 1 and not job.one_per_node
    has_more_to_it = shape.other_gpus or shape.exclusive or job.licences or job.has_rules
    has_more_to_it = has_more_to_it or bool(shape.amounts.keys() - BASICS)
    if len(job.roles) > 1 or shares_nodes or has_more_to_it or not _selects_only_a_model(shape, offer):
        return None
    if not shape.is_typed:
        job = _as_typed(job, offer)
    if job.written_for == "sbatch" and not job.partitions:
        job = replace(job, partitions=(offer.admission.partition_name or "",))
    return Query("free", tuple(_words(job.shape)), tuple(_options(job)))


def typed_request(job: Job) -> Query:
    """The query for a typed job. One GPU goes without saying, unless nothing else is said."""
    count, *rest = _words(job.shape)
    words = rest if count == "1" and rest else [count, *rest]
    return Query("free", tuple(words), tuple(_options(job)))


def _selects_only_a_model(shape: Shape, offer: Offer) -> bool:
    model_label = offer.pool.selector[0] if offer.pool.selector else None
    own_choices = narrowed_like(shape, Shape()).node_choices
    return all(rule.key == model_label for choice in own_choices for rule in choice)


def _as_typed(job: Job, offer: Offer) -> Job:
    shape, admitted = job.shape, offer.admission.shape
    is_tied_to_a_model = shape.model or shape.picks_nodes
    typed = Shape(
        gpus=shape.gpus,
        # One resource name may stand for whole cards on some nodes, and for slices or shares on others.
        kind=offer.pool.kind,
        profile=offer.pool.profile,
        model=short_name(offer.pool.model).lower() if is_tied_to_a_model else None,
        gpu_memory_gb=shape.gpu_memory_gb,
        amounts=admitted.amounts,
        tolerations=tuple(_tolerations_needed(offer)),
    )
    return job.with_shape(narrowed_like(typed, shape))


def _words(shape: Shape) -> Iterator[str]:
    yield str(shape.gpus)
    yield from (shape.model or "").split()
    if shape.gpu_memory_gb:
        yield f"{shape.gpu_memory_gb}gb"
    if shape.profile:
        yield shape.profile
    if shape.kind == "shared" or (shape.kind == "mig" and not shape.profile):
        yield shape.kind


def _options(job: Job) -> Iterator[tuple[str, str]]:
    shape = job.shape
    if job.members > 1:
        yield "nodes", str(job.members)
    if job.tasks > 1:
        yield "tasks", str(job.tasks)
    if same := job.roles[0].same:
        yield "same", same
    if (milli := shape.amounts.get("cpu")) is not None:
        yield "cpu", f"{milli}m" if milli % 1000 else str(milli // 1000)
    if "memory" in shape.amounts:
        yield "mem", _size(shape.amounts["memory"])
    for toleration in shape.tolerations:
        yield "tolerate", _toleration(toleration)
    if shape.left_out:
        yield "exclude", ",".join(shape.left_out)
    if version := cuda_for(shape):
        yield "cuda", version
    if job.partitions:
        yield "partition", ",".join(job.partitions)
    if job.seconds:
        yield "time", typed_duration(job.seconds)
    if not job.already_admitted:
        identity = {"ns": job.team, "user": job.user, "qos": dict(job.traits).get("qos")}
        identity["priority"] = dict(job.traits).get("priority-class")
        yield from ((name, value) for name, value in identity.items() if value)


def _tolerations_needed(offer: Offer) -> list[Toleration]:
    taints = [taint for taint in offer.node.taints if taint.blocks and not taint.marks_gpus]
    return list(dict.fromkeys(Toleration(taint.key, taint.value) for taint in taints))


def _toleration(toleration: Toleration) -> str:
    value = f"={toleration.value}" if toleration.value else ""
    effect = f":{toleration.effect}" if toleration.effect else ""
    return f"{toleration.key}{value}{effect}"


def _size(nbytes: int) -> str:
    if nbytes % GIB == 0:
        return f"{nbytes // GIB}G"
    if nbytes % MIB == 0:
        return f"{nbytes // MIB}M"
    return f"{math.ceil(nbytes / KIB)}K"
