"""The terminal's way to the dispatcher: it reads the clusters no further than a question needs."""

import argparse
import asyncio
import sys
from collections.abc import Awaitable
from contextlib import AsyncExitStack, suppress
from functools import cached_property
from typing import Self, TypeVar

from bot.config import Config
from bot.errors import InputError, UpstreamError
from bot.languages import tr
from bot.model import Scope, clock
from bot.questions.asker import Asker
from bot.questions.context import Context
from bot.questions.dispatcher import Dispatcher
from bot.questions.query import Query
from bot.questions.question import Question
from bot.questions.registry import questions
from bot.sources.collector import Collector
from bot.store import Store
from handlers.cli.clusters import collectors_for
from handlers.cli.output import login_name

T = TypeVar("T")


class Asking:
    """Keeps the clusters open for one run.

    Words that are no exact command are tried twice: as typed, and then as understood with the clusters' `names`.
    The second try uses what the first has read.
    """

    def __init__(self, options: argparse.Namespace, config: Config) -> None:
        self._misconfigured: InputError | None = None  # a bad option or config, which a second try would meet too
        self.is_following = False
        self.options = options
        self.config = config
        self._resources = AsyncExitStack()
        self._opened: list[Collector] = []
        self._names: Context | None = None
        self._prepared: dict[Query, tuple[Dispatcher, Asker]] = {}

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._resources.aclose()

    @cached_property
    def _collectors(self) -> list[Collector]:
        try:
            self._opened = collectors_for(self.options, self.config)
        except InputError as error:
            self._misconfigured = error
            raise
        return self._opened

    def follow(self) -> None:
        if self.is_following:
            return
        for collector in self._opened:
            collector.source.follow()
        self.is_following = bool(self._opened)

    async def prepare(self, query: Query) -> tuple[Dispatcher, Asker]:
        if query not in self._prepared:  # --watch asks it again and again
            self._prepared[query] = await self._prepare(query)
        return self._prepared[query]

    async def _prepare(self, query: Query) -> tuple[Dispatcher, Asker]:
        question = questions()[query.verb].as_asked(query)
        is_cheap_to_read = self.options.demo or self.options.file
        needs_clusters = question.is_about_clusters or (question.shows_names and is_cheap_to_read)
        collectors = self._collectors if needs_clusters else []
        for collector in collectors:
            if question.shows_names:
                await collector.read()
            else:
                collector.read_at_least(question.scope(query))
        return self._dispatcher(collectors, await self._store(question)), self._asker(question, collectors)

    async def names(self) -> Context:
        """Those of nodes, jobs and teams. Empty if no cluster can be found: most words make sense without them."""
        if self._misconfigured:
            raise self._misconfigured
        self._names = self._names or await self._read_names()
        return self._names

    async def _read_names(self) -> Context:
        with suppress(UpstreamError):
            for collector in self._collectors:
                if collector.snapshots.last is None:
                    collector.read_at_least(Scope())
        asker = self._asker(questions()["me"], self._opened)  # "my quota" needs their name
        return await self.with_progress(self._dispatcher(self._opened, None).names_known_to(asker))

    def _dispatcher(self, collectors: list[Collector], store: Store | None) -> Dispatcher:
        dispatcher = Dispatcher(self.config, collectors, store)
        self._resources.push_async_callback(dispatcher.close)
        return dispatcher

    async def with_progress(self, work: Awaitable[T]) -> T:
        task = asyncio.ensure_future(work)
        in_place = sys.stderr.isatty()
        while not (await asyncio.wait([task], timeout=1 if in_place else 5))[0]:
            unread = [it for it in self._opened if it.snapshots.last is None]
            status = ", ".join(f"{it.cluster.name} {it.source.progress}".strip() for it in unread)
            reading = tr("Reading {clusters}…", clusters=status) if status else tr("Reading telemetry…")
            print(f"\r\x1b[K{reading}" if in_place else f"{reading}\n", end="", file=sys.stderr, flush=True)
        if in_place:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
        return task.result()

    async def _store(self, question: Question) -> Store | None:
        options = self.options
        forecasts_a_live_cluster = "forecasts" in question.reads and not (options.demo or options.file)
        if "history" not in question.reads and not forecasts_a_live_cluster:
            return None
        if options.demo:
            from handlers.preview.past import with_a_past

            return await with_a_past(Store.in_memory(), self.config, clock.now())
        try:
            return Store.read_only(self.config.state)
        except InputError:
            if question.needs == "history":
                raise
            return None

    def _asker(self, question: Question, collectors: list[Collector]) -> Asker:
        """They read the clusters with their own credentials, so they may see them all."""
        clusters = frozenset(collector.cluster.name for collector in collectors)
        if self.options.demo:
            from bot.sources.demo.story import VISITOR

            return Asker(clusters, users=(VISITOR,) if question.personal else (), sees_last_words="any")
        users = (name,) if (name := login_name()) else ()
        if self.options.namespace:
            return Asker(clusters, users=users, teams=(self.options.namespace,), sees_last_words="any")
        teams = [team for collector in collectors if (team := collector.source.default_team())]
        if not question.personal:
            # Everyone's context falls back to "default", so that says too little to apply a quota unasked.
            teams = [team for team in teams if team != "default"]
        return Asker(clusters, users=users, teams=tuple(dict.fromkeys(teams)), sees_last_words="any")
