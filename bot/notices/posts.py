"""Every post that should exist, given the incidents. Delivery compares this with what was sent."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from bot import languages
from bot.model.alerts import MessageKind
from bot.model.incidents import NODE_KINDS, Incident, Workload
from bot.model.mutes import MuteIndex
from bot.model.units import DAY, MINUTE
from bot.notices.messages.owners import message_kind, owner_message
from bot.notices.messages.parents import parent_message
from bot.notices.messages.replies import reply_message, summary_message
from bot.notices.threads import Change, Summary, replies_due
from bot.wording.document import Document, Table

DELIVERY_PERIOD = DAY  # how long we keep trying to say that something is over
_BETWEEN_EDITS = MINUTE  # of a message about several incidents, until they are over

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
    edit_pause: float = 0  # but no sooner than this after it was last sent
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
    return incident.resolved is None or incident.left_behind or incident.resolved > now - DELIVERY_PERIOD


def subject_of(key: str) -> str:
    """The message or the incident that a post's key begins with."""
    return key.partition("/")[0]


def incident_posts(incidents: Sequence[Incident], mutes: MuteIndex, now: float) -> Iterator[Post]:
    by_message: dict[tuple[str, str], list[Incident]] = defaultdict(list)
    for incident in incidents:
        if incident.message and incident.channel:
            by_message[incident.message, incident.channel].append(incident)
    for (message, channel), group in by_message.items():
        parent = _parent(f"{message}/{channel}", channel, group, mutes)
        yield parent
        yield from _replies(parent, group, now)


def _parent(key: str, channel: str, group: Sequence[Incident], mutes: MuteIndex) -> Post:
    covering = [mutes.on(incident) for incident in group if incident.is_open]
    any_open = bool(covering)
    all_muted = any_open and all(covering)
    document = parent_message(group, covering[0] if all_muted else None)
    latest = max((event.at for incident in group for event in incident.events), default=0)
    # A node's trouble is told even if it came and went while we couldn't post.
    is_news_when_over = (it.condition.kind in NODE_KINDS and not mutes.on(it) for it in group)
    is_news = not all_muted if any_open else any(is_news_when_over)
    pause = 0 if all_muted else _edit_pause(group)
    return Post(key, channel, document, latest, keep_updated=True, edit_pause=pause, send_if_new=is_news)


def _replies(parent: Post, group: Sequence[Incident], now: float) -> Iterator[Post]:
    for reply in replies_due(group, now):
        if isinstance(reply, Summary):
            # It has the key of its first change, so that a thread that has heard of that is not told again.
            change, document, broadcast = reply.changes[0], summary_message(reply), False
        else:
            change, document, broadcast = reply, reply_message(reply), _would_go_unseen(reply)
        key = f"{parent.key}/{change.what}/{change.at:.3f}"
        yield Post(key, parent.to, document, change.at, parent.key, broadcast=broadcast)


def _would_go_unseen(change: Change) -> bool:
    """As a reply to a message from last week would, or to one that said that all was well."""
    is_a_countdown = change.incidents[0].condition.kind == "maintenance" and change.what not in ("resolved", "joined")
    return is_a_countdown or change.what == "relapsed"


def _edit_pause(group: Sequence[Incident]) -> float:
    return _BETWEEN_EDITS if len(group) > 1 and any(incident.is_open for incident in group) else 0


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
            key = f"{occasion}/{contact}"
            post = Post(key, contact, document, keep_updated=True, edit_pause=_edit_pause(group), send_if_new=is_news)
        yield post


def occasion_of(incident: Incident) -> str | None:
    if incident.condition.kind == "idle":  # its owner hears before it has any message
        return incident.id
    if not incident.message:
        return None
    first = f"{incident.message}/{incident.condition.kind}"
    is_later = incident.occasion or incident.times_reopened
    return f"{first}/{incident.occasion:.0f}.{incident.times_reopened}" if is_later else first
