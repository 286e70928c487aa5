"""The inventory, and the cluster's shapes."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial

from msgspec import Struct

from bot.errors import InputError, did_you_mean
from bot.languages import figure, mark, tr, tr_as, tr_n
from bot.model import GpuCount, Kind, Node, Pool
from bot.model.hardware import is_model, nominal_gb, short_name
from bot.model.node_names import is_host_list, is_pattern
from bot.model.units import GIB
from bot.questions.cluster import ClusterView, NodeIn
from bot.questions.context import Context
from bot.questions.find_nodes import nodes_matching, nodes_meant, stands_for_several
from bot.questions.node_rows import NodeRow
from bot.questions.parsing.canonical import plainly
from bot.questions.parsing.typed_names import find_model, unknown_model
from bot.questions.published import Published, Words, published
from bot.questions.query import Query
from bot.questions.question import Question, Result
from bot.questions.verbs.partitions import Partitions, partitions
from bot.wording.document import Document, Note, Table
from bot.wording.jobs import hardware_text, use_text
from bot.wording.statuses import state_name

_RANKS_WITHOUT_ROOM = {"ready": 1, "sleeping": 1, "reserved": 2, "down": 4}  # any other state has 3


@dataclass(frozen=True)
class Inventory(Result):
    found: list[NodeIn]
    filter_words: list[str]

    @published
    def nodes(self) -> list[NodeRow]:
        return [NodeRow.of(cluster, node) for cluster, node in self.found]

    def document(self, context: Context) -> Document:
        nodes = tr_n("{n} GPU node", "{n} GPU nodes", len(self.found))
        cards = tr_n("{n} card", "{n} cards", sum(node.cards for _, node in self.found))
        columns = [tr_as("column", "free"), tr("model"), tr("use/mem"), tr("MIG slices"), tr("state")]
        table = context.node_table(self.found, partial(_cells, context), columns, brief=(0, 1, (2, 5)))
        summary = context.button(tr("Summary"), " ".join(["nodes", *self.filter_words, "summary"]))
        return Document(tr("{nodes} with {cards}.", nodes=nodes, cards=cards), [table], [summary])


class NodeShape(Struct):
    nodes: int
    cards: int
    gpu_memory_mib: int
    memory_gib: int
    cpus: float
    gpus: Words


@dataclass(frozen=True)
class Summary(Result):
    shapes: Published[list[NodeShape]]  # the largest first

    def document(self, context: Context) -> Document:
        def cells(shape: NodeShape) -> list[str]:
            return [str(shape.nodes), str(shape.cpus), figure(shape.memory_gib), str(shape.gpus)]

        if not self.shapes:
            return Document(tr("There are no such GPU nodes."))
        commonest = max(self.shapes, key=lambda shape: shape.nodes)
        headline = tr(
            "The most common node has {gpus}, {cpus} CPUs and {memory} GiB of memory.",
            gpus=commonest.gpus,
            cpus=commonest.cpus,
            memory=figure(commonest.memory_gib),
        )
        table = Table(self.shapes, cells, [tr("nodes"), tr("CPUs"), "GiB", tr("GPUs")])
        mixed = Note(tr("The nodes are mixed: {number} kinds, the largest first.", number=len(self.shapes)))
        return Document(headline, [table, mixed if len(self.shapes) > 1 else None])


def answer(query: Query, context: Context) -> Inventory | Summary | Partitions:
    if query.has_word("partitions"):
        if len(query.words) > 1:
            raise InputError(tr("{command} takes no further words.", command="nodes partitions"))
        return partitions(context)
    words = [word for word in query.words if word.lower() != "summary"]
    nodes = _matching(context, words) if words else list(context.nodes)
    if query.has_word("summary"):
        return Summary(_shapes(node for _, node in nodes))
    return Inventory(sorted(nodes, key=_rank), words)


def _matching(context: Context, words: list[str]) -> list[NodeIn]:
    """The words may be a model or a part of a name, besides what every question takes for nodes."""
    text = " ".join(words).lower().rstrip("?")
    if len(words) == 1 and (is_host_list(text) or is_pattern(text)):
        return nodes_matching(context, words[0]) or nodes_matching(context, text)  # here, none is an answer too
    if (of_that_model := _of_model(context, text)) is not None:
        return of_that_model
    ends_in_a_wildcard = words[-1].endswith("?") and bool(nodes_matching(context, words[-1]))
    with_it_in_their_name = [found for found in context.nodes if text in found.node.name.lower()]
    if with_it_in_their_name and not ends_in_a_wildcard:
        return with_it_in_their_name
    try:
        return nodes_meant(context, *words)
    except InputError:
        if len(words) > 1 or did_you_mean(text, (node.name for _, node in context.nodes)):
            raise
        raise unknown_model(context.clusters, text) from None


def _of_model(context: Context, text: str) -> list[NodeIn] | None:
    """The nodes that have that model, or None if the text names no model."""
    if labelled := [found for found in context.nodes if any(pool.label.lower() == text for pool in found.node.pools)]:
        return labelled
    model = None if stands_for_several(text) else find_model(context.clusters, text)
    if model is None:
        return None
    return [found for found in context.nodes if any(is_model(pool.model, model) for pool in found.node.pools)]


def _rank(found: NodeIn) -> tuple[int, int]:
    """Nodes with room first, then full ones, and broken ones last."""
    cluster, node = found
    if free := [pool.free if pool.kind == "whole" else 0 for pool in node.pools if pool.free]:
        return 0, -sum(free)
    if node.state == "ready" and node.name not in cluster.fleet.faults:  # as most are, so spare them a status
        return 1, 0
    return _RANKS_WITHOUT_ROOM.get(cluster.fleet.status_of(node).state, 3), 0


def _cells(context: Context, cluster: ClusterView, node: Node) -> list[str]:
    pools = _main_pools(node)
    free = "?" if cluster.snapshot.usage_unknown else sum(pool.free for pool in pools)
    sizes = {nominal_gb(pool.memory_mib) for pool in pools if pool.memory_mib and not pool.profile}
    models = "+".join(dict.fromkeys(short_name(pool.model) or "?" for pool in pools))
    memory = "+".join(f"{gb}GB" for gb in sorted(sizes))
    use = cluster.activity.use_on(node)
    return [
        _with_unit(f"{free}/{sum(pool.total for pool in pools)}", pools[0].kind),
        f"{models} {memory}".rstrip(),
        use_text(use) if context.has_telemetry else "",
        _mig(node),
        ", ".join(_warnings(cluster, node)),
    ]


def _with_unit(fraction: str, kind: Kind) -> str:
    match kind:
        case "whole":
            return fraction
        case "mig":
            return tr("{fraction} slices", fraction=fraction)
        case "shared":
            return tr("{fraction} shares", fraction=fraction)


def _main_pools(node: Node) -> list[Pool]:
    """Its whole cards, or if it has none, its pools of one other kind: kinds are never added up."""
    pools = [pool for pool in node.pools if pool.total] or list(node.pools)
    kind = "whole" if any(pool.kind == "whole" and pool.total for pool in pools) else pools[0].kind
    return [pool for pool in pools if pool.kind == kind]


def _mig(node: Node) -> str:
    if slices := [f"{pool.total}×{pool.profile}" for pool in node.pools if pool.profile and pool.total]:
        return " ".join(slices)
    is_capable = node.mig_capable or any(pool.profile for pool in node.pools)
    return tr_as("MIG", "possible") if is_capable else tr_as("MIG", "no")


def _warnings(cluster: ClusterView, node: Node) -> Iterator[str]:
    status = cluster.fleet.status_of(node)
    if status.state != "ready":
        yield state_name(status.state).upper()
    if status.faults and status.state != "faulty":
        yield state_name("faulty").upper()
    if status.stranded:
        yield tr_n("{n} UNUSABLE", "{n} UNUSABLE", status.stranded)
    if node.name in cluster.shaky:
        # Translators: of a node that is likely to fail again.
        yield tr("shaky").upper()


def _shapes(nodes: Iterable[Node]) -> list[NodeShape]:
    alike: Counter[tuple[int, int, int, int, tuple[GpuCount, ...]]] = Counter()
    for node in nodes:
        gpu_memory_mib = max(pool.memory_mib or 0 for pool in node.pools)
        memory_gib = round(node.allocatable["memory"] / GIB)
        alike[node.cards, gpu_memory_mib, memory_gib, round(node.allocatable["cpu"] / 1000), node.hardware] += 1
    return [
        NodeShape(number, cards, gpu_memory_mib, memory_gib, cpus, Words(hardware_text, hardware))
        for (cards, gpu_memory_mib, memory_gib, cpus, hardware), number in sorted(alike.items(), reverse=True)
    ]


def _canonical(query: Query, context: Context) -> Query:
    with_partitions = [it.name.lower() for it in context.clusters if it.snapshot.profile.has_partitions]
    goes_without_saying = query.has_word("partitions") and with_partitions == [(query.cluster or "").lower()]
    return plainly(query.but(cluster=None) if goes_without_saying else query, context)


QUESTION = Question(
    verb="nodes",
    answer=answer,
    takes="patterns",
    # Translators: summary and partitions are words to type.
    examples={"nodes": mark("all GPU nodes; add a model, a pattern, summary or partitions")},
    more_examples={
        "nodes h100": mark("those of one model"),
        "nodes summary": mark("how many there are of each kind"),
        "nodes partitions": mark("Slurm's partitions, and their limits"),
    },
    canonical=_canonical,
    reads=("counts", "telemetry", "history"),
)
