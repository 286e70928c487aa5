"""Failures and upgrades that go from node to node."""

import pytest

from bot.model import Trouble
from bot.model.incidents import Condition
from bot.model.units import HOUR, MINUTE
from bot.notices.ties import ties_sought
from tests.support.block_kit import text_of
from tests.support.objects import A100, H100, node, pod

RACK, DRIVER = "rack", "nvidia.com/cuda.driver-version.full"
OTTER = '[people]\notter = "U7"'


@pytest.fixture
def state(tmp_path):
    return tmp_path / "state.db"


def fleet(size, **more):
    return [node(f"n{n}", **more) for n in range(size)]


async def roll(bot, cluster, nodes, apart):
    start, waiting = bot.now, list(enumerate(nodes))
    while waiting:
        while waiting and start + waiting[0][0] * apart <= bot.now:
            cluster.put(waiting.pop(0)[1])
        await bot.run(15)


@pytest.mark.parametrize(
    ("size", "apart"),
    [(20, 0.75), (20, 4.5), (20, 30), pytest.param(200, 4.5, marks=pytest.mark.slow)],
)
@pytest.mark.slow
async def test_a_rolling_failure_is_one_message_and_a_few_replies(slack, timeline, size, apart):
    bot, cluster = await timeline(fleet(size))
    await roll(bot, cluster, fleet(size, ready="Unknown"), apart)
    await bot.run(3 * MINUTE)
    (parent,) = slack.parents()
    assert f"{size} nodes" in parent["text"] and parent["edits"] <= 2 + size * apart / MINUTE
    bot.restart()
    await bot.run(20 * MINUTE, every=120)
    await roll(bot, cluster, fleet(size)[:-1], apart)
    await bot.run(HOUR + 5 * MINUTE, every=300)
    assert "Back to normal so far" in slack.thread(parent)[-1]["text"]
    cluster.put(*fleet(size))
    await bot.run(3 * MINUTE)
    assert slack.parents() == [parent] and len(slack.thread(parent)) <= 5
    assert parent["text"][0] == "🟢" and f"🟢 n[0-{size - 1}] are back" in slack.thread(parent)[-1]["text"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("draining", "rebooting", "pause"), [(5, 0, 0), (3, 4, 0), (0.5, 4, 6), (4, 3, 10), (40, 3, 1)]
)
async def test_a_rolling_upgrade_is_one_message(slack, timeline, draining, rebooting, pause):
    bot, cluster = await timeline(fleet(8))
    for n in range(8):
        for change, minutes in (
            ({"cordoned": True}, draining),
            ({"cordoned": True, "ready": "Unknown"}, rebooting),
            ({}, pause),
        ):
            cluster.put(node(f"n{n}", **change))
            await bot.run(minutes * MINUTE, every=30 if minutes < 10 else 120)
    await bot.run(40 * MINUTE, every=120)
    (parent,) = slack.parents()
    assert len(slack.thread(parent)) <= 5 and parent["text"][0] == "🟢"
    assert "n7" in slack.thread(parent)[-1]["text"] and slack.thread(parent)[-1]["text"][0] == "🟢"


async def test_a_failure_during_an_upgrade_s_reboot_has_its_own_message(slack, timeline):
    bot, cluster = await timeline(fleet(2))
    for change in (node("n0", cordoned=True), node("n0", cordoned=True, ready="Unknown"), node("n1", ready="Unknown")):
        cluster.put(change)
        await bot.run(90)
    _, failure = slack.parents()
    assert "n1 is down" in failure["text"]


def placed(name, model, rack, driver, **more):
    return node(name, labels=model | {RACK: rack, DRIVER: driver}, **more)


SILENT, FULL = {"ready": "Unknown"}, {"ready": "False", "message": "disk 3 is full"}


@pytest.mark.parametrize(
    ("first", "second", "minutes", "messages"),
    [
        (SILENT, (A100, "r2", "550", SILENT), 0.25, 2),
        (SILENT, (H100, "r2", "550", FULL), 0.25, 2),
        (SILENT, (H100, "r1", "570", {"healthy": 7}), 0.25, 2),
        (SILENT, (H100, "r2", "550", SILENT), 2, 1),
        (SILENT, (A100, "r2", "570", SILENT), 2, 1),
        (SILENT, (A100, "r1", "550", FULL), 2, 1),
        (SILENT, (H100, "r2", "550", SILENT), 8, 2),
        (SILENT, (H100, "r1", "570", SILENT), 8, 1),
        (FULL, (A100, "r2", "550", FULL | {"message": "disk 5 is full"}), 8, 1),
        (FULL, (H100, "r1", "570", FULL), 20, 2),
    ],
)
async def test_only_what_has_a_tie_joins_a_message(slack, timeline, first, second, minutes, messages):
    *place, trouble = second
    bot, cluster = await timeline([placed("a", H100, "r1", "570"), placed("b", *place), placed("c", A100, "r3", "535")])
    cluster.put(placed("a", H100, "r1", "570", **first))
    await bot.run(minutes * MINUTE)
    cluster.put(placed("b", *place, **trouble))
    await bot.run(75)
    assert len(slack.parents()) == messages


async def test_a_rack_and_a_driver_that_all_nodes_have_tie_nothing(slack, timeline):
    bot, cluster = await timeline([placed("a", H100, "r1", "570"), placed("b", A100, "r1", "570")])
    for name, model in (("a", H100), ("b", A100)):
        cluster.put(placed(name, model, "r1", "570", **SILENT))
        await bot.run(75)
    assert len(slack.parents()) == 2


@pytest.mark.parametrize(
    ("one", "other", "are_tied"),
    [
        ("NHC: gpu01 fan at 0 rpm", "NHC: gpu17 fan at 12 rpm", True),
        ("Xid 79", "Xid 48", False),
        ("bad fan", "bad cable", False),
        ("Not responding", "Not responding", False),
    ],
)
def test_which_reasons_name_one_cause(one, other, are_tied):
    a, b = (Condition("down", name, troubles=(Trouble("quoted", it),)) for name, it in (("a", one), ("b", other)))
    assert bool(set(ties_sought(a)) & set(ties_sought(b))) == are_tied


async def test_an_owner_hears_when_the_node_fails_again_unless_their_job_has_left(slack, timeline):
    jobs = [pod("vision/train", "n0", 4, user="otter"), pod("nlp/left", "n0", 4, user="lynx")]
    bot, cluster = await timeline([*fleet(1), *jobs], OTTER + '\nlynx = "U8"')
    for ready in ("Unknown", "True"):
        cluster.put(node("n0", ready=ready))
        await bot.run(4 * MINUTE)
    cluster.remove("left")
    await bot.run(MINUTE)
    cluster.put(node("n0", ready="Unknown"))
    await bot.run(2 * MINUTE)
    bot.restart()
    await bot.run(MINUTE)
    back, again = slack.direct("U7")
    assert "is back" in back["text"] and "n0 went down again while running vision/train" in again["text"]
    assert not any("again" in text_of(message) for message in slack.direct("U8"))


async def test_an_owner_hears_anew_when_an_upgrade_reaches_another_job_much_later(slack, timeline):
    jobs = [pod("vision/first", "n0", 4, user="otter"), pod("vision/second", "n1", 4, user="otter")]
    bot, cluster = await timeline([*fleet(2), *jobs], OTTER)
    for drained in fleet(2, cordoned=True):
        cluster.put(drained)
        await bot.run(20 * MINUTE, every=60)
    first, second = slack.direct("U7")
    assert len(slack.parents()) == 1 and "vision/first" in first["text"] and "vision/second" in second["text"]
