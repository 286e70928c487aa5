"""What is out, why, since when, and at what cost."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from msgspec import Struct

from bot.languages import figure, mark, tr, tr_as, tr_n
from bot.model import Kind, Node, State
from bot.model.units import DAY
from bot.questions.cluster import ClusterView
from bot.questions.context import Context
from bot.questions.published import Published, Timestamp, Words, published
from bot.questions.query import Query
from bot.questions.question import Question, Result
from bot.status import NodeStatus, OddDriver
from bot.status.outages import Failures, failures_in, recorded
from bot.wording.amounts import duration, listing
from bot.wording.document import Document, Line, Note, Part, Table
from bot.wording.incidents import last_error_text, maintenance_line
from bot.wording.jobs import amount_text
from bot.wording.nodes import out_sentence, why_unusable
from bot.wording.statuses import state_name, troubles_text

_REPEAT_OFFENCES = 3
_OFFENCE_DAYS = 30


class OutRow(Struct):
    cluster: ClusterView
    node: str
    state: State
    reason: Words
    since: Timestamp | None
    gpus: int  # the cards that are out; or of a sound node, those that are reserved

    @classmethod
    def of(cls, cluster: ClusterView, node: Node, status: NodeStatus) -> Self:
        return cls(
            cluster=cluster,
            node=node.name,
            state=node.state,
            reason=Words(troubles_text, status.troubles),
            since=Timestamp.of(status.since),
            gpus=status.in_cards(_gpus_taken(status)),
        )


class StrandedRow(Struct):
    cluster: ClusterView
    node: str
    gpus: int


class MaintenanceRow(Struct):
    cluster: ClusterView
    name: str
    start: Timestamp | None
    end: Timestamp | None
    nodes: list[str]


StatusIn = tuple[ClusterView, Node, NodeStatus]


@dataclass(frozen=True)
class Health(Result):
    clusters: Sequence[ClusterView]
    out_or_faulty: list[StatusIn]
    reserved: list[StatusIn]  # they work, but have GPUs that only some may use
    stranded: Published[list[StrandedRow]]
    odd_drivers: Published[list[OddDriver]]
    repeat_offenders: list[Failures]

    @published
    def out(self) -> list[OutRow]:
        return [OutRow.of(*row) for row in (*self.out_or_faulty, *self.reserved)]

    @published
    def maintenance(self) -> list[MaintenanceRow]:
        return [
            MaintenanceRow(cluster, it.name, Timestamp.of(it.start), Timestamp.of(it.end), sorted(it.nodes))
            for cluster in self.clusters
            for it in cluster.fleet.maintenance
        ]

    def document(self, context: Context) -> Document:
        parts: list[Part] = []
        for cluster in self.clusters:
            parts += [maintenance_line(window, context.now) for window in cluster.fleet.maintenance[:5]]
        parts += self._node_tables(context)
        if self.repeat_offenders:
            nodes = failures_text(self.repeat_offenders)
            parts.append(Line(tr("Failed often in the last {days} days: {nodes}.", days=_OFFENCE_DAYS, nodes=nodes)))
        driver_columns = [tr("node"), tr("driver"), tr("similar nodes")]
        title = tr("Drivers that differ")
        parts.append(Table(self.odd_drivers, lambda odd: [odd.node, odd.version, odd.usual], driver_columns, title))
        old_errors = [error for cluster in self.clusters for error in cluster.fleet.old_errors]
        if errors := [f"{node}: {last_error_text(device)}" for node, device in old_errors]:
            parts.append(Note(tr("Last errors seen, which may be long past: {errors}.", errors=listing(errors, 5))))

        all_nodes = sum(len(cluster.snapshot.nodes) for cluster in self.clusters)
        if not all_nodes:
            return Document(tr("There are no GPU nodes here."), parts)
        needs_attention = self.out_or_faulty or self.stranded or self.odd_drivers
        return Document(self._headline(all_nodes), parts, tone="warning" if needs_attention else "yes")

    def _headline(self, all_nodes: int) -> str:
        if not self.out_or_faulty:
            return _all_healthy(all_nodes)
        nodes = tr_n(
            "{n} of {nodes} is out or faulty.",
            "{n} of {nodes} are out or faulty.",
            len(self.out_or_faulty),
            nodes=tr_n("{n} GPU node", "{n} GPU nodes", all_nodes),
        )
        gpus = out_sentence(status for _, _, status in self.out_or_faulty)
        return f"{nodes} {gpus}".rstrip()

    def _node_tables(self, context: Context) -> list[Part]:
        def out_cells(cluster: ClusterView, node: Node, status: NodeStatus) -> list[str]:
            gpus = amount_text(_gpus_taken(status)) or "0"
            lasted = duration(context.now - status.since) if status.since else "-"
            return [state_name(status.state), gpus, lasted, troubles_text(status.troubles)]

        def stranded_cells(cluster: ClusterView, node: Node, gpus: int) -> list[str]:
            return [str(gpus), why_unusable(cluster.snapshot, node)]

        stranded = [(row.cluster, row.cluster.nodes[row.node], row.gpus) for row in self.stranded]
        columns = [tr("state"), tr("GPUs"), tr_as("column", "for"), tr("why")]
        out_columns = [tr("state"), tr("GPUs out"), tr_as("column", "for"), tr("why")]
        return [
            context.node_table(self.out_or_faulty, out_cells, out_columns, brief=(0, 1, 4)),
            context.node_table(self.reserved, out_cells, columns, tr("Reserved, with GPUs unused"), brief=(0, 2, 4)),
            context.node_table(stranded, stranded_cells, [tr("GPUs"), tr("why")], tr("Free, but unusable"), (0, 1, 2)),
        ]


def answer(query: Query, context: Context) -> Health:
    clusters = context.clusters
    failures = failures_in(list(recorded(context.incidents)), context.now - _OFFENCE_DAYS * DAY, context.now)
    return Health(
        clusters=clusters,
        out_or_faulty=[(it, status.node, status) for it in clusters for status in it.fleet.out_or_faulty],
        reserved=[(it, status.node, status) for it in clusters for status in it.fleet.reserved if status.reserved],
        stranded=[
            StrandedRow(it, status.node.name, status.stranded) for it in clusters for status in it.fleet.stranded
        ],
        odd_drivers=[odd for it in clusters for odd in it.fleet.odd_drivers],
        repeat_offenders=[node for node in failures if node.times >= _REPEAT_OFFENCES],
    )


def failures_text(failures: list[Failures]) -> str:
    return listing([tr_n("{node} ({n} time)", "{node} ({n} times)", it.times, node=it.node) for it in failures], 5)


def _gpus_taken(status: NodeStatus) -> Counter[Kind]:
    """The GPUs that are out, or of a sound node, those that are reserved."""
    return status.out if status.is_out_or_faulty else status.reserved


def _all_healthy(nodes: int) -> str:
    if nodes == 1:
        return tr("The one GPU node is healthy.")
    if nodes == 2:
        return tr("Both GPU nodes are healthy.")
    return tr("All {number} GPU nodes are healthy.", number=figure(nodes))


QUESTION = Question(
    verb="health",
    answer=answer,
    examples={"health": mark("which nodes are out of service, and why")},
    reads=("counts", "telemetry", "history"),
)
