"""What the channel hears, on a virtual clock with the default timings."""

import pytest
from aiohttp import web

from bot.errors import InputError, UpstreamError
from bot.model import Device
from bot.model.units import DAY, HOUR, MINUTE
from tests.support import slurm_records
from tests.support.block_kit import labels_of, text_of
from tests.support.bots import MONDAY, Upstream, load_config
from tests.support.objects import GPU, H100, node, pod

HEALTHY = [node("wrk-1"), node("wrk-2"), pod("vision/train", "wrk-1", 4, user="otter")]
DOWN = node("wrk-1", ready="Unknown")


def said(messages):
    return [message["text"] for message in messages]


@pytest.mark.slow
async def test_down_is_confirmed_told_once_and_recovers_in_its_thread(slack, timeline):
    bot, cluster = await timeline(HEALTHY)
    cluster.put(DOWN)
    await bot.run(MINUTE)
    assert not slack.messages
    cluster.remove("train")
    await bot.run(22 * MINUTE)
    (parent,) = slack.messages
    assert "wrk-1 is down" in parent["text"] and "it stopped responding" in parent["text"]
    assert "Out of service: 8 × H100 80GB. It was running vision/train (otter)." in text_of(parent)
    assert (labels_of(parent), parent["edits"]) == (["Details", "Mute 4 h"], 0)

    cluster.put(node("wrk-1"))
    await bot.run(2 * MINUTE)
    assert not slack.thread(parent)
    await bot.run(HOUR, every=60)
    assert said(slack.messages) == ["🟢 wrk-1 is back after 23 min."] * 2
    assert "23 min" in (await bot.ask("node wrk-1")).partition("Recent incidents")[2]


@pytest.mark.slow
async def test_a_blip_is_no_news_and_flapping_stays_one_incident(slack, timeline):
    bot, cluster = await timeline(HEALTHY)
    for state, seconds in [(DOWN, 45), (HEALTHY[0], 15), (DOWN, 45), (HEALTHY[0], 300)]:
        cluster.put(state)
        await bot.run(seconds)
    assert not slack.messages
    for state in [DOWN, HEALTHY[0]] * 3 + [DOWN]:
        cluster.put(state)
        await bot.run(90)
    (parent,) = slack.messages
    assert "wrk-1 keeps failing: the fault has come back 5 times" in text_of(parent)


async def test_a_drain_says_who_is_left_when_it_is_empty_and_when_it_seems_forgotten(slack, timeline):
    bot, cluster = await timeline(HEALTHY)
    cluster.put(node("wrk-1", cordoned=True, annotations={"weave.works/kured-reboot-in-progress": "x"}))
    await bot.run(2 * MINUTE)
    (parent,) = slack.parents()
    assert "draining" in parent["text"] and "kured" in parent["text"] and "Still on it: vision/train" in text_of(parent)
    cluster.remove("train")
    await bot.run(3 * DAY, every=HOUR)
    assert said(slack.thread(parent)) == ["wrk-1 is empty now.", "wrk-1 is still closed after 1 d. Forgotten?"]
    assert "is drained" in parent["text"]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"healthy": 6}, "has lost 2 of its 8 GPUs"),
        ({"gpus": 0}, "should have GPUs but offers none"),
        ({"conditions": [{"type": "GpuMemWatch", "status": "True"}]}, "GpuMemWatch"),
        ({"conditions": [{"type": "AcceleratedHardwareReady", "status": "False"}]}, "AcceleratedHardwareReady"),
    ],
)
async def test_lost_gpus(slack, timeline, change, words):
    bot, cluster = await timeline(HEALTHY)
    cluster.put(node("wrk-2", **change))
    await bot.run(2 * MINUTE)
    assert [words in text for text in said(slack.messages)] == [True]


@pytest.mark.parametrize(
    "change",
    [
        node("wrk-2", taints=["ToBeDeletedByClusterAutoscaler"], cordoned=True, ready="Unknown"),
        node("wrk-2", taints=["karpenter.sh/disrupted"]),
        node("new", ready="False", message="NetworkPluginNotReady", created=MONDAY),
        node("new", 0, created=MONDAY),
        node("wrk-2", labels=H100 | {f"{GPU}.product": "NVIDIA-DGX-Display"}),
        node("cpu", {}, {}, ready="False"),
    ],
    ids=["autoscaler", "karpenter", "joining", "driver building", "label change", "no GPUs"],
)
async def test_what_is_not_news(slack, timeline, change):
    bot, cluster = await timeline(HEALTHY)
    cluster.put(change)
    await bot.run(10 * MINUTE)
    assert not slack.messages


async def test_a_node_that_never_finishes_joining_becomes_news(slack, timeline):
    bot, cluster = await timeline(HEALTHY)
    cluster.put(node("new", 0, created=MONDAY))
    await bot.run(20 * MINUTE)
    assert len(slack.messages) == 1


@pytest.mark.slow
async def test_sixty_nodes_failing_together_share_a_message_and_a_later_one_gets_its_own(slack, timeline):
    bot, cluster = await timeline([node(f"n{n}") for n in range(61)])
    for batch in (range(25), range(25, 60)):
        cluster.put(*(node(f"n{n}", ready="Unknown") for n in batch))
        await bot.run(15)
    await bot.run(5 * MINUTE)
    (parent,) = slack.parents()
    assert "60 nodes are down" in parent["text"] and ": 480 × H100 80GB." in parent["text"]
    cluster.put(node("n60", ready="Unknown"), *(node(f"n{n}") for n in range(50)))
    await bot.run(5 * MINUTE)
    assert "10 of 60 nodes are down" in parent["text"]
    await bot.run(15 * MINUTE, every=60)
    assert (len(slack.parents()), len(slack.thread(parent))) == (2, 2)


async def test_a_first_start_posts_one_summary_and_a_restart_nothing(slack, timeline):
    bot, _ = await timeline([DOWN, node("wrk-2", cordoned=True), node("wrk-3", healthy=1)])
    await bot.run(5 * MINUTE)
    bot.restart()
    await bot.run(5 * MINUTE)
    assert [text.partition(" ")[2] for text in said(slack.messages)] == ["3 things need attention on prod."]


async def test_down_hides_a_drain_without_ending_it(slack, timeline):
    bot, cluster = await timeline(HEALTHY)
    cluster.put(node("wrk-1", cordoned=True, ready="False"), node("wrk-2", cordoned=True))
    await bot.run(5 * MINUTE)
    cluster.put(node("wrk-2", cordoned=True, ready="False"))
    await bot.run(10 * MINUTE)
    still_open = [it.condition for it in bot.store.incidents.all() if it.is_open]
    assert sorted((it.subject, it.kind) for it in still_open) == [
        ("wrk-1", "down"),
        ("wrk-2", "down"),
        ("wrk-2", "drain"),
    ]
    assert len(slack.parents()) == 2 and "Also down: wrk-2." in slack.messages[-1]["text"]


async def test_missing_data_freezes_incidents_and_blindness_is_told_once(slack, timeline):
    bot, cluster = await timeline(HEALTHY)
    cluster.put(DOWN)
    await bot.run(2 * MINUTE)
    cluster.put(HEALTHY[0])
    await bot.run(MINUTE)
    cluster.error = "connection refused"
    await bot.run(4 * MINUTE)
    assert len(slack.messages) == 1
    await bot.run(30 * MINUTE)
    down, blind = slack.messages
    assert "is down" in down["text"] and "I can't read prod" in blind["text"]
    cluster.error = None
    await bot.run(MINUTE)
    assert len(slack.messages) == 2
    await bot.run(2 * MINUTE)
    assert "readable again after 34 min" in slack.thread(blind)[0]["text"] and slack.thread(down)


async def test_a_removed_node_is_not_called_recovered(slack, timeline):
    bot, cluster = await timeline(HEALTHY)
    cluster.put(DOWN)
    await bot.run(2 * MINUTE)
    cluster.remove("wrk-1")
    await bot.run(3 * MINUTE)
    assert "was removed from the cluster" in slack.messages[-1]["text"]


async def test_a_reserved_node_must_be_empty_for_the_whole_window(slack, timeline):
    bot, cluster = await timeline(HEALTHY)
    cluster.put(node("wrk-2", taints=["team=bio"]), pod("nlp/hungry", None, 8))
    await bot.run(59 * MINUTE, every=60)
    assert not slack.messages
    await bot.run(3 * MINUTE)
    (parent,) = slack.messages
    assert "reserved but has been empty" in parent["text"] and "1 job waits for H100 80GB" in text_of(parent)


def measured(peak):
    sample = {"workloads": (("vision", "train"),), "utilization": peak, "peak": peak, "mean": peak, "coverage": 1}
    return [Device(("wrk-1",), f"GPU-{n}", str(n), **sample) for n in range(4)]


async def going_idle(timeline, config=""):
    cluster = Upstream(HEALTHY)
    cluster.devices = measured(90)
    bot, _ = await timeline(config=config, upstream=cluster)
    cluster.devices = measured(0)
    await bot.run(3 * MINUTE)
    return bot, cluster


async def test_idle_gpus_of_an_unknown_owner_go_to_the_channel_and_outlast_dead_telemetry(slack, timeline):
    bot, cluster = await going_idle(timeline)
    (parent,) = slack.messages
    assert "vision/train (otter) has left 4 × H100 80GB idle since" in parent["text"]
    cluster.devices = UpstreamError("Prometheus is down")
    await bot.run(10 * MINUTE)
    assert slack.messages == [parent]
    cluster.devices = measured(90)
    await bot.run(4 * MINUTE)
    assert "is using its GPUs again" in slack.thread(parent)[0]["text"]


@pytest.mark.slow
async def test_a_known_owner_hears_first_and_can_snooze(slack, timeline):
    bot, _ = await going_idle(timeline, '[people]\notter = "U7"')
    (nudge,) = slack.messages
    assert nudge["channel"] == "DU7" and "at most 0%" in text_of(nudge)
    still_needed = nudge["blocks"][-1]["elements"][0]["value"]
    with pytest.raises(InputError, match="Only their owner"):
        await bot.ask(still_needed, member="U1")
    await bot.ask(still_needed, member="U7")
    bot.restart()
    await bot.run(4 * HOUR - MINUTE, every=60)
    assert slack.messages == [nudge]
    await bot.run(3 * MINUTE)
    assert (len(slack.parents()), len(slack.direct("U7"))) == (1, 1)


async def test_without_a_snooze_the_channel_hears_after_the_grace(slack, timeline):
    bot, _ = await going_idle(timeline, '[teams]\nvision = "U8"')
    await bot.run(55 * MINUTE, every=60)
    assert (len(slack.direct("U8")), len(slack.parents())) == (1, 0)
    await bot.run(5 * MINUTE, every=60)
    assert len(slack.parents()) == 1


async def test_owners_hear_of_a_node_under_them_unless_they_opt_out(slack, timeline):
    slack.scopes |= {"users:read", "users:read.email"}
    slack.emails = {"U7": "otter@lab.org", "U8": "lynx@lab.org", "U9": "tern@elsewhere.org"}
    others = [pod("nlp/a", "wrk-1", user="lynx"), pod("nlp/b", "wrk-1", user="tern")]
    bot, cluster = await timeline([*HEALTHY, *others], '[slack]\nemail_domain = "lab.org"')
    await bot.ask("dms off", member="U8")
    cluster.put(DOWN)
    await bot.run(10 * MINUTE)
    assert said(slack.direct("U7")) == ["🔴 wrk-1 went down while running vision/train: it stopped responding."]
    assert len(slack.messages) == 2
    assert "otter" in await bot.ask("me", member="U7") and "don't know who you are" in await bot.ask("me", member="U9")


@pytest.mark.slow
async def test_mutes_expire_show_their_author_and_can_be_limited(slack, timeline):
    bot, cluster = await timeline(HEALTHY, notices='admins = ["U1"]')
    with pytest.raises(InputError, match="Only the admins"):
        await bot.ask("mute wrk-1 4h", member="U2")
    await bot.ask("mute wrk-* 1h new fans")
    assert "by U1: new fans" in await bot.ask("mute", member="U2")
    cluster.put(DOWN)
    await bot.run(59 * MINUTE, every=60)
    assert [text[0] for text in said(slack.messages)] == ["🔕"]
    await bot.run(2 * MINUTE)
    _, parent = slack.messages

    await bot.ask(parent["blocks"][-1]["elements"][1]["value"])
    await bot.run(MINUTE)
    assert "muted by <@U1>" in text_of(parent)
    cluster.put(HEALTHY[0])
    await bot.run(5 * MINUTE)
    assert not slack.thread(parent) and "is back" in parent["text"]
    await bot.ask("unmute wrk-1")
    assert "Nothing is muted" in await bot.ask("mute")


async def test_routes_pick_the_channel_and_a_refusing_one_blocks_no_other(slack, timeline, caplog):
    bot, cluster = await timeline(HEALTHY, '[[notices.routes]]\nchannel = "CLOCKED"\nkinds = ["down"]')
    cluster.put(DOWN, node("wrk-2", cordoned=True))
    await bot.run(10 * MINUTE)
    assert [message["channel"] for message in slack.messages] == ["CNOTICES"]
    assert caplog.text.count("not_in_channel: invite the bot") == 1
    slack.member_of.add("CLOCKED")
    await bot.run(2 * MINUTE)
    assert len(slack.parents("CLOCKED")) == 1


async def test_a_deleted_notice_stays_deleted(slack, timeline):
    bot, cluster = await timeline(HEALTHY)
    cluster.put(DOWN)
    await bot.run(2 * MINUTE)
    slack.messages.clear()
    cluster.put(HEALTHY[0])
    await bot.run(10 * MINUTE)
    assert not slack.messages and slack.calls["chat.update"] == 1


@pytest.mark.slow
async def test_repeat_offenders_are_named_and_old_rows_pruned(timeline):
    bot, cluster = await timeline(HEALTHY)
    for state in [DOWN, HEALTHY[0]] * 3:
        cluster.put(state)
        await bot.run(4 * MINUTE)
    assert "wrk-1 failed 3 times this week" in await bot.ask("health")
    await bot.run(100 * DAY, every=5 * DAY)
    assert not bot.store.incidents and not bot.store.deliveries
    assert not bot.store.records().gpu_time("hour", ["prod"], 0, MONDAY + DAY)


SLURM = '[[clusters]]\nname = "hpc"\nkind = "slurm"'


def slurm_cluster(*reservations):
    cluster = Upstream()
    nodes = [slurm_records.node("g1"), slurm_records.node("g2", state=["IDLE", "POWERED_DOWN"])]
    cluster.slurm = {"nodes": nodes, "reservations": reservations}
    return cluster


@pytest.mark.slow
async def test_maintenance_is_told_a_week_ahead_a_day_ahead_and_at_its_start(slack, timeline):
    start = MONDAY + 9 * DAY
    cluster = slurm_cluster(slurm_records.reservation("firmware", "g[1-2]", start, start + 4 * HOUR, "MAINT"))
    bot, _ = await timeline(config=SLURM, upstream=cluster)
    await bot.run(DAY, every=HOUR)
    assert not slack.messages
    await bot.run(8 * DAY + HOUR, every=HOUR)
    cluster.slurm["nodes"][0]["state"] = ["DOWN", "MAINTENANCE"]
    await bot.run(2 * HOUR, every=10 * MINUTE)
    cluster.slurm["nodes"][0]["state"] = ["IDLE"]
    await bot.run(3 * HOUR, every=HOUR)
    (parent,) = slack.parents()
    told = [text.partition("firmware (06 Jan) ")[2] for text in said(slack.thread(parent))]
    assert told == ["starts within a day.", "is under way.", "is over."]


async def test_slurm_drains_and_unused_reservations_are_news(slack, timeline):
    bot, cluster = await timeline(config=SLURM, upstream=slurm_cluster())
    cluster.slurm["reservations"] = [slurm_records.reservation("course", "g2", MONDAY, MONDAY + DAY)]
    cluster.slurm["nodes"][0] |= {"state": ["IDLE", "DRAIN"], "reason": "<!channel> fan", "reason_set_by_user": "root"}
    await bot.run(62 * MINUTE, every=60)
    drained, unused = slack.messages
    assert "&lt;!channel&gt; fan (set by root)" in drained["text"] and "reservation course" in text_of(unused)


async def test_an_unlabelled_node_whose_gpus_vanish_is_news_and_never_an_all_clear(slack, timeline):
    bot, cluster = await timeline([node("a", labels={}), node("b", labels={}), node("c")])
    cluster.put(node("a", labels={}, ready="False"))
    await bot.run(2 * MINUTE)
    cluster.put(node("a", 0, {}, ready="False"), node("b", 0, {}))
    await bot.run(5 * MINUTE)
    bot.restart()
    await bot.run(5 * MINUTE)
    down, lost = said(slack.messages)
    assert "a is down" in down and "b has a GPU fault: it has lost all of its GPUs" in lost


async def test_a_corrected_channel_hears_of_what_is_still_open(slack, timeline, tmp_path):
    bot, _ = await timeline([DOWN], '[[notices.routes]]\nchannel = "CTYPO"')
    await bot.run(5 * MINUTE)
    bot.config = load_config(tmp_path, '[notices]\nchannel = "CNOTICES"')
    bot.restart()
    await bot.run(MINUTE)
    assert len(slack.parents()) == 1


async def test_a_post_that_can_never_be_settled_silences_no_other(slack, timeline):
    bot, cluster = await timeline(HEALTHY)
    slack.scopes.remove("channels:history")

    async def fail_once(*_):
        slack.intercept = None
        return web.Response(status=503)

    slack.intercept = fail_once
    for change in (DOWN, node("wrk-2", ready="False")):
        cluster.put(change)
        await bot.run(5 * MINUTE)
    assert ["wrk-2 is down" in text for text in said(slack.messages)] == [True]


async def test_owners_hear_even_if_their_jobs_vanish_at_once(slack, timeline):
    other = pod("nlp/other", "wrk-2", user="lynx")
    bot, cluster = await timeline([*HEALTHY, other], '[people]\notter = "U7"\nlynx = "U8"')
    cluster.put(DOWN, node("wrk-2", cordoned=True))
    cluster.remove("train")
    await bot.run(15)
    cluster.remove("other")
    await bot.run(2 * MINUTE)
    (lost,), (drained,) = said(slack.direct("U7")), said(slack.direct("U8"))
    assert "vision/train (otter) was lost with its node wrk-1" in lost and "still runs nlp/other" in drained


async def test_a_driver_upgrade_s_moments_without_gpus_are_no_fault(slack, timeline):
    bot, cluster = await timeline(HEALTHY)
    for changes, seconds in [({"healthy": 0}, 15), ({"cordoned": True}, 600), ({"healthy": 0}, 15), ({}, 600)]:
        cluster.put(node("wrk-2", **changes))
        await bot.run(seconds)
    assert len(slack.parents()) == 1


async def test_a_host_list_mutes_its_nodes(slack, timeline):
    bot, cluster = await timeline([node("gpu12"), node("gpu17")], notices='admins = ["U1"]')
    await bot.ask("mute gpu[01-16] 4h")
    assert "matches 0 GPU nodes" in await bot.ask("mute gup* 4h")
    cluster.put(node("gpu12", ready="False"), node("gpu17", ready="False"))
    await bot.run(5 * MINUTE)
    assert ["gpu17 is down" in text for text in said(slack.messages) if "🔕" not in text] == [True]


async def test_a_mute_covers_the_nodes_that_it_says_it_matches(slack, timeline):
    bot, cluster = await timeline([node("gpu01.example.org"), node("gpu11.example.org")], notices='admins = ["U1"]')
    assert "matches 1 GPU node" in await bot.ask("mute gpu0? 4h")
    cluster.put(node("gpu01.example.org", ready="False"), node("gpu11.example.org", ready="False"))
    await bot.run(5 * MINUTE)
    assert ["gpu11.example.org is down" in text for text in said(slack.messages) if "🔕" not in text] == [True]


@pytest.mark.slow
async def test_each_occurrence_of_a_weekly_window_is_announced(slack, timeline):
    bot, cluster = await timeline(config=SLURM, upstream=slurm_cluster())
    for start in (MONDAY + DAY, MONDAY + 8 * DAY):
        cluster.slurm["reservations"] = [slurm_records.reservation("weekly", "g1", start, start + 4 * HOUR, "MAINT")]
        await bot.run(start + 2 * HOUR - bot.now, every=HOUR)
    first, second = slack.parents()
    assert "is over" in first["text"] and "is under way" in slack.thread(second)[-1]["text"]
