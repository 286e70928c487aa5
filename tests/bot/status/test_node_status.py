"""What is out, faulty, reserved or stranded on a node, and that every answer says so."""

import json
import re
import time

import pytest

from bot.model import Trouble
from bot.model.units import HOUR, MINUTE
from bot.questions.registry import questions
from bot.status import fleet
from tests.support import slurm_records
from tests.support.objects import A100, node, pod

NAMING_A_NODE = ("health", "node {}", "nodes", "map", "impact {}", "busy", "busy {}", "overview", "incidents")
OF_A_JOB = {"ownerReferences": [{"kind": "Job", "name": "train", "controller": True}]}


def calls_it_faulty(text, name):
    return any(re.search(rf"{name}\b.*(has a GPU fault|faulty|FAULTY)", line) for line in text.splitlines())


@pytest.mark.parametrize("words", NAMING_A_NODE)
@pytest.mark.slow
def test_the_terminal_reads_telemetry_for_each_question_that_would_name_a_faulty_node(gpus, words):
    assert calls_it_faulty(gpus(f"--demo {words.format('wrk-13')} --width 200").out, "wrk-13")


@pytest.mark.parametrize("verb", ["free", "snippet"])
def test_so_it_does_for_those_that_offer_a_node(verb):
    assert "telemetry" in questions()[verb].reads


@pytest.mark.slow
@pytest.mark.parametrize("words", ["nodes wrk-13", "node wrk-13"])
def test_json_has_the_faults_of_every_source(gpus, words):
    (row,) = gpus(f"--demo {words} -o json").json["nodes"]
    assert row["faults"] == ["GPU 1 has double-bit memory errors, and is used by nlp/tokenizer-sweep"]
    assert row["state"] == "ready"


async def test_a_new_fault_shows_everywhere(timeline, slack, monkeypatch):
    known = fleet.faults_on
    new = (Trouble("quoted", "its fan is loose"),)
    monkeypatch.setattr(fleet, "faults_on", lambda node, devices: known(node, devices) + new * (node.name == "n1"))
    bot, _ = await timeline([node("n1"), node("n2"), pod("a/p", "n1")])
    await bot.run(5 * MINUTE)
    for words in (*NAMING_A_NODE, "home", "free", "snippet"):
        text = await bot.ask(words.format("n1"))
        assert calls_it_faulty(text, "n1") and not re.search(r"n2 +(has a|faulty)", text), words
    assert "n1 has a GPU fault: its fan is loose" in slack.parents()[0]["text"]


@pytest.mark.slow
def test_a_fault_with_no_record_has_no_known_start(gpus):
    began = {row["node"]: row["began"] for row in gpus("--demo incidents -o json").json["incidents"]}
    assert began["wrk-13"] is None and began["wrk-14"] is None
    assert began["wrk-15"] and began["gpu06"]  # their clusters say since when they are drained


def test_many_faulty_nodes_are_counted(ask):
    text = ask([node(f"n{n}", healthy=7) for n in range(5)], "map").out
    assert text.count("has a GPU fault: ") == 3 and "2 more nodes have GPU faults: see health." in text


@pytest.mark.slow
def test_the_demo_has_one_count_of_what_is_out(gpus):
    assert "4 of 32 GPU nodes are out or faulty. 7 GPUs are out of service." in gpus("--demo health").out
    assert "and 7 out of service." in gpus("--demo map --width 200").out
    assert re.findall(r"(\d+) GPUs are out of service", gpus("--demo --width 200").out) == ["3", "4"]


def test_slices_that_are_out_are_counted_apart_from_cards(ask):
    labels = {"nvidia.com/gpu.product": "NVIDIA-A100-SXM4-80GB", "nvidia.com/gpu.count": "2"}
    items = [node("mig", {"nvidia.com/mig-1g.10gb": 14}, labels, ready="Unknown"), node("whole", 4, cordoned=True)]
    for words in ("health", "overview"):
        assert "4 GPUs and 14 slices are out of service." in ask(items, f"{words} --width 200").out
    assert {row["node"]: row["gpus"] for row in ask(items, "health -o json").json["out"]} == {"mig": 2, "whole": 4}


def cells(answer):
    return [{cell: n for cell, n in row.items() if isinstance(n, int) and n} for row in answer.json["map"]]


def test_a_reservation_of_a_part_of_a_node_takes_nothing_out(slurm):
    now = int(time.time())
    window = slurm_records.reservation("course", "g", now - HOUR, now + HOUR) | {"tres": "cpu=2,gres/gpu=3"}
    reply = {"nodes": [slurm_records.node("g", state=["IDLE", "RESERVED"])], "jobs": [], "reservations": [window]}
    assert cells(slurm("map -o json", **reply)) == [{"free": 1, "reserved": 3}]


def test_the_shards_of_a_card_that_is_held_whole_are_not_out(slurm):
    sharded = slurm_records.node("g", 1, ["MIXED"], gres="gpu:a100:2,shard:a100:8")
    reply = {"nodes": [sharded], "jobs": [slurm_records.job(1, "g", 1)]}
    assert cells(slurm("map -o json", **reply)) == [{"free": 1, "busy": 1}, {"free": 4, "busy": 4}]


def test_gpus_whose_use_is_hidden_are_neither_free_nor_out(slurm):
    hidden = slurm_records.node("g", state=["MIXED"], gres_used="", alloc_cpus=4)
    assert cells(slurm("map -o json", nodes=[hidden], jobs=[])) == [{"unknown": 4}]


def test_only_where_jobs_need_a_partition_is_a_node_without_one_stranded(ask, slurm):
    assert cells(slurm("map -o json", nodes=[slurm_records.node("g", partitions=[])], jobs=[])) == [{"stranded": 4}]
    assert cells(ask([node("n", 4)], "map -o json")) == [{"free": 4}]


def test_a_cordoned_node_whose_pods_are_unseen_is_only_called_closed(gpus, tmp_path):
    (tmp_path / "nodes.json").write_text(json.dumps({"kind": "List", "items": [node("n1", cordoned=True)]}))
    for words in ("health", "node n1", "nodes", "overview", "incidents"):
        text = gpus(f"{words} --file nodes.json").out.lower()
        assert "closed" in text and "drain" not in text, words


async def test_a_drain_is_called_what_it_is_now_even_before_the_next_check(timeline):
    bot, cluster = await timeline([node("n1", cordoned=True), pod("a/p", "n1")])
    await bot.run(5 * MINUTE)
    for words in ("health", "incidents", "node n1", "home"):
        text = await bot.ask(words)
        assert "draining" in text and "drained" not in text, words
    cluster.remove("p")
    bot.now += MINUTE
    for words in ("health", "incidents"):
        text = await bot.ask(words)
        assert "drained" in text and "draining" not in text, words


async def test_a_node_that_is_back_is_in_no_open_incident_while_its_notice_waits(timeline, slack):
    bot, cluster = await timeline([node("n1", ready="Unknown")], notices='recover_after = "1h"')
    await bot.run(5 * MINUTE)
    cluster.put(node("n1"))
    await bot.run(5 * MINUTE)
    assert "n1 is down" in slack.parents()[0]["text"] and "is healthy" in await bot.ask("health")
    (row,) = (await bot.reply("incidents")).json()["incidents"]
    assert row["ended"] and "ongoing" not in await bot.ask("node n1") and "n1" not in await bot.ask("home")


def member(number, on):
    return pod(f"a/train-{number}", on, 8, meta=OF_A_JOB)


def stranded_in(slack):
    return re.findall(r"That leaves (\d+) more GPUs waiting", json.dumps(slack.parents()[0]["blocks"]))


async def test_a_notice_s_stranded_gpus_follow_the_job(timeline, slack):
    bot, cluster = await timeline([node(f"n{n}") for n in range(4)] + [member(n, f"n{n}") for n in range(3)])
    for change, stranded in (
        (lambda: cluster.put(node("n0", ready="Unknown")), ["16"]),
        (lambda: cluster.put(member(0, None)), ["16"]),  # evicted, and made again
        (lambda: cluster.remove("train-2"), ["8"]),
        (lambda: cluster.put(member(0, "n3")), []),
    ):
        change()
        await bot.run(3 * MINUTE)
        assert stranded_in(slack) == stranded
    assert "It was running a/train." in json.dumps(slack.parents())


async def test_a_job_on_several_nodes_that_are_down_is_named_and_counted_once(timeline, slack):
    items = [node(f"n{n}", 9) for n in range(3)] + [member(n, f"n{n}") for n in range(3)] + [pod("b/other", "n0")]
    bot, cluster = await timeline(items)
    cluster.put(node("n0", 9, ready="Unknown"), node("n1", 9, ready="Unknown"))
    await bot.run(3 * MINUTE)
    assert stranded_in(slack) == ["8"] and json.dumps(slack.parents()[0]["blocks"]).count("a/train") == 1


def test_the_representative_node_is_the_commonest(ask):
    items = [node("big", 8), node("s1", 4, A100, cpu=32), node("s2", 4, A100, cpu=32)]
    assert ask(items, "nodes summary").out.startswith("The most common node has 4 × A100 40GB, 32 CPUs")


def test_a_node_says_why_its_free_gpus_take_no_job(slurm):
    cluster = {"nodes": [slurm_records.node("g", 0, ["IDLE", "COMPLETING"])], "jobs": []}
    for words in ("free 4", "node g"):
        assert "a job on it is still ending" in slurm(words, **cluster).out


def test_a_faulty_node_is_still_reserved(ask):
    items = [node("kept", healthy=7, taints=["team=bio"]), node("open")]
    assert "Reserved: kept." in ask(items, "").out
    assert [row["node"] for row in ask(items, "health -o json").json["out"]] == ["kept"]
