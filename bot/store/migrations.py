"""The state's formats, as the steps from each to the next."""

import json
import re
import sqlite3
from collections.abc import Callable
from typing import Any

from bot.languages import tr
from bot.store.sql import Sql

Json = dict[str, Any]


def version_of(database: sqlite3.Connection) -> int:
    return int(database.execute("PRAGMA user_version").fetchone()[0])


def newest_version() -> int:
    return len(MIGRATIONS)


def migrate(database: sqlite3.Connection) -> None:
    for version in range(version_of(database), newest_version()):
        with database:
            database.execute("BEGIN")
            MIGRATIONS[version](database)
            database.execute(f"PRAGMA user_version = {version + 1}")


def _create_tables(database: Sql) -> None:
    for name in ("incidents", "deliveries", "mutes", "watches", "clusters", "opt_outs"):
        database.execute(f"CREATE TABLE {name} (id TEXT PRIMARY KEY, body TEXT NOT NULL)")
    database.execute(
        """CREATE TABLE gpu_time (
            hour BIGINT NOT NULL, cluster TEXT NOT NULL, category TEXT NOT NULL, model TEXT NOT NULL,
            team TEXT NOT NULL, seconds DOUBLE PRECISION NOT NULL,
            PRIMARY KEY (hour, cluster, category, model, team))"""
    )


def _sentences_to_values(database: Sql) -> None:
    """Format 1 stored English. This is the one place that reads it back, and what has no figures stays a quotation."""
    _rewrite(database, "incidents", lambda incident: incident | {"condition": _condition(incident["condition"])})
    _rewrite(database, "watches", _watch)


def _rewrite(database: Sql, table: str, convert: Callable[[Json], Json]) -> None:
    for key, body in database.execute(f"SELECT id, body FROM {table}").fetchall():
        try:
            converted = convert(json.loads(body))
        except (LookupError, TypeError, AttributeError):
            raise ValueError(tr("the record {key} in {table} is malformed", key=key, table=table)) from None
        database.execute(f"UPDATE {table} SET body = ? WHERE id = ?", (json.dumps(converted), key))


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


def _add_job_tables(database: Sql) -> None:
    database.execute("CREATE TABLE alerts (id TEXT PRIMARY KEY, body TEXT NOT NULL)")
    database.execute(
        """CREATE TABLE job_runs (
            cluster TEXT NOT NULL, id TEXT NOT NULL, submitted DOUBLE PRECISION NOT NULL, ended DOUBLE PRECISION,
            name TEXT NOT NULL, body TEXT NOT NULL,
            PRIMARY KEY (cluster, id, submitted))"""
    )
    database.execute("CREATE INDEX job_runs_by_name ON job_runs (cluster, name)")


def _add_preferences(database: Sql) -> None:
    database.execute("CREATE TABLE preferences (id TEXT PRIMARY KEY, body TEXT NOT NULL)")


def _add_tables_for_replicas(database: Sql) -> None:
    database.execute("CREATE TABLE leases (id TEXT PRIMARY KEY, body TEXT NOT NULL)")
    database.execute("INSERT INTO leases VALUES ('notices', '{}')")
    database.execute("CREATE TABLE revisions (name TEXT PRIMARY KEY, number BIGINT NOT NULL)")
    database.execute("CREATE TABLE events (id TEXT PRIMARY KEY, seen DOUBLE PRECISION NOT NULL)")


def _add_earlier_questions(database: Sql) -> None:
    database.execute("CREATE TABLE asked (id TEXT PRIMARY KEY, body TEXT NOT NULL)")


# One step for each format. Released steps never change, so they use no struct of the model: append a new one.
MIGRATIONS: tuple[Callable[[Sql], None], ...] = (
    _create_tables,
    _sentences_to_values,
    _add_job_tables,
    _add_preferences,
    _add_tables_for_replicas,
    _add_earlier_questions,
)
