"""Who holds GPUs, per node."""

import re
from collections import Counter
from dataclasses import dataclass

from bot.model import Holder, Kind, Node
from bot.model.text import printable
from bot.questions.cluster import ClusterView, NodeIn
from bot.questions.context import Context
from bot.questions.find_jobs import WholeIn
from bot.questions.find_nodes import nodes_meant
from bot.questions.query import Query
from bot.questions.question import Json, Question, Result
from bot.questions.rows import holder_row, job_row
from bot.scheduling.whole_jobs import key_of
from bot.wording.amounts import age, agree, count, duration, gpus_by_kind
from bot.wording.document import Action, Document, Table
from bot.wording.jobs import held_amount, held_indices, holder_name, progress_text, use_text, whole_name

Row = tuple[ClusterView, Node, Holder | None]


@dataclass(frozen=True)
class Busy(Result):
    nodes: list[NodeIn]

    def json(self) -> Json:
        holders = [(cluster, holder) for cluster, node in self.nodes for holder in node.holders]
        keys = dict.fromkeys((cluster, key_of(holder)) for cluster, holder in holders)
        jobs = [job_row(cluster, cluster.jobs[key]) for cluster, key in keys]
        return {"holders": [holder_row(*row) for row in holders], "jobs": jobs}

    def plain(self) -> list[str]:
        """A fixed format, which existing scripts parse."""
        return [_plain_line(*found) for found in sorted(self.nodes, key=lambda found: found.node.name)]

    def document(self, context: Context) -> Document:
        def cells(row: Row) -> list[str]:
            cluster, node, holder = row
            name = context.node_name(cluster, node.name)
            if holder is None:
                return [name, "-", "", "", _without_holders(cluster, node).lower()]
            use = use_text(cluster.use_by(holder)) if context.has_telemetry else ""
            left = f"{duration(holder.ends - context.now)} left" if holder.ends and not holder.is_broken else ""
            about = ", ".join(filter(None, [holder_name(holder), held_indices(holder), left]))
            return [name, held_amount(node, holder), age(holder.since, context.now), use, about]

        rows: list[Row] = [(cluster, node, holder) for cluster, node in self.nodes for holder in node.holders or [None]]
        columns = ["node", "GPUs", "for", "use/mem", "holder"]
        table = Table(rows, cells, columns, action=lambda row: context.details_button(row[0], row[1]))
        return Document(self._headline(context), [table, self._jobs_table(context)], [context.button("By team", "top")])

    def _jobs_table(self, context: Context) -> Table[WholeIn]:
        def cells(row: WholeIn) -> list[str]:
            return [f"{whole_name(row.job)}: {progress_text(row.job)}"]

        def details(row: WholeIn) -> Action:
            return context.button("Job", f"job {row.job.id or row.job.label}", row.cluster, row.job.label)

        shown = {node.name for _, node in self.nodes}
        jobs = [WholeIn(cluster, job) for cluster in context.clusters for job in cluster.jobs_of_several]
        jobs = [row for row in jobs if not shown.isdisjoint(row.job.nodes)]
        jobs.sort(key=lambda row: (row.job.state != "half-started", -row.job.gpus_held))
        return Table(jobs, cells, title="Jobs of several members", action=details)

    def _headline(self, context: Context) -> str:
        if not context.usage_known:
            return "I can't see who holds the GPUs."
        held: Counter[Kind] = Counter()
        for _, node in self.nodes:
            for pool in node.pools:
                held[pool.kind] += pool.held
        if not held.total():
            return "Nobody holds a GPU."
        nodes_in_use = sum(node.in_use for _, node in self.nodes)
        return f"{gpus_by_kind(held)} {agree(held.total(), 'is', 'are')} held, on {count(nodes_in_use, 'node')}."


def answer(query: Query, context: Context) -> Busy:
    names = _named_nodes(query)
    if not names:
        with_empty_ones = query.has_word("all")
        return Busy([found for found in context.nodes if with_empty_ones or found.node.in_use])
    return Busy(nodes_meant(context, *names))


def _flags_as_words(query: Query) -> Query:
    return query.but(words=tuple("all" if word.lower() in ("-v", "--v", "--all") else word for word in query.words))


def _named_nodes(query: Query) -> list[str]:
    return [word for word in query.words if word.lower() != "all"]


def _without_holders(cluster: ClusterView, node: Node) -> str:
    usage_unknown = cluster.snapshot.usage_unknown
    if node.in_use:
        return "held by hidden jobs"
    if not node.is_open and not (usage_unknown and node.state == "draining"):
        return node.state.upper()
    if any(pool.free for pool in node.pools):
        return "FREE"
    return "UNAVAILABLE" if node.faults and not usage_unknown else "UNKNOWN"


def _plain_line(cluster: ClusterView, node: Node) -> str:
    if not node.in_use:
        return f"{node.name}: {_without_holders(cluster, node)}"
    labels = sorted({re.sub(r"\s", "_", printable(holder.label)) for holder in node.holders})
    total = sum(holder.gpus for holder in node.holders) or sum(pool.held for pool in node.pools)
    return " ".join([f"{node.name}: BUSY {total}", *labels])


QUESTION = Question(
    verb="busy",
    answer=answer,
    most_words=None,
    takes_patterns=True,
    read_words=_flags_as_words,
    named_nodes=_named_nodes,
    section="See who has them",
    examples={"busy": "holders per node; add node names or all"},
    telemetry="optional",
    takes_all=True,
)
