"""From the nodes that would each take a member to a place for every member."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from bot.model import Offer, Role, Shape, Unjudged
from bot.model.reasons import RolesCompete
from bot.scheduling.capacity import members_displaced
from bot.scheduling.survey import Survey, room_in


class Assignment(NamedTuple):
    role: Role
    members: int
    offer: Offer


class Placement(NamedTuple):
    assignments: tuple[Assignment, ...]
    unjudged: tuple[Unjudged, ...]  # what might still keep the job from starting there

    @property
    def is_sure(self) -> bool:
        return not self.unjudged

    @property
    def offers(self) -> list[Offer]:
        return [assignment.offer for assignment in self.assignments]

    @property
    def nodes(self) -> list[str]:
        return list(dict.fromkeys(offer.node.name for offer in self.offers))


class _Candidates(NamedTuple):
    """A role, and a group of offers that has room for all of it."""

    role: Role
    offers: list[Offer]


def place(surveys: Sequence[Survey]) -> Placement | None:
    """Given a survey for each role. None means that the job certainly doesn't start now."""
    candidates = []
    for survey in surveys:
        offers = best_group(survey)
        if offers is None:
            return None
        candidates.append(_Candidates(survey.role, offers))
    if competition(surveys):
        return None

    assignments = _assign(candidates)
    unjudged = [doubt for assignment in assignments for doubt in assignment.offer.unjudged]
    if not all(_has_room_in_any_order(own, candidates) for own in candidates):
        unjudged.append(Unjudged("placing_order"))
    return Placement(assignments, tuple(dict.fromkeys(unjudged)))


def best_group(survey: Survey) -> list[Offer] | None:
    """One that has room for the whole role. A group whose sure offers alone are enough comes first."""
    within_quota = [[offer for offer in group if not offer.admission.over_quota] for group in survey.groups]
    for group in within_quota:
        sure = [offer for offer in group if not offer.unjudged]
        if room_in(sure) >= survey.members_needed:
            return sure
    for group in within_quota:
        if room_in(group) >= survey.members_needed:
            return group
    return None


def competition(surveys: Sequence[Survey]) -> RolesCompete | None:
    """Set when the roles together need more GPUs than all their nodes have free."""
    if len(surveys) == 1:
        return None
    offers = [offer for survey in surveys for group in survey.groups for offer in group]
    free = sum({(offer.node.name, offer.pool.resource): offer.free for offer in offers}.values())
    needed = surveys[0].job.gpus
    return RolesCompete(free, needed) if free < needed else None


def _has_room_in_any_order(own: _Candidates, everyone: Sequence[_Candidates]) -> bool:
    """Even if every member of the other roles were placed first, and wherever it hurts most."""
    if len(everyone) == 1:
        return True
    own_nodes = {offer.node.name for offer in own.offers}
    most_on_a_node = max(offer.members for offer in own.offers)
    room = room_in(own.offers)
    for other in everyone:
        if other is not own and any(offer.node.name in own_nodes for offer in other.offers):
            displaced = min(most_on_a_node, members_displaced(other.role.shape, own.role.shape))
            room -= other.role.members * displaced
    return room >= own.role.members


def _assign(everyone: Sequence[_Candidates]) -> tuple[Assignment, ...]:
    """The largest members first, each on the best node that still has room."""
    assignments = []
    placed: dict[str, Counter[Shape]] = {}  # by node
    for role, offers in sorted(everyone, key=lambda candidates: -candidates.role.shape.gpus):
        left = role.members
        for offer in offers:
            neighbours = placed.setdefault(offer.node.name, Counter())
            displaced = sum(number * members_displaced(shape, role.shape) for shape, number in neighbours.items())
            members = min(left, offer.members - displaced)
            if members > 0:
                assignments.append(Assignment(role, members, offer))
                neighbours[role.shape] += members
                left -= members
            if not left:
                break
    return tuple(assignments)
