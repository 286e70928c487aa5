"""Hours by the calendar and by person."""

import csv
import json
import random
from collections import Counter
from contextlib import closing
from datetime import datetime
from itertools import pairwise
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest

from bot.errors import InputError
from bot.model.units import DAY, HOUR, MINUTE
from bot.model.zones import local_zone_name, zone_called
from bot.questions.asker import Asker
from bot.questions.own_hours import hours_this_month
from bot.store import Store, history
from handlers.printing.printout import Request
from handlers.printing.rendering import printout_of
from tests.support.bots import MONDAY
from tests.support.objects import node, pod

OTTER = {("used", "H100 80GB", "nlp", "otter"): 2}


def midnight(day, zone="UTC"):
    return datetime.fromisoformat(day).replace(tzinfo=ZoneInfo(zone)).timestamp()


def held(report):
    return {row["user"]: row["used"] + row["idle"] for row in report["users"]}


async def backfill(store):
    """Random jobs from October to December. Returns each as its sample's key, GPUs, start and end."""
    dice, jobs = random.Random(1), []
    for _ in range(150):
        start = midnight("2026-10-01") + dice.uniform(0, 65 * DAY)
        user = dice.choice(["otter", "heron", "ibis", "lynx"])
        key = (dice.choice(["used", "idle"]), dice.choice(["H100 80GB", "A100"]), dice.choice(["nlp", "bio"]), user)
        jobs.append((key, dice.choice([1, 2, 8]), start, start + dice.uniform(MINUTE, 3 * DAY)))
    for start, end in pairwise(sorted(moment for job in jobs for moment in job[2:])):
        sample = Counter()
        for key, gpus, began, ended in jobs:
            if began <= start < ended:
                sample[key] += gpus
        await store.save(history.add("prod", start, end, sample))
    return jobs


@pytest.mark.slow
async def test_a_month_agrees_with_the_truth_and_its_halves_add_up(slack, timeline):
    bot, _ = await timeline([node("a")])
    jobs = await backfill(bot.store)
    # Each but the last two changes its clocks in that month.
    months = {"America/New_York": 11, "America/St_Johns": 11, "Europe/Berlin": 10, "Australia/Lord_Howe": 10}
    for number, (zone, month) in enumerate((months | {"Asia/Kathmandu": 11, "Asia/Kolkata": 11}).items()):
        member = f"UZONE{number}"
        slack.zones[member] = zone
        start, end = midnight(f"2026-{month}-01", zone), midnight(f"2026-{month + 1}-01", zone)
        for words, name in (("", None), ("user=Otter", "otter"), ("ns=bio", "bio"), ("a100", "A100")):
            truth = Counter()
            for key, gpus, began, ended in jobs:
                if name in (None, *key):
                    truth[key[3]] += gpus * max(0, min(end, ended) - max(start, began)) / HOUR
            last = f"2026-{month}-{31 if month == 10 else 30}"
            periods = (f"2026-{month}", f"2026-{month}-01 2026-{month}-15", f"2026-{month}-16 {last}")
            whole, *halves = [(await bot.reply(f"report {it} {words}", member)).json() for it in periods]
            assert held(whole) == pytest.approx(dict(+truth), rel=1e-5)
            assert sum(row["used"] + row["idle"] for row in whole["models"]) == pytest.approx(truth.total(), rel=1e-5)
            assert Counter(held(halves[0])) + Counter(held(halves[1])) == pytest.approx(held(whole))


async def test_one_date_is_that_day_however_long(slack, timeline):
    bot, _ = await timeline([node("a")])
    slack.zones["UEAST"] = "America/New_York"
    await bot.store.save(history.add("prod", midnight("2026-10-30"), midnight("2026-11-04"), OTTER))
    assert held((await bot.reply("report 2026-11-01", "UEAST")).json()) == {"otter": 50}
    assert held((await bot.reply("report 2026-11-01")).json()) == {"otter": 48}


async def test_the_bot_records_people_and_the_digest_names_none(timeline):
    config = '[[clusters]]\nname = "prod"\nkind = "kubernetes"\nuser_keys = ["user"]'
    bot, _ = await timeline([node("a"), pod("nlp/x", "a", 4, user="otter"), pod("nlp/y", "a", 2)], config)
    await bot.run(10 * MINUTE + 1, every=30)
    assert held((await bot.reply("report 2026-12")).json()) == pytest.approx({"otter": 0.7, "(unattributed)": 0.35})
    assert "otter" in await bot.ask("report user") and "otter" not in await bot.ask("report")


async def test_hours_from_before_people_are_unattributed_and_never_zero(timeline):
    bot, _ = await timeline([node("a")])
    otter = Asker(frozenset(["prod"]), users=("otter",))
    await bot.store.save(history.add("prod", MONDAY - 2 * DAY, MONDAY - DAY, {("used", "H100 80GB", "nlp"): 3}))
    context = await bot.dispatcher.names_known_to(otter)
    assert hours_this_month(context, otter) is None
    assert "72 GPU-hours are unattributed" in await bot.ask("report 2026-12 user=otter")
    await bot.store.save(history.add("prod", MONDAY - DAY, MONDAY, OTTER))
    assert held((await bot.reply("report 2026-12")).json()) == {"(unattributed)": 72, "otter": 48}
    assert "72 GPU-hours are unattributed" in await bot.ask("report 2026-12 user=otter")
    assert "unattributed" in printout_of(await bot.reply("report user=otter"), Request(output="csv")).errors[0]
    assert hours_this_month(context, otter) == ("2026-12", 48, pytest.approx(2 / 27, rel=0.01), 72)


async def test_a_team_beyond_the_30_largest_keeps_its_hours(timeline):
    bot, _ = await timeline([node("a")])
    large = {("used", "A100", f"team-{number}", ""): 4 for number in range(30)}
    for ago, gpus in ((2, 8), (1, 1)):
        small = {("used", "A100", "nlp", "otter"): gpus, ("used", "A100", "nlp", ""): 1, ("idle", "A100", "bio", ""): 1}
        await bot.store.save(history.add("prod", MONDAY - ago * DAY, MONDAY - (ago - 1) * DAY, large | small))
    whole, nlp, bio = [(await bot.reply(f"report 2026-12 {it}")).json() for it in ("", "ns=nlp", "ns=bio")]
    assert held(nlp) == {"otter": 9 * 24, "(unattributed)": 48} and held(bio) == {"(unattributed)": 48}
    teams = {row["team"]: row["used"] + row["idle"] for row in whole["teams"]}
    assert teams == {"nlp": 11 * 24, "bio": 48} | {f"team-{number}": 4 * 48 for number in range(30)}
    assert sum(held(whole).values()) == sum(teams.values())


async def test_people_on_a_cluster_that_is_not_shown_are_not_named(timeline):
    bot, _ = await timeline([node("a")])
    await bot.store.save(history.add("vault", MONDAY - DAY, MONDAY, OTTER))
    for words in ("report 2026-12 user", "report 2026-12 user=OTTER"):
        reply = await bot.reply(words)
        assert not reply.json()["users"] and "otter" not in await bot.ask(words)


async def test_it_says_what_the_range_reaches_past(timeline):
    bot, _ = await timeline([node("a")])
    await bot.store.save(history.add("prod", MONDAY - 9 * DAY, MONDAY, OTTER))
    december = await bot.ask("report 2026-12")
    assert "I observed 33%" in december and "isn't over yet" in december and "90 days" not in december
    assert "only 90 days" in await bot.ask("report 2026-09 2026-12")
    assert "still to come" in await bot.ask("report 2027-01")
    assert "no history for 2026-11" in await bot.ask("report 2026-11")
    for words in ("2026-13", "2026-02-30", "11/2026", "2026-11-30 2026-11-01", "2026-11 7d", "2026-1 2026-2 2026-3"):
        with pytest.raises(InputError):
            await bot.reply(f"report {words}")


@pytest.mark.slow
def test_csv_by_person(gpus):
    def rows(words):
        return list(csv.DictReader(gpus(f"--demo {words} -o csv").out.splitlines()))

    assert {row["by"] for row in rows("report")} == {"model", "team"}
    people = rows("report user")
    assert {row["by"] for row in people} == {"user"} and "otter" in [row["name"] for row in people]
    groups = json.loads(gpus("--demo top user -o json").out)["groups"]
    assert [(row["name"], int(row["gpus"])) for row in rows("top user")] == [(it["name"], it["gpus"]) for it in groups]


async def test_500_people_take_under_200_bytes_a_day_each():
    sample = {("used", "H100 80GB", "nlp", f"user-{number}"): 1 + number % 8 for number in range(500)}
    with closing(Store.open("state.db")) as store:
        await store.save(history.add("prod", MONDAY, MONDAY + 10 * DAY, sample))
    assert Path("state.db").stat().st_size < 500 * 10 * 200


def test_zones_by_name(monkeypatch):
    assert [zone_called(name) for name in ("", "Mars/Olympus", "Asia", "../UTC")] == [None] * 4
    monkeypatch.setenv("TZ", ":Asia/Kolkata")
    assert local_zone_name() == "Asia/Kolkata"
