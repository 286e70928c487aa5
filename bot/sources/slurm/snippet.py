"""The sbatch line that starts a request where we said it fits."""

import math
import shlex

from bot.model import Dialect, Offer, Request
from bot.wording import GIB, HOUR, MIB, MINUTE

_TIME_TO_PASTE = 5 * MINUTE


def sbatch(request: Request, offer: Offer, now: float) -> str:
    partition, memory = offer.partition, request.memory_bytes_needed
    # Without a time, the partition's default applies, and that is often too long to be backfilled.
    seconds = request.seconds or min(
        HOUR,
        (partition and partition.max_seconds) or HOUR,
        offer.until.start - now - _TIME_TO_PASTE if offer.until else HOUR,
    )
    hours, minutes = divmod(max(1, math.ceil(seconds / MINUTE)), 60)
    options = {
        "partition": partition and partition.name,
        "account": request.team,
        "nodes": request.nodes,
        # An untyped request could land on any kind of GPU, MIG slices among them.
        "nodelist": offer.node.name if offer.pool.resource == "gpu" and request.nodes == 1 else None,
        "gres": f"{offer.pool.resource}:{request.gpus}",
        "ntasks-per-node": 1,
        "cpus-per-task": max(1, math.ceil(request.cpu_milli_needed / 1000)),
        "mem": None
        if not offer.node.memory_bytes
        else f"{memory // MIB}M"
        if memory % GIB
        else f"{memory // GIB}G",
        "time": f"{hours}:{minutes:02}:00",
    }
    return shlex.join(
        ["sbatch", *(f"--{name}={value}" for name, value in options.items() if value), "job.sh"]
    )


DIALECT = Dialect(team="account", snippet_name="sbatch line", snippet=sbatch)
