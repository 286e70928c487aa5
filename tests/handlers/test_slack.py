"""Conversations, over a real socket to the stand-in."""

import asyncio
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bot.config import Config, Kubernetes
from bot.questions.asker import Asker
from bot.questions.dispatcher import Dispatcher
from bot.questions.parsing.grammar import parse
from bot.sources.collector import Collector, Reading
from handlers.slack import blocks, listeners
from tests.support import block_kit
from tests.support.block_kit import labels_of, text_of
from tests.support.bots import Upstream
from tests.support.machine import eventually
from tests.support.objects import GPU, node, pod, small_cluster, snapshot


async def next_private(slack, action):
    before = len(slack.private)
    await action
    return (await eventually(lambda: slack.private[before:]))[0]


async def test_answers_are_private_and_refresh_in_place_and_share(slack, start):
    await start("", cluster := Upstream(small_cluster()))
    answer = await slack.command("free 4")
    assert answer["response_type"] == "ephemeral" and "Best: wrk-3" in answer["text"] and not slack.messages
    assert labels_of(answer) == ["Open node", "Open node", "Pod snippet", "Details", "Refresh", "Share"]
    cluster.remove("big")
    await slack.click(answer, "Refresh")
    await eventually(lambda: "Best: wrk-1" in answer["text"])
    assert f"{GPU}: 4" in text_of(await next_private(slack, slack.click(answer, "Pod snippet")))
    assert "wrk-1 is ready" in (await next_private(slack, slack.click(answer, "Open node")))["text"]

    await slack.click(answer, "Share")
    (shared,) = await eventually(lambda: slack.parents("C1"))
    await slack.click(shared, "Open node", user="U2")
    (details,) = await eventually(lambda: slack.thread(shared))
    assert "wrk-1 is ready" in details["text"] and "Best: wrk-1" in shared["text"]


async def test_node_posts_a_card_with_the_drill_down_in_its_thread(slack, start):
    await start()
    assert await slack.command("node wrk-3") is None
    (card,) = slack.parents("C1")
    (details,) = slack.thread(card)
    assert "vision/a" in text_of(details) and "vision/a" not in text_of(card)
    assert "Did you mean wrk-3" in (await slack.command("node wkr-3"))["text"]
    assert len(slack.messages) == 2


async def test_where_the_bot_cannot_post_the_whole_answer_comes_privately(slack, start):
    await start()
    text = text_of(await slack.command("node wrk-3", channel="CELSEWHERE"))
    assert "vision/a" in text and "/invite" in text


async def test_mentions_are_answered_once_in_their_thread_and_personal_ones_privately(slack, start):
    service = await start()
    asked = await slack.mention("busy", times=3)
    await eventually(lambda: slack.thread(asked))
    await slack.mention("zzz", thread_ts=asked["ts"])
    await next_private(slack, slack.mention("me"))
    await service.listeners.finish()
    answers = [message["text"] for message in slack.thread(asked) if message["user"] != "U1"]
    assert answers == ["13 GPUs are held, on 3 nodes.", "I don't know “zzz”. Try help."]


async def test_direct_messages_are_answered_but_not_the_bot_s_own(slack, start):
    service = await start()
    slack.member_of.add("DU1")
    message = {"type": "message", "channel_type": "im", "channel": "DU1", "user": "U1", "text": "free 4", "ts": "1.1"}
    for event in (message, message | {"bot_id": "B1"}, message | {"subtype": "message_changed"}):
        await slack.event(event)
    await service.listeners.finish()
    assert ["fit now" in answer["text"] for answer in slack.direct("U1")] == [True]


async def test_a_slow_cluster_gets_the_answer_later_with_nothing_above_it(slack, start, monkeypatch):
    monkeypatch.setattr(listeners, "_ANSWER_IN_ACK", 0.05)
    cluster = Upstream(small_cluster())
    cluster.gate = asyncio.Event()
    await start("", cluster)
    assert await slack.command("busy") is None
    cluster.gate.set()
    (answer,) = await eventually(lambda: slack.private)
    assert "13 GPUs are held" in answer["text"]


TWO = '[[clusters]]\nname = "open"\nkind = "kubernetes"\n[[clusters]]\nname = "vault"\nkind = "kubernetes"\n'


async def test_failures_are_named_while_the_rest_answers(slack, start):
    good, bad = Upstream([node("a")]), Upstream()
    bad.error = "connection refused"
    await start(TWO, good, bad)
    text = text_of(await slack.command("free"))
    assert "8 of 8 GPUs are free" in text and "vault: can't be read: connection refused" in text
    good.error = "gone too"
    assert re.search("open: stale, as it was .* ago: gone too", text_of(await slack.command("free")))


async def test_paging_reaches_every_row_and_the_menu_opens_one(slack, start):
    await start("", Upstream([node(f"wrk-{n}") for n in range(45)]))
    answer, seen = await slack.command("nodes"), []
    assert "25 more: press Next" in text_of(answer)
    for page in (1, 2, 3):
        await eventually(lambda: f"page {page} of 3" in text_of(answer))  # noqa: B023
        seen += re.findall(r"wrk-\d+", text_of(answer))
        if page < 3:
            await slack.click(answer, "Next ›")
    assert seen == [f"wrk-{n}" for n in range(45)] and "Next ›" not in labels_of(answer)
    opened = await next_private(slack, slack.click(answer, "Open node", value="node wrk-44 cluster=prod"))
    assert "wrk-44 is ready" in opened["text"]


async def test_home_shows_my_part_and_its_buttons_work(slack, start):
    await start('[people]\notter = "U1"')
    await next_private(slack, slack.click(await slack.command("free 8"), "Tell me when it fits"))
    await slack.open_home()
    home = await eventually(lambda: slack.homes.get("U1"))
    assert all(words in text_of(home) for words in ("GPUs are free", "otter: 2 GPUs held", "Open incidents"))
    await slack.click(home, "Stop")
    await eventually(lambda: "Stop" not in labels_of(slack.homes["U1"]))
    await slack.click(home, "Busy")
    assert "are held" in (await eventually(lambda: slack.direct("U1")))[0]["text"]


async def test_a_button_on_home_says_where_its_answer_went(slack, start):
    await start()
    await slack.open_home()
    await slack.click(await eventually(lambda: slack.homes.get("U1")), "Health")
    await eventually(lambda: "in the Messages tab" in str(slack.homes["U1"]["blocks"][0]))
    assert "GPU nodes" in slack.direct("U1")[0]["text"]
    await slack.click(slack.homes["U1"], "Refresh")
    await eventually(lambda: "Messages tab" not in text_of(slack.homes["U1"]))


@pytest.mark.slow
async def test_a_private_report_s_chart_comes_as_a_direct_message(slack, start):
    await start('[notices]\ncheck_every = "10ms"')

    async def has_history():
        return "GPU-hours" in (await slack.answer_to("report"))["text"]

    await asyncio.sleep(0.1)
    await eventually(has_history)
    upload = (await eventually(lambda: slack.uploads))[0]
    assert (upload["channel"], upload["content"][:4]) == ("DU1", b"\x89PNG")


async def test_a_limited_cluster_leaks_through_no_route(slack, start):
    await start(TWO + 'members = ["U7"]\nchannels = ["C2"]', Upstream([node("a")]), Upstream([node("hidden-1")]))
    theirs = await slack.command("nodes", user="U7")
    assert "hidden-1" in text_of(theirs) and "hidden-1" in text_of(await slack.command("nodes", channel="C2"))
    assert "hidden-1 is ready" in (await slack.command("node hidden-1", user="U7"))["text"]

    seen = [
        await slack.command(words)
        for words in ("nodes", "node hidden", "free cluster=vaul", "watch node hidden", "report")
    ]
    seen.append(await next_private(slack, slack.click(seen[0], "Refresh", value="nodes cluster=vault")))
    await slack.click(theirs, "Share", user="U7")
    await slack.open_home()
    seen += [*await eventually(lambda: slack.messages), await eventually(lambda: slack.homes.get("U1"))]
    assert not [message for message in seen if re.search(r"hidden-1|vault[ ?:]", str(message))]


async def test_strangers_and_other_channels_are_refused(slack, start):
    await start('[slack]\nchannels = ["C1"]\ncommand = "/cards"')
    answer = await slack.command("help", command="/cards")
    assert "`/cards help free`" in text_of(answer)
    assert "not set up to answer in this channel" in (await slack.command("busy", channel="C2"))["text"]
    refusals = [
        await slack.command("busy", team_id="TOTHER"),
        await next_private(slack, slack.click(answer, "free 4 h100", team="TOTHER")),
        await next_private(slack, slack.mention("busy", user_team="TOTHER")),
    ]
    assert all("only answer people from the workspace" in refusal["text"] for refusal in refusals)


async def test_a_flood_waits_its_turn_and_past_the_limit_is_refused(slack, start):
    await start("[slack]\ncommands_per_minute = 40")
    await asyncio.gather(*(slack.command("help") for _ in range(45)), slack.command("help", user="U2"))
    assert sum("Slow down" in message["text"] for message in slack.private) == 5
    answered = [message["user"] for message in slack.private if "Slow down" not in message["text"]]
    assert "U2" in answered[:-10]


@pytest.mark.slow
async def test_a_socket_is_rebuilt_even_after_a_refused_handshake(slack, start):
    await start()
    slack.refuse_handshakes = 1
    await slack.ask_to_reconnect()
    await eventually(lambda: slack.calls["apps.connections.open"] > 2 and slack.connected)
    assert "are held" in (await slack.command("busy"))["text"]


def rendered(items, words):
    cluster = Kubernetes(name="prod")
    dispatcher = Dispatcher(Config(), [Collector(cluster, Upstream(), None, Config())], None)
    reply = dispatcher.reply(parse(words), Asker(frozenset(["prod"])), [Reading(cluster, snapshot(items))])
    return blocks.message(reply, "private", "/gpus")


QUESTIONS = ["", "busy all", "nodes", "nodes summary", "free", "free 8", "health", "top user", "queue", "idle"]
hostile = st.lists(
    st.sampled_from(["<!channel>", "<@U1>", "@here", "```", "*", "&" * 300, "<http://x|y>", "\n", "é" * 99])
)


@pytest.mark.slow
@given(hostile.map("".join), st.sampled_from([*QUESTIONS, "node n0"]))
def test_cluster_text_stays_text_and_inside_the_limits(text, words):
    nodes = [node(f"n{n}", labels={f"{GPU}.product": text}, ready=str(n % 2 == 1), message=text) for n in range(24)]
    pods = [pod(f"a/{n}{text}", f"n{n}" if n < 20 else None, user=f"{n}{text}") for n in range(24)]
    message = rendered([*nodes, *pods], words)
    block_kit.check(message)
    assert "<@" not in str(message["blocks"]).replace("'value': ", "\0").partition("\0")[0]


@pytest.mark.parametrize("words", [*QUESTIONS, "nodes page=99999"])
def test_large_clusters_stay_inside_the_limits(words):
    names = [f"ip-10-0-{n}.eu-west-1.compute.internal" for n in range(600)]
    nodes = [node(name, labels={f"{GPU}.product": f"X{n % 150}"}, cordoned=n % 3 == 0) for n, name in enumerate(names)]
    message = rendered([*nodes, *(pod(f"team-{n}/{'p' * 200}", name) for n, name in enumerate(names))], words)
    block_kit.check(message)
    assert "too long for Slack" not in text_of(message)


async def test_an_error_that_names_a_limited_cluster_s_node_stays_private(slack, start):
    await start(TWO + 'members = ["U1"]', Upstream([node("a")]), Upstream([node("hidden-1")]))
    assert "Did you mean hidden-1" in (await next_private(slack, slack.mention("node hidden-2")))["text"]
    assert [message["user"] for message in slack.messages] == ["U1"]


async def test_someone_unmapped_is_told_their_own_member_id(slack, start):
    await start('cache_ttl = "1h"')
    for member in ("UAAA", "UBBB"):
        assert f'= "{member}"' in text_of(await slack.command("me", user=member))
