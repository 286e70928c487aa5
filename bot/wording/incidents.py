"""Conditions, in the words that notices and answers share."""

from bot.model import Reservation
from bot.model.incidents import Condition, Demand, Workload
from bot.model.units import DAY, WEEK
from bot.wording.amounts import agree, count, duration, listing
from bot.wording.document import Line, Moment
from bot.wording.statuses import hosts_text, troubles_text

_STATES_WITHOUT_A_PHASE = {"lost": "faulty", "blind": "unreadable"}


def state_text(condition: Condition) -> str:
    return condition.phase or _STATES_WITHOUT_A_PHASE.get(condition.kind, condition.kind)


def evidence_text(condition: Condition) -> str:
    if condition.phase == "idle":
        return f"activity peaked at {condition.peak_percent:.0f}% on {listing(condition.nodes)}"
    if condition.kind == "maintenance":
        return hosts_text(condition.hosts)
    return troubles_text(condition.troubles)


def workload_name(workload: Workload) -> str:
    return f"{workload.label} ({workload.user})" if workload.user else workload.label


def demand_text(demand: Demand) -> str:
    return f"{count(demand.jobs, 'job')} {agree(demand.jobs, 'waits', 'wait')} for {demand.model}"


def maintenance_line(window: Reservation, now: float) -> Line:
    what = f"{window.name} on {hosts_text(window.hosts)}"
    starts_in = window.start - now
    if starts_in <= 0:
        return Line([f"🔧 Maintenance under way: {what}, until ", Moment(window.end), "."])
    lead = f"🔧 Maintenance in {duration(starts_in)}" if starts_in <= WEEK else "Maintenance is planned"
    length = duration(min(window.end - window.start, 365 * DAY))
    return Line([f"{lead}: {what}, from ", Moment(window.start), f" for {length}."])
