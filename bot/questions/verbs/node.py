"""One node in depth. The headline alone serves as its card in a channel."""

from collections.abc import Iterator
from dataclasses import dataclass

from bot.errors import InputError
from bot.model import Card, Device, Holder, Node, Pool
from bot.model.hardware import nominal_gb
from bot.model.incidents import Incident
from bot.questions.cluster import ClusterView
from bot.questions.context import Context
from bot.questions.find_nodes import one_node_meant
from bot.questions.query import Query
from bot.questions.question import Json, Question, Result
from bot.questions.rows import holder_row, node_row
from bot.wording.amounts import age, agree, bar, count, cpus, duration, listing, percent, size
from bot.wording.document import Document, Facts, Moment, Note, Part, Table, Text, Tone
from bot.wording.incidents import evidence_text
from bot.wording.jobs import hardware_text, held_amount, held_indices, holder_name
from bot.wording.statuses import reservation_name, trouble_text, troubles_text

_RECENT_INCIDENTS = 5
_KINDS = {"down": "down", "drain": "drained", "lost": "GPUs lost", "idle": "idle"}


@dataclass(frozen=True)
class NodeDetails(Result):
    cluster: ClusterView
    node: Node
    incidents: list[Incident]  # the latest first

    def json(self) -> Json:
        holders = [holder_row(self.cluster, holder) for holder in self.node.holders]
        return {"nodes": [node_row(self.cluster, self.node)], "holders": holders}

    def document(self, context: Context) -> Document:
        now = context.now
        parts = [
            Facts(list(self._facts(now))),
            Table(self.node.holders, lambda it: self._holder_cells(it, now), ["GPUs", "for", "holder"], "Holders"),
            *self._activity(),
            Table(self.incidents, lambda it: _incident_cells(it, now), title="Recent incidents"),
        ]
        return Document(self._headline(), parts, tone=self._tone())

    def _tone(self) -> Tone:
        if self.node.state == "down":
            return "down"
        return "warning" if self.node.is_troubled else "plain"

    def _headline(self) -> Text:
        node = self.node
        hardware = hardware_text(node.hardware)
        if not node.is_open:
            since: Text = [" since ", Moment(node.since)] if node.since else []
            return [f"{node.name} is {node.state}", since, f": {trouble_text(node.reason)}. It has {hardware}."]
        if self.cluster.snapshot.usage_unknown:
            return f"{node.name} is {node.state}, with {hardware}. I can't see what is in use."
        free = [f"{pool.free} of {pool.total} × {pool.label}" for pool in node.pools if pool.total]
        stranded = self.cluster.stranded_on(node)
        but = f", but {stranded} of them {agree(stranded, 'is', 'are')} stranded" if stranded else ""
        return f"{node.name} is {node.state}: {listing(free) or 'no GPUs'} free{but}."

    def _facts(self, now: float) -> Iterator[tuple[str, Text]]:
        node, snapshot = self.node, self.cluster.snapshot
        models = dict.fromkeys(pool.model or "unknown" for pool in node.pools)
        yield "Model", f"{listing(list(models))}, {count(node.cards, 'card')}"
        for pool in node.pools:
            if pool.total:
                yield pool.label, f"{pool.total}, usage unknown" if snapshot.usage_unknown else _counts(pool)
            if pool.cards:
                yield "Left on its shared cards", listing([_card_text(card) for card in pool.cards], 8)
        if node.faults:
            yield "Fault", troubles_text(node.faults)

        if snapshot.usage_unknown:
            yield "Size", f"{cpus(node.cpu_milli)}, {size(node.memory_bytes or 0)}"
        else:
            yield "CPU", f"{cpus(node.cpu_milli_held)} held, {cpus(node.cpu_milli_free)} free"
            if node.memory_bytes_free is not None:
                yield "Memory", f"{size(node.memory_bytes_held)} held, {size(node.memory_bytes_free)} free"
        if node.booted and node.state != "down":
            yield "Up for", age(node.booted, now)
        elif node.created:
            yield "Age", age(node.created, now)

        levels = {key: level for level, key in reversed(list(snapshot.topology.items())) if key in node.labels}
        if levels:
            yield "Sits in", ", ".join(f"{level} {node.labels[key]}" for key, level in levels.items())
        if node.partitions:
            yield "Partitions", listing(node.partitions, 10)
        if node.taints:
            yield "Taints", listing([f"{taint}:{taint.effect}" for taint in node.taints], 6)
        if node.nominations:
            yield "Promised to", listing([nomination.label for nomination in node.nominations])
        upcoming = [window for window in snapshot.reservations if node.name in window.nodes and window.start > now]
        for window in upcoming[:2]:
            yield "Planned", [f"{reservation_name(window.name, window.maintenance)}, ", Moment(window.start)]

    def _holder_cells(self, holder: Holder, now: float) -> list[str]:
        which = f" ({indices})" if (indices := held_indices(holder)) else ""
        left = f", {duration(holder.ends - now)} left" if holder.ends else ""
        return [held_amount(self.node, holder) + which, age(holder.since, now) + left, holder_name(holder)]

    def _activity(self) -> Iterator[Part]:
        devices = self.cluster.activity.on(self.node)
        yield Table(
            devices, lambda row: _device_cells(*row), ["GPU", "use", "", "GiB", "°C", "W", "holder"], "Activity"
        )
        if errors := [f"XID {device.last_xid} on GPU {_index(device)}" for device, _ in devices if device.last_xid]:
            yield Note(f"Last errors seen, which may be long past: {listing(errors, 8)}.")
        if self.cluster.has_telemetry and not devices:
            yield Note("Telemetry has nothing for this node.")


@dataclass(frozen=True)
class NodeWithoutGpus(Result):
    name: str

    def json(self) -> Json:
        return {"nodes": [], "holders": []}

    def document(self, context: Context) -> Document:
        return Document(f"{self.name} has no GPUs.")


def answer(query: Query, context: Context) -> Result:
    if not query.words:
        raise InputError("Which node? Try: node NAME, or nodes for the list.")
    name = query.words[0]
    found = one_node_meant(context, name)
    if found is None:
        return NodeWithoutGpus(name)
    cluster, node = found
    incidents = [
        incident
        for incident in context.incidents
        if incident.cluster == cluster.name
        and incident.condition.subject == node.name
        and incident.condition.kind in _KINDS
        and incident.confirmed
    ]
    incidents.sort(key=lambda incident: -incident.first_seen)
    return NodeDetails(cluster, node, incidents[:_RECENT_INCIDENTS])


def _counts(pool: Pool) -> str:
    unavailable = f", {pool.unavailable} unavailable" if pool.unavailable else ""
    return f"{pool.held} held, {pool.free} free{unavailable}"


def _card_text(card: Card) -> str:
    return f"{card.memory_mib_free // 1024} of {nominal_gb(card.memory_mib)} GB" if card.healthy else "withdrawn"


def _index(device: Device) -> str:
    return ".".join(filter(None, [device.index or device.uuid[4:10], device.instance]))


def _device_cells(device: Device, holders: list[Holder]) -> list[str]:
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


def _incident_cells(incident: Incident, now: float) -> list[str]:
    condition = incident.condition
    lasted = duration(incident.resolved - incident.began) if incident.resolved else "ongoing"
    return [f"{age(incident.began, now)} ago", _KINDS[condition.kind], lasted, evidence_text(condition)]


QUESTION = Question(
    verb="node",
    answer=answer,
    most_words=1,
    named_nodes=lambda query: query.words,
    section="See who has them",
    examples={"node wrk-3": "one node in depth"},
    telemetry="optional",
    history="optional",
    posts_card=True,
)
