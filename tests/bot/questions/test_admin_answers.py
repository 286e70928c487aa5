"""The map, incidents, demand, money and GPU faults."""

import csv
import io

import pytest

from bot.config import Idle, Prices
from bot.errors import UpstreamError
from bot.model import Device
from bot.model.job_runs import JobRun
from bot.model.units import DAY, HOUR
from bot.sources.telemetry.window import Window
from bot.status.accounting import price_of
from bot.status.faults import faults_of
from bot.store import history, job_runs
from handlers.printing.spreadsheet import write_csv
from handlers.slack import blocks
from tests.support.bots import MONDAY, Upstream
from tests.support.objects import A100, H100, node, pod, small_cluster

PRICES = "[prices]\ncurrency = 'EUR'\nper_hour = { h100 = 2.5 }"


def test_the_map_has_a_cell_for_each_gpu(ask):
    lines = ask(small_cluster(), "map --width 38").out.splitlines()
    assert {"wrk-1 ########", "wrk-3 ###.....", "wrk-4 ##~~~~~~", "wrk-5 xxxxxxxx", "wrk-2 ...."} <= {
        item for line in lines for item in line.strip().split("   ")
    }
    assert max(map(len, lines)) <= 38
    assert {row["node"] for row in ask(small_cluster(), "map a100 -o json").json["map"]} == {"wrk-2"}


def test_a_large_map_has_a_cell_for_each_node(ask, tmp_path):
    items = [node(f"n{n}", cordoned=n < 7) for n in range(100)] + [pod(f"a/p{n}", f"n{n}", 8) for n in range(7, 40)]
    rows = [line for line in ask(items, "map --chart map.png").out.splitlines() if line.startswith("  ")]
    assert "".join(map(str.strip, rows)) == "x" * 7 + "#" * 33 + "." * 60
    assert (tmp_path / "map.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
async def test_incidents_add_up_and_link_to_their_threads(timeline, slack):
    bot, cluster = await timeline([node("wrk-1"), node("wrk-2"), pod("a/train", "wrk-1", 8)])
    for _ in range(2):
        cluster.put(node("wrk-1", ready="Unknown"))
        await bot.run(HOUR, every=60)
        cluster.put(node("wrk-1"))
        await bot.run(2 * HOUR, every=300)
    reply = await bot.reply("incidents 1d")
    rows = reply.json()["incidents"]
    assert [(row["kind"], row["gpu_hours"], row["jobs_lost"]) for row in rows] == [("down", 8, [])] * 2
    assert reply.json()["repeat_offenders"] == [{"node": "wrk-1", "times": 2}]
    first_notice = slack.messages[0]["ts"].replace(".", "")
    assert f"<https://slack.com/archives/CNOTICES/p{first_notice}|thread>" in str(
        blocks.message(reply, "private", "/g")
    )
    assert "no incident" in await bot.ask("incidents wrk-2 1d") and "no incident" in await bot.ask("incidents 1h")


def test_a_node_that_is_down_now_is_an_incident_without_any_record(ask):
    (row,) = ask([node("wrk-1", ready="Unknown"), node("wrk-2")], "incidents -o json").json["incidents"]
    assert (row["node"], row["ended"], row["source"]) == ("wrk-1", None, "cluster")


async def test_demand_names_what_people_waited_for(timeline):
    bot, _ = await timeline([node("wrk-1")])

    def runs(model, waits, **more):
        for number, hours in enumerate(waits):
            at = MONDAY - 5 * DAY + number * 10 * HOUR
            yield JobRun(f"a/{model}{number}", at, 4, at + hours * HOUR, at + 9 * HOUR, team="a", model=model, **more)

    past = [
        *runs("H100", [1, 2, 3, 4, 8], cause="resources"),
        *runs("A100", [1] * 5, cause="quota"),
        *runs("L4", [2] * 5, cause="resources", is_fragmented=True),
        *runs("T4", [0] * 5),
        *runs("V100", [5] * 5, cause="dependency"),
    ]
    await bot.store.save(job_runs.put("prod", past))
    rows = {row["model"]: row for row in (await bot.reply("demand")).json()["models"]}
    assert {model: row["mostly_for"] for model, row in rows.items()} == {
        "H100": "hardware", "A100": "quota", "L4": "fragmentation", "T4": None, "V100": None
    }  # fmt: skip
    assert [rows["H100"][key] for key in ("median_wait", "worst_tenth_wait", "hours_with_a_queue")] == [
        3 * HOUR,
        8 * HOUR,
        18,
    ]
    assert "A higher quota of A100 for a." in await bot.ask("demand") and "no history" in await bot.ask("demand 1d")


@pytest.mark.parametrize(
    ("label", "price"),
    [
        ("A100 40GB", 1),
        ("A100 80GB", 2),
        ("A10 24GB", None),
        ("A100 1g.10gb", 0.2),
        ("A100 3g.40gb", None),
        ("A100 40GB shared", None),
    ],
)
def test_no_price_is_invented(label, price):
    assert price_of(Prices(per_hour={"a100": 1, "A100-80GB": 2, "a100 1g.10gb": 0.2}), label) == price


@pytest.mark.slow
def test_there_is_no_money_without_prices(gpus):
    for words in ("idle", "top", "report"):
        assert "$" not in gpus(f"--demo {words}").out and "cost" not in gpus(f"--demo {words} -o json").out


async def test_money_and_the_period_before(timeline):
    bot, _ = await timeline([node("h", 8, H100), node("a", 8, A100), pod("x/p", "h", 4), pod("x/q", "a", 1)], PRICES)
    sample = {("used", "H100 80GB", "x"): 4, ("idle", "H100 80GB", "y"): 2, ("used", "A100 40GB", "x"): 1}
    await bot.store.save(history.add("prod", MONDAY - 10 * HOUR, MONDAY, sample))
    await bot.store.save(history.add("prod", MONDAY - 15 * HOUR, MONDAY - 10 * HOUR, {("used", "H100 80GB", "x"): 8}))
    of_y = await bot.ask("report 10h ns=y")
    assert "cost €50.00, of which €50.00 went on idle" in of_y and "A100" not in of_y
    report = await bot.ask("report 10h")
    assert "5.0 GPUs were in use and 2.0 idle. In the period before: 8.0 and 0" in report
    assert "≥€150" in report and "leaves out A100 40GB" in report and "≥€10.00" in await bot.ask("top")


@pytest.mark.slow
def test_text_stays_text_in_a_spreadsheet(gpus):
    names = ["=1+1", "+x", "-x", "@x", " =x", "1e5", "3-4", "007", "true"]
    file = io.StringIO()
    write_csv([[*names, "3d-vision", 'a,"b"', 1.5]], file)
    assert next(csv.reader([file.getvalue()])) == [*(f"'{name}" for name in names), "3d-vision", 'a,"b"', "1.5"]
    rows = list(csv.DictReader(gpus("--demo report ns=nlp -o csv").out.splitlines()))
    assert [row["name"] for row in rows if row["by"] == "team"] == ["nlp"] and gpus("--demo busy -o csv").status == 2


def gpu(**more):
    return Device(("wrk-1",), "GPU-1", "0", workloads=(("a", "train"),), utilization=90, **more)


def test_an_xid_is_new_only_once_we_have_seen_it_come():
    window = Window(Idle())
    seen = [(0, 79), (60, 79), (120, 48), (HOUR, 48), (2 * HOUR, 48), (2 * HOUR + 60, 13)]
    faults = [faults_of(window.record([gpu(last_xid=xid)], at)[0]) for at, xid in seen]
    assert faults == [(), (), ("xid",), ("xid",), (), ()]
    assert faults_of(Device(("wrk-1",), last_xid=79)) == ("xid",)  # it says nothing else any more


@pytest.mark.slow
async def test_a_gpu_fault_is_a_notice_that_missing_telemetry_does_not_end(timeline, slack):
    cluster = Upstream([node("wrk-1"), pod("a/train", "wrk-1")])
    cluster.devices = [gpu()]
    bot, _ = await timeline(upstream=cluster)
    cluster.devices = [gpu(faults=("row_remap_failed",))]
    await bot.run(300)
    assert (
        "wrk-1 has a GPU fault: GPU 0 has bad memory (a row remap failed), and is used by a/train"
        in slack.messages[0]["text"]
    )
    assert "wrk-1 has a GPU fault" in await bot.ask("free 1")
    for missing in (UpstreamError("away"), []):
        cluster.devices = missing
        await bot.run(600)
    assert len(slack.messages) == 1 and "has a GPU fault" in slack.messages[0]["text"]
    cluster.devices = [gpu()]
    await bot.run(600)
    assert "shows no more GPU faults" in slack.messages[0]["text"]


def test_a_driver_is_compared_only_with_the_same_model_s(ask):
    def with_driver(name, labels, version):
        return node(name, 8, labels | {"nvidia.com/cuda.driver-version.full": version})

    items = [with_driver(f"h{n}", H100, "550.1" if n else "570.2") for n in range(3)] + [with_driver("a", A100, "535")]
    assert [(it["node"], it["usual"]) for it in ask(items, "health -o json").json["odd_drivers"]] == [("h0", "550.1")]
