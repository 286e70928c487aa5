"""Whom a job could preempt."""

import random

import pytest

from bot.engine import VictimChooser, judge, victims
from tests.support import objects
from tests.support.slurm_records import job, node, pending

HIGH_PREEMPTS_LOW = [{"name": "high", "preempt": {"list": ["low"]}}, {"name": "low"}]


@pytest.mark.parametrize(
    ("flags", "qos", "names"),
    [
        ([], "low", ["job-1"]),
        ([], "high", []),
        (["BLOCKED"], "low", []),
        (["POWERING_DOWN"], "low", []),
    ],
)
def test_only_an_outranked_job_on_a_node_that_would_give_its_gpus_is_a_victim(slurm, flags, qos, names):
    document = slurm(
        "why 2 -o json",
        nodes=[node("g", 4, ["ALLOCATED", *flags])],
        jobs=[job(1, "g", 4, qos=qos), pending(2, "gres/gpu:4", qos="high")],
        qos=HIGH_PREEMPTS_LOW,
    ).json
    assert [victim["name"] for victim in document["preempts"]] == names


def full_cluster(dice):
    items = [objects.pod("t/urgent", gpus=dice.choice([1, 2, 4, 8]), cpu=dice.choice([1, 40]), priority=3)]
    for number in range(12):
        items.append(objects.node(f"n{number}"))
        for slot, gpus in enumerate(dice.choice([(8,), (4, 4), (1, 1, 2, 4), (0, 2, 6), (7,)])):
            started = {"startTime": objects.stamp(dice.randrange(3) * 1000)}
            own = {"cpu": dice.choice([1, 15]), "priority": dice.randrange(-1, 5), "status": started}
            items.append(objects.pod(f"t/run-{number}-{slot}", f"n{number}", gpus, **own))
    return objects.snapshot(items, 5000)


@pytest.mark.slow
def test_weighing_only_the_likeliest_nodes_chooses_as_weighing_all_does(monkeypatch):
    def with_no_least_harm(snapshot, real=victims.least_harms):
        return {name: least._replace(harm=victims.NO_HARM) for name, least in real(snapshot).items()}

    with_victims = 0
    for seed in range(100):
        dice = random.Random(seed)
        snapshot = full_cluster(dice)
        survey = judge(snapshot, snapshot.waiting[0].with_members(dice.choice([1, 3]))).survey
        chosen = VictimChooser(snapshot, survey).least_harmful()
        with monkeypatch.context() as patch:
            patch.setattr(victims, "least_harms", with_no_least_harm)
            assert VictimChooser(snapshot, survey).least_harmful() == chosen, seed
        with_victims += bool(chosen)
    assert with_victims > 60
