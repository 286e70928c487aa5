"""Every post that should exist, given the incidents. Delivery compares this with what was sent."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from bot import languages
from bot.model.alerts import MessageKind
from bot.model.incidents import Incident, ThreadNews, Workload
from bot.model.mutes import MuteIndex
from bot.model.units import DAY
from bot.notices.messages.owners import message_kind, owner_message
from bot.notices.messages.parents import parent_message
from bot.notices.messages.replies import reply_message
from bot.wording.document import Document, Table

DELIVERY_PERIOD = DAY  # how long we keep trying to say that something is over
_NEWS_WHEN_OVER = ("down", "drain", "lost")

Contacts = Mapping[str, Sequence[Workload]]
"""Who is told of an incident in person, and about which of their workloads."""


@dataclass
class Post:
    key: str  # stored with its delivery, so its form never changes
    to: str  # a channel, or a member
    document: Document
    at: float = 0  # when its latest news happened
    parent: str | None = None  # the key of the post whose thread it goes in
    keep_updated: bool = False  # edited whenever its document changes
    send_if_new: bool = True  # if false, it is only kept up to date where it was already sent
    broadcast: bool = False
    language: str = field(default_factory=lambda: languages.current().code)  # that its document is in
    fingerprint: str = ""  # of its document, unless that may be worded otherwise without any news

    def __post_init__(self) -> None:
        if self.fingerprint:
            return
        document = self.document
        body = [list(map(part.cells, part.rows)) if isinstance(part, Table) else part for part in document.body]
        content = repr((document.headline, body, document.actions, document.tone))
        self.fingerprint = hashlib.sha256(content.encode()).hexdigest()[:16]

    @property
    def is_direct(self) -> bool:
        return is_member(self.to)


def is_member(contact: str) -> bool:
    return contact[0] in "UW"


def is_recent(incident: Incident, now: float) -> bool:
    """It is unresolved, or its end may still have to be told."""
    return incident.resolved is None or incident.resolved > now - DELIVERY_PERIOD


def subject_of(key: str) -> str:
    """The message or the incident that a post's key begins with."""
    return key.partition("/")[0]


def incident_posts(incidents: Sequence[Incident], mutes: MuteIndex) -> Iterator[Post]:
    by_message: dict[tuple[str, str], list[Incident]] = defaultdict(list)
    for incident in incidents:
        if incident.message and incident.channel:
            by_message[incident.message, incident.channel].append(incident)
    for (message, channel), group in by_message.items():
        parent = _parent(f"{message}/{channel}", channel, group, mutes)
        yield parent
        yield from _replies(parent, group)


def _parent(key: str, channel: str, group: Sequence[Incident], mutes: MuteIndex) -> Post:
    covering = [mutes.on(incident) for incident in group if incident.is_open]
    any_open = bool(covering)
    all_muted = any_open and all(covering)
    document = parent_message(group, covering[0] if all_muted else None)
    latest = max((event.at for incident in group for event in incident.events), default=0)
    if any_open:
        is_news = not all_muted
    else:  # it came and went while we couldn't post
        is_news = any(it.condition.kind in _NEWS_WHEN_OVER and not mutes.on(it) for it in group)
    return Post(key, channel, document, latest, keep_updated=True, send_if_new=is_news)


def _replies(parent: Post, group: Sequence[Incident]) -> Iterator[Post]:
    changed_together: dict[tuple[float, ThreadNews], list[Incident]] = defaultdict(list)
    for incident in group:
        for event in incident.events:
            changed_together[event.at, event.what].append(incident)
    for (at, change), incidents in sorted(changed_together.items()):
        # A reply to a message from last week would go unseen.
        is_a_countdown = incidents[0].condition.kind == "maintenance" and change not in ("resolved", "joined")
        broadcast = is_a_countdown or change == "relapsed"
        document = reply_message(change, incidents, at)
        yield Post(f"{parent.key}/{change}/{at:.3f}", parent.to, document, at, parent.key, broadcast=broadcast)


def owner_posts(
    incidents: Sequence[Incident],
    contacts: Mapping[str, Contacts],
    mutes: MuteIndex,
    language_of: Callable[[str], str],
    wants: Callable[[str, MessageKind], bool],
) -> Iterator[Post]:
    """One message to each owner for each idle workload, and one for all the nodes that fail together.

    `contacts` is by the incident's id.
    """
    told: dict[tuple[str, str], list[Incident]] = defaultdict(list)
    for incident in incidents:
        occasion = occasion_of(incident)
        if occasion and incident.confirmed:
            for contact in contacts.get(incident.id, ()):
                if wants(contact, message_kind(incident)):
                    told[occasion, contact].append(incident)
    for (occasion, contact), group in told.items():
        workloads = list(dict.fromkeys(workload for incident in group for workload in contacts[incident.id][contact]))
        is_news = any(incident.is_open and not mutes.on(incident) for incident in group)
        with languages.speaking(language_of(contact)):
            document = owner_message(group, workloads, in_person=is_member(contact))
            post = Post(f"{occasion}/{contact}", contact, document, keep_updated=True, send_if_new=is_news)
        yield post


def occasion_of(incident: Incident) -> str | None:
    if incident.condition.kind == "idle":  # its owner hears before it has any message
        return incident.id
    return f"{incident.message}/{incident.condition.kind}" if incident.message else None
