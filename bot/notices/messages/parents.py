"""The channel's message, which is edited as its incidents change."""

from collections.abc import Sequence

from bot.languages import figure, tr, tr_n
from bot.model.incidents import Condition, Incident
from bot.model.mutes import Mute
from bot.model.text import natural
from bot.notices.messages.losses import gpus_of, jobs_of, stranded_text, work_text
from bot.notices.messages.many_nodes import is_about_nodes, many_nodes
from bot.notices.messages.shared import (
    Content,
    all_over,
    details_button,
    holds_idle,
    idle_evidence,
    is_about_one_thing,
    maintenance_phase,
    meanwhile,
    name_of,
    names_of,
    recovery,
    seconds_lasted,
    sentences,
    tone_of,
)
from bot.wording.amounts import duration, part_of
from bot.wording.document import Action, Document, Line, Mention, Moment, Note, Part, Table, Text, tr_spans
from bot.wording.incidents import evidence_text, state_text
from bot.wording.jobs import hardware_text
from bot.wording.nodes import fault_sentence
from bot.wording.repairs import usual_repair_text

_MOST_ROWS = 20


def parent_message(incidents: Sequence[Incident], mute: Mute | None) -> Document:
    """The present state of the incidents that share a message."""
    incidents = sorted(incidents, key=_open_ones_first)
    first = incidents[0]
    still_open = [incident for incident in incidents if incident.is_open]
    if is_about_one_thing(incidents):
        headline, parts = _over(first) if first.resolved else _ongoing(first)
    elif is_about_nodes(incidents):
        headline, parts = many_nodes(incidents)
    else:
        headline, parts = _several(incidents, still_open)

    if flapping := [incident for incident in still_open if incident.relapses]:
        parts.append(Line(_flapping(flapping)))
    if usual := _usual_repair(incidents):
        parts.append(Line(usual))
    parts.append(_footer(first.cluster, mute if still_open else None))
    buttons = [details_button(incidents)]
    if still_open and mute:
        buttons.append(Action(tr("Unmute"), f"unmute {first.message} cluster={first.cluster}"))
    elif still_open:
        buttons.append(Action(tr("Mute 4 h"), f"mute {first.message} 4h cluster={first.cluster}"))
    return Document(headline, parts, buttons, tone_of(still_open))


def _open_ones_first(incident: Incident) -> tuple[bool, str, str]:
    return incident.resolved is not None, incident.condition.kind, natural(incident.condition.subject)


def _flapping(incidents: Sequence[Incident]) -> str:
    # Translators: how often, as in "came back 3 times".
    times = tr_n("{n} time", "{n} times", max(incident.relapses for incident in incidents))
    return tr_n(
        "{names} keeps failing: the fault has come back {times}.",
        "{names} keep failing: the fault has come back {times}.",
        len(incidents),
        names=names_of(incidents),
        times=times,
    )


def _usual_repair(incidents: Sequence[Incident]) -> str:
    """As it was known at the first failure, for as long as a node is down."""
    is_any_down = any(incident.is_open and incident.condition.kind == "down" for incident in incidents)
    first = min(incidents, key=lambda incident: (incident.first_seen, incident.id))
    return usual_repair_text(first.usual_repair) if is_any_down and first.usual_repair else ""


def _footer(cluster: str, mute: Mute | None) -> Note:
    if mute is None:
        return Note(cluster)
    muted = tr_spans("muted by {person} until {time}", person=Mention(mute.by), time=Moment(mute.until))
    return Note([cluster, " · ", muted])


# One incident


def _ongoing(incident: Incident) -> Content:
    return _headline(incident), [Line(_body(incident))]


def _headline(incident: Incident) -> Text:
    condition = incident.condition
    name = name_of(incident)
    since = Moment(incident.began)
    why = evidence_text(condition)
    match condition.kind:
        case "down":
            return tr_spans("{node} is down since {time}: {reason}.", node=name, time=since, reason=why)
        case "drain":
            state = state_text(condition)
            return tr_spans("{node} is {state} since {time}: {reason}.", node=name, state=state, time=since, reason=why)
        case "lost":
            return fault_sentence(name, condition.troubles)
        case "idle" if condition.phase == "empty":
            return tr_spans("{node} is reserved but has been empty since {time}.", node=name, time=since)
        case "idle":
            return holds_idle(name, incident)
        case "maintenance":
            return maintenance_phase(condition, condition.phase)
        case "blind":
            return tr_spans("I can't read {cluster} since {time}: {reason}.", cluster=name, time=since, reason=why)


def _body(incident: Incident) -> Text:
    condition = incident.condition
    gpus = hardware_text(condition.gpus)
    match condition.kind:
        case "down":
            return sentences(_out(gpus), _was_running([condition]), stranded_text([condition]))
        case "drain":
            still_on_it = tr("Still on it: {jobs}.", jobs=work_text(condition.work)) if condition.work else ""
            return sentences(tr("{gpus} closed to new work.", gpus=gpus), still_on_it)
        case "lost":
            # Translators: the node has the GPUs, and its fault has been seen since then.
            return tr_spans("It has {gpus}. Seen since {time}.", gpus=gpus, time=Moment(incident.began))
        case "idle" if condition.phase == "empty":
            # Translators: as in "8 GPUs, kept for vision, and none is in use."
            unheld = tr("{gpus}, {reason}, and none is in use.", gpus=gpus, reason=evidence_text(condition))
            return sentences(unheld, meanwhile(condition))
        case "idle":
            return idle_evidence(condition)
        case "maintenance":
            start, end = Moment(condition.since or 0), Moment(condition.until or 0)
            nodes = evidence_text(condition)
            return tr_spans(
                "From {start} until {end}, on {nodes}: {gpus}.", start=start, end=end, nodes=nodes, gpus=gpus
            )
        case "blind":
            # Translators: of a cluster that can't be read.
            return tr("Until I can, my answers about it may be old, and I won't notice new faults.")


def _over(incident: Incident) -> Content:
    condition = incident.condition
    if condition.kind in ("blind", "maintenance"):
        return recovery(incident), []
    state, why = state_text(condition), evidence_text(condition)
    was = tr_spans("It was {state} from {time}: {reason}.", state=state, time=Moment(incident.began), reason=why)
    parts: list[Part] = [Line(was), *_losses([incident], over=True)]
    if times := incident.relapses:
        parts.append(Line(tr_n("The fault came back {n} time.", "The fault came back {n} times.", times)))
    return recovery(incident), parts


# Several incidents


def _several(incidents: Sequence[Incident], still_open: Sequence[Incident]) -> Content:
    parts: list[Part] = [*_losses(still_open or incidents, over=not still_open), Table(incidents[:_MOST_ROWS], _cells)]
    if len(incidents) > _MOST_ROWS:
        # Translators: "Details" is the button of that name.
        parts.append(Note(tr("And {number} more: see Details.", number=figure(len(incidents) - _MOST_ROWS))))
    headline = _some_open(incidents, len(still_open)) if still_open else all_over(incidents)
    return headline, parts


def _some_open(incidents: Sequence[Incident], number: int) -> Text:
    how_many = part_of(number, len(incidents)) if number < len(incidents) else figure(number)
    if all(incident.condition.kind == "idle" for incident in incidents):
        clause = tr_n(
            "{how_many} reservations or jobs leaves its GPUs idle",
            "{how_many} reservations or jobs leave their GPUs idle",
            number,
            how_many=how_many,
        )
        since = Moment(min(incident.began for incident in incidents))
        # Translators: the clause is like "2 nodes are down".
        return tr_spans("{clause} since {time}.", clause=clause, time=since)
    # Translators: {how_many} is like "2" or "1 of 2", and the verb agrees with its first number.
    return tr_n(
        "{how_many} things needs attention on {cluster}.",
        "{how_many} things need attention on {cluster}.",
        number,
        how_many=how_many,
        cluster=incidents[0].cluster,
    )


def _cells(incident: Incident) -> list[str]:
    condition = incident.condition
    name = name_of(incident)
    if incident.resolved:
        # Translators: in a table, the node or job is "gone", or its trouble is "over".
        outcome = tr("gone") if incident.gone else tr("over")
        return [name, outcome, tr("after {duration}", duration=duration(seconds_lasted(incident)))]
    state, evidence = state_text(condition), evidence_text(condition)
    if condition.kind == "maintenance":
        # Translators: as in "within a day, on wrk-[1-4]".
        return [name, tr("maintenance"), tr("{phase}, on {nodes}", phase=state, nodes=evidence)]
    return [name, state, evidence]


# What nodes that are down cost


def _losses(incidents: Sequence[Incident], over: bool) -> list[Line]:
    """The GPUs that are out, by model, and the jobs that were on them."""
    down = [incident.condition for incident in incidents if incident.condition.kind == "down"]
    number = sum(count.number for condition in down for count in condition.gpus)
    if not number:
        return []
    if over:
        was_out = tr_n("{gpus} was out of service.", "{gpus} were out of service.", number, gpus=gpus_of(down))
        return [Line(sentences(was_out, _was_running(down)))]
    return [Line(sentences(_out(gpus_of(down)), _was_running(down), stranded_text(down)))]


def _out(hardware: str) -> str:
    return tr("Out of service: {gpus}.", gpus=hardware)


def _was_running(down: Sequence[Condition]) -> str:
    jobs = jobs_of(down)
    if not jobs:
        return ""
    # Translators: of nodes.
    return tr_n("It was running {jobs}.", "They were running {jobs}.", len(down), jobs=work_text(jobs))
