"""The names, sentences and buttons that more than one kind of message has."""

from collections.abc import Sequence

from bot.languages import figure, mark, tr, tr_n
from bot.model import GpuCount
from bot.model.incidents import Condition, Incident, ThreadNews
from bot.model.statuses import GPU_FAULTS
from bot.model.text import natural
from bot.wording.amounts import duration, listing, percent
from bot.wording.document import Action, Moment, Part, Text, Tone, tr_spans
from bot.wording.incidents import demand_text, workload_name
from bot.wording.jobs import hardware_text
from bot.wording.money import money

Content = tuple[Text, list[Part]]  # a headline, and what goes under it

_TONES: dict[str, Tone] = {"idle": "idle", "maintenance": "planned"}
_RECOVERIES = {
    "down": mark("{name} is back after {duration}."),
    "drain": mark("{name} is no longer drained after {duration}."),
    "lost": mark("{name} has its GPUs back after {duration}."),
    "idle": mark("{name} is no longer reserved and empty after {duration}."),
    "blind": mark("{name} is readable again after {duration}."),
}


def sentences(*several: str) -> str:
    """Joins those that aren't empty."""
    return " ".join(filter(None, several))


def name_of(incident: Incident) -> str:
    condition = incident.condition
    return workload_name(condition.work[0]) if condition.phase == "idle" else condition.subject


def names_of(incidents: Sequence[Incident], most: int = 3) -> str:
    return listing(sorted(map(name_of, incidents), key=natural), most)


def seconds_lasted(incident: Incident) -> float:
    return (incident.resolved or 0) - incident.began


def tone_of(still_open: Sequence[Incident]) -> Tone:
    kinds = {incident.condition.kind for incident in still_open}
    if not kinds:
        return "recovered"
    if "down" in kinds:
        return "down"
    return _TONES.get(kinds.pop(), "warning") if len(kinds) == 1 else "warning"


def is_about_one_thing(incidents: Sequence[Incident]) -> bool:
    """One node may have several incidents: it is drained, and then down while it reboots."""
    return len({incident.condition.subject for incident in incidents}) == 1


def details_button(incidents: Sequence[Incident]) -> Action:
    condition = incidents[0].condition
    if is_about_one_thing(incidents) and condition.kind not in ("maintenance", "blind"):
        question = f"node {condition.nodes[0] if condition.nodes else condition.subject}"
    elif all(incident.condition.kind == "idle" for incident in incidents):
        question = "idle"
    elif len(incidents) > 1 and all(incident.resolved for incident in incidents):
        question = "incidents"  # `health` no longer has them
    else:
        question = "health"
    return Action(tr("Details"), f"{question} cluster={incidents[0].cluster}")


def holds_idle(name: str, incident: Incident) -> Text:
    condition = incident.condition
    since = Moment(incident.began)
    if not condition.held:
        gpus = hardware_text(condition.gpus)
        return tr_spans("{job} has left {gpus} idle since {time}.", job=name, gpus=gpus, time=since)
    (idle,) = condition.gpus
    number = figure(idle.number)
    gpus = hardware_text([GpuCount(condition.held, idle.model)])
    return tr_spans(
        "{job} has left {number} of its {gpus} idle since {time}.", job=name, number=number, gpus=gpus, time=since
    )


def idle_evidence(condition: Condition) -> str:
    peak = percent(condition.peak_percent)
    nodes = listing(condition.nodes)
    if not condition.held:
        # Translators: the activity of a job's GPUs.
        evidence = tr("GPU use was at most {percent} on {nodes}.", percent=peak, nodes=nodes)
        return sentences(evidence, _cost(condition), meanwhile(condition))
    # Translators: the idle ones of a job's GPUs.
    evidence = tr("The idle ones, on {nodes}, were at most {percent} busy.", percent=peak, nodes=nodes)
    the_rest = tr_n(
        "The other {n} is not idle, so the job may well be working.",
        "The other {n} are not idle, so the job may well be working.",
        condition.held - condition.gpus[0].number,
    )
    return sentences(evidence, _cost(condition), the_rest, meanwhile(condition))


def _cost(condition: Condition) -> str:
    return tr("That wastes {money} an hour.", money=money(condition.hourly_cost)) if condition.hourly_cost else ""


def meanwhile(condition: Condition) -> str:
    if not condition.demand:
        return ""
    # Translators: the clause is like "3 jobs wait for H100".
    return tr("Meanwhile {clause}.", clause=demand_text(condition.demand))


def recovery(incident: Incident) -> str:
    condition = incident.condition
    name = name_of(incident)
    lasted = duration(seconds_lasted(incident))
    if condition.kind == "maintenance" and condition.phase == "under way":
        return tr("Maintenance {name} is over.", name=name)
    if condition.kind == "maintenance":
        return tr("Maintenance {name} is cancelled or postponed.", name=name)
    if condition.phase == "idle" and incident.gone:
        return tr("{job} has released its GPUs, after {duration} idle.", job=name, duration=lasted)
    if condition.phase == "idle":
        return tr("{job} is using its GPUs again, after {duration} idle.", job=name, duration=lasted)
    if incident.gone:
        return tr("{node} was removed from the cluster after {duration}.", node=name, duration=lasted)
    if condition.kind == "lost" and all(trouble.code in GPU_FAULTS for trouble in condition.troubles):
        return tr("{name} shows no more GPU faults after {duration}.", name=name, duration=lasted)
    return tr(_RECOVERIES[condition.kind], name=name, duration=lasted)


def all_over(incidents: Sequence[Incident]) -> str:
    names = names_of(incidents)
    if len(incidents) == 2:
        # Translators: two incidents have ended.
        return tr("Both problems are over: {names}.", names=names)
    return tr("All {number} problems are over: {names}.", number=figure(len(incidents)), names=names)


def maintenance_phase(condition: Condition, phase: ThreadNews) -> str:
    if phase == "under way":
        return tr("Maintenance {name} is under way.", name=condition.subject)
    if phase == "within a day":
        return tr("Maintenance {name} starts within a day.", name=condition.subject)
    return tr("Maintenance {name} starts within a week.", name=condition.subject)
