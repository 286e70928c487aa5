"""Where the GPU-hours went. It names teams, never people."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple, NotRequired, Self, TypedDict

from bot import languages
from bot.config import Prices
from bot.errors import InputError, did_you_mean
from bot.forecast.scores import Score, score_of_recorded
from bot.languages import figure, mark, tr, tr_as
from bot.model.money import Cost
from bot.model.text import clip
from bot.model.units import HOUR, typed_duration
from bot.questions.context import Context
from bot.questions.job_rows import CostRow, cost_row
from bot.questions.narrowing import Narrowing
from bot.questions.parsing.canonical import plainly
from bot.questions.parsing.periods import period_in
from bot.questions.query import Query
from bot.questions.question import Question, Result
from bot.questions.rows import Time, iso
from bot.questions.verbs.health import failures_text
from bot.status.accounting import CATEGORIES, STRETCH_HOURS, Hours, Report, Stretch, report_of
from bot.status.costs import cost_of
from bot.status.failures import Failures, failures_in
from bot.status.outages import recorded
from bot.wording.amounts import duration, listing, percent, percentages
from bot.wording.document import Chart, Document, Line, Note, Part, Table
from bot.wording.forecasts import score_text
from bot.wording.money import money, what_has_no_price

_TEAM_CATEGORIES = ("used", "idle")
_SHARES = {
    "used": mark("{percent} used"),
    "idle": mark("{percent} held idle"),
    "free": mark("{percent} free"),
    "stranded": mark("{percent} stranded"),
    "reserved": mark("{percent} reserved"),
    "out": mark("{percent} out"),
}
_NEARLY_ALL = 0.995
_MOST_SCORED = 50_000
_ENOUGH_TO_COMPARE = 0.25  # of the period before, observed
# Spreadsheets find columns by their places, so a new one goes last.
_CSV_HEADER = (
    "start",
    "end",
    "by",
    "name",
    "used",
    "idle",
    "free",
    "stranded",
    "out",
    "held_cost",
    "idle_cost",
    "currency",
    "observed",
    "reserved",
)


class HeldRow(TypedDict):
    """GPU-hours, and with prices their cost."""

    used: float
    idle: float
    held_cost: NotRequired[CostRow | None]
    idle_cost: NotRequired[CostRow | None]


class UnheldRow(TypedDict):
    free: float
    stranded: float
    reserved: float
    out: float


class ModelHoursRow(HeldRow, UnheldRow):
    model: str


class TeamHoursRow(HeldRow):
    team: str


class BeforeRow(UnheldRow):
    observed: float
    used: float
    idle: float


class ScoreRow(TypedDict):
    jobs: int
    log_error: float
    median_error: float
    by_held: float


class NoHistoryJson(TypedDict):
    models: list[ModelHoursRow]
    teams: list[TeamHoursRow]


class ReportJson(NoHistoryJson):
    start: Time
    end: Time
    observed: float
    forecasts: ScoreRow | None
    before: BeforeRow | None


class Row(NamedTuple):
    name: str
    hours: Hours
    held_cost: Cost | None
    idle_cost: Cost | None

    @classmethod
    def of(cls, name: str, hours: Hours, by_model: Mapping[str, Hours], prices: Prices) -> Self:
        held = cost_of(prices, [(model, it["used"] + it["idle"]) for model, it in by_model.items()])
        return cls(name, hours, held, cost_of(prices, [(model, it["idle"]) for model, it in by_model.items()]))

    @property
    def held_json(self) -> HeldRow:
        row: HeldRow = {"used": self.hours["used"], "idle": self.hours["idle"]}
        if self.held_cost:
            row |= {"held_cost": cost_row(self.held_cost), "idle_cost": cost_row(self.idle_cost)}
        return row


@dataclass(frozen=True)
class GpuHours(Result):
    report: Report
    before: Report | None  # of the period before
    team: str | None
    prices: Prices
    failures: list[Failures]
    forecasts: Score | None

    @property
    def models(self) -> list[Row]:
        return [Row.of(model, hours, {model: hours}, self.prices) for model, hours in self.report.by_model.items()]

    @property
    def teams(self) -> list[Row]:
        by_model = self.report.by_team_and_model
        return [Row.of(team, hours, by_model[team], self.prices) for team, hours in self.report.by_team.items()]

    def json(self) -> ReportJson:
        report, before = self.report, self.before
        return {
            "start": iso(report.start),
            "end": iso(report.end),
            "observed": round(report.observed, 4),
            "models": [{"model": it.name, **it.held_json, **_unheld_row(it.hours)} for it in self.models],
            "teams": [{"team": it.name, **it.held_json} for it in self.teams],
            "forecasts": _score_row(self.forecasts) if self.forecasts else None,
            "before": _before_row(before) if before else None,
        }

    def spreadsheet(self) -> Sequence[Sequence[str | float | None]]:
        """A cost that would leave out a model is left empty, so that nobody adds it up as whole."""
        rows: list[Sequence[str | float | None]] = [_CSV_HEADER]
        for by, group in (("model", self.models), ("team", self.teams)):
            for row in group:
                cells = self._cells(by, row)
                rows.append([cells.get(column) for column in _CSV_HEADER])
        return rows

    def _cells(self, by: str, row: Row) -> dict[str, str | float | None]:
        report = self.report
        cells: dict[str, str | float | None] = {"by": by, "name": row.name}
        cells |= {"start": iso(report.start), "end": iso(report.end), "observed": round(report.observed, 4)}
        for category in _TEAM_CATEGORIES if by == "team" or self.team else CATEGORIES:
            cells[category] = round(row.hours[category], 2)
        for column, cost in (("held_cost", row.held_cost), ("idle_cost", row.idle_cost)):
            if cost and not cost.unpriced:
                cells[column] = round(cost.amount, 2)
        if row.held_cost:
            cells["currency"] = self.prices.currency
        return cells

    def document(self, context: Context) -> Document:
        report = self.report
        total = Row.of(tr_as("row", "all"), report.total, report.by_model, self.prices)
        parts: list[Part | None] = [self._comparison(), _what_it_cost(total)]
        if self.team:
            parts.append(_table([*self.models, total], tr("GPU-hours"), _TEAM_CATEGORIES))
        else:
            parts.append(_table([*self.models, total], tr("GPU-hours"), report.categories))
            parts.append(_table(self.teams, tr("team"), _TEAM_CATEGORIES, tr("By team")))
        if freest := [_stretch(it) for it in report.freest_stretches()[:3] if it.mean_free >= 0.5]:
            zone = time.strftime("%Z")
            parts.append(
                Line(tr("Most is usually free on {times}, {time_zone}.", times=listing(freest), time_zone=zone))
            )
        if self.failures:
            parts.append(Line(tr("Failed most: {nodes}.", nodes=failures_text(self.failures))))
        if self.forecasts:
            parts.append(Line(score_text(self.forecasts)))
        parts += [what_has_no_price([total.held_cost]), Note(self._small_print())]
        headline = Narrowing(team=self.team).headline(self._headline())
        return Document(headline, parts, chart=Chart(tr("What the GPUs were doing"), headline, self._chart))

    def _comparison(self) -> Line | None:
        """In GPUs rather than hours, which would fall with every gap in the record."""
        if self.before is None:
            return None
        return Line(
            tr(
                "Mean GPUs: {used} in use and {idle} idle. In the period before: {used_before} and {idle_before}.",
                used=_hours(self.report.mean_gpus("used")),
                used_before=_hours(self.before.mean_gpus("used")),
                idle=_hours(self.report.mean_gpus("idle")),
                idle_before=_hours(self.before.mean_gpus("idle")),
            )
        )

    def _headline(self) -> str:
        report = self.report
        hours = [report.total[category] for category in CATEGORIES]
        by_category = zip(CATEGORIES, percentages(hours), strict=True)
        shares = [tr(_SHARES[category], percent=percent(share)) for category, share in by_category if share]
        total, split = _hours(sum(hours)), listing(shares, len(CATEGORIES))
        seconds = report.end - report.start
        period, observed = duration(seconds), duration(report.observed * seconds)
        if report.observed < _NEARLY_ALL and observed != period:
            return tr(
                "Of {number} GPU-hours in the {duration} that I observed of the last {period}: {percentages}.",
                number=total,
                duration=observed,
                period=period,
                percentages=split,
            )
        return tr(
            "Of {number} GPU-hours in the last {period}: {percentages}.", number=total, period=period, percentages=split
        )

    def _small_print(self) -> str:
        what_counts = tr("Whole cards only. Held GPUs count as used unless telemetry showed them idle.")
        if self.report.observed >= _NEARLY_ALL:
            return what_counts
        gap = tr("I observed {percent} of this time; the rest is a gap.", percent=percent(100 * self.report.observed))
        return f"{gap} {what_counts}"

    def _chart(self) -> bytes:
        from bot.wording import chart  # matplotlib takes a second to load

        return chart.draw(self.report)


@dataclass(frozen=True)
class NoHistory(Result):
    period: float

    def json(self) -> NoHistoryJson:
        return {"models": [], "teams": []}

    def spreadsheet(self) -> Sequence[Sequence[str | float | None]]:
        return [_CSV_HEADER]

    def document(self, context: Context) -> Document:
        period = duration(self.period)
        return Document(
            tr("I have no history for the last {period}. It is recorded while `gpus serve` runs.", period=period)
        )


def _unheld_row(hours: Hours) -> UnheldRow:
    return {"free": hours["free"], "stranded": hours["stranded"], "reserved": hours["reserved"], "out": hours["out"]}


def _before_row(before: Report) -> BeforeRow:
    hours = before.total
    return {"observed": round(before.observed, 4), "used": hours["used"], "idle": hours["idle"], **_unheld_row(hours)}


def _score_row(score: Score) -> ScoreRow:
    jobs, log_error, median_error, by_held = score
    return {"jobs": jobs, "log_error": log_error, "median_error": median_error, "by_held": by_held}


def answer(query: Query, context: Context) -> GpuHours | NoHistory:
    period, team = _period(query), _team(query, context)
    gpu_time, clusters = context.records.gpu_time, context.asked_clusters
    report = report_of(gpu_time, clusters, context.now, period, team)
    if not sum(report.total.values()):
        return NoHistory(period)
    earlier = report_of(gpu_time, clusters, report.start, period, team)
    before = earlier if earlier.observed >= _ENOUGH_TO_COMPARE else None
    if team:
        return GpuHours(report, before, team, context.config.prices, [], None)
    runs = [run for name in clusters for run in context.records.job_runs(name, report.start, _MOST_SCORED)]
    forecasts = score_of_recorded([run for run in runs if (run.started or context.now) >= report.start], context.now)
    failures = failures_in(list(recorded(context.incidents)), report.start, report.end)
    return GpuHours(report, before, None, context.config.prices, failures, forecasts)


def _team(query: Query, context: Context) -> str | None:
    typed = query.option("ns")
    if typed is None:
        return None
    rows = context.records.gpu_time(
        "team", context.asked_clusters, context.now - _period(query) - HOUR, context.now, None
    )
    teams = {str(row.group).lower(): str(row.group) for row in rows if row.group}
    if teams and typed.lower() not in teams:
        unknown = tr("I have no GPU-hours of {name} in that time.", name=clip(typed, 80))
        raise InputError(unknown + did_you_mean(typed, teams.values()))
    return teams.get(typed.lower(), typed)


def _what_it_cost(total: Row) -> Line | None:
    if total.held_cost is None:
        return None
    held, idle = money(total.held_cost), money(total.idle_cost)
    return Line(tr("The held GPUs cost {money}, of which {idle_money} went on idle ones.", money=held, idle_money=idle))


def _period(query: Query) -> float:
    return period_in(query.words, "7d")


def _hours(hours: float) -> str:
    return figure(hours, 0 if hours >= 10 or not hours else 1)


def _table(rows: list[Row], first_column: str, categories: tuple[str, ...], title: str = "") -> Table[Row]:
    has_costs = categories == _TEAM_CATEGORIES and any(row.held_cost for row in rows)

    def cells(row: Row) -> list[str]:
        cost = [money(row.held_cost)] if has_costs else []
        return [row.name, *(_hours(row.hours[category]) for category in categories), *cost]

    heads = {
        "used": tr_as("column", "used"),
        "idle": tr_as("column", "idle"),
        "free": tr_as("column", "free"),
        "stranded": tr_as("column", "stranded"),
        "reserved": tr_as("column", "reserved"),
        "out": tr_as("column", "out"),
    }
    cost_column = [tr("cost")] if has_costs else []
    return Table(rows, cells, [first_column, *(heads[category] for category in categories), *cost_column], title)


def _stretch(stretch: Stretch) -> str:
    hours = f"{stretch.first_hour:02}:00–{stretch.first_hour + STRETCH_HOURS:02}:00"
    such_a_day = datetime.fromisocalendar(2024, 1, stretch.weekday + 1)  # any week will do
    weekday = languages.current().weekday(such_a_day)
    return tr("{weekday} {hours} ({number} free)", weekday=weekday, hours=hours, number=figure(stretch.mean_free, 0))


QUESTION = Question(
    verb="report",
    answer=answer,
    options=("ns",),
    most_words=None,
    canonical=lambda query, context: plainly(query.but(words=(typed_duration(_period(query)),)), context),
    section="waits",
    examples={"report 7d": mark("where the GPU-hours went; add ns=")},
    topics=(),
    history="needed",
    has_chart=True,
    has_spreadsheet=True,
)
