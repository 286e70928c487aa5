"""How incidents are worded. Nothing here depends on the present time, so a message changes only with news."""

from collections import Counter
from collections.abc import Sequence

from bot.answers.document import Action, Answer, Line, Member, Moment, Note, Part, Table, Text, Tone
from bot.store import Incident, Mute
from bot.wording import agree, count, duration, listing, natural

_TONES: dict[str, Tone] = {"down": "down", "idle": "idle", "maintenance": "planned"}
_SEVERAL = {
    "down": "nodes are down",
    "drain": "nodes are closed to new work",
    "lost": "nodes have GPU faults",
    "idle": "reservations or jobs leave their GPUs idle",
}
_ROWS = 20


def parent(incidents: Sequence[Incident], mute: Mute | None) -> Answer:
    """The present state of the incidents that share a message."""
    incidents = sorted(
        incidents, key=lambda i: (i.resolved is not None, i.condition.kind, natural(i.condition.subject))
    )
    first, open_ones = incidents[0], [incident for incident in incidents if incident.is_open]
    headline, parts = _one(first) if len(incidents) == 1 else _several(incidents, open_ones)
    if flapping := [incident for incident in open_ones if incident.relapses]:
        times = count(max(incident.relapses for incident in flapping), "time")
        parts.append(Line(f"Flapping: {_names(flapping)} cleared and came back {times}."))
    muted: Text = [" · muted by ", Member(mute.by), " until ", Moment(mute.until)] if mute and open_ones else ""
    actions = [Action("Details", _details(incidents))]
    if open_ones:
        actions.append(Action("Mute 4 h", f"mute {first.message} 4h cluster={first.cluster}"))
    kinds = {incident.condition.kind for incident in open_ones}
    tone = "down" if "down" in kinds else _TONES.get(kinds.pop(), "warning") if len(kinds) == 1 else "warning"
    return Answer(headline, [*parts, Note([first.cluster, muted])], actions, tone if open_ones else "recovered")


def _details(incidents: Sequence[Incident]) -> str:
    condition, cluster = incidents[0].condition, incidents[0].cluster
    if len(incidents) == 1 and condition.kind not in ("maintenance", "blind"):
        return f"node {(condition.nodes or [condition.subject])[0]} cluster={cluster}"
    return f"{'idle' if all(i.condition.kind == 'idle' for i in incidents) else 'health'} cluster={cluster}"


def _since(incident: Incident) -> float:
    return min(incident.condition.since or incident.first_seen, incident.first_seen)


def _lasted(incident: Incident) -> str:
    return duration((incident.resolved or 0) - _since(incident))


def _names(incidents: Sequence[Incident], most: int = 3) -> str:
    return listing(sorted((_name(incident) for incident in incidents), key=natural), most)


def _name(incident: Incident) -> str:
    condition = incident.condition
    return condition.work[0] if condition.phase == "idle" else condition.subject


def _one(incident: Incident) -> tuple[Text, list[Part]]:
    condition, name, since = incident.condition, _name(incident), Moment(_since(incident))
    if incident.resolved:
        was = f"It was {condition.state}" if condition.kind not in ("blind", "maintenance") else ""
        return _recovery(incident), [Line([f"{was} from ", since, f": {condition.reason}."])] if was else []
    work, demand = listing(condition.work, 2), f" Meanwhile {condition.demand}." if condition.demand else ""
    match condition.kind:
        case "down":
            body = f"{condition.gpus} out." + (f" It was running {work}." if work else "")
            return [f"{name} is down since ", since, f": {condition.reason}."], [Line(body)]
        case "drain":
            body = f"{condition.gpus} closed to new work." + (f" Still on it: {work}." if work else "")
            return [f"{name} is {condition.phase} since ", since, f": {condition.reason}."], [Line(body)]
        case "lost":
            return f"{name} has a GPU fault: {condition.reason}.", [
                Line([f"It has {condition.gpus}. Seen since ", since, "."])
            ]
        case "idle" if condition.phase == "empty":
            body = f"{condition.gpus}, {condition.reason}, and nobody holds one.{demand}"
            return [f"{name} is reserved but has been empty since ", since, "."], [Line(body)]
        case "idle":
            return [f"{name} holds {condition.gpus}, idle since ", since, "."], [
                Line(f"Their {condition.reason}.{demand}")
            ]
        case "maintenance":
            start, end = Moment(condition.since or 0), Moment(condition.until or 0)
            body_text: Text = ["From ", start, " until ", end, f", on {condition.reason}: {condition.gpus} GPUs."]
            return _phase(incident, condition.phase), [Line(body_text)]
    body = "Its answers show the last that I knew, and its incidents are frozen."
    return [f"I can't read {name} since ", since, f": {condition.reason}."], [Line(body)]


def _several(incidents: Sequence[Incident], open_ones: Sequence[Incident]) -> tuple[Text, list[Part]]:
    def cells(incident: Incident) -> list[str]:
        condition = incident.condition
        if incident.resolved:
            return [_name(incident), "gone" if incident.gone else "over", f"after {_lasted(incident)}"]
        if condition.kind == "maintenance":
            return [_name(incident), "maintenance", f"{condition.phase}, on {condition.reason}"]
        return [_name(incident), condition.state, condition.reason]

    first, kinds = incidents[0], {incident.condition.kind for incident in incidents}
    hidden = len(incidents) - _ROWS
    parts: list[Part] = [Table(incidents[:_ROWS], cells)]
    parts += [Note(f"And {hidden:,} more: see Details.")] if hidden > 0 else []
    gpus: Counter[str] = Counter()
    for number, _, model in (i.condition.gpus.partition(" × ") for i in open_ones if i.condition.kind == "down"):
        gpus[model] += int(number) if number.isdecimal() and " × " not in model else 0
    if lost := [f"{number:,} × {model}" for model, number in gpus.items() if number]:
        work = listing([job for i in open_ones if i.condition.kind == "down" for job in i.condition.work], 2)
        parts.insert(0, Line(f"{listing(lost)} out." + (f" They were running {work}." if work else "")))
    if not open_ones:
        return f"All {len(incidents)} are over: {_names(incidents)}.", parts
    share = f"{len(open_ones)} of {len(incidents)}" if len(open_ones) < len(incidents) else str(len(incidents))
    if len(kinds) > 1 or first.condition.kind not in _SEVERAL:
        return f"{share} things need attention on {first.cluster}.", parts
    since = Moment(min(map(_since, incidents)))
    return [f"{share} {_SEVERAL[first.condition.kind]} since ", since, "."], parts


def _recovery(incident: Incident) -> str:
    condition, name, lasted = incident.condition, _name(incident), _lasted(incident)
    if condition.kind == "maintenance":
        return f"Maintenance {name} is {'over' if condition.phase == 'under way' else 'called off or put back'}."
    if condition.phase == "idle":
        outcome = "has released its GPUs" if incident.gone else "is using its GPUs again"
        return f"{name} {outcome}, after {lasted} idle."
    if incident.gone:
        return f"{name} was removed from the cluster after {lasted}."
    outcomes = {
        "down": "is back",
        "drain": "is no longer drained",
        "lost": "has its GPUs back",
        "idle": "is no longer reserved and empty",
        "blind": "is readable again",
    }
    return f"{name} {outcomes[condition.kind]} after {lasted}."


def _phase(incident: Incident, phase: str) -> str:
    subject = incident.condition.subject
    return f"Maintenance {subject} {'is under way' if phase == 'under way' else f'starts {phase}'}."


def reply(what: str, incidents: Sequence[Incident], at: float) -> Answer:
    """What the thread hears when these incidents change in the same way at once."""
    first, names, many = incidents[0], _names(incidents, 10), len(incidents)
    if what == "resolved":
        if many == 1:
            return Answer(_recovery(first), tone="recovered")
        longest = _lasted(max(incidents, key=lambda incident: (incident.resolved or 0) - _since(incident)))
        said = "gone or back" if any(incident.gone for incident in incidents) else "back to normal"
        return Answer(f"{names} are {said}, after up to {longest}.", tone="recovered")
    if first.condition.kind == "maintenance" and what != "joined":
        return Answer(_phase(first, what), tone="planned")
    is_ = agree(many, "is", "are")
    texts = {
        "joined": f"Also {first.condition.state}: {names}.",
        "drained": f"{names} {is_} empty now.",
        "reminder": f"{names} {is_} still closed after {duration(at - _since(first))}. Forgotten?",
    }
    return Answer(texts[what])


def to_owner(incidents: Sequence[Incident], workloads: Sequence[str], in_person: bool) -> Answer:
    first = incidents[0]
    condition, quiet = first.condition, [Action("Turn these off", "dms off")] if in_person else []
    if condition.kind != "idle":
        state = "went down" if condition.kind == "down" else f"{agree(len(incidents), 'is', 'are')} being drained"
        headline = f"{_names(incidents)} {state} under {listing(workloads)}: {condition.reason}."
        tone: Tone = "down" if condition.kind == "down" else "warning"
        return Answer(headline, [Note(first.cluster)], [Action("Details", _details(incidents[:1])), *quiet], tone)
    demand = f" Meanwhile {condition.demand}." if condition.demand else ""
    return Answer(
        [f"{workloads[0]} holds {condition.gpus}, idle since ", Moment(_since(first)), "."],
        [
            Line(f"Their {condition.reason}.{demand} If you are done with them, please let them go."),
            Note(first.cluster),
        ],
        [
            Action("Still need them (4 h)", f"snooze {first.id} 4h"),
            Action("Still need them (1 day)", f"snooze {first.id} 1d"),
            *quiet,
        ],
        tone="idle",
    )
