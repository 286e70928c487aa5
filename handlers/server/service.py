"""The running bot: its parts wired together, and the loops that keep it going."""

import asyncio
import logging
import tempfile
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from bot.config import Config, Kubernetes
from bot.errors import StateError, UpstreamError
from bot.model import clock
from bot.model.statuses import OwnFault
from bot.model.units import HOUR, MINUTE
from bot.notices.delivery import Sender
from bot.notices.leadership import HEARTBEAT, Leadership
from bot.notices.monitor import Monitor
from bot.questions.dispatcher import Dispatcher
from bot.questions.people import People
from bot.sources.collector import Collector
from bot.store import Store
from handlers.server.metrics import Metrics
from handlers.slack.answering import Answerer
from handlers.slack.api import SlackApi
from handlers.slack.conversation import Conversation
from handlers.slack.directory import SlackDirectory
from handlers.slack.earlier import EarlierQuestions
from handlers.slack.listeners import Listeners
from handlers.slack.membership import Membership
from handlers.slack.messenger import SlackMessenger

log = logging.getLogger(__name__)

_LONGEST_ROUND = 5 * MINUTE  # beyond its upstream's own deadline
_DELIVERY_RETRY = 0.5
_STATE_RETRY = 2


class Service:
    def __init__(self, config: Config, collectors: Sequence[Collector], store: Store, slack: SlackApi | None) -> None:
        self.config, self.connected = config, False
        self.dispatcher = Dispatcher(config, collectors, store, serves_many=True)
        for collector in collectors:
            collector.hides_addresses = True
            collector.prepare = partial(self.dispatcher.prepare, collector.cluster.name)
        self.dispatcher.own_faults = self.faults
        self._store, self.slack = store, slack
        messenger = SlackMessenger(slack, config.slack.command) if slack else None
        self._leadership = Leadership(store, messenger, clock.now, self._start_rounds)
        deliveries = self._leadership.deliveries if slack else None
        self.metrics = Metrics(self.dispatcher, deliveries, lambda: self.connected, lambda: self.leads, self.faults)
        self._people: People | None = None
        self.listeners: Listeners | None = None
        if slack:
            self._answer_in(slack)
        self._news = asyncio.Event()
        self._deadlines: dict[str, float] = {}
        self._tasks: list[asyncio.Task[None]] = []

    def _answer_in(self, slack: SlackApi) -> None:
        config, store, dispatcher = self.config, self._store, self.dispatcher
        slack.uses_tables = config.slack.tables
        directory = SlackDirectory(slack)
        people = People(config, [it.cluster for it in dispatcher.collectors], directory, store.preferences)
        answerer = Answerer(dispatcher, people, slack, EarlierQuestions(slack, store), self.metrics.answered)
        conversation = Conversation(answerer, slack)
        membership = Membership(slack, directory, config.slack.workspaces)
        self._people = people
        self.listeners = Listeners(conversation, slack, membership, people, dispatcher, store.is_first_with)

    @property
    def leads(self) -> bool:
        return self._leadership.leads and not self._store.is_away

    @property
    def has_read_its_state(self) -> bool:
        return self._store.has_been_read

    def start(self) -> None:
        for collector in self.dispatcher.collectors:
            collector.source.follow()
            cluster = collector.cluster
            if isinstance(cluster, Kubernetes) and cluster.probe.enabled:
                self._tasks.append(asyncio.create_task(self._probe(collector)))
            if self._store.is_shared:
                every = self.config.notices.check_every
                self._tasks.append(
                    self._loop(f"reading {cluster.name}", partial(_read, collector), every, cluster.timeout)
                )
        if self.slack:
            self._tasks.append(self._loop("checking the token", partial(_check_token, self.slack), 0))
        if self._store.is_shared:
            self._tasks.append(self._loop("choosing the leader", self._leadership.follow_the_lease, HEARTBEAT))
            self._tasks.append(self._loop("withdrawing", self._leadership.withdraw, _STATE_RETRY))
        else:
            self._leadership.lead_alone()

    def _start_rounds(self, store: Store, sender: Sender | None) -> list[asyncio.Task[None]]:
        every = self.config.notices.check_every
        monitor = Monitor(self.dispatcher, store, self._people)
        rounds = []
        for collector in self.dispatcher.collectors:
            name, timeout = collector.cluster.name, collector.cluster.timeout
            rounds.append(self._loop(f"checking {name}", partial(self._check, monitor, collector), every, timeout))
        rounds.append(self._loop("checking watches", partial(self._check_watches, monitor), every))
        if sender:
            rounds.append(self._loop("delivering", partial(self._deliver, monitor, sender), 0))
        return rounds

    def faults(self) -> list[OwnFault]:
        """What keeps notices from going out. A restart would mend none of it."""
        faults = []
        if failure := self._store.failure:
            faults.append(OwnFault("state", failure))
        sender = self._leadership.sender
        if cause := (self.slack and self.slack.token_error) or (sender and sender.failure):
            faults.append(OwnFault("posting", cause))
        return faults

    def stuck_work(self) -> list[str]:
        """An unreadable cluster or an unreachable Slack still lets every loop finish its rounds."""
        loops = [name for name, deadline in self._deadlines.items() if time.monotonic() > deadline]
        return [*loops, "answering"] if self.dispatcher.lanes.is_frozen else loops

    async def stop(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await self._leadership.resign()
        if self.listeners:
            await self.listeners.finish()
        await self.dispatcher.close()

    def _loop(
        self, name: str, round_: Callable[[], Awaitable[None]], every: float, allowance: float = 0
    ) -> asyncio.Task[None]:
        async def run() -> None:
            while True:
                self._deadlines.setdefault(name, time.monotonic() + every + allowance + 2 * _LONGEST_ROUND)
                try:
                    await round_()
                    del self._deadlines[name]
                except StateError:  # the store has logged it
                    del self._deadlines[name]
                    await asyncio.sleep(_STATE_RETRY)
                except Exception:
                    log.exception("A round of %s failed", name)
                    await asyncio.sleep(5)
                await asyncio.sleep(every)

        task = asyncio.create_task(run())
        task.add_done_callback(lambda _: self._deadlines.pop(name, None))
        return task

    async def _check(self, monitor: Monitor, collector: Collector) -> None:
        await monitor.check_cluster(collector)
        self._news.set()

    async def _check_watches(self, monitor: Monitor) -> None:
        await monitor.check_watches()
        await monitor.prune()
        self._news.set()

    async def _deliver(self, monitor: Monitor, sender: Sender) -> None:
        self._news.clear()
        unfinished = True
        # Cutting a round short is safe: it is no worse than the crash that delivery is built to survive.
        with suppress(TimeoutError):
            async with asyncio.timeout(_LONGEST_ROUND):
                unfinished = await sender.deliver(await monitor.posts())
        with suppress(TimeoutError):
            async with asyncio.timeout(_DELIVERY_RETRY if unfinished else MINUTE):
                await self._news.wait()

    async def _probe(self, collector: Collector) -> None:
        beside = Path(tempfile.gettempdir(), "gpus") if self._store.is_shared else self.config.state
        while True:
            try:
                await collector.source.enrich(f"{beside}.probed.json")
                await asyncio.sleep(HOUR)
            except UpstreamError:
                await asyncio.sleep(MINUTE)  # the regular check reports why


async def _check_token(slack: SlackApi) -> None:
    await asyncio.sleep(MINUTE)
    await slack.check_token()


async def _read(collector: Collector) -> None:
    """A replica that doesn't lead answers questions all the same."""
    await collector.sample()
    await collector.read()
