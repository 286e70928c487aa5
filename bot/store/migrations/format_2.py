"""Format 1 stored English. This step reads it back as values, and what has no figures stays a quotation."""

import re

from bot.store.migrations.rewriting import Json, rewrite
from bot.store.sql import Sql


def step(database: Sql) -> None:
    rewrite(database, "incidents", lambda incident: incident | {"condition": _condition(incident["condition"])})
    rewrite(database, "watches", _watch)


def _condition(old: Json) -> Json:
    new = {key: old[key] for key in ("kind", "subject", "phase", "since", "until", "nodes")}
    new["gpus"] = _gpu_counts(old["gpus"])
    new["work"] = [_named_workload(text) for text in old["work"]]
    new["owners"] = [_workload(label, user) for user, _, label in old["owners"]]
    if demand := re.fullmatch(r"([\d,]+) jobs? waits? for (.*)", old["demand"]):
        new["demand"] = {"jobs": _number(demand[1]), "model": demand[2]}

    if old["kind"] == "maintenance":
        new["hosts"] = "" if old["reason"] == "the whole cluster" else old["reason"]
    elif old["phase"] == "idle" and (peak := re.match(r"activity peaked at (\d+)%", old["reason"])):
        new["peak_percent"] = int(peak[1])
    elif old["reason"]:
        new["troubles"] = [{"code": "quoted", "detail": old["reason"]}]
    return new


def _gpu_counts(text: str) -> list[Json]:
    """From "1 × A100 80GB and 4 × A100 1g.10gb", "8 GPUs", "1,024" or "no GPUs"."""
    counts = []
    for part in re.split(", | and ", text):
        if found := re.fullmatch(r"([\d,]+)(?: × (.*)| GPUs?)?", part):
            counts.append({"number": _number(found[1]), "model": found[2] or ""})
    return counts


def _number(text: str) -> int:
    return int(text.replace(",", ""))


def _named_workload(text: str) -> Json:
    """From "team/name" or "team/name (user)"."""
    if with_user := re.fullmatch(r"(.*) \((.*)\)", text, re.DOTALL):
        return _workload(with_user[1], with_user[2])
    return _workload(text, None)


def _workload(label: str, user: str | None) -> Json:
    team, _, name = label.partition("/")
    return {"team": team, "name": name, "user": user}


def _watch(old: Json) -> Json:
    new = {key: old[key] for key in ("id", "member", "channel", "created", "expires", "seen_at", "ended")}
    _, *tokens = old["command"].split(" ")
    words = [token for token in tokens if "=" not in token]
    pairs = [token.split("=", 1) for token in tokens if "=" in token]
    new["words"] = words
    new["options"] = [(name, value) for name, value in pairs if name not in ("cluster", "page")]
    new["cluster"] = dict(pairs).get("cluster")
    new["awaits"] = old["awaits"] or ("start" if words[0] == "job" else "fit")
    if old["outcome"]:
        new["outcome"] = {"code": "quoted", "name": old["outcome"], "snippet": old["snippet"]}
    return new
