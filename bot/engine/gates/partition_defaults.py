"""What a Slurm partition makes of a job: it fills in what the job leaves out, and may give it more than it asks."""

import math

from msgspec.structs import replace

from bot.model import Job, Node, Partition, Pool, Shape


def with_defaults(job: Job, shape: Shape, partition: Partition, node: Node, pool: Pool) -> tuple[Job, Shape]:
    """The job and one of its shapes, as they would be on such a node."""
    given = _shape_given(shape, partition, node, pool)
    if job.written_for == "sbatch" and not job.seconds:
        job = replace(job, seconds=partition.default_seconds)
    if given == shape:
        return job, shape
    if given.gpus != shape.gpus:
        job = replace(job, total_gpus=None)
    return job.with_every_shape(lambda other: given if other == shape else other), given


def _shape_given(shape: Shape, partition: Partition, node: Node, pool: Pool) -> Shape:
    if "cpu" in shape.left_to_defaults and partition.cpus_per_gpu:
        shape = replace(shape, cpu_milli=max(shape.cpu_milli_needed, 1000 * partition.cpus_per_gpu * shape.gpus))
    exclusive = "job" if partition.exclusive == "job" else shape.exclusive or partition.exclusive
    if exclusive:
        shape = replace(shape, exclusive=exclusive)
    if exclusive == "job" and pool.kind != "shared":
        shape = replace(shape, gpus=max(shape.gpus, pool.total), cpu_milli=max(shape.cpu_milli_needed, node.cpu_milli))
    shape = _with_memory_worked_out(shape, partition, node)
    if partition.max_memory_per_cpu and shape.memory_bytes and not shape.takes_all_memory:
        cpus_for_its_memory = math.ceil(shape.memory_bytes / partition.max_memory_per_cpu)
        shape = replace(shape, cpu_milli=max(shape.cpu_milli_needed, 1000 * cpus_for_its_memory))
    return shape


def _with_memory_worked_out(shape: Shape, partition: Partition, node: Node) -> Shape:
    """Its memory stays `left_to_defaults` only if we can't tell the default."""
    cpus = math.ceil(shape.cpu_milli_needed / 1000)
    if shape.memory_per_cpu:
        return replace(shape, memory_bytes=cpus * shape.memory_per_cpu)
    rate = partition.default_memory if "memory" in shape.left_to_defaults else None
    if shape.takes_all_memory or (rate and not rate.nbytes):
        return replace(shape, memory_bytes=node.memory_bytes or 0, takes_all_memory=True, left_to_defaults=())
    if rate:
        times = {"cpu": cpus, "gpu": shape.gpus, "node": 1}[rate.per]
        return replace(shape, memory_bytes=times * rate.nbytes, left_to_defaults=())
    return shape
