"""On seeded random clusters: no two questions disagree about one job, and every remedy fits."""

import itertools
import random
from collections import Counter

import pytest
from msgspec.structs import replace

from bot.config import Config, Kubernetes, Slurm
from bot.engine import judge
from bot.model import Job, Role, Shape
from bot.model.units import GIB
from bot.notices import watches
from bot.questions.asker import Asker
from bot.questions.dispatcher import Dispatcher
from bot.questions.parsing.grammar import parse
from bot.sources.collector import Collector
from bot.store import Store
from tests.support import slurm_records
from tests.support.bots import MONDAY, Upstream
from tests.support.objects import A100, GPU, H100, node, pod, quota, snapshot
from tests.support.slurm_records import wrapped

ASKER = Asker(frozenset(["c"]), member="U1")


def kubernetes(dice):
    items = [quota("capped", {f"requests.{GPU}": dice.randint(1, 12)}, {f"requests.{GPU}": dice.randint(0, 4)})]
    for name in "abcde":
        gpus = dice.choice([4, 8])
        size = {"cpu": dice.choice([6, 32, 32]), "gib": dice.choice([6, 64, 64]), "slots": dice.choice([1, 9, 9])}
        trouble = dice.choice([{}, {}, {}, {"cordoned": True}, {"taints": ["team=x"]}, {"healthy": 3}])
        items.append(node(name, gpus, dice.choice([H100, H100, A100, {}]), **size, **trouble))
        if dice.random() < 0.6:
            items.append(pod(f"other/on-{name}", name, dice.randint(1, gpus), dice.randint(1, 5), dice.randint(1, 5)))
    items.append(node("plain", 1))  # so that no taint is common to all
    return Upstream(items), Kubernetes(name="c")


def slurm(dice):
    nodes, jobs = [], []
    for number, name in enumerate("abcde"):
        model, used = dice.choice(["a100", "h100"]), dice.choice([0, 0, 1, 4])
        gres = {"gres": f"gpu:{model}:4", "gres_used": f"gpu:{model}:{used}", "alloc_cpus": 7 * used}
        state = dice.choice([["MIXED"]] * 5 + [["DRAIN"]])
        nodes.append(slurm_records.node(name, state=state, partitions=dice.choice([["p"], ["q"], ["p", "q"]]), **gres))
        if used:
            ends = wrapped(MONDAY + dice.randint(1, 9) * 3600)
            detail = {"gres_detail": [f"gpu:{model}:{used}"], "tres_alloc_str": f"cpu={7 * used},node=1"}
            jobs.append(slurm_records.job(number + 1, name, used, end_time=ends, **detail))
    if dice.random() < 0.3:
        starts = wrapped(MONDAY + dice.choice([2, 20]) * 3600)
        jobs.append(slurm_records.pending(9, "gres/gpu:4", partition="q", start_time=starts))
    limits = [
        {},
        {"minimums": {"nodes": 2}},
        {"maximums": {"cpus_per_node": wrapped(2)}},
        {"maximums": {"time": wrapped(120)}},
        {"state": "DOWN"},
        {"groups": {"allowed": "wheel"}},
    ]
    window = slurm_records.reservation("m", dice.choice("abcde"), MONDAY + 3 * 3600, MONDAY + 6 * 3600, "MAINT")
    upstream = Upstream()
    upstream.slurm = {"nodes": nodes, "jobs": jobs, "reservations": [window]}
    upstream.slurm["partitions"] = [{"name": name, "state": "UP", **dice.choice([{}, *limits])} for name in "pq"]
    return upstream, Slurm(name="c")


def random_words(dice, scheduler):
    extras = ["ns=capped", "tolerate=team=x", "80gb"] if scheduler is kubernetes else ["time=4h", "partition=q"]
    options = [dice.choice(["h100", "a100"]), f"nodes={dice.randint(2, 3)}", "cpu=20", "mem=40G", *extras]
    return " ".join([str(dice.choice([1, 2, 3, 4, 4, 8])), *dice.sample(options, dice.randint(0, 3))])


class Bot:
    def __init__(self, upstream, cluster, now=MONDAY):
        self.upstream, self.store = upstream, Store.in_memory()
        upstream.settings, upstream.clock = cluster, lambda: now
        collector = Collector(cluster, upstream, None, Config(), upstream.clock)
        self.dispatcher = Dispatcher(Config(), [collector], self.store, upstream.clock)

    async def json(self, words):
        reply = await self.dispatcher.ask(parse(words), ASKER)
        assert reply.document.headline
        return reply.json()

    async def watch_ends_in_a_yes(self, words):
        reply = await self.dispatcher.ask(parse(f"watch {words}"), ASKER)
        (watch,) = self.store.watches.all()
        await self.store.save(self.store.watches.remove(watch.id))
        seen_before = replace(watch, seen_at=0)
        outcome = watches.check(seen_before, reply.cached.context, MONDAY).outcome
        return outcome is not None and not outcome.unjudged


@pytest.mark.parametrize("scheduler", [kubernetes, slurm])
@pytest.mark.slow
async def test_questions_agree_and_remedies_fit(scheduler):
    seen = Counter()
    for seed in range(120):
        dice = random.Random(seed)
        bot = Bot(*scheduler(dice))
        overview, mine = await bot.json(""), await bot.json("me user=nobody")
        for size in ("1", "2", "4", "8"):
            fits = (await bot.json(f"free {size}"))["verdict"] == "fits"
            assert overview["fits_now"][size] == mine["fits_now"][size] == fits, (seed, size)

        for words in (random_words(dice, scheduler) for _ in range(6)):
            free = await bot.json(f"free {words}")
            fits = free["verdict"] == "fits"
            seen[free["verdict"]] += 1
            assert bool(free["placement"]) == fits != bool(free["causes"]), (seed, words)
            assert sum(place["members"] for place in free["placement"]) == fits * parse(words).job.members
            assert {place["node"] for place in free["placement"]} <= {fit["node"] for fit in free["fits"]}
            if free["verdict"] != "never":
                assert await bot.watch_ends_in_a_yes(words) == fits, (seed, words)
            for remedy in free["remedies"]:
                seen["remedies"] += 1
                assert (await bot.json(remedy["command"]))["verdict"] == "fits", (seed, words, remedy)
    assert min(seen[key] for key in ("fits", "waits", "never", "unknown", "remedies")) >= 10, seen


@pytest.mark.slow
async def test_why_agrees_with_free_about_the_same_pod():
    seen = Counter()
    for seed in range(200):
        dice = random.Random(seed)
        upstream, cluster = kubernetes(dice)
        gpus, cpus, gib = dice.choice([1, 4, 8, 9]), dice.choice([1, 8, 30]), dice.choice([1, 62])
        upstream.put(pod("t/waiter", None, gpus, cpus, gib))
        bot = Bot(upstream, cluster)
        why, free = await bot.json("why waiter"), await bot.json(f"free {gpus} cpu={cpus} mem={gib}G")
        seen[why["verdict"]] += 1
        assert why["verdict"] == free["verdict"], seed
        # A typed request is steered off a faulty node, and a pod that waits already can't be.
        faulty = {row["name"] for row in (await bot.json("nodes"))["nodes"] if row["faults"]}
        if faulty.isdisjoint(row["node"] for row in why["placement"]):
            assert why["placement"] == free["placement"], seed
        assert [cause["text"] for cause in why["causes"]] == [cause["text"] for cause in free["causes"]], seed
        assert why["waiting"] == (await bot.json("queue"))["waiting"], seed
        for remedy in why["remedies"]:
            assert (await bot.json(remedy["command"]))["verdict"] == "fits", (seed, remedy)
    assert min(seen[verdict] for verdict in ("fits", "waits", "never")) >= 10, seen


@pytest.mark.slow
async def test_a_job_fits_at_the_latest_and_no_sooner():
    promises = 0
    for seed in range(300):
        dice = random.Random(seed)
        upstream, cluster = slurm(dice)
        upstream.slurm["reservations"] = []
        upstream.slurm["jobs"] = [job for job in upstream.slurm["jobs"] if job["nodes"]]  # none waits ahead of it
        words = f"free {dice.choice([2, 4])} nodes={dice.randint(1, 3)}"
        (advice,) = (await Bot(upstream, cluster).dispatcher.ask(parse(words), ASKER)).result.advice or [None]
        if advice and advice.forecast and (latest := advice.forecast.at_the_latest):
            promises += 1
            for moment, has_room in ((latest.at - 1, False), (latest.at, True)):
                later = Bot(after_jobs_end(upstream.slurm, moment), cluster)
                assert ((await later.json(words))["verdict"] in ("fits", "unknown")) == has_room, seed
    assert promises >= 30


def after_jobs_end(reply, moment):
    ended = [job for job in reply["jobs"] if "end_time" in job and job["end_time"]["number"] <= moment]
    emptied = {job["nodes"] for job in ended}
    nodes = [it | {"gres_used": "gpu:0", "alloc_cpus": 0} if it["name"] in emptied else it for it in reply["nodes"]]
    upstream = Upstream()
    upstream.slurm = reply | {"nodes": nodes, "jobs": [job for job in reply["jobs"] if job not in ended]}
    return upstream


def outcomes_of_every_order(rooms, members):
    """Whether all were placed, for each order of the members and each choice of node that a scheduler could make."""
    if not members:
        return {True}
    outcomes = set()
    for gpus, cpus in set(members):
        rest = list(members)
        rest.remove((gpus, cpus))
        choices = [index for index, room in enumerate(rooms) if room[0] >= gpus and room[1] >= cpus]
        if not choices:
            outcomes.add(False)
        for index in choices:
            left = [*rooms[:index], (rooms[index][0] - gpus, rooms[index][1] - cpus), *rooms[index + 1 :]]
            outcomes |= outcomes_of_every_order(left, rest)
    return outcomes


@pytest.mark.slow
def test_roles_of_different_shapes_against_every_order_of_placing():
    seen = Counter()
    for seed in range(300):
        dice = random.Random(seed)
        rooms = [(dice.choice([2, 4, 8]), dice.choice([4, 16])) for _ in range(dice.randint(1, 3))]
        sets = [(dice.choice([1, 2, 4]), dice.choice([1, 4]), dice.randint(1, 2)) for _ in range(2)]
        cluster = snapshot([node(f"n{index}", gpus, cpu=cpus) for index, (gpus, cpus) in enumerate(rooms)])
        shapes = [Shape(gpus, resource=GPU).asking(cpu=1000 * cpus, memory=GIB) for gpus, cpus, _ in sets]
        roles = tuple(Role(shape, count, f"r{n}") for n, shape, (*_, count) in zip(itertools.count(), shapes, sets))
        judgement = judge(cluster, Job(roles))
        outcomes = outcomes_of_every_order(rooms, [(gpus, cpus) for gpus, cpus, count in sets for _ in range(count)])
        seen[judgement.verdict] += 1
        if judgement.verdict != "unknown":
            assert outcomes == {judgement.verdict == "fits"}, seed
        if judgement.verdict == "fits":
            placed = Counter()
            for role, members, offer in judgement.placement.assignments:
                placed[offer.node.name] += members * role.shape.gpus
            assert placed.total() == Job(roles).gpus
            assert all(gpus <= rooms[int(name[1:])][0] for name, gpus in placed.items()), seed
    assert min(seen[verdict] for verdict in ("fits", "never", "unknown")) >= 20, seen
