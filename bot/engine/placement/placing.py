"""From the nodes that would each take a member to a place for every member."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from bot.engine.filters.capacity import Needs, members_displaced, room_on
from bot.engine.placement.orders import Placed, possible_endings
from bot.engine.placement.topology import closest
from bot.engine.survey import Survey, room_in
from bot.model import Offer, Role, Snapshot, Unjudged
from bot.model.reasons import RolesCompete

_ORDER_DECIDES = Unjudged("placing_order")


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
    def members(self) -> int:
        return sum(assignment.members for assignment in self.assignments)

    @property
    def offers(self) -> list[Offer]:
        return [assignment.offer for assignment in self.assignments]

    @property
    def nodes(self) -> list[str]:
        return list(dict.fromkeys(offer.node.name for offer in self.offers))


class _Candidates(NamedTuple):
    """A role, and a group of offers that has room for all of it."""

    survey: Survey
    offers: list[Offer]

    @property
    def role(self) -> Role:
        return self.survey.role


def place(snapshot: Snapshot, surveys: Sequence[Survey]) -> Placement | None:
    """Given a survey for each role. None means that the job certainly doesn't start now."""
    all_roles = []
    for survey in surveys:
        offers = best_group(survey)
        if offers is None:
            return None
        all_roles.append(_Candidates(survey, offers))
    if competition(surveys):
        return None

    assignments = _assign(snapshot, all_roles)
    if all(_has_room_in_any_order(this_role, all_roles) for this_role in all_roles):
        return _placement(assignments, is_sure=True)
    needs_a_search = len(surveys) > 1 or not surveys[0].rules_applied
    if not needs_a_search:
        return _placement(assignments, is_sure=False)
    return _searched(snapshot, all_roles, assignments)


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
    offers = [offer for survey in surveys for offer in survey.possible_offers]
    free = sum({(offer.node.name, offer.pool.resource): offer.free for offer in offers}.values())
    needed = surveys[0].job.gpus
    return RolesCompete(free, needed) if free < needed else None


def _placement(assignments: Sequence[Assignment], is_sure: bool) -> Placement:
    unjudged = [doubt for assignment in assignments for doubt in assignment.offer.unjudged]
    if not is_sure:
        unjudged.append(_ORDER_DECIDES)
    return Placement(tuple(_under_their_own_names(assignments)), tuple(dict.fromkeys(unjudged)))


def _searched(snapshot: Snapshot, all_roles: Sequence[_Candidates], guess: Sequence[Assignment]) -> Placement | None:
    """A role that is given one of several groups is tried only in the best, so then a failure proves nothing."""
    job = all_roles[0].survey.job
    tried_in_one_group = [job.one_per_node or bool(this_role.role.same) for this_role in all_roles]
    offers_by_role = [
        this_role.offers if is_one_group else this_role.survey.possible_offers
        for this_role, is_one_group in zip(all_roles, tried_in_one_group, strict=True)
    ]
    endings = possible_endings(snapshot, job, offers_by_role)
    if endings.complete:
        assignments = list(_as_assignments(endings.complete, job.roles, offers_by_role))
        return _placement(assignments, is_sure=endings.all_were_tried and not endings.can_get_stuck)
    if endings.all_were_tried and not any(tried_in_one_group):
        return None
    return _placement(guess, is_sure=False)


def _as_assignments(placed: Placed, roles: Sequence[Role], offers: Sequence[Sequence[Offer]]) -> Iterator[Assignment]:
    for index, role in enumerate(roles):
        for offer in offers[index]:
            if offer.node.name in placed and (members := placed[offer.node.name][index]):
                yield Assignment(role, members, offer)


def _has_room_in_any_order(this_role: _Candidates, all_roles: Sequence[_Candidates]) -> bool:
    """Even if every member of the other roles were placed first, wherever it hurts most. A no here is no proof."""
    survey = this_role.survey
    neighbours = survey.node_filter.neighbours
    if neighbours and not survey.rules_applied:
        return False
    groups = survey.groups if survey.scheduler_picks_group else [this_role.offers]
    rivals = [
        _Rival(other.role, {it.node.name: it for it in other.survey.possible_offers})
        for other in all_roles
        if other is not this_role
    ]
    for offers in groups:
        lost = _room_lost(survey, offers, rivals) if rivals else 0
        # Under a spread, room lost in one domain is lost in all.
        if room_in(offers) - lost < this_role.role.members or (lost and neighbours and neighbours.spread):
            return False
    return True


class _Rival(NamedTuple):
    role: Role
    offers: dict[str, Offer]  # by node


def _room_lost(survey: Survey, offers: Sequence[Offer], rivals: Sequence[_Rival]) -> int:
    """The lesser of two bounds: each rival member displaces so many, and each node can lose only so much."""
    shape = survey.role.shape
    needs = Needs(shape, survey.job.priority)
    by_nodes = sum(_lost_on(offer, needs, survey, rivals) for offer in offers)
    most_on_a_node = max(offer.members for offer in offers)
    by_members = sum(it.role.members * min(most_on_a_node, members_displaced(it.role.shape, shape)) for it in rivals)
    return min(by_nodes, by_members)


def _lost_on(offer: Offer, needs: Needs, survey: Survey, rivals: Sequence[_Rival]) -> int:
    """If every rival crowded onto this node."""
    room = room_on(offer.node, offer.pool, survey.job.priority)
    for role, rival_offers in rivals:
        theirs = rival_offers.get(offer.node.name)
        if theirs is None:
            continue
        is_hard_to_count = any(it.share or it.other_gpus for it in (role.shape, survey.role.shape))
        if survey.job.one_per_node or is_hard_to_count:
            return offer.members
        room = room.after(role.shape, min(role.members, theirs.members), theirs.pool.resource == offer.pool.resource)
    return max(0, offer.members - needs.members_in(room, offer.node))


def _assign(snapshot: Snapshot, all_roles: Sequence[_Candidates]) -> list[Assignment]:
    """The largest members first, each on the best node that still has room, among nodes as close as can be."""
    assignments = []
    placed: dict[str, list[Assignment]] = {}  # by node
    for this_role in sorted(all_roles, key=lambda candidates: -candidates.role.shape.gpus):
        left = this_role.role.members
        for offer in closest(snapshot, this_role.offers, left):
            on_node = placed.setdefault(offer.node.name, [])
            members = min(left, _room_beside(this_role.survey, offer, on_node))
            if members > 0:
                assignments.append(Assignment(this_role.role, members, offer))
                on_node.append(assignments[-1])
                left -= members
            if not left:
                break
    return assignments


def _room_beside(survey: Survey, offer: Offer, on_node: Sequence[Assignment]) -> int:
    if not on_node:
        return offer.members
    rivals = [_Rival(replace(it.role, members=it.members), {offer.node.name: it.offer}) for it in on_node]
    return offer.members - _lost_on(offer, Needs(survey.role.shape, survey.job.priority), survey, rivals)


def _under_their_own_names(assignments: Sequence[Assignment]) -> Iterator[Assignment]:
    """Roles alike were placed as one."""
    unplaced: dict[Role, Counter[str]] = {}
    for assignment in assignments:
        role, members, offer = assignment
        if not role.parts:
            yield assignment
            continue
        left = unplaced.setdefault(role, Counter(dict(role.parts)))
        for name, total in role.parts:
            if taken := min(members, left[name]):
                yield Assignment(replace(role, name=name, members=total, parts=()), taken, offer)
                left[name] -= taken
                members -= taken
