"""Mutes and watches do what they say, and a message keeps its facts."""

import asyncio

import pytest
from aiohttp import web

from bot.errors import InputError, UpstreamError
from bot.model import Device
from bot.model.records import Watch
from bot.model.units import DAY, HOUR, MINUTE
from tests.support.block_kit import controls_of, labels_of, text_of
from tests.support.bots import MONDAY, Upstream
from tests.support.objects import A100, node, pod

HEALTHY = [node("wrk-1"), node("wrk-2"), pod("vision/train", "wrk-1", 8, user="otter")]
UP, DOWN = HEALTHY[0], node("wrk-1", ready="Unknown")
OTTER = '[people]\notter = "U7"'
ADMINS = 'admins = ["U1", "U2"]'


def button(message, label):
    return next(control["value"] for control in controls_of(message) if control["text"]["text"] == label)


@pytest.mark.parametrize(("down", "up"), [(45, 30), (120, 180), (45, 180), (300, 900)])
@pytest.mark.slow
async def test_a_node_that_keeps_failing_is_one_incident_that_says_so(slack, timeline, down, up):
    bot, cluster = await timeline(HEALTHY, OTTER)
    for _ in range(12):
        for state, seconds in ((DOWN, down), (UP, up)):
            cluster.put(state)
            await bot.run(seconds)
    (parent,) = slack.parents()
    assert parent["text"].startswith("🔴") and "wrk-1 keeps failing" in text_of(parent)
    assert len(slack.thread(parent)) <= 2
    was_called_back = (down, up) in ((120, 180), (300, 900), (45, 180))
    assert len(slack.direct("U7")) == 1 + was_called_back

    await bot.run(HOUR, every=60)
    assert parent["text"].startswith("🟢") and "is back" in slack.thread(parent)[-1]["text"]
    cluster.put(DOWN)
    await bot.run(2 * MINUTE)
    assert len(slack.parents()) == 2


async def test_a_recovery_keeps_the_facts_and_reaches_the_owner_s_message(slack, timeline):
    bot, cluster = await timeline(HEALTHY, OTTER)
    cluster.put(DOWN)
    await bot.run(5 * MINUTE)
    cluster.put(UP)
    bot.restart()
    await bot.run(5 * MINUTE)
    (parent,), (direct,) = slack.parents(), slack.direct("U7")
    assert "8 × H100 80GB were out of service. It was running vision/train (otter)." in text_of(parent)
    assert direct["text"].startswith("🟢 wrk-1 is back") and "running vision/train" in text_of(direct)


async def test_a_job_with_one_busy_gpu_is_not_called_idle(slack, timeline):
    cluster = Upstream(HEALTHY)
    cluster.devices = [
        Device(("wrk-1",), f"GPU-{n}", utilization=busy, peak=busy, mean=busy, coverage=1, quiet_since=MONDAY - DAY)
        for n, busy in enumerate([91, *[0] * 7])
    ]
    bot, _ = await timeline(upstream=cluster)
    await bot.run(2 * MINUTE)
    (parent,) = slack.parents()
    assert "left 7 of its 8 × H100 80GB idle" in parent["text"] and "The other 1 is not idle" in text_of(parent)


async def test_the_mute_button_never_shortens_a_mute_and_becomes_unmute(slack, timeline):
    bot, cluster = await timeline(HEALTHY, notices=ADMINS)
    cluster.put(DOWN)
    await bot.run(2 * MINUTE)
    (parent,) = slack.parents()
    mute_4_hours = button(parent, "Mute 4 h")
    await bot.ask("mute wrk-1 for 7 days new board")
    assert "muted already" in await bot.ask(mute_4_hours, member="U2")
    assert [(mute.until - bot.now, mute.reason) for mute in bot.store.mutes.all()] == [(7 * DAY, "new board")]
    await bot.run(MINUTE)
    await bot.ask(button(parent, "Unmute"))
    await bot.run(MINUTE)
    assert not bot.store.mutes and "Mute 4 h" in labels_of(parent)


@pytest.mark.slow
async def test_one_click_on_many_nodes_is_one_mute_and_each_can_leave_it(slack, timeline):
    bot, _ = await timeline([node(f"n{n}", ready="Unknown") for n in range(600)], notices=ADMINS)
    await bot.run(MINUTE)
    assert "n[0-599] (600 in all)" in await bot.ask(button(slack.parents()[0], "Mute 4 h"))
    await bot.ask("unmute n7")
    bot.restart()
    assert len(bot.store.mutes) == 1 and (bot.is_muted("n7"), bot.is_muted("n8")) == (False, True)


@pytest.mark.parametrize(("words", "seconds"), [("for 4 hours", 4 * HOUR), ("1 d 23 h", 47 * HOUR), ("1h 30m", 5400)])
async def test_a_mute_lasts_as_long_as_was_typed(timeline, words, seconds):
    bot, _ = await timeline(HEALTHY, notices=ADMINS)
    await bot.ask(f"mute wrk-1 {words} 2 fans")
    assert [(mute.until - bot.now, mute.reason) for mute in bot.store.mutes.all()] == [(seconds, "2 fans")]


async def test_unmuting_a_node_under_a_pattern_names_the_pattern(timeline):
    bot, _ = await timeline(HEALTHY, notices=ADMINS)
    await bot.ask("mute wrk-* 1h")
    reply = await bot.reply("unmute wrk-1")
    assert "wrk-1 is muted by wrk-*" in await bot.ask("unmute wrk-1")
    await bot.ask(reply.document.actions[0].command)
    assert not bot.store.mutes


@pytest.mark.parametrize("words", ["16 h100", "4 b200", "8 nodes=3"])
async def test_what_can_never_fit_is_not_watched(timeline, words):
    bot, _ = await timeline(HEALTHY)
    with pytest.raises(InputError, match="can never fit"):
        await bot.ask(f"watch {words}")
    assert not (await bot.reply(f"free {words}")).document.actions


async def test_a_watch_is_known_however_it_is_spelled(timeline):
    bot, _ = await timeline([*HEALTHY, node("a", labels=A100), pod("vision/train-42", gpus=8)])
    for words in ("8 a100", "8xA100", "8 A100s", "wrk-1", "node WRK-1", "job vision/train-42"):
        await bot.ask(f"watch {words}")
    assert [watch.awaits for watch in bot.store.watches.all()] == ["fit", "empty", "start"]
    for words in ("a100:8", "wrk-1", "train-42"):
        assert "stopped watching" in await bot.ask(f"unwatch {words}")


async def test_watch_again_awaits_the_same_thing(slack, timeline):
    bot, cluster = await timeline([DOWN, HEALTHY[2]])
    await bot.ask("watch wrk-1")
    cluster.put(UP)
    await bot.run(MINUTE)
    assert "next time that wrk-1 comes back" in await bot.ask(button(slack.direct("U1")[0], "Watch again"))
    for state, messages in ((UP, 1), (DOWN, 1), (UP, 2)):
        cluster.put(state)
        await bot.run(MINUTE)
        assert len(slack.direct("U1")) == messages


async def test_a_watch_on_a_node_awaits_the_end_of_a_fault_that_only_telemetry_shows(slack, timeline):
    cluster = Upstream([node("wrk-1")])
    sound = Device(hosts=("wrk-1",), index="0", uuid="GPU-0", utilization=0)
    cluster.devices = [sound.with_fault("double_bit_errors")]
    bot, _ = await timeline(upstream=cluster)
    await bot.run(2 * MINUTE)
    for devices in (cluster.devices, UpstreamError("unreachable"), []):  # missing telemetry is no repair
        cluster.devices = devices
        await bot.run(2 * MINUTE)
        assert "when wrk-1 is back" in await bot.ask("watch node wrk-1")
        await bot.run(3 * MINUTE)
        assert not slack.direct("U1")
    cluster.devices = [sound]
    await bot.run(3 * MINUTE)
    (message,) = slack.direct("U1")
    assert "wrk-1 is back" in message["text"]


async def test_a_reserved_node_is_back_once_it_is_repaired_and_then_empty(slack, timeline):
    kept = {"taints": ["dedicated=vision:NoSchedule"]}
    bot, cluster = await timeline([node("wrk-1", ready="Unknown", **kept), *HEALTHY[1:]])
    await bot.ask("watch node wrk-1")
    cluster.put(node("wrk-1", **kept))
    await bot.run(MINUTE)
    assert "when wrk-1 is empty" in await bot.ask("watch node wrk-1")
    cluster.remove("train")
    await bot.run(MINUTE)
    back, empty = slack.direct("U1")
    assert "wrk-1 is back" in back["text"] and "wrk-1 is empty" in empty["text"]


async def test_several_nodes_are_counted_in_plain_words(slack, timeline):
    bot, cluster = await timeline(HEALTHY)
    headlines = []
    for down in ("12", "1", ""):
        cluster.put(*(node(f"wrk-{n}", ready="Unknown" if n in down else "True") for n in "12"))
        await bot.run(5 * MINUTE)
        headlines.append(slack.parents()[0]["text"][2:].partition(" since")[0])
    assert headlines == ["2 nodes are down", "1 of 2 nodes is down", "Both problems are over: wrk-1 and wrk-2."]


BY_EMAIL = '[slack]\nemail_domain = "lab.example"\n[teams]\nvision = "C2"'


@pytest.mark.parametrize("error", ["ratelimited", "internal_error", "missing_scope"])
async def test_a_failed_look_up_sends_nothing_private_to_the_team(slack, timeline, error):
    slack.scopes.add("users:read.email")
    slack.emails["U7"], slack.errors["users.lookupByEmail"] = "otter@lab.example", error
    bot, cluster = await timeline(HEALTHY, BY_EMAIL)
    cluster.put(DOWN)
    await bot.run(3 * MINUTE)
    assert [message["channel"] for message in slack.messages] == ["CNOTICES"]
    slack.errors.clear()
    bot.restart()
    await bot.run(MINUTE)
    assert [message["channel"] for message in slack.messages] == ["CNOTICES", "DU7"]


async def test_someone_whom_slack_hides_blocks_nobody_else_s_look_up(slack, timeline):
    slack.scopes.add("users:read.email")
    slack.emails["U7"], slack.invisible = "otter@lab.example", {"U8"}
    bot, _ = await timeline(HEALTHY, BY_EMAIL)
    assert "don't know who you are" in await bot.ask("me", member="U8")
    assert "otter and otter@lab.example: 8 GPUs held" in await bot.ask("me", member="U7")
    slack.errors["users.info"] = "ratelimited"
    assert "couldn't look you up" in await bot.ask("me", member="U9")


async def test_the_team_hears_in_place_of_someone_who_has_left(slack, timeline):
    slack.departed.add("U7")
    bot, cluster = await timeline(HEALTHY, f'{OTTER}\n[teams]\nvision = "C2"')
    cluster.put(DOWN)
    await bot.run(HOUR, every=60)
    assert (len(slack.parents("C2")), slack.calls["conversations.open"]) == (1, 1)


async def test_a_refusal_that_waiting_cannot_mend_is_rarely_repeated(slack, timeline):
    slack.errors["CNOTICES"] = "restricted_action_read_only_channel"
    bot, _ = await timeline([DOWN])
    await bot.run(HOUR, every=60)
    assert slack.calls["chat.postMessage"] == 1 and "only some may post" in bot.sender.failure


async def test_a_notice_whose_blocks_are_refused_goes_as_text(slack, timeline):
    slack.refuses_blocks = True
    bot, _ = await timeline([DOWN])
    await bot.run(2 * MINUTE)
    assert ["wrk-1 is down" in message["text"] for message in slack.messages] == [True]


async def test_a_rate_limit_on_edits_delays_no_new_notice(slack, timeline):
    async def throttle_edits(method, proceed, _):
        return web.Response(status=429, headers={"Retry-After": "600"}) if method == "chat.update" else proceed()

    bot, cluster = await timeline([DOWN, node("wrk-2")])
    await bot.run(MINUTE)
    slack.intercept = throttle_edits
    cluster.put(UP)
    await bot.run(3 * MINUTE)
    cluster.put(node("wrk-2", ready="Unknown"))
    await bot.run(2 * MINUTE)
    assert (len(slack.parents()), slack.calls["chat.update"]) == (2, 1)


@pytest.mark.slow
async def test_a_relapse_after_an_all_clear_reaches_the_thread_and_its_new_victim(slack, timeline):
    bot, cluster = await timeline(HEALTHY, OTTER + '\nheron = "U8"')
    for state, minutes in ((DOWN, 5), (UP, 5), (DOWN, 5), (UP, 22), (DOWN, 0.5), (UP, 8)):
        cluster.put(state)
        await bot.run(minutes * MINUTE)
    cluster.put(DOWN, pod("vision/train", "wrk-1", 8, user="heron"))
    await bot.run(5 * MINUTE)
    (parent,) = slack.parents()
    assert "is down again" in slack.thread(parent)[-1]["text"]
    assert "went down again while running vision/train" in slack.direct("U8")[0]["text"]


async def test_unmuting_one_node_leaves_another_s_longer_mute(timeline):
    bot, _ = await timeline(HEALTHY, notices=ADMINS)
    for words in ("mute wrk-1 7d fan", "mute wrk-[1-2] 1h", "unmute wrk-2"):
        await bot.ask(words)
    assert [(mute.until - bot.now, mute.reason) for mute in bot.store.mutes.all()] == [(7 * DAY, "fan")]


async def test_two_people_unmute_two_nodes_of_one_mute_at_once(timeline):
    bot, _ = await timeline([*HEALTHY, node("wrk-3")])
    await bot.ask("mute wrk-[1-3] 1h")
    await asyncio.gather(bot.ask("unmute wrk-1"), bot.ask("unmute wrk-2", member="U2"))
    assert [mute.pattern for mute in bot.store.mutes.all()] == ["wrk-3"]


async def test_a_stored_watch_whose_words_are_now_refused_just_expires(slack, timeline):
    bot, _ = await timeline(HEALTHY)
    options = (("mem", "1G"),)
    old = Watch("old", "U1", None, "fit", ("0gb",), options, None, bot.now, bot.now + MINUTE)
    await bot.store.save(bot.store.watches.put(old.id, old))
    await bot.run(2 * MINUTE)
    assert "expired" in slack.direct("U1")[0]["text"]
