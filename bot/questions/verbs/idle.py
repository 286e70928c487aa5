"""Held but unused GPUs, and reserved but empty nodes."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from msgspec import Struct

from bot.config import Prices
from bot.languages import figure, mark, tr, tr_as, tr_n
from bot.model import Kind, Node
from bot.model.incidents import Demand
from bot.model.money import Cost
from bot.questions.cluster import ClusterView
from bot.questions.context import Context
from bot.questions.job_rows import CostRow, ailment_lines, holder_text
from bot.questions.narrowing import NARROWING_OPTIONS, Narrowing, narrowing_of
from bot.questions.published import Published, Words, published
from bot.questions.query import Query
from bot.questions.question import Question, Result
from bot.status import Finding, JobStatus, Level, cost_of
from bot.wording.amounts import duration, listing, part_of, percent
from bot.wording.document import Document, Line, Note, Part, Table, Tone
from bot.wording.incidents import demand_text
from bot.wording.money import money, what_has_no_price
from bot.wording.statuses import trouble_text

FindingIn = tuple[ClusterView, Node, Finding]


class FindingRow(Struct, omit_defaults=True):
    cluster: ClusterView
    node: str
    name: str
    team: str | None
    gpus: int
    user: str | None
    seconds: int | None
    gpu_hours: float | None
    cost: CostRow | None = None


class ReservedRow(Struct):
    cluster: ClusterView
    node: str
    gpus: int
    reason: Words


@dataclass(frozen=True)
class Idle(Result):
    findings: dict[Level, list[FindingIn]]  # the worst first
    reserved: Published[list[ReservedRow]]
    ailing: list[tuple[ClusterView, JobStatus]]  # their GPUs do nothing of use either, idle or not
    demand: list[Demand]  # for the idle and the reserved models
    narrowing: Narrowing
    prices: Prices

    @published
    def idle(self) -> list[FindingRow]:
        return [self._row(*found) for found in self.findings["idle"]]

    @published
    def underused(self) -> list[FindingRow]:
        return [self._row(*found) for found in self.findings["underused"]]

    @published
    def unknown(self) -> list[FindingRow]:
        return [self._row(*found) for found in self.findings["unknown"]]

    def _row(self, cluster: ClusterView, node: Node, finding: Finding) -> FindingRow:
        holder = finding.holder
        is_measured = finding.level != "unknown"
        return FindingRow(
            cluster=cluster,
            node=node.name,
            name=holder.name,
            team=holder.team,
            gpus=finding.gpus,
            user=holder.user,
            seconds=round(finding.seconds) if is_measured else None,
            gpu_hours=round(finding.hours_lost, 1) if is_measured else None,
            cost=CostRow.of(self._cost([finding])),
        )

    def _cost(self, findings: Iterable[Finding]) -> Cost | None:
        """What the hours that these lost have cost."""
        return cost_of(self.prices, [(it.pool.label, it.hours_lost) for it in findings if it.level != "unknown"])

    def document(self, context: Context) -> Document:
        def reserved_cells(row: ReservedRow) -> list[str]:
            return [context.with_cluster(row.cluster, row.node), str(row.gpus), str(row.reason)]

        idle, underused = self.findings["idle"], self.findings["underused"]
        too_little_data = [row for row in self.findings["unknown"] if row[0].has_telemetry]
        cost = self._cost(finding for _, _, finding in idle)
        jobs_wait = listing([demand_text(it) for it in self.demand])
        parts: list[Part | None] = [
            Line(tr("Those hours cost {money}.", money=money(cost))) if cost else None,
            Line("⏳ " + tr("Meanwhile {jobs_wait}.", jobs_wait=jobs_wait)) if jobs_wait else None,
            *ailment_lines(context, self.ailing),
            self._table(context, tr("Idle"), idle, brief=(0, 1, 7)),
            self._table(context, tr("Barely used"), underused, brief=(0, 3, 7)),
            Table(self.reserved, reserved_cells, [tr("node"), tr("GPUs"), tr("why")], tr("Reserved but empty")),
            self._table(context, tr("Unknown: too little data"), too_little_data, brief=(0, 1, 7)),
            what_has_no_price([cost]),
        ]
        for cluster in context.clusters:
            if not cluster.has_telemetry and not cluster.reading.telemetry_error:
                unknown = tr(
                    "{cluster} has no telemetry, so the use of its held GPUs is unknown.", cluster=cluster.name
                )
                parts.append(Note(unknown))
        tone, headline = self._headline(context)
        return Document(self.narrowing.headline(headline), parts, tone=tone)

    def _table(self, context: Context, title: str, rows: list[FindingIn], brief: Sequence[int]) -> Table[FindingIn]:
        def cells(cluster: ClusterView, node: Node, finding: Finding) -> list[str]:
            held = finding.holder.gpus
            is_underused = finding.level == "underused"
            return [
                part_of(finding.gpus, held) if finding.gpus < held else str(finding.gpus),
                duration(finding.seconds) if finding.level == "idle" else "",
                percent(finding.mean_utilization) if is_underused else "",
                percent(finding.memory_percent) if is_underused else "",
                "" if finding.level == "unknown" else figure(finding.hours_lost, 0),
                money(self._cost([finding])),
                holder_text(cluster, finding.holder),
            ]

        evidence = [tr_as("column", "for"), tr_as("column", "use"), tr_as("column", "memory")]
        columns = [tr("GPUs"), *evidence, tr("GPU-hours lost"), tr("cost"), tr("held by")]
        return context.node_table(rows, cells, columns, title, brief)

    def _headline(self, context: Context) -> tuple[Tone, str]:
        window = duration(context.config.idle.window)
        if self.findings["idle"]:
            return "idle", self._loss(window)
        if not context.usage_known or not context.has_telemetry:
            return "warning", tr("I can't tell which held GPUs are idle.")
        if self.findings["unknown"]:
            return "plain", tr("No GPU that I can measure has been idle for {duration}.", duration=window)
        return "plain" if self.ailing else "yes", tr("No held GPU has been idle for {duration}.", duration=window)

    def _loss(self, window: str) -> str:
        by_kind: Counter[Kind] = Counter()
        for _, _, finding in self.findings["idle"]:
            by_kind[finding.pool.kind] += finding.gpus
        hours = round(sum(finding.hours_lost for _, _, finding in self.findings["idle"]))
        lost = tr_n("{n} GPU-hour lost", "{n} GPU-hours lost", hours)
        return tr_n(
            "{gpus} has been idle for {duration} or more: {hours_lost}.",
            "{gpus} have been idle for {duration} or more: {hours_lost}.",
            by_kind.total(),
            gpus=listing([_held(number, kind) for kind, number in by_kind.items()]),
            duration=window,
            hours_lost=lost,
        )


def answer(query: Query, context: Context) -> Idle:
    narrowing = narrowing_of(query, context, query.words)
    findings: dict[Level, list[FindingIn]] = {"idle": [], "underused": [], "unknown": []}
    reserved, ailing = [], []
    for cluster in context.clusters:
        for finding in cluster.fleet.findings:
            if narrowing.takes_holder(finding.node, finding.holder):
                findings[finding.level].append((cluster, finding.node, finding))
        reserved += [(cluster, node) for node in cluster.fleet.reserved_but_empty if narrowing.takes_empty(node)]
        holders = [it for node in cluster.snapshot.nodes for it in node.holders if narrowing.takes_holder(node, it)]
        ailing += [(cluster, status) for status in cluster.work.ailing(holders)]
    for found in findings.values():
        found.sort(key=lambda row: -row[2].hours_lost)

    unused = [(cluster, finding.pool) for cluster, _, finding in findings["idle"]]
    unused += [(cluster, node.pools[0]) for cluster, node in reserved]
    demand = [cluster.work.demand[pool.label] for cluster, pool in unused if pool.label in cluster.work.demand]
    rows = [ReservedRow(cluster, node.name, node.cards, Words(trouble_text, node.reason)) for cluster, node in reserved]
    return Idle(findings, rows, ailing, list(dict.fromkeys(demand)), narrowing, context.config.prices)


def _held(number: int, kind: Kind) -> str:
    match kind:
        case "whole":
            return tr_n("{n} held GPU", "{n} held GPUs", number)
        case "mig":
            return tr_n("{n} held slice", "{n} held slices", number)
        case "shared":
            return tr_n("{n} held share", "{n} held shares", number)


QUESTION = Question(
    verb="idle",
    answer=answer,
    options=NARROWING_OPTIONS,
    takes="words",
    most_words=2,
    examples={"idle": mark("held but unused")},
    reads=("counts", "telemetry"),
    needs="telemetry",
)
