"""Three ways to run the bot against the Slack stand-in: on a virtual clock, in process, and as installed."""

import asyncio
import signal
from contextlib import asynccontextmanager, closing
from pathlib import Path

import aiohttp
import msgspec

from bot.errors import UpstreamError
from bot.model.mutes import in_force
from bot.notices.delivery import Sender
from bot.notices.monitor import Monitor
from bot.questions.dispatcher import Dispatcher
from bot.questions.parsing.grammar import parse
from bot.questions.people import People
from bot.sources import config_file
from bot.sources.base import Source, Telemetry
from bot.sources.collector import Collector
from bot.sources.demo import simulation
from bot.sources.slurm import normalise
from bot.sources.slurm.records import Replies
from bot.store import Store
from handlers.preview.past import with_a_past
from handlers.printing import terminal
from handlers.server.service import Service
from handlers.slack import connection
from handlers.slack.api import Secrets, SlackApi
from handlers.slack.directory import SlackDirectory
from handlers.slack.messenger import SlackMessenger
from tests.support import objects
from tests.support.machine import GPUS, eventually, free_port, isolated_environment

MONDAY = 1_798_416_000  # 2026-12-28, midnight UTC


class Upstream(Source):
    """Stands where the network would: it holds raw payloads, which go through the real parsers."""

    def __init__(self, items=()):
        self.items, self.slurm, self.error, self.gate, self.devices = {}, None, None, None, None
        self.settings = self.clock = None
        self.put(*items)

    def put(self, *items):
        self.items |= {item["metadata"]["name"]: item for item in items}

    def remove(self, name):
        del self.items[name]

    async def fetch(self, scope):
        if self.gate:
            await self.gate.wait()
        if self.error:
            raise UpstreamError(self.error)
        if self.slurm:
            replies = Replies()
            replies.add_json(msgspec.json.encode(self.slurm))
            return normalise.snapshot_of(replies, self.settings, self.clock())
        return objects.snapshot(self.items.values(), self.clock(), self.settings)


class Measured(Telemetry):
    def __init__(self, upstream):
        self.upstream = upstream

    async def fetch(self):
        if isinstance(self.upstream.devices, Exception):
            raise self.upstream.devices
        return list(self.upstream.devices)


def load_config(folder, text, state=None):
    path = Path(folder) / "gpus.toml"
    clusters = "" if "[[clusters]]" in text else '\n[[clusters]]\nname = "prod"\nkind = "kubernetes"\n'
    path.write_text(f'state = "{state or path.with_name("state.db")}"\n{text}{clusters}')
    return config_file.load_config(str(path))


def _collectors(config, upstreams, clock):
    collectors = []
    for cluster, upstream in zip(config.clusters, upstreams, strict=True):
        upstream.settings, upstream.clock = cluster, clock
        telemetry = None if upstream.devices is None else Measured(upstream)
        collectors.append(Collector(cluster, upstream, telemetry, config, clock))
    return collectors


class Timeline:
    """The real monitor, store and delivery, with time under the test's control."""

    def __init__(self, slack, config, *upstreams, now=MONDAY, open_store=None):
        self.open_store = open_store or (lambda: Store.open(config.state))
        self.slack, self.config, self.upstreams, self.now, self.store = slack, config, upstreams, now, None
        self.api = SlackApi(Secrets.take_from(dict(slack.environment)))
        slack.clock = self.clock
        self.restart()

    def clock(self):
        return self.now

    def collectors(self):
        return _collectors(self.config, self.upstreams, self.clock)

    def restart(self):
        """As after SIGKILL: only the state file remains."""
        if self.store:
            self.store.close()
        self.store, collectors = self.open_store(), self.collectors()
        self.people = People(
            self.config,
            [collector.cluster for collector in collectors],
            SlackDirectory(self.api),
            self.store.preferences,
        )
        self.dispatcher = Dispatcher(self.config, collectors, self.store, self.clock)
        self.monitor = Monitor(self.dispatcher, self.store, self.people)
        self.sender = Sender(self.store, SlackMessenger(self.api, "/gpus"), self.clock)

    async def check(self):
        for collector in self.dispatcher.collectors:
            await self.monitor.check_cluster(collector)
        await self.monitor.check_watches()
        await self.monitor.prune()

    async def run(self, seconds, every=None):
        end = self.now + seconds
        while self.now < end:
            next_check = self.now + (every or self.config.notices.check_every)
            await self.check()
            for _ in range(14):
                if not await self.sender.deliver(await self.monitor.posts()) or self.now + 1 >= next_check:
                    break
                self.now += 1
            self.now = next_check

    async def reply(self, text, member="U1", channel="C1"):
        return await self.dispatcher.ask(parse(text), await self.people.asker(member, channel))

    async def ask(self, text, member="U1", channel="C1"):
        return terminal.text(await self.reply(text, member, channel), 200)

    def is_muted(self, name):
        return bool(in_force(self.store.mutes.values(), self.now).on_name(name, self.config.clusters[0].name))

    async def close(self):
        await self.api.close()
        self.store.close()


class Demo(Timeline):
    """The same, over the simulated clusters, whose story begins on MONDAY."""

    def __init__(self, slack, config, now=MONDAY):
        self.now = MONDAY
        self.clusters = simulation.clusters(config.idle, self.clock)
        super().__init__(slack, config, now=now)

    def collectors(self):
        return [Collector(*parts, self.config, self.clock) for parts in self.clusters]


_pasts = {}  # the content of a state file, by all that it depends on


async def demo_with_a_past(slack, config, now=MONDAY):
    """Its two weeks are worked out once, and then copied."""
    key, state = (now, repr(config.idle)), Path(config.state)
    if key not in _pasts:
        with closing(Store.open(config.state)) as store:
            await with_a_past(store, config, now)
        _pasts[key] = state.read_bytes()
    state.write_bytes(_pasts[key])
    return Demo(slack, config, now)


@asynccontextmanager
async def in_process(slack, config, *upstreams):
    api, store = SlackApi(Secrets.take_from(dict(slack.environment))), Store.open(config.state)
    service = Service(config, _collectors(config, upstreams, slack.clock), store, api)
    await connection.sign_in(api)
    service.start()
    socket = asyncio.create_task(connection.hold_socket(service.listeners.app, api, lambda _: None))
    try:
        await eventually(lambda: slack.connected)
        yield service
    finally:
        socket.cancel()
        await asyncio.wait([socket])
        await service.stop()
        await api.close()
        store.close()


class Installed:
    """`gpus serve` as a process of its own."""

    def __init__(self, folder, config, environment, *options, state=None, under=(), program=GPUS):
        self.port, self.log, self._options = free_port(), Path(folder) / "serve.log", options
        self.config, self._command = Path(folder) / "serve.toml", [*under, program]
        state = state or f"{folder}/state.db"
        self.config.write_text(f'state = "{state}"\nlisten = "127.0.0.1:{self.port}"\n{config}')
        self.environment = isolated_environment() | environment

    async def start(self):
        with open(self.log, "ab") as log:
            argv = [*self._command, "serve", "--config", self.config, *self._options]
            self.process = await asyncio.create_subprocess_exec(*argv, env=self.environment, stderr=log)
        return self

    async def __aenter__(self):
        await self.start()
        try:
            await eventually(self.is_ready, 60)
        except BaseException:
            await self.stop(signal.SIGKILL)
            raise
        return self

    async def __aexit__(self, *_):
        await self.stop(signal.SIGKILL)
        log = self.log.read_text()
        # The SDK logs each refused handshake with a traceback.
        assert log.count("Traceback") == log.count("Failed to connect"), log

    async def stop(self, how=signal.SIGTERM):
        if self.process.returncode is None:
            self.process.send_signal(how)
        return await self.process.wait()

    async def request(self, path, method="GET", **options):
        async with aiohttp.request(method, f"http://127.0.0.1:{self.port}{path}", **options) as response:
            return response.status, await response.text()

    async def is_ready(self):
        assert self.process.returncode is None, self.log.read_text()
        try:
            return (await self.request("/readyz"))[0] == 200
        except aiohttp.ClientError:
            return False
