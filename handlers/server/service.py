"""The running bot: its parts wired together, and the loops that keep it going."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial

from bot.config import Config, Kubernetes
from bot.errors import StateError, UpstreamError
from bot.model import clock
from bot.model.statuses import OwnFault
from bot.model.units import HOUR, MINUTE
from bot.notices.delivery import Sender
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
from handlers.slack.listeners import Listeners
from handlers.slack.membership import Membership
from handlers.slack.messenger import SlackMessenger

log = logging.getLogger(__name__)

_LONGEST_ROUND = 5 * MINUTE  # beyond its upstream's own deadline
_DELIVERY_RETRY = 0.5
_STATE_RETRY = 2


class Service:
    def __init__(self, config: Config, collectors: Sequence[Collector], store: Store, slack: SlackApi) -> None:
        self.config, self.connected = config, False
        self.dispatcher = Dispatcher(config, collectors, store)
        self.dispatcher.own_faults = self.faults
        self._store, self._slack = store, slack
        slack.uses_tables = config.slack.tables
        directory = SlackDirectory(slack)
        people = People(config, [collector.cluster for collector in collectors], directory, store.preferences)
        self._monitor = Monitor(self.dispatcher, store, people)
        self._sender = Sender(store, SlackMessenger(slack, config.slack.command), clock.now)
        self.metrics = Metrics(self.dispatcher, self._sender.outcomes, lambda: self.connected, self.faults)
        conversation = Conversation(Answerer(self.dispatcher, people, slack, self.metrics.answered), slack)
        self.listeners = Listeners(
            conversation, slack, Membership(slack, directory, config.slack.workspaces), people, self.dispatcher
        )
        self._news = asyncio.Event()
        self._deadlines: dict[str, float] = {}
        self._tasks: list[asyncio.Task[None]] = []

    def start(self) -> None:
        every = self.config.notices.check_every
        for collector in self.dispatcher.collectors:
            cluster = collector.cluster
            collector.source.follow()
            self._loop(f"checking {cluster.name}", partial(self._check, collector), every, cluster.timeout)
            if isinstance(cluster, Kubernetes) and cluster.probe.enabled:
                self._tasks.append(asyncio.create_task(self._probe(collector)))
        self._loop("checking watches", self._check_watches, every)
        self._loop("delivering", self._deliver, 0)
        self._loop("checking the token", self._check_token, 0)

    def faults(self) -> list[OwnFault]:
        """What keeps notices from going out. A restart would mend none of it."""
        faults = []
        if self._store.failure:
            faults.append(OwnFault("state", self._store.failure))
        if cause := self._slack.token_error or self._sender.failure:
            faults.append(OwnFault("posting", cause))
        return faults

    def stuck_loops(self) -> list[str]:
        """An unreadable cluster or an unreachable Slack still lets every loop finish its rounds."""
        return [name for name, deadline in self._deadlines.items() if time.monotonic() > deadline]

    async def stop(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await self.listeners.finish()
        await self.dispatcher.close()

    def _loop(self, name: str, round_: Callable[[], Awaitable[None]], every: float, allowance: float = 0) -> None:
        async def run() -> None:
            while True:
                self._deadlines.setdefault(name, time.monotonic() + every + allowance + 2 * _LONGEST_ROUND)
                try:
                    await round_()
                    del self._deadlines[name]
                except StateError as error:
                    del self._deadlines[name]
                    log.warning("A round of %s could not write the state file: %s", name, error)
                    await asyncio.sleep(_STATE_RETRY)
                except Exception:
                    log.exception("A round of %s failed", name)
                    await asyncio.sleep(5)
                await asyncio.sleep(every)

        self._tasks.append(asyncio.create_task(run()))

    async def _check(self, collector: Collector) -> None:
        await self._monitor.check_cluster(collector)
        self._news.set()

    async def _check_watches(self) -> None:
        await self._monitor.check_watches()
        await self._monitor.prune()
        self._news.set()

    async def _deliver(self) -> None:
        self._news.clear()
        unfinished = True
        # Cutting a round short is safe: it is no worse than the crash that delivery is built to survive.
        with suppress(TimeoutError):
            async with asyncio.timeout(_LONGEST_ROUND):
                unfinished = await self._sender.deliver(await self._monitor.posts())
        with suppress(TimeoutError):
            async with asyncio.timeout(_DELIVERY_RETRY if unfinished else MINUTE):
                await self._news.wait()

    async def _check_token(self) -> None:
        await asyncio.sleep(MINUTE)
        await self._slack.check_token()

    async def _probe(self, collector: Collector) -> None:
        while True:
            try:
                await collector.source.enrich(f"{self.config.state}.probed.json")
                await asyncio.sleep(HOUR)
            except UpstreamError:
                await asyncio.sleep(MINUTE)  # the regular check reports why
