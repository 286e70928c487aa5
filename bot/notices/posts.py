"""Every post that should exist, given the incidents. Delivery compares this with what was sent."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from bot.answers.document import Answer
from bot.notices import messages
from bot.notices.incidents import mute_on
from bot.store import Incident, Mute

Contacts = Mapping[str, Mapping[str, Sequence[str]]]
"""For an incident's id: who is told in person, and about which of their workloads."""


@dataclass(frozen=True)
class Post:
    key: str
    to: str  # a channel, or a member
    answer: Answer
    at: float = 0  # when its latest news happened
    parent: str | None = None  # the key of the post whose thread it goes in
    living: bool = False  # edited whenever its answer changes
    due: bool = True  # if false, it is only kept up to date where it was already sent
    broadcast: bool = False


def incident_posts(incidents: Sequence[Incident], mutes: Sequence[Mute], now: float) -> Iterator[Post]:
    groups: dict[str, list[Incident]] = defaultdict(list)
    for incident in incidents:
        if incident.message and incident.channel:
            groups[f"{incident.message}/{incident.channel}"].append(incident)
    for key, group in groups.items():
        channel = group[0].channel or ""
        covering = [mute_on(incident, mutes, now) for incident in group if incident.is_open]
        answer = messages.parent(group, covering[0] if covering and all(covering) else None)
        # Someone who never heard of a problem needn't hear that it is over.
        latest = max((event.at for incident in group for event in incident.events), default=0)
        yield Post(key, channel, answer, latest, living=True, due=not all(covering))

        changes: dict[tuple[float, str], list[Incident]] = defaultdict(list)
        for incident in group:
            for event in incident.events:
                changes[event.at, event.what].append(incident)
        for (at, what), changed in sorted(changes.items()):
            # A reply to a message from last week would go unseen.
            loud = changed[0].condition.kind == "maintenance" and what not in ("resolved", "joined")
            yield Post(f"{key}/{what}/{at:.3f}", channel, messages.reply(what, changed, at), at, key, broadcast=loud)


def owner_posts(incidents: Sequence[Incident], contacts: Contacts, mutes: Sequence[Mute], now: float) -> Iterator[Post]:
    """One message to each owner for each idle workload, and one for all the nodes that fail together."""
    told: dict[tuple[str, str], list[Incident]] = defaultdict(list)
    for incident in incidents:
        kind = incident.condition.kind
        occasion = incident.id if kind == "idle" else incident.message and f"{incident.message}/{kind}"
        if occasion and incident.is_open and not mute_on(incident, mutes, now):
            for contact in contacts.get(incident.id, ()):
                told[occasion, contact].append(incident)
    for (occasion, contact), group in told.items():
        workloads = list(dict.fromkeys(name for incident in group for name in contacts[incident.id][contact]))
        yield Post(f"{occasion}/{contact}", contact, messages.to_owner(group, workloads, in_person=contact[0] in "UW"))
