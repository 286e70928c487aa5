"""The tail of a long queue is planned by its GPUs, but only on nodes that would have each job."""

import math

import pytest

from bot.config import Slurm
from bot.forecast.free_times import FreeTimes
from bot.sources.slurm.normalise import snapshot_of
from bot.sources.slurm.records import Replies
from tests.support.slurm_records import as_json, node, pending

NOW = 1_800_000_000


def _nodes_in_turn(nodes, *requests):
    """Where each job goes, if none of them takes anything."""
    replies = Replies()
    jobs = [pending(number, "gres/gpu:4", **request) for number, request in enumerate(requests, 1)]
    replies.add_json(as_json(nodes=nodes, jobs=jobs))
    cluster = snapshot_of(replies, Slurm(name="c"), NOW)
    free_times = FreeTimes(cluster, [], {})
    slots = [free_times.first_slot(job, NOW, math.inf) for job in cluster.waiting]
    return [slot and slot.nodes for slot in slots]


@pytest.mark.parametrize(
    ("asked", "nodes"),
    [("mem=255900M", ("a",)), ("mem=256000M", ("b",)), ("cpu=256", ("a",)), ("cpu=256,mem=256000M", None)],
)
def test_of_nodes_that_are_nearly_alike_a_job_gets_one_that_is_large_enough(asked, nodes):
    nearly_alike = [node("a", real_memory=255_900, cpus=256), node("b", real_memory=256_000, cpus=255)]
    assert _nodes_in_turn(nearly_alike, {"tres_req_str": asked}) == [nodes]


def test_what_one_job_excludes_is_still_there_for_the_next():
    requests = [
        {"excluded_nodes": "n[1-2]"},
        {"excluded_nodes": "n1", "node_count": 2},
        {"excluded_nodes": "n[2-3]", "node_count": 2},
        {"excluded_nodes": "n1,m[1-1000]"},
        {},
    ]
    nodes = [node(f"n{number}") for number in (1, 2, 3)]
    assert _nodes_in_turn(nodes, *requests) == [("n3",), ("n2", "n3"), None, ("n2",), ("n1",)]
