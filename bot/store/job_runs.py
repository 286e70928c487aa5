"""The history of jobs: a bounded table."""

from collections.abc import Sequence

import msgspec

from bot.model.job_runs import JobRun
from bot.store.sql import Sql
from bot.store.tables import Transaction, Write, executing

MOST_ENDED = 50_000  # for each cluster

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


def since(database: Sql, cluster: str, start: float, most: int) -> list[JobRun]:
    """The latest runs that had not ended by `start`."""
    where = "cluster = ? AND (ended IS NULL OR ended >= ?) ORDER BY submitted DESC LIMIT ?"
    return _select(database, where, cluster, start, most)


def ended_since(database: Sql, cluster: str, start: float, most: int) -> list[JobRun]:
    """The latest first."""
    return _select(database, "cluster = ? AND ended >= ? ORDER BY ended DESC LIMIT ?", cluster, start, most)


def unfinished(database: Sql, cluster: str) -> list[JobRun]:
    return _select(database, "cluster = ? AND ended IS NULL", cluster)


def ended_called(database: Sql, cluster: str, name: str) -> list[JobRun]:
    """The runs that ended with that id, or else with that name, the latest first."""
    ended = "cluster = ? AND ended IS NOT NULL"
    by_id = _select(database, f"{ended} AND id = ? ORDER BY ended DESC", cluster, name)
    return by_id or _select(database, f"{ended} AND name = ? ORDER BY ended DESC LIMIT 50", cluster, name.lower())


def _select(database: Sql, where: str, *values: object) -> list[JobRun]:
    return [_DECODER.decode(body) for (body,) in database.execute(f"SELECT body FROM job_runs WHERE {where}", values)]
