"""Where the GPU-hours went. It names teams, never people."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from msgspec import Struct

from bot import languages
from bot.config import Prices
from bot.errors import InputError, did_you_mean
from bot.forecast import Score, score_of_recorded
from bot.languages import figure, mark, tr, tr_as, tr_n
from bot.model.text import clip
from bot.model.units import HOUR, typed_duration
from bot.questions.context import Context
from bot.questions.job_rows import CostRow
from bot.questions.narrowing import Narrowing
from bot.questions.parsing.canonical import plainly
from bot.questions.parsing.periods import period_in
from bot.questions.published import Published, Timestamp, published
from bot.questions.query import Query
from bot.questions.question import Question, Result
from bot.status import Failures, cost_of, failures_in
from bot.status.accounting import CATEGORIES, STRETCH_HOURS, Hours, Report, Stretch, report_of
from bot.status.outages import recorded
from bot.wording.amounts import duration, listing, percent, percentages
from bot.wording.document import Chart, Document, Line, Moment, Note, Part, Table, tr_spans
from bot.wording.fleet_map import cell_for, column_heads
from bot.wording.forecasts import score_text
from bot.wording.money import money, what_has_no_price

_TEAM_CATEGORIES = ("used", "idle")
_SHARES = {
    "used": mark("{percent} used"),
    "idle": mark("{percent} held but idle"),
    "free": mark("{percent} free"),
    "stranded": mark("{percent} unusable"),
    "reserved": mark("{percent} reserved"),
    "out": mark("{percent} out of service"),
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


class HeldRow(Struct, kw_only=True, omit_defaults=True):
    """GPU-hours, and with prices their cost."""

    used: float
    idle: float
    held_cost: CostRow | None = None
    idle_cost: CostRow | None = None


class ModelHoursRow(HeldRow):
    model: str
    free: float
    stranded: float
    reserved: float
    out: float


class TeamHoursRow(HeldRow):
    team: str


Row = ModelHoursRow | TeamHoursRow


class BeforeRow(Struct):
    observed: float
    used: float
    idle: float
    free: float
    stranded: float
    reserved: float
    out: float


class ScoreRow(Struct):
    jobs: int
    log_error: float
    median_error: float
    by_held: float


@dataclass(frozen=True)
class GpuHours(Result):
    report: Report
    period: float  # as asked; the report itself begins on the hour
    earlier: Report | None  # of the period before
    team: str | None
    prices: Prices
    failures: list[Failures]
    score: Score | None

    @published
    def start(self) -> Timestamp:
        return Timestamp(self.report.start)

    @published
    def end(self) -> Timestamp:
        return Timestamp(self.report.end)

    @published
    def observed(self) -> float:
        return round(self.report.observed, 4)

    @published
    def models(self) -> list[ModelHoursRow]:
        return [self._model_row(model, hours, {model: hours}) for model, hours in self.report.by_model.items()]

    @published
    def teams(self) -> list[TeamHoursRow]:
        rows = []
        for team, hours in self.report.by_team.items():
            costs = self._costs(self.report.by_team_and_model[team])
            rows.append(TeamHoursRow(team, used=hours["used"], idle=hours["idle"], **costs))
        return rows

    @published
    def forecasts(self) -> ScoreRow | None:
        score = self.score
        return ScoreRow(score.jobs, score.log_error, score.median_error, score.by_held) if score else None

    @published
    def before(self) -> BeforeRow | None:
        return BeforeRow(round(self.earlier.observed, 4), **self.earlier.total) if self.earlier else None

    def _model_row(self, name: str, hours: Hours, by_model: Mapping[str, Hours]) -> ModelHoursRow:
        fields: dict[str, Any] = {**hours, **self._costs(by_model)}
        return ModelHoursRow(name, **fields)

    def _costs(self, by_model: Mapping[str, Hours]) -> dict[str, CostRow | None]:
        held = cost_of(self.prices, [(model, it["used"] + it["idle"]) for model, it in by_model.items()])
        idle = cost_of(self.prices, [(model, it["idle"]) for model, it in by_model.items()])
        return {"held_cost": CostRow.of(held), "idle_cost": CostRow.of(idle)}

    def spreadsheet(self) -> Sequence[Sequence[str | float | None]]:
        rows = [*map(self._cells, self.models), *map(self._cells, self.teams)]
        return [_CSV_HEADER, *([cells.get(column) for column in _CSV_HEADER] for cells in rows)]

    def _cells(self, row: Row) -> dict[str, str | float | None]:
        """A cost that would leave out a model is left empty, so that nobody adds it up as whole."""
        by = "team" if isinstance(row, TeamHoursRow) else "model"
        cells: dict[str, str | float | None] = {"by": by, "name": _name(row)}
        cells |= {"start": self.start.json(), "end": self.end.json(), "observed": self.observed}
        for category in _TEAM_CATEGORIES if by == "team" or self.team else CATEGORIES:
            cells[category] = round(getattr(row, category), 2)
        for column, cost in (("held_cost", row.held_cost), ("idle_cost", row.idle_cost)):
            if cost and not cost.unpriced:
                cells[column] = cost.amount
        if row.held_cost:
            cells["currency"] = self.prices.currency
        return cells

    def document(self, context: Context) -> Document:
        report = self.report
        total = self._model_row(tr_as("row", "all"), report.total, report.by_model)
        parts: list[Part | None] = [self._comparison(), _what_it_cost(total)]
        if self.team:
            parts.append(_table([*self.models, total], tr("GPU-hours"), _TEAM_CATEGORIES))
        else:
            parts.append(_table([*self.models, total], tr("GPU-hours"), report.categories).with_brief(0, 1, 2, 3))
            parts.append(_table(self.teams, tr("team"), _TEAM_CATEGORIES, tr("By team")))
        if freest := [_stretch(it) for it in report.freest_stretches()[:3] if it.mean_free >= 0.5]:
            zone = time.strftime("%Z")
            parts.append(
                Line(tr("The quietest times are {times}, {time_zone}.", times=listing(freest), time_zone=zone))
            )
        if self.failures:
            parts.append(Line(tr("Failed most: {nodes}.", nodes=_failures_text(self.failures))))
        if self.score:
            parts.append(Line(score_text(self.score)))
        parts += [what_has_no_price([total.held_cost]), Note(self._small_print()), self._earlier_start()]
        headline = Narrowing(team=self.team).headline(self._headline())
        return Document(headline, parts, chart=Chart(tr("What the GPUs were doing"), headline, self._chart))

    def _comparison(self) -> Line | None:
        """It compares mean GPUs rather than hours, which would fall with every gap in the record."""
        if self.earlier is None:
            return None
        return Line(
            tr(
                "On average {used} GPUs were in use and {idle} idle. "
                "In the period before: {used_before} and {idle_before}.",
                used=_hours(self.report.mean_gpus("used")),
                used_before=_hours(self.earlier.mean_gpus("used")),
                idle=_hours(self.report.mean_gpus("idle")),
                idle_before=_hours(self.earlier.mean_gpus("idle")),
            )
        )

    def _headline(self) -> str:
        report = self.report
        hours = [report.total[category] for category in CATEGORIES]
        by_category = zip(CATEGORIES, percentages(hours), strict=True)
        shares = [tr(_SHARES[category], percent=percent(share)) for category, share in by_category if share]
        split = listing(shares, len(CATEGORIES))
        period, observed = duration(self.period), report.observed * (report.end - report.start)
        if observed < _NEARLY_ALL * self.period and duration(observed) != period:
            return tr(
                "In the {duration} that I observed of the last {period}, the GPU-hours were {percentages}.",
                duration=duration(observed),
                period=period,
                percentages=split,
            )
        return tr("In the last {period}, the GPU-hours were {percentages}.", period=period, percentages=split)

    def _earlier_start(self) -> Note | None:
        if duration(self.report.end - self.report.start) == duration(self.period):
            return None
        return Note(tr_spans("I count whole hours, so these figures begin at {time}.", time=Moment(self.report.start)))

    def _small_print(self) -> str:
        what_counts = tr("A GPU-hour is one whole GPU for one hour. A held GPU counts as used unless I saw it idle.")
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
    models: Published[Sequence[ModelHoursRow]] = ()
    teams: Published[Sequence[TeamHoursRow]] = ()

    def spreadsheet(self) -> Sequence[Sequence[str | float | None]]:
        return [_CSV_HEADER]

    def document(self, context: Context) -> Document:
        period = duration(self.period)
        return Document(
            tr("I have no history for the last {period}. It is recorded while `gpus serve` runs.", period=period)
        )


def answer(query: Query, context: Context) -> GpuHours | NoHistory:
    period, team = _period(query), _team(query, context)
    gpu_time, clusters = context.records.gpu_time, context.asked_clusters
    report = report_of(gpu_time, clusters, context.now, period, team)
    if not sum(report.total.values()):
        return NoHistory(period)
    earlier = report_of(gpu_time, clusters, report.start, period, team)
    before = earlier if earlier.observed >= _ENOUGH_TO_COMPARE else None
    if team:
        return GpuHours(report, period, before, team, context.config.prices, [], None)
    runs = [run for name in clusters for run in context.records.job_runs(name, report.start, _MOST_SCORED)]
    forecasts = score_of_recorded([run for run in runs if (run.started or context.now) >= report.start], context.now)
    failures = failures_in(list(recorded(context.incidents)), report.start, report.end)
    return GpuHours(report, period, before, None, context.config.prices, failures, forecasts)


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


def _what_it_cost(total: HeldRow) -> Line | None:
    if total.held_cost is None:
        return None
    held, idle = money(total.held_cost), money(total.idle_cost)
    return Line(tr("The held GPUs cost {money}, of which {idle_money} went on idle ones.", money=held, idle_money=idle))


def _period(query: Query) -> float:
    return period_in(query.words, "7d")


def _hours(hours: float) -> str:
    return figure(hours, 0 if hours >= 10 or not hours else 1)


def _name(row: Row) -> str:
    return row.team if isinstance(row, TeamHoursRow) else row.model


def _table(rows: Sequence[Row], first_column: str, categories: tuple[str, ...], title: str = "") -> Table[Row]:
    has_costs = categories == _TEAM_CATEGORIES and any(row.held_cost for row in rows)

    def cells(row: Row) -> list[str]:
        cost = [money(row.held_cost)] if has_costs else []
        return [_name(row), *(_hours(getattr(row, category)) for category in categories), *cost]

    heads = [column_heads()[cell_for(category)] for category in categories]
    cost_column = [tr("cost")] if has_costs else []
    return Table(rows, cells, [first_column, *heads, *cost_column], title)


def _stretch(stretch: Stretch) -> str:
    hours = f"{stretch.first_hour:02}:00–{stretch.first_hour + STRETCH_HOURS:02}:00"
    such_a_day = datetime.fromisocalendar(2024, 1, stretch.weekday + 1)  # any week will do
    weekday = languages.current().weekday(such_a_day)
    return tr("{weekday} {hours} ({number} free)", weekday=weekday, hours=hours, number=figure(stretch.mean_free, 0))


def _failures_text(failures: list[Failures]) -> str:
    return listing([tr_n("{node} ({n} time)", "{node} ({n} times)", it.times, node=it.node) for it in failures], 5)


QUESTION = Question(
    verb="report",
    answer=answer,
    options=("ns",),
    takes="words",
    canonical=lambda query, context: plainly(query.but(words=(typed_duration(_period(query)),)), context),
    examples={"report 7d": mark("where the GPU-hours went; add ns=")},
    flags=("--chart", "-o csv"),
    reads=("history",),
    needs="history",
)
