"""The front desk: take a command from someone, read the clusters they may see, and give a reply."""

import asyncio
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from cachetools import TTLCache

from bot.analysis.cluster import ClusterView
from bot.answers import (
    busy,
    free,
    health,
    help,
    home,
    idle,
    me,
    mute,
    node,
    nodes,
    overview,
    queue,
    quota,
    report,
    snippet,
    top,
    watch,
    why,
)
from bot.answers.document import Answer
from bot.answers.question import Asker, Question, iso
from bot.collector import Collector, Reading
from bot.commands import Command
from bot.config import Config
from bot.errors import InputError
from bot.model import Scope, Topic
from bot.store import Store
from bot.wording import clip, did_you_mean, duration

_REUSE_FOR = 5  # seconds: the durations in a reused answer may be this far behind


class Verb(NamedTuple):
    answer: Callable[[Question], Answer]
    topics: tuple[Topic, ...] = ("counts",)  # what it reads of a cluster
    telemetry: Literal["no", "welcome", "needed"] = "no"
    personal: bool = False  # never shown to a channel
    acts: bool = False  # on the bot's own state, so it works without a readable cluster and is never repeated


_EVERYTHING: tuple[Topic, ...] = ("counts", "queue", "quota")
VERBS = {
    "overview": Verb(overview.answer, ("counts", "queue")),
    "busy": Verb(busy.answer, telemetry="welcome"),
    "free": Verb(free.answer, ("counts", "quota"), "welcome"),
    "snippet": Verb(snippet.answer, ("counts", "quota")),
    "node": Verb(node.answer, telemetry="welcome"),
    "nodes": Verb(nodes.answer, telemetry="welcome"),
    "health": Verb(health.answer),
    "top": Verb(top.answer),
    "queue": Verb(queue.answer, ("counts", "queue")),
    "why": Verb(why.answer, _EVERYTHING),
    "quota": Verb(quota.answer, ("counts", "quota")),
    "idle": Verb(idle.answer, telemetry="needed"),
    "me": Verb(me.answer, _EVERYTHING, "welcome", personal=True),
    "report": Verb(report.answer, ()),
    "help": Verb(help.answer, ()),
    "home": Verb(home.answer, personal=True, acts=True),
    "watch": Verb(watch.answer, personal=True, acts=True),
    "unwatch": Verb(watch.unwatch, (), personal=True, acts=True),
    "mute": Verb(mute.mute, personal=True, acts=True),
    "unmute": Verb(mute.unmute, (), personal=True, acts=True),
    "snooze": Verb(mute.snooze, (), personal=True, acts=True),
    "dms": Verb(mute.direct_messages, (), personal=True, acts=True),
}


def scope_of(command: Command) -> Scope:
    """The least that a one-off read must fetch."""
    names = [name for word in command.words for name in word.split(",") if name.lower() != "all"]
    return Scope(frozenset(VERBS[command.verb].topics), tuple(names) if command.verb in ("node", "busy") else ())


@dataclass(frozen=True)
class Reply:
    """An answer, with where its facts came from and what was missing from them."""

    command: Command
    answer: Answer
    readings: Sequence[Reading]
    now: float

    @property
    def failed(self) -> bool:
        return bool(self.readings) and all(reading.snapshot is None for reading in self.readings)

    @property
    def warnings(self) -> list[str]:
        said = ((reading, text) for reading in self.readings for text in (self._error(reading), *self._gaps(reading)))
        return [f"{reading.name}: {text}" for reading, text in said if text]

    @property
    def provenance(self) -> str:
        return ", ".join(
            f"{r.name}{f' via {r.snapshot.via}' if r.snapshot.via else ''} · {self._age(r)} old"
            for r in self.readings
            if r.snapshot
        )

    def data(self) -> dict[str, Any]:
        sources = [
            {
                "cluster": reading.name,
                "observed_at": iso(reading.snapshot.observed_at) if reading.snapshot else None,
                "error": reading.error or (reading.snapshot.usage_unknown if reading.snapshot else None),
                "via": reading.snapshot.via if reading.snapshot else None,
                "warnings": list(self._gaps(reading)),
            }
            for reading in self.readings
        ]
        return {"version": 1, "sources": sources, **self.answer.data()}

    def _age(self, reading: Reading) -> str:
        return duration(self.now - (reading.snapshot.observed_at if reading.snapshot else 0))

    def _error(self, reading: Reading) -> str | None:
        if reading.snapshot is None:
            return f"can't be read: {reading.error}"
        if reading.error or reading.stale:
            return f"stale, as it was {self._age(reading)} ago" + (f": {reading.error}" if reading.error else "")
        return None

    def _gaps(self, reading: Reading) -> Iterator[str]:
        if not (snapshot := reading.snapshot):
            return
        verb = VERBS[self.command.verb]
        if snapshot.usage_unknown:
            yield f"usage is unknown: {snapshot.usage_unknown}"
        yield from (gap.text for gap in snapshot.gaps if gap.topic in verb.topics)
        if reading.telemetry_error and verb.telemetry != "no":
            yield f"telemetry is missing: {reading.telemetry_error}"


class Desk:
    def __init__(
        self,
        config: Config,
        collectors: Sequence[Collector],
        store: Store | None,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self.config, self.collectors, self.store, self.clock = config, collectors, store, clock
        self._views: dict[str, ClusterView] = {}
        self._answers: TTLCache[object, Answer] = TTLCache(32, _REUSE_FOR, clock)

    def visible(self, command: Command, asker: Asker) -> list[Collector]:
        """A cluster that someone may not see doesn't exist for them, not even in an error."""
        collectors = list(self.collectors)
        if asker.member or asker.channel:
            member = None if asker.public else asker.member
            collectors = [c for c in collectors if c.cluster.shows_to(member, asker.channel)]
        if not collectors and VERBS[command.verb].topics:
            raise InputError("No cluster is open to you here.")
        if command.cluster is None:
            return collectors
        names = [collector.cluster.name for collector in collectors]
        if named := [c for c in collectors if c.cluster.name.lower() == command.cluster.lower()]:
            return named
        hint = did_you_mean(command.cluster, names) or f" There is {', '.join(names) or 'none'}."
        raise InputError(f"I know no cluster called {clip(command.cluster, 80)}.{hint}")

    async def read(self, command: Command, asker: Asker, telemetry_patience: float = 0) -> list[Reading]:
        verb = VERBS[command.verb]
        collectors = self.visible(command, asker) if verb.topics else []
        patience = {"no": 0, "welcome": telemetry_patience, "needed": None}[verb.telemetry]
        return list(await asyncio.gather(*(collector.read(patience) for collector in collectors)))

    def reply(self, command: Command, asker: Asker, readings: Sequence[Reading]) -> Reply:
        verb, question = VERBS[command.verb], self.question(command, asker, readings)
        if verb.topics and not question.views and not verb.acts:
            answer = Answer(f"I can't read {'any cluster' if len(readings) > 1 else readings[0].name}.", tone="warning")
        elif verb.acts or command.verb in ("node", "help"):
            answer = verb.answer(question)
        else:
            # A burst of people asking the same thing, or paging through it, costs one answer.
            key = (
                command.but(page=1),
                verb.personal and asker.member,
                asker.users,
                asker.teams,
                *question.clusters,
                *readings,
            )
            answer = self._answers.get(key) or self._answers.setdefault(key, verb.answer(question))
        return Reply(command, answer, readings, question.now)

    async def ask(self, command: Command, asker: Asker) -> Reply:
        return self.reply(command, asker, await self.read(command, asker))

    def question(self, command: Command, asker: Asker, readings: Sequence[Reading]) -> Question:
        views = [view for reading in readings if (view := self.view(reading))]
        clusters = [collector.cluster.name for collector in self.visible(command, asker)]
        return Question(command, views, clusters, asker, self.config, self.store, self.clock())

    def view(self, reading: Reading) -> ClusterView | None:
        if reading.snapshot is None:
            return None
        view = self._views.get(reading.name)
        if view is None or view.reading is not reading:
            view = self._views[reading.name] = ClusterView(reading, reading.snapshot, self.config.idle)
        return view

    async def close(self) -> None:
        await asyncio.gather(*(collector.close() for collector in self.collectors))
