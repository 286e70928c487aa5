"""Take a query from someone, read the clusters that they may see, and hand it to its question."""

import asyncio
import time
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

from cachetools import TTLCache

from bot.config import Config
from bot.errors import InputError, did_you_mean
from bot.model.records import Records
from bot.model.text import clip
from bot.questions.asker import Asker
from bot.questions.changes import make_changes
from bot.questions.cluster import ClusterView
from bot.questions.context import Context
from bot.questions.query import Query
from bot.questions.question import Question, Result
from bot.questions.registry import questions
from bot.questions.reply import CachedResult, Reply
from bot.sources.collector import Collector, Reading
from bot.store import Store
from bot.wording.document import Document

_REUSE_FOR = 5  # seconds: the durations in a reused answer may be this far behind


@dataclass(frozen=True)
class Unreadable(Result):
    def document(self, context: Context) -> Document:
        names = context.asked_clusters
        return Document(f"I can't read {'any cluster' if len(names) > 1 else names[0]}.", tone="warning")


class Dispatcher:
    def __init__(
        self,
        config: Config,
        collectors: Sequence[Collector],
        store: Store | None,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self.config = config
        self.collectors = collectors
        self.clock = clock
        self._store = store
        self._records = store.records() if store else Records()
        self._views: dict[str, ClusterView] = {}
        self._answers: TTLCache[Hashable, CachedResult] = TTLCache(32, _REUSE_FOR, clock)

    async def ask(self, query: Query, asker: Asker) -> Reply:
        return self.reply(query, asker, await self.read(query, asker))

    def visible(self, query: Query, asker: Asker) -> list[Collector]:
        """A cluster that someone may not see doesn't exist for them, not even in an error."""
        collectors = [collector for collector in self.collectors if collector.cluster.name in asker.clusters]
        if not collectors and questions()[query.verb].topics:
            raise InputError("No cluster is open to you here.")
        if query.cluster is None:
            return collectors
        if named := [it for it in collectors if it.cluster.name.lower() == query.cluster.lower()]:
            return named
        names = [collector.cluster.name for collector in collectors]
        hint = did_you_mean(query.cluster, names) or f" There is {', '.join(names) or 'none'}."
        raise InputError(f"I know no cluster called {clip(query.cluster, 80)}.{hint}")

    async def read(self, query: Query, asker: Asker, telemetry_patience: float = 0) -> list[Reading]:
        question = questions()[query.verb]
        collectors = self.visible(query, asker) if question.topics else []
        patience = {"no": 0, "optional": telemetry_patience, "needed": None}[question.telemetry]
        return list(await asyncio.gather(*(collector.read(patience) for collector in collectors)))

    def reply(self, query: Query, asker: Asker, readings: Sequence[Reading]) -> Reply:
        question = questions()[query.verb]
        context = self.context(query, asker, readings)
        if question.slack_only:
            answer = self._answer_member(question, query, context)
        elif question.topics and not context.clusters:
            answer = CachedResult(Unreadable(), context)
        else:
            answer = self._answer_anyone(question, query, context, readings)
        return Reply(query, question, answer, readings, context.now)

    def context(self, query: Query, asker: Asker, readings: Sequence[Reading]) -> Context:
        asked = [collector.cluster.name for collector in self.visible(query, asker)]
        views = [self.view(reading) for reading in readings if reading.name in asked]
        clusters = [view for view in views if view]
        return Context(clusters, asked, query.cluster, asker, self.config, self._records, self.clock())

    def view(self, reading: Reading) -> ClusterView | None:
        if reading.snapshot is None:
            return None
        view = self._views.get(reading.name)
        if view is None or view.reading is not reading:
            view = self._views[reading.name] = ClusterView(reading, reading.snapshot, self.config.idle)
        return view

    async def close(self) -> None:
        await asyncio.gather(*(collector.close() for collector in self.collectors))

    def _answer_member(self, question: Question, query: Query, context: Context) -> CachedResult:
        if self._store is None or context.asker.member is None:
            hint = " Here, `gpus --watch free 4` keeps an answer live." if query.job else ""
            raise InputError(f"{question.verb} works in Slack, where the bot keeps running.{hint}")
        result = question.answer(query, context)
        if question.may_change:
            make_changes(result.changes(), context.asker, self.config, self._store, context.now)
        return CachedResult(result, context)

    def _answer_anyone(
        self, question: Question, query: Query, context: Context, readings: Sequence[Reading]
    ) -> CachedResult:
        """A burst of people asking the same thing, or paging through it, costs one answer."""
        asker = context.asker
        member = asker.member if question.personal else None
        in_slack = asker.member is not None
        key = (query.but(page=1), member, in_slack, asker.users, asker.teams, *context.asked_clusters, *readings)
        answer = self._answers.get(key)
        if answer is None:
            answer = self._answers[key] = CachedResult(question.answer(query, context), context)
        return answer
