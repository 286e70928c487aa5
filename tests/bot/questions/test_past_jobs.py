"""`me` and `busy` with a period, and one's own hours."""

from dataclasses import replace
from zoneinfo import ZoneInfo

import pytest

from bot.errors import InputError
from bot.model.endings import Ending
from bot.model.job_runs import JobRun, Seat
from bot.model.units import DAY, HOUR
from bot.questions import past_jobs
from bot.questions.asker import Asker
from bot.questions.parsing.grammar import parse
from bot.store import Store, history, job_runs
from handlers.printing import terminal
from tests.support.bots import Timeline, Upstream, load_config
from tests.support.objects import node, pod, stamp

MIDNIGHT = 1_793_577_600  # UTC, as 2 November 2026 begins. New York's 1 November has 25 hours
NOON = MIDNIGHT + 12 * HOUR


def ran(name, user, start, end, *nodes):
    """The times are hours after MIDNIGHT."""
    start, end = MIDNIGHT + start * HOUR, MIDNIGHT + end * HOUR
    seats = tuple(Seat(f"{name}-{it}", it, 2) for it in nodes)
    more = {"team": "lab", "user": user, "name": name, "seats": seats, "ending": Ending("COMPLETED", end)}
    return JobRun(f"lab/{name}", start, 2 * len(nodes) or 2, start, end, **more)


@pytest.fixture
async def bot(slack, tmp_path):
    long = pod("lab/long", on="b", status={"startTime": stamp(MIDNIGHT - 2 * DAY)})
    upstream = Upstream([node("a"), node("b"), long])
    bot = Timeline(slack, load_config(tmp_path, ""), upstream, now=NOON, open_store=Store.in_memory)
    bot.cluster = bot.config.clusters[0].name
    runs = [
        ran("before", "ann", -30, -24, "a"),
        ran("early", "ann", -23, -22, "a"),
        ran("wide", "bob", -3, 1, "a", "b"),
        ran("small-hours", "ann", 2, 3, "b"),
        ran("morning", "ann", 9, 10, "a"),
    ]
    held = {("used", "H100", "lab", "ann"): 2, ("used", "H100", "lab", "bob"): 3}
    await bot.store.save(job_runs.put(bot.cluster, runs), history.add(bot.cluster, MIDNIGHT - 2 * DAY, NOON, held))
    yield bot
    await bot.close()


async def asked(bot, words, zone="UTC", **who):
    asker = Asker(frozenset([bot.cluster]), users=("ann",), zone=ZoneInfo(zone))
    return await bot.dispatcher.ask(parse(words), replace(asker, **who))


@pytest.mark.parametrize(
    ("words", "zone", "names"),
    [
        ("me yesterday", "UTC", ["early"]),
        ("me yesterday", "America/New_York", ["small-hours"]),
        ("me today", "UTC", ["morning", "small-hours"]),
        ("me 2026-10-31", "UTC", ["before"]),
        ("me 4h", "UTC", ["morning"]),
        ("me yesterday user=bob", "UTC", ["wide"]),
        ("busy a last-night", "UTC", ["wide"]),
        ("busy b last-night", "UTC", ["small-hours", "wide", "long"]),
        ("busy a last-night", "America/New_York", ["morning", "wide"]),
        ("busy last-night user=ann", "UTC", ["small-hours"]),
    ],
)
async def test_the_jobs_of_a_period(bot, words, zone, names):
    answer = (await asked(bot, words, zone)).json()
    assert [row["name"] for row in answer["ran"]] == names
    assert answer["incomplete"] == []


async def test_a_day_goes_from_midnight_to_midnight(bot):
    await asked(bot, "me yesterday")  # which must not be reused for another zone
    answer = (await asked(bot, "me yesterday", "America/New_York")).json()
    assert (answer["start"], answer["end"]) == ("2026-11-01T04:00:00Z", "2026-11-02T05:00:00Z")


async def test_only_the_gpus_on_that_node_count(bot):
    reply = await asked(bot, "busy a last-night")
    assert [(row["gpus"], row["nodes"], row["user"]) for row in reply.json()["ran"]] == [(2, ["a"], "bob")]
    assert "a: 1 job ran, by bob." in terminal.text(reply, 200)


async def test_it_says_when_jobs_may_be_missing(bot, monkeypatch):
    assert "Jobs may be missing" in terminal.text(await asked(bot, "me 7d"), 200)
    await bot.store.save(job_runs.put(bot.cluster, [ran("nowhere", "bob", 1, 2)]))
    assert (await asked(bot, "busy a last-night")).json()["incomplete"] == [bot.cluster]
    monkeypatch.setattr(past_jobs, "MOST_RUNS", 2)
    assert (await asked(bot, "me yesterday")).json()["incomplete"] == [bot.cluster]


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("me 2027-01", "hasn't come yet"),
        ("me 2026-13", "no month or day"),
        ("me soon", "soon"),
        ("busy c 1d", "no node"),
    ],
)
async def test_a_bad_period(bot, words, complaint):
    with pytest.raises(InputError, match=complaint):
        await asked(bot, words)


async def test_a_restricted_cluster_has_no_past_either(bot):
    with pytest.raises(InputError, match="No cluster is open"):
        await asked(bot, "busy a yesterday", clusters=frozenset())


async def test_ones_own_hours_this_month(bot):
    reply = await asked(bot, "me")
    assert reply.json()["this_month"] == {"month": "2026-11", "gpu_hours": 2 * 36, "observed": 1}
    assert "GPU-hours this month: 72." in terminal.text(reply, 200)
    bot.now += 40 * DAY
    reply = await asked(bot, "me")
    assert reply.json()["this_month"] is None and "GPU-hours" not in terminal.text(reply, 200)
