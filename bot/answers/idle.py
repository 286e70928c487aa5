"""Held but unused GPUs, and reserved but empty nodes."""

from typing import Any

from bot.analysis.activity import Finding, averages, mean_of, reserved_but_empty
from bot.analysis.cluster import ClusterView
from bot.answers.document import Answer, Line, Note, Table, Tone
from bot.answers.question import Located, Question, percent, who
from bot.wording import agree, count, duration, listing

Row = tuple[ClusterView, Finding]


def answer(question: Question) -> Answer:
    rows = [(view, finding) for view in question.views for finding in view.findings]
    idle, underused, unknown = ([r for r in rows if r[1].verdict == v] for v in ("idle", "underused", "unknown"))
    for measured in (idle, underused):
        measured.sort(key=lambda row: -row[1].hours_lost)
    empty = [Located(view, node) for view in question.views for node in reserved_but_empty(view.snapshot)]
    unused = [(view, finding.node.pool(finding.holder.resource)) for view, finding in idle]
    unused += [(view, node.pools[0]) for view, node in empty]
    demand = list(dict.fromkeys(view.demand[pool.label] for view, pool in unused if pool.label in view.demand))

    def table(title: str, of: list[Row], column: str) -> Table[Row]:
        def cells(row: Row) -> list[str]:
            view, finding = row
            share = (
                f"{finding.gpus} of {finding.holder.gpus}" if finding.gpus < finding.holder.gpus else str(finding.gpus)
            )
            evidence = {
                "idle": [duration(finding.seconds), f"{finding.hours_lost:,.0f}"],
                "underused": [_use(finding), f"{finding.hours_lost:,.0f}"],
            }.get(finding.verdict, [])
            return [question.node_name(view, finding.node.name), share, *evidence, who(finding.holder)]

        columns = ["node", "GPUs", *([column, "GPU-h"] if column else []), "holder"]
        return Table(of, cells, columns, title, lambda row: question.details(row[0], row[1].node))

    def empty_cells(row: Located) -> list[str]:
        return [question.node_name(row.view, row.node.name), str(row.node.cards), row.node.reason or ""]

    reserved = Table(empty, empty_cells, ["node", "GPUs", ""], "Reserved but empty")
    tone, headline = _verdict(question, idle, unknown)
    return Answer(
        headline,
        [
            Line(f"⏳ Meanwhile {listing(demand)}.") if demand else None,
            table("Idle", idle, "for"),
            table("Underused", underused, "use/mem"),
            reserved,
            table("Unknown: too little data", [row for row in unknown if row[0].has_telemetry], ""),
            *(
                Note(f"{view.name} has no telemetry, so the use of its held GPUs is unknown.")
                for view in question.views
                if not view.has_telemetry and not view.reading.telemetry_error
            ),
        ],
        tone=tone,
        data=lambda: {
            "idle": [*map(_data, idle)],
            "underused": [*map(_data, underused)],
            "unknown": [*map(_data, unknown)],
            "reserved": [{"cluster": v.name, "node": n.name, "gpus": n.cards, "reason": n.reason} for v, n in empty],
        },
    )


def _use(finding: Finding) -> str:
    mean = mean_of(device.mean for device in finding.devices)
    return f"{percent(mean)}/{percent(averages(finding.devices)[1])}"


def _verdict(question: Question, idle: list[Row], unknown: list[Row]) -> tuple[Tone, str]:
    window = duration(question.config.idle.window)
    if idle:
        units: dict[str, int] = {}
        for _, finding in idle:
            unit = finding.node.pool(finding.holder.resource).unit
            units[unit] = units.get(unit, 0) + finding.gpus
        what = listing([count(number, f"held {unit}") for unit, number in units.items()])
        lost = count(round(sum(finding.hours_lost for _, finding in idle)), "GPU-hour")
        has = agree(sum(units.values()), "has", "have")
        return "idle", f"{what} {has} been idle for {window} or more: {lost} lost."
    if not question.usage_known or not any(view.has_telemetry for view in question.views):
        return "warning", "I can't tell which held GPUs are idle."
    if unknown:
        return "plain", f"No GPU that I can measure has been idle for {window}."
    return "yes", f"No held GPU has been idle for {window}."


def _data(row: Row) -> dict[str, Any]:
    view, finding = row
    holder, measured = finding.holder, finding.verdict != "unknown"
    return {"cluster": view.name, "node": holder.node, "name": holder.name, "team": holder.team} | {
        "gpus": finding.gpus,
        "user": holder.user,
        "seconds": round(finding.seconds) if measured else None,
        "gpu_hours": round(finding.hours_lost, 1) if measured else None,
    }
