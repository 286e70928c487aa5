"""Without admins nobody silences much, and nobody ever silences a channel without its knowing."""

import pytest

from bot.errors import InputError
from bot.model import Device
from bot.model.mutes import Mute
from bot.model.units import DAY, HOUR, MINUTE
from tests.support.block_kit import controls_of, text_of
from tests.support.bots import Timeline, Upstream, load_config
from tests.support.objects import node, pod

NODES = [node(f"wrk-{n}") for n in range(1, 9)]
ADMINS = 'admins = ["U1"]'
TWO_CLUSTERS = """
[notices]
channel = "CNOTICES"
admins = ["U1"]
routes = [{ channel = "C2", clusters = ["vault"] }]
[[clusters]]
name = "prod"
kind = "kubernetes"
[[clusters]]
name = "vault"
kind = "kubernetes"
members = ["U1"]
"""


def mutes_told(slack, channel="CNOTICES"):
    return [text_of(message) for message in slack.parents(channel) if message["text"].startswith("🔕")]


@pytest.mark.parametrize("words", ["* 90d", "* 1h", "wrk-? 1h", "wrk-[1-6] 1h", "wrk-1,wrk-[2-8] 1h", "wrk-1 25h"])
async def test_a_member_mutes_neither_many_nodes_nor_for_long(timeline, words):
    bot, _ = await timeline(NODES)
    with pytest.raises(InputError, match=r"at most .* `admins`"):
        await bot.ask(f"mute {words}")
    assert not bot.store.mutes


async def test_small_mutes_add_up_until_they_end(timeline):
    bot, _ = await timeline(NODES)
    for n in (1, 2, 3, 4, 5, 1):
        await bot.ask(f"mute wrk-{n} 1d")
    with pytest.raises(InputError, match="would make 6"):
        await bot.ask("mute wrk-6 1h")
    await bot.ask("mute wrk-7 1h", member="U2")
    bot.now += DAY
    assert "Muted wrk-6" in await bot.ask("mute wrk-6 1h")


async def test_a_member_s_pattern_covers_nothing_that_comes_later(timeline):
    bot, cluster = await timeline(NODES[:2])
    await bot.ask("mute * 1d")
    assert [bot.is_muted(name) for name in ("wrk-1", "wrk-3", "prod", "a/job")] == [True, False, False, False]
    cluster.error = "unreachable"
    bot.restart()
    with pytest.raises(InputError, match="can't read prod"):
        await bot.ask("mute * 1d")


async def test_the_button_has_the_same_limit(slack, timeline):
    bot, _ = await timeline([node(f"wrk-{n}", ready="Unknown") for n in range(6)])
    await bot.run(MINUTE)
    with pytest.raises(InputError, match="would make 6"):
        await bot.ask(list(controls_of(slack.parents()[0]))[-1]["value"])


async def test_a_member_may_shrink_a_mute_that_is_over_the_limit(slack, timeline):
    bot, _ = await timeline(NODES)
    old = Mute("", bot.now + 30 * DAY, "U1", "prod").for_names([f"wrk-{n}" for n in range(1, 9)])
    await bot.store.save(bot.store.mutes.put(old.key, old))
    await bot.ask("unmute wrk-1")
    await bot.run(MINUTE)
    assert (bot.is_muted("wrk-1"), bot.is_muted("wrk-2"), slack.messages) == (False, True, [])


async def test_a_mute_is_said_once_with_who_set_it_and_a_renewal_again(slack, timeline):
    bot, _ = await timeline(NODES, notices=ADMINS)
    await bot.ask("mute wrk-[1-8] 90d new fans")
    await bot.run(MINUTE)
    await bot.ask("unmute wrk-2")
    bot.restart()
    await bot.run(20 * DAY, every=DAY)
    (told,) = mutes_told(slack)
    assert "wrk-[1-8] (8 in all) are muted until" in told and "by <@U1>: new fans" in told
    await bot.ask("mute wrk-1 1h")
    await bot.run(MINUTE)
    assert len(mutes_told(slack)) == 2


async def test_each_channel_that_would_have_heard_is_told(slack, timeline):
    bot, _ = await timeline(NODES, '[[notices.routes]]\nchannel = "C2"\nkinds = ["down"]')
    await bot.ask("mute wrk-1 1h")
    await bot.run(MINUTE)
    assert (len(mutes_told(slack)), len(mutes_told(slack, "C2"))) == (1, 1)


@pytest.mark.parametrize("words", ["secret-1 1h", "secret-* 1h", "* 1h secret fans", "wrk-1,secret-1 1h secret fans"])
async def test_a_restricted_cluster_s_mute_is_told_only_in_its_own_channel(slack, tmp_path, words):
    bot = Timeline(slack, load_config(tmp_path, TWO_CLUSTERS), Upstream(NODES), Upstream([node("secret-1")]))
    try:
        await bot.run(30)
        await bot.ask(f"mute {words}")
        with pytest.raises(InputError, match="Add cluster="):
            await bot.ask("mute secret-9* 1h")
        await bot.run(MINUTE)
        seen_by_all = str(slack.parents()) + await bot.ask("mute", member="U2")
        assert len(mutes_told(slack, "C2")) == 1 and "secret" not in seen_by_all and "vault" not in seen_by_all
    finally:
        await bot.close()


async def test_a_snooze_is_private_for_a_day_and_no_longer(slack, timeline):
    cluster = Upstream([node("wrk-1", 1), pod("vision/train", "wrk-1", user="otter")])
    cluster.devices = [Device(("wrk-1",), "GPU-1", utilization=0, peak=0, mean=0, coverage=1)]
    bot, _ = await timeline(config='[people]\notter = "U7"', upstream=cluster)
    await bot.run(2 * MINUTE)
    for_a_day = list(controls_of(slack.direct("U7")[0]))[1]["value"]
    with pytest.raises(InputError, match="at most"):
        await bot.ask(for_a_day.replace(" 1d", " 7d"), member="U7")
    await bot.ask(for_a_day, member="U7")
    await bot.run(23 * HOUR, every=HOUR)
    assert not slack.parents()
    await bot.ask(for_a_day, member="U7")
    await bot.run(MINUTE)
    (told,) = mutes_told(slack)
    assert "vision/train" in told and "<@U7>: still needed" in told


@pytest.mark.parametrize("notices", ["", ADMINS])
@pytest.mark.parametrize("names", ["wrk-[1-8]", "wrk-1,wrk-2"])
async def test_a_list_is_not_taken_for_one_name_while_the_cluster_is_unreadable(timeline, notices, names):
    bot, cluster = await timeline(NODES, notices=notices)
    cluster.error = "unreachable"
    bot.restart()
    with pytest.raises(InputError, match="can't read prod"):
        await bot.ask(f"mute {names} 1d")
    await bot.ask("mute wrk-3 1d")
    assert [bot.is_muted(name) for name in ("wrk-1", "wrk-3")] == [False, True]
