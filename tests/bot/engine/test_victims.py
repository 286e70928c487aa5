"""Whom a job could preempt."""

import pytest

from tests.support.slurm_records import job, node, pending

HIGH_PREEMPTS_LOW = [{"name": "high", "preempt": {"list": ["low"]}}, {"name": "low"}]


@pytest.mark.parametrize(
    ("flags", "qos", "victims"),
    [
        ([], "low", ["job-1"]),
        ([], "high", []),
        (["BLOCKED"], "low", []),
        (["POWERING_DOWN"], "low", []),
    ],
)
def test_only_an_outranked_job_on_a_node_that_would_give_its_gpus_is_a_victim(slurm, flags, qos, victims):
    document = slurm(
        "why 2 -o json",
        nodes=[node("g", 4, ["ALLOCATED", *flags])],
        jobs=[job(1, "g", 4, qos=qos), pending(2, "gres/gpu:4", qos="high")],
        qos=HIGH_PREEMPTS_LOW,
    ).json
    assert [victim["name"] for victim in document["preempts"]] == victims
