"""What a Slurm partition makes of a job: it fills in what the job leaves out, and may give it more than it asks."""

import math

from msgspec.structs import replace

from bot.model import Job, Node, Partition, Pool, Shape


def with_defaults(job: Job, shape: Shape, partition: Partition, node: Node, pool: Pool) -> tuple[Job, Shape]:
    """The job and one of its shapes, as they would be on such a node."""
    given = _shape_given(shape, partition, node, pool)
    if job.written_for and not job.seconds:
        job = replace(job, seconds=partition.default_seconds)
    if given == shape:
        return job, shape
    if given.gpus != shape.gpus:
        job = replace(job, total_gpus=None)
    return job.with_every_shape(lambda other: given if other == shape else other), given


def _shape_given(shape: Shape, partition: Partition, node: Node, pool: Pool) -> Shape:
    if "cpu" in shape.left_to_defaults and partition.cpus_per_gpu:
        shape = _with_cpus_raised(shape, 1000 * partition.cpus_per_gpu * shape.gpus)
    exclusive = "job" if partition.exclusive == "job" else shape.exclusive or partition.exclusive
    if exclusive:
        shape = replace(shape, exclusive=exclusive)
    if exclusive == "job" and pool.kind != "shared":
        shape = replace(_with_cpus_raised(shape, node.allocatable["cpu"]), gpus=max(shape.gpus, pool.total))
    shape = _with_memory_worked_out(shape, partition, node)
    memory = shape.amounts["memory"]
    if partition.max_memory_per_cpu and memory and not shape.takes_all_memory:
        shape = _with_cpus_raised(shape, 1000 * math.ceil(memory / partition.max_memory_per_cpu))
    return shape


def _with_cpus_raised(shape: Shape, milli: int) -> Shape:
    return shape.asking(cpu=max(shape.needs["cpu"], milli))


def _with_memory_worked_out(shape: Shape, partition: Partition, node: Node) -> Shape:
    """Its memory stays `left_to_defaults` only if we can't tell the default."""
    cpus = math.ceil(shape.needs["cpu"] / 1000)
    if shape.memory_per_cpu:
        return shape.asking(memory=cpus * shape.memory_per_cpu)
    rate = partition.default_memory if "memory" in shape.left_to_defaults else None
    if shape.takes_all_memory or (rate and not rate.nbytes):
        return replace(shape.asking(memory=node.allocatable["memory"]), takes_all_memory=True, left_to_defaults=())
    if rate:
        times = {"cpu": cpus, "gpu": shape.gpus, "node": 1}[rate.per]
        return replace(shape.asking(memory=times * rate.nbytes), left_to_defaults=())
    return shape
