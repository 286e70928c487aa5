"""The sbatch line that starts a request where we said it fits."""

import math
import shlex
from collections.abc import Sequence

from bot.model import Dialect, Offer, Request
from bot.wording import GIB, HOUR, MIB, MINUTE

_TIME_TO_PASTE = 5 * MINUTE


def sbatch(request: Request, offers: Sequence[Offer], now: float) -> str:
    best, memory = offers[0], request.memory_bytes_needed
    # Without a time, the partition's default applies, and that is often too long to be backfilled.
    longest = min(offer.longest(now + _TIME_TO_PASTE) for offer in offers)
    hours, minutes = divmod(max(1, math.ceil((request.seconds or min(HOUR, longest)) / MINUTE)), 60)
    mem = f"{max(1, memory // MIB)}M" if memory % GIB or not memory else f"{memory // GIB}G"  # 0 means all
    options = {
        "partition": best.entry.partition and best.entry.partition.name,
        "account": best.entry.choices.get("team"),
        "qos": best.entry.choices.get("qos"),
        "nodes": request.nodes,
        # An untyped request could land on any kind of GPU, MIG slices among them.
        "nodelist": None if ":" in best.pool.resource else ",".join(offer.node.name for offer in offers),
        "gres": f"{best.pool.resource}:{request.gpus}",
        "ntasks-per-node": 1,
        "cpus-per-task": max(1, math.ceil(request.cpu_milli_needed / 1000)),
        "mem": mem if best.node.memory_bytes else None,
        "time": f"{hours}:{minutes:02}:00",
    }
    flags = (f"--{name}={value}" for name, value in options.items() if value)
    return shlex.join(["sbatch", *flags, "job.sh"])


DIALECT = Dialect(team="account", snippet_name="sbatch line", snippet=sbatch)
