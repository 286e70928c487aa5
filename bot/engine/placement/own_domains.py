"""Jobs whose groups of members each keep to one domain, and to themselves. Each group and domain is tried alone."""

from collections import defaultdict
from collections.abc import Hashable, Sequence

from msgspec.structs import replace

from bot.engine.filters.neighbours import Neighbours
from bot.engine.placement.orders import OrdersTried, Placed, try_every_order
from bot.model import Job, Offer, PodRule, Role, Snapshot

_Group = list[int]  # of roles
_ByDomain = dict[str, OrdersTried]


def try_each_group(snapshot: Snapshot, job: Job, offers_by_role: Sequence[Sequence[Offer]]) -> OrdersTried | None:
    """None for any other job."""
    groups: dict[PodRule, _Group] = defaultdict(list)
    for index, role in enumerate(job.roles):
        together = [rule for rule in role.rules if rule.kind == "near"]
        if len(together) != 1:
            return None
        groups[together[0]].append(index)
    keys = {rule.key for rule in groups}
    if len(keys) > 1 or not all(_keeps_to_itself(snapshot, job, rule, group) for rule, group in groups.items()):
        return None
    (key,) = keys

    known: dict[Hashable, _ByDomain] = {}
    options = []
    for group in groups.values():
        roles, offers = tuple(job.roles[it] for it in group), [offers_by_role[it] for it in group]
        likeness = tuple(_likeness(job, role, its_offers) for role, its_offers in zip(roles, offers, strict=True))
        if likeness not in known:
            known[likeness] = _in_each_domain(snapshot, replace(job, roles=roles), offers, key)
        options.append((group, known[likeness]))
    return _dealt_out(job, options)


def _keeps_to_itself(snapshot: Snapshot, job: Job, together: PodRule, group: _Group) -> bool:
    """Its members follow only each other, and mind the other groups only by staying out of their domains."""
    if not all(Neighbours(snapshot, job, job.roles[index]).follows_its_first_member for index in group):
        return False
    others = [dict(role.labels) for index, role in enumerate(job.roles) if index not in group]
    kept_by_that = {("apart", together.key), ("apart", "kubernetes.io/hostname")}
    for index in group:
        for labels in others:
            minded = {(rule.kind, rule.key) for rule in job.roles[index].rules if rule.matches(job.team, labels)}
            if ("apart", together.key) not in minded or not minded <= kept_by_that:
                return False
    return True


def _likeness(job: Job, role: Role, offers: Sequence[Offer]) -> Hashable:
    """Groups that agree in this fare alike in every domain."""
    minds_its_own = any(rule.kind != "near" and rule.matches(job.team, dict(role.labels)) for rule in role.rules)
    has_more_rules = minds_its_own or len(role.rules) > 2  # than the two that give it its domain
    return role if has_more_rules else (role.shape, role.members, tuple(offer.node.name for offer in offers))


def _in_each_domain(snapshot: Snapshot, group: Job, offers_by_role: Sequence[Sequence[Offer]], key: str) -> _ByDomain:
    by_domain: dict[str, list[list[Offer]]] = defaultdict(lambda: [[] for _ in group.roles])
    for index, offers in enumerate(offers_by_role):
        for offer in offers:
            by_domain[offer.node.labels[key]][index].append(offer)
    return {domain: try_every_order(snapshot, group, offers) for domain, offers in by_domain.items()}


def _dealt_out(job: Job, options: Sequence[tuple[_Group, _ByDomain]]) -> OrdersTried:
    """A group's first member takes any domain that no other group has, whether or not the rest will fit there."""
    entered = [set(domains) for _, domains in options]
    has_one_left = all(len(own) >= sum(bool(own & other) for other in entered) for own in entered)
    is_sure = has_one_left and all(tried.is_sure for _, domains in options for tried in domains.values())

    hopeful = [{name for name, tried in domains.items() if not tried.is_hopeless} for _, domains in options]
    if any(len(own) < sum(other <= own for other in hopeful) for own in hopeful):
        return OrdersTried(None, can_get_stuck=True, all_were_tried=True)

    placed: Placed = {}
    taken: set[str] = set()
    for group, domains in sorted(options, key=lambda option: len(option[1])):
        domain = next((name for name, tried in domains.items() if tried.complete and name not in taken), None)
        if domain is None:
            return OrdersTried(None, can_get_stuck=True, all_were_tried=False)
        taken.add(domain)
        for node, filling in (domains[domain].complete or {}).items():
            members = dict(zip(group, filling, strict=True))
            placed[node] = tuple(members.get(index, 0) for index in range(len(job.roles)))
    return OrdersTried(placed, can_get_stuck=not is_sure, all_were_tried=True)
