"""What is out, why, since when, and at what cost."""

from collections import Counter
from typing import Any

from bot.analysis.cluster import ClusterView
from bot.analysis.tally import gpus_out, stranded
from bot.answers.document import Answer, Line, Moment, Table
from bot.answers.question import Located, Question, iso
from bot.model import Node, Reservation
from bot.wording import DAY, WEEK, agree, count, cpus, duration, listing, size

_SEVERITY = {"down": 0, "ready": 1, "sleeping": 1, "draining": 2, "drained": 3, "reserved": 4}
_REPEAT_OFFENCES, _OFFENCE_PERIOD = 3, 30 * DAY


def troubled(view: ClusterView) -> list[Node]:
    nodes = [node for node in view.snapshot.nodes if node.faults or not node.is_open]
    return sorted(nodes, key=lambda node: _SEVERITY[node.state])


def answer(question: Question) -> Answer:
    out = [Located(view, node) for view in question.views for node in troubled(view)]
    stuck = [(Located(view, node), gpus) for view in question.views for node, gpus in stranded(view.snapshot)]
    nodes = sum(len(view.snapshot.nodes) for view in question.views)
    gpus = sum(gpus_out(node) for _, node in out)
    if out:
        headline = f"{len(out):,} of {count(nodes, 'GPU node')} {agree(len(out), 'is', 'are')} out or faulty"
        headline += f", which costs {count(gpus, 'GPU')}." if gpus else "."
    else:
        headline = f"All {count(nodes, 'GPU node')} {agree(nodes, 'is', 'are')} healthy."

    def out_cells(row: Located) -> list[str]:
        view, node = row
        since = duration(question.now - node.since) if node.since else "-"
        state = "faulty" if node.is_open else node.state
        return [question.node_name(view, node.name), state, str(gpus_out(node)), since, _why(node)]

    def stranded_cells(row: tuple[Located, int]) -> list[str]:
        (view, node), number = row
        memory = "" if node.memory_bytes_free is None else f", {size(node.memory_bytes_free)}"
        slots = ", no pod slots" if node.slots is not None and node.slots < 1 else ""
        return [question.node_name(view, node.name), str(number), f"{cpus(node.cpu_milli_free)}{memory}{slots}"]

    offenders = _offenders(question)
    return Answer(
        headline,
        [
            *(line for view in question.views for line in maintenance_lines(question, view)[:5]),
            Table(out, out_cells, ["node", "state", "GPUs", "for", "why"], action=lambda it: question.details(*it)),
            Table(stuck, stranded_cells, ["node", "GPUs", "left beside them"], "Stranded: free, but unusable"),
            Line(f"Repeat offenders in the last 30 days: {listing(offenders, 5)}.") if offenders else None,
        ],
        tone="warning" if out or stuck else "yes",
        data=lambda: _data(question, out, stuck),
    )


def _why(node: Node) -> str:
    return "; ".join([*([node.reason] if node.reason and not node.is_open else []), *node.faults])


def _windows(view: ClusterView) -> list[Reservation]:
    return [window for window in view.snapshot.reservations if window.maintenance]


def maintenance_lines(question: Question, view: ClusterView) -> list[Line]:
    lines = []
    for window in _windows(view):
        what, wait = f"{window.name} on {window.hosts}", window.start - question.now
        if wait <= 0:
            lines.append(Line([f"🔧 Maintenance under way: {what}, until ", Moment(window.end), "."]))
        else:
            lead = f"🔧 Maintenance in {duration(wait)}" if wait <= WEEK else "Maintenance is planned"
            length = duration(min(window.end - window.start, 365 * DAY))
            lines.append(Line([f"{lead}: {what}, from ", Moment(window.start), f" for {length}."]))
    return lines


def failures(question: Question, since: float) -> list[tuple[str, int]]:
    """Nodes by how often they went down or lost GPUs, most first."""
    counts = Counter(
        incident.condition.subject
        for incident in (question.store.incidents.all() if question.store else ())
        if incident.cluster in question.clusters
        and incident.condition.kind in ("down", "lost")
        and (incident.confirmed or 0) >= since
    )
    return counts.most_common()


def _offenders(question: Question) -> list[str]:
    counts = failures(question, question.now - _OFFENCE_PERIOD)
    return [f"{name} ({times} times)" for name, times in counts if times >= _REPEAT_OFFENCES]


def _data(question: Question, out: list[Located], stuck: list[tuple[Located, int]]) -> dict[str, Any]:
    return {
        "out": [
            {"cluster": view.name, "node": node.name, "state": node.state, "reason": _why(node)}
            | {"since": iso(node.since), "gpus": gpus_out(node)}
            for view, node in out
        ],
        "stranded": [{"cluster": view.name, "node": node.name, "gpus": gpus} for (view, node), gpus in stuck],
        "maintenance": [
            {"cluster": view.name, "name": w.name, "start": iso(w.start), "end": iso(w.end), "nodes": sorted(w.nodes)}
            for view in question.views
            for w in _windows(view)
        ],
    }
