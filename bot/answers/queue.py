"""GPU work that waits, grouped by reason."""

from collections import defaultdict
from typing import Any

from bot.analysis.cluster import ClusterView
from bot.analysis.diagnosis import queue_headline
from bot.answers.document import Action, Answer, Table
from bot.answers.question import Question, iso
from bot.model import Waiting
from bot.wording import duration

Row = tuple[ClusterView, Waiting]


def answer(question: Question) -> Answer:
    rows = [(view, entry) for view in question.views for entry in view.queue]
    rows.sort(key=lambda row: row[1].since or question.now)
    groups: dict[str, list[Waiting]] = defaultdict(list)
    for _, entry in rows:
        groups[entry.explanation].append(entry)

    def reason_cells(explanation: str) -> list[str]:
        entries = groups[explanation]
        jobs, gpus = sum(e.count for e in entries), sum(e.count * e.gpus for e in entries)
        return [f"{jobs:,}", f"{gpus:,}", waited(question, entries[0]), explanation]

    def job_cells(row: Row) -> list[str]:
        _, entry = row
        return [str(entry.gpus), waited(question, entry), label_of(entry)]

    headlines = [(view, queue_headline(view.snapshot, view.tally)) for view in question.views]
    said = " ".join(f"{f'{view.name}: ' * (len(headlines) > 1)}{text}." for view, text in headlines if text)
    reasons = sorted(groups, key=lambda explanation: -sum(entry.count for entry in groups[explanation]))
    return Answer(
        said or ("I see no GPU work waiting." if question.usage_known else "I can't see what is waiting."),
        [
            Table(reasons, reason_cells, ["jobs", "GPUs", "longest", "why"]),
            Table(rows, job_cells, ["GPUs", "waited", "job"], "Longest first", lambda row: why_action(question, *row)),
        ],
        [question.action("Quotas", "quota")],
        data=lambda: {"waiting": [waiting_data(*row) for row in rows]},
    )


def waited(question: Question, entry: Waiting) -> str:
    return duration(question.now - entry.since) if entry.since else "?"


def label_of(entry: Waiting) -> str:
    return entry.label + (f" #{entry.id}" if entry.id else "") + (f" ({entry.user})" if entry.user else "")


def why_action(question: Question, view: ClusterView, entry: Waiting) -> Action:
    return question.action("Why?", f"why {entry.id or entry.label}", view)


def waiting_data(view: ClusterView, entry: Waiting) -> dict[str, Any]:
    fields = ("name", "team", "gpus", "reason", "explanation", "user", "id", "count", "cause")
    times = {"since": iso(entry.since), "starts": iso(entry.starts)}
    return {"cluster": view.name, **{name: getattr(entry, name) for name in fields}, **times}
