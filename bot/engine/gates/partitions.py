"""What a partition makes of a job: it may refuse it, fill in what it leaves out, or give it more than it asks."""

import math
from collections.abc import Iterator

from msgspec.structs import replace

from bot.model import Job, Node, Partition, Pool, Shape, Snapshot, Unjudged
from bot.model.identities import Traits
from bot.model.reasons import Obstacle, OutOfBounds, PartitionClosed
from bot.model.rules import OTHER_GRES, RESTRICTED


def in_the_default_partition(snapshot: Snapshot, job: Job) -> Job:
    """A typed job is left to any partition, since its snippet will name one."""
    if job.partitions or not job.written_for:
        return job
    defaults = tuple(name for name, partition in snapshot.partitions.items() if partition.is_default)
    if defaults:
        return replace(job, partitions=defaults)
    named = {name for node in snapshot.nodes for name in node.partitions}
    is_left_open = len(named) > 1 and not all(role.partitions for role in job.roles)
    return job.with_unjudged(Unjudged("quoted", "which partition is the default")) if is_left_open else job


def partition_obstacles(partition: Partition, job: Job) -> Iterator[Obstacle]:
    has_a_reservation = job.trait("reservation") or Unjudged("own_reservation") in job.unjudged
    if partition.closed and not (partition.closed == RESTRICTED and has_a_reservation):
        yield PartitionClosed(partition.name, partition.closed)
    if job.seconds and partition.max_seconds and job.seconds > partition.max_seconds:
        yield OutOfBounds("partition", partition.name, "time", int(partition.max_seconds), math.ceil(job.seconds))
    if job.members < partition.min_nodes:
        yield OutOfBounds("partition", partition.name, "nodes", partition.min_nodes, job.members)


def partition_doubts(partition: Partition, traits: Traits, shape: Shape, node: Node) -> Iterator[Unjudged]:
    has_tasks_that_share_cores = node.threads > 1 and shape.cpus_per_task == 1 and shape.needs["cpu"] > 1000
    if has_tasks_that_share_cores and shape.memory_per_cpu and not partition.charges_whole_cores:
        yield Unjudged("quoted", "--mem-per-cpu")  # 22.05 looks for a whole core's memory for each
    if not partition.state_known:
        yield Unjudged("partition", partition.name, about="state")
    if partition.unix_groups:
        yield Unjudged("partition", partition.name, partition.unix_groups, about="groups")
    if any(rule.key not in traits for rule in partition.admits):
        yield Unjudged("partition", partition.name, about="access")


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
    if shape.memory_per_cpu and partition.max_memory_per_cpu:
        # Each task gets a whole multiple of its CPUs.
        times = math.ceil(shape.memory_per_cpu / partition.max_memory_per_cpu)
        shape = replace(shape.asking(cpu=times * shape.needs["cpu"]), memory_per_cpu=shape.memory_per_cpu // times)
    shape = replace(shape, tasks_per_core=shape.tasks_per_core or partition.tasks_per_core)
    threads = min(shape.threads or node.threads, node.threads)  # that it uses of each core
    if shape.tasks_per_core == shape.cpus_per_task == 1:
        threads = node.threads  # Slurm looks for the memory of them all, even where it will use only one
    cpus = math.ceil(shape.needs["cpu"] / 1000)
    cores = _cores_for(cpus, threads, shape)
    if exclusive == "job" and pool.kind != "shared":
        cores = max(cores, node.allocatable["cpu"] // 1000 // node.threads)
        shape = _with_all_the_gres(shape, node, pool)
    if partition.charges_whole_cores or exclusive == "job":
        cpus = cores * threads
    shape = _with_cpus_raised(shape, 1000 * cores * node.threads)
    shape = _with_memory_worked_out(shape, partition, node, cpus)
    memory = shape.amounts["memory"]
    if partition.max_memory_per_cpu and memory and not shape.takes_all_memory:
        shape = _with_cpus_raised(shape, 1000 * math.ceil(memory / partition.max_memory_per_cpu))
    return shape


def _cores_for(cpus: int, threads: int, shape: Shape) -> int:
    """Under a limit on the tasks in a core, its CPUs come in groups that share none."""
    group = (shape.tasks_per_core or 0) * (shape.cpus_per_task or 0) or max(1, cpus)
    return math.ceil(cpus / group) * math.ceil(group / threads)


def _with_all_the_gres(shape: Shape, node: Node, pool: Pool) -> Shape:
    others = {name: has for name, has in node.allocatable.items() if name.startswith(OTHER_GRES)}
    raised = {name: max(has, shape.amounts[name]) for name, has in others.items()}
    return replace(shape.asking(**raised), gpus=max(shape.gpus, pool.total))


def _with_cpus_raised(shape: Shape, milli: int) -> Shape:
    return shape.asking(cpu=max(shape.needs["cpu"], milli))


def _with_memory_worked_out(shape: Shape, partition: Partition, node: Node, cpus: int) -> Shape:
    """Its memory stays `left_to_defaults` only if we can't tell the default."""
    if shape.memory_per_cpu:
        return shape.asking(memory=cpus * shape.memory_per_cpu)
    if shape.memory_per_gpu:
        return shape.asking(memory=shape.gpus * shape.memory_per_gpu)
    rate = partition.default_memory if "memory" in shape.left_to_defaults else None
    if shape.takes_all_memory or (rate and not rate.nbytes):
        return replace(shape.asking(memory=node.allocatable["memory"]), takes_all_memory=True, left_to_defaults=())
    if rate:
        times = {"cpu": cpus, "gpu": shape.gpus, "node": 1}[rate.per]
        return replace(shape.asking(memory=times * rate.nbytes), left_to_defaults=())
    return shape
