"""Schedulers that mean the same give the same code, and each keeps its own sentence."""

import pytest

from tests.support import slurm_records
from tests.support.objects import item, node, workload
from tests.support.queues import kai_pod


def first_cause(answer):
    cause = answer.json["causes"][0]
    return answer.json["verdict"], cause["code"], cause["text"]


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("insufficient unused quota", ("waits", "at_limit", "waiting for quota in its Kueue queue")),
        ("LocalQueue q is stopped", ("waits", "stopped", "its Kueue queue is stopped")),
        ("LocalQueue q doesn't exist", ("never", "no_such_queue", "its Kueue queue is missing or misconfigured")),
        ("> maximum capacity", ("never", "queue_refuses", "asks for more than its Kueue quota can ever give")),
        ("TopologyPlacementFailed", ("waits", "waits_for", "Kueue found no free nodes as close together as it asks")),
        (
            "WaitingForPreemptedWorkloads",
            ("waits", "waits_for", "waiting for lower-priority pods to stop and make room"),
        ),
        ("", ("waits", "not_admitted", "waiting its turn in the Kueue queue")),
    ],
)
def test_kueue(ask, message, expected):
    assert first_cause(ask([node("n"), workload("a/w", [(1, 1)], message)], "why w -o json")) == expected


@pytest.mark.parametrize(
    ("reason", "expected"),
    [
        ("OverLimit", ("waits", "at_limit", "its queue is at its limit")),
        ("QueueDoesNotExist", ("never", "no_such_queue", "its queue doesn't exist")),
    ],
)
def test_a_gang_s_scheduler(ask, reason, expected):
    status = {"schedulingConditions": [{"reasons": [{"reason": reason}]}]}
    group = item("PodGroup", "pg-p", "nlp", version="scheduling.run.ai/v2alpha2", spec={"minMember": 1}, status=status)
    items = [node("n"), group, kai_pod(1, annotations={"pod-group-name": "pg-p"})]
    assert first_cause(ask(items, "why p -o json")) == expected


@pytest.mark.parametrize(
    ("reason", "code", "text"),
    [
        ("AssocGrpGRES", "at_limit", "at the GPU limit of its account"),
        ("PartitionDown", "stopped", "its partition is down"),
        ("PartitionTimeLimit", "above_limit", "asks for more time than its partition allows"),
        ("JobHeldUser", "held", "paused by its owner; use scontrol release"),
        ("JobHeldAdmin", "held", "paused by an admin; ask one to release it"),
        ("job requeued in held state", "held", "put back in the queue and paused; use scontrol release"),
        ("InvalidQOS", "no_such", "its QOS is not valid"),
        ("SomethingNew", "quoted", "SomethingNew"),
    ],
)
def test_slurm(slurm, reason, code, text):
    jobs = [slurm_records.pending(7, "gres/gpu:1", state_reason=reason)]
    assert first_cause(slurm("why 7 -o json", nodes=[slurm_records.node("n")], jobs=jobs)) == ("waits", code, text)
