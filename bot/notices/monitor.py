"""The bot's regular rounds: check the clusters and the watches, work out the posts, and prune the state."""

import asyncio
from collections.abc import Iterable, Iterator, Mapping, Sequence

from msgspec.structs import replace

from bot.errors import InputError
from bot.languages import speaking
from bot.model.alerts import Alert
from bot.model.incidents import Incident
from bot.model.mutes import in_force
from bot.model.records import Watch
from bot.model.units import HOUR
from bot.notices import job_alerts, watches
from bot.notices.cluster_monitor import ClusterMonitor
from bot.notices.digest import digest_due
from bot.notices.endings.posts import EndingPosts
from bot.notices.mute_posts import mute_posts
from bot.notices.posts import (
    DELIVERY_PERIOD,
    Contacts,
    Post,
    incident_posts,
    is_member,
    is_recent,
    owner_posts,
    subject_of,
)
from bot.notices.pruning import pruning
from bot.questions.context import Context
from bot.questions.dispatcher import Dispatcher
from bot.questions.people import People
from bot.questions.query import Query
from bot.questions.verbs.watch import query_of
from bot.sources.collector import Collector
from bot.store import Store


class Monitor:
    def __init__(self, dispatcher: Dispatcher, store: Store, people: People | None) -> None:
        """There are no `people` without Slack. Then it only records, and watches wait."""
        self._dispatcher = dispatcher
        self._store = store
        self._people = people
        self._config = dispatcher.config
        self._clock = dispatcher.clock
        self._pruned_at = 0.0
        self._watches_checked = False
        self._ending_posts = EndingPosts(dispatcher, store)
        self._clusters = {it: ClusterMonitor(it, dispatcher, store, people) for it in dispatcher.collectors}

    async def check_cluster(self, collector: Collector) -> None:
        """Each cluster has its own round, so that a slow one delays no other."""
        await self._clusters[collector].check()

    async def check_watches(self) -> None:
        if self._people is None:
            return
        for watch in [watch for watch in self._store.watches.values() if not watch.ended]:
            context = await self._context_for(watch, self._people)
            # What the last run saw may have changed while nobody looked.
            trusted = watch if self._watches_checked else replace(watch, seen_at=None)
            later = await asyncio.to_thread(watches.check, trusted, context, self._clock())
            if later != watch:
                await self._store.save(self._store.watches.put(watch.id, later, if_still=watch))
        self._watches_checked = True

    async def posts(self) -> list[Post]:
        assert self._people
        contacts: dict[str, Contacts] = {}
        for cluster in self._clusters.values():
            contacts |= cluster.contacts
        since = self._clock() - DELIVERY_PERIOD
        news_since = self._news_since() or 0
        ended_watches = [it for it in self._store.watches.values() if it.ended and it.ended > since]
        ended_watches = [it for it in ended_watches if min(it.ended or 0, it.expires) >= news_since]
        alerts = [alert for alert in self._store.alerts.values() if alert.at > since and alert.at >= news_since]
        recipients = {watch.member for watch in ended_watches}.union(*(it.to for it in alerts), *contacts.values())
        languages = {member: await self._people.language_of(member) for member in filter(is_member, recipients)}
        of_endings = await self._ending_posts.posts(
            [alert for alert in alerts if alert.jobs], [watch for watch in ended_watches if watch.run], languages
        )
        other_watches = [watch for watch in ended_watches if not watch.run]
        other_alerts = [alert for alert in alerts if not alert.jobs]
        return await asyncio.to_thread(self._posts, contacts, other_watches, other_alerts, languages) + of_endings

    async def prune(self) -> None:
        now = self._clock()
        if now - self._pruned_at >= HOUR:
            self._pruned_at = now
            clusters = {it.cluster.name: it.latest().snapshot for it in self._dispatcher.collectors}
            await self._store.save(*await asyncio.to_thread(pruning, self._store, clusters, now))

    def _news_since(self) -> float | None:
        """When the bot first read a cluster, or last ran without Slack. What happened before is never posted."""
        names = {collector.cluster.name for collector in self._dispatcher.collectors}
        return min((at for name, at in self._store.clusters.items() if name in names), default=None)

    async def _context_for(self, watch: Watch, people: People) -> Context | None:
        """None if its cluster is no longer in the config, or no longer open to them."""
        query = query_of(watch)
        asker = await people.asker(watch.member, watch.channel)
        try:
            readings = [collector.latest() for collector in self._dispatcher.visible(query, asker)]
        except InputError:
            return None
        usable = [it for it in readings if it.is_current and it.snapshot and not it.snapshot.usage_unknown]
        return await asyncio.to_thread(self._dispatcher.context, query, asker, usable)

    def _posts(
        self,
        contacts: Mapping[str, Contacts],
        ended_watches: Sequence[Watch],
        alerts: Sequence[Alert],
        languages: Mapping[str, str],
    ) -> list[Post]:
        """`languages` is by member. Channels have the config's."""

        def language_of(contact: str) -> str:
            return languages.get(contact, self._config.language)

        store, now = self._store, self._clock()
        posts = []
        for watch in ended_watches:
            with speaking(language_of(watch.member)):
                posts.append(watches.post_for(watch))
        for alert in alerts:
            for member in (member for member in alert.to if store.wants_messages(member, alert.kind)):
                with speaking(language_of(member)):
                    posts.append(job_alerts.post_for(alert, member))
        mutes = in_force(store.mutes.values(), now)
        incidents = _worth_posting(store.incidents.all(), now)
        taken_over = {job_alerts.post_key(it, member) for it in store.alerts.all() if it.occasion for member in it.to}
        with speaking(self._config.language):
            of_incidents = owner_posts(incidents, contacts, mutes, language_of, store.wants_messages)
            to_owners = [post for post in of_incidents if post.key not in taken_over]
            clusters = [collector.cluster for collector in self._dispatcher.collectors]
            of_mutes = mute_posts(store.mutes.all(), clusters, self._config.notices)
            to_channels = self._without_old_replies(incident_posts(incidents, mutes, now), incidents)
            channels = self._config.posting_channels
            for post in to_channels:
                if post.to not in channels:  # an incident that is over keeps its channel when the config drops that
                    post.send_if_new = False
            for post in [*to_channels, *to_owners]:  # whoever wants quick notices wants them kept up as quickly
                post.edit_pause = min(post.edit_pause, 4 * self._config.notices.check_every)
            return [*posts, *to_channels, *of_mutes, *to_owners, *self._digest(now)]

    def _without_old_replies(self, posts: Iterable[Post], incidents: Sequence[Incident]) -> list[Post]:
        """What happened while there was no Slack shows only in an edit of the first message."""
        silent_until = {it.message: self._store.clusters.get(it.cluster, 0) for it in incidents if it.left_behind}
        return [post for post in posts if not post.parent or post.at > silent_until.get(subject_of(post.key), 0)]

    def _digest(self, now: float) -> Iterator[Post]:
        assert self._people
        channel = self._config.digest.channel
        if channel and (key := digest_due(self._config.digest, self._store, self._news_since(), now)):
            reply = self._dispatcher.reply(Query("report"), self._people.everyone_in(channel), [])
            if not reply.failed:
                yield Post(key, channel, reply.document)


def _worth_posting(incidents: Sequence[Incident], now: float) -> list[Incident]:
    """The open and the recent ones, with all that share their messages. An owner may hear of one that has none."""
    messages = {incident.message for incident in incidents if incident.message and is_recent(incident, now)}
    return [it for it in incidents if it.message in messages or (it.message is None and is_recent(it, now))]
