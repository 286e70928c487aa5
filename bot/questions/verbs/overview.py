"""What is free, what fits, who waits and what is out."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from msgspec import Struct

from bot.languages import figure, mark, tr, tr_as, tr_n
from bot.model import Kind
from bot.questions.cluster import ClusterView
from bot.questions.context import Context
from bot.questions.node_rows import fits_now
from bot.questions.published import published
from bot.questions.query import Query
from bot.questions.question import Question, Result
from bot.status import Fleet, NodeStatus, ShownState
from bot.status.tally import Sizes, Tally, best_of
from bot.wording.amounts import as_sentence, bar, gpus, listing, part_of
from bot.wording.document import Document, Line, Note, Part, Table
from bot.wording.incidents import maintenance_line
from bot.wording.jobs import queue_text, sizes_text
from bot.wording.nodes import out_sentence
from bot.wording.statuses import state_name

_MOST_NODES_NAMED = 4


class ModelRow(Struct):
    cluster: ClusterView
    model: str
    kind: Kind
    total: int
    held: int
    free: int
    unavailable: int
    stranded: int


@dataclass(frozen=True)
class Overview(Result):
    clusters: Sequence[ClusterView]
    sizes: Sizes  # of the jobs that fit on any of them

    @published
    def models(self) -> list[ModelRow]:
        return [
            ModelRow(cluster, row.label, row.kind, row.total, row.held, row.free, row.unavailable, row.stranded)
            for cluster in self.clusters
            for row in cluster.fleet.tally
        ]

    @published
    def fits_now(self) -> dict[str, bool]:
        return fits_now(self.sizes)

    def document(self, context: Context) -> Document:
        parts = [part for cluster in self.clusters for part in _cluster_parts(context, cluster)]
        buttons = [
            context.button(tr_as("button", "Free"), "free"),
            context.button(tr_as("button", "Busy"), "busy"),
            context.button(tr_as("button", "Queue"), "queue"),
            context.button(tr_as("button", "Health"), "health"),
            context.button(tr_as("button", "Idle"), "idle"),
        ]
        return Document(self._headline(context), parts, buttons)

    def _headline(self, context: Context) -> str:
        if not any(cluster.fleet.tally for cluster in self.clusters):
            return tr("There are no GPU nodes here.")
        if not context.usage_known:
            return tr("I can see the GPUs, but not which of them are free.")
        known = [cluster for cluster in self.clusters if not cluster.snapshot.usage_unknown]
        whole = [row for cluster in known for row in cluster.fleet.tally if row.kind == "whole"]
        free, total = sum(row.free for row in whole), sum(row.total for row in whole)
        if not total:
            return tr("There are no whole GPUs here, only slices and shares.")
        sentences = [tr_n("{n} of {gpus} is free.", "{n} of {gpus} are free.", free, gpus=gpus(total))]
        largest = {is_sure: size for size, is_sure in sorted(self.sizes.items())}
        if sure := sizes_text(self.sizes, sure=True):
            # Translators: {sizes} are numbers, as in "1, 2 or 4".
            fits = tr_n("A job of {sizes} GPU fits now.", "A job of {sizes} GPUs fits now.", largest[True], sizes=sure)
            sentences.append(fits)
        if unsure := sizes_text(self.sizes, sure=False):
            may = tr_n("A job of {sizes} GPU may fit.", "A job of {sizes} GPUs may fit.", largest[False], sizes=unsure)
            sentences.append(may)
        if not self.sizes and any(cluster.fleet.takes_a_short_job for cluster in known):
            sentences.append(tr("Only a short job could start now."))
        elif free and not self.sizes:
            sentences.append(tr("No job can start on them."))
        return " ".join(sentences)


def answer(query: Query, context: Context) -> Overview:
    sizes = [cluster.fleet.sizes for cluster in context.clusters if not cluster.snapshot.usage_unknown]
    return Overview(context.clusters, best_of(sizes))


def _cluster_parts(context: Context, cluster: ClusterView) -> Iterator[Part]:
    def cells(row: Tally) -> list[str]:
        if cluster.snapshot.usage_unknown:
            return [row.label, "", tr("{part} of {whole}", part="?", whole=figure(row.total)), "?"]
        sizes = cluster.fleet.sizes_by_model.get(row.label, {})
        return [row.label, bar(row.free, row.total), part_of(row.free, row.total), _fitting(sizes)]

    title = cluster.name if len(context.asked_clusters) > 1 else ""
    yield Table(
        cluster.fleet.tally, cells, [tr("model"), "", tr_as("column", "free"), tr_as("column", "fits now")], title
    )
    if divided := _cards_not_whole(cluster):
        counted_apart = tr_n(
            "{n} more card is split into slices or shares, and is not in the total.",
            "{n} more cards are split into slices or shares, and are not in the total.",
            divided,
        )
        yield Note(counted_apart)
    if cluster.queue_summary:
        yield Line(f"⏳ {as_sentence(queue_text(cluster.queue_summary))}")
    if troubles := _troubles(cluster.fleet):
        yield Line(f"⚠️ {troubles}")
    if reserved := [status.node.name for status in cluster.fleet.reserved]:
        yield Line("🔒 " + tr("Reserved: {nodes}.", nodes=listing(reserved, _MOST_NODES_NAMED)))
    for window in cluster.fleet.maintenance[:2]:
        yield maintenance_line(window, context.now)


def _fitting(sizes: Sizes) -> str:
    """As in "1, 2, maybe 4"."""
    sure = [str(size) for size, is_sure in sizes.items() if is_sure]
    unsure = [size for size, is_sure in sizes.items() if not is_sure]
    # Translators: {number} is of the GPUs in a job that may fit.
    maybe = [tr("maybe {number}", number=max(unsure))] if unsure else []
    return ", ".join([*sure, *maybe]) or "-"


def _cards_not_whole(cluster: ClusterView) -> int:
    """The cards in slices or shares, which explain why `nodes` counts more cards than there are GPUs here."""
    whole = sum(row.total for row in cluster.fleet.tally if row.kind == "whole")
    return max(0, sum(node.cards for node in cluster.snapshot.nodes) - whole) if whole else 0


def _troubles(fleet: Fleet) -> str:
    nodes = fleet.out_or_faulty
    if len(nodes) > _MOST_NODES_NAMED:
        states = Counter(status.state for status in nodes)
        clauses = [_nodes_out(number, state) for state, number in states.items()]
    else:
        clauses = [_node_out(status) for status in nodes]
    if stranded := sum(row.stranded for row in fleet.tally):
        clauses.append(tr_n("{n} free GPU is unusable", "{n} free GPUs are unusable", stranded))
    if not clauses:
        return ""
    which = tr("{clause}.", clause=listing(clauses, len(clauses)))
    return f"{out_sentence(nodes)} {which}".lstrip()


def _node_out(status: NodeStatus) -> str:
    if status.state == "faulty":
        return tr("{node} has a GPU fault", node=status.node.name)
    return tr("{node} is {state}", node=status.node.name, state=state_name(status.state))


def _nodes_out(number: int, state: ShownState) -> str:
    match state:
        case "draining":
            return tr_n("{n} node draining", "{n} nodes draining", number)
        case "drained":
            return tr_n("{n} node drained", "{n} nodes drained", number)
        case "closed":
            return tr_n("{n} node closed", "{n} nodes closed", number)
        case "down":
            return tr_n("{n} node down", "{n} nodes down", number)
        case "reserved":
            return tr_n("{n} node reserved", "{n} nodes reserved", number)
    return tr_n("{n} node faulty", "{n} nodes faulty", number)


QUESTION = Question(
    verb="overview",
    answer=answer,
    synonyms=("status",),
    examples={"": mark("what is free, at a glance")},
    reads=("counts", "queue", "telemetry"),
)
