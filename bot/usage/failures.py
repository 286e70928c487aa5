"""Which nodes keep failing."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from bot.model.incidents import Incident


class Failures(NamedTuple):
    node: str
    times: int


def failures_since(incidents: Iterable[Incident], since: float) -> list[Failures]:
    """How often each node went down or lost GPUs, most first."""
    times: Counter[str] = Counter()
    for incident in incidents:
        if incident.condition.kind in ("down", "lost") and (incident.confirmed or 0) >= since:
            times[incident.condition.subject] += 1 + incident.relapses
    return [Failures(*pair) for pair in times.most_common()]
