"""Take a query from someone, read the clusters that they may see, and hand it to its question."""

import asyncio
import threading
import time
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeVar

from cachetools import TTLCache

from bot import languages
from bot.config import Config
from bot.errors import InputError, did_you_mean
from bot.forecast import with_bookings
from bot.languages import tr
from bot.model import Snapshot
from bot.model.clock import now as steady_now
from bot.model.job_runs import Accounts
from bot.model.records import Records
from bot.model.statuses import OwnFault
from bot.model.text import clip
from bot.questions.asker import Asker
from bot.questions.changes import make_changes
from bot.questions.cluster import ClusterView
from bot.questions.context import Context
from bot.questions.forecaster import Forecaster
from bot.questions.lanes import Lanes, step_aside
from bot.questions.node_history import NodeHistory
from bot.questions.query import Query
from bot.questions.question import Prose, Question
from bot.questions.registry import questions
from bot.questions.reply import CachedResult, Reply
from bot.sources.collector import PATIENCE, Collector, Reading
from bot.store import HANGS_AFTER, Store
from bot.wording.document import Document, command_button

_REUSE_FOR = 5  # seconds: the durations in a reused answer may be this far behind
_ACCOUNTS_PATIENCE = 20
_CATCH_UP_PATIENCE = 1.2 * HANGS_AFTER  # by then a hung database counts as away, and a change is refused at once
_MOST_RUNS_MEASURED = 3  # for one question
_SMALL_CLUSTER = 1000  # nodes and waiting jobs together: its plan takes a moment
_LARGE_JOB = 100  # members: on a large cluster, judging so many can cost as much as a plan
_LARGE_JOB_PATIENCE = 5
_ANY_NAMES = Query("help")  # which needs no cluster, and takes in all that there are

T = TypeVar("T")


class Unreadable(Prose):
    """It stands in for an answer whose clusters or history can't be read."""

    has_failed = True


class Dispatcher:
    def __init__(
        self,
        config: Config,
        collectors: Sequence[Collector],
        store: Store | None,
        clock: Callable[[], float] = steady_now,
        serves_many: bool = False,
    ) -> None:
        self.config = config
        self.collectors = collectors
        self.clock = clock
        self._store = store
        self._serves_many = serves_many  # a terminal's one question is in nobody's way
        self._records = store.records() if store else Records()
        self.forecasters = {
            it.cluster.name: Forecaster(it.cluster.name, it.source, self._records, clock) for it in collectors
        }
        self._histories = {it.cluster.name: NodeHistory(it.cluster.name, self._records) for it in collectors}
        self._views: dict[str, ClusterView] = {}
        self._answers: TTLCache[Hashable, CachedResult] = TTLCache(32, _REUSE_FOR, clock)
        self._answers_lock = threading.Lock()
        self._viewing = {it.cluster.name: threading.Lock() for it in collectors}
        self.lanes = Lanes(lambda: self.clock())
        self._changing = asyncio.Lock()
        self.own_faults: Callable[[], Sequence[OwnFault]] = tuple

    async def ask(self, query: Query, asker: Asker) -> Reply:
        return await self.answer(query, asker, await self.read(query, asker))

    async def answer(self, query: Query, asker: Asker, readings: Sequence[Reading]) -> Reply:
        """Replies, and makes any changes to the bot's own state that the result asks for."""
        work = partial(self.reply, query, asker, readings)
        if not (questions()[query.verb].may_change and self._store):
            await self._plan_before_a_large_job(query, readings)
            return await self._informed_reply(query, work)
        async with self._changing:  # each change is worked out from the state that the last one left
            await self._store.catch_up_within(_CATCH_UP_PATIENCE)
            reply = await self.lanes.quick.run(work)  # in the slow line, it would hold up every other change
            if query.is_a_guess and reply.result.changes():  # a guess changes nothing without a click
                offer = Document(tr("Shall I do that? Nothing has changed yet."), actions=[command_button(str(query))])
                return replace(reply, cached=CachedResult(Prose(offer), reply.cached.context))
            await make_changes(reply.result.changes(), asker, self.config, self._store, reply.now)
        return reply

    async def _plan_before_a_large_job(self, query: Query, readings: Sequence[Reading]) -> None:
        """A terminal has no plan yet. Make it first, so that the job is judged only once."""
        is_large = query.job is not None and query.job.members >= _LARGE_JOB
        if self._serves_many or not is_large:
            return
        for reading in readings:
            cluster = await asyncio.to_thread(self.view, reading)
            if cluster and cluster.snapshot.waiting and not _is_small(cluster):  # so this one will likely wait too
                await self.forecasters[cluster.name].refresh(cluster, _LARGE_JOB_PATIENCE)

    async def _informed_reply(self, query: Query, work: Callable[[], Reply]) -> Reply:
        """What a job used comes first, since a smaller request for it may then want a forecast."""

        def with_its_wants() -> tuple[Reply, Sequence[ClusterView]]:
            reply = work()
            return reply, reply.result.wants_forecasts()  # which may judge requests

        reply, to_forecast = await self.off_the_loop(query, with_its_wants)
        patient_until = time.monotonic() + PATIENCE
        if await self._measure_runs(reply):
            self._forget(reply.cached)
            reply, to_forecast = await self.off_the_loop(query, with_its_wants)
        if await self._renew_outlooks(reply, to_forecast, max(0, patient_until - time.monotonic())):
            reply = await self.off_the_loop(query, work)
        if await self._learn_habits(reply, max(0, patient_until - time.monotonic())):
            reply = await self.off_the_loop(query, work)
        return reply

    async def _learn_habits(self, reply: Reply, patience: float) -> bool:
        """Returns whether any are now newer than those that the reply used. It waits only for the first."""
        forecasters = {it.name: self.forecasters[it.name] for it in reply.result.wants_habits()}
        await asyncio.gather(*(it.learn(0 if it.habits else patience) for it in forecasters.values()))
        used = reply.cached.context.habits
        return any(it.habits is not used.get(name) for name, it in forecasters.items())

    async def _measure_runs(self, reply: Reply) -> bool:
        """Measures the runs that a reply wants. Returns whether more is now known than it used."""
        wanted = reply.result.wants_efficiency()[:_MOST_RUNS_MEASURED]
        if not wanted:
            return False
        context = reply.cached.context
        patience = PATIENCE if context.asker.member else None  # only Slack won't wait
        of_cluster = {collector.cluster.name: collector.efficiencies for collector in self.collectors}
        await asyncio.gather(*(of_cluster[cluster.name].refresh(run, patience) for cluster, run in wanted))
        return any(
            of_cluster[cluster.name].known.of(run, context.now) != context.efficiency_of(cluster, run)
            for cluster, run in wanted
        )

    def _forget(self, answer: CachedResult) -> None:
        with self._answers_lock:
            for key in list(self._answers):
                if self._answers.get(key) is answer:
                    self._answers.pop(key, None)

    async def _renew_outlooks(self, reply: Reply, clusters: Sequence[ClusterView], patience_left: float) -> bool:
        """Returns whether any is now newer than the one that the reply used."""
        if not clusters:
            return False

        async def renew(cluster: ClusterView) -> None:
            patience = self._patience_for_a_plan(reply.question, cluster, patience_left)
            await self.forecasters[cluster.name].refresh(cluster, patience)

        if reply.question.needs == "forecasts" and not all(self.forecasters[it.name].outlook for it in clusters):
            step_aside()
        await asyncio.gather(*map(renew, clusters))
        used = reply.cached.context.outlooks
        return any(self.forecasters[cluster.name].outlook is not used.get(cluster.name) for cluster in clusters)

    def _patience_for_a_plan(self, question: Question, cluster: ClusterView, patience_left: float) -> float | None:
        if question.needs == "forecasts":
            return None
        return patience_left if _is_small(cluster) or not self._serves_many else 0

    async def off_the_loop(self, query: Query, work: Callable[[], T]) -> T:
        """Does the work in a thread, where it holds up nobody's quick question. It may raise `Busy`."""
        question = questions()[query.verb].as_asked(query)
        if question.needs == "history" or "accounts" in question.reads:
            return await self.lanes.history.run(work)
        return await (self.lanes.run(work) if self._serves_many else self.lanes.quick.run(work))

    def channel_behind(self, query: Query, member: str) -> str | None:
        """For "Watch again": where they set that watch, which may be what lets them see its cluster."""
        earlier = self._records.watches.get(query.option("again") or "")
        return earlier.channel if earlier and earlier.member == member else None

    def visible(self, query: Query, asker: Asker) -> list[Collector]:
        """A cluster that someone may not see doesn't exist for them, not even in an error."""
        collectors = [collector for collector in self.collectors if collector.cluster.name in asker.clusters]
        if not collectors and questions()[query.verb].topics:
            raise InputError(tr("No cluster is open to you here."))
        if query.cluster is None:
            return collectors
        if named := [it for it in collectors if it.cluster.name.lower() == query.cluster.lower()]:
            return named
        raise _unknown_cluster(query.cluster, [collector.cluster.name for collector in collectors])

    async def read(self, query: Query, asker: Asker, telemetry_patience: float = 0) -> list[Reading]:
        question = questions()[query.verb].as_asked(query)
        if question.shows_names:
            return self.readings_at_hand(query, asker)
        collectors = self.visible(query, asker) if question.topics else []
        patience: float | None = telemetry_patience if question.reads_telemetry(query) else 0
        if question.needs == "telemetry":
            patience = None
        if "accounts" in question.reads:
            await asyncio.gather(*(collector.accounts.get(_ACCOUNTS_PATIENCE) for collector in collectors))
        return list(await asyncio.gather(*(collector.read(patience) for collector in collectors)))

    def readings_at_hand(self, query: Query, asker: Asker) -> list[Reading]:
        """What `read` gives, but without fetching or waiting."""
        question = questions()[query.verb]
        if question.shows_names:
            return [reading for it in self.visible(query, asker) if (reading := it.latest()).snapshot]
        return [collector.latest() for collector in self.visible(query, asker)] if question.topics else []

    async def names_known_to(self, asker: Asker) -> Context:
        """A context with every name that they may see, for making sense of what they typed."""
        await asyncio.gather(*(collector.read(0) for collector in self.visible(_ANY_NAMES, asker)))
        return await self.names_at_hand(asker)

    async def names_at_hand(self, asker: Asker) -> Context:
        readings = self.readings_at_hand(_ANY_NAMES, asker)
        return await asyncio.to_thread(self.context, _ANY_NAMES, asker, readings)

    def reply(self, query: Query, asker: Asker, readings: Sequence[Reading]) -> Reply:
        """Answers from these readings, and changes nothing."""
        question = questions()[query.verb]
        context = self.context(query, asker if question.knows_who_asks else asker.without_names(), readings)
        if question.slack_only and (self._store is None or asker.member is None):
            raise _only_in_slack(query)
        missed_before = self._missed_reads
        try:
            if question.slack_only:
                answer = CachedResult(question.answer(query, context), context)
            elif question.topics and not context.clusters:
                answer = _unreadable(_cannot_read(context.asked_clusters), context)
            else:
                answer = self._shared_answer(question, query, context, readings)
        except InputError as error:
            if self._missed_reads == missed_before:
                raise
            raise InputError(f"{error} " + tr("I can't read my history just now."), error.commands) from None
        if question.needs == "history" and self._missed_reads > missed_before:
            answer = _unreadable(tr("I can't read my history just now."), context)
        shown = tuple(readings) if question.topics else ()
        return Reply(query, question, answer, shown, context.now, languages.current().code, self._faults_for(asker))

    def context(self, query: Query, asker: Asker, readings: Sequence[Reading]) -> Context:
        collectors = self.visible(query, asker)
        asked = [collector.cluster.name for collector in collectors]
        views = [self.view(reading) for reading in readings if reading.name in asked]
        clusters = [view for view in views if view]
        outlooks = {name: outlook for name in asked if (outlook := self.forecasters[name].outlook)}
        accounts = {name: its_own for name, its_own in self._accounts().items() if name in asked}
        efficiencies = {it.cluster.name: it.efficiencies.known for it in collectors}
        habits = {name: known for name in asked if (known := self.forecasters[name].habits)}
        now, records = self.clock(), self._records
        return Context(
            clusters, asked, query.cluster, asker, self.config, records, now, outlooks, accounts, efficiencies, habits
        )

    def prepare(self, cluster: str, snapshot: Snapshot) -> None:
        """The costly parts of its `view`. Or else the first to ask about each snapshot would wait for them."""
        with_bookings(snapshot)
        self._histories[cluster].prepare(snapshot, self.clock())

    def view(self, reading: Reading) -> ClusterView | None:
        """Not for the event loop: the first view of a Slurm snapshot books its whole queue."""
        if reading.snapshot is None:
            return None
        with self._viewing[reading.name]:  # or everyone who asks meanwhile would do the same work
            view = self._views.get(reading.name)
            history, accounts = self._histories[reading.name], self._accounts().get(reading.name)
            if view is None or view.reading is not reading or history.accounts is not accounts:
                record = history.track_record(reading.snapshot, accounts, self.clock())
                view = ClusterView(reading, reading.snapshot, self.config.idle, view, record)
                self._views[reading.name] = view
                with self._answers_lock:
                    self._answers.expire()  # or the last answers would keep their snapshots until the next question
        return view

    def _accounts(self) -> dict[str, Accounts]:
        """By cluster, for those whose accounting has been read."""
        latest = {it.cluster.name: it.accounts.last for it in self.collectors}
        return {name: outcome.value for name, outcome in latest.items() if outcome and outcome.value}

    async def close(self) -> None:
        self.lanes.close()
        await asyncio.gather(*(forecaster.close() for forecaster in self.forecasters.values()))
        await asyncio.gather(*(collector.close() for collector in self.collectors))

    @property
    def _missed_reads(self) -> int:
        return self._store.missed_reads if self._store else 0

    def _faults_for(self, asker: Asker) -> tuple[OwnFault, ...]:
        faults = tuple(self.own_faults())
        return (*faults, OwnFault("who")) if asker.lookup_failed else faults

    def _shared_answer(
        self, question: Question, query: Query, context: Context, readings: Sequence[Reading]
    ) -> CachedResult:
        """A burst of people asking the same thing, or paging through it, costs one answer."""
        asker = context.asker
        in_slack = asker.member is not None
        key = (
            query.but(page=1),
            languages.current().code,
            (asker.member, context.preferences) if question.personal else None,
            in_slack,
            asker.users,
            asker.teams,
            asker.zone,
            asker.sees_last_words,
            asker.lookup_failed,
            *context.asked_clusters,
            *readings,
            *(context.outlooks.values() if "forecasts" in question.reads else ()),
            *(map(id, context.habits.values()) if "forecasts" in question.reads else ()),  # kept alive by the answer
        )
        with self._answers_lock:
            answer = self._answers.get(key)
        if answer is None:
            missed_before = self._missed_reads
            answer = CachedResult(question.answer(query, context), context)
            if self._missed_reads == missed_before:
                with self._answers_lock:
                    self._answers[key] = answer
        return answer


def _is_small(cluster: ClusterView) -> bool:
    return len(cluster.snapshot.nodes) + len(cluster.snapshot.waiting) <= _SMALL_CLUSTER


def _unreadable(complaint: str, context: Context) -> CachedResult:
    return CachedResult(Unreadable(Document(complaint, tone="warning")), context)


def _cannot_read(clusters: Sequence[str]) -> str:
    return tr("I can't read any cluster.") if len(clusters) > 1 else tr("I can't read {cluster}.", cluster=clusters[0])


def _unknown_cluster(typed: str, names: Sequence[str]) -> InputError:
    unknown = tr("I know no cluster called {name}.", name=clip(typed, 80))
    if hint := did_you_mean(typed, names):
        return InputError(unknown + hint)
    # Translators: of the clusters that someone could name.
    choice = tr("There is {clusters}.", clusters=", ".join(names)) if names else tr("There is none.")
    return InputError(f"{unknown} {choice}")


def _only_in_slack(query: Query) -> InputError:
    message = tr("{command} works in Slack, where the bot keeps running.", command=query.verb)
    if query.job:
        message += " " + tr("Here, `{command}` keeps an answer live.", command="gpus --watch free 4")
    return InputError(message)
