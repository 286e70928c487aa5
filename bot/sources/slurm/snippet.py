"""The command that starts a job where we said it would."""

import math
import shlex
from collections.abc import Sequence

from bot.model import Job, Node, Offer
from bot.model.hostlist import collapse
from bot.model.units import GIB, MIB, MINUTE

_LONGEST_AVOIDED = 200  # characters of a host list


def sbatch(
    job: Job, offers: Sequence[Offer], avoided: Sequence[Node], *, pins: bool = True, interactive: bool = False
) -> str:
    """An option here overrides the script's own, so it sets no CPUs, memory or time that weren't asked for."""
    best, shape = offers[0], job.shape
    # An untyped request could land on any kind of GPU, MIG slices among them, and --switches is only a wish.
    needs_these_nodes = ":" not in best.pool.resource or shape.picks_nodes
    excluded = [node.name for node in avoided]
    if pins and len(collapse(excluded)) > _LONGEST_AVOIDED:  # then it is shorter to say where it should go
        needs_these_nodes, excluded = True, []
    sets_memory = "memory" in shape.amounts and "memory" in best.node.allocatable
    options = {
        "partition": best.admission.partition_name,
        "account": best.admission.choices.get("team"),
        "qos": best.admission.choices.get("qos"),
        "array": f"0-{job.tasks - 1}" if job.tasks > 1 else None,
        "nodes": job.members,
        "nodelist": ",".join(offer.node.name for offer in offers) if pins and needs_these_nodes else None,
        "exclude": collapse([*shape.left_out, *excluded]),
        "gres": f"{best.pool.resource}:{shape.gpus}",
        "ntasks-per-node": 1 if shape.amounts["cpu"] else None,
        "cpus-per-task": math.ceil(shape.amounts["cpu"] / 1000),
        "mem": _memory(shape.amounts["memory"]) if sets_memory else None,
        "time": _clock_time(job.seconds),
    }
    flags = (f"--{name}={value}" for name, value in options.items() if value)
    if not interactive:
        return shlex.join(["sbatch", *flags, "job.sh"])
    if job.members > 1:  # srun would open a shell on each node
        return shlex.join(["salloc", *flags])
    return shlex.join(["srun", *flags, "--pty", "bash"])


def update(waiting: Job, changed: Job) -> str | None:
    """Its owner may change these while it waits, and it keeps its place in line."""
    if changed.roles != waiting.roles or not waiting.id:
        return None
    settings = [f"JobId={waiting.owner.id if waiting.array and waiting.owner else waiting.id}"]
    if changed.seconds != waiting.seconds:
        settings.append(f"TimeLimit={_clock_time(changed.seconds)}")
    if changed.partitions != waiting.partitions:
        settings.append(f"Partition={','.join(changed.partitions)}")
    return shlex.join(["scontrol", "update", *settings])


def _memory(nbytes: int) -> str:
    if nbytes and nbytes % GIB == 0:
        return f"{nbytes // GIB}G"
    return f"{max(1, nbytes // MIB)}M"  # 0 would mean all of it


def _clock_time(seconds: float | None) -> str | None:
    if not seconds:
        return None
    hours, minutes = divmod(math.ceil(seconds / MINUTE), 60)
    return f"{hours}:{minutes:02}:00"
