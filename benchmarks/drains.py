"""How long `impact` takes over 100 nodes."""

import statistics
import time

from benchmarks.measuring import report, serving

_NODES = 100


async def measure(kubeconfig: str, program: str) -> None:
    async with serving(kubeconfig, program=program) as (slack, _):
        seconds = []
        for first in range(0, 9 * _NODES, _NODES):  # other nodes each time, so that no answer is reused
            hosts = f"gpu-[{first:04}-{first + _NODES - 1:04}]"
            started = time.perf_counter()
            answer = await slack.command(f"impact {hosts}")
            seconds.append(time.perf_counter() - started)
            assert "jobs" in answer["text"], answer["text"]
        median = statistics.median(seconds)
        report(
            f"impact on {_NODES} nodes", f"{median * 1000:.0f} ms, slowest {max(seconds) * 1000:.0f} ms", median <= 0.2
        )
