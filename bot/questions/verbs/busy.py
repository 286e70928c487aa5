"""Who holds GPUs, per node."""

import re
from collections import Counter
from dataclasses import dataclass
from functools import partial
from typing import Literal

from msgspec.structs import replace

from bot.languages import mark, tr, tr_as, tr_n
from bot.model import Kind, Member, Node, State
from bot.model.job_runs import JobRun
from bot.model.jobs import key_of
from bot.model.text import printable
from bot.questions.cluster import ClusterView, NodeIn
from bot.questions.context import Context
from bot.questions.find_jobs import JobIn
from bot.questions.find_nodes import nodes_meant, stands_for_several
from bot.questions.job_rows import HolderRow, JobRow, holder_text
from bot.questions.narrowing import NARROWING_OPTIONS, Narrowing, narrowing_of
from bot.questions.node_rows import faults_among
from bot.questions.parsing.canonical import with_nodes_in_order
from bot.questions.parsing.recent_days import is_of_a_period, span_in
from bot.questions.parsing.typed_names import find_model
from bot.questions.past_jobs import PastJobs, past_jobs
from bot.questions.published import published
from bot.questions.query import Query
from bot.questions.question import Question, Result
from bot.wording.amounts import age, gpus_by_kind, listing, node_count
from bot.wording.document import Document, Part, Table
from bot.wording.jobs import held_amount, held_indices, progress_text, time_left, use_text, whole_name
from bot.wording.statuses import state_name


@dataclass(frozen=True)
class Busy(Result):
    nodes: list[NodeIn]  # each with only the holders that were asked about
    narrowing: Narrowing

    @published
    def holders(self) -> list[HolderRow]:
        return [HolderRow.of(cluster, holder) for cluster, node in self.nodes for holder in node.holders]

    @published
    def jobs(self) -> list[JobRow]:
        keys = dict.fromkeys((cluster, key_of(holder)) for cluster, node in self.nodes for holder in node.holders)
        return [JobRow.of(cluster, cluster.work.jobs[key]) for cluster, key in keys]

    def plain(self) -> list[str]:
        """A fixed format, which existing scripts parse."""
        return [_plain_line(*found) for found in sorted(self.nodes, key=lambda found: found.node.name)]

    def document(self, context: Context) -> Document:
        rows: list[tuple[ClusterView, Node, Member | None]]
        rows = [(cluster, node, holder) for cluster, node in self.nodes for holder in node.holders or [None]]
        columns = [tr("GPUs"), tr_as("column", "for"), tr("use/mem"), tr("held by")]
        table = context.node_table(rows, partial(_cells, context), columns, brief=(0, 1, 4))
        by_team = context.button(tr("By team"), f"top {self.narrowing.words}".strip())
        parts: list[Part] = [*faults_among(self.nodes), table, self._jobs_table(context)]
        return Document(self.narrowing.headline(self._headline(context)), parts, [by_team])

    def _jobs_table(self, context: Context) -> Table[JobIn]:
        def cells(row: JobIn) -> list[str]:
            progress = f"{context.with_cluster(row.cluster, whole_name(row.job))}: {progress_text(row.job)}"
            return [f"{progress} ({tr('stalled')})" if context.has_telemetry and row.status.stall else progress]

        jobs = []
        for cluster in context.clusters:
            holders = (holder for its_cluster, node in self.nodes if its_cluster is cluster for holder in node.holders)
            jobs += [JobIn(cluster, job) for job in cluster.work.jobs.of_several_members(holders)]
        jobs.sort(key=lambda row: (row.job.state != "half-started", -row.job.gpus_held))
        return Table(
            jobs, cells, title=tr("Jobs that run in several parts"), action=lambda row: context.job_button(*row)
        )

    def _headline(self, context: Context) -> str:
        if not context.usage_known:
            return tr("I can't see who holds the GPUs.")
        held: Counter[Kind] = Counter()
        for _, node in self.nodes:
            if self.narrowing:
                for holder in node.holders:
                    held[node.pool(holder.resource).kind] += holder.gpus
            else:
                for pool in node.pools:  # which count hidden jobs too
                    held[pool.kind] += pool.held
        if not held.total():
            return tr("No GPU is held.") if self.narrowing else tr("Nobody holds a GPU.")
        gpus = gpus_by_kind(held)
        nodes = node_count(sum(node.in_use for _, node in self.nodes))
        return tr_n("{gpus} is held, on {nodes}.", "{gpus} are held, on {nodes}.", held.total(), gpus=gpus, nodes=nodes)


def answer(query: Query, context: Context) -> Busy | PastJobs:
    names = _named_nodes(query)
    model_words = names if _is_a_model(names, context) else [name for name in names if _is_a_model([name], context)]
    names = [name for name in names if name not in model_words]
    narrowing = narrowing_of(query, context, model_words)
    with_empty_ones = bool(names) or query.has_word("all") or query.in_detail
    nodes = nodes_meant(context, *names) if names else list(context.nodes)
    if period := _period_words(query):
        return _in_the_past(context, period, names, nodes, narrowing)
    if not narrowing:
        return Busy([found for found in nodes if with_empty_ones or found.node.in_use], narrowing)

    narrowed = []
    for cluster, node in nodes:
        if holders := tuple(holder for holder in node.holders if narrowing.takes_holder(node, holder)):
            narrowed.append(NodeIn(cluster, replace(node, holders=holders)))
        elif with_empty_ones and not node.in_use and narrowing.takes_empty(node):
            narrowed.append(NodeIn(cluster, node))
    return Busy(narrowed, narrowing)


def _in_the_past(
    context: Context, period: list[str], names: list[str], nodes: list[NodeIn], narrowing: Narrowing
) -> PastJobs:
    def is_theirs(run: JobRun) -> bool:
        is_of_the_owner = narrowing.team in (None, run.team) and narrowing.user in (None, run.named_user)
        return is_of_the_owner and narrowing.partition in (None, run.line)

    of_the_model = Narrowing(narrowing.model)
    wanted = {(cluster.name, node.name) for cluster, node in nodes if of_the_model.takes_empty(node)}
    subject = " ".join(filter(None, [listing(names), narrowing.words])) or listing(context.asked_clusters)
    return past_jobs(context, subject, span_in(period, context), is_theirs, wanted if names or of_the_model else None)


def _is_a_model(words: list[str], context: Context) -> bool:
    """Where a node has a model's name, the words mean the node."""
    text = " ".join(words).lower().rstrip("?")
    if not text or stands_for_several(text) or any(text in cluster.names.by_short_name for cluster in context.clusters):
        return False
    return find_model(context.clusters, text) is not None


def _flags_as_words(query: Query) -> Query:
    return query.but(words=tuple("all" if word.lower() in ("-v", "--v", "--all") else word for word in query.words))


def _named_nodes(query: Query) -> list[str]:
    return [word for word in query.words if word.lower() != "all" and not is_of_a_period(word)]


def _period_words(query: Query) -> list[str]:
    return [word for word in query.words if is_of_a_period(word)]


def _cells(context: Context, cluster: ClusterView, node: Node, holder: Member | None) -> list[str]:
    if holder is None:
        return ["-", "", "", _in_place_of_a_holder(cluster, node)]
    use = use_text(cluster.work.use_by(holder)) if context.has_telemetry else ""
    about = [holder_text(cluster, holder), held_indices(holder), time_left(holder, context.now)]
    return [held_amount(node, holder), age(holder.since, context.now), use, ", ".join(filter(None, about))]


def _plain_word_for_empty(cluster: ClusterView, node: Node) -> State | Literal["free", "unavailable", "unknown"]:
    """The fixed format has the scheduler's view, and no word for a faulty node."""
    usage_unknown = cluster.snapshot.usage_unknown
    if not node.is_open and not (usage_unknown and node.state == "draining"):
        return node.state
    if any(pool.free for pool in node.pools):
        return "free"
    return "unavailable" if node.faults and not usage_unknown else "unknown"


def _in_place_of_a_holder(cluster: ClusterView, node: Node) -> str:
    if node.in_use:
        return tr("held by hidden jobs")
    state = cluster.fleet.status_of(node).state
    if state not in ("ready", "sleeping"):
        return state_name(state)
    return tr_as("node", "free") if any(pool.free for pool in node.pools) else tr("unknown")


def _plain_line(cluster: ClusterView, node: Node) -> str:
    if not node.in_use:
        return f"{node.name}: {_plain_word_for_empty(cluster, node).upper()}"
    labels = sorted({re.sub(r"\s", "_", printable(holder.label)) for holder in node.holders})
    total = sum(holder.gpus for holder in node.holders) or sum(pool.held for pool in node.pools)
    return " ".join([f"{node.name}: BUSY {total}", *labels])


QUESTION = Question(
    verb="busy",
    canonical=with_nodes_in_order,
    answer=answer,
    options=NARROWING_OPTIONS,
    takes="patterns",
    read_words=_flags_as_words,
    named_nodes=_named_nodes,
    looks_back=lambda query: bool(_period_words(query)),
    lists_its_names="nodes",
    examples={"busy": mark("who holds the GPUs of each node; add node names, a model or all")},
    more_examples={
        "busy h100 user=otter": mark("what one person holds of one model"),
        "busy wrk-[1-4]": mark("some nodes, by a host list or a pattern"),
        "busy wrk-3 last-night": mark("who was on it; also today, yesterday, 7d, a date or a month"),
    },
    reads=("counts", "telemetry"),
)
