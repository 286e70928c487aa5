"""One's own GPU-hours this month, as `report` would count them."""

from datetime import datetime
from typing import NamedTuple

from bot.questions.asker import Asker
from bot.questions.context import Context
from bot.questions.parsing.periods import Days
from bot.status.accounting import held_hours, observed_share, unattributed


class OwnHours(NamedTuple):
    month: str  # as `report` takes it
    gpu_hours: float  # held, whether used or idle
    observed: float  # the share of the month so far
    unattributed: float  # hours under nobody's name, of which some may be theirs


def hours_this_month(context: Context, asker: Asker) -> OwnHours | None:
    """Those of their users, or else of their teams. None where nothing is known, which is not zero."""
    month = Days.month_of(datetime.fromtimestamp(context.now, asker.zone).date())
    start, end = month.bounds(asker.zone)  # to its end, since whole days are far quicker to sum
    gpu_time, clusters, now = context.records.gpu_time, context.asked_clusters, context.now
    by_team = gpu_time("team", clusters, start, end, None, None)
    observed = observed_share(by_team, clusters, now - start)
    if not observed:
        return None
    if not asker.users:
        theirs = held_hours(row for row in by_team if row.group in asker.teams)
        return OwnHours(month.words[0], theirs, observed, 0)
    by_user = gpu_time("user", clusters, start, end, None, None)
    nameless = held_hours(unattributed(by_team, by_user))
    if nameless and not by_user:
        return None
    return OwnHours(month.words[0], held_hours(row for row in by_user if row.group in asker.users), observed, nameless)
