"""Rewrite format 5's records once, so that nothing else has to know them."""

import re
from collections.abc import Callable

import msgspec

from bot.store.migrations.renamed_reasons import OBSTACLES, OBSTACLES_FIGURES, TROUBLES, UNJUDGED, WAITS, Renames
from bot.store.migrations.rewriting import Json, rewrite
from bot.store.sql import Sql

_AMOUNTS = {"cpu_milli": "cpu", "memory_bytes": "memory"}
_FITS = re.compile(
    r"(?P<gpus>[\d,]+) (?P<model>.*?) ?(?P<unit>GPU|slice|share)?s?(?: of (?P<gb>\d+) GB or more)?"
    r" fits? now on (?P<nodes>.*)\."
)


def step(database: Sql) -> None:
    # Every write of format 5 begins by reading this column. Without it, a replica that still runs during a rolling
    # upgrade can store no more old records, and its lease lapses.
    database.execute("ALTER TABLE revisions RENAME COLUMN number TO revision")
    database.execute("CREATE TABLE asked (id TEXT PRIMARY KEY, body TEXT NOT NULL)")
    database.execute(
        """CREATE TABLE person_time (
            day BIGINT NOT NULL, cluster TEXT NOT NULL, category TEXT NOT NULL, model TEXT NOT NULL,
            team TEXT NOT NULL, person TEXT NOT NULL, seconds DOUBLE PRECISION NOT NULL, quarters BYTEA NOT NULL,
            PRIMARY KEY (day, cluster, category, model, team, person))"""
    )
    _opt_outs_to_preferences(database)
    rewrite(database, "incidents", lambda incident: _with(incident, condition=_condition))
    rewrite(database, "alerts", lambda alert: _with(alert, obstacle=_obstacle, wait=_wait, ending=_ending))
    rewrite(database, "watches", _watch)
    rewrite(database, "job_runs", lambda run: _with(run, ending=_ending), key=("cluster", "id", "submitted"))


def _opt_outs_to_preferences(database: Sql) -> None:
    members = list(database.execute("SELECT id, preferences.body FROM opt_outs LEFT JOIN preferences USING (id)"))
    for member, body in members:
        preferences = msgspec.json.decode(body or "{}", type=dict) | {"wants_messages": False}
        database.execute("DELETE FROM preferences WHERE id = ?", (member,))
        database.execute("INSERT INTO preferences VALUES (?, ?)", (member, msgspec.json.encode(preferences).decode()))
    database.execute("DROP TABLE opt_outs")


def _with(old: Json, **convert: Callable[[Json], Json]) -> Json:
    """A copy in which each of those keys that it has is converted: its value, or each item of its list."""
    new = dict(old)
    for key in convert.keys() & old.keys():
        if isinstance(old[key], list):
            new[key] = [convert[key](item) for item in old[key]]
        elif old[key] is not None:
            new[key] = convert[key](old[key])
    return new


def _renamed(old: Json, table: Renames) -> Json:
    return old | table.get(old["code"], {})


def _obstacle(old: Json) -> Json:
    names = OBSTACLES_FIGURES.get(old["code"], {})
    new = {names.get(key, key): value for key, value in old.items()}
    has_a_trouble = old["code"] in ("node_closed", "gpus_withheld")
    return _renamed(_with(new, why=_trouble) if has_a_trouble else new, OBSTACLES)


def _wait(old: Json) -> Json:
    return _renamed(old, WAITS)


def _unjudged(old: Json) -> Json:
    return _renamed(old, UNJUDGED)


def _trouble(old: Json) -> Json:
    return _renamed(_with(old, during=_trouble), TROUBLES)


def _ending(old: Json) -> Json:
    """Format 5 wrote 0 where there was no exit code."""
    return old | {"exit_code": None} if old["exit_code"] == 0 and old["how"] != "COMPLETED" else old


def _condition(old: Json) -> Json:
    new = _with(old, troubles=_trouble)
    new.pop("stranded", None)  # the next round counts them again, by job
    if old["kind"] in ("down", "drain", "lost"):
        # It had only the amounts on offer, and those of shared cards tell nothing of how many there are.
        new["cards"] = sum(gpus["number"] for gpus in old.get("gpus", ()) if "shared" not in gpus["model"])
    return new


def _watch(old: Json) -> Json:
    outcome = old.get("outcome")
    if outcome and outcome["code"] == "quoted":
        return old | {"outcome": _from_its_sentence(outcome, old)}
    return _with(old, outcome=_outcome)


def _outcome(old: Json) -> Json:
    return _with(old, role=lambda role: _with(role, shape=_shape), unjudged=_unjudged, ending=_ending)


def _shape(old: Json) -> Json:
    new = {key: value for key, value in old.items() if key not in _AMOUNTS}
    return new | {"amounts": {resource: old[key] for key, resource in _AMOUNTS.items() if key in old}}


def _from_its_sentence(quoted: Json, watch: Json) -> Json:
    """The outcome of a watch that ended in format 1. Its nodes stay one phrase, since the list may have been cut."""
    sentence = quoted["name"]
    name = " ".join(watch["words"][1:])
    if fits := _FITS.fullmatch(sentence):
        role = {"shape": _shape_in(fits)}
        return {"code": "fits", "role": role, "nodes": [fits["nodes"]], "snippet": quoted.get("snippet", "")}
    if started := re.fullmatch(r".* has started, on (.*)\.", sentence):
        return {"code": "started", "name": name, "nodes": [started[1]]}
    return {"code": "left_queue" if watch["awaits"] == "start" else watch["awaits"], "name": name}


def _shape_in(fits: re.Match[str]) -> Json:
    kind = {"slice": "mig", "share": "shared"}.get(fits["unit"], "whole")
    return {
        "gpus": int(fits["gpus"].replace(",", "")),
        "kind": kind,
        "profile" if kind == "mig" else "model": fits["model"] or None,
        "gpu_memory_gb": int(fits["gb"]) if fits["gb"] else None,
    }
