"""What is out, why, since when, and at what cost."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby, islice
from typing import Self

from msgspec import Struct

from bot.languages import figure, mark, tr, tr_as, tr_n
from bot.model import Kind, Node, State
from bot.questions.cluster import ClusterView, NodeIn
from bot.questions.context import Context
from bot.questions.node_rows import offender_rows, shakiest, shaky_lines
from bot.questions.published import Published, Timestamp, Words, published
from bot.questions.query import Query
from bot.questions.question import Question, Result
from bot.status import Failures, NodeStatus, OddDriver
from bot.wording.amounts import duration, listing
from bot.wording.document import Document, Line, Note, Part, Table
from bot.wording.incidents import last_error_text, maintenance_line
from bot.wording.jobs import amount_text
from bot.wording.nodes import out_sentence, why_unusable
from bot.wording.repairs import back_text
from bot.wording.statuses import state_name, troubles_text

_MOST_BACK_LINES = 5


class BackRow(Struct):
    likely: Timestamp
    by: Timestamp


class OutRow(Struct):
    cluster: ClusterView
    node: str
    state: State
    reason: Words
    since: Timestamp | None
    gpus: int  # the cards that are out; or of a sound node, those that are reserved
    back: BackRow | None

    @classmethod
    def of(cls, cluster: ClusterView, node: Node, status: NodeStatus) -> Self:
        back = cluster.back_of(status)
        return cls(
            cluster=cluster,
            node=node.name,
            state=node.state,
            reason=Words(troubles_text, status.troubles),
            since=Timestamp.of(status.since),
            gpus=status.in_cards(_gpus_taken(status)),
            back=BackRow(Timestamp(back.likely), Timestamp(back.by)) if back else None,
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
    shaky: list[NodeIn]

    @published
    def repeat_offenders(self) -> list[Failures]:
        return offender_rows(self.shaky)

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
        out, *others = self._node_tables(context)
        parts += [out, *self._when_back(context), *shaky_lines(self.shaky, context), *others]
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

    def _when_back(self, context: Context) -> list[Line]:
        """The soonest first. Nodes of which the same is said share a line."""
        awaited = [
            (context.short_name(cluster, node), back)
            for cluster, node, status in self.out_or_faulty
            if (back := cluster.back_of(status))
        ]
        awaited.sort(key=lambda it: it[1].likely)
        alike = groupby(awaited, lambda it: back_text(it[1], context.now))
        return [Line([listing([name for name, _ in its]), ": ", text]) for text, its in islice(alike, _MOST_BACK_LINES)]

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
    return Health(
        clusters=clusters,
        out_or_faulty=[(it, status.node, status) for it in clusters for status in it.fleet.out_or_faulty],
        reserved=[(it, status.node, status) for it in clusters for status in _sound_with_reserved_gpus(it)],
        stranded=[
            StrandedRow(it, status.node.name, status.stranded) for it in clusters for status in it.fleet.stranded
        ],
        odd_drivers=[odd for it in clusters for odd in it.fleet.odd_drivers],
        shaky=shakiest(context.nodes),
    )


def _sound_with_reserved_gpus(cluster: ClusterView) -> list[NodeStatus]:
    """A node has one row, and a faulty one has it among the faulty."""
    return [status for status in cluster.fleet.reserved if status.reserved and not status.is_out_or_faulty]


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
