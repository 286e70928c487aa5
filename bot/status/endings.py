"""How a whole job ended, from how its members did."""

from collections.abc import Sequence

from bot.model import Job
from bot.model.jobs import Ending
from bot.model.units import MINUTE

_TOGETHER = 2 * MINUTE


def ending_of(members: Sequence[Job]) -> Ending | None:
    """The last counts, since earlier ones were tried again. If it failed, the first to fail with it is the cause."""
    endings = sorted((member.ending for member in members if member.ending), key=lambda ending: ending.at or 0)
    if not endings:
        return None
    last = endings[-1]
    if last.how == "COMPLETED":
        return last
    together = [it for it in endings if it.how != "COMPLETED" and (last.at or 0) - (it.at or 0) <= _TOGETHER]
    return next((it for it in together if it.how != "FAILED"), together[0])
