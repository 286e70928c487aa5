"""Which nodes keep failing."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from msgspec import Struct

from bot.status.outages import Outage


class Failures(Struct, frozen=True):
    node: str
    times: int


def failures_in(outages: Sequence[Outage], start: float, end: float) -> list[Failures]:
    """How often each node went down or had a GPU fault, most first. A drain is planned, and so is a reboot in one."""
    drains = defaultdict(list)
    for outage in outages:
        if outage.kind == "drain":
            drains[outage.cluster, outage.node].append(outage)
    times: Counter[tuple[str, str]] = Counter()
    for outage in outages:
        node = outage.cluster, outage.node
        was_drained = any(it.began < outage.began < (it.ended or end) for it in drains[node])
        if outage.kind != "drain" and not was_drained and outage.overlaps(start, end):
            times[node] += outage.times
    return [Failures(name, number) for (_, name), number in times.most_common()]
