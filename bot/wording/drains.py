"""What a drain would do, in words."""

from bot.languages import tr, tr_n
from bot.what_if import Fate, Outcome
from bot.wording.amounts import gpus_by_kind, listing
from bot.wording.document import Moment, Text, tr_spans
from bot.wording.statuses import unjudged_text


def emptying_text(likely: float | None, latest: float | None, now: float) -> Text:
    if latest is not None and latest <= now:
        return tr("Nothing runs there now.")
    if likely is not None and latest is not None and likely < latest:
        return tr_spans(
            "Likely empty at {time}, and by {latest} at the latest.", time=Moment(likely), latest=Moment(latest)
        )
    if latest is not None:
        return tr_spans("Empty by {latest} at the latest.", latest=Moment(latest))
    if likely is not None:
        return tr_spans("Likely empty at {time}, but not every job there has a time limit.", time=Moment(likely))
    return tr("I can't tell when it would be empty: some work there is hidden, past its time limit, or has none.")


def outcomes_text(outcome: Outcome, may_fare_better: bool, jobs: int) -> str:
    match outcome:
        case "blocks" if may_fare_better:
            return tr_n("{n} job may block the drain", "{n} jobs may block the drain", jobs)
        case "lost" if may_fare_better:
            return tr_n("{n} job may be lost", "{n} jobs may be lost", jobs)
        case "waits" if may_fare_better:
            return tr_n("{n} job stops and may have to wait", "{n} jobs stop and may have to wait", jobs)
        case "blocks":
            return tr_n("{n} job blocks the drain", "{n} jobs block the drain", jobs)
        case "lost":
            return tr_n("{n} job is lost", "{n} jobs are lost", jobs)
        case "waits":
            return tr_n("{n} job stops and waits", "{n} jobs stop and wait", jobs)
        case "moves":
            return tr_n("{n} job restarts elsewhere", "{n} jobs restart elsewhere", jobs)
        case "finishes":
            return tr_n("{n} job finishes first", "{n} jobs finish first", jobs)


def gpus_text(fate: Fate) -> str:
    if not fate.gpus_elsewhere:
        return gpus_by_kind(fate.gpus)
    elsewhere = gpus_by_kind(fate.gpus_elsewhere) if len(fate.gpus) > 1 else fate.gpus_elsewhere.total()
    return tr("{gpus}, {number} of them on other nodes", gpus=gpus_by_kind(fate.gpus), number=elsewhere)


def fate_text(fate: Fate) -> str:
    clauses = [_outcome_text(fate)]
    if fate.preempted_by:
        clauses.insert(0, tr("preempted by {jobs}", jobs=listing(fate.preempted_by)))
    if fate.preempts:
        clauses.append(tr("it preempts {jobs}", jobs=listing([victim.label for victim in fate.preempts])))
    return "; ".join([*clauses, *unjudged_text(fate.unjudged)])


def _outcome_text(fate: Fate) -> str:
    nodes = listing(list(dict.fromkeys(fate.moves_to.values())))
    match fate.outcome:
        case "blocks" if fate.is_a_race:
            return tr("may block the drain, if the disruption budget {names} runs out", names=listing(fate.budgets))
        case "blocks":
            return tr("blocks the drain, by the disruption budget {names}", names=listing(fate.budgets))
        case "lost" if fate.may_be_restarted:
            return tr(
                "its Job has too few retries left, so it is lost unless its {kind} restarts it", kind=fate.job.key.kind
            )
        case "lost" if fate.has_no_retries:
            return tr("lost: its Job has too few retries left")
        case "lost":
            return tr("lost: nothing restarts it")
        case "waits" if fate.waits_for == "unknown":
            return tr("may wait for room")
        case "waits" if fate.is_a_race:
            return tr("may wait: other pods need the same room")
        case "waits" if fate.waits_for == "a new node":
            return tr("waits for the autoscaler to add a node")
        case "waits" if fate.waits_for == "quota":
            return tr("waits: its namespace is over its quota")
        case "waits" if fate.waits_for == "its old pod":
            return tr("waits for its old pod to go")
        case "waits" if fate.waits_for == "these nodes":
            return tr("waits until the drain is over: no other node could take it")
        case "waits":
            return tr("waits for room")
        case "moves" if fate.unjudged:
            return tr("may restart on {nodes}", nodes=nodes)
        case "moves":
            return tr("restarts, with room on {nodes}", nodes=nodes)
        case "finishes":
            return tr("runs to its end")
