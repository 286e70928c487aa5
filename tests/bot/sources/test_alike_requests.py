"""Work that asks alike is read once. Work that differs in any way must not get another's reading."""

import time

import pytest

from bot.config import Kubernetes, Slurm
from bot.model.units import GIB
from bot.sources.slurm.normalise import snapshot_of
from bot.sources.slurm.records import Replies
from tests.support import slurm_records
from tests.support.objects import GPU, container, node, pod, snapshot

PORTS = [{"containerPort": 80}]
RESIZED = {"containerStatuses": [{"name": "main", "resources": {"requests": {"cpu": "3"}}}]}


@pytest.mark.parametrize(
    ("difference", "resource", "amount"),
    [
        ({"containers": [container(1, 2, 1, ports=PORTS)]}, "cpu", 2000),
        ({"initContainers": [container(0, 4, name="first")]}, "cpu", 4000),
        ({"resources": {"requests": {"memory": "8Gi"}}}, "memory", 8 * GIB),
        ({"overhead": {"cpu": "500m"}}, "cpu", 1500),
        ({"hostNetwork": True}, "host port 80", 1000),
        ({"status": RESIZED}, "cpu", 3000),
    ],
)
def test_a_pod_that_differs_in_one_way_takes_its_own_amounts(difference, resource, amount):
    usual = {"containers": [container(1, 1, 1, ports=PORTS)]}
    pods = [pod("a/1", "n", **usual), pod("a/2", "n", **usual | difference), pod("a/3", "n", **usual)]
    first, odd, last = snapshot([node("n"), *pods]).members
    assert first.amounts == last.amounts == {"cpu": 1000, "memory": GIB, "pods": 1}
    assert odd.amounts[resource] == amount


def test_the_same_pod_is_read_by_each_clusters_own_settings():
    objects = [node("n"), pod("a/p", gpus=2)]
    assert [job.gpus for job in snapshot(objects).waiting] == [2]
    assert not snapshot(objects, settings=Kubernetes(name="other", resources={GPU: "ignore"})).waiting


def _with_resources(**resources):
    return snapshot([node("n"), pod("a/p", "n", containers=[{"name": "main", "resources": resources}])])


def test_a_running_pod_counts_whatever_limit_it_states():
    cluster = _with_resources(requests={"memory": "1Gi", GPU: "7"}, limits={"memory": "10E"})
    assert cluster.nodes[0].pools[0].held == 7


def test_a_huge_bare_number_spoils_only_its_pod():
    cluster = _with_resources(requests={"memory": 10**20})
    assert [gap.code for gap in cluster.gaps if gap.topic == "counts"] == ["skipped"]


def _slurm(*jobs):
    replies = Replies()
    replies.add_json(slurm_records.as_json(nodes=[slurm_records.node("g", features=["fast"])], jobs=jobs))
    return snapshot_of(replies, Slurm(name="hpc"), time.time())


def test_a_job_for_other_nodes_than_those_with_gpus_is_not_read():
    assert not _slurm(slurm_records.pending(1, None, partition="cpu", excluded_nodes="c[9-1]")).gaps


def _requests_of(*jobs):
    waiting = _slurm(*jobs).waiting
    return [(it.roles, it.gpus, it.partitions, it.traits, it.licences, it.unjudged, it.seconds) for it in waiting]


@pytest.mark.parametrize(
    "difference",
    [
        {"tres_req_str": "cpu=8"},
        {"tres_per_job": "gres/gpu:3"},
        {"tres_per_node": "gres/gpu:3"},
        {"tres_per_socket": "gres/gpu:3"},
        {"tres_per_task": "gres/gpu:3"},
        {"tres_per_socket": "gres/gpu:1", "sockets_per_node": 2},
        {"tasks": 2},
        {"node_count": slurm_records.wrapped(2)},
        {"features": "fast"},
        {"required_nodes": "g"},
        {"excluded_nodes": "g"},
        {"exclusive": ["true"]},
        {"shared": ["none"]},
        {"partition": "other"},
        {"qos": "long"},
        {"resv_name": "ours"},
        {"licenses": "matlab:2"},
        {"time_limit": 5},
    ],
    ids=" ".join,
)
def test_a_slurm_job_that_differs_in_one_way_has_its_own_request(difference):
    usual = slurm_records.pending(1, None, tres_per_task="gres/gpu:1")
    odd = usual | {"job_id": 2} | difference
    first, second = _requests_of(usual, odd)
    assert first != second
    assert [second] == _requests_of(odd)
