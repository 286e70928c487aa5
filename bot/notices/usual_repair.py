"""What a notice says of how long repairs take. It is worked out once, so that time alone edits no message."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from bot.model import Snapshot
from bot.model.incidents import Incident
from bot.status import usual_repair
from bot.status.outages import recorded


def with_usual_repair(
    incidents: Sequence[Incident], history: Iterable[Incident], snapshot: Snapshot, now: float
) -> list[Incident]:
    """Gives it to the failures that were confirmed just now. `history` is of their cluster."""
    failures = {it.id for it in incidents if it.confirmed == now and it.condition.kind == "down"}
    if not failures:
        return list(incidents)
    seconds = usual_repair(snapshot, recorded(history), now)
    return [replace(it, usual_repair=seconds) if it.id in failures else it for it in incidents]
