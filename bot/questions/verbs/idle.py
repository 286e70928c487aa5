"""Held but unused GPUs, and reserved but empty nodes."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, NotRequired, TypedDict

from bot.languages import figure, mark, tr, tr_as, tr_n
from bot.model import Kind
from bot.model.incidents import Demand
from bot.model.money import Cost
from bot.questions.cluster import ClusterView, NodeIn
from bot.questions.context import Context
from bot.questions.job_rows import CostRow, cost_row
from bot.questions.narrowing import NARROWING_OPTIONS, Narrowing, narrowing_of
from bot.questions.query import Query
from bot.questions.question import Question, Result
from bot.status.activity import mean_of
from bot.status.costs import cost_of
from bot.status.idleness import Finding, Level, reserved_but_empty
from bot.wording.amounts import duration, listing, part_of, percent
from bot.wording.document import Document, Line, Note, Part, Table, Tone
from bot.wording.incidents import demand_text
from bot.wording.jobs import holder_name
from bot.wording.money import money, what_has_no_price
from bot.wording.statuses import trouble_text


class FindingRow(TypedDict):
    cluster: str
    node: str
    name: str
    team: str | None
    gpus: int
    user: str | None
    seconds: int | None
    gpu_hours: float | None
    cost: NotRequired[CostRow | None]


class ReservedRow(TypedDict):
    cluster: str
    node: str
    gpus: int
    reason: str


class IdleJson(TypedDict):
    idle: list[FindingRow]
    underused: list[FindingRow]
    unknown: list[FindingRow]
    reserved: list[ReservedRow]


class FindingIn(NamedTuple):
    cluster: ClusterView
    finding: Finding
    cost: Cost | None  # of the hours lost


@dataclass(frozen=True)
class Idle(Result):
    idle: list[FindingIn]
    underused: list[FindingIn]
    unknown: list[FindingIn]
    reserved: list[NodeIn]
    demand: list[Demand]  # for the idle and the reserved models
    narrowing: Narrowing
    cost: Cost | None  # of the idle hours

    def json(self) -> IdleJson:
        return {
            "idle": [_finding_row(*row) for row in self.idle],
            "underused": [_finding_row(*row) for row in self.underused],
            "unknown": [_finding_row(*row) for row in self.unknown],
            "reserved": [
                {"cluster": cluster.name, "node": node.name, "gpus": node.cards, "reason": trouble_text(node.reason)}
                for cluster, node in self.reserved
            ],
        }

    def document(self, context: Context) -> Document:
        def reserved_cells(row: NodeIn) -> list[str]:
            cluster, node = row
            return [context.with_cluster(cluster, node.name), str(node.cards), trouble_text(node.reason)]

        too_little_data = [row for row in self.unknown if row.cluster.has_telemetry]
        parts: list[Part | None] = [
            Line(tr("Those hours cost {money}.", money=money(self.cost))) if self.cost else None,
            self._meanwhile(),
            _table(context, tr("Idle"), self.idle, tr_as("column", "for"), lambda finding: duration(finding.seconds)),
            _table(context, tr("Underused"), self.underused, tr("use/mem"), _use_over_the_window),
            Table(self.reserved, reserved_cells, [tr("node"), tr("GPUs"), ""], tr("Reserved but empty")),
            _table(context, tr("Unknown: too little data"), too_little_data, "", lambda finding: ""),
            what_has_no_price([self.cost]),
        ]
        for cluster in context.clusters:
            if not cluster.has_telemetry and not cluster.reading.telemetry_error:
                unknown = tr(
                    "{cluster} has no telemetry, so the use of its held GPUs is unknown.", cluster=cluster.name
                )
                parts.append(Note(unknown))
        tone, headline = self._headline(context)
        return Document(self.narrowing.headline(headline), parts, tone=tone)

    def _meanwhile(self) -> Line | None:
        if not self.demand:
            return None
        jobs_wait = listing([demand_text(it) for it in self.demand])
        return Line("⏳ " + tr("Meanwhile {jobs_wait}.", jobs_wait=jobs_wait))

    def _headline(self, context: Context) -> tuple[Tone, str]:
        window = duration(context.config.idle.window)
        if self.idle:
            return "idle", self._loss(window)
        if not context.usage_known or not context.has_telemetry:
            return "warning", tr("I can't tell which held GPUs are idle.")
        if self.unknown:
            return "plain", tr("No GPU that I can measure has been idle for {duration}.", duration=window)
        return "yes", tr("No held GPU has been idle for {duration}.", duration=window)

    def _loss(self, window: str) -> str:
        by_kind: Counter[Kind] = Counter()
        for _, finding, _ in self.idle:
            by_kind[finding.pool.kind] += finding.gpus
        hours = round(sum(finding.hours_lost for _, finding, _ in self.idle))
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
    prices = context.config.prices
    by_level: dict[Level, list[FindingIn]] = {"idle": [], "underused": [], "unknown": []}
    for cluster in context.clusters:
        for finding in cluster.fleet.findings:
            if narrowing.takes_holder(finding.node, finding.holder):
                cost = (
                    None if finding.level == "unknown" else cost_of(prices, [(finding.pool.label, finding.hours_lost)])
                )
                by_level[finding.level].append(FindingIn(cluster, finding, cost))
    idle = sorted(by_level["idle"], key=_worst_first)
    reserved = [NodeIn(cluster, node) for cluster in context.clusters for node in reserved_but_empty(cluster.snapshot)]
    reserved = [found for found in reserved if narrowing.takes_empty(found.node)]

    unused = [(cluster, finding.pool) for cluster, finding, _ in idle]
    unused += [(cluster, node.pools[0]) for cluster, node in reserved]
    demand = [cluster.work.demand[pool.label] for cluster, pool in unused if pool.label in cluster.work.demand]
    underused = sorted(by_level["underused"], key=_worst_first)
    cost = cost_of(prices, [(row.finding.pool.label, row.finding.hours_lost) for row in idle])
    return Idle(idle, underused, by_level["unknown"], reserved, list(dict.fromkeys(demand)), narrowing, cost)


def _held(number: int, kind: Kind) -> str:
    match kind:
        case "whole":
            return tr_n("{n} held GPU", "{n} held GPUs", number)
        case "mig":
            return tr_n("{n} held slice", "{n} held slices", number)
        case "shared":
            return tr_n("{n} held share", "{n} held shares", number)


def _worst_first(row: FindingIn) -> float:
    return -row.finding.hours_lost


def _finding_row(cluster: ClusterView, finding: Finding, cost: Cost | None) -> FindingRow:
    holder = finding.holder
    is_measured = finding.level != "unknown"
    row: FindingRow = {
        "cluster": cluster.name,
        "node": holder.node,
        "name": holder.name,
        "team": holder.team,
        "gpus": finding.gpus,
        "user": holder.user,
        "seconds": round(finding.seconds) if is_measured else None,
        "gpu_hours": round(finding.hours_lost, 1) if is_measured else None,
    }
    if cost:
        row["cost"] = cost_row(cost)
    return row


def _table(
    context: Context, title: str, rows: list[FindingIn], evidence_column: str, evidence: Callable[[Finding], str]
) -> Table[FindingIn]:
    def cells(row: FindingIn) -> list[str]:
        cluster, finding, cost = row
        held = finding.holder.gpus
        share = part_of(finding.gpus, held) if finding.gpus < held else str(finding.gpus)
        lost = "" if finding.level == "unknown" else figure(finding.hours_lost, 0)
        node = context.with_cluster(cluster, finding.node.name)
        return [node, share, evidence(finding), lost, money(cost), holder_name(finding.holder)]

    columns = [tr("node"), tr("GPUs"), evidence_column, tr("GPU-h"), tr("cost"), tr("holder")]
    return Table(rows, cells, columns, title, lambda row: context.details_button(row.cluster, row.finding.node))


def _use_over_the_window(finding: Finding) -> str:
    memory = mean_of(device.memory_percent for device in finding.devices)
    return f"{percent(finding.mean_utilization)}/{percent(memory)}"


QUESTION = Question(
    verb="idle",
    answer=answer,
    options=NARROWING_OPTIONS,
    most_words=2,
    section="holders",
    examples={"idle": mark("held but unused")},
    telemetry="needed",
)
