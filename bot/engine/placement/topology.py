"""Nodes that are close to each other: choosing them, and naming the few that a job still lacks."""

from collections import Counter, defaultdict

from bot.engine.survey import Survey, room_in
from bot.model import Node, Offer, Pool, Snapshot
from bot.model.reasons import Blocker, LacksOnly, NodeClosed

_MOST_BLOCKERS = 3


def closest(snapshot: Snapshot, offers: list[Offer], members: int) -> list[Offer]:
    """The same offers, led by those of the narrowest domain that has room for all the members."""
    if members == 1:
        return offers
    for key in snapshot.topology.values():
        room: Counter[str] = Counter()
        for offer in offers:
            if key in offer.node.labels:
                room[offer.node.labels[key]] += offer.members
        domain = next((domain for domain, its_room in room.items() if its_room >= members), None)
        if domain is not None:
            return sorted(offers, key=lambda offer: offer.node.labels.get(key) != domain)
    return offers


def lacks_only(snapshot: Snapshot, survey: Survey) -> LacksOnly | None:
    """In the domain that is nearest to having room, the nodes that would give it that with least disturbance."""
    key = snapshot.label_for(survey.level or "")
    room: Counter[str | None] = Counter()
    for group in survey.groups:
        domain = group[0].node.labels.get(key) if group else None
        room[domain] = max(room[domain], room_in(group))

    candidates = defaultdict(list)
    for node, pool in _would_do_if_empty(survey):
        candidates[node.labels.get(key)].append((node, pool))
    options = []
    for domain, its_room in room.items():
        if nodes := _enough_of(candidates[domain], survey.role.members - its_room):
            options.append(LacksOnly(survey.level, domain, tuple(map(_blocker, nodes))))
    return min(options, key=lambda it: (len(it.nodes), sum(node.gpus for node in it.nodes)), default=None)


def _would_do_if_empty(survey: Survey) -> list[tuple[Node, Pool]]:
    shape = survey.role.shape
    is_ruled = survey.node_filter.neighbours is not None and bool(survey.node_filter.neighbours.spread)
    if not shape.gpus or is_ruled or survey.role.members - survey.members_with_room > _MOST_BLOCKERS:
        return []
    models = {offer.pool.model for offer in survey.offers}
    closed = [(it.node, it.pool) for it in survey.refusals if all(isinstance(why, NodeClosed) for why in it.reasons)]
    return [
        (node, pool)
        for node, pool in (*survey.too_few_gpus, *closed)
        if pool.capacity >= shape.gpus and pool.model in models and survey.node_filter.would_let_in(node, pool)
    ]


def _enough_of(candidates: list[tuple[Node, Pool]], lacking: int) -> list[Node]:
    """The nodes that would make up for so many members. Each counts for one, the least that it would add."""
    if not 0 < lacking <= min(_MOST_BLOCKERS, len(candidates)):
        return []
    nearest_first = sorted(candidates, key=lambda it: (not it[0].is_open, -it[1].vacant))
    return [node for node, _ in nearest_first[:lacking]]


def _blocker(node: Node) -> Blocker:
    holders = tuple(dict.fromkeys(holder.label for holder in node.holders))
    return Blocker(node.name, holders, sum(holder.gpus for holder in node.holders), node.state)
