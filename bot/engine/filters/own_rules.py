"""The room that a role's rules about its own members leave it, in the usual cases, at any size and without a search."""

import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Sequence

from msgspec.structs import replace

from bot.engine.filters.neighbours import MatchingPods, Neighbours
from bot.model import Offer


def is_self_contained(neighbours: Neighbours, groups: Sequence[Sequence[Offer]]) -> bool:
    """Whether `within_own_rules` gives the most room that any order of placing could.

    It does if the role minds no other role, and at most one rule caps a domain of several nodes.
    """
    if neighbours.is_entangled:
        return False
    offers = [offer for group in groups for offer in group]
    wide = [count for count in _own(neighbours.apart) if not _is_per_node(count.rule.key, offers)]
    return len(wide) + len(_own(neighbours.spread)) <= 1


def within_own_rules(neighbours: Neighbours, offers: list[Offer]) -> list[list[Offer]]:
    """The sets of offers that the role could end up in, each offer cut down to the members that it would get."""
    by_domain: dict[tuple[str, ...], list[Offer]] = defaultdict(list)
    keys = [count.rule.key for count in neighbours.near] if neighbours.follows_its_first_member else []
    for offer in offers:
        by_domain[tuple([offer.node.labels[key] for key in keys])].append(offer)

    groups = []
    for group in by_domain.values():
        for count in _own(neighbours.apart):
            group = _one_in_each_domain(count.rule.key, group)
        for count in _own(neighbours.spread):
            group = _evenly(count, group, neighbours.role.members)
        groups.append(group)
    return [group for group in groups if group]


def _own(counts: Sequence[MatchingPods]) -> list[MatchingPods]:
    """The rules that match the job's own members."""
    return [count for count in counts if count.roles]


def _is_per_node(key: str, offers: Sequence[Offer]) -> bool:
    domains = [offer.node.labels[key] for offer in offers if key in offer.node.labels]
    return len(set(domains)) == len(domains)


def _one_in_each_domain(key: str, offers: list[Offer]) -> list[Offer]:
    """A node without the label is in no domain, so the rule doesn't touch it."""
    taken = set()
    kept = []
    for offer in offers:
        domain = offer.node.labels.get(key)
        if domain is None:
            kept.append(offer)
        elif domain not in taken:
            taken.add(domain)
            kept.append(offer if offer.members == 1 else replace(offer, members=1))
    return kept


def _evenly(spread: MatchingPods, offers: list[Offer], members: int) -> list[Offer]:
    """Each member goes to the emptiest domain that has room, until that would be too far ahead of one that has none."""
    key = spread.rule.key
    room: Counter[str] = Counter()
    for offer in offers:
        room[offer.node.labels[key]] += offer.members
    # The pods in the emptiest domain that can take no more.
    floor = min((pods for domain, pods in spread.by_domain.items() if not room[domain]), default=math.inf)
    if len(spread.by_domain) < spread.rule.min_domains:
        floor = 0

    emptiest_first = sorted((spread.by_domain[domain], domain) for domain in room)
    given: Counter[str] = Counter()
    for _ in range(members):
        if not emptiest_first:
            break
        pods, domain = heapq.heappop(emptiest_first)
        if pods + 1 - floor > spread.rule.max_skew:
            break
        given[domain] += 1
        if given[domain] < room[domain]:
            heapq.heappush(emptiest_first, (pods + 1, domain))
        else:
            floor = min(floor, pods + 1)

    kept = []
    for offer in offers:
        domain = offer.node.labels[key]
        if taken := min(offer.members, given[domain]):
            given[domain] -= taken
            kept.append(replace(offer, members=taken))
    return kept
