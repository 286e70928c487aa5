"""`free` and `impact` answer in their first line, and say little else until they are asked for more."""

import itertools
import json
import random
from pathlib import Path

import pytest

from bot.store import Store
from bot.wording.document import MARKS, Line, Note
from handlers.printing import terminal
from tests.support import slurm_records
from tests.support.bots import Demo, Timeline, load_config
from tests.support.golden import CONFIG, OWNER, QUESTIONS
from tests.support.objects import A100, GPU, H100, node, pod, quota
from tests.support.random_clusters import RandomKubernetes, RandomSlurm

OUR_OWN_WORDS = ("lacks only", "another form", "would touch", "nearest node", "pod slots")


def first_line(run):
    """With the rest of the opening paragraph, however the terminal wrapped it."""
    return " ".join((run.out or run.err).partition("\n\n")[0].split())


def assert_brief(reply):
    document, now = reply.document, terminal.moment_of(reply, None)
    lines = list(itertools.takewhile(lambda part: isinstance(part, Line | Note), document.body))
    texts = [[MARKS[document.tone], " ", document.headline], *(line.text for line in lines)]
    said = " ".join(terminal.plain(text, now) for text in texts)
    assert len(said.split()) <= 60 and sum(isinstance(line, Line) for line in lines) <= 3, said
    assert not [words for words in OUR_OWN_WORDS if words in said], said


@pytest.mark.slow
async def test_the_demo_s_answers_are_brief(slack, tmp_path):
    bot = Demo(slack, load_config(tmp_path, CONFIG))
    asked = [words for words in QUESTIONS if words.startswith(("free", "impact ")) and "h1000" not in words]
    asked += ["free 8 nodes=4", "free 8 a100", "free h100 ns=nlp", "free 8 nodes=9 cpu=200 mem=9T", "impact wrk-* gpu*"]
    for words in asked:
        assert_brief(await bot.reply(words, OWNER))
    await bot.close()


@pytest.mark.slow
@pytest.mark.parametrize("scheduler", [RandomKubernetes, RandomSlurm])
async def test_random_clusters_answers_are_brief_and_count_as_the_overview_does(scheduler, slack, tmp_path):
    for seed in range(8):
        cluster = scheduler(random.Random(seed))
        bot = Timeline(slack, load_config(tmp_path, cluster.config), cluster.upstream, open_store=Store.in_memory)
        asked = ["free", "free 4", "free 8", "free 16", "free 4 nodes=3", "free 2 cpu=60", "free 8 nodes=9 mem=9T"]
        for words in [*asked, "impact wrk*", *(f"impact {name}" for name in cluster.nodes)]:
            assert_brief(await bot.reply(words))
        models = (await bot.reply("overview")).json()["models"]
        free, total = (sum(row[key] for row in models) for key in ("free", "total"))
        assert (await bot.reply("free")).document.headline.startswith(f"{free} of {total} GPUs ")
        await bot.close()


MIXED = [node("a"), node("b"), node("c", 4, A100), pod("x/p", "a", 5)]


@pytest.mark.parametrize(
    ("words", "answer"),
    [
        ("free", "✅ 15 of 20 GPUs are free. The most on one node is 8."),
        ("free h100s", "✅ 11 of 16 H100s are free. The most on one node is 8."),
        ("free 80gb", "✅ 11 of 16 GPUs of 80 GB or more are free."),
        ("free a100 cpu=99", "❌ 4 of 4 A100s are free. Your job can never start there. It asks for 99 CPUs"),
        ("free 1 a100", "✅ 1 A100 fits now on c"),
        ("free b200", "❌ There is no B200 here. Try a100 or h100."),
    ],
)
def test_without_a_number_the_answer_is_a_count(ask, words, answer):
    assert first_line(ask(MIXED, words)).startswith(answer)


def test_a_count_says_what_the_asker_cannot_use(ask):
    full = quota("nlp", {f"requests.{GPU}": 2}, {f"requests.{GPU}": 2})
    over = first_line(ask([node("a"), pod("nlp/p", "a", 2), full], "free ns=nlp"))
    assert over.startswith("❌ 6 of 8 GPUs are free. But your job would have to wait. It would be 1 GPU over quota")
    assert "Your job can't use 8 of them now." in ask([node("a"), node("b", cpu=4)], "free cpu=8").out
    promised = [node("a"), pod("x/next", None, 8, status={"nominatedNodeName": "a"})]
    assert "promised to x/next" in first_line(ask(promised, "free"))
    assert first_line(ask([node("a"), pod("x/p", "a", 8)], "free")).startswith("❌ 0 of 8 GPUs are free.")


@pytest.mark.parametrize("side_issue", [{"taints": ["team=x"]}, {"cordoned": True}])
def test_a_no_leads_with_the_nodes_that_the_job_could_use(ask, side_issue):
    items = [node("a"), node("b"), pod("x/p", "a", 6), pod("x/q", "b", 6), node("other", **side_issue)]
    assert ask(items, "free 4 -o json").json["causes"][0]["code"] == "too_few_free"
    assert "won't take it" not in ask(items, "free 4").out and "won't take it" in ask(items, "free 4 -v").out


def test_the_only_node_that_is_large_enough_is_no_side_issue(ask):
    items = [node("small", 4), node("large", cordoned=True)]
    assert ask(items, "free 8 -o json").json["causes"][0]["code"] == "node_closed"


def test_a_missing_toleration_comes_after_what_is_harder_to_mend(ask):
    Path("job.json").write_text(json.dumps(pod("job", cpu=200)))
    causes = ask([node("a", taints=[GPU])], "free -f job.json -o json").json["causes"]
    assert [cause["code"] for cause in causes] == ["nodes_too_small", "untolerated_taint"]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("-p gpus -G1", ["no partition gpus", "mean gpu?"]),
        ("-p zzz -G1", ["no partition zzz", "Try gpu."]),
        ("--gres=gpu:a1000:1", ["a1000", "mean a100?"]),
        ("--gres=gpu:tesla:1", ["gpu:tesla", "Try a100."]),
        ("--gres=gpus:1", ["GRES gpus", "mean gpu?"]),
    ],
)
def test_a_wrong_name_in_a_script_is_the_first_line(slurm, options, words):
    Path("job.sh").write_text(f"#!/bin/bash\n#SBATCH {options}\n")
    line = first_line(slurm("free -f job.sh", nodes=[slurm_records.node("g", partitions=["gpu"])]))
    assert all(it.lower() in line.lower() for it in words) and "never fit" not in line, line


@pytest.mark.parametrize(
    ("manifest", "meant"),
    [
        (pod("job", nodeSelector={f"{GPU}.product": "NVIDIA-H100-80GB"}), H100[f"{GPU}.product"]),
        (pod("job", gpus={"amd.com/gpu": 1}), GPU),
    ],
)
def test_a_wrong_name_in_a_manifest_gets_the_near_one(ask, manifest, meant):
    Path("job.json").write_text(json.dumps(manifest))
    assert f"Did you mean {meant}?" in first_line(ask([node("a")], "free -f job.json"))


def test_a_drain_s_first_line_says_what_becomes_of_the_jobs(ask):
    assert first_line(ask([node("a"), pod("x/p", "a")], "impact a")).startswith("❌ If you drain a, 1 job is lost.")
