"""Whether a role keeps its room wherever the job's other members land. It needs no search, so any size will do."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from fractions import Fraction
from typing import NamedTuple

from bot.engine.filters.capacity import Needs, members_displaced, room_of
from bot.engine.placement.fillings import Filling, Fillings, TooMany, have_plain_amounts
from bot.engine.placement.orders import turn_of
from bot.engine.survey import Survey, room_in
from bot.model import Offer, Role
from bot.model.allowance import checkpoint


class Assignment(NamedTuple):
    role: Role
    members: int
    offer: Offer


def has_room_in_any_order(survey: Survey, all_roles: Sequence[Survey]) -> bool:
    """Even if every member that can come before it does, wherever it hurts most. A no here is no proof."""
    neighbours = survey.node_filter.neighbours
    if neighbours and not survey.rules_applied:
        return False
    job, turn = survey.job, turn_of(survey.job, survey.role)
    rivals = [other for other in all_roles if other is not survey and turn_of(job, other.role) <= turn]
    for offers in survey.groups if survey.scheduler_picks_group else [survey.best_group or []]:
        to_spare = room_in(offers) - survey.role.members
        if neighbours and neighbours.spread:  # room lost in one domain is lost in all
            to_spare = min(to_spare, 0)
        if not any(lost <= to_spare for lost in _bounds_on_room_lost(survey, offers, rivals)):
            return False
    return True


def room_beside(others: Sequence[Assignment], offer: Offer, needs: Needs, survey: Survey) -> int:
    """How many members an offer still has room for, once these others are on its node."""
    if not others:
        return offer.members
    if survey.job.one_per_node or not have_plain_amounts([survey.role, *(other.role for other in others)]):
        return 0
    room = room_of(offer)
    for role, members, theirs in others:
        room = room.after(role.shape, members, same_pool=theirs.pool.resource == offer.pool.resource)
    return min(offer.members, needs.members_in(room, offer.node))


def _bounds_on_room_lost(survey: Survey, offers: Sequence[Offer], rivals: Sequence[Survey]) -> Iterator[int | Fraction]:
    """The quickest first. Each rival member displaces only so many, and each node has only so much to lose."""
    shape = survey.role.shape
    most = max((offer.members for offer in offers), default=0)
    yield sum(it.role.members * min(most, members_displaced(it.role.shape, shape)) for it in rivals)

    by_node = [{offer.node.name: offer for offer in rival.possible_offers} for rival in rivals]
    needs = Needs(shape, survey.job.priority)
    lost = 0
    for offer in offers:
        checkpoint()
        here = [(it.role, theirs.get(offer.node.name)) for it, theirs in zip(rivals, by_node, strict=True)]
        crowd = [Assignment(role, min(role.members, theirs.members), theirs) for role, theirs in here if theirs]
        lost += offer.members - room_beside(crowd, offer, needs, survey)
    yield lost

    # Both again, with only those crowds that fit on a node.
    if have_plain_amounts(survey.job.roles):
        with suppress(TooMany):
            fillings = Fillings(survey.job, [*(it.role for it in rivals), survey.role])
            nodes = Counter(fillings.of([*(it.get(offer.node.name) for it in by_node), offer]) for offer in offers)
            losses = {node: _losses(node) for node in nodes}
            uncounted = sum(max(0, offer.members - survey.role.members) for offer in offers)  # by the fillings
            yield uncounted + sum(max(losses[node].values()) * number for node, number in nodes.items())
            yield uncounted + _lost_by_members([loss for node in losses.values() for loss in node.items()], rivals)


def _losses(fillings: frozenset[Filling]) -> dict[Filling, int]:
    """For each crowd of the other roles, how many members of the last role it displaces."""
    room = {filling[:-1]: filling[-1] for filling in sorted(fillings)}
    most = max(room.values())
    return {crowd: most - left for crowd, left in room.items()}


def _lost_by_members(losses: Sequence[tuple[Filling, int]], rivals: Sequence[Survey]) -> Fraction:
    """Blame each rival's members for the most that they add, on any node, to what the rivals before them displace."""
    blames: list[Fraction] = []
    for index in range(len(rivals)):
        blame = Fraction(0)
        for crowd, lost in set(losses):
            if crowd[index] and not any(crowd[index + 1 :]):
                explained = sum(each * members for each, members in zip(blames, crowd, strict=False))
                blame = max(blame, Fraction(lost - explained, crowd[index]))
        blames.append(blame)
    return sum((blame * rival.role.members for blame, rival in zip(blames, rivals, strict=True)), Fraction(0))
