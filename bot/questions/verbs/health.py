"""What is out, why, since when, and at what cost."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, TypedDict

from bot.languages import figure, mark, tr, tr_as, tr_n
from bot.model import Device, Node, Reservation, State
from bot.model.text import natural
from bot.model.units import DAY
from bot.questions.cluster import ClusterView, NodeIn
from bot.questions.context import Context
from bot.questions.query import Query
from bot.questions.question import Question, Result
from bot.questions.rows import Time, iso
from bot.status.failures import Failures, failures_in
from bot.status.faults import OddDriver, faults_of, has_hardware_xid
from bot.status.outages import recorded
from bot.status.tally import gpus_out
from bot.wording.amounts import cpus, duration, gpus, listing, size
from bot.wording.document import Document, Line, Note, Part, Table
from bot.wording.incidents import last_error_text, maintenance_line
from bot.wording.statuses import state_name, troubles_text

_REPEAT_OFFENCES = 3
_OFFENCE_DAYS = 30


class OutRow(TypedDict):
    cluster: str
    node: str
    state: State
    reason: str
    since: Time
    gpus: int


class StrandedRow(TypedDict):
    cluster: str
    node: str
    gpus: int


class MaintenanceRow(TypedDict):
    cluster: str
    name: str
    start: Time
    end: Time
    nodes: list[str]


class OddDriverRow(TypedDict):
    cluster: str
    node: str
    version: str
    usual: str
    peers: int


class HealthJson(TypedDict):
    out: list[OutRow]
    stranded: list[StrandedRow]
    maintenance: list[MaintenanceRow]
    odd_drivers: list[OddDriverRow]


class Stranded(NamedTuple):
    cluster: ClusterView
    node: Node
    gpus: int


class OldError(NamedTuple):
    node: str
    device: Device


@dataclass(frozen=True)
class Health(Result):
    nodes: int
    out: list[NodeIn]
    reserved: list[NodeIn]  # they work, but have GPUs that only some may use
    stranded: list[Stranded]
    maintenance: dict[str, list[Reservation]]  # by cluster
    repeat_offenders: list[Failures]
    odd_drivers: dict[str, list[OddDriver]]  # by cluster
    old_errors: list[OldError]

    def json(self) -> HealthJson:
        return {
            "out": [_out_row(*row) for row in (*self.out, *self.reserved)],
            "stranded": [{"cluster": it.cluster.name, "node": it.node.name, "gpus": it.gpus} for it in self.stranded],
            "maintenance": [
                _maintenance_row(cluster, window) for cluster, windows in self.maintenance.items() for window in windows
            ],
            "odd_drivers": [_odd_driver_row(name, it) for name, odd in self.odd_drivers.items() for it in odd],
        }

    def document(self, context: Context) -> Document:
        def out_cells(row: NodeIn) -> list[str]:
            cluster, node = row
            since = duration(context.now - node.since) if node.since else "-"
            state = state_name("faulty" if node.is_open else node.state)
            return [context.with_cluster(cluster, node.name), state, str(gpus_out(node)), since, _why(node)]

        def stranded_cells(row: Stranded) -> list[str]:
            return [context.with_cluster(row.cluster, row.node.name), str(row.gpus), _left_beside_gpus(row.node)]

        parts: list[Part] = []
        for windows in self.maintenance.values():
            parts += [maintenance_line(window, context.now) for window in windows[:5]]
        out_columns = [tr("node"), tr("state"), tr("GPUs"), tr_as("column", "for"), tr("why")]
        parts.append(Table(self.out, out_cells, out_columns, action=lambda row: context.details_button(*row)))
        parts.append(Table(self.reserved, out_cells, out_columns, tr("Reserved, with GPUs unused")))
        stranded_columns = [tr("node"), tr("GPUs"), tr("left beside them")]
        parts.append(Table(self.stranded, stranded_cells, stranded_columns, tr("Stranded: free, but unusable")))
        if self.repeat_offenders:
            nodes = failures_text(self.repeat_offenders)
            parts.append(
                Line(tr("Repeat offenders in the last {days} days: {nodes}.", days=_OFFENCE_DAYS, nodes=nodes))
            )
        odd_drivers = [odd for several in self.odd_drivers.values() for odd in several]
        driver_columns = [tr("node"), tr("driver"), tr("its peers")]
        parts.append(
            Table(odd_drivers, lambda it: [it.node, it.version, it.usual], driver_columns, tr("Drivers that differ"))
        )
        if errors := [f"{it.node}: {last_error_text(it.device)}" for it in self.old_errors]:
            parts.append(Note(tr("Last errors seen, which may be long past: {errors}.", errors=listing(errors, 5))))
        if self.out or self.stranded or odd_drivers:
            return Document(self._headline(), parts, tone="warning")
        return Document(self._headline(), parts, tone="yes" if self.nodes else "plain")

    def _headline(self) -> str:
        if not self.nodes:
            return tr("There are no GPU nodes here.")
        if not self.out:
            return _all_healthy(self.nodes)
        nodes = tr_n("{n} GPU node", "{n} GPU nodes", self.nodes)
        if cost := sum(gpus_out(node) for _, node in self.out):
            return tr_n(
                "{n} of {nodes} is out or faulty, which costs {gpus}.",
                "{n} of {nodes} are out or faulty, which costs {gpus}.",
                len(self.out),
                nodes=nodes,
                gpus=gpus(cost),
            )
        return tr_n("{n} of {nodes} is out or faulty.", "{n} of {nodes} are out or faulty.", len(self.out), nodes=nodes)


def answer(query: Query, context: Context) -> Health:
    stranded = []
    for cluster, node in context.nodes:
        if unusable := cluster.fleet.stranded_on(node):
            stranded.append(Stranded(cluster, node, unusable))
    troubled = [NodeIn(cluster, node) for cluster in context.clusters for node in cluster.fleet.troubled_nodes]
    failures = failures_in(list(recorded(context.incidents)), context.now - _OFFENCE_DAYS * DAY, context.now)
    return Health(
        nodes=sum(len(cluster.snapshot.nodes) for cluster in context.clusters),
        out=[found for found in troubled if not found.node.is_only_reserved],
        reserved=[found for found in troubled if found.node.is_only_reserved and gpus_out(found.node)],
        stranded=stranded,
        maintenance={cluster.name: cluster.fleet.maintenance for cluster in context.clusters},
        repeat_offenders=[node for node in failures if node.times >= _REPEAT_OFFENCES],
        odd_drivers={cluster.name: cluster.fleet.odd_drivers for cluster in context.clusters},
        old_errors=[error for cluster in context.clusters for error in _old_errors(cluster)],
    )


def _old_errors(cluster: ClusterView) -> Iterator[OldError]:
    """Or of unknown age."""
    for name in sorted(cluster.activity.nodes_with_errors, key=natural):
        for device in cluster.activity.by_node[name]:
            if has_hardware_xid(device) and "xid" not in faults_of(device):
                yield OldError(name, device)


def failures_text(failures: list[Failures]) -> str:
    return listing([tr_n("{node} ({n} time)", "{node} ({n} times)", times, node=node) for node, times in failures], 5)


def _all_healthy(nodes: int) -> str:
    if nodes == 1:
        return tr("The one GPU node is healthy.")
    if nodes == 2:
        return tr("Both GPU nodes are healthy.")
    return tr("All {number} GPU nodes are healthy.", number=figure(nodes))


def _why(node: Node) -> str:
    closure = [node.reason] if node.reason and not node.is_open else []
    return troubles_text([*closure, *node.faults])


def _left_beside_gpus(node: Node) -> str:
    left = [cpus(node.free_of("cpu"))]
    if "memory" in node.allocatable:
        left.append(size(node.free_of("memory")))
    if node.spare.get("pods", 1) < 1:
        left.append(tr("no pod slots"))
    return ", ".join(left)


def _out_row(cluster: ClusterView, node: Node) -> OutRow:
    return {
        "cluster": cluster.name,
        "node": node.name,
        "state": node.state,
        "reason": _why(node),
        "since": iso(node.since),
        "gpus": gpus_out(node),
    }


def _odd_driver_row(cluster: str, odd: OddDriver) -> OddDriverRow:
    return {"cluster": cluster, "node": odd.node, "version": odd.version, "usual": odd.usual, "peers": odd.peers}


def _maintenance_row(cluster: str, window: Reservation) -> MaintenanceRow:
    return {
        "cluster": cluster,
        "name": window.name,
        "start": iso(window.start),
        "end": iso(window.end),
        "nodes": sorted(window.nodes),
    }


QUESTION = Question(
    verb="health",
    answer=answer,
    section="waits",
    examples={"health": mark("what is out")},
    telemetry="optional",
    history="optional",
)
