"""The state's formats, as the steps from each to the next."""

import sqlite3
from collections.abc import Callable

from bot.store.migrations import format_2, format_6
from bot.store.sql import Sql


def version_of(database: sqlite3.Connection) -> int:
    return int(database.execute("PRAGMA user_version").fetchone()[0])


def newest_version() -> int:
    return len(MIGRATIONS)


def migrate(database: sqlite3.Connection, up_to: int | None = None) -> None:
    for version in range(version_of(database), up_to or newest_version()):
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


# One step for each format. Released steps never change, so they use no struct of the model: append a new one.
MIGRATIONS: tuple[Callable[[Sql], None], ...] = (
    _create_tables,
    format_2.step,
    _add_job_tables,
    _add_preferences,
    _add_tables_for_replicas,
    format_6.step,
)
