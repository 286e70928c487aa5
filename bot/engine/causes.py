"""From thousands of nodes' refusals to the few reasons that bind the whole job."""

from collections import Counter
from collections.abc import Hashable, Sequence
from itertools import islice

from msgspec.structs import replace

from bot.engine import copies
from bot.engine.empty import from_the_start
from bot.engine.filters.capacity import Needs, room_of
from bot.engine.fitting import as_the_scheduler_sees_it, fits_when_empty
from bot.engine.placement.placing import competition, place
from bot.engine.placement.topology import lacks_only
from bot.engine.survey import Survey, lacking_room, room_in, survey_roles
from bot.model import Job, Node, Pool, Refusal, Snapshot, Unjudged
from bot.model.per_snapshot import once_per_snapshot
from bot.model.reasons import (
    GpusWithheld,
    NoArrangement,
    NodeClosed,
    NodesTooSmall,
    NoSuchGpus,
    NotEnoughForAll,
    NotInPartition,
    OverQuota,
    PartitionClosed,
    PartitionRefuses,
    Reason,
    TooFewFree,
    TooFewGpus,
    TooFewMembers,
    TooLittle,
    Untolerated,
    subject_of,
)

_SHORT_NODES_EXAMINED = 100  # the roomiest: the others only lack more of the same
_BARS = (NodeClosed, GpusWithheld, Untolerated, NotInPartition, PartitionClosed, PartitionRefuses)


def causes_of(snapshot: Snapshot, surveys: Sequence[Survey], is_empty: bool) -> list[Reason]:
    """Why a job has no placement. A quota refuses every node alike, so the nodes are judged without it."""
    job = surveys[0].job
    if job.stopped_by:
        return list(job.stopped_by)
    over_quota = _quota_causes(lacking_room(surveys) or surveys[0]) if snapshot.quotas else []
    if over_quota:
        unlimited = copies.without_quotas(snapshot)
        surveys = survey_roles(unlimited, job)
        if place(unlimited, surveys):
            return list(over_quota)
    if lacking := lacking_room(surveys):
        return [*_node_causes(lacking, snapshot, is_empty), *over_quota]
    return [competition(surveys) or _too_little_for_the_roles(surveys) or NoArrangement(job.has_rules), *over_quota]


def lasting_causes(snapshot: Snapshot, job: Job) -> list[Reason]:
    """What would stop it on an empty cluster."""
    if fits_when_empty(snapshot, job):
        return []
    empty, job = from_the_start(snapshot, job)
    return causes_of(empty, survey_roles(empty, as_the_scheduler_sees_it(empty, job)), is_empty=True)


def lasting_first(lasting: Sequence[Reason], causes_now: Sequence[Reason]) -> list[Reason]:
    """What would stop it on an empty cluster, and then what else stops it today."""
    quotas_now = {(cause.quota, cause.resource): cause for cause in causes_now if isinstance(cause, OverQuota)}
    causes: list[Reason] = []
    for cause in lasting:
        if isinstance(cause, OverQuota):
            cause = quotas_now.get((cause.quota, cause.resource), cause)  # with what is in use today
        causes.append(cause)

    named = set(map(_subject_or_quota, lasting))
    return causes + [cause for cause in causes_now if _subject_or_quota(cause) not in named]


def _subject_or_quota(cause: Reason) -> Hashable:
    return (cause.quota, cause.resource) if isinstance(cause, OverQuota) else subject_of(cause)


def _node_causes(survey: Survey, snapshot: Snapshot, is_empty: bool) -> list[Reason]:
    """Why this role has too little room, the reasons of the nearest nodes first. `is_empty`: nothing runs on them."""
    shape = survey.role.shape
    none_advertised = all(shape.resource and _advertises_none(*short) for short in survey.too_few_gpus)
    if none_advertised and not (survey.offers or survey.refusals):
        unlabelled = bool(shape.model) and any(not pool.model for node in snapshot.nodes for pool in node.pools)
        return [NoSuchGpus(shape.resource, unlabelled)]
    if survey.members_with_room:
        lacking = None if is_empty else lacks_only(snapshot, survey)
        too_few, *others = _causes_with_some_room(survey, snapshot, is_empty)
        return [too_few, lacking, *others] if lacking else [too_few, *others]
    if survey.offers:  # which its own rules leave no use of
        return [NoArrangement(ruled=True)]
    binding = _binding_reasons(survey, [*_telling_refusals(survey), *_roomiest_of_the_short(survey)])
    return [_of_the_whole_job(reason, survey, snapshot, is_empty) for reason in binding]


def _advertises_none(node: Node, pool: Pool) -> bool:
    """And gives no reason for that."""
    return node.is_open and not pool.withheld and pool.unhealthy == pool.total


def _quota_causes(survey: Survey) -> list[OverQuota]:
    reasons = [reason for offer in survey.offers for reason in offer.admission.over_quota]
    if not survey.offers:
        binding = _binding_reasons(survey, [*survey.refusals, *_roomiest_of_the_short(survey)])
        reasons = [reason for reason in binding if isinstance(reason, OverQuota)]
    return list(dict.fromkeys(reasons))


def _causes_with_some_room(survey: Survey, snapshot: Snapshot, is_empty: bool) -> list[Reason]:
    too_few = TooFewMembers(
        room=survey.members_with_room,
        members=survey.role.members,
        gpus_each=survey.role.shape.gpus,
        one_per_node=survey.job.one_per_node,
        mixed=survey.job.one_per_node and len(survey.offers) > survey.members_with_room,
        even_when_empty=is_empty,
        within=survey.level,
        ruled=survey.rules_applied and room_in(survey.offers) >= survey.role.members,
        others_refused=bool(survey.refusals),
    )
    causes: list[Reason] = [too_few, *_run_out_before_gpus(survey)]
    if survey.members_with_room + _room_if_not_refused(survey) >= survey.role.members:
        named = {"gpu", *map(subject_of, causes)}
        binding = [it for it in _binding_reasons(survey, _telling_refusals(survey)) if subject_of(it) not in named]
        causes += [_of_the_whole_job(reason, survey, snapshot, is_empty) for reason in binding]
    return causes


def _room_if_not_refused(survey: Survey) -> int:
    """For how many members the refused nodes have the GPUs."""
    gpus = survey.role.shape.gpus
    if not survey.refusals or survey.job.one_per_node:
        return len(survey.refusals)
    return sum(refusal.pool.vacant // gpus for refusal in survey.refusals) if gpus else survey.role.members


def _run_out_before_gpus(survey: Survey) -> list[NotEnoughForAll]:
    """What keeps the nodes that take some of its members from taking more, although they have the GPUs."""
    if survey.job.one_per_node or room_in(survey.offers) >= survey.role.members:
        return []
    shape = survey.role.shape
    needs = Needs(shape, survey.job.priority)
    resources = []
    for offer in survey.offers[:_SHORT_NODES_EXAMINED]:
        left = room_of(offer).after(shape, offer.members, same_pool=True)
        if left.gpus >= shape.gpus:
            shortages = needs.shortages(left, offer.node, offer.pool)
            resources += [shortage.resource for shortage in shortages if isinstance(shortage, TooLittle)]
    return [NotEnoughForAll(resource) for resource in dict.fromkeys(resources)]


def _too_little_for_the_roles(surveys: Sequence[Survey]) -> NotEnoughForAll | None:
    """A resource of which the roles together need more than all their nodes have free."""
    needed: Counter[str] = Counter()
    for survey in surveys:
        needed.update({resource: survey.role.members * amount for resource, amount in survey.role.shape.needs.items()})
    for resource, amount in needed.items():
        takers = [survey for survey in surveys if survey.role.shape.needs[resource]]
        spare = {offer.node.name: offer.spare for survey in takers for offer in survey.possible_offers}
        if sum(it.available(resource) for it in spare.values()) < amount:
            return NotEnoughForAll(resource)
    return None


def _telling_refusals(survey: Survey) -> Sequence[Refusal]:
    """Nobody means a launcher for the nodes that are marked for GPU pods, unless there are no others."""
    if survey.role.shape.gpus:
        return survey.refusals

    def is_marked(refusal: Refusal) -> bool:
        return any(map(_is_the_mark_of_gpu_nodes, refusal.reasons))

    job_allows = survey.node_filter.job_allows
    return [it for it in survey.refusals if job_allows(it.node) and not is_marked(it)] or survey.refusals


def _is_the_mark_of_gpu_nodes(reason: Reason) -> bool:
    return isinstance(reason, Untolerated) and reason.taint.marks_gpus


def _roomiest_of_the_short(survey: Survey) -> list[Refusal]:
    """All the reasons of the nodes that come nearest to having enough GPUs."""
    job_allows = survey.node_filter.job_allows
    open_ones = (short for short in survey.too_few_gpus if short[0].is_open and job_allows(short[0]))
    candidates = list(islice(open_ones, _SHORT_NODES_EXAMINED)) or survey.chosen_and_short or survey.too_few_gpus
    needs = Needs(survey.role.shape)
    if all(needs.are_beyond(node) for node, _ in candidates):  # those that have its RDMA, say, may be the fullest
        large_ones = (short for short in survey.chosen_and_short if not needs.are_beyond(short[0]))
        candidates = list(islice(large_ones, _SHORT_NODES_EXAMINED)) or candidates
    outcomes = [survey.node_filter.check(node, pool) for node, pool in candidates[:_SHORT_NODES_EXAMINED]]
    return [outcome for outcome in outcomes if isinstance(outcome, Refusal)]


def _binding_reasons(survey: Survey, refusals: Sequence[Refusal]) -> list[Reason]:
    """One reason of each kind, but every taint that a job of several members may have to get past."""
    binding: list[Reason] = []
    for alike in _nearest_refusals(survey, refusals):
        already_named = set(map(subject_of, binding))
        best = max(alike, key=_left_of_what_is_short)
        hardest_first = sorted(best.reasons, key=_is_the_mark_of_gpu_nodes)  # for which one line in a file will do
        binding += [reason for reason in hardest_first if subject_of(reason) not in already_named]
        for refusal in alike[: survey.role.members] if survey.role.members > 1 else ():
            binding += [it for it in refusal.reasons if isinstance(it, Untolerated) and it not in binding]
    # Beside a sure obstacle, what is merely unjudged explains nothing.
    return [reason for reason in binding if not isinstance(reason, Unjudged)] or binding


def _nearest_refusals(survey: Survey, refusals: Sequence[Refusal]) -> list[list[Refusal]]:
    """Grouped by their kinds of reason. A group is left out if another has only some of its kinds, and so is nearer."""
    by_kinds: dict[frozenset[Hashable], list[Refusal]] = {}
    for refusal in refusals:
        by_kinds.setdefault(frozenset(map(subject_of, refusal.reasons)), []).append(refusal)
    nearest = [alike for kinds, alike in by_kinds.items() if not any(other < kinds for other in by_kinds)]
    its_own = sum(len(alike) for kinds, alike in by_kinds.items() if kinds.isdisjoint(_BARS))
    return sorted(nearest, key=lambda alike: _distance(survey, alike, its_own))


def _left_of_what_is_short(refusal: Refusal) -> int:
    return next((reason.free for reason in refusal.reasons if isinstance(reason, TooLittle)), 0)


def _distance(survey: Survey, alike: Sequence[Refusal], its_own: int) -> tuple[bool, bool, bool, bool, int]:
    """A node that the job never wanted, or that could never hold it, explains less than a full one that could.

    So do the nodes that are barred to it, where they are fewer than `its_own`, the ones that it may use.
    """
    subjects = set(map(subject_of, alike[0].reasons))
    is_unwanted = not survey.node_filter.job_allows(alike[0].node)
    needs, gpus = Needs(survey.role.shape), survey.role.shape.gpus
    are_too_small = all(needs.are_beyond(it.node) or it.pool.capacity < gpus for it in alike)
    is_a_side_issue = NodeClosed in subjects or (not subjects.isdisjoint(_BARS) and len(alike) < its_own)
    return is_unwanted, are_too_small, is_a_side_issue, "gpu" in subjects, len(subjects)


def _of_the_whole_job(reason: Reason, survey: Survey, snapshot: Snapshot, is_empty: bool) -> Reason:
    if isinstance(reason, TooFewGpus):
        return _gpu_shortage(survey, snapshot, is_empty)
    if is_empty and isinstance(reason, TooLittle) and reason.resource != "pods":
        return NodesTooSmall(reason.free, reason.needed, resource=reason.resource)
    if isinstance(reason, TooLittle) and reason.resource in ("cpu", "memory") and not survey.role.shape.gpus:
        return NotEnoughForAll(reason.resource)  # and not "beside the free GPUs"
    return reason


def _gpu_shortage(survey: Survey, snapshot: Snapshot, is_empty: bool) -> Reason:
    role = survey.role
    if is_empty:
        largest = max(pool.vacant for _, pool in survey.chosen_and_short or survey.too_few_gpus)
        return NodesTooSmall(largest, role.shape.gpus, better_nodes_excluded=bool(survey.refusals))
    request = role.shape, role.partitions or survey.job.partitions  # all that `_too_few_free` may depend on
    known = _known_shortages(snapshot)
    if request not in known:
        known[request] = _too_few_free(survey)
    if any(refusal.pool.free for refusal in survey.refusals):
        return replace(known[request], better_nodes_excluded=True)
    return known[request]


@once_per_snapshot
def _known_shortages(snapshot: Snapshot) -> dict[Hashable, TooFewFree]:
    """Each is costly: on a full cluster, it sums up nearly every node."""
    return {}


def _too_few_free(survey: Survey) -> TooFewFree:
    pools = [pool for _, pool in survey.chosen_and_short or survey.too_few_gpus]
    # Kinds are never added up. Where one resource name serves several, `free` too speaks of whole GPUs.
    kinds = {pool.kind for pool in pools}
    kind = "whole" if "whole" in kinds else min(kinds, default=None)
    with_some = [pool for pool in pools if pool.free and pool.kind == kind]
    return TooFewFree(
        free=sum(pool.free for pool in with_some),
        nodes=len(with_some),
        most_on_one=max((min(pool.free, pool.vacant) for pool in with_some), default=0),
        needed=survey.role.shape.gpus,
        better_nodes_excluded=len(pools) < len(survey.too_few_gpus),
    )
