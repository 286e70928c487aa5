"""Move a SQLite state into PostgreSQL."""

from contextlib import closing

from bot.errors import InputError, StateError
from bot.languages import tr
from bot.model.units import HOUR
from bot.store.database import Store, postgres_module, unusable
from bot.store.sql import Sql, copy_table, is_postgres
from bot.store.sqlite import Sqlite, locked, refusals
from bot.store.tables import NEW_REVISION

_RECORDS = ("incidents", "deliveries", "mutes", "watches", "alerts", "clusters", "preferences")
_TABLES = (*_RECORDS, "gpu_time", "person_time", "job_runs")


def copy_state(path: str, url: str) -> int:
    """Copy all of it or nothing. The file stays as it is. Returns the number of rows."""
    if is_postgres(path) or not is_postgres(url):
        raise InputError(tr("Try: gpus state copy FILE postgresql://…"))
    store = Store.read_only(path, check=True)  # which also finds a record that can't be read
    if store is None:
        raise InputError(tr("There is no state file {path}.", path=path))
    store.close()
    with refusals(path), locked(path):
        file = Sqlite.read_only(path)
        assert file
        with closing(file), closing(postgres_module().Postgres(url, HOUR)) as database, file.reading() as source:
            try:
                with database.writing() as target:
                    return _copy_tables(source, target)
            except StateError as error:
                raise unusable(url, error) from None


def _copy_tables(source: Sql, target: Sql) -> int:
    if any(list(target.execute(f"SELECT 1 FROM {table} LIMIT 1")) for table in _TABLES):
        raise InputError(tr("That database has a state already, so nothing was copied. Copy into an empty one."))
    copied = sum(copy_table(table, source, target) for table in _TABLES)
    target.executemany(NEW_REVISION, [(table,) for table in _RECORDS])  # for a replica that runs already
    return copied
