"""The messages that tell an owner or a follower how a job ended.

An account draws on the present cluster, as in "would start now". So it is worded once, and again only with news.
"""

import asyncio
import hashlib
import logging
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import msgspec

from bot.languages import speaking
from bot.model.alerts import Alert
from bot.model.arrays import array_of
from bot.model.job_runs import JobRun
from bot.model.records import Watch
from bot.model.units import MINUTE
from bot.notices import job_alerts, watches
from bot.notices.endings.groups import SAME_EVENT
from bot.notices.messages.endings import to_follower, to_owner
from bot.notices.posts import Post
from bot.questions.asker import Asker
from bot.questions.context import Context
from bot.questions.dispatcher import Dispatcher
from bot.questions.endings.diagnosing import account_of
from bot.questions.query import Query
from bot.questions.question import Result
from bot.store import Store
from bot.wording.document import Document

log = logging.getLogger(__name__)

_MOST_WORDED = 20  # in one round
_PATIENCE = 1  # seconds: for what a job used, and again for a forecast
_LONGEST_PAUSE = 30 * MINUTE  # between two edits


class _Due(NamedTuple):
    key: str
    member: str
    cluster: str
    run: JobRun | None
    version: str
    lay_out: Callable[[Document | None], Document]  # given the run's account


class _Worded(NamedTuple):
    post: Post
    first: float
    stands_until: float


class EndingPosts:
    def __init__(self, dispatcher: Dispatcher, store: Store) -> None:
        self._dispatcher = dispatcher
        self._store = store
        self._collectors = {collector.cluster.name: collector for collector in dispatcher.collectors}
        self._worded: dict[str, _Worded] = {}  # by post key

    async def posts(self, alerts: Sequence[Alert], ended: Sequence[Watch], languages: Mapping[str, str]) -> list[Post]:
        due = await asyncio.to_thread(self._due, alerts, ended)
        self._worded = {it.key: self._worded[it.key] for it in due if it.key in self._worded}
        outdated = sorted(filter(self._is_outdated, due), key=lambda it: it.key in self._store.deliveries)
        await asyncio.gather(*(self._word(it, languages[it.member]) for it in outdated[:_MOST_WORDED]))
        return [worded.post for worded in self._worded.values()]

    def _due(self, alerts: Sequence[Alert], ended: Sequence[Watch]) -> list[_Due]:
        """An owner who also follows the job hears once: by whichever message was sent first."""
        sent = self._store.deliveries
        due = {}
        for alert in alerts:
            for member in filter(partial(self._may_hear, alert), alert.to):
                key = job_alerts.post_key(alert, member)
                if key in sent or not self._has_heard_as_a_follower(alert, member):
                    due[key] = _Due(key, member, alert.cluster, alert.ended, _version(alert), partial(to_owner, alert))
        for watch in ended:
            key = watches.post_key(watch)
            hears_as_its_owner = key not in sent and any(it in sent or it in due for it in self._posts_as_owner(watch))
            if not hears_as_its_owner and self._shows(watch.cluster, watch.member, watch.channel):
                lay_out = partial(to_follower, watch)
                due[key] = _Due(key, watch.member, watch.cluster or "", watch.run, "ended", lay_out)
        return list(due.values())

    def _has_heard_as_a_follower(self, alert: Alert, member: str) -> bool:
        own = (it for it in self._store.watches.values() if it.member == member and _tell_the_same(alert, it))
        return len(alert.jobs) == 1 and any(watches.post_key(it) in self._store.deliveries for it in own)

    def _posts_as_owner(self, watch: Watch) -> list[str]:
        own = (it for it in self._store.alerts.values() if it.jobs and watch.member in it.to)
        return [job_alerts.post_key(it, watch.member) for it in own if _tell_the_same(it, watch)]

    def _may_hear(self, alert: Alert, member: str) -> bool:
        return self._store.wants_messages(member, alert.kind) and self._shows(alert.cluster, member, member)

    def _shows(self, cluster: str | None, member: str, channel: str | None) -> bool:
        collector = self._collectors.get(cluster or "")
        return collector is not None and collector.cluster.shows_to(member, channel)

    def _is_outdated(self, due: _Due) -> bool:
        if self._collectors[due.cluster].latest().snapshot is None:  # as just after a start
            return False
        if worded := self._worded.get(due.key):
            return worded.post.fingerprint != due.version and self._dispatcher.clock() >= worded.stands_until
        sent = self._store.deliveries.get(due.key)
        return sent is None or sent.is_unsettled or bool(sent.ts and sent.digest != due.version)

    async def _word(self, due: _Due, language: str) -> None:
        with speaking(language):
            account = None
            try:
                account = await self._account(due.cluster, due.run, due.member) if due.run else None
            except Exception:  # or one odd job would hold up every notice
                log.exception("Can't give the account for %s", due.key)
            post = Post(due.key, due.member, due.lay_out(account), keep_updated=True, fingerprint=due.version)
        now = self._dispatcher.clock()
        first = self._worded[due.key].first if due.key in self._worded else now
        # The pauses double, so that a long array costs few edits.
        pause = min(max(now - first, 2 * self._dispatcher.config.notices.check_every), _LONGEST_PAUSE)
        self._worded[due.key] = _Worded(post, first, now + pause)

    async def _account(self, cluster: str, run: JobRun, member: str) -> Document:
        collector = self._collectors[cluster]
        reading = collector.latest()

        def ask() -> tuple[Result, Context]:
            context = self._dispatcher.context(Query("job"), Asker(frozenset([cluster]), member), [reading])
            return account_of(context, context.clusters[0], run), context

        if run.efficiency is None:
            await collector.efficiencies.refresh(run, _PATIENCE)
        result, context = await asyncio.to_thread(ask)
        if result.wants_forecasts():
            await self._dispatcher.forecasters[cluster].refresh(context.clusters[0], _PATIENCE)
            result, context = await asyncio.to_thread(ask)
        return await asyncio.to_thread(result.document, context)


def _version(alert: Alert) -> str:
    """It changes with the news in it, and with nothing else."""
    news = [told.code for told in alert.jobs.values()], alert.ended and (alert.ended.ending, alert.ended.efficiency)
    return hashlib.sha256(msgspec.json.encode(news)).hexdigest()[:16]


def _tell_the_same(alert: Alert, watch: Watch) -> bool:
    """A message about an array from hours ago doesn't tell that its last task has ended."""
    run = watch.run
    if not run or watch.cluster != alert.cluster:
        return False
    first_job, first = next(iter(alert.jobs.items()))
    is_about_it = run.id == first_job or watch.name == array_of(alert.job_id)
    return is_about_it and abs((run.ended or 0) - first.at) <= SAME_EVENT
