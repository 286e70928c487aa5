"""exclude= keeps a request off the nodes that it names, in the verdict, the snippet and the remedies."""

import json

import pytest
import yaml

from tests.support import slurm_records
from tests.support.objects import A100, node, pod

NODES = [node("wrk-1"), node("wrk-2"), node("wrk-3"), node("old.example.com", 8, A100)]


@pytest.mark.parametrize(
    ("typed", "left"),
    [
        ("wrk-1", "old.example.com wrk-2 wrk-3"),
        ("WRK-1,old", "wrk-2 wrk-3"),
        ("wrk-[1,3],old*", "wrk-2"),
        ("wrk-1.example.com exclude=wrk-[2-3]", "old.example.com"),
        ("wrk*", "old.example.com"),
        ("*", ""),
    ],
)
def test_names_host_lists_and_patterns(ask, typed, left):
    answer = json.loads(ask(NODES, f"free 8 exclude={typed}", "-o", "json").out)
    assert sorted(row["node"] for row in answer["fits"]) == left.split()
    assert answer["verdict"] == ("fits" if left else "never")


@pytest.mark.parametrize(
    ("typed", "complaint"),
    [
        ("wrk-11", "no node called wrk-11"),
        ("gpu*", "no node in gpu*"),
        ("wrk-[3-1]", "runs backwards"),
        ("wrk-[1,9]", "no node called wrk-9"),
    ],
)
def test_a_mistake_is_refused(ask, typed, complaint):
    assert complaint in ask(NODES, f"free 8 exclude={typed}").err


def test_a_pod_snippet_names_each_node_in_its_affinity(ask):
    spec = yaml.safe_load(ask(NODES, "snippet 8 h100 exclude=wrk-[1-2]", "-o", "plain").out)["spec"]
    (term,) = spec["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"]
    assert term["matchFields"] == [
        {"key": "metadata.name", "operator": "NotIn", "values": [name]} for name in ("wrk-1", "wrk-2")
    ]


def test_an_sbatch_line_excludes_only_nodes_that_exist_and_pins_none(slurm):
    nodes = [slurm_records.node(name) for name in ("g1", "g2", "g4", "h1")]
    line = slurm("snippet 4 exclude=g[1-4]", nodes=nodes, jobs=[]).out
    assert "--exclude=g[1-2,4]" in line and "--nodelist" not in line


def test_no_remedy_lets_the_node_back_in(ask):
    items = [node("wrk-1"), node("wrk-2"), node("old", 8, A100), pod("x/p", "wrk-2", 4)]
    remedies = json.loads(ask(items, "free 8 h100 exclude=wrk-1", "-o", "json").out)["remedies"]
    assert [it["command"] for it in remedies] == ["free 8 exclude=wrk-1", "free 4 h100 exclude=wrk-1"]
