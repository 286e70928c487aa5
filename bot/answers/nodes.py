"""The inventory, and the cluster's shapes."""

import fnmatch
from collections import Counter
from typing import Any, NamedTuple

from bot.analysis.cluster import ClusterView
from bot.analysis.tally import hardware_of
from bot.answers.document import Answer, Note, Table
from bot.answers.question import Located, Question, host_list, use_of
from bot.answers.search import known_model
from bot.errors import InputError
from bot.hardware import is_model, nominal_gb, short_name
from bot.model import Node
from bot.wording import GIB, count, did_you_mean

_ORDER = {"ready": 0, "sleeping": 0, "reserved": 2, "draining": 3, "drained": 3, "down": 4}


class Shape(NamedTuple):
    cards: int
    gpu_memory_mib: int
    memory_gib: int
    cpus: int
    gpus: str


def answer(question: Question) -> Answer:
    words = [word for word in question.command.words if word.lower() != "summary"]
    nodes = _matching(question, " ".join(words)) if words else list(question.nodes)
    if len(words) < len(question.command.words):
        return _summary(nodes)
    nodes.sort(key=lambda it: _rank(it.node))
    measured = any(view.has_telemetry for view in question.views)

    def cells(row: Located) -> list[str]:
        view, node = row
        whole = [pool for pool in node.pools if pool.kind == "whole" and pool.total]
        listed = whole or [pool for pool in node.pools if pool.total] or list(node.pools)
        main = [pool for pool in listed if pool.kind == listed[0].kind]
        unit = "" if main[0].kind == "whole" else f" {main[0].unit}s"
        free = "?" if view.snapshot.usage_unknown else sum(pool.free for pool in main)
        sizes = {nominal_gb(pool.memory_mib) for pool in main if pool.memory_mib and not pool.profile}
        state = node.state if node.state != "ready" else "faulty" if node.faults else ""
        return [
            question.node_name(view, node.name),
            f"{free}/{sum(pool.total for pool in main)}{unit}",
            "+".join(dict.fromkeys(short_name(pool.model) or "?" for pool in main)),
            "+".join(f"{gb}GB" for gb in sorted(sizes)) or "-",
            *[use_of(view.activity.by_node.get(node.name, ()))] * measured,
            _mig(node) + (f", {state.upper()}" if state else ""),
        ]

    columns = ["node", "free", "model", "each", *["use/mem"] * measured, "MIG, state"]
    return Answer(
        f"{count(len(nodes), 'GPU node')} with {count(sum(it.node.cards for it in nodes), 'card')}.",
        [Table(nodes, cells, columns, action=lambda it: question.details(*it))],
        [question.action("Summary", " ".join(["nodes", *words, "summary"]))],
        data=lambda: {"nodes": [node_data(*it) for it in nodes]},
    )


def _rank(node: Node) -> tuple[int, int]:
    """Nodes with room first, broken ones last."""
    free = sum(pool.free for pool in node.pools if pool.kind == "whole")
    has_room = free or any(pool.free for pool in node.pools)
    return _ORDER[node.state] or (0 if has_room else 3 if node.faults else 1), -free


def _matching(question: Question, asked: str) -> list[Located]:
    pattern = asked.lower()
    if hosts := set(host_list(pattern)):
        return [it for it in question.nodes if it.node.name.lower() in hosts]
    if set(pattern) & set("*?["):
        return [it for it in question.nodes if fnmatch.fnmatchcase(it.node.name.lower(), pattern)]
    try:
        model = known_model(question, pattern)
    except InputError as error:
        if named := [it for it in question.nodes if pattern in it.node.name.lower()]:
            return named
        if hint := did_you_mean(pattern, (it.node.name for it in question.nodes)):
            raise InputError(f"I know no model or node like {asked}.{hint}") from None
        raise error from None
    return [it for it in question.nodes if any(is_model(pool.model, model) for pool in it.node.pools)]


def _mig(node: Node) -> str:
    profiles = [f"{pool.total}×{pool.profile}" for pool in node.pools if pool.profile and pool.total]
    return " ".join(profiles) or ("capable" if node.mig_capable or any(p.profile for p in node.pools) else "no")


def _summary(nodes: list[Located]) -> Answer:
    counts = Counter(_shape(node) for _, node in nodes)
    shapes = sorted(counts, reverse=True)
    if not shapes:
        return Answer("There are no such GPU nodes.", data=lambda: {"shapes": []})
    lead = shapes[0]
    return Answer(
        f"The representative node has {lead.gpus}, {lead.cpus} CPUs and {lead.memory_gib:,} GiB of memory.",
        [
            Table(
                shapes,
                lambda s: [str(counts[s]), str(s.cpus), f"{s.memory_gib:,}", s.gpus],
                ["nodes", "CPUs", "GiB", "GPUs"],
            ),
            Note(f"The fleet is mixed: {len(shapes)} shapes, the largest first.") if len(shapes) > 1 else None,
        ],
        data=lambda: {"shapes": [{"nodes": counts[shape], **shape._asdict()} for shape in shapes]},
    )


def _shape(node: Node) -> Shape:
    gpu_memory = max(pool.memory_mib or 0 for pool in node.pools)
    memory_gib = round((node.memory_bytes or 0) / GIB)
    return Shape(node.cards, gpu_memory, memory_gib, round(node.cpu_milli / 1000), hardware_of(node))


def node_data(view: ClusterView, node: Node) -> dict[str, Any]:
    fields = ("resource", "kind", "model", "memory_mib", "total", "held", "free", "unavailable", "unhealthy", "profile")
    return {
        "cluster": view.name,
        **{name: getattr(node, name) for name in ("name", "state", "reason", "cards", "faults")},
        "usage_known": not view.snapshot.usage_unknown,
        "pools": [{name: getattr(pool, name) for name in fields} for pool in node.pools if pool.total],
    }
