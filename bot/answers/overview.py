"""What is free, what fits, who waits and what is out."""

from collections import Counter
from typing import Any

from bot.analysis.cluster import ClusterView
from bot.analysis.diagnosis import queue_headline
from bot.analysis.tally import SIZES, Tally
from bot.answers import health
from bot.answers.document import Answer, Line, Part, Table
from bot.answers.question import Question
from bot.wording import agree, bar, count, listing


def answer(question: Question) -> Answer:
    known = [view for view in question.views if not view.snapshot.usage_unknown]
    free, total = (sum(getattr(r, n) for v in known for r in v.tally if r.kind == "whole") for n in ("free", "total"))
    most = max((view.largest_job for view in known), default=0)
    fitting = [str(size) for size in SIZES if size <= most]
    if not any(view.tally for view in question.views):
        headline = "There are no GPU nodes here."
    elif not known:
        headline = "I can see the GPUs, but not which of them are free."
    elif not total:
        headline = "There are no whole GPUs here, only slices and shares."
    else:
        sizes = listing(fitting, 4, "or")
        verdict = f" A job of {sizes} fits now." if fitting else " No job can start on them." if free else ""
        headline = f"{free:,} of {count(total, 'GPU')} {agree(free, 'is', 'are')} free.{verdict}"
    return Answer(
        headline,
        [part for view in question.views for part in _cluster(question, view)],
        [question.action(verb.capitalize(), verb) for verb in ("free", "busy", "queue", "health", "idle")],
        data=lambda: _data(question, most),
    )


def _cluster(question: Question, view: ClusterView) -> list[Part]:
    def cells(row: Tally) -> list[str]:
        if view.snapshot.usage_unknown:
            return [row.label, "", f"? of {row.total:,}", "?"]
        fits = " ".join(str(size) for size in SIZES if size <= row.most)
        return [row.label, bar(row.free, row.total), f"{row.free:,} of {row.total:,}", fits or "-"]

    title = view.name if len(question.clusters) > 1 else ""
    parts: list[Part] = [Table(view.tally, cells, ["model", "", "free", "fits now"], title)]
    if queue := queue_headline(view.snapshot, view.tally):
        parts.append(Line(f"⏳ {queue}."))
    if out := _what_is_out(view):
        parts.append(Line(f"⚠️ Out: {out}."))
    return [*parts, *health.maintenance_lines(question, view)[:2]]


def _what_is_out(view: ClusterView) -> str:
    troubled = health.troubled(view)
    words = [(node.name, "has a GPU fault" if node.is_open else f"is {node.state}") for node in troubled]
    if len(words) > 4:
        states = Counter("faulty" if node.is_open else node.state for node in troubled)
        said = [f"{count(number, 'node')} {state}" for state, number in states.items()]
    else:
        said = [f"{name} {trouble}" for name, trouble in words]
    if gpus := sum(row.stranded for row in view.tally):
        said.append(f"{count(gpus, 'free GPU')} {agree(gpus, 'is', 'are')} stranded")
    return listing(said, 6)


def _data(question: Question, most: int) -> dict[str, Any]:
    numbers = ("kind", "total", "held", "free", "unavailable", "stranded")
    return {
        "models": [
            {"cluster": view.name, "model": row.label, **{name: getattr(row, name) for name in numbers}}
            for view in question.views
            for row in view.tally
        ],
        "fits_now": {str(size): size <= most for size in SIZES},
    }
