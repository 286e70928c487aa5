import asyncio
import random
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from bot.errors import InputError, StateError
from bot.model.job_runs import JobRun
from bot.model.mutes import Mute
from bot.model.records import Preferences
from bot.store import Store, job_runs, migrations

MUTE = Mute("wrk-*", 100, "U1", "prod")


def with_a_mute(path="state.db"):
    with closing(Store.open(path)) as store:
        asyncio.run(store.save(store.mutes.put("m", MUTE)))


def execute(statement):
    with closing(sqlite3.connect("state.db")) as connection, connection:
        connection.execute(statement)


def newer():
    with_a_mute()
    execute("PRAGMA user_version = 99")


def cut_short():
    with_a_mute()
    Path("state.db").write_bytes(Path("state.db").read_bytes()[:10_000])


def bad_record():
    with_a_mute()
    execute("UPDATE mutes SET body = '{'")


@pytest.mark.parametrize(
    ("prepare", "cause"),
    [
        (newer, "newer version"),
        (cut_short, "damaged"),
        (bad_record, "damaged"),
        (lambda: Path("state.db").write_text("my notes " * 50), "damaged"),
        (lambda: execute("CREATE TABLE accounts (id)"), "another program"),
    ],
)
def test_a_file_that_we_cannot_use_is_refused_and_left_untouched(prepare, cause):
    prepare()
    before = Path("state.db").read_bytes()
    with pytest.raises(InputError, match=cause):
        Store.open("state.db")
    assert Path("state.db").read_bytes() == before


def test_one_writer_but_any_readers():
    with_a_mute()
    with closing(Store.open("state.db")):
        with pytest.raises(InputError, match="in use by another bot"):
            Store.open("state.db")
        with closing(Store.read_only("state.db")) as reader:
            assert reader.mutes["m"] == MUTE


def running(*statements):
    return lambda database: [database.execute(statement) for statement in statements]


def test_a_migration_keeps_the_records_and_a_failed_one_changes_nothing(monkeypatch):
    with_a_mute()
    released = migrations.MIGRATIONS
    monkeypatch.setattr(migrations, "MIGRATIONS", (*released, running("DELETE FROM mutes", "NOT SQL")))
    with pytest.raises(InputError):
        Store.open("state.db")
    monkeypatch.setattr(migrations, "MIGRATIONS", (*released, running("CREATE TABLE later (id TEXT)")))
    with closing(Store.open("state.db")) as store:
        assert store.mutes["m"] == MUTE
    execute("SELECT * FROM later")


async def test_a_failed_write_leaves_memory_as_it_leaves_the_file():
    with closing(Store.open("state.db")) as store:
        execute("DROP TABLE preferences")
        with pytest.raises(StateError, match="no such table"):
            await store.save(store.mutes.put("m", MUTE), store.preferences.put("U1", Preferences()))
        assert "m" not in store.mutes and "no such table" in store.failure
        await store.save(store.clusters.put("prod", 1))
        assert store.failure is None
    with closing(sqlite3.connect("state.db")) as connection:
        assert connection.execute("SELECT * FROM mutes").fetchall() == []


async def test_a_write_that_rests_on_a_record_does_not_bring_it_back(state):
    with closing(Store.open(state)) as store:
        await store.save(store.mutes.put("m", MUTE))
        late = store.mutes.put("m", Mute("other", 1, "U1", "prod"), if_still=MUTE)
        await store.save(store.mutes.remove("m"))
        await store.save(late)
        assert not store.mutes


def test_a_file_of_schema_1_opens_whole():
    """The dump is frozen: every later version must still read it."""
    with closing(sqlite3.connect("state.db")) as connection:
        connection.executescript((Path(__file__).parents[2] / "data/state-1.sql").read_text())
    with closing(Store.open("state.db")) as store:
        (incident,) = store.incidents.all()
        assert (incident.condition.subject, incident.is_open) == ("wrk-1", True)
        assert store.deliveries[f"{incident.message}/{incident.channel}"].ts
        assert [mute.pattern for mute in store.mutes.all()] == ["wrk-2"]
        assert [(watch.awaits, watch.words) for watch in store.watches.all()] == [("fit", ("8", "h100"))]
        assert (dict(store.preferences), list(store.clusters)) == ({"U2": Preferences(wants_messages=False)}, ["prod"])
        assert store.records().gpu_time("model", ["prod"], 0, 2**40)


async def test_the_latest_of_many_runs_come_first_in_whatever_order_they_were_stored(state):
    runs = [JobRun(str(n), submitted=n, gpus=1, ended=2000 - n, name="two\nlines") for n in range(1000)]
    with closing(Store.open(state)) as store:
        await store.save(job_runs.put("c", random.Random(0).sample(runs, len(runs))))
        assert store.records().job_runs("c", 0, 600, list) == runs[:-601:-1]
        assert store.records().ended_since("c", 0, 600) == runs[:600]
