"""What is free, what fits, who waits and what is out."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from bot.questions.cluster import ClusterView
from bot.questions.context import Context
from bot.questions.query import Query
from bot.questions.question import Json, Question, Result
from bot.questions.rows import fits_now
from bot.scheduling.tally import Sizes, Tally, best_of
from bot.wording.amounts import agree, bar, count, listing
from bot.wording.document import Document, Line, Note, Part, Table
from bot.wording.incidents import maintenance_line
from bot.wording.jobs import queue_text, sizes_text

_MOST_NODES_NAMED = 4


@dataclass(frozen=True)
class Overview(Result):
    clusters: Sequence[ClusterView]
    free: int  # whole GPUs, of `total`, on the clusters whose usage we can see
    total: int
    sizes: Sizes

    def json(self) -> Json:
        models = [_model_row(cluster, row) for cluster in self.clusters for row in cluster.tally]
        return {"models": models, "fits_now": fits_now(self.sizes)}

    def document(self, context: Context) -> Document:
        parts = [part for cluster in self.clusters for part in _cluster_parts(context, cluster)]
        if any(not all(sizes.values()) for it in self.clusters for sizes in it.sizes_by_model.values()):
            parts.append(Note("? means that it may fit; free says what I can't check."))
        buttons = [context.button(verb.capitalize(), verb) for verb in ("free", "busy", "queue", "health", "idle")]
        return Document(self._headline(context), parts, buttons)

    def _headline(self, context: Context) -> str:
        if not any(cluster.tally for cluster in self.clusters):
            return "There are no GPU nodes here."
        if not context.usage_known:
            return "I can see the GPUs, but not which of them are free."
        if not self.total:
            return "There are no whole GPUs here, only slices and shares."
        sentences = [f"{self.free:,} of {count(self.total, 'GPU')} {agree(self.free, 'is', 'are')} free."]
        if sure := sizes_text(self.sizes, sure=True):
            sentences.append(f"A job of {sure} fits now.")
        if unsure := sizes_text(self.sizes, sure=False):
            sentences.append(f"A job of {unsure} may fit.")
        if self.free and not self.sizes:
            sentences.append("No job can start on them.")
        return " ".join(sentences)


def answer(query: Query, context: Context) -> Overview:
    known = [cluster for cluster in context.clusters if not cluster.snapshot.usage_unknown]
    whole = [row for cluster in known for row in cluster.tally if row.kind == "whole"]
    return Overview(
        clusters=context.clusters,
        free=sum(row.free for row in whole),
        total=sum(row.total for row in whole),
        sizes=best_of([cluster.sizes for cluster in known]),
    )


def _model_row(cluster: ClusterView, row: Tally) -> Json:
    return {
        "cluster": cluster.name,
        "model": row.label,
        "kind": row.kind,
        "total": row.total,
        "held": row.held,
        "free": row.free,
        "unavailable": row.unavailable,
        "stranded": row.stranded,
    }


def _cluster_parts(context: Context, cluster: ClusterView) -> Iterator[Part]:
    def cells(row: Tally) -> list[str]:
        if cluster.snapshot.usage_unknown:
            return [row.label, "", f"? of {row.total:,}", "?"]
        sizes = cluster.sizes_by_model.get(row.label, {})
        fitting = " ".join(str(size) if is_sure else f"{size}?" for size, is_sure in sizes.items())
        return [row.label, bar(row.free, row.total), f"{row.free:,} of {row.total:,}", fitting or "-"]

    title = cluster.name if len(context.asked_clusters) > 1 else ""
    yield Table(cluster.tally, cells, ["model", "", "free", "fits now"], title)
    if divided := _cards_not_whole(cluster):
        yield Note(f"{count(divided, 'more card')} {agree(divided, 'is', 'are')} in slices or shares, counted apart.")
    if cluster.queue_summary:
        yield Line(f"⏳ {queue_text(cluster.queue_summary)}.")
    if out := _what_is_out(cluster):
        yield Line(f"⚠️ Out: {listing(out, 6)}.")
    if reserved := [node.name for node in cluster.troubled_nodes if node.is_only_reserved]:
        yield Line(f"🔒 Reserved: {listing(reserved, _MOST_NODES_NAMED)}.")
    for window in cluster.maintenance[:2]:
        yield maintenance_line(window, context.now)


def _cards_not_whole(cluster: ClusterView) -> int:
    """They explain why `nodes` counts more cards than there are GPUs here."""
    whole = sum(row.total for row in cluster.tally if row.kind == "whole")
    return max(0, sum(node.cards for node in cluster.snapshot.nodes) - whole) if whole else 0


def _what_is_out(cluster: ClusterView) -> list[str]:
    troubled = [node for node in cluster.troubled_nodes if not node.is_only_reserved]
    if len(troubled) > _MOST_NODES_NAMED:
        states = Counter("faulty" if node.is_open else node.state for node in troubled)
        out = [f"{count(number, 'node')} {state}" for state, number in states.items()]
    else:
        out = [f"{node.name} has a GPU fault" if node.is_open else f"{node.name} is {node.state}" for node in troubled]
    if stranded := sum(row.stranded for row in cluster.tally):
        out.append(f"{count(stranded, 'free GPU')} {agree(stranded, 'is', 'are')} stranded")
    return out


QUESTION = Question(
    verb="overview",
    answer=answer,
    synonyms=("status",),
    examples={"": "what is free, at a glance"},
    topics=("counts", "queue"),
)
