"""Real processes that share a real PostgreSQL."""

import asyncio
import signal
import sqlite3
import time
from contextlib import AsyncExitStack, closing
from functools import partial
from pathlib import Path

import psycopg
import pytest

from bot.errors import InputError, StateError
from bot.model.units import HOUR
from bot.status.accounting import report_of
from bot.store import Store, history
from handlers.printing.printout import Request
from handlers.printing.rendering import printout_of
from handlers.slack import earlier
from tests.support.block_kit import text_of
from tests.support.bots import Installed, Timeline, Upstream, in_process, load_config
from tests.support.machine import GPUS, eventually
from tests.support.objects import node, small_cluster
from tests.support.replicas import play

NODES = ("n-a", "n-b", "n-c", "n-d")
CONFIG = """cache_ttl = "200ms"
[notices]
channel = "CNOTICES"
check_every = "300ms"
confirm_after = "300ms"
[[clusters]]
name = "prod"
kind = "kubernetes"
"""


def test_a_released_state_is_copied_whole(postgres, gpus):
    with closing(sqlite3.connect("state.db")) as connection:
        connection.executescript((Path(__file__).parents[1] / "data/state-1.sql").read_text())
    url, before = postgres.new_state(), Path("state.db").read_bytes()
    assert gpus("state copy state.db", url).status == 0 and Path("state.db").read_bytes() == before
    assert "has a state already" in gpus("state copy state.db", url).err
    with closing(Store.read_only("state.db")) as file, closing(Store.open(url)) as database:
        for table in ("incidents", "deliveries", "mutes", "watches", "clusters", "preferences"):
            assert dict(getattr(database, table)) == dict(getattr(file, table)) != {}
        for by in ("hour", "model", "team"):
            copied, original = (sorted(it.records().gpu_time(by, ["prod"], 0, 2**40)) for it in (database, file))
            assert copied == original != []


async def test_hours_by_person_are_copied_and_go_on(postgres, gpus):
    sample, url = {("used", "H100", "nlp", "otter"): 2}, postgres.new_state()
    with closing(Store.open("state.db")) as file:
        await file.save(history.add("prod", 0, 18 * HOUR, sample))
    assert gpus("state copy state.db", url).status == 0
    with closing(Store.open(url)) as database:
        await database.save(history.add("prod", 18 * HOUR, 30 * HOUR, sample))
        report = report_of(database.records().gpu_time, ["prod"], 0, 18.5 * HOUR)
        assert {user: hours["used"] for user, hours in report.by_user.items()} == {"otter": 37}
        assert report.total["used"] == 37 and report.by_hour[18 * HOUR]["used"] == 2
        await database.save(history.prune(25 * HOUR))
        assert report_of(database.records().gpu_time, ["prod"], 0, 48 * HOUR, user="otter").total["used"] == 12


def test_a_wrong_url_is_named_and_a_password_is_not(postgres):
    with pytest.raises(InputError, match="does not exist"):
        Store.open(postgres.url("nowhere"))
    with pytest.raises(InputError, match="PGPASSWORD") as refusal:
        Store.open(postgres.url("postgres").replace("gpus@", "gpus:hunter2@"))
    assert "hunter2" not in str(refusal.value)


async def test_the_doctor_tries_what_a_starting_bot_would(postgres):
    async def verdict(url):
        Path("c.toml").write_text(f'state = "{url}"')
        doctor = await asyncio.create_subprocess_exec(GPUS, "doctor", "--demo", "--config", "c.toml", stdout=-1)
        return next(line for line in (await doctor.communicate())[0].decode().splitlines() if "PostgreSQL" in line)

    url = postgres.new_state()
    assert "will be created" in await verdict(url) and Store.read_only(url) is None
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute("CREATE ROLE guest LOGIN; CREATE TABLE events (of_another_program TEXT)")
    assert "permission denied" in await verdict(postgres.url("postgres").replace("gpus@", "guest@"))
    with pytest.raises(InputError, match="already exists"):
        Store.open(url)


async def test_an_event_is_answered_by_one_replica(postgres):
    url = postgres.new_state()
    with closing(Store.open(url)) as one, closing(Store.open(url)) as other:
        assert [await store.is_first_with("Ev1", 1000) for store in (one, other, one)] == [True, False, False]


async def test_a_failed_write_frees_the_questions_that_wait_for_history(postgres):
    url = postgres.new_state()
    with closing(Store.open(url)) as store, psycopg.connect(url) as blocker:
        blocker.execute("LOCK TABLE gpu_time")
        reads = [asyncio.to_thread(store.records().gpu_time, "model", ["prod"], 0, 2**40) for _ in range(3)]
        waiting = asyncio.gather(*reads)
        await eventually(lambda: blocker.execute("SELECT 1 FROM pg_locks WHERE NOT granted").fetchall())
        with pytest.raises(StateError):
            await store.save(lambda transaction: transaction.database.execute("SELECT 1 / 0"))
        assert await asyncio.wait_for(waiting, 30) == [[], [], []]


async def test_fault_schedules(postgres, slack, tmp_path):
    for seed in range(20):
        url = postgres.new_state()
        await play(slack, tmp_path, seed, lambda url=url: Store.open(url))


class Site:
    def __init__(self, folder, kube, slack, url):
        self.folder, self.kube, self.slack, self.url, self.bots = folder, kube, slack, url, []
        self.environment = slack.environment | {"KUBECONFIG": kube.kubeconfig}
        kube.create(*map(node, NODES))

    def fail(self, *names):
        for name in names:
            self.kube.update(node(name, ready="Unknown"))

    async def add_replica(self, stack):
        folder = self.folder / f"bot-{len(self.bots)}"
        folder.mkdir()
        self.bots.append(await stack.enter_async_context(Installed(folder, CONFIG, self.environment, state=self.url)))
        return self.bots[-1]

    def notices_of(self, name):
        return [message for message in self.slack.parents() if name in text_of(message)]


async def leads(bot):
    return "gpus_leader 1.0" in (await bot.request("/metrics"))[1]


async def test_replicas_outlive_a_freeze_an_outage_and_a_kill(postgres, kube, slack, tmp_path):
    site = Site(tmp_path, kube, slack, postgres.new_state())
    async with AsyncExitStack() as stack:
        first = await site.add_replica(stack)
        await eventually(lambda: leads(first))
        second = await site.add_replica(stack)
        assert not await leads(second)
        assert "Muted" in text_of(await slack.answer_to("mute n-d 1h"))  # through the second
        await eventually(lambda: site.notices_of("n-d"))

        # The leader freezes with a post in flight, which arrives only after the other has made its own.
        woken = asyncio.Event()

        async def freeze_the_sender(method, proceed, request):
            if method == "chat.postMessage":
                slack.intercept = None
                first.process.send_signal(signal.SIGSTOP)
                await woken.wait()
            return proceed()

        slack.intercept = freeze_the_sender
        site.fail("n-a", "n-d")
        await eventually(lambda: site.notices_of("n-a"))
        (kept,) = site.notices_of("n-a")
        woken.set()
        await eventually(lambda: len(site.notices_of("n-a")) == 2)
        first.process.send_signal(signal.SIGCONT)
        await eventually(lambda: site.notices_of("n-a") == [kept])
        assert await leads(second) and not await leads(first)

        postgres.stop()
        try:
            await eventually(lambda: _is_refused(slack))
            assert "GPUs fit now" in text_of(await slack.answer_to("free 4"))
            site.fail("n-b")
            await asyncio.sleep(1)
            assert not site.notices_of("n-b")
        finally:
            postgres.start()
        await eventually(lambda: site.notices_of("n-b"))

        await second.stop(signal.SIGKILL)
        killed = time.monotonic()
        site.fail("n-c")
        await eventually(lambda: len(slack.sockets) == 1)
        assert "GPU" in text_of(await slack.answer_to("busy"))
        await eventually(lambda: site.notices_of("n-c"), 30)
        print(f"a notice {time.monotonic() - killed:.1f} s after the kill")

        # A rolling upgrade: the new one is up before the old one stops, and leads at once.
        third = await site.add_replica(stack)
        assert await first.stop() == 0
        await eventually(lambda: leads(third))
    keys = [message["metadata"]["event_payload"]["key"] for message in slack.messages]
    assert len(keys) == len(set(keys)) and [it["text"][0] for it in site.notices_of("n-d")] == ["🔕"]


async def test_no_question_waits_out_a_database_that_hangs(postgres, slack, tmp_path):
    expected = {"free 4": "fit now", "report": "can't read my history", "dms off": "Nothing has changed"}
    expected |= {
        "job long-gone": "can't read my history",
        "any chance of 2 h100s?": "Understood as",
        "incidents": "my state",
    }
    async with Installed(tmp_path, "", slack.environment, "--demo", state=postgres.new_state()) as bot:
        for words in ("free 4", "any chance of 2 h100s?"):  # which load what they need
            await slack.command(words)
        with postgres.hanging():
            for _ in range(2):  # before it knows, and after
                slack.private.clear()
                await asyncio.gather(*(slack.command(words, user=f"U{n}") for n, words in enumerate(expected)))
                await eventually(lambda: len(slack.private) == len(expected))
                answers = sorted(slack.private, key=lambda message: message["user"])
                for answer, part in zip(answers, expected.values(), strict=True):
                    assert part in text_of(answer)
            assert "can't be written" not in bot.log.read_text(), "its connection has not timed out yet"
            assert [(await bot.request(probe))[0] for probe in ("/healthz", "/readyz")] == [200, 200]

        async def is_back():
            return not await _is_refused(slack)

        await eventually(is_back)


async def test_a_bot_is_ready_once_it_has_reached_its_state(postgres, slack, tmp_path):
    url = postgres.new_state()
    postgres.stop()
    bot = await Installed(tmp_path, "", slack.environment, "--demo", state=url).start()
    try:
        try:
            await eventually(lambda: slack.connected, 60)
            assert "never reached its state" in (await bot.request("/readyz"))[1] and not await bot.is_ready()
        finally:
            postgres.start()
        await eventually(bot.is_ready)
    finally:
        await bot.stop()


async def test_without_slack_one_replica_records_and_another_takes_over(postgres, tmp_path):
    url, bots = postgres.new_state(), []
    async with AsyncExitStack() as stack:
        for name in "ab":
            (tmp_path / name).mkdir()
            bot = Installed(tmp_path / name, '[notices]\ncheck_every = "300ms"', {}, "--demo", "--no-slack", state=url)
            bots.append(await stack.enter_async_context(bot))
        assert [await leads(bot) for bot in bots] == [True, False]
        await bots[0].stop()
        await eventually(lambda: leads(bots[1]))

        def last_recorded():
            with closing(Store.read_only(url)) as store:
                return max(store.clusters.all(), default=0)

        at_the_handover = last_recorded()
        await eventually(lambda: last_recorded() > at_the_handover)


async def test_a_follow_up_may_reach_another_replica(postgres, slack, tmp_path, monkeypatch):
    monkeypatch.setattr(earlier, "REPLICA_PATIENCE", 60)  # on a busy machine too, a replica hears the database out

    async def answer_to(asking, replica):
        """The stand-in sends to the last of its sockets."""
        slack.sockets.sort(key=lambda socket: socket is replica)
        before = len(answers())
        await asking
        await eventually(lambda: len(answers()) > before)
        return text_of(max(answers(), key=lambda message: message["ts"]))

    async def ask_until_saved(ask, command, replica):
        """The answer may come before its question is in the database."""
        began = time.time()
        await answer_to(ask(command), replica)
        await eventually(lambda: any(it.command == command and it.at >= began for it in saved()))

    def saved():
        with closing(Store.read_only(config.state)) as store:
            return list(store.asked.values())

    def answers():
        return [message for message in (*slack.messages, *slack.private) if message.get("blocks")]

    def direct(text):
        return slack.event({"type": "message", "channel_type": "im", "channel": "DU1", "user": "U1", "text": text})

    config = load_config(tmp_path, "", postgres.new_state())
    slack.member_of.add("DU1")
    async with (
        in_process(slack, config, Upstream(small_cluster())),
        in_process(slack, config, Upstream(small_cluster())),
    ):
        await eventually(lambda: len(slack.sockets) == 2)
        one, other = slack.sockets
        await ask_until_saved(slack.mention, "free 2 h100", one)
        thread = slack.messages[0]["ts"]
        assert "free 4 h100" in await answer_to(slack.mention("and with 4?", "U2", thread_ts=thread), other)
        await ask_until_saved(partial(slack.mention, thread_ts=thread), "snippet 1 h100", other)
        assert "snippet 3 h100" in await answer_to(slack.mention("and with 3?", thread_ts=thread), one)

        for ask in (direct, partial(slack.command, channel="C2")):
            await ask_until_saved(ask, "free 2 h100", one)
            assert "free 5 h100" in await answer_to(ask("and with 5?"), other)


async def _is_refused(slack):
    return "Nothing has changed" in text_of(await slack.answer_to("dms off"))


async def test_a_report_is_never_empty_for_want_of_its_database(postgres, slack, tmp_path):
    bot = Timeline(slack, load_config(tmp_path, "", postgres.new_state()), Upstream([node("a")]))
    await bot.run(120)
    postgres.stop()
    try:
        printout = printout_of(await bot.reply("report"), Request(output="csv"))
    finally:
        postgres.start()
    assert (printout.status, printout.lines) == (1, []) and "history" in printout.errors[0]
    with pytest.raises(StateError):  # the first heartbeat finds that its connection has died
        await bot.store.catch_up()
    await bot.store.catch_up()
    assert (await bot.reply("report")).json()["models"]
    await bot.close()
