"""Conditions, in the words that notices and answers share."""

from bot.languages import mark, tr, tr_n
from bot.model import Device, Reservation
from bot.model.incidents import Condition, Demand, Workload
from bot.model.units import DAY, WEEK
from bot.wording.amounts import duration, listing, percent
from bot.wording.document import Line, Moment, tr_spans
from bot.wording.statuses import hosts_text, state_name, troubles_text

_STATES_WITHOUT_A_PHASE = {"drain": "drained", "lost": "faulty", "blind": "unreadable"}
_OTHER_STATES = {
    mark("idle"),
    # Translators: of a node that nothing runs on.
    mark("empty"),
    # Translators: of a cluster.
    mark("unreadable"),
    mark("maintenance"),
    mark("within a week"),
    mark("within a day"),
    # Translators: of maintenance.
    mark("under way"),
}


def state_text(condition: Condition) -> str:
    match condition.phase or _STATES_WITHOUT_A_PHASE.get(condition.kind, condition.kind):
        case "down" | "draining" | "drained" | "closed" | "faulty" as state:
            return state_name(state)
        case other:
            return tr(other) if other in _OTHER_STATES else other


def evidence_text(condition: Condition) -> str:
    if condition.phase == "idle":
        peak = percent(condition.peak_percent)
        return tr("at most {percent} busy on {nodes}", percent=peak, nodes=listing(condition.nodes))
    if condition.kind == "maintenance":
        return hosts_text(condition.hosts)
    return troubles_text(condition.troubles)


def last_error_text(device: Device) -> str:
    return tr("XID {code} on GPU {index}", code=device.last_xid, index=device.card_name)


def workload_name(workload: Workload) -> str:
    return f"{workload.label} ({workload.user})" if workload.user else workload.label


def demand_text(demand: Demand) -> str:
    return tr_n("{n} job waits for {model}", "{n} jobs wait for {model}", demand.jobs, model=demand.model)


def maintenance_line(window: Reservation, now: float) -> Line:
    what = tr("{reservation} on {nodes}", reservation=window.name, nodes=hosts_text(window.hosts))
    starts_in = window.start - now
    if starts_in <= 0:
        under_way = tr_spans("Maintenance under way: {window}, until {time}.", window=what, time=Moment(window.end))
        return Line(["🔧 ", under_way])
    length = duration(min(window.end - window.start, 365 * DAY))
    plan = tr_spans("{window}, from {time} for {duration}", window=what, time=Moment(window.start), duration=length)
    if starts_in > WEEK:
        return Line(tr_spans("Maintenance is planned: {plan}.", plan=plan))
    return Line(["🔧 ", tr_spans("Maintenance in {duration}: {plan}.", duration=duration(starts_in), plan=plan)])
