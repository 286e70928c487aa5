"""The fleet at a glance."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import TypedDict

from bot.languages import figure, mark, tr, tr_as
from bot.model.hardware import is_model
from bot.questions.cluster import ClusterView
from bot.questions.context import Context
from bot.questions.narrowing import narrowing_of
from bot.questions.query import Query
from bot.questions.question import Question, Result
from bot.status import fleet_map
from bot.status.fleet_map import Cell, Group, NodeCells, total_of
from bot.status.tally import stranded_gpus
from bot.wording.amounts import node_count
from bot.wording.document import Chart, Document, Note, Part, Table
from bot.wording.fleet_map import counts_text, group_title, in_characters


class CellsRow(TypedDict):
    cluster: str
    model: str
    block: str | None
    node: str
    free: int
    busy: int
    idle: int
    stranded: int
    reserved: int
    out: int
    unknown: int


class MapJson(TypedDict):
    map: list[CellsRow]


@dataclass(frozen=True)
class FleetMap(Result):
    whole: list[NodeCells]
    slices_and_shares: list[NodeCells]  # which add up with nothing

    @property
    def nodes(self) -> list[NodeCells]:
        return self.whole + self.slices_and_shares

    def json(self) -> MapJson:
        return {"map": [_row(node) for node in self.nodes]}

    def document(self, context: Context) -> Document:
        if not self.nodes:
            return Document(tr("There are no GPU nodes here."))
        has_several_clusters = len({node.cluster for node in self.nodes}) > 1
        models = fleet_map.by_model(self.nodes)
        heads: dict[Cell, str] = {
            "free": tr_as("column", "free"),
            "busy": tr_as("column", "used"),
            "idle": tr_as("column", "idle"),
            "stranded": tr_as("column", "stranded"),
            "reserved": tr_as("column", "reserved"),
            "out": tr_as("column", "out"),
        }
        if not total_of(self.nodes)["reserved"]:
            del heads["reserved"]

        def cells(model: Group) -> list[str]:
            total = total_of(model.nodes)
            return [group_title(model, has_several_clusters), *(figure(total[cell]) for cell in heads)]

        columns = [tr("model"), *heads.values()]
        parts: list[Part] = [Table(models, cells, columns)] if context.usage_known else []
        for cluster in context.clusters:
            if not cluster.has_telemetry:
                parts.append(Note(tr("On {cluster}, I can't tell idle GPUs from busy ones.", cluster=cluster.name)))

        groups, in_detail = fleet_map.by_model_and_block(self.nodes), fleet_map.is_in_detail(self.nodes)
        in_words = [f"{group_title(it, has_several_clusters)}: {counts_text(total_of(it.nodes))}" for it in models]
        chart = Chart(
            title=tr("Map of the GPUs"),
            alt_text="; ".join(in_words),
            draw=partial(_picture, groups, in_detail),
            in_characters=partial(in_characters, groups, in_detail),
        )
        nodes = node_count(len({(node.cluster, node.node) for node in self.nodes}))
        counts = counts_text(total_of(self.whole or self.slices_and_shares))
        return Document(tr("The GPUs on {nodes}: {counts}.", nodes=nodes, counts=counts), parts, chart=chart)


def answer(query: Query, context: Context) -> FleetMap:
    model = narrowing_of(query, context, query.words).model
    found = [pair for cluster in context.clusters for pair in _pools_of(cluster, model)]
    return FleetMap([it for it, is_whole in found if is_whole], [it for it, is_whole in found if not is_whole])


def _pools_of(cluster: ClusterView, model: str | None) -> Iterator[tuple[NodeCells, bool]]:
    """Each with whether it is of whole cards."""
    snapshot = cluster.snapshot
    idle: Counter[tuple[str, str]] = Counter()
    for finding in cluster.fleet.findings if cluster.has_telemetry else ():
        if finding.level == "idle":
            idle[finding.node.name, finding.pool.resource] += finding.gpus
    block_label = snapshot.topology.get("block", "")
    for node in snapshot.nodes:
        for pool in node.pools:
            if pool.total and (model is None or is_model(pool.model, model)):
                stranded = stranded_gpus(snapshot, node, pool)
                idle_here = idle.get((node.name, pool.resource), 0)
                counts = fleet_map.counts_in(node, pool, idle_here, stranded, not snapshot.usage_unknown)
                block = node.labels.get(block_label, "")
                yield NodeCells(cluster.name, pool.label, block, node.name, counts), pool.kind == "whole"


def _picture(groups: list[Group], in_detail: bool) -> bytes:
    from bot.wording import map_picture  # matplotlib takes a second to load

    return map_picture.draw(groups, in_detail)


def _row(node: NodeCells) -> CellsRow:
    counts = Counter(node.counts)
    return {
        "cluster": node.cluster,
        "model": node.model,
        "block": node.block or None,
        "node": node.node,
        "free": counts["free"],
        "busy": counts["busy"],
        "idle": counts["idle"],
        "stranded": counts["stranded"],
        "reserved": counts["reserved"],
        "out": counts["out"],
        "unknown": counts["unknown"],
    }


QUESTION = Question(
    verb="map",
    answer=answer,
    most_words=2,
    section="admins",
    examples={"map": mark("the fleet at a glance; add a model")},
    telemetry="optional",
    has_chart=True,
)
