"""The messages to those whose work an incident touches."""

from collections.abc import Sequence

from bot.languages import tr, tr_n
from bot.model.alerts import MessageKind
from bot.model.incidents import Incident, Workload
from bot.notices.messages.shared import details_button, holds_idle, idle_evidence, names_of, recovery, sentences
from bot.wording.amounts import listing
from bot.wording.document import Action, Document, Line, Note
from bot.wording.incidents import evidence_text


def owner_message(incidents: Sequence[Incident], workloads: Sequence[Workload], in_person: bool) -> Document:
    first = incidents[0]
    opt_out = [opt_out_button(message_kind(first))] if in_person else []
    jobs = listing([workload.label for workload in workloads])
    if not any(incident.is_open for incident in incidents):
        return _over(incidents, jobs, opt_out)
    if first.condition.kind == "idle":
        return _idle(first, workloads[0].label, opt_out)
    return Document(
        _under(incidents, jobs),
        [Note(first.cluster)],
        [details_button([first]), *opt_out],
        tone="down" if first.condition.kind == "down" else "warning",
    )


def message_kind(incident: Incident) -> MessageKind:
    return "idle" if incident.condition.kind == "idle" else "node"


def opt_out_button(kind: MessageKind) -> Action:
    # Translators: a button. "These" are direct messages.
    return Action(tr("Turn these off"), f"dms off {kind}")


def _over(incidents: Sequence[Incident], jobs: str, opt_out: Sequence[Action]) -> Document:
    first = incidents[0]
    headline = recovery(first) if len(incidents) == 1 else tr("{nodes} are back to normal.", nodes=names_of(incidents))
    was = None if first.condition.kind == "idle" else Line(_was_under(incidents, jobs))
    return Document(headline, [was, Note(first.cluster)], opt_out, tone="recovered")


def _idle(incident: Incident, job: str, opt_out: Sequence[Action]) -> Document:
    if incident.condition.held:
        request = tr("Next time, it may need fewer GPUs.")
    else:
        request = tr("If you are done, please stop the job.")
    return Document(
        holds_idle(job, incident),
        [Line(sentences(idle_evidence(incident.condition), request)), Note(incident.cluster)],
        [
            # Translators: "them" is GPUs.
            Action(tr("Still need them (4 h)"), f"snooze {incident.id} 4h"),
            Action(tr("Still need them (1 day)"), f"snooze {incident.id} 1d"),
            *opt_out,
        ],
        tone="idle",
    )


def _under(incidents: Sequence[Incident], jobs: str) -> str:
    condition = incidents[0].condition
    values = {"nodes": names_of(incidents), "jobs": jobs, "reason": evidence_text(condition)}
    if incidents[0].times_reopened:
        return tr_n(
            "{nodes} went down again while running {jobs}: {reason}.",
            "{nodes} went down again while running {jobs}: {reason}.",
            len(incidents),
            **values,
        )
    if condition.kind == "down":
        return tr_n(
            "{nodes} went down while running {jobs}: {reason}.",
            "{nodes} went down while running {jobs}: {reason}.",
            len(incidents),
            **values,
        )
    return tr_n(
        "{nodes} is being emptied, and still runs {jobs}: {reason}.",
        "{nodes} are being emptied, and still run {jobs}: {reason}.",
        len(incidents),
        **values,
    )


def _was_under(incidents: Sequence[Incident], jobs: str) -> str:
    condition = incidents[0].condition
    values = {"nodes": names_of(incidents), "jobs": jobs, "reason": evidence_text(condition)}
    if condition.kind == "down":
        return tr_n(
            "Before that, {nodes} went down while running {jobs}: {reason}.",
            "Before that, {nodes} went down while running {jobs}: {reason}.",
            len(incidents),
            **values,
        )
    return tr_n(
        "Before that, {nodes} was being emptied while running {jobs}: {reason}.",
        "Before that, {nodes} were being emptied while running {jobs}: {reason}.",
        len(incidents),
        **values,
    )
