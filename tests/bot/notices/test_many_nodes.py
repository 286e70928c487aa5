"""What the one message about many nodes says, and that its buttons are for all of them."""

import pytest

from bot.errors import InputError
from bot.model.units import HOUR, MINUTE
from tests.support.block_kit import controls_of, labels_of, text_of
from tests.support.objects import H100, node, pod

RACK, BLOCK = "topology.kubernetes.io/rack", "network.topology.nvidia.com/block"
DRIVER_LABEL = "nvidia.com/cuda.driver-version.full"


def nodes(numbers, **more):
    return [node(f"n{number}", **more) for number in numbers]


def worker(job, on):
    owner = {"kind": "Job", "name": job, "uid": job, "controller": True}
    return pod(f"nlp/{job}-{on}", on, 8, meta={"ownerReferences": [owner]})


async def after_a_failure(slack, timeline, healthy, failed, **options):
    bot, cluster = await timeline(healthy, **options)
    cluster.put(*failed)
    await bot.run(3 * MINUTE, every=MINUTE)
    (parent,) = slack.parents()
    return bot, cluster, parent


@pytest.mark.slow
async def test_two_hundred_nodes_take_a_few_lines_and_each_job_counts_once(slack, timeline):
    work = [worker(f"train{number % 7}", f"n{number}") for number in range(70)]
    healthy, failed = [*nodes(range(200)), *work], nodes(range(200), ready="Unknown")
    bot, cluster, parent = await after_a_failure(slack, timeline, healthy, failed)
    assert "200 nodes are down since" in parent["text"]
    assert parent["text"].endswith(": 1,600 × H100 80GB, and 7 jobs stopped.")
    assert "n[0-199]: it stopped responding." in text_of(parent)
    assert "Stopped: nlp/train0, nlp/train1 and 5 more." in text_of(parent)
    assert len(text_of(parent).split()) <= 60

    cluster.put(*nodes(range(150)))
    await bot.run(10 * MINUTE, every=2 * MINUTE)
    assert "50 of 200 nodes are down" in parent["text"] and "400 × H100 80GB, and 7 jobs" in parent["text"]
    assert "n[150-199]: " in text_of(parent) and "150 nodes are back." in text_of(parent)
    cluster.put(*nodes(range(200)))
    await bot.run(10 * MINUTE, every=2 * MINUTE)
    assert "All 200 nodes are back, after 13 min." in parent["text"]
    assert "n199" in await bot.ask(next(iter(controls_of(parent)))["value"])


async def test_many_models_and_many_reasons_are_counted_as_what_they_are(slack, timeline):
    def of_its_own_model(number, **more):
        return node(f"n{number}", labels=H100 | {"nvidia.com/gpu.product": f"NVIDIA-X{number}0"}, **more)

    failed = [of_its_own_model(number, ready="False", message=f"fan {number}") for number in range(9)]
    _, _, parent = await after_a_failure(slack, timeline, [*map(of_its_own_model, range(9))], failed)
    assert parent["text"].endswith(": 72 GPUs.")
    assert "And 6 nodes for other reasons." in text_of(parent) and "more" not in text_of(parent)


async def test_a_drain_stops_no_job(slack, timeline):
    healthy = [*nodes(range(4)), worker("train", "n0"), worker("train", "n1")]
    _, _, parent = await after_a_failure(slack, timeline, healthy, nodes(range(4), cordoned=True))
    assert "4 nodes are closed to new work" in parent["text"] and "topped" not in text_of(parent)
    assert "Still running there: nlp/train." in text_of(parent)


async def test_a_node_that_was_removed_is_not_back(slack, timeline):
    bot, cluster, parent = await after_a_failure(slack, timeline, nodes(range(4)), nodes(range(4), ready="Unknown"))
    cluster.remove("n0")
    await bot.run(HOUR, every=10 * MINUTE)
    assert "1 node has left the cluster." in text_of(parent) and "is back" not in text_of(parent)


async def test_the_buttons_are_for_all_the_nodes(slack, timeline):
    failed = nodes(range(200), ready="Unknown")
    bot, _, parent = await after_a_failure(slack, timeline, nodes(range(200)), failed, notices='admins = ["U1"]')
    details, mute = (control["value"] for control in controls_of(parent))
    assert len((await bot.reply(details)).result.out) == 200
    with pytest.raises(InputError, match="Only the admins"):
        await bot.ask(mute, member="U2")
    assert "n[0-199] (200 in all)" in await bot.ask(mute)
    await bot.run(15)
    assert len(bot.store.mutes) == 1 and bot.is_muted("n199") and labels_of(parent) == ["Details", "Unmute"]
    await bot.ask(list(controls_of(parent))[-1]["value"])
    assert not bot.store.mutes


@pytest.mark.parametrize(
    ("numbers", "place", "shares_a_driver"),
    [((0, 1), " in rack r0", True), ((0, 1, 2, 3), " in block b0", True), ((2, 3, 4, 5), "", False)],
)
async def test_it_says_only_what_all_the_nodes_share(slack, timeline, numbers, place, shares_a_driver):
    def placed(number, **more):
        labels = {RACK: f"r{number // 2}", BLOCK: f"b{number // 4}", DRIVER_LABEL: f"57{number // 4}.1"}
        return node(f"n{number}", labels=H100 | labels, **more)

    failed = [placed(number, ready="Unknown") for number in numbers]
    _, _, parent = await after_a_failure(slack, timeline, [*map(placed, range(8))], failed)
    assert f"{len(numbers)} nodes{place} are down" in parent["text"]
    assert ("All have driver 570.1." in text_of(parent)) == shares_a_driver


async def test_a_node_that_is_drained_and_then_down_counts_once(slack, timeline):
    bot, cluster, parent = await after_a_failure(slack, timeline, nodes(range(3)), nodes([0], cordoned=True))
    cluster.put(*nodes([0], cordoned=True, ready="Unknown"))
    await bot.run(3 * MINUTE, every=MINUTE)
    assert "n0 is down" in parent["text"]
    cluster.put(*nodes([1], cordoned=True))
    await bot.run(3 * MINUTE, every=MINUTE)
    assert "2 nodes are out or faulty" in parent["text"] and "16 × H100" in parent["text"]
