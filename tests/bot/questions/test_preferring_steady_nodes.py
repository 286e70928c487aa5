"""A typed job is steered off shaky and faulty nodes, and no verdict changes for it."""

import json
import random
from pathlib import Path

import pytest
import yaml

from tests.support import slurm_records
from tests.support.bots import Timeline, Upstream, load_config
from tests.support.objects import A100, H100, node, pod
from tests.support.track_records import make_shaky

PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
HOSTNAME, ZONE = "kubernetes.io/hostname", "topology.kubernetes.io/zone"


def host(name, zone="a"):
    return node(name, labels=H100 | {HOSTNAME: name, ZONE: zone})


NODES = [host("n1"), host("n2"), host("n3"), pod("x/p", "n2", 2), pod("x/q", "n3", 4)]


def placed(answer):
    return sorted(row["node"] for row in answer["placement"])


def avoided(answer):
    affinity = yaml.safe_load(answer["snippet"])["spec"].get("affinity", {}).get("nodeAffinity", {})
    assert affinity.keys() <= {PREFERRED}
    rules = [rule for term in affinity.get(PREFERRED, ()) for rule in term["preference"]["matchExpressions"]]
    return [name for rule in rules if rule["operator"] == "NotIn" for name in rule["values"]]


@pytest.mark.parametrize(
    ("words", "shaky", "order", "left_out"),
    [
        ("2", {}, "n1 n2 n3", ""),
        ("2", {"n1": 2}, "n2 n3 n1", "n1"),
        ("2 pack", {"n3": 2}, "n2 n1 n3", "n3"),
        ("2", {"n1": 3, "n2": 2, "n3": 4}, "n2 n1 n3", "n3 n1"),
        ("8", {"n1": 2, "n2": 2}, "n1", ""),
    ],
)
def test_the_order_the_best_node_and_the_snippet_agree(ask, monkeypatch, words, shaky, order, left_out):
    make_shaky(monkeypatch, shaky)
    answer = ask(NODES, f"free {words} -o json").json
    assert [row["node"] for row in answer["fits"]] == order.split()
    assert (answer["verdict"], placed(answer)) == ("fits", order.split()[:1])
    assert avoided(answer) == left_out.split()


def test_a_gpu_fault_is_worse_than_any_record(ask, monkeypatch):
    make_shaky(monkeypatch, {"n2": 9})
    faulty = node("n1", labels=H100 | {HOSTNAME: "n1"}, healthy=7)
    answer = ask([faulty, host("n2"), pod("x/p", "n2", 4)], "free 2 -o json").json
    assert (placed(answer), avoided(answer)) == (["n2"], ["n1"])


@pytest.mark.parametrize("verb", ["free", "snippet"])
def test_one_line_says_why_only_where_it_needs_a_shaky_node(ask, monkeypatch, verb):
    make_shaky(monkeypatch, {"n1": 2})
    assert ask(NODES, f"{verb} 8").out.count("n1 failed twice") == 1
    assert "n1 failed" not in ask(NODES, f"{verb} 4").out


def test_several_shaky_nodes_are_one_line(ask, monkeypatch):
    make_shaky(monkeypatch, {"n1": 2, "n2": 3})
    assert "n2 failed 3 times this week, and n1 is shaky too." in ask(NODES, "free 4 nodes=3").out


def test_the_table_and_the_snippet_say_why_the_emptiest_node_is_not_the_best(ask, monkeypatch):
    make_shaky(monkeypatch, {"n1": 2})
    assert "8 of 8 free, shaky" in ask(NODES, "free 4").out
    assert "It avoids n1, which had a fault lately." in ask(NODES, "snippet 4").out


def test_a_job_of_several_nodes_takes_the_least_risk_that_it_can(ask, monkeypatch):
    dice = random.Random(1)
    zones = {f"{zone}{number}": zone for zone in "abc" for number in range(3)}
    for _ in range(12):
        shaky = dict(zip(dice.sample(sorted(zones), dice.randint(1, 7)), range(2, 9), strict=False))
        make_shaky(monkeypatch, shaky)
        size, same = dice.randint(2, 3), dice.choice(["", f"same={ZONE}"])
        answer = ask([host(*it) for it in zones.items()], f"free 8 nodes={size} {same} -o json").json
        groups = [[name for name in zones if zones[name] == zone] for zone in "abc"] if same else [zones]
        least = min(sorted(shaky.get(name, 0) for name in group)[:size][::-1] for group in groups)
        assert answer["verdict"] == "fits"
        assert sorted((shaky.get(name, 0) for name in placed(answer)), reverse=True) == least
        assert not same or len({zones[name] for name in placed(answer)}) == 1


def test_a_steady_node_that_it_may_not_use_does_not_count(ask, monkeypatch):
    make_shaky(monkeypatch, {"n1": 2})
    items = [host("n1"), host("n2"), node("old", 8, A100), node("kept", taints=["team=a"])]
    answer = ask(items, "free 8 nodes=2 -o json").json
    assert (answer["verdict"], placed(answer)) == ("fits", ["n1", "n2"])
    assert "nodeAffinity" not in answer["snippet"]


def test_a_manifest_is_judged_as_the_scheduler_would(ask, monkeypatch):
    Path("pod.json").write_text(json.dumps(pod("x/new", gpus=2)))
    before = ask(NODES, "free -f pod.json -o json").json
    make_shaky(monkeypatch, {"n1": 2})
    after = ask(NODES, "free -f pod.json -o json").json
    assert (after["fits"], after["placement"]) == (before["fits"], before["placement"])
    assert "n1 failed twice" in ask(NODES, "free -f pod.json").out


def test_a_remedy_names_a_steady_node(ask, monkeypatch):
    make_shaky(monkeypatch, {"n1": 2})
    items = [host("n1"), host("n2"), pod("x/p", "n1", 4), pod("x/q", "n2", 4), pod("x/big", gpus=8)]
    for words in ("free 8", "why big"):
        (remedy,) = ask(items, f"{words} -o json").json["remedies"]
        assert remedy["text"].endswith("on n2.")


async def test_a_steady_node_of_another_cluster_comes_first(slack, tmp_path, monkeypatch):
    make_shaky(monkeypatch, {"n1": 2})
    clusters = "".join(f'[[clusters]]\nname = "{name}"\nkind = "kubernetes"\n' for name in ("east", "west"))
    east, west = Upstream([host("n1")]), Upstream([host("n2"), pod("x/p", "n2", 4)])
    bot = Timeline(slack, load_config(tmp_path, clusters), east, west)
    try:
        assert "Best: n2 (west)" in await bot.ask("free 2")
    finally:
        await bot.close()


async def test_a_watch_prefers_a_steady_node_and_does_not_wait_for_one(timeline, slack, monkeypatch):
    make_shaky(monkeypatch, {"n1": 2})
    bot, cluster = await timeline([host("n1"), host("n2"), pod("x/p", "n1", 8), pod("x/q", "n2", 8)])
    await bot.ask("watch 4")
    await bot.ask("watch 8")
    cluster.remove("p")
    cluster.put(pod("x/q", "n2", 4))
    await bot.run(120)
    small, large = sorted((json.dumps(it) for it in slack.messages), key=lambda text: "8 GPUs" in text)
    assert "fit now on n2" in small and PREFERRED in small and "n1 failed" not in small
    assert "fit now on n1" in large and "n1 failed twice this week." in large


def test_an_sbatch_line_excludes_them_beside_what_was_typed(slurm, monkeypatch):
    make_shaky(monkeypatch, {"g1": 2, "g2": 3})
    nodes = [slurm_records.node(f"g{number}") for number in range(1, 5)]
    assert "--exclude=g[1-3]" in slurm("snippet 4 exclude=g3", nodes=nodes, jobs=[]).out
    assert "--exclude=g2 " in slurm("snippet 4 nodes=3", nodes=nodes, jobs=[]).out
    assert "--exclude" not in slurm("snippet 4 nodes=4", nodes=nodes, jobs=[]).out


def test_snippets_stay_short_with_hundreds_of_them(ask, slurm, monkeypatch):
    names = [f"g{number:03}" for number in range(400)]
    make_shaky(monkeypatch, dict.fromkeys(names[::2], 2))
    line = slurm("snippet 4 -o plain", nodes=[*map(slurm_records.node, names)], jobs=[]).out
    assert "--nodelist=g001 " in line and len(line) < 100
    text = ask([*map(host, names)], "snippet 4 -o plain").out
    first, _ = yaml.safe_load(text)["spec"]["affinity"]["nodeAffinity"][PREFERRED]
    assert first["preference"]["matchExpressions"] == [{"key": HOSTNAME, "operator": "In", "values": ["g001"]}]
    assert len(text.splitlines()) < 50
