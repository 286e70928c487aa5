"""Delivery under crashes, takeovers, freezes, lost replies, rate limits and outages."""

import asyncio
import sqlite3
from collections import Counter
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from unittest.mock import Mock

import pytest
from aiohttp import web

from bot.errors import StateError
from bot.notices import threads
from bot.store import Store, migrations
from bot.store.sqlite import Sqlite
from tests.support.block_kit import text_of
from tests.support.objects import node
from tests.support.replicas import FAULTS, play
from tests.support.seeds import cases


class Shared(Sqlite):
    """Far quicker than the real PostgreSQL, on which some of these schedules run too."""

    is_shared = True


class Inline(ThreadPoolExecutor):
    """One replica acts at a time, so threads only cost. The schedules on PostgreSQL have real ones."""

    def submit(self, work, *arguments):
        done = Future()
        try:
            done.set_result(work(*arguments))
        except Exception as error:
            done.set_exception(error)
        return done


def store_on(connection):
    store = Store(Shared(connection, ExitStack()))
    store._writer = Inline()
    return store


@pytest.fixture(autouse=True)
def quick_summaries(monkeypatch):
    """A schedule's faults last two minutes, and summaries must meet them too."""
    monkeypatch.setattr(threads, "_GATHERING", (10, 10, 20, 20))


async def play_each(slack, folder, seeds):
    """Returns how often each fault hit each method."""
    asyncio.get_running_loop().set_default_executor(Inline())
    tally = Counter()
    for seed in seeds:
        with closing(sqlite3.connect(":memory:", isolation_level=None, check_same_thread=False)) as connection:
            migrations.migrate(connection)
            await play(slack, folder, seed, partial(store_on, connection), tally)
    return tally


@pytest.mark.slow
async def test_a_few_schedules_lose_nothing_and_repeat_nothing(slack, tmp_path):
    tally = await play_each(slack, tmp_path, range(8))
    assert tally["takeovers"] and tally[None, "chat.delete"]


@pytest.mark.slow
@pytest.mark.parametrize("first_seed", [250 * quarter for quarter in cases(4)])
async def test_a_thousand_schedules_lose_nothing_and_repeat_nothing(slack, tmp_path, first_seed):
    tally = await play_each(slack, tmp_path, range(first_seed, first_seed + 250))
    methods = ["chat.postMessage", "chat.update", "conversations.history", "conversations.replies"]
    assert all(tally[fault, method] for fault in FAULTS for method in methods)
    assert tally["takeovers"] > 250 and tally[None, "chat.delete"] > 10


async def test_retry_after_is_obeyed(slack, timeline):
    bot, cluster = await timeline([node("a")])
    attempts = []

    async def throttle(_, proceed, __):
        attempts.append(bot.now)
        return proceed() if len(attempts) > 1 else web.Response(status=429, headers={"Retry-After": "100"})

    slack.intercept = throttle
    cluster.put(node("a", ready="False"))
    await bot.run(300)
    assert len(slack.messages) == 1 and attempts[1] - attempts[0] >= 100


async def test_what_happens_while_the_database_is_away_is_told_afterwards(slack, timeline, monkeypatch):
    bot, cluster = await timeline([node("came-back"), node("lost-its-gpus")])
    with monkeypatch.context() as away:
        away.setattr(bot.store._database, "writing", Mock(side_effect=StateError("away")))
        for minute in range(20):
            cluster.put(node("came-back", ready=str(minute >= 5)), node("lost-its-gpus", 0))
            bot.now += 60
            with pytest.raises(StateError):
                await bot.check()
    await bot.store.catch_up()
    await bot.run(120)
    bot.restart()
    await bot.run(120)
    over, still_open = sorted(slack.messages, key=lambda message: "lost-its-gpus" in text_of(message))
    assert over["text"] == "🟢 came-back is back after 5 min." and "It was down from" in text_of(over)
    assert "has a GPU fault" in still_open["text"] and "came-back" in await bot.ask("incidents")


@pytest.mark.slow
async def test_what_came_and_went_while_slack_was_away_is_told_unless_muted(slack, timeline):
    bot, cluster = await timeline([node("a"), node("b")])
    slack.errors["chat.postMessage"] = "internal_error"
    await bot.ask("mute b 1h")
    for ready in ("False", "True"):
        cluster.put(node("a", ready=ready), node("b", ready=ready))
        await bot.run(300)
    slack.errors.clear()
    await bot.run(300)
    assert [it["text"] for it in slack.messages if "🔕" not in it["text"]] == ["🟢 a is back after 5 min."]
