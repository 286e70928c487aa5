"""The history of jobs: a bounded table."""

import sqlite3
from collections.abc import Sequence
from operator import attrgetter

import msgspec

from bot.model.job_runs import JobRun, Sift
from bot.model.pace import give_way
from bot.store.sql import Sql
from bot.store.tables import Transaction, Write, executing

MOST_ENDED = 50_000  # for each cluster
_MOST_NAMESAKES = 50
_ROWS_IN_A_BATCH = 256

_DECODER = msgspec.json.Decoder(JobRun, dec_hook=lambda kind, value: kind(value))  # as for `Amounts`


def put(cluster: str, runs: Sequence[JobRun]) -> Write:
    def write(transaction: Transaction) -> None:  # on the store's thread, since there may be thousands to encode
        transaction.database.executemany(
            """INSERT INTO job_runs VALUES (?, ?, ?, ?, ?, ?)
            ON CONFLICT (cluster, id, submitted) DO UPDATE SET ended = excluded.ended, body = excluded.body""",
            (
                (cluster, it.id, it.submitted, it.ended, it.name.lower(), msgspec.json.encode(it).decode())
                for it in runs
            ),
        )

    return write


def remove(cluster: str, runs: Sequence[JobRun]) -> Write:
    keys = [(cluster, run.id, run.submitted) for run in runs]
    return executing("DELETE FROM job_runs WHERE cluster = ? AND id = ? AND submitted = ?", keys)


def prune(clusters: Sequence[str], before: float) -> Write:
    def write(transaction: Transaction) -> None:
        database = transaction.database
        database.execute("DELETE FROM job_runs WHERE ended < ?", (before,))
        others = f"cluster NOT IN ({', '.join('?' * len(clusters))})"
        database.execute(f"DELETE FROM job_runs WHERE submitted < ? AND {others}", (before, *clusters))
        for cluster in clusters:
            database.execute(
                """DELETE FROM job_runs WHERE cluster = ? AND ended <= (
                SELECT ended FROM job_runs WHERE cluster = ? AND ended IS NOT NULL
                ORDER BY ended DESC LIMIT 1 OFFSET ?)""",
                (cluster, cluster, MOST_ENDED),
            )

    return write


def since(database: Sql, cluster: str, start: float, most: int, sift: Sift) -> list[JobRun]:
    """The latest runs that had not ended by `start`."""
    where = "cluster = ? AND (ended IS NULL OR ended >= ?) ORDER BY submitted DESC LIMIT ?"
    return sorted(_select(database, where, cluster, start, most, sift=sift), key=attrgetter("submitted"), reverse=True)


def ended_since(database: Sql, cluster: str, start: float, most: int) -> list[JobRun]:
    return _last_to_end(database, "cluster = ? AND ended >= ?", cluster, start, most=most)


def unfinished(database: Sql, cluster: str) -> list[JobRun]:
    return _select(database, "cluster = ? AND ended IS NULL", cluster)


def ended_called(database: Sql, cluster: str, name: str) -> list[JobRun]:
    """The runs that ended with that id, or else with that name."""
    ended = "cluster = ? AND ended IS NOT NULL"
    by_id = _last_to_end(database, f"{ended} AND id = ?", cluster, name, most=MOST_ENDED)
    return by_id or _last_to_end(database, f"{ended} AND name = ?", cluster, name.lower(), most=_MOST_NAMESAKES)


def _last_to_end(database: Sql, where: str, *values: object, most: int) -> list[JobRun]:
    """The latest first."""
    runs = _select(database, f"{where} ORDER BY ended DESC LIMIT ?", *values, most)
    return sorted(runs, key=attrgetter("ended"), reverse=True)


def _select(database: Sql, where: str, *values: object, sift: Sift = list) -> list[JobRun]:
    """In no order."""
    runs: list[JobRun] = []
    for (lines,) in database.execute(_in_batches(database, where), values):
        give_way()
        runs += sift(_DECODER.decode_lines(lines))
    return runs


def _in_batches(database: Sql, where: str) -> str:
    """SQLite lets go of the interpreter for each row. In a busy bot, getting it back 10,000 times takes seconds."""
    if not isinstance(database, sqlite3.Connection):
        return f"SELECT body FROM job_runs WHERE {where}"
    return f"""SELECT group_concat(body, char(10)) FROM job_runs
        WHERE rowid IN (SELECT rowid FROM job_runs WHERE {where}) GROUP BY rowid / {_ROWS_IN_A_BATCH}"""
