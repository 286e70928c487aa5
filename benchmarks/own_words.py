"""What reading ordinary words costs, on the demo's names."""

import time
import tracemalloc

from benchmarks.measuring import percentile, report
from bot.questions.parsing.own_words import understand
from tests.support import phrasings


async def measure() -> None:
    names = await phrasings.demo_names()
    texts = [text for _, text, _ in phrasings.phrasings("held-back", names)]

    tracemalloc.start()
    for text in texts:
        understand(text, names)
    mib = tracemalloc.get_traced_memory()[1] / 2**20
    tracemalloc.stop()
    report("own words, memory", f"{mib:.1f} MiB", mib <= 30)

    seconds = []
    for text in texts:
        started = time.perf_counter()
        understand(text, names)
        seconds.append(time.perf_counter() - started)
    p50, slowest = 1000 * percentile(seconds, 0.5), 1000 * max(seconds)
    report("own words, time", f"p50 {p50:.1f} ms, slowest {slowest:.1f} ms", slowest < 20)
