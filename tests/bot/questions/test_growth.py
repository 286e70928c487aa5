"""Ten times the cluster may cost ten times the work, and no more. Work is counted in lines run, so no clock is read."""

import gc
import sys
import weakref

import pytest

from bot.config import Config, Kubernetes, Slurm
from bot.forecast import Experience, outlook_of, with_bookings
from bot.model import Device, Trouble
from bot.model.grouping import Jobs
from bot.model.incidents import Condition, Incident
from bot.model.mutes import Mute, in_force
from bot.notices.announcing import announce
from bot.notices.conditions import observe
from bot.notices.incidents import advance
from bot.notices.posts import incident_posts
from bot.questions.asker import Asker
from bot.questions.dispatcher import Dispatcher
from bot.questions.parsing.grammar import parse
from bot.questions.registry import questions
from bot.sources.collector import Collector, Reading
from bot.sources.slurm import normalise
from bot.sources.slurm.records import Replies
from bot.store import Store, history
from handlers.slack import blocks
from tests.support import objects, slurm_records
from tests.support.bots import MONDAY, Upstream

SMALL = 24
ASKER = Asker(frozenset(["c"]), "U1", "C1", users=("user1",))
EVERY_NODE = "n[0000-9999]"
WORDS = {
    "free": ["free 1", "free 8 cpu=999", "free 4 nodes=9", "free 4 nodes=9999", "free 2 user=user1 ns=team1"],
    "snippet": ["snippet 1 nodes=3"],
    "nodes": ["nodes", "nodes summary", f"nodes {EVERY_NODE}", "nodes n*", "nodes h100", "nodes partitions"],
    "busy": ["busy all", f"busy {EVERY_NODE}", "busy n0001 n0002"],
    "incidents": ["incidents", "incidents n*"],
    "top": ["top user", "top partition"],
    "when": ["when wait-1", "when 4 nodes=2"],
    "quota": ["quota", "quota team1"],
    "watch": ["watch 1", "watch node n0000", "watch job wait-1"],
    "mute": ["mute", f"mute {EVERY_NODE} 1h", "mute notice-all 4h", "mute n* 1h"],
    "unmute": [f"unmute {EVERY_NODE}", "unmute notice-all"],
    "snooze": ["snooze idle 1h"],
}
NAMES = {"a node": ["n0001"], "nodes": ["n0001", EVERY_NODE], "a job": ["wait-1", "run-1"]}  # by what a question takes
ASKED = [
    words
    for verb, question in questions().items()
    for words in WORDS.get(verb) or [f"{verb} {name}" for name in NAMES.get(question.takes, [""])]
]


def kubernetes(size):
    items = []
    for n in range(size):
        name, team = f"n{n:04}.lab.example", f"team{n // 2}"
        items.append(objects.node(name, ready="Unknown" if n % 3 == 0 else "True"))
        items.append(objects.pod(f"{team}/run-{n}", name, 4, user=f"user{n}"))
        items.append(objects.pod(f"{team}/wait-{n}", gpus=8, user=f"user{n}"))
        items.append(objects.quota(team, {f"requests.{objects.GPU}": 64}))
    return objects.snapshot(items, MONDAY), Kubernetes(name="c")


def slurm(size):
    reply = {"nodes": [], "jobs": [], "associations": []}
    for n in range(size):
        name, who = f"n{n:04}", {"account": f"team{n // 2}", "user_name": f"user{n}"}
        reply["nodes"].append(slurm_records.node(name, 2, ["DOWN" if n % 3 == 0 else "MIXED"]))
        ends = MONDAY + 3600 + 60 * n  # late enough that a short job can go first, whatever the size
        reply["jobs"].append(slurm_records.job(n + 1, name, 2, name=f"run-{n}", end_time=ends, **who))
        waits = {"name": f"wait-{n}", "excluded_nodes": f"n[0000-{n:04}]", "state_reason": "ReqNodeNotAvail"}
        reply["jobs"].append(slurm_records.pending(size + n + 1, "gres/gpu:4", **waits, **who))
        limit = {"tres": {"total": "gres/gpu=64"}}
        reply["associations"].append({"account": who["account"], "user": who["user_name"], "max": limit})
    replies = Replies()
    replies.add_json(slurm_records.as_json(**reply))
    return normalise.snapshot_of(replies, Slurm(name="c"), MONDAY), Slurm(name="c")


async def bot_with(scheduler, size):
    snapshot, cluster = scheduler(size)
    store = Store.in_memory()
    idle = Incident("idle", "c", Condition("idle", "n0001", "empty"), MONDAY, confirmed=MONDAY)
    writes = [store.incidents.put("idle", idle)]
    for number, node in enumerate(snapshot.nodes):
        down = Condition("down", node.name, "down", (Trouble("not_responding"),))
        incident = Incident(node.name, "c", down, MONDAY, confirmed=MONDAY, message="notice-all", channel="C1")
        writes.append(store.incidents.put(node.name, incident))
        writes.append(store.mutes.put(node.name, Mute(node.name, MONDAY + 60, "U1", "c")))
        writes.append(history.add("c", MONDAY - 3600, MONDAY, {("used", "H100", f"team{number}"): 1}))
    await store.save(*writes)
    devices = [Device((node.name,), index=str(n), utilization=0) for node in snapshot.nodes for n in range(4)]
    collectors = [Collector(cluster, Upstream(), None, Config())]
    return Dispatcher(Config(), collectors, store, lambda: MONDAY), Reading(cluster, snapshot, devices=devices), store


def lines_run(work):
    lines = 0

    def trace(frame, event, argument):
        nonlocal lines
        lines += 1
        return trace

    sys.settrace(trace)
    try:
        work()
    finally:
        sys.settrace(None)
    return lines


def assert_linear(small, large):
    assert large <= 11.5 * small, f"{large / small:.0f} times the work"


@pytest.mark.slow
def test_booking_a_queue_stops_at_its_ceiling():
    """Each of these jobs excludes other nodes, so up to the ceiling the work is that of jobs times nodes."""
    large, twice_as_large = (slurm(size)[0] for size in (600, 1200))
    assert lines_run(lambda: with_bookings(twice_as_large)) <= 2 * lines_run(lambda: with_bookings(large))


@pytest.mark.slow
def test_a_plan_in_which_every_job_ends_at_once():
    def work_at(size):
        nodes = [slurm_records.node(f"n{n:04}", 4, ["ALLOCATED"]) for n in range(size)]
        jobs = [slurm_records.job(n + 1, f"n{n:04}", 4, end_time=MONDAY + 3600) for n in range(size)]
        jobs += [slurm_records.pending(size + n + 1, "gres/gpu:2") for n in range(size // 2)]
        replies = Replies()
        replies.add_json(slurm_records.as_json(nodes=nodes, jobs=jobs))
        snapshot = normalise.snapshot_of(replies, Slurm(name="c"), MONDAY)
        return lines_run(lambda: outlook_of(snapshot, Jobs(snapshot).waiting.values(), Experience()))

    assert_linear(work_at(80), work_at(800))


@pytest.mark.parametrize("scheduler", [kubernetes, slurm])
@pytest.mark.parametrize("words", ASKED)
@pytest.mark.slow
async def test_a_question(scheduler, words):
    async def work_at(size):
        dispatcher, reading, store = await bot_with(scheduler, size)
        with_bookings(reading.snapshot)  # once for a snapshot, and under a ceiling of its own

        def answer():
            reply = dispatcher.reply(parse(words), ASKER, [reading])
            blocks.message(reply, "private", "/gpus")
            reply.json()

        try:
            return lines_run(answer)
        finally:
            store.close()

    await work_at(SMALL)  # whatever is imported or compiled on first use
    assert_linear(await work_at(SMALL), await work_at(10 * SMALL))


@pytest.mark.parametrize("scheduler", [kubernetes, slurm])
@pytest.mark.parametrize("words", ASKED)
@pytest.mark.slow
async def test_a_question_leaves_its_snapshot_in_no_cycle(scheduler, words):
    """The running bot seldom looks for cycles, so each would keep a whole cluster in memory."""
    dispatcher, reading, store = await bot_with(scheduler, SMALL)
    snapshot = weakref.ref(reading.snapshot)
    gc.disable()
    try:
        blocks.message(dispatcher.reply(parse(words), ASKER, [reading]), "private", "/gpus")
        dispatcher._views.clear()
        dispatcher._answers.clear()
        del reading
        assert snapshot() is None
    finally:
        gc.enable()
        store.close()


@pytest.mark.parametrize("scheduler", [kubernetes, slurm])
def test_reading_a_cluster(scheduler):
    scheduler(SMALL)
    assert_linear(lines_run(lambda: scheduler(SMALL)), lines_run(lambda: scheduler(10 * SMALL)))


async def test_a_round_of_notices_with_every_node_muted():
    async def work_at(size):
        dispatcher, reading, store = await bot_with(kubernetes, size)
        config = dispatcher.config

        def one_round():
            mutes = in_force(store.mutes.values(), MONDAY)
            seen = observe(reading, dispatcher.view(reading), {}, {}, dispatcher.config.prices, MONDAY)
            incidents = advance("c", store.incidents.all(), seen, MONDAY, config, mutes, False)
            incidents = announce(reading.cluster, incidents, MONDAY, config.notices, mutes.on)
            list(incident_posts(store.incidents.all(), mutes, 0))

        try:
            return lines_run(one_round)
        finally:
            store.close()

    assert_linear(await work_at(SMALL), await work_at(10 * SMALL))


def test_the_count_sees_quadratic_work():
    def all_against_all(size):
        return lambda: [one for one in range(size) for other in range(size) if one == other]

    with pytest.raises(AssertionError):
        assert_linear(lines_run(all_against_all(SMALL)), lines_run(all_against_all(10 * SMALL)))
