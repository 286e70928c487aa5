"""Seeded faults for two replicas: crashes, lost replies, freezes, and outages of Slack and the database."""

import asyncio
import random
from collections import Counter
from contextlib import suppress
from functools import cache

from aiohttp import web
from msgspec.structs import replace

from bot.errors import StateError, UpstreamError
from bot.notices.leadership import Leadership
from bot.notices.monitor import Monitor
from handlers.slack.messenger import SlackMessenger
from tests.support.bots import MONDAY, Timeline, Upstream, load_config
from tests.support.objects import node, snapshot

CONFIG = '[notices]\nchannel = "CNOTICES"\ncheck_every = "10s"\nconfirm_after = "10s"\nrecover_after = "20s"\n'
CONFIG += 'blind_after = "1h"\n'
FAULTS = ["crash before", "crash after", "lost reply", "error after", "429", "outage", "freeze before", "freeze after"]
FAULTS += ["database away", "cut off", *[None] * 5]
NAMES = ["a", "b", "c"]
TROUBLED_STEPS, STEPS = 11, 21


@cache
def _snapshot_with(down):
    return snapshot([node(name, ready="Unknown" if name in down else "True") for name in NAMES])


class Cluster(Upstream):
    """It has only eight states, so each goes through the parsers once."""

    down = frozenset()

    async def fetch(self, scope):
        if self.error:
            raise UpstreamError(self.error)
        return replace(_snapshot_with(self.down), observed_at=self.clock())


class Replica(Timeline):
    def __init__(self, site, open_store):
        self.site, self.round, self.is_frozen = site, None, False
        self.is_cut_off_until = 0  # from the database, which the other still reaches
        super().__init__(site.slack, site.config, site.cluster, open_store=open_store)

    now = property(lambda self: self.site.now, lambda self, value: None)

    def restart(self):
        super().restart()
        self.leadership = Leadership(self.store, SlackMessenger(self.api, "/gpus"), self.clock, self.start_rounds)
        database = self.store._database
        writing = database.writing

        def unless_it_is_away():
            if max(self.site.database_is_back, self.is_cut_off_until) > self.now:
                raise StateError("away")
            return writing()

        database.writing = unless_it_is_away

    def start_rounds(self, store, sender):
        """No tasks, because the site gives each replica its turns."""
        self.monitor, self.sender = Monitor(self.dispatcher, store, self.people), sender
        return []

    async def take_a_turn(self):
        await self.leadership.follow_the_lease()
        await self.leadership.withdraw()
        if self.leadership.sender:
            with suppress(StateError):
                await self.check()
                for _ in range(4):
                    if not await self.sender.deliver(await self.monitor.posts()):
                        break
                    self.site.now += 2


class Site:
    def __init__(self, slack, config, dice, tally):
        self.slack, self.config, self.dice, self.tally = slack, config, dice, tally
        self.cluster, self.now = Cluster(), MONDAY
        self.is_troubled, self.database_is_back, self.acting = True, 0, None
        self.froze, self.woken, self.wakes_at = asyncio.Event(), asyncio.Event(), None

    async def __call__(self, method, proceed, request):
        """A replica that has a post to take back isn't killed: that is the one case that would leave a repeat."""
        fault = self.dice.choice(FAULTS) if self.is_troubled and not self.acting.leadership.deposed else None
        if fault and fault.startswith("freeze") and self.wakes_at:
            fault = None
        self.tally[fault, method] += 1
        reply = proceed() if fault in ("crash after", "lost reply", "error after", "freeze after") else None
        match fault:
            case "crash before" | "crash after":
                self.acting.round.cancel()
            case "lost reply":
                request.transport.abort()
            case "freeze before" | "freeze after":
                self.acting.is_frozen, self.wakes_at = True, self.now + self.dice.choice([10, 40, 60])
                self.froze.set()
                await self.woken.wait()
                return reply or proceed()
            case "429":
                return web.json_response(
                    {"ok": False, "error": "ratelimited"}, status=429, headers={"Retry-After": "7"}
                )
            case "cut off":
                self.acting.is_cut_off_until = self.now + self.dice.choice([15, 45])
                return proceed()
            case "database away" | None:
                self.database_is_back = self.now + self.dice.choice([5, 25]) if fault else self.database_is_back
                return proceed()
        return web.json_response({"ok": False, "error": "internal_error"}, status=503 if fault == "outage" else 200)

    async def give_a_turn(self, replica):
        if replica.is_frozen and self.now < self.wakes_at:
            return
        self.acting, is_troubled = replica, self.is_troubled
        self.froze.clear()
        if replica.is_frozen:
            replica.is_frozen, self.wakes_at, self.is_troubled = False, None, False
            self.woken.set()
            self.woken = asyncio.Event()
        else:
            replica.round = asyncio.create_task(replica.take_a_turn())
        freezing = asyncio.create_task(self.froze.wait())
        await asyncio.wait([replica.round, freezing], return_when=asyncio.FIRST_COMPLETED)
        freezing.cancel()
        self.is_troubled = is_troubled
        if replica.round.done():
            replica.restart() if replica.round.cancelled() else replica.round.result()


async def play(slack, folder, seed, open_store, tally=None):
    """Each node fails at most once, so it may be named in at most one parent."""
    dice = random.Random(seed)
    outages = {name: range(start := dice.randrange(1, 7), start + dice.choice([1, 3, 5, 99])) for name in NAMES}
    slack.forget()
    site = slack.intercept = Site(slack, load_config(folder, CONFIG), dice, Counter() if tally is None else tally)
    replicas = [Replica(site, open_store) for _ in range(2)]
    for step in range(STEPS):
        site.is_troubled = step < TROUBLED_STEPS
        down = site.cluster.down = frozenset(name for name in NAMES if step in outages[name])
        site.cluster.error = "unreachable" if site.is_troubled and step and dice.random() < 0.15 else None
        for replica in replicas:
            await site.give_a_turn(replica)
            recovered = {it.condition.subject for it in replica.store.incidents.all() if it.resolved}
            assert not recovered & down, f"seed {seed}: a false recovery"
        site.now += 10

    (leader,) = (replica for replica in replicas if replica.leadership.term)
    site.tally["takeovers"] += leader.leadership.term - 1
    keys = Counter(message["metadata"]["event_payload"]["key"] for message in slack.messages)
    assert max(keys.values(), default=1) == 1, f"seed {seed}: posted twice"
    parents = {parent["metadata"]["event_payload"]["key"].partition("/")[0]: parent for parent in slack.parents()}
    incidents = leader.store.incidents.all()
    assert len({it.condition.subject for it in incidents}) == len(incidents), f"seed {seed}: an incident split in two"
    assert parents.keys() <= {incident.message for incident in incidents}
    for name in down:
        (incident,) = (it for it in incidents if it.condition.subject == name)
        assert parents[incident.message]["text"].startswith("🔴"), f"seed {seed}: {name} is not shown as down"
    for key, parent in parents.items():
        is_over = all(incident.resolved for incident in incidents if incident.message == key)
        assert parent["text"].startswith("🟢") == is_over, f"seed {seed}: a parent is out of date"
    for replica in replicas:
        await replica.close()
