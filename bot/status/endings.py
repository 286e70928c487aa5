"""How a whole job ended, from how its members did."""

import math
from collections.abc import Sequence

from msgspec.structs import replace

from bot.model import Job
from bot.model.jobs import Ending
from bot.model.units import MINUTE

_TOGETHER = 2 * MINUTE


def as_it_ended(members: Sequence[Job]) -> Job:
    """Its latest member stands for it, with the name and the ending of the whole."""
    latest = max(members, key=lambda member: member.since or 0)
    name = latest.owner.name if latest.owner and len(members) > 1 else latest.name
    return replace(latest, name=name, ending=ending_of(members))


def ending_of(members: Sequence[Job], since: float = 0) -> Ending | None:
    """The last counts, since earlier ones were tried again. If it failed, the first to fail with it is the cause.

    Members that ended before `since` were those of a namesake.
    """
    endings = [member.ending for member in members if member.ending and (member.ending.at or math.inf) >= since]
    endings.sort(key=lambda ending: ending.at or 0)
    if not endings:
        return None
    last = endings[-1]
    if last.how == "COMPLETED":
        return last
    together = [it for it in endings if it.how != "COMPLETED" and (last.at or 0) - (it.at or 0) <= _TOGETHER]
    return next((it for it in together if it.how != "FAILED"), together[0])
