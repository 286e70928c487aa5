"""Where the GPU-hours went. It lists people only when asked to, since a channel may get it every week."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, tzinfo
from functools import partial
from typing import Any

from msgspec import Struct

from bot import languages
from bot.config import Prices
from bot.forecast import Score, score_of_recorded
from bot.languages import figure, mark, tr, tr_as, tr_n
from bot.model.job_runs import JobRun, slimmed
from bot.model.records import RETENTION
from bot.model.units import DAY
from bot.questions.context import Context
from bot.questions.job_rows import CostRow
from bot.questions.parsing.periods import Days
from bot.questions.parsing.report_words import Wanted, canonical, wanted_in
from bot.questions.published import Published, Timestamp, published
from bot.questions.query import Query
from bot.questions.question import Question, Result
from bot.status import Failures, cost_of, failures_in
from bot.status.accounting import CATEGORIES, HELD, STRETCH_HOURS, UNATTRIBUTED, Hours, Report, Stretch, report_of
from bot.status.outages import recorded
from bot.wording import pictures
from bot.wording.amounts import duration, listing, percent, percentages
from bot.wording.document import Chart, Document, Line, Moment, Note, Part, Table, tr_spans
from bot.wording.fleet_map import cell_for, column_heads
from bot.wording.forecasts import score_text
from bot.wording.money import money, what_has_no_price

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


class UserHoursRow(HeldRow):
    user: str


Row = ModelHoursRow | TeamHoursRow | UserHoursRow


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
    wanted: Wanted
    earlier: Report | None  # of the period before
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
    def users(self) -> list[UserHoursRow]:
        rows = []
        for user, hours in self.report.by_user.items():
            costs = self._costs(self.report.by_user_and_model[user])
            rows.append(UserHoursRow(user, used=hours["used"], idle=hours["idle"], **costs))
        return rows

    @published
    def unattributed(self) -> float:
        return self.report.unattributed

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
        shown: Sequence[Row] = self.users if self.wanted.by_user else [*self.models, *self.teams]
        rows = map(self._cells, shown)
        return [_CSV_HEADER, *([cells.get(column) for column in _CSV_HEADER] for cells in rows)]

    def _cells(self, row: Row) -> dict[str, str | float | None]:
        """A cost that would leave out a model is left empty, so that nobody adds it up as whole."""
        by, name = _kind_and_name(row)
        cells: dict[str, str | float | None] = {"by": by, "name": name}
        cells |= {"start": self.start.json(), "end": self.end.json(), "observed": self.observed}
        has_free_gpus = by == "model" and not self.wanted.has_an_owner
        for category in CATEGORIES if has_free_gpus else HELD:
            cells[category] = round(getattr(row, category), 2)
        for column, cost in (("held_cost", row.held_cost), ("idle_cost", row.idle_cost)):
            if cost and not cost.unpriced:
                cells[column] = cost.amount
        if row.held_cost:
            cells["currency"] = self.prices.currency
        return cells

    def document(self, context: Context) -> Document:
        report, wanted = self.report, self.wanted
        total = self._model_row(tr_as("row", "all"), report.total, report.by_model)
        parts: list[Part | None] = [*_beyond_the_history(wanted, context.now), self._comparison(), _what_it_cost(total)]
        if wanted.by_user:
            if UNATTRIBUTED in report.by_user:
                parts.append(Line(_unattributed_text(report.unattributed)))
            parts.append(_table(self.users, tr("user"), HELD))
        elif wanted.has_an_owner:
            parts.append(_table([*self.models, total], tr("GPU-hours"), HELD))
        else:
            parts.append(_table([*self.models, total], tr("GPU-hours"), report.categories).with_brief(0, 1, 2, 3))
            parts.append(_table(self.teams, tr("team"), HELD, tr("By team")))
        freest = [_stretch(it) for it in report.freest_stretches(wanted.zone)[:3] if it.mean_free >= 0.5]
        if freest and not wanted.by_user:
            zone = _zone_name(report.start, wanted.zone)
            parts.append(
                Line(tr("The quietest times are {times}, {time_zone}.", times=listing(freest), time_zone=zone))
            )
        if self.failures:
            parts.append(Line(tr("Failed most: {nodes}.", nodes=_failures_text(self.failures))))
        if self.score:
            parts.append(Line(score_text(self.score)))
        parts += [what_has_no_price([total.held_cost]), Note(self._small_print()), self._earlier_start()]
        headline = wanted.narrowing.headline(self._headline())
        chart = Chart(tr("What the GPUs were doing"), headline, partial(pictures.of_report, report, wanted.zone))
        document = Document(headline, parts, chart=chart)
        return _with_unattributed_warning(document, wanted, report.unattributed)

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
        asked = self.wanted.period
        if isinstance(asked, Days):
            days, held = _days_text(self.wanted), _hours(report.total["used"] + report.total["idle"])
            if report.observed < _NEARLY_ALL:
                seen = percent(100 * report.observed)
                days = tr("{days}, of which I observed {percent}", days=days, percent=seen)
            return tr(
                "{days}: {number} GPU-hours held. In all, {percentages}.", days=days, number=held, percentages=split
            )
        period, observed = duration(asked), report.observed * (report.end - report.start)
        if observed < _NEARLY_ALL * asked and duration(observed) != period:
            return tr(
                "In the {duration} that I observed of the last {period}, the GPU-hours were {percentages}.",
                duration=duration(observed),
                period=period,
                percentages=split,
            )
        return tr("In the last {period}, the GPU-hours were {percentages}.", period=period, percentages=split)

    def _earlier_start(self) -> Note | None:
        asked = self.wanted.period
        if isinstance(asked, Days) or duration(self.report.end - self.report.start) == duration(asked):
            return None
        return Note(tr_spans("I count whole hours, so these figures begin at {time}.", time=Moment(self.report.start)))

    def _small_print(self) -> str:
        what_counts = tr("A GPU-hour is one whole GPU for one hour. A held GPU counts as used unless I saw it idle.")
        if self.report.observed >= _NEARLY_ALL:
            return what_counts
        return f"{_gap_text(self.report.observed)} {what_counts}"


@dataclass(frozen=True)
class NoHistory(Result):
    wanted: Wanted
    observed: Published[float] = 0
    unattributed: Published[float] = 0
    models: Published[Sequence[ModelHoursRow]] = ()
    teams: Published[Sequence[TeamHoursRow]] = ()
    users: Published[Sequence[UserHoursRow]] = ()

    def spreadsheet(self) -> Sequence[Sequence[str | float | None]]:
        return [_CSV_HEADER]

    def document(self, context: Context) -> Document:
        wanted = self.wanted
        if wanted.start > context.now:
            return Document(tr("{days} is still to come.", days=_days_text(wanted)))
        parts = _beyond_the_history(wanted, context.now)
        if self.observed and wanted.narrowing:
            headline = tr("I have no GPU-hours of {name} in that time.", name=wanted.narrowing.words)
            parts.append(Note(_gap_text(self.observed)) if self.observed < _NEARLY_ALL else None)
        elif isinstance(wanted.period, Days):
            headline = tr(
                "I have no history for {days}. It is recorded while `gpus serve` runs.", days=_days_text(wanted)
            )
        else:
            period = duration(wanted.period)
            headline = tr(
                "I have no history for the last {period}. It is recorded while `gpus serve` runs.", period=period
            )
        return _with_unattributed_warning(Document(headline, parts), wanted, self.unattributed)


def answer(query: Query, context: Context) -> GpuHours | NoHistory:
    wanted, clusters = wanted_in(query, context), context.asked_clusters
    narrowing, start, end = wanted.narrowing, wanted.start, min(wanted.end, context.now)
    if start >= end:
        return NoHistory(wanted)

    def between(start: float, end: float) -> Report:
        return report_of(
            context.records.gpu_time, clusters, start, end, narrowing.team, narrowing.user, narrowing.model
        )

    report = between(start, end)
    if not sum(report.total.values()):
        return NoHistory(wanted, round(report.observed, 4), report.unattributed)
    earlier = between(wanted.start_of_the_one_before, start)
    may_undercount_the_user = narrowing.user and earlier.unattributed
    is_comparable = earlier.observed >= _ENOUGH_TO_COMPARE and not may_undercount_the_user
    before = earlier if is_comparable else None
    if narrowing:
        return GpuHours(report, wanted, before, context.config.prices, [], None)
    runs = [run for name in clusters for run in context.records.job_runs(name, start, _MOST_SCORED, _with_forecasts)]
    forecasts = score_of_recorded([run for run in runs if start <= (run.started or context.now) <= end], context.now)
    failures = failures_in(list(recorded(context.incidents)), start, end)
    return GpuHours(report, wanted, before, context.config.prices, failures, forecasts)


def _with_forecasts(runs: Iterable[JobRun]) -> Iterable[JobRun]:
    return slimmed(run for run in runs if run.likely is not None)


def _beyond_the_history(wanted: Wanted, now: float) -> list[Part | None]:
    """Where the days that were asked for reach past what can be known."""
    lines: list[Part | None] = []
    if isinstance(wanted.period, Days) and wanted.start < now - RETENTION:
        oldest = datetime.fromtimestamp(now - RETENTION, wanted.zone).date()
        kept = tr("I keep only {number} days of history, so nothing before {day}.", number=RETENTION // DAY, day=oldest)
        lines.append(Line(kept))
    if wanted.end > now:
        lines.append(Line(tr("That time isn't over yet, so this counts up to now.")))
    return lines


def _days_text(wanted: Wanted) -> str:
    assert isinstance(wanted.period, Days)
    return f"{' – '.join(wanted.period.words)} ({_zone_name(wanted.start, wanted.zone)})"


def _zone_name(at: float, zone: tzinfo | None) -> str:
    return str(zone) if zone else datetime.fromtimestamp(at).astimezone().strftime("%Z")


def _gap_text(observed: float) -> str:
    return tr("I observed {percent} of this time; the rest is a gap.", percent=percent(100 * observed))


def _with_unattributed_warning(document: Document, wanted: Wanted, unattributed: float) -> Document:
    """One person's hours are only a floor while some are nobody's."""
    if not (wanted.narrowing.user and unattributed):
        return document
    return replace(document, headline=f"{document.headline} {_unattributed_text(unattributed)}", tone="warning")


def _unattributed_text(hours: float) -> str:
    return tr(
        "{number} GPU-hours are unattributed, and may be anyone's: "
        "they are from before I recorded people, or of jobs that name nobody.",
        number=_hours(hours),
    )


def _what_it_cost(total: HeldRow) -> Line | None:
    if total.held_cost is None:
        return None
    held, idle = money(total.held_cost), money(total.idle_cost)
    return Line(tr("The held GPUs cost {money}, of which {idle_money} went on idle ones.", money=held, idle_money=idle))


def _hours(hours: float) -> str:
    return figure(hours, 0 if hours >= 10 or not hours else 1)


def _kind_and_name(row: Row) -> tuple[str, str]:
    if isinstance(row, UserHoursRow):
        return "user", row.user
    return ("team", row.team) if isinstance(row, TeamHoursRow) else ("model", row.model)


def _name(row: Row) -> str:
    _, name = _kind_and_name(row)
    return tr("(unattributed)") if name == UNATTRIBUTED else name


def _table(rows: Sequence[Row], first_column: str, categories: tuple[str, ...], title: str = "") -> Table[Row]:
    has_costs = categories == HELD and any(row.held_cost for row in rows)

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
    options=("ns", "user"),
    takes="words",
    canonical=canonical,
    examples={"report 7d": mark("where the GPU-hours went; add ns=")},
    more_examples={"report 2026-11 user": mark("a month or two dates, by person; add user= or a model")},
    flags=("--chart", "-o csv"),
    reads=("history",),
    needs="history",
)
