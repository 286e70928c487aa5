"""Many things in a short time, as with a `confirm_after` of a second."""

import pytest

from bot.model.units import MINUTE
from tests.support.bots import Timeline, Upstream, load_config
from tests.support.objects import A100, H100, node

QUICK = """cache_ttl = "500ms"
[notices]
channel = "CNOTICES"
check_every = "1s"
confirm_after = "1s"
recover_after = "1s"
"""
BLOCK = "network.topology.nvidia.com/block"
SILENT, FULL = {"ready": "Unknown"}, {"ready": "False", "message": "disk is full"}


@pytest.fixture
def state(tmp_path):
    return tmp_path / "state.db"


@pytest.fixture
async def quick(slack, tmp_path):
    cluster = Upstream([*block(), loner()])
    bot = Timeline(slack, load_config(tmp_path, QUICK), cluster)
    await bot.run(2)
    yield bot, cluster
    await bot.close()


def block(size=20, **more):
    return [node(f"n{n}", labels=H100 | {BLOCK: "b"}, **more) for n in range(size)]


def loner(**more):
    return node("loner", labels=A100 | {BLOCK: "c"}, **more)


async def test_an_unrelated_failure_in_the_same_round_has_its_own_message(slack, timeline):
    bot, cluster = await timeline([*block(), loner()])
    cluster.put(*block(**SILENT), loner(**FULL))
    await bot.run(2 * MINUTE)
    many, one = sorted((parent["text"] for parent in slack.parents()), key=lambda text: "loner" in text)
    assert "20 nodes in block b" in many and "loner is down" in one


async def test_a_growing_message_keeps_up_with_short_timings(slack, quick):
    bot, cluster = quick
    for failed in block(**SILENT):
        cluster.put(failed)
        await bot.run(1)
    await bot.run(5)
    (parent,) = slack.parents()
    assert "20 nodes" in parent["text"]


@pytest.mark.parametrize("outages", [1, 3])
async def test_a_node_that_keeps_failing_is_shaky_even_beside_an_outage(quick, outages):
    bot, cluster = quick
    for failed in [block(**SILENT)] * outages + [[loner(**SILENT)]] * (outages + 1):
        cluster.put(*failed)
        await bot.run(3)
        cluster.put(*block(), loner())
        await bot.run(3)
    health = await bot.ask("health")
    shaky = [name for name in ("loner", "n0", "n19") if "failed" in await bot.ask(f"node {name}")]
    assert shaky == ["loner"] and "loner" in health


@pytest.mark.slow
async def test_short_repairs_one_after_another_each_count(quick):
    bot, cluster = quick
    for failed in block(6, **SILENT):
        cluster.put(failed)
        await bot.run(8)
        cluster.put(*block(6))
        await bot.run(3)
    cluster.put(loner(**SILENT))
    await bot.run(3)
    (out,) = (await bot.reply("health")).result.out
    assert bot.now < out.back.likely <= out.back.by <= bot.now + 10
