"""One node in depth. The headline alone serves as its card in a channel."""

from collections.abc import Iterator

from bot.analysis.cluster import ClusterView
from bot.analysis.tally import hardware_of
from bot.answers.busy import holder_data
from bot.answers.document import Answer, Facts, Moment, Note, Part, Table, Text, Tone
from bot.answers.nodes import node_data
from bot.answers.question import Question, held, indices, percent, who
from bot.errors import InputError
from bot.model import Device, Holder, Node, Pool
from bot.store import Incident
from bot.wording import bar, count, cpus, duration, listing, size

_RECENT_INCIDENTS = 5
_KINDS = {"down": "down", "drain": "drained", "lost": "GPUs lost", "idle": "idle"}


def answer(question: Question) -> Answer:
    if not question.command.words:
        raise InputError("Which node? Try: node NAME, or nodes for the list.")
    name = question.command.words[0]
    if not question.find_nodes(name):
        return Answer(f"{name} has no GPUs.", data=lambda: {"nodes": [], "holders": []})
    view, node = question.find_node(name)
    tone: Tone = "down" if node.state == "down" else "warning" if node.faults or not node.is_open else "plain"
    return Answer(
        _headline(view, node),
        [Facts(list(_facts(question, view, node))), *_work(question, view, node), _incidents(question, view, node)],
        tone=tone,
        data=lambda: {"nodes": [node_data(view, node)], "holders": [holder_data(view, h) for h in node.holders]},
    )


def _headline(view: ClusterView, node: Node) -> Text:
    if not node.is_open:
        since: Text = [" since ", Moment(node.since)] if node.since else []
        return [f"{node.name} is {node.state}", since, f": {node.reason}. It has {hardware_of(node)}."]
    if view.snapshot.usage_unknown:
        return f"{node.name} is {node.state}, with {hardware_of(node)}. I can't see what is in use."
    free = [f"{pool.free} of {pool.total} × {pool.label}" for pool in node.pools if pool.total]
    return f"{node.name} is {node.state}: {listing(free) or 'no GPUs'} free."


def _facts(question: Question, view: ClusterView, node: Node) -> Iterator[tuple[str, Text]]:
    known = not view.snapshot.usage_unknown
    models = dict.fromkeys(pool.model or "unknown" for pool in node.pools)
    yield "Model", f"{listing(list(models))}, {count(node.cards, 'card')}"
    for pool in (pool for pool in node.pools if pool.total):
        yield pool.label, _counts(pool) if known else f"{pool.total}, usage unknown"
    if node.faults:
        yield "Fault", "; ".join(node.faults)
    if known:
        yield "CPU", f"{cpus(node.cpu_milli_held)} held, {cpus(node.cpu_milli_free)} free"
        if node.memory_bytes_free is not None:
            yield "Memory", f"{size(node.memory_bytes_held)} held, {size(node.memory_bytes_free)} free"
    else:
        yield "Size", f"{cpus(node.cpu_milli)}, {size(node.memory_bytes or 0)}"
    if node.booted and node.state != "down":
        yield "Up for", duration(question.now - node.booted)
    elif node.created:
        yield "Age", duration(question.now - node.created)
    if node.partitions:
        yield "Partitions", listing(node.partitions, 10)
    if node.taints:
        yield "Taints", listing([f"{taint}:{taint.effect}" for taint in node.taints], 6)
    if node.promises:
        yield "Promised to", listing([promise.label for promise in node.promises])
    upcoming = [w for w in view.snapshot.reservations if node.name in w.nodes and w.start > question.now]
    for window in upcoming[:2]:
        yield "Planned", [f"{window.label}, ", Moment(window.start)]


def _counts(pool: Pool) -> str:
    unavailable = f", {pool.unavailable} unavailable" if pool.unavailable else ""
    return f"{pool.held} held, {pool.free} free{unavailable}"


def _work(question: Question, view: ClusterView, node: Node) -> Iterator[Part]:
    def holder_cells(holder: Holder) -> list[str]:
        which = f" ({indices(holder)})" if indices(holder) else ""
        since = duration(question.now - holder.since) if holder.since else "?"
        left = f", {duration(holder.ends - question.now)} left" if holder.ends else ""
        return [held(node, holder) + which, since + left, who(holder)]

    yield Table(node.holders, holder_cells, ["GPUs", "for", "holder"], "Holders")
    devices = view.activity.on(node)
    yield Table(devices, _device_cells, ["GPU", "use", "", "GiB", "°C", "W", "holder"], "Activity")
    if errors := [f"XID {device.last_xid} on GPU {_index(device)}" for device, _ in devices if device.last_xid]:
        yield Note(f"Last errors seen, which may be long past: {listing(errors, 8)}.")
    if view.has_telemetry and not devices:
        yield Note("Telemetry has nothing for this node.")


def _index(device: Device) -> str:
    return ".".join(filter(None, [device.index or device.uuid[4:10], device.instance]))


def _device_cells(row: tuple[Device, list[Holder]]) -> list[str]:
    device, holders = row

    def number(value: float | None, unit: int = 1) -> str:
        return "?" if value is None else f"{value / unit:.0f}"

    return [
        _index(device),
        "" if device.utilization is None else bar(round(device.utilization), 100, 5),
        percent(device.utilization),
        f"{number(device.memory_used_mib, 1024)}/{number(device.memory_total_mib, 1024)}",
        number(device.celsius),
        number(device.watts),
        listing([holder.label for holder in holders], 1) or "-",
    ]


def _incidents(question: Question, view: ClusterView, node: Node) -> Table[Incident]:
    def cells(incident: Incident) -> list[str]:
        lasted = duration(incident.resolved - incident.first_seen) if incident.resolved else "ongoing"
        ago = f"{duration(question.now - incident.first_seen)} ago"
        return [ago, _KINDS[incident.condition.kind], lasted, incident.condition.reason]

    incidents = [
        incident
        for incident in (question.store.incidents.all() if question.store else ())
        if (incident.cluster, incident.condition.subject) == (view.name, node.name)
        and incident.confirmed
        and incident.condition.kind in _KINDS
    ]
    recent = sorted(incidents, key=lambda incident: -incident.first_seen)[:_RECENT_INCIDENTS]
    return Table(recent, cells, title="Recent incidents")
