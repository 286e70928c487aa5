"""Where the GPU-hours went. It names teams, never people."""

import calendar
import time
from dataclasses import dataclass

from bot.errors import InputError
from bot.model.records import RETENTION
from bot.model.units import DAY, HOUR, parse_duration
from bot.questions.context import Context
from bot.questions.query import Query
from bot.questions.question import Json, Question, Result
from bot.questions.rows import iso
from bot.scheduling.forecasts.scores import Score, score_of_recorded
from bot.usage.accounting import CATEGORIES, STRETCH_HOURS, Hours, Report, Stretch, report_of
from bot.usage.failures import Failures, failures_since
from bot.wording.amounts import count, duration, listing, percentages
from bot.wording.document import Document, Line, Note, Part, Table
from bot.wording.forecasts import score_text

_TEAM_CATEGORIES = ("used", "idle")
_WERE = {"used": "used", "idle": "held idle", "free": "free", "stranded": "stranded", "out": "out"}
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
            _table([*report.by_model.items(), ("all", report.total)], "GPU-hours", CATEGORIES),
            _table(list(report.by_team.items()), "team", _TEAM_CATEGORIES, "By team"),
        ]
        if freest := [_stretch(it) for it in report.freest_stretches()[:3] if it.mean_free >= 0.5]:
            parts.append(Line(f"Most is usually free on {listing(freest)}, {time.strftime('%Z')}."))
        if failed := [f"{node} ({count(times, 'time')})" for node, times in self.failures]:
            parts.append(Line(f"Failed most: {listing(failed, 5)}."))
        if self.forecasts:
            parts.append(Line(score_text(self.forecasts)))
        gap = (
            f"I observed {report.observed:.0%} of this time; the rest is a gap. "
            if report.observed < _NEARLY_ALL
            else ""
        )
        parts.append(Note(f"{gap}Whole cards only. Held GPUs count as used unless telemetry showed them idle."))
        return Document(self._headline(), parts, chart=self._chart)

    def _headline(self) -> str:
        report = self.report
        hours = [report.total[category] for category in CATEGORIES]
        shares = [
            f"{share}% {_WERE[name]}" for name, share in zip(CATEGORIES, percentages(hours), strict=True) if share
        ]
        period = report.end - report.start
        when = f"the last {duration(period)}"
        observed = duration(report.observed * period)
        if report.observed < _NEARLY_ALL and observed != duration(period):
            when = f"the {observed} that I observed of {when}"
        return f"Of {_hours(sum(hours))} GPU-hours in {when}: {listing(shares, len(CATEGORIES))}."

    def _chart(self) -> bytes:
        from bot.wording import chart  # matplotlib takes a second to load

        return chart.draw(self.report)


@dataclass(frozen=True)
class NoHistory(Result):
    period: float

    def json(self) -> Json:
        return {"models": [], "teams": []}

    def document(self, context: Context) -> Document:
        return Document(
            f"I have no history for the last {duration(self.period)}. It is recorded while `gpus serve` runs."
        )


def answer(query: Query, context: Context) -> Result:
    period = parse_duration(" ".join(query.words) or "7d")
    if not HOUR <= period <= RETENTION:
        raise InputError(f"A report covers from 1h to {RETENTION // DAY}d.")
    report = report_of(context.records.gpu_time, context.asked_clusters, context.now, period)
    if not sum(report.total.values()):
        return NoHistory(period)
    runs = [
        run for name in context.asked_clusters for run in context.records.job_runs(name, report.start, _MOST_SCORED)
    ]
    forecasts = score_of_recorded([run for run in runs if (run.started or context.now) >= report.start], context.now)
    return GpuHours(report, failures_since(context.incidents, report.start), forecasts)


def _hours(hours: float) -> str:
    return f"{hours:,.0f}" if hours >= 10 or not hours else f"{hours:.1f}"


def _table(
    rows: list[tuple[str, Hours]], first_column: str, categories: tuple[str, ...], title: str = ""
) -> Table[tuple[str, Hours]]:
    def cells(row: tuple[str, Hours]) -> list[str]:
        name, hours = row
        return [name, *(_hours(hours[category]) for category in categories)]

    return Table(rows, cells, [first_column, *categories], title)


def _stretch(stretch: Stretch) -> str:
    hours = f"{stretch.first_hour:02}:00–{stretch.first_hour + STRETCH_HOURS:02}:00"
    return f"{calendar.day_abbr[stretch.weekday]} {hours} ({stretch.mean_free:,.0f} free)"


QUESTION = Question(
    verb="report",
    answer=answer,
    most_words=None,
    section="Understand a wait",
    examples={"report 7d": "where the GPU-hours went"},
    topics=(),
    history="needed",
    has_chart=True,
)
