"""From the nodes that would each take a member to a place for every member."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from bot.engine.filters.capacity import Needs
from bot.engine.placement.crowding import Assignment, has_room_in_any_order, room_beside
from bot.engine.placement.orders import try_every_order, turn_of
from bot.engine.placement.own_domains import try_each_group
from bot.engine.placement.topology import closest
from bot.engine.survey import Survey, lacking_room
from bot.model import Offer, Role, Snapshot, Unjudged
from bot.model.reasons import RolesCompete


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


def place(snapshot: Snapshot, surveys: Sequence[Survey]) -> Placement | None:
    """Place a job, given a survey for each of its roles. None means that it certainly doesn't start now."""
    if lacking_room(surveys) or competition(surveys):
        return None
    assignments = _assign(snapshot, surveys)
    if all(has_room_in_any_order(survey, surveys) for survey in surveys):
        return _placement(assignments, is_sure=True)
    needs_a_search = len(surveys) > 1 or not surveys[0].rules_applied
    if not needs_a_search:
        return _placement(assignments, is_sure=False)
    return _searched(snapshot, surveys, assignments)


def competition(surveys: Sequence[Survey]) -> RolesCompete | None:
    """Set when the roles together need more GPUs than all their nodes have free."""
    if len(surveys) == 1:
        return None
    offers = [offer for survey in surveys if survey.role.shape.gpus for offer in survey.possible_offers]
    free = sum({(offer.node.name, offer.pool.resource): offer.free for offer in offers}.values())
    needed = surveys[0].job.gpus
    return RolesCompete(free, needed) if free < needed else None


def _placement(assignments: Sequence[Assignment], is_sure: bool) -> Placement:
    unjudged = [doubt for assignment in assignments for doubt in assignment.offer.unjudged]
    if not is_sure:
        unjudged.append(Unjudged("placing_order"))
    return Placement(tuple(_under_their_own_names(assignments)), tuple(dict.fromkeys(unjudged)))


def _searched(snapshot: Snapshot, surveys: Sequence[Survey], guess: Sequence[Assignment]) -> Placement | None:
    job = surveys[0].job
    in_one_group = [job.one_per_node or bool(survey.role.same) for survey in surveys]
    offers_by_role = [
        (survey.best_group or []) if is_in_one else survey.possible_offers
        for survey, is_in_one in zip(surveys, in_one_group, strict=True)
    ]
    tried = try_each_group(snapshot, job, offers_by_role) or try_every_order(snapshot, job, offers_by_role)
    if not tried.complete:
        # Such a role was tried only in its best group, so a failure proves nothing.
        return None if tried.is_hopeless and not any(in_one_group) else _placement(guess, is_sure=False)
    assignments = []
    for index, role in enumerate(job.roles):
        for offer in offers_by_role[index]:
            if offer.node.name in tried.complete and (members := tried.complete[offer.node.name][index]):
                assignments.append(Assignment(role, members, offer))
    return _placement(assignments, is_sure=tried.is_sure)


def _assign(snapshot: Snapshot, surveys: Sequence[Survey]) -> list[Assignment]:
    """In their turn and the largest first, each on the best node with room, among nodes as close as can be."""
    assignments = []
    placed: dict[str, list[Assignment]] = defaultdict(list)  # by node
    for survey in sorted(surveys, key=lambda it: (turn_of(it.job, it.role), -it.role.shape.gpus)):
        needs = Needs(survey.role.shape, survey.job.priority)
        left = survey.role.members
        for offer in closest(snapshot, survey.best_group or [], left):
            on_node = placed[offer.node.name]
            members = min(left, room_beside(on_node, offer, needs, survey))
            if members > 0:
                assignments.append(Assignment(survey.role, members, offer))
                on_node.append(assignments[-1])
                left -= members
            if not left:
                break
    return assignments


def _under_their_own_names(assignments: Sequence[Assignment]) -> Iterator[Assignment]:
    """Roles that are alike were placed as one. This deals their places out among them again."""
    unplaced: dict[Role, dict[str, int]] = {}
    for assignment in assignments:
        role, members, offer = assignment
        if not role.parts:
            yield assignment
            continue
        if (left := unplaced.get(role)) is None:
            left = unplaced[role] = dict(role.parts)
        for name, total in role.parts:
            if taken := min(members, left[name]):
                yield Assignment(replace(role, name=name, members=total, parts=()), taken, offer)
                left[name] -= taken
                members -= taken
