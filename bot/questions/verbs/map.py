"""The fleet at a glance."""

from dataclasses import dataclass
from functools import partial

from bot.languages import figure, mark, tr
from bot.model.hardware import is_model
from bot.questions.cluster import NodeIn
from bot.questions.context import Context
from bot.questions.narrowing import narrowing_of
from bot.questions.node_rows import faults_among, shakiest, shaky_lines
from bot.questions.published import Published
from bot.questions.query import Query
from bot.questions.question import Question, Result
from bot.status import fleet_map
from bot.status.fleet_map import Cell, NodeCells, cells_of, total_of
from bot.wording import pictures
from bot.wording.amounts import node_count
from bot.wording.document import Chart, Document, Note, Part, Table
from bot.wording.fleet_map import column_heads, counts_text, group_title, in_characters


@dataclass(frozen=True)
class FleetMap(Result):
    map: Published[list[NodeCells]]  # whole cards first
    whole: list[NodeCells]  # for the headline, since slices and shares can't be added to cards
    nodes: list[NodeIn]

    def document(self, context: Context) -> Document:
        if not self.map:
            return Document(tr("There are no GPU nodes here."))
        has_several_clusters = len({cluster for cluster, _ in self.nodes}) > 1
        models = fleet_map.by_model(self.map)
        totals = [(group_title(model, has_several_clusters), total_of(model.nodes)) for model in models]

        parts: list[Part] = [*faults_among(self.nodes), *shaky_lines(shakiest(self.nodes), context)]
        if context.usage_known:
            parts.append(_table(totals))
        for cluster in context.clusters:
            if not cluster.has_telemetry:
                parts.append(Note(tr("On {cluster}, I can't tell idle GPUs from busy ones.", cluster=cluster.name)))

        groups, in_detail = fleet_map.by_model_and_block(self.map), fleet_map.is_in_detail(self.map)
        chart = Chart(
            title=tr("Map of the GPUs"),
            alt_text="; ".join(f"{model}: {counts_text(total)}" for model, total in totals),
            draw=partial(pictures.of_map, groups, in_detail),
            in_characters=partial(in_characters, groups, in_detail),
        )
        counts = counts_text(total_of(self.whole or self.map))
        headline = tr("The GPUs on {nodes}: {counts}.", nodes=node_count(len(self.nodes)), counts=counts)
        return Document(headline, parts, chart=chart)


def answer(query: Query, context: Context) -> FleetMap:
    model = narrowing_of(query, context, query.words).model
    whole: list[NodeCells] = []
    slices_and_shares: list[NodeCells] = []
    nodes = []
    for cluster, node in context.nodes:
        pools = [it for it in cluster.fleet.nodes[node.name].pools if model is None or is_model(it.pool.model, model)]
        for counts in pools:
            of_its_kind = whole if counts.pool.kind == "whole" else slices_and_shares
            of_its_kind.append(cells_of(cluster.name, cluster.fleet, node, counts))
        if pools:
            nodes.append(NodeIn(cluster, node))
    return FleetMap(whole + slices_and_shares, whole, nodes)


def _table(totals: list[tuple[str, dict[Cell, int]]]) -> Part:
    heads = column_heads()
    if not any(total["reserved"] for _, total in totals):
        del heads["reserved"]

    def cells(row: tuple[str, dict[Cell, int]]) -> list[str]:
        model, total = row
        return [model, *(figure(total[cell]) for cell in heads)]

    return Table(totals, cells, [tr("model"), *heads.values()]).with_brief(0, 1, 2)


QUESTION = Question(
    verb="map",
    answer=answer,
    takes="words",
    most_words=2,
    examples={"map": mark("a picture of all GPUs; add a model")},
    flags=("--chart",),
    reads=("counts", "telemetry", "history"),
)
