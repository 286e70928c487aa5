"""A state that the release of format 5 wrote in 8 minutes of watching three clusters, on both databases.

`state-5-site.json` has its config, and the clusters as it last saw them. `state-5-codes.json` has the further
reasons that it could have stored.
"""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import msgspec
import psycopg
import pytest

from bot.errors import InputError, StateError
from bot.model import Device
from bot.model.records import Asked, Preferences
from bot.model.units import GIB
from bot.notices import job_alerts, watches
from bot.status.accounting import report_of
from bot.store import Store
from bot.store.sql import is_postgres
from tests.support.bots import Timeline, Upstream, load_config
from tests.support.objects import node

DATA = Path(__file__).parents[2] / "data"
DUMP = (DATA / "state-5.sql").read_text()
SITE = json.loads((DATA / "state-5-site.json").read_text())
CODES = json.loads((DATA / "state-5-codes.json").read_text())
COUNTS = {"incidents": 22, "deliveries": 62, "mutes": 5, "watches": 19, "alerts": 29, "clusters": 3, "preferences": 3}
CLUSTERS = ("prod", "hpc", "lab")


def execute(state, statement, *values):
    if not is_postgres(state):
        with closing(sqlite3.connect(state)) as database, database:
            return database.execute(statement, values).fetchall()
    with psycopg.connect(state) as database:
        result = database.execute(statement.replace("?", "%s"), values)
        return result.fetchall() if result.description else []


@pytest.fixture(autouse=True)
def released(state):
    """The two databases have the same tables, and differ in where they note the format."""
    if is_postgres(state):
        with psycopg.connect(state, autocommit=True) as database:
            database.execute(DUMP.replace("PRAGMA user_version = 5", "CREATE TABLE gpus_format AS SELECT 5 AS version"))
    else:
        with closing(sqlite3.connect(state)) as database:
            database.executescript(DUMP)


def add_one_like(state, table, key, new_key, change):
    ((body,),) = execute(state, f"SELECT body FROM {table} WHERE id = ?", key)
    execute(state, f"INSERT INTO {table} VALUES (?, ?)", new_key, json.dumps(change(json.loads(body))))


def runs_in(store):
    return [run for cluster in CLUSTERS for run in store.records().job_runs(cluster, 0, 1000, list)]


def alert_about(store, name):
    (alert,) = (alert for alert in store.alerts.values() if alert.workload.name == name)
    return alert


def told_of(alert):
    return str(job_alerts.post_for(alert, "U1").document.headline)


def unread_keys(stored, record):
    """msgspec passes over a key that its struct lacks, so a renamed field would be lost without a word."""
    if isinstance(stored, list):
        for item, part in zip(stored, record, strict=True):
            yield from unread_keys(item, part)
    elif isinstance(stored, dict) and isinstance(record, msgspec.Struct):
        for key in stored.keys() - {record.__struct_config__.tag_field}:
            if key in record.__struct_fields__:
                yield from unread_keys(stored[key], getattr(record, key))
            else:
                yield f"{type(record).__name__}.{key}"


def unread_in(state, store):
    unread = set()
    for table in COUNTS:
        for key, body in execute(state, f"SELECT id, body FROM {table}"):
            unread.update(unread_keys(json.loads(body), getattr(store, table)[key]))
    runs = {(run.id, run.submitted): run for run in runs_in(store)}
    for run_id, submitted, body in execute(state, "SELECT id, submitted, body FROM job_runs"):
        unread.update(unread_keys(json.loads(body), runs[run_id, submitted]))
    return unread


@pytest.mark.parametrize("opening", [Store.open, Store.read_only], ids=["the bot", "a terminal"])
def test_it_opens_whole(state, opening):
    with closing(opening(state)) as store:
        assert {table: len(getattr(store, table)) for table in COUNTS} == COUNTS
        assert len(runs_in(store)) == 49
        assert dict(store.preferences) == {
            "UGUEST": Preferences("heron", "zh"),
            "ULYNX": Preferences(language="es", wants_messages=False),
            "UQUIET": Preferences(wants_messages=False),
        }
        conditions = {incident.condition.subject: incident.condition for incident in store.incidents.values()}
        assert [conditions[name].cards for name in ("down-over", "faulty", "g3", "shared")] == [8, 1, 4, 0]
        exit_codes = {run.name: run.ending.exit_code for run in runs_in(store) if run.ending}
        assert [exit_codes[name] for name in ("finishes", "fails", "evicted", "vanishes")] == [0, 3, None, None]
        (pair,) = (watch.outcome.role for watch in store.watches.values() if watch.words == ("2", "h100"))
        assert (pair.members, pair.shape.amounts) == (2, {"cpu": 6000, "memory": 64 * GIB})
        hours = store.records().gpu_time("model", ["prod"], 0, 2**40)
        assert [it.seconds for it in hours if it.category == "observed"] == [500]
        by_user = report_of(store.records().gpu_time, ["prod"], 0, 2**40).by_user
        assert list(by_user) == ["(unattributed)"] and by_user["(unattributed)"]["used"] == pytest.approx(7560 / 3600)


def test_a_terminal_leaves_it_to_the_release_that_still_runs(state):
    Store.read_only(state).close()
    assert len(execute(state, "SELECT * FROM opt_outs")) == 2


def test_each_alert_still_says_what_stood_in_the_way(state):
    expected = {
        "amd": ["amd.com/gpu"],
        "gpus": ["8"],
        "cpus": ["100 CPUs", "64"],
        "memory": ["900 GiB", "512 GiB"],
        "slurm-memory": ["400 GiB", "250 GiB"],
        "selector": ["zone=moon"],
        "taint": ["team=physics"],
        "too-wide": ["15", "40"],
        "too-small": ["Kueue", "quota"],
        "misconfigured": ["Kueue", "queue"],
        "other-namespace": ["Kueue", "namespace"],
        "no-such-resource": ["Kueue", "resource"],
        "lost-gang": ["queue"],
        "partition-time": ["short allows 1 h at most"],
        "partition-nodes": ["wide", "3 nodes"],
        "partition-refuses": ["private", "otter"],
        "partition-absent": ["cpu"],
        "over-quota": ["QOS small", "2 GPUs"],
        "below-minimum": ["QOS big", "2 GPUs"],
        "dependency-failed": ["depends"],
    }
    with closing(Store.open(state)) as store:
        for name, parts in expected.items():
            reason = told_of(alert_about(store, name)).partition(": ")[2]
            assert all(part in reason for part in parts), (name, reason)


def test_each_watch_that_has_ended_still_says_how(state):
    with closing(Store.open(state)) as store:
        said = " ".join(watches.post_for(it).document.headline for it in store.watches.values() if it.ended)
    for part in (
        "2 nodes with 2 H100s each fit now",
        "1 1g.10gb slice fits now on sliced",
        "may be keeping the node for a job that waits",
        "down-over is back",
        "emptied is empty",
        "runs/starts has started",
        "runs/withdrawn has left the queue",
        "runs/finishes finished",
        "exit code 3",
        "out of memory",
        "1 l40s expired",
    ):
        assert part in said


def test_every_reason_that_it_could_have_stored_opens_and_no_figure_goes_unread(state):
    def with_every_trouble(incident):
        troubles = [{"code": code, "during": {"code": code}} for code in CODES["troubles"]]
        return incident | {"condition": incident["condition"] | {"troubles": troubles, "stranded": 8}}

    def with_every_doubt(watch):
        return watch | {"outcome": {"code": "fits", "unjudged": [{"code": code} for code in CODES["unjudged"]]}}

    add_one_like(state, "incidents", "3b41ab1d5f38", "more", with_every_trouble)
    add_one_like(state, "watches", "03780965b997", "more", with_every_doubt)
    for number, obstacle in enumerate(CODES["obstacles"]):
        like = "prod never never/gpus 1798415400"
        add_one_like(state, "alerts", like, f"more {number}", lambda alert, it=obstacle: alert | {"obstacle": it})
    with closing(Store.open(state)) as store:
        assert len(store.incidents["more"].condition.troubles) == len(CODES["troubles"])
        assert len(store.watches["more"].outcome.unjudged) == len(CODES["unjudged"])
        assert all(": " in told_of(store.alerts[f"more {number}"]) for number in range(len(CODES["obstacles"])))
        assert unread_in(state, store) == set()


def test_one_that_cannot_be_migrated_is_refused_and_stays_as_it_was(state):
    add_one_like(state, "incidents", "3b41ab1d5f38", "broken", lambda incident: incident | {"condition": {}})
    for opening in (Store.open, Store.read_only):
        with pytest.raises(InputError, match="broken in incidents is malformed"):
            opening(state)
    assert len(execute(state, "SELECT * FROM opt_outs")) == 2


async def test_a_replica_of_that_release_can_write_no_more(state):
    """Each of its writes begins with this statement."""

    def as_the_release_does(transaction):
        transaction.database.execute("SELECT name, number FROM revisions")

    with closing(Store.open(state)) as store:
        await store.save(store.asked.put("here", Asked("free 4", 1)))
        with pytest.raises(StateError):
            await store.save(as_the_release_does)


@pytest.mark.slow
async def test_the_bot_goes_on_from_it_with_no_repeat(slack, state, tmp_path):
    prod, hpc, lab = Upstream(SITE["objects"]), Upstream(), Upstream()
    prod.devices = msgspec.convert(SITE["devices"], list[Device])
    hpc.slurm, lab.error = SITE["slurm"], "connection refused"
    bot = Timeline(slack, load_config(tmp_path, SITE["config"], state), prod, hpc, lab, now=SITE["now"])
    old = {}
    for key, delivery in bot.store.deliveries.items():
        old[key] = {"channel": delivery.channel, "ts": delivery.ts, "text": "as the release sent it", "edits": 0}
        slack.member_of.add(delivery.channel)
    slack.messages += old.values()
    (down,) = (incident for incident in bot.store.incidents.values() if incident.condition.subject == "lost-open")

    def news():
        return sorted((it["channel"], it["text"]) for it in slack.messages[len(old) :])

    await bot.run(60)
    (_, fits), (_, never) = unsent = news()  # it had recorded these two, and stopped before it sent them
    assert [channel for channel, _ in unsent] == ["DUIBIS", "DUIBIS"]
    assert "3 H100s fit now" in fits and "never/unsent can never start" in never and "70 CPUs" in never
    assert bot.is_muted("muted-2") and bot.is_muted("spare-9") and not bot.is_muted("full")

    prod.put(node("lost-open"))
    prod.remove("long")
    await bot.run(60)
    await bot.close()
    (reply,) = slack.thread(old[f"{down.message}/CNOTICES"])
    assert "lost-open has its GPUs back" in reply["text"]
    assert [channel for channel, _ in news()] == ["CNOTICES", "DUIBIS", "DUIBIS", "DUOTTER", "DUOTTER"]
