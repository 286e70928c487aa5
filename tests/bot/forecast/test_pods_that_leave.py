"""A pod that terminates is gone by the end of its grace period, and whoever preempted it gets its room."""

import time
from datetime import datetime

import pytest

from bot.forecast import Habits, emptying_of
from bot.model.units import HOUR, MINUTE
from tests.support.objects import node, pod, snapshot, stamp

NO_ROOM = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
REPLICA = {"ownerReferences": [{"kind": "StatefulSet", "name": "serve", "apiVersion": "apps/v1", "controller": True}]}


def preempting(now, gone_by, victim_meta):
    """`urgent` has been promised all of a. Half of that is free, and the victim still holds the rest."""
    an_hour_old = {"creationTimestamp": stamp(now - HOUR)}
    started = {"startTime": stamp(now - HOUR)}
    nominated = {"conditions": [NO_ROOM], "nominatedNodeName": "a"}
    return [
        node("a"),
        node("b"),
        pod("t/serve-0", "a", 4, meta=victim_meta | {"deletionTimestamp": stamp(gone_by)}, status=started),
        pod("t/serve-1", "b", 1, meta=victim_meta, status=started),
        pod("t/long", "b", 6, status=started, activeDeadlineSeconds=11 * HOUR),
        pod("t/urgent", None, 8, meta=an_hour_old, status=nominated, priority=1000),
        pod("t/patient", None, 4, meta=an_hour_old, status={"conditions": [NO_ROOM]}),
    ]


def seconds_to_start(answer, now):
    likely = answer["forecasts"][0]["likely"]
    return likely and datetime.fromisoformat(likely).timestamp() - now


@pytest.mark.parametrize("victim_meta", [{}, REPLICA], ids=["a bare pod", "one of two replicas"])
def test_the_pod_that_preempted_starts_when_its_victim_is_gone_and_nobody_passes_it(ask, victim_meta):
    now = time.time()
    items = preempting(now, now + 10 * MINUTE, victim_meta)
    assert seconds_to_start(ask(items, "when urgent -o json").json, now) == pytest.approx(10 * MINUTE, abs=MINUTE)
    assert seconds_to_start(ask(items, "when patient -o json").json, now) == pytest.approx(10 * HOUR, abs=MINUTE)
    assert "It waits for t/serve" in ask(items, "when urgent").out
    assert "preempting" not in ask(items, "why urgent -v").out


def test_a_pod_that_is_stuck_terminating_promises_no_time(ask):
    now = time.time()
    items = preempting(now, now - HOUR, {})
    assert seconds_to_start(ask(items, "when urgent -o json").json, now) is None
    assert "I see room" not in ask(items, "when patient -v").out


@pytest.mark.parametrize("meta", [{}, REPLICA], ids=["a bare pod", "a replica"])
def test_a_promise_ends_when_its_pod_starts(ask, meta):
    now = time.time()
    started = {"startTime": stamp(now - HOUR)}
    nominated = {"conditions": [NO_ROOM], "nominatedNodeName": "a"}
    items = [
        node("a"),
        pod("t/victim", "a", 8, meta={"deletionTimestamp": stamp(now + 10 * MINUTE)}, status=started),
        pod("t/stuck", "a", 0, meta={"deletionTimestamp": stamp(now - 9 * HOUR)}, status=started),
        pod("t/serve-0", None, 4, meta=meta, status=nominated, priority=1000),
        pod("t/patient", None, 4, status={"conditions": [NO_ROOM]}),
    ]
    assert seconds_to_start(ask(items, "when patient -o json").json, now) == pytest.approx(10 * MINUTE, abs=MINUTE)
    assert ask(items, "when serve-0 -o json").json["forecasts"][0]["jobs_ahead"] == 0
    assert ask(items, "when patient -o json").json["forecasts"][0]["jobs_ahead"] == 1


def test_a_job_does_not_end_with_a_terminating_pod_of_its_name(ask):
    now = time.time()
    started = {"startTime": stamp(now - HOUR)}
    of_a_job = {"ownerReferences": [{"kind": "Job", "name": "serve", "apiVersion": "batch/v1", "controller": True}]}
    items = [
        node("a"),
        pod("t/serve", "a", 4, meta={"deletionTimestamp": stamp(now + 10 * MINUTE)}, status=started),
        pod("t/serve-x", "a", 4, meta=of_a_job, status=started, activeDeadlineSeconds=11 * HOUR),
        pod("t/large", None, 8, status={"conditions": [NO_ROOM]}),
    ]
    assert seconds_to_start(ask(items, "when large -o json").json, now) == pytest.approx(10 * HOUR, abs=MINUTE)


@pytest.mark.parametrize(
    ("nominee", "wait"),
    [
        pytest.param({"gpus": 8, "nodeSelector": {"no": "where"}}, 10 * MINUTE, id="it can never start"),
        pytest.param({"gpus": 0, "cpu": 40}, 10 * MINUTE, id="it has no GPUs, and leaves CPUs"),
        pytest.param({"gpus": 0, "cpu": 64}, None, id="it has no GPUs, and takes every CPU"),
    ],
)
def test_a_promise_to_a_pod_that_is_not_in_line(ask, nominee, wait):
    now = time.time()
    leaving = {"deletionTimestamp": stamp(now + 10 * MINUTE)}
    nominated = {"conditions": [NO_ROOM], "nominatedNodeName": "a"}
    items = [
        node("a"),
        pod("t/victim", "a", nominee["gpus"], cpu=30, meta=leaving, status={"startTime": stamp(now - HOUR)}),
        pod("t/urgent", None, status=nominated, priority=1000, **nominee),
        pod("t/patient", None, 4, status={"conditions": [NO_ROOM]}),
    ]
    assert seconds_to_start(ask(items, "when patient -o json").json, now) == pytest.approx(wait, abs=MINUTE)


def test_a_node_is_likely_to_be_empty_once_its_last_pod_has_terminated():
    now = int(time.time())
    leaving = REPLICA | {"deletionTimestamp": stamp(now + 10 * MINUTE)}
    cluster = snapshot([node("a"), pod("t/last", "a", 8, meta=leaving, status={"startTime": stamp(now - HOUR)})], now)
    used_to_limits = Habits(runs={"limited": [1.0] * 100}, sorted_runs={"limited": [1.0] * 100})
    assert emptying_of(cluster, cluster.nodes, used_to_limits).likely == pytest.approx(now + 10 * MINUTE, abs=MINUTE)
