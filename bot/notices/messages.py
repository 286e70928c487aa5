"""How incidents are laid out. Nothing here depends on the present time, so a message changes only with news."""

from collections import Counter
from collections.abc import Sequence

from bot.model import GpuCount
from bot.model.incidents import Condition, Incident, ThreadNews, Workload
from bot.model.mutes import Mute
from bot.model.text import natural
from bot.wording.amounts import agree, count, duration, listing
from bot.wording.document import Action, Document, Line, Member, Moment, Note, Part, Table, Text, Tone
from bot.wording.incidents import demand_text, evidence_text, state_text, workload_name
from bot.wording.jobs import hardware_text

_TONES: dict[str, Tone] = {"idle": "idle", "maintenance": "planned"}
_SEVERAL = {  # after "1 of 2", and after "2"
    "down": ("nodes is down", "nodes are down"),
    "drain": ("nodes is closed to new work", "nodes are closed to new work"),
    "lost": ("nodes has a GPU fault", "nodes have GPU faults"),
    "idle": ("reservations or jobs leaves its GPUs idle", "reservations or jobs leave their GPUs idle"),
}
_RECOVERIES = {
    "down": "is back",
    "drain": "is no longer drained",
    "lost": "has its GPUs back",
    "idle": "is no longer reserved and empty",
    "blind": "is readable again",
}
_MOST_ROWS = 20

Content = tuple[Text, list[Part]]  # a headline, and what goes under it


def parent(incidents: Sequence[Incident], mute: Mute | None) -> Document:
    """The present state of the incidents that share a message."""
    incidents = sorted(incidents, key=_open_ones_first)
    first = incidents[0]
    still_open = [incident for incident in incidents if incident.is_open]
    if len(incidents) > 1:
        headline, parts = _several(incidents, still_open)
    else:
        headline, parts = _over(first) if first.resolved else _ongoing(first)

    if flapping := [incident for incident in still_open if incident.relapses]:
        times = count(max(incident.relapses for incident in flapping), "time")
        keeps = "It keeps" if len(flapping) == 1 else "They keep"
        parts.append(Line(f"Flapping: {_names(flapping)} cleared and came back {times}. {keeps} failing."))
    muted: Text = [" · muted by ", Member(mute.by), " until ", Moment(mute.until)] if mute and still_open else ""
    parts.append(Note([first.cluster, muted]))
    buttons = [_details_button(incidents)]
    if still_open and mute:
        buttons.append(Action("Unmute", f"unmute {first.message} cluster={first.cluster}"))
    elif still_open:
        buttons.append(Action("Mute 4 h", f"mute {first.message} 4h cluster={first.cluster}"))
    return Document(headline, parts, buttons, _tone(still_open))


def reply(change: ThreadNews, incidents: Sequence[Incident], at: float) -> Document:
    """What the thread hears when these incidents change in the same way at once."""
    first = incidents[0]
    names = _names(incidents, 10)
    are = agree(len(incidents), "is", "are")
    if change == "resolved" and len(incidents) == 1:
        return Document(_recovery(first), tone="recovered")
    if change == "resolved":
        outcome = "gone or back" if any(incident.gone for incident in incidents) else "back to normal"
        longest = duration(max(map(_lasted, incidents)))
        return Document(f"{names} are {outcome}, after up to {longest}.", tone="recovered")
    if change == "relapsed":
        keeps = "It keeps" if len(incidents) == 1 else "They keep"
        return Document(
            f"{names} {are} {state_text(first.condition)} again. {keeps} failing: I'll say when that stops.",
            tone=_tone(incidents),
        )
    if change == "joined":
        return Document(f"Also {state_text(first.condition)}: {names}.")
    if change == "drained":
        return Document(f"{names} {are} empty now.")
    if change == "reminder":
        return Document(f"{names} {are} still closed after {duration(at - first.began)}. Forgotten?")
    return Document(_maintenance_phase(first.condition, change), tone="planned")


def to_owner(incidents: Sequence[Incident], workloads: Sequence[Workload], in_person: bool) -> Document:
    first = incidents[0]
    condition = first.condition
    opt_out = [Action("Turn these off", "dms off")] if in_person else []
    labels = listing([workload.label for workload in workloads])
    if not any(incident.is_open for incident in incidents):
        headline = _recovery(first) if len(incidents) == 1 else f"{_names(incidents)} are back to normal."
        was = None if condition.kind == "idle" else Line(f"Before that, {_under(incidents, labels, over=True)}")
        return Document(headline, [was, Note(first.cluster)], opt_out, tone="recovered")
    if condition.kind == "idle":
        ask = "Perhaps it could do with fewer." if condition.held else "If you are done with them, please let them go."
        return Document(
            _holds_idle(workloads[0].label, first),
            [Line(f"{_idle_evidence(condition)} {ask}"), Note(first.cluster)],
            [
                Action("Still need them (4 h)", f"snooze {first.id} 4h"),
                Action("Still need them (1 day)", f"snooze {first.id} 1d"),
                *opt_out,
            ],
            tone="idle",
        )
    return Document(
        _under(incidents, labels, over=False),
        [Note(first.cluster)],
        [_details_button([first]), *opt_out],
        tone="down" if condition.kind == "down" else "warning",
    )


def _under(incidents: Sequence[Incident], labels: str, over: bool) -> str:
    condition = incidents[0].condition
    be = agree(len(incidents), "was", "were") if over else agree(len(incidents), "is", "are")
    event = "went down" if condition.kind == "down" else f"{be} being drained"
    return f"{_names(incidents)} {event} under {labels}: {evidence_text(condition)}."


def _open_ones_first(incident: Incident) -> tuple[bool, str, str]:
    return incident.resolved is not None, incident.condition.kind, natural(incident.condition.subject)


def _tone(still_open: Sequence[Incident]) -> Tone:
    kinds = {incident.condition.kind for incident in still_open}
    if not kinds:
        return "recovered"
    if "down" in kinds:
        return "down"
    return _TONES.get(kinds.pop(), "warning") if len(kinds) == 1 else "warning"


def _details_button(incidents: Sequence[Incident]) -> Action:
    condition = incidents[0].condition
    if len(incidents) == 1 and condition.kind not in ("maintenance", "blind"):
        question = f"node {condition.nodes[0] if condition.nodes else condition.subject}"
    elif all(incident.condition.kind == "idle" for incident in incidents):
        question = "idle"
    else:
        question = "health"
    return Action("Details", f"{question} cluster={incidents[0].cluster}")


def _lasted(incident: Incident) -> float:
    return (incident.resolved or 0) - incident.began


def _name(incident: Incident) -> str:
    condition = incident.condition
    return workload_name(condition.work[0]) if condition.phase == "idle" else condition.subject


def _names(incidents: Sequence[Incident], most: int = 3) -> str:
    return listing(sorted(map(_name, incidents), key=natural), most)


def _work(workloads: Sequence[Workload]) -> str:
    return listing([workload_name(workload) for workload in workloads], 2)


def _meanwhile(condition: Condition) -> str:
    return f" Meanwhile {demand_text(condition.demand)}." if condition.demand else ""


def _holds_idle(name: str, incident: Incident) -> Text:
    condition = incident.condition
    if not condition.held:
        return [f"{name} holds {hardware_text(condition.gpus)}, idle since ", Moment(incident.began), "."]
    (idle,) = condition.gpus
    its = hardware_text([GpuCount(condition.held, idle.model)])
    return [f"{name} has left {idle.number} of its {its} idle since ", Moment(incident.began), "."]


def _idle_evidence(condition: Condition) -> str:
    if not condition.held:
        return f"Their {evidence_text(condition)}.{_meanwhile(condition)}"
    others = condition.held - condition.gpus[0].number
    rest = f"The other {others} {agree(others, 'is', 'are')} not idle, so the job may well be working."
    return f"On the idle ones, {evidence_text(condition)}. {rest}{_meanwhile(condition)}"


def _ongoing(incident: Incident) -> Content:
    condition = incident.condition
    name = _name(incident)
    since = Moment(incident.began)
    why = evidence_text(condition)
    hardware = hardware_text(condition.gpus)
    work = _work(condition.work)
    headline: Text
    body: Text
    match condition.kind:
        case "down":
            headline = [f"{name} is down since ", since, f": {why}."]
            body = f"{hardware} out." + (f" It was running {work}." if work else "") + _stranded(condition.stranded)
        case "drain":
            headline = [f"{name} is {condition.phase} since ", since, f": {why}."]
            body = f"{hardware} closed to new work." + (f" Still on it: {work}." if work else "")
        case "lost":
            headline = f"{name} has a GPU fault: {why}."
            body = [f"It has {hardware}. Seen since ", since, "."]
        case "idle" if condition.phase == "empty":
            headline = [f"{name} is reserved but has been empty since ", since, "."]
            body = f"{hardware}, {why}, and nobody holds one.{_meanwhile(condition)}"
        case "idle":
            headline = _holds_idle(name, incident)
            body = _idle_evidence(condition)
        case "maintenance":
            headline = _maintenance_phase(condition, condition.phase)
            start, end = Moment(condition.since or 0), Moment(condition.until or 0)
            body = ["From ", start, " until ", end, f", on {why}: {hardware}."]
        case "blind":
            headline = [f"I can't read {name} since ", since, f": {why}."]
            body = "Its answers show the last that I knew, and its incidents are frozen."
    return headline, [Line(body)]


def _over(incident: Incident) -> Content:
    condition = incident.condition
    if condition.kind in ("blind", "maintenance"):
        return _recovery(incident), []
    was = Line([f"It was {state_text(condition)} from ", Moment(incident.began), f": {evidence_text(condition)}."])
    relapses = [Line(f"It cleared and came back {count(incident.relapses, 'time')}.")] if incident.relapses else []
    return _recovery(incident), [was, *_losses([incident], over=True), *relapses]


def _several(incidents: Sequence[Incident], still_open: Sequence[Incident]) -> Content:
    parts: list[Part] = [*_losses(still_open or incidents, over=not still_open), Table(incidents[:_MOST_ROWS], _cells)]
    if len(incidents) > _MOST_ROWS:
        parts.append(Note(f"And {len(incidents) - _MOST_ROWS:,} more: see Details."))
    if not still_open:
        all_of_them = "Both" if len(incidents) == 2 else f"All {len(incidents):,}"
        return f"{all_of_them} are over: {_names(incidents)}.", parts

    how_many = f"{len(incidents):,}"
    if len(still_open) < len(incidents):
        how_many = f"{len(still_open):,} of {how_many}"
    kind = incidents[0].condition.kind
    if kind not in _SEVERAL or any(incident.condition.kind != kind for incident in incidents):
        return (
            f"{how_many} things {agree(len(still_open), 'needs', 'need')} attention on {incidents[0].cluster}.",
            parts,
        )
    since = Moment(min(incident.began for incident in incidents))
    return [f"{how_many} {agree(len(still_open), *_SEVERAL[kind])} since ", since, "."], parts


def _losses(incidents: Sequence[Incident], over: bool) -> list[Line]:
    """What the nodes that are down cost, added up by model."""
    down = [incident.condition for incident in incidents if incident.condition.kind == "down"]
    lost: Counter[str] = Counter()
    for condition in down:
        for gpus in condition.gpus:
            lost[gpus.model] += gpus.number
    if not lost.total():
        return []
    hardware = hardware_text([GpuCount(number, model) for model, number in lost.items()])
    work = _work([workload for condition in down for workload in condition.work])
    out = f"{agree(lost.total(), 'was', 'were')} out" if over else "out"
    ran = f" {agree(len(down), 'It was', 'They were')} running {work}." if work else ""
    stranded = {condition.work: condition.stranded for condition in down}  # several nodes may share one job
    return [Line(f"{hardware} {out}.{ran}{'' if over else _stranded(sum(stranded.values()))}")]


def _stranded(gpus: int) -> str:
    return f" That strands {count(gpus, 'more GPU')} on other nodes." if gpus else ""


def _cells(incident: Incident) -> list[str]:
    condition = incident.condition
    if incident.resolved:
        return [_name(incident), "gone" if incident.gone else "over", f"after {duration(_lasted(incident))}"]
    if condition.kind == "maintenance":
        return [_name(incident), "maintenance", f"{condition.phase}, on {evidence_text(condition)}"]
    return [_name(incident), state_text(condition), evidence_text(condition)]


def _recovery(incident: Incident) -> str:
    condition = incident.condition
    name = _name(incident)
    lasted = duration(_lasted(incident))
    if condition.kind == "maintenance":
        return f"Maintenance {name} is {'over' if condition.phase == 'under way' else 'called off or put back'}."
    if condition.phase == "idle":
        outcome = "has released its GPUs" if incident.gone else "is using its GPUs again"
        return f"{name} {outcome}, after {lasted} idle."
    if incident.gone:
        return f"{name} was removed from the cluster after {lasted}."
    return f"{name} {_RECOVERIES[condition.kind]} after {lasted}."


def _maintenance_phase(condition: Condition, phase: ThreadNews) -> str:
    if phase == "under way":
        return f"Maintenance {condition.subject} is under way."
    return f"Maintenance {condition.subject} starts {phase}."
