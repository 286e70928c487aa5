"""Where the GPU-hours went. It names teams, never people."""

import time

from bot.analysis.accounting import CATEGORIES, Hours, Report, report_of
from bot.answers import health
from bot.answers.document import Answer, Line, Note, Table
from bot.answers.question import Question, iso
from bot.errors import InputError
from bot.wording import DAY, HOUR, count, duration, listing, parse_duration

RETENTION = 90 * DAY


def answer(question: Question) -> Answer:
    period = parse_duration((question.command.words or ("7d",))[0])
    if not HOUR <= period <= RETENTION:
        raise InputError(f"A report covers from 1h to {RETENTION // DAY}d.")
    report = report_of(question.store.history, question.clusters, question.now, period) if question.store else None
    if not report or not report.by_model:
        return Answer(
            f"I have no history for the last {duration(period)}. It is recorded while `gpus serve` runs.",
            data=lambda: {"models": [], "teams": []},
        )
    total = report.total
    hours = sum(total.values())
    shares = {category: f"{total[category] / hours:.0%}" for category in CATEGORIES}
    freest = [f"{when} ({free:,.0f} free)" for when, free in report.freest_times()[:3] if free >= 0.5]
    failed = [f"{name} ({count(times, 'time')})" for name, times in health.failures(question, report.start)]
    return Answer(
        f"Of {_hours(hours)} GPU-hours in the last {duration(report.end - report.start)}, "
        f"{shares['used']} were used, "
        f"{shares['idle']} held idle and {shares['free']} free.",
        [
            Table(
                [*report.by_model.items(), ("all", total)],
                lambda row: _cells(row, CATEGORIES),
                ["GPU-hours", *CATEGORIES],
            ),
            Table(
                [*report.by_team.items()], lambda row: _cells(row, CATEGORIES[:2]), ["team", *CATEGORIES[:2]], "By team"
            ),
            Line(f"Most is usually free on {listing(freest)}, {time.strftime('%Z')}.") if freest else None,
            Line(f"Failed most: {listing(failed, 5)}.") if failed else None,
            Note(_coverage(report)),
        ],
        data=lambda: {
            "start": iso(report.start),
            "end": iso(report.end),
            "observed": round(report.observed, 4),
            "models": [{"model": model, **hours} for model, hours in report.by_model.items()],
            "teams": [{"team": t, "used": hours["used"], "idle": hours["idle"]} for t, hours in report.by_team.items()],
        },
        chart=lambda: _chart(report),
    )


def _hours(hours: float) -> str:
    return f"{hours:,.0f}" if hours >= 10 or not hours else f"{hours:.1f}"


def _cells(row: tuple[str, Hours], categories: tuple[str, ...]) -> list[str]:
    return [row[0], *(_hours(row[1][category]) for category in categories)]


def _coverage(report: Report) -> str:
    gap = f"I observed {report.observed:.0%} of this time; the rest is a gap. " if report.observed < 0.995 else ""
    return f"{gap}Whole cards only. Held GPUs count as used unless telemetry showed them idle."


def _chart(report: Report) -> bytes:
    from bot.answers import chart  # matplotlib takes a second to load

    return chart.draw(report)
