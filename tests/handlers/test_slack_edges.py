"""Enterprise Grid, shared channels, conversations between people, and replies that Slack refuses."""

import asyncio
import sqlite3
import threading
from contextlib import closing

import pytest

from bot.questions.verbs import top
from tests.support.block_kit import text_of
from tests.support.bots import Upstream
from tests.support.machine import eventually
from tests.support.objects import node, pod

VAULT = '[[clusters]]\nname = "open"\nkind = "kubernetes"\n[[clusters]]\nname = "vault"\nkind = "kubernetes"\n'


async def is_answered(slack, action):
    before = len(slack.private), len(slack.messages)
    await action
    replies = await eventually(
        lambda: [it for it in slack.private[before[0] :] + slack.messages[before[1] :] if "blocks" in it]
    )
    return "I only answer" not in replies[0]["text"]


async def test_on_enterprise_grid_colleagues_are_answered_and_outsiders_are_not(slack, start):
    slack.organisation = "E1"
    slack.homes_of = {"UORG": ("E1", "E1"), "USIBLING": ("T2", "E1"), "UGUEST": ("T9", "E9"), "ULISTED": ("T8", None)}
    await start('[slack]\nworkspaces = ["T8"]')
    answer = await slack.command("help")
    for member, (team, _) in slack.homes_of.items():
        assert await is_answered(slack, slack.click(answer, "free 4 h100", member, team)) == (member != "UGUEST")
        assert await is_answered(slack, slack.mention("busy", member)) == (member != "UGUEST")


@pytest.mark.parametrize("can_look_up", [True, False])
async def test_in_a_shared_channel_an_event_that_names_no_team_is_not_trusted(slack, start, can_look_up):
    slack.shared_with_outsiders, slack.homes_of = {"C1"}, {"UGUEST": ("T9", None)}
    slack.errors = {} if can_look_up else {"users.info": "internal_error"}
    await start()
    for more in ({"files": [{}]}, {"files": [{}], "team": "T1"}):
        assert not await is_answered(slack, slack.mention("busy", "UGUEST", **more))
    assert await is_answered(slack, slack.mention("busy", "U1", files=[{}])) == can_look_up
    assert await is_answered(slack, slack.mention("busy", "U1", "C2", files=[{}]))


@pytest.mark.parametrize("channel", ["DBETWEENPEOPLE", "CELSEWHERE"])
async def test_share_works_where_the_bot_is_not_and_shows_only_what_all_may_see(slack, start, channel):
    await start(VAULT + 'members = ["U1"]', Upstream([node("a")]), Upstream([node("hidden-1")]))
    answer = await slack.command("nodes", channel=channel)
    assert "hidden-1" in text_of(answer)
    await slack.click(answer, "Share")
    (shared,) = await eventually(lambda: slack.parents(channel))
    await slack.click(shared, "Refresh")
    await eventually(lambda: "Shared by" not in text_of(shared))
    assert "hidden-1" not in text_of(shared)


async def test_a_node_can_be_shown_in_a_conversation_between_people(slack, start):
    await start()
    assert await slack.command("node wrk-3", channel="DBETWEENPEOPLE") is None
    assert "vision/a" in text_of(slack.parents("DBETWEENPEOPLE")[0])


async def test_a_share_is_posted_once_says_who_asked_what_and_shows_a_time(slack, start):
    service = await start()
    answer = await slack.command("free 4")
    await asyncio.gather(slack.click(answer, "Share"), slack.click(answer, "Share"))
    await slack.command("node wrk-3")
    await service.listeners.finish()
    shared, card = sorted(slack.parents("C1"), key=lambda message: "wrk-3 is" in message["text"])
    assert "Shared by <@U1>: `/gpus free 4`" in text_of(shared) and " old" in text_of(answer)
    assert all(
        "as of <!date" in text_of(it) and " old" not in text_of(it) for it in (shared, card, *slack.thread(card))
    )


@pytest.mark.parametrize(("channel", "where"), [("C1", "C1"), ("CELSEWHERE", "DU1"), ("DBETWEENPEOPLE", "DU1")])
async def test_a_reply_that_its_response_url_refuses_goes_another_way(slack, start, channel, where):
    await start()
    answer = await slack.command("help", channel=channel)
    slack.response_urls_expired = True
    await slack.click(answer, "free 4 h100")
    (reply,) = await eventually(lambda: slack.private[1:] + slack.messages)
    assert reply["channel"] == where and "4 H100s fit now" in reply["text"]


async def test_a_reply_whose_blocks_are_refused_comes_as_text(slack, start):
    await start()
    answer = await slack.command("help")
    slack.refuses_blocks = True
    await slack.click(answer, "free 4 h100")
    assert "4 H100s fit now" in (await eventually(lambda: slack.private[1:]))[0]["text"]


async def test_a_private_reply_stays_in_its_thread(slack, start):
    await start()
    await slack.command("node wrk-3")
    (details,) = slack.thread(slack.parents("C1")[0])
    await slack.click(details, "Refresh", value="me")
    assert (await eventually(lambda: slack.private))[0]["thread_ts"] == details["thread_ts"]


@pytest.mark.slow
async def test_a_chart_that_cannot_be_uploaded_is_owned_up_to(slack, start):
    slack.upload_status = 500
    await start('[notices]\ncheck_every = "10ms"')

    async def has_history():
        await asyncio.sleep(0.1)
        return "GPU-hours" in (await slack.answer_to("report"))["text"]

    await eventually(has_history)
    await eventually(lambda: any("couldn't send the chart" in it["text"] for it in slack.private))


@pytest.mark.slow
async def test_watch_again_keeps_the_view_of_the_channel_where_it_was_set(slack, start):
    vault = Upstream([node("v"), pod("a/p", "v", 8)])
    await start('[notices]\ncheck_every = "10ms"\n' + VAULT + 'channels = ["C2"]', Upstream([node("a", 1)]), vault)
    await slack.command("watch 8 cluster=vault", channel="C2")
    vault.remove("p")
    (fired,) = await eventually(lambda: slack.direct("U1"))
    await slack.click(fired, "Watch again", user="U2")
    await eventually(lambda: "I know no cluster called vault" in slack.private[-1]["text"])
    await slack.click(fired, "Watch again")
    await eventually(lambda: len(slack.direct("U1")) == 2)


async def test_a_costly_question_holds_up_nobody_else_s(slack, start, monkeypatch):
    let_go = threading.Event()
    monkeypatch.setattr(top, "_grouping", lambda _: let_go.wait(30) and "team")
    await start()
    costly = [asyncio.create_task(slack.command("top")) for _ in range(6)]
    assert "are held" in (await slack.command("busy", user="U2"))["text"]
    let_go.set()
    await asyncio.gather(*costly)


@pytest.mark.slow
async def test_a_locked_state_file_stalls_no_question_and_is_owned_up_to(slack, start, tmp_path):
    service = await start('[notices]\ncheck_every = "10ms"')
    with closing(sqlite3.connect(tmp_path / "state.db", isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        await eventually(service.faults)
        assert "can't save my state" in text_of(await slack.command("busy"))
        assert b"gpus_state_writable 0" in (await service.metrics.page(None))
        refusal = await slack.command("mute wrk-1 1h")
        await eventually(lambda: "Nothing has changed" in refusal["text"])
    await eventually(lambda: not service.faults())
    assert "Nothing is muted" in (await slack.command("mute"))["text"] and not service.stuck_work()
