"""Where the GPU-hours went. It names teams, never people."""

import time
from dataclasses import dataclass
from datetime import datetime

from bot import languages
from bot.errors import InputError
from bot.languages import figure, mark, tr, tr_as
from bot.model.records import RETENTION
from bot.model.units import DAY, HOUR, parse_duration, typed_duration
from bot.questions.context import Context
from bot.questions.query import Query
from bot.questions.question import Json, Question, Result
from bot.questions.rows import iso
from bot.questions.verbs.health import failures_text
from bot.scheduling.forecasts.scores import Score, score_of_recorded
from bot.usage.accounting import CATEGORIES, STRETCH_HOURS, Hours, Report, Stretch, report_of
from bot.usage.failures import Failures, failures_since
from bot.wording.amounts import duration, listing, percent, percentages
from bot.wording.document import Document, Line, Note, Part, Table
from bot.wording.forecasts import score_text

_TEAM_CATEGORIES = ("used", "idle")
_SHARES = {
    "used": mark("{percent} used"),
    "idle": mark("{percent} held idle"),
    "free": mark("{percent} free"),
    "stranded": mark("{percent} stranded"),
    "out": mark("{percent} out"),
}
_NEARLY_ALL = 0.995
_MOST_SCORED = 50_000


@dataclass(frozen=True)
class GpuHours(Result):
    report: Report
    failures: list[Failures]
    forecasts: Score | None

    def json(self) -> Json:
        report = self.report
        return {
            "start": iso(report.start),
            "end": iso(report.end),
            "observed": round(report.observed, 4),
            "models": [{"model": model, **hours} for model, hours in report.by_model.items()],
            "teams": [{"team": team, "used": it["used"], "idle": it["idle"]} for team, it in report.by_team.items()],
            "forecasts": self.forecasts._asdict() if self.forecasts else None,
        }

    def document(self, context: Context) -> Document:
        report = self.report
        parts: list[Part] = [
            _table([*report.by_model.items(), (tr_as("row", "all"), report.total)], tr("GPU-hours"), CATEGORIES),
            _table(list(report.by_team.items()), tr("team"), _TEAM_CATEGORIES, tr("By team")),
        ]
        if freest := [_stretch(it) for it in report.freest_stretches()[:3] if it.mean_free >= 0.5]:
            zone = time.strftime("%Z")
            parts.append(
                Line(tr("Most is usually free on {times}, {time_zone}.", times=listing(freest), time_zone=zone))
            )
        if self.failures:
            parts.append(Line(tr("Failed most: {nodes}.", nodes=failures_text(self.failures))))
        if self.forecasts:
            parts.append(Line(score_text(self.forecasts)))
        parts.append(Note(self._small_print()))
        return Document(self._headline(), parts, chart=self._chart)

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

    def json(self) -> Json:
        return {"models": [], "teams": []}

    def document(self, context: Context) -> Document:
        period = duration(self.period)
        return Document(
            tr("I have no history for the last {period}. It is recorded while `gpus serve` runs.", period=period)
        )


def answer(query: Query, context: Context) -> Result:
    period = _period(query)
    if not HOUR <= period <= RETENTION:
        raise InputError(
            tr("A report covers from {shortest} to {longest}.", shortest="1h", longest=f"{RETENTION // DAY}d")
        )
    report = report_of(context.records.gpu_time, context.asked_clusters, context.now, period)
    if not sum(report.total.values()):
        return NoHistory(period)
    runs = [
        run for name in context.asked_clusters for run in context.records.job_runs(name, report.start, _MOST_SCORED)
    ]
    forecasts = score_of_recorded([run for run in runs if (run.started or context.now) >= report.start], context.now)
    return GpuHours(report, failures_since(context.incidents, report.start), forecasts)


def _period(query: Query) -> float:
    return parse_duration(" ".join(query.words) or "7d")


def _hours(hours: float) -> str:
    return figure(hours, 0 if hours >= 10 or not hours else 1)


def _table(
    rows: list[tuple[str, Hours]], first_column: str, categories: tuple[str, ...], title: str = ""
) -> Table[tuple[str, Hours]]:
    def cells(row: tuple[str, Hours]) -> list[str]:
        name, hours = row
        return [name, *(_hours(hours[category]) for category in categories)]

    heads = {
        "used": tr_as("column", "used"),
        "idle": tr_as("column", "idle"),
        "free": tr_as("column", "free"),
        "stranded": tr_as("column", "stranded"),
        "out": tr_as("column", "out"),
    }
    return Table(rows, cells, [first_column, *(heads[category] for category in categories)], title)


def _stretch(stretch: Stretch) -> str:
    hours = f"{stretch.first_hour:02}:00–{stretch.first_hour + STRETCH_HOURS:02}:00"
    such_a_day = datetime.fromisocalendar(2024, 1, stretch.weekday + 1)  # any week will do
    weekday = languages.current().weekday(such_a_day)
    return tr("{weekday} {hours} ({number} free)", weekday=weekday, hours=hours, number=figure(stretch.mean_free, 0))


QUESTION = Question(
    verb="report",
    answer=answer,
    most_words=None,
    canonical=lambda query, context: query.but(words=(typed_duration(_period(query)),)),
    section="waits",
    examples={"report 7d": mark("where the GPU-hours went")},
    topics=(),
    history="needed",
    has_chart=True,
)
