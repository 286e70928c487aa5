"""Who holds GPUs, per node."""

import re
from typing import Any

from bot.analysis.cluster import ClusterView
from bot.answers.document import Answer, Table
from bot.answers.question import Located, Question, held, host_list, indices, iso, use_of, who
from bot.model import Holder, Node
from bot.wording import agree, count, duration, listing, printable

Row = tuple[ClusterView, Node, Holder | None]


def answer(question: Question) -> Answer:
    words = [word for typed in question.command.words for word in host_list(typed) or typed.split(",") if word]
    names = [word for word in words if word.lower() != "all"]
    named = {(it.view.name, it.node.name): it for name in names for it in question.find_nodes(name)}
    nodes = list(named.values() if names else question.nodes)
    shown = nodes if names or len(names) < len(words) else [it for it in nodes if it.node.in_use]
    rows: list[Row] = [(view, node, holder) for view, node in shown for holder in node.holders or [None]]
    measured = any(view.has_telemetry for view in question.views)

    def cells(row: Row) -> list[str]:
        view, node, holder = row
        name = question.node_name(view, node.name)
        if holder is None:
            return [name, "-", "", *[""] * measured, _without_holders(view, node).lower()]
        use = use_of(view.activity.of_holder(node, holder))
        left = f"{duration(holder.ends - question.now)} left" if holder.ends else ""
        about = ", ".join(filter(None, [who(holder), indices(holder), left]))
        since = duration(question.now - holder.since) if holder.since else "?"
        return [name, held(node, holder), since, *[use] * measured, about]

    columns = ["node", "GPUs", "for", *["use/mem"] * measured, "holder"]
    return Answer(
        _headline(question, nodes),
        [Table(rows, cells, columns, action=lambda row: question.details(row[0], row[1]))],
        [question.action("By team", "top")],
        data=lambda: {"holders": [holder_data(view, holder) for view, node in nodes for holder in node.holders]},
        plain=lambda: [_plain(*it) for it in sorted(shown, key=lambda it: it.node.name)],
    )


def _headline(question: Question, nodes: list[Located]) -> str:
    if not question.usage_known:
        return "I can't see who holds the GPUs."
    totals: dict[str, int] = {}
    busy = 0
    for _, node in nodes:
        busy += node.in_use
        for pool in node.pools:
            totals[pool.unit] = totals.get(pool.unit, 0) + pool.held
    said = [count(totals[unit], unit) for unit in ("GPU", "slice", "share") if totals.get(unit)]
    if not said:
        return "Nobody holds a GPU."
    return f"{listing(said)} {agree(sum(totals.values()), 'is', 'are')} held, on {count(busy, 'node')}."


def _without_holders(view: ClusterView, node: Node) -> str:
    if node.in_use:
        return "held by hidden jobs"
    if not node.is_open and not (view.snapshot.usage_unknown and node.state == "draining"):
        return node.state.upper()
    if any(pool.free for pool in node.pools):
        return "FREE"
    return "UNKNOWN" if view.snapshot.usage_unknown or not node.faults else "UNAVAILABLE"


def _plain(view: ClusterView, node: Node) -> str:
    """A fixed format, which existing scripts parse."""
    if not node.in_use:
        return f"{node.name}: {_without_holders(view, node)}"
    labels = sorted({re.sub(r"\s", "_", printable(holder.label)) for holder in node.holders})
    total = sum(holder.gpus for holder in node.holders) or sum(pool.held for pool in node.pools)
    return " ".join([f"{node.name}: BUSY {total}", *labels])


def holder_data(view: ClusterView, holder: Holder) -> dict[str, Any]:
    fields = ("node", "name", "team", "user", "resource", "gpus", "id", "status", "devices", "sharers")
    times = {"since": iso(holder.since), "ends": iso(holder.ends)}
    return {"cluster": view.name, **{name: getattr(holder, name) for name in fields}, **times}
