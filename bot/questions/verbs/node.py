"""One node in depth. The headline alone serves as its card in a channel."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from bot.errors import InputError
from bot.languages import mark, tr, tr_as, tr_n
from bot.model import Card, Device, Member, Node
from bot.model.hardware import nominal_gb
from bot.model.incidents import Incident
from bot.questions.cluster import ClusterView, NodeIn
from bot.questions.context import Context
from bot.questions.find_nodes import one_node_meant
from bot.questions.job_rows import HolderRow, holder_text
from bot.questions.node_rows import NodeRow, shakiest, shaky_lines
from bot.questions.published import Published, published
from bot.questions.query import Query
from bot.questions.question import Question, Result
from bot.status import NodeStatus, PoolStatus
from bot.wording.amounts import age, bar, cpus, duration, listing, part_of, percent, size
from bot.wording.document import Document, Facts, Line, Moment, Note, Part, Table, Text, Tone, tr_spans
from bot.wording.fleet_map import counts_text
from bot.wording.incidents import evidence_text, last_error_text, state_text
from bot.wording.jobs import hardware_text, held_amount, held_indices, time_left
from bot.wording.nodes import why_unusable
from bot.wording.repairs import back_text
from bot.wording.statuses import reservation_name, state_name, troubles_text
from bot.wording.topology import level_name

_RECENT_INCIDENTS = 5


@dataclass(frozen=True)
class NodeDetails(Result):
    cluster: ClusterView
    status: NodeStatus
    incidents: list[Incident]  # the latest first

    @property
    def node(self) -> Node:
        return self.status.node

    @published
    def nodes(self) -> list[NodeRow]:
        return [NodeRow.of(self.cluster, self.node)]

    @published
    def holders(self) -> list[HolderRow]:
        return [HolderRow.of(self.cluster, holder) for holder in self.node.holders]

    def document(self, context: Context) -> Document:
        now = context.now
        holder_columns = [tr("GPUs"), tr_as("column", "for"), tr("held by")]
        incident_columns = [tr_as("column", "when"), tr("state"), tr_as("column", "for"), tr("why")]
        back = self.cluster.back_of(self.status)
        parts = [
            Line(back_text(back, now)) if back else None,
            *shaky_lines(shakiest([NodeIn(self.cluster, self.node)]), context),
            Facts(list(self._facts(now))),
            Table(self.node.holders, lambda it: self._holder_cells(it, now), holder_columns, tr("Jobs on it")),
            *self._activity(),
            Table(self.incidents, lambda it: _incident_cells(it, now), incident_columns, tr("Recent incidents")),
        ]
        return Document(self._headline(), parts, tone=self._tone())

    def _tone(self) -> Tone:
        if self.status.state == "down":
            return "down"
        return "plain" if self.status.state in ("ready", "sleeping") else "warning"

    def _headline(self) -> Text:
        node, state = self.node, state_name(self.status.state)
        gpus = hardware_text(node.hardware)
        if not node.is_open:
            return [self._why_it_is_closed(state), " ", tr("It has {gpus}.", gpus=gpus)]
        if self.cluster.snapshot.usage_unknown:
            return tr(
                "{node} is {state}, with {gpus}. I can't see what is in use.", node=node.name, state=state, gpus=gpus
            )
        return self._what_is_free(state)

    def _why_it_is_closed(self, state: str) -> Text:
        name, since, reason = self.node.name, self.status.since, troubles_text(self.status.troubles)
        if not since:
            return tr("{node} is {state}: {reason}.", node=name, state=state, reason=reason)
        return tr_spans(
            "{node} is {state} since {time}: {reason}.", node=name, state=state, time=Moment(since), reason=reason
        )

    def _what_is_free(self, state: str) -> str:
        node = self.node
        free = listing([f"{part_of(pool.free, pool.total)} × {pool.label}" for pool in node.pools if pool.total])
        if not free:
            return tr("{node} is {state}: no GPUs free.", node=node.name, state=state)
        if stranded := self.status.stranded:
            return tr_n(
                "{node} is {state}: {gpus} free, but {n} of them is unusable.",
                "{node} is {state}: {gpus} free, but {n} of them are unusable.",
                stranded,
                node=node.name,
                state=state,
                gpus=free,
            )
        return tr("{node} is {state}: {gpus} free.", node=node.name, state=state, gpus=free)

    def _facts(self, now: float) -> Iterator[tuple[str, Text]]:
        node, snapshot = self.node, self.cluster.snapshot
        models = dict.fromkeys(pool.model or tr("unknown") for pool in node.pools)
        cards = tr_n("{n} card", "{n} cards", node.cards)
        yield tr("Model"), f"{listing(list(models))}, {cards}"
        for counts in self.status.pools:
            yield counts.pool.label, _counts(counts)
            if shared := counts.pool.cards:
                yield tr("Left on its shared cards"), listing([_card_text(card) for card in shared], 8)
        if self.status.faults:
            yield tr("Fault"), troubles_text(self.status.faults)
        if self.status.stranded:
            yield tr("Unusable"), why_unusable(self.cluster.snapshot, node)
        for withheld in dict.fromkeys(pool.withheld for pool in node.pools if pool.free):
            if withheld and withheld not in self.status.faults:
                yield tr("Unusable"), troubles_text([withheld])
        if odd := next((it for it in self.cluster.fleet.odd_drivers if it.node == node.name), None):
            yield tr("Driver"), tr("{version}, while similar nodes have {usual}", version=odd.version, usual=odd.usual)

        if snapshot.usage_unknown:
            yield tr("Size"), f"{cpus(node.allocatable['cpu'])}, {size(node.allocatable['memory'])}"
        else:
            yield tr("CPU"), _held_and_free(cpus(node.held_of("cpu")), cpus(node.free_of("cpu")))
            if "memory" in node.allocatable:
                yield tr("Memory"), _held_and_free(size(node.held_of("memory")), size(node.free_of("memory")))
        if node.booted and node.state != "down":
            # Translators: the time since a node booted.
            yield tr("Up for"), age(node.booted, now)
        elif node.created:
            yield tr("Age"), age(node.created, now)

        levels = {key: level for level, key in reversed(list(snapshot.topology.items())) if key in node.labels}
        if levels:
            yield tr("Sits in"), ", ".join(f"{level_name(level)} {node.labels[key]}" for key, level in levels.items())
        if node.partitions:
            yield tr("Partitions"), listing(node.partitions, 10)
        if node.taints:
            yield tr("Taints"), listing([f"{taint}:{taint.effect}" for taint in node.taints], 6)
        if node.nominees:
            yield tr("Promised to"), listing([nomination.label for nomination in node.nominees])
        upcoming = [window for window in snapshot.reservations if node.name in window.nodes and window.start > now]
        for window in upcoming[:2]:
            yield tr("Planned"), [f"{reservation_name(window.name, window.maintenance)}, ", Moment(window.start)]

    def _holder_cells(self, holder: Member, now: float) -> list[str]:
        which = f" ({indices})" if (indices := held_indices(holder)) else ""
        times = ", ".join(filter(None, [age(holder.since, now), time_left(holder, now)]))
        return [held_amount(self.node, holder) + which, times, holder_text(self.cluster, holder)]

    def _activity(self) -> Iterator[Part]:
        devices = self.cluster.activity.on(self.node)
        columns = [tr("GPU"), "", tr_as("column", "use"), tr("memory, GiB"), "°C", "W", tr("held by")]
        yield Table(devices, lambda row: _device_cells(*row), columns, tr("Activity")).with_brief(0, 2, 3)
        if errors := [last_error_text(it) for it in self.cluster.fleet.harmless_xids(self.node)]:
            yield Note(tr("Last errors seen, which may be long past: {errors}.", errors=listing(errors, 8)))
        if self.cluster.has_telemetry and not devices:
            yield Note(tr("I have no measurements of this node."))


@dataclass(frozen=True)
class NodeWithoutGpus(Result):
    name: str
    nodes: Published[list[NodeRow]] = field(default_factory=list)
    holders: Published[list[HolderRow]] = field(default_factory=list)

    def document(self, context: Context) -> Document:
        return Document(tr("{node} has no GPUs.", node=self.name))


def answer(query: Query, context: Context) -> NodeDetails | NodeWithoutGpus:
    if not query.words:
        # Translators: node and nodes are commands.
        raise InputError(tr("Which node? Try: node NAME, or nodes for the list."))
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
        and incident.condition.kind != "blind"  # a cluster may have a node's name
        and incident.confirmed
    ]
    incidents.sort(key=lambda incident: -incident.first_seen)
    return NodeDetails(cluster, cluster.fleet.status_of(node), incidents[:_RECENT_INCIDENTS])


def _counts(counts: PoolStatus) -> str:
    pool = counts.pool
    if counts.unknown == pool.total:
        return tr("{number}, usage unknown", number=pool.total)
    others = counts_text({"reserved": counts.reserved, "out": counts.out, "unknown": counts.unknown})
    if not counts.busy and not pool.free:
        return others
    return ", ".join(filter(None, [_held_and_free(str(counts.busy), str(pool.free)), others]))


def _held_and_free(held: str, free: str) -> str:
    return tr("{held} held, {free} free", held=held, free=free)


def _card_text(card: Card) -> str:
    if not card.healthy:
        return tr("withdrawn")
    return f"{part_of(card.memory_mib_free // 1024, nominal_gb(card.memory_mib))} GB"


def _device_cells(device: Device, holders: list[Member]) -> list[str]:
    def number(value: float | None, unit: int = 1) -> str:
        return "?" if value is None else f"{value / unit:.0f}"

    return [
        ".".join(filter(None, [device.card_name, device.instance])),
        "" if device.utilization is None else bar(round(device.utilization), 100, 5),
        percent(device.utilization),
        f"{number(device.memory_used_mib, 1024)}/{number(device.memory_total_mib, 1024)}",
        number(device.celsius),
        number(device.watts),
        listing([holder.label for holder in holders], 1) or "-",
    ]


def _incident_cells(incident: Incident, now: float) -> list[str]:
    ended = incident.ended
    lasted = duration(ended - incident.began) if ended else tr("ongoing")
    began = tr("{duration} ago", duration=age(incident.began, now))
    return [began, state_text(incident.condition), lasted, evidence_text(incident.condition)]


QUESTION = Question(
    verb="node",
    answer=answer,
    takes="a node",
    named_nodes=lambda query: query.words,
    lists_its_names="nodes",
    examples={"node wrk-3": mark("one node in depth")},
    reads=("counts", "telemetry", "history"),
    kind="card",
)
