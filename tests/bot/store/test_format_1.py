"""A state file that the first release wrote while it watched the demo, 56 s into its story."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from bot.errors import InputError
from bot.model import GpuCount
from bot.model.incidents import Demand, Workload
from bot.notices.watches import post_for
from bot.store import Store
from bot.store.migrations import format_2
from tests.support.block_kit import text_of
from tests.support.bots import MONDAY, Demo, load_config

DUMP = Path(__file__).parents[2] / "data/state-1-demo.sql"
CONFIG = """
[notices]
channel = "CNOTICES"
check_every = "5s"
confirm_after = "10s"
recover_after = "10s"
[idle]
grace = "30s"
[people]
otter = "UOTTER"
"""


@pytest.fixture(autouse=True)
def released_file(isolated):
    with closing(sqlite3.connect("state.db")) as database:
        database.executescript(DUMP.read_text())


def test_its_sentences_become_values():
    with closing(Store.open("state.db")) as store:
        conditions = {incident.condition.subject: incident.condition for incident in store.incidents.all()}
        watches = {watch.words: watch for watch in store.watches.all()}
    assert len(conditions) == 8
    idle = conditions["robotics/sim-rollouts"]
    assert (idle.gpus, idle.demand) == ((GpuCount(7, "H100 80GB"),), Demand("H100 80GB", 1))
    assert idle.work == idle.owners == (Workload("robotics", "sim-rollouts", "ibis"),)
    maintenance = conditions["firmware (30 Dec)"]
    assert (maintenance.hosts, maintenance.gpus) == ("gpu[01-04]", (GpuCount(16),))
    assert {words: (watch.awaits, watch.options, watch.cluster) for words, watch in watches.items()} == {
        ("8", "h100"): ("fit", (("mem", "64G"),), None),
        ("2", "a100"): ("fit", (), "hpc"),
        ("node", "wrk-6"): ("back", (), "prod"),
        ("job", "train-42"): ("start", (), "prod"),
    }


@pytest.mark.slow
async def test_open_incidents_go_on_in_their_old_messages_with_no_repeat(slack, tmp_path):
    bot = Demo(slack, load_config(tmp_path, CONFIG), now=MONDAY + 60)
    old = {}
    for key, delivery in bot.store.deliveries.items():
        old[key] = {"channel": delivery.channel, "ts": delivery.ts, "text": "as the release sent it", "edits": 0}
        slack.messages.append(old[key])
    (down,) = (incident for incident in bot.store.incidents.all() if incident.condition.kind == "down")
    parent = old[f"{down.message}/CNOTICES"]

    await bot.run(70)
    await bot.close()
    assert parent["text"].startswith("🟢 wrk-6 is back") and len(slack.thread(parent)) == 1
    new = [message for message in slack.messages if message not in old.values() and not message.get("thread_ts")]
    assert sorted(message["text"].partition(".")[0] for message in new) == [
        "⚠️ wrk-13 has a GPU fault: GPU 1 has double-bit memory errors, and is used by nlp/tokenizer-sweep",  # news
        "✅ 2 A100s fit now on gpu04",  # it had ended, but was not yet sent
        "✅ 8 H100s fit now on wrk-7 (prod)",
        "✅ wrk-6 is back",
        "💤 vision/jupyter-otter (otter) has left 1 × A100 40GB idle since 27 Dec 21:00 UTC",  # its grace is over
        "🧊 chemistry/md-run #4102 looks stalled: for 15 min or more, all its GPUs have been pinned at 100% "
        "while drawing 74 W at most, as on gpu03",
    ]
    assert any("--gres=gpu:a100_80gb:2" in text_of(message) for message in new)


def test_the_terminal_reads_it_without_changing_it():
    before = Path("state.db").read_bytes()
    with closing(Store.read_only("state.db")) as store:
        assert len(store.incidents) == 8 and store.records().gpu_time("model", ["prod"], 0, 2**40)
    assert Path("state.db").read_bytes() == before


def test_one_that_cannot_be_migrated_is_left_untouched():
    with closing(sqlite3.connect("state.db")) as database, database:
        database.execute("""UPDATE watches SET body = '{"id": "x"}'""")
    before = Path("state.db").read_bytes()
    with pytest.raises(InputError, match="damaged"):
        Store.open("state.db")
    assert Path("state.db").read_bytes() == before


@pytest.mark.parametrize(
    ("text", "counts"),
    [
        ("1 × A100 80GB, 4 × A100 1g.10gb and 1 × MIG", [(1, "A100 80GB"), (4, "A100 1g.10gb"), (1, "MIG")]),
        ("8 GPUs", [(8, "")]),
        ("1,024", [(1024, "")]),
        ("no GPUs", []),
    ],
)
def test_every_way_that_it_counted_gpus(text, counts):
    assert [(count["number"], count["model"]) for count in format_2._gpu_counts(text)] == counts


@pytest.mark.parametrize(
    ("command", "awaits", "said"),
    [
        ("watch 1", "", "1 GPU fits now on gpu04 (hpc)."),
        ("watch 2 l40s nodes=9", "", "2 L40S GPUs fit now on a, b, c and 6 more."),
        ("watch 2 a100 1g.10gb", "", "2 A100 1g.10gb slices fit now on wrk-21."),
        ("watch 1 t4 shared", "", "1 T4 share fits now on wrk-22."),
        ("watch 4 h100 80gb", "", "4 H100s of 80 GB or more fit now on wrk-7."),
        ("watch node wrk-6", "back", "wrk-6 is back."),
        ("watch node wrk-6", "empty", "wrk-6 is empty."),
        ("watch job train-42", "", "train-42 has started, on wrk-1 and wrk-2."),
        ("watch job train-42", "", "train-42 has left the queue: it ran and finished, or it was removed."),
    ],
)
def test_every_way_that_it_ended_a_watch(command, awaits, said):
    with closing(sqlite3.connect("state.db")) as database, database:
        changed = json.dumps({"command": command, "awaits": awaits, "outcome": said})
        database.execute("UPDATE watches SET body = json_patch(body, ?) WHERE id = '347b2b94f947'", (changed,))
    with closing(Store.open("state.db")) as store:
        assert post_for(store.watches["347b2b94f947"]).document.headline == f"{said} That ends your watch."
