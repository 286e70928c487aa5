"""The sbatch line that starts a job where we said it fits."""

import math
import shlex
from collections.abc import Sequence

from bot.model import Dialect, Job, Offer
from bot.model.units import GIB, HOUR, MIB, MINUTE

_TIME_TO_PASTE = 5 * MINUTE


def sbatch(job: Job, offers: Sequence[Offer], now: float) -> str:
    best = offers[0]
    options = {
        "partition": best.admission.partition_name,
        "account": best.admission.choices.get("team"),
        "qos": best.admission.choices.get("qos"),
        "nodes": job.members,
        # An untyped request could land on any kind of GPU, MIG slices among them.
        "nodelist": None if ":" in best.pool.resource else ",".join(offer.node.name for offer in offers),
        "gres": f"{best.pool.resource}:{job.shape.gpus}",
        "ntasks-per-node": 1,
        "cpus-per-task": max(1, math.ceil(job.shape.cpu_milli_needed / 1000)),
        "mem": _memory(job.shape.memory_bytes_needed) if best.node.memory_bytes else None,
        "time": _time_limit(job, offers, now),
    }
    flags = (f"--{name}={value}" for name, value in options.items() if value)
    return shlex.join(["sbatch", *flags, "job.sh"])


def _memory(nbytes: int) -> str:
    if nbytes and nbytes % GIB == 0:
        return f"{nbytes // GIB}G"
    return f"{max(1, nbytes // MIB)}M"  # 0 would mean all of it


def _time_limit(job: Job, offers: Sequence[Offer], now: float) -> str:
    # Without a time, the partition's default applies, and that is often too long to be backfilled.
    longest = min(offer.max_seconds(now + _TIME_TO_PASTE) for offer in offers)
    seconds = job.seconds or min(HOUR, longest)
    hours, minutes = divmod(max(1, math.ceil(seconds / MINUTE)), 60)
    return f"{hours}:{minutes:02}:00"


DIALECT = Dialect(team="account", snippet_format="sbatch", snippet=sbatch)
