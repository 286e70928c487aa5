"""Delivery under crashes, lost replies, rate limits and outages."""

import asyncio
import random
from collections import Counter

from aiohttp import web

from tests.support.bots import Timeline, Upstream, load_config
from tests.support.objects import node

CONFIG = '[notices]\nchannel = "CNOTICES"\ncheck_every = "10s"\nconfirm_after = "10s"\nrecover_after = "20s"\n'
CONFIG += 'blind_after = "1h"\n'
FAULTS = ["crash before", "crash after", "lost reply", "error after", "429", "outage", None, None, None]
NAMES = ["a", "b", "c"]


class Saboteur:
    def __init__(self, dice, tally):
        self.dice, self.tally, self.active, self.round = dice, tally, True, None

    async def __call__(self, method, proceed, request):
        fault = self.dice.choice(FAULTS) if self.active else None
        self.tally[fault, method] += 1
        if fault is None:
            return proceed()
        if fault in ("crash after", "lost reply", "error after"):
            proceed()
        if fault.startswith("crash"):
            self.round.cancel()
        if fault == "lost reply":
            request.transport.abort()
        if fault == "429":
            return web.json_response({"ok": False, "error": "ratelimited"}, status=429, headers={"Retry-After": "7"})
        return web.json_response({"ok": False, "error": "internal_error"}, status=503 if fault == "outage" else 200)


async def play(slack, folder, seed, tally):
    """Each node fails at most once, so it may be named in at most one parent."""
    dice, cluster = random.Random(seed), Upstream([node(name) for name in NAMES])
    outages = {name: range(start := dice.randrange(1, 7), start + dice.choice([1, 3, 5, 99])) for name in NAMES}
    slack.forget()
    saboteur = slack.intercept = Saboteur(dice, tally)
    bot = Timeline(slack, load_config(folder, CONFIG), cluster)
    for step in range(18):
        saboteur.active = step < 11
        down = {name for name in NAMES if step in outages[name]}
        cluster.put(*(node(name, ready="Unknown" if name in down else "True") for name in NAMES))
        cluster.error = "unreachable" if saboteur.active and step and dice.random() < 0.15 else None
        saboteur.round = asyncio.create_task(bot.run(10))
        await asyncio.wait([saboteur.round])
        if saboteur.round.cancelled():
            bot.now += 1
            bot.restart()
        else:
            saboteur.round.result()
        recovered = {i.condition.subject for i in bot.store.incidents.all() if i.resolved}
        assert not recovered & down, f"seed {seed}: a false recovery"

    keys = Counter(message["metadata"]["event_payload"]["key"] for message in slack.messages)
    assert max(keys.values(), default=1) == 1, f"seed {seed}: posted twice"
    parents = {parent["metadata"]["event_payload"]["key"].partition("/")[0]: parent for parent in slack.parents()}
    incidents = bot.store.incidents.all()
    assert len({i.condition.subject for i in incidents}) == len(incidents), f"seed {seed}: an incident split in two"
    assert parents.keys() <= {incident.message for incident in incidents}
    for name in down:
        (incident,) = (i for i in incidents if i.condition.subject == name)
        assert parents[incident.message]["text"].startswith("🔴"), f"seed {seed}: {name} is not shown as down"
    for key, parent in parents.items():
        over = all(incident.resolved for incident in incidents if incident.message == key)
        assert parent["text"].startswith("🟢") == over, f"seed {seed}: a parent is out of date"
    await bot.close()


async def test_a_thousand_schedules_lose_nothing_and_repeat_nothing(slack, tmp_path):
    tally = Counter()
    for seed in range(1000):
        (tmp_path / str(seed)).mkdir()
        await play(slack, tmp_path / str(seed), seed, tally)
    methods = ["chat.postMessage", "chat.update", "conversations.history", "conversations.replies"]
    assert all(tally[fault, method] for fault in FAULTS for method in methods)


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
