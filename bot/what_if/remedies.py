"""Single changes that would start a job now. The engine confirms each."""

import math
from bisect import bisect_left
from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import cache
from itertools import accumulate
from typing import Literal, NamedTuple

from msgspec.structs import replace

from bot.engine import (
    Judgement,
    Placement,
    Risks,
    can_be_steered,
    copies,
    emptied,
    find_placement,
    judge,
    offers_and_refusals,
    on_the_safest_nodes,
    risk_of,
    taints_of_flavors,
)
from bot.model import Job, Offer, Refusal, Reservation, Shape, Snapshot, Taint, Toleration
from bot.model.identities import identities_of
from bot.model.jobs import ANY_NODE
from bot.model.narrowing import narrowed_like
from bot.model.per_snapshot import once_per_snapshot
from bot.model.queues import NOT_PREEMPTIBLE, PREEMPTIBLE, Queue
from bot.model.reasons import (
    NodesTooSmall,
    OneShareEach,
    OutOfBounds,
    OverQuota,
    RunsIntoReservation,
    SetAside,
    Untolerated,
    subject_of,
)
from bot.model.units import DAY, GIB, HOUR, MINUTE

Change = Literal[
    "split",
    "any_domain",
    "less_memory",
    "fewer_cpus",
    "another_model",
    "another_partition",
    "whole_card",
    "any_node",
    "fewer_gpus",
    "scaled_down",
    "fewer_members",
    "toleration",
    "preemptible_priority",
    "preemptible",
    "shorter_time",
    "own_reservation",
]

_ABOUT_ROOM = ("resources", "priority", "maintenance")
TIME_TO_SUBMIT = 15 * MINUTE  # what we offer must work ten minutes later, though what we saw may be some minutes old
# A time limit of at least the first is rounded down to a multiple of the second.
_PLAIN_LIMITS = ((2 * DAY, 12 * HOUR), (4 * HOUR, HOUR), (HOUR, 30 * MINUTE), (5 * MINUTE, 5 * MINUTE), (0, MINUTE))


class Remedy(NamedTuple):
    change: Change
    job: Job  # as changed
    placement: Placement
    taints: tuple[Taint, ...] = ()  # to tolerate
    reservation: Reservation | None = None  # to run in


def remedies_for(snapshot: Snapshot, job: Job, judgement: Judgement) -> list[Remedy]:
    has_room = judgement.placement is not None and judgement.verdict != "unknown"
    if has_room or is_held_back(job, judgement):
        return []
    is_too_big = _most_gpus_on_a_node(judgement) is not None
    if not job.has_rules and all(role.shape.gpus for role in job.roles):  # or else the full nodes matter too
        snapshot = with_vacancies(snapshot)
    finder = _RemedyFinder(snapshot, job, judgement)
    if len(job.roles) > 1:
        return list(filter(None, [finder.preemptible(), finder.fewer_members()]))
    found = [
        finder.preemptible(),
        finder.shorter_time(),
        finder.split() if is_too_big else None,
        finder.less_memory(),
        finder.fewer_cpus(),
        finder.other_nodes(),
        finder.fewer_gpus(),
        finder.whole_card(),
        finder.fewer_members(),
        finder.any_domain(),
        finder.toleration(),
        *finder.own_reservations(),
    ]
    return [remedy for remedy in found if remedy]


def split_for_later(snapshot: Snapshot, job: Job, judgement: Judgement) -> Job | None:
    """For a job that is too big for any node: the fewest nodes that could take it once there is room."""
    largest = _most_gpus_on_a_node(judgement) or 0
    splits = _splits(job, largest) if len(job.roles) == 1 else ()
    return next((split for split in splits if find_placement(emptied(snapshot, split), split)), None)


def _splits(job: Job, most_on_a_node: int) -> Iterator[Job]:
    """The job divided evenly over more nodes, the fewest first."""
    if not job.one_per_node:
        job = replace(job, spread="own nodes of one model")
    for gpus in range(min(job.shape.gpus - 1, most_on_a_node), 0, -1):
        if job.gpus % gpus == 0:
            yield job.with_shape(scaled(job.shape, gpus)).with_members(job.gpus // gpus)


@once_per_snapshot
def with_vacancies(snapshot: Snapshot) -> Snapshot:
    return copies.with_nodes(snapshot, (node for node in snapshot.nodes if node.has_vacancies))


def on_any_model(shape: Shape) -> Shape | None:
    """The shape freed of its model and its nodes. None if it is tied to neither. What was left out stays out."""
    if not (shape.picks_nodes or shape.model or shape.gpu_memory_gb):
        return None
    resource = None if shape.model else shape.resource  # a Slurm resource such as gpu:a100 names the model too
    freed = replace(shape, model=None, gpu_memory_gb=None, node_choices=ANY_NODE, resource=resource)
    return narrowed_like(freed, shape)


def plain_limit(seconds: float) -> int:
    """Rounded down to a figure that someone would type."""
    step = next(step for least, step in _PLAIN_LIMITS if seconds >= least)
    return int(seconds // step * step)


def lasting(snapshot: Snapshot, remedy: Remedy) -> Remedy | None:
    """The remedy on nodes that will still have time for the job once it is submitted, if there are any."""
    job = remedy.job
    if remedy.reservation or all(_lasts(snapshot, job, offer) for offer in remedy.placement.offers):
        return remedy
    if not remedy.placement.is_sure:  # nor would it be on fewer nodes
        return None
    placement = find_placement(_with_lasting_nodes(snapshot, job), job)
    return remedy._replace(placement=placement) if placement and placement.is_sure else None


def at_least_risk(snapshot: Snapshot, remedy: Remedy, risks: Risks) -> Remedy:
    """The same change, on safer nodes if some are as sure to take it."""
    job, placement = remedy.job, remedy.placement
    risk = risk_of(placement.offers, risks)
    if not risk or remedy.reservation or not can_be_steered(job):
        return remedy
    snapshot = _with_lasting_nodes(snapshot, job)
    other = on_the_safest_nodes(snapshot, judge(snapshot, job), risks).placement
    if other and other.unjudged == placement.unjudged and risk_of(other.offers, risks) < risk:
        return remedy._replace(placement=other)
    return remedy


def _with_lasting_nodes(snapshot: Snapshot, job: Job) -> Snapshot:
    offers = (it for it in offers_and_refusals(snapshot, job) if isinstance(it, Offer))
    return copies.with_nodes(snapshot, (offer.node for offer in offers if _lasts(snapshot, job, offer)))


def _lasts(snapshot: Snapshot, job: Job, offer: Offer) -> bool:
    submitted_at = snapshot.observed_at + TIME_TO_SUBMIT
    return offer.max_seconds(submitted_at) >= min(job.seconds or 0, offer.max_seconds(-math.inf))


def longest_time_now(snapshot: Snapshot, job: Job) -> float | None:
    """The longest time limit that would let it start now, if that is shorter than its own."""
    submitted_at = snapshot.observed_at + TIME_TO_SUBMIT
    offers = [it for it in offers_and_refusals(snapshot, replace(job, seconds=MINUTE)) if isinstance(it, Offer)]
    offers.sort(key=lambda offer: -offer.max_seconds(submitted_at))
    too_few = bisect_left(list(accumulate(offer.members for offer in offers)), job.roles[0].members)
    limits = {offer.max_seconds(submitted_at) for offer in offers[too_few:]}  # a longer one leaves it too few nodes
    shorter = [plain_limit(limit) for limit in limits if MINUTE <= limit < (job.seconds or math.inf)]

    def with_limit(seconds: int) -> Remedy | None:
        """On the nodes that will still allow so long. Some may not go together, being of other partitions or models."""
        nodes = (offer.node for offer in offers if offer.max_seconds(submitted_at) >= seconds)
        changed = replace(job, seconds=seconds)
        placement = find_placement(copies.with_nodes(snapshot, nodes), changed)
        return Remedy("shorter_time", changed, placement) if placement else None

    remedy = _largest_of(shorter, with_limit)
    return remedy.job.seconds if remedy else None


def is_held_back(job: Job, judgement: Judgement) -> bool:
    """Whether the scheduler holds it for something that neither room nor a change of its shape would lift."""
    if job.wait is None:
        return False
    if job.wait.cause == "quota":
        return not any(isinstance(cause, OverQuota | SetAside) for cause in judgement.causes)
    return job.wait.cause not in _ABOUT_ROOM and not job.wait.reason.is_about_its_shape


class _RemedyFinder:
    def __init__(self, snapshot: Snapshot, job: Job, judgement: Judgement) -> None:
        self._snapshot = snapshot
        self._job = job
        self._shape = job.shape
        self._survey = judgement.survey
        # A real workload may have something unjudged that no change removes, so for it a maybe is some help.
        self._must_be_sure = job.shape.is_typed or judgement.placement is not None

    def split(self) -> Remedy | None:
        remedies = (self._changed("split", split) for split in _splits(self._job, self._most_vacant()))
        return next(filter(None, remedies), None)

    def any_domain(self) -> Remedy | None:
        (role,) = self._job.roles
        if not role.same:
            return None
        return self._changed("any_domain", replace(self._job, roles=(replace(role, same=None),)))

    def less_memory(self) -> Remedy | None:
        left = self._left_where_only_short_of("memory", GIB)
        return _largest_of(left, lambda memory: self._reshaped("less_memory", _with_memory(self._shape, memory)))

    def fewer_cpus(self) -> Remedy | None:
        left = self._left_where_only_short_of("cpu", 1000)
        return _largest_of(left, lambda milli: self._reshaped("fewer_cpus", self._shape.asking(cpu=milli)))

    def other_nodes(self) -> Remedy | None:
        anywhere = on_any_model(self._shape)
        change: Change = "any_node" if self._shape.picks_nodes else "another_model"
        return self._reshaped(change, anywhere) if anywhere else None

    def fewer_gpus(self) -> Remedy | None:
        shape = self._shape
        fewer = range(min(shape.gpus, self._most_vacant() + 1))
        remedy = _largest_of(fewer, lambda gpus: self._reshaped("fewer_gpus", replace(shape, gpus=gpus)))
        if remedy or not shape.amounts["cpu"]:
            return remedy
        return _largest_of(fewer, lambda gpus: self._reshaped("scaled_down", scaled(shape, gpus)))

    def whole_card(self) -> Remedy | None:
        """Whoever asks for several shares of a card wants more compute, and only this gives it."""
        if not any(OneShareEach() in miss.reasons for miss in self._survey.refusals):
            return None
        whole = Shape(amounts=self._shape.amounts, tolerations=self._shape.tolerations)
        return self._reshaped("whole_card", narrowed_like(whole, self._shape))

    def fewer_members(self) -> Remedy | None:
        most = self._job.roles[0].members - 1
        is_over_quota = any(isinstance(it, OverQuota) for miss in self._survey.refusals for it in miss.reasons)
        if not is_over_quota and len(self._job.roles) == 1:
            most = min(most, self._survey.members_with_room)
        return _largest_of(
            range(most + 1), lambda members: self._changed("fewer_members", self._job.with_members(members))
        )

    def toleration(self) -> Remedy | None:
        choices = taints_of_flavors(self._snapshot, self._job)
        if tainted := self._refused_only_for(Untolerated):
            nearest = min(tainted, key=lambda miss: (len(miss.reasons), -miss.pool.vacant))
            choices.append(tuple(reason.taint for reason in nearest.reasons if isinstance(reason, Untolerated)))
        return next(filter(None, map(self._tolerating, choices)), None)

    def _tolerating(self, taints: tuple[Taint, ...]) -> Remedy | None:
        shape = self._shape.tolerating(Toleration(taint.key, taint.value) for taint in taints)
        remedy = self._reshaped("toleration", shape)
        return remedy and remedy._replace(taints=taints)

    def preemptible(self) -> Remedy | None:
        if NOT_PREEMPTIBLE not in self._survey.job.traits:
            return None
        if NOT_PREEMPTIBLE in self._job.traits:  # by its own word, which no class overrides
            return self._changed("preemptible", self._job.with_trait(*PREEMPTIBLE))
        classes = self._snapshot.queues.get(self._job.trait("gang-queue"), Queue()).preemptible
        name = next((name for name, is_preemptible in classes.items() if is_preemptible), None)
        if name is None:
            return None
        changed = self._job.with_trait("priority-class", name).with_trait("gang-priority", name)
        return self._changed("preemptible_priority", changed)

    def shorter_time(self) -> Remedy | None:
        is_too_long = self._refused_only_for(RunsIntoReservation, (OutOfBounds, "time"), OverQuota)
        is_claimed = any(offer.claimed_at for offer in self._survey.offers)
        if not (is_too_long or is_claimed):
            return None
        seconds = longest_time_now(self._snapshot, self._job)
        return self._changed("shorter_time", replace(self._job, seconds=seconds)) if seconds else None

    def own_reservations(self) -> Iterator[Remedy]:
        snapshot, job = self._snapshot, self._job
        own_names = set()
        for traits in identities_of(snapshot, job):
            own_names |= {traits.get("user"), traits.get("team")}
        for window in snapshot.reservations:
            if window.maintenance or window.start > snapshot.observed_at or own_names.isdisjoint(window.owners):
                continue
            reserved = [node for node in snapshot.nodes if node.name in window.nodes and node.state == "reserved"]
            opened = copies.with_nodes(snapshot, (replace(node, refuses_all=False, bookings=()) for node in reserved))
            placement = find_placement(opened, job)
            if placement and (placement.is_sure or not self._must_be_sure):
                yield Remedy("own_reservation", job, placement, reservation=window)

    def _most_vacant(self) -> int:
        return max((pool.vacant for node in self._snapshot.nodes for pool in node.pools), default=0)

    def _refused_only_for(self, *subjects: Hashable) -> list[Refusal]:
        allowed = set(subjects)
        return [miss for miss in self._survey.refusals if allowed.issuperset(map(subject_of, miss.reasons))]

    def _left_where_only_short_of(self, resource: str, unit: int) -> list[int]:
        return [miss.node.free_of(resource) // unit * unit for miss in self._refused_only_for(resource)]

    def _reshaped(self, change: Change, shape: Shape) -> Remedy | None:
        return self._changed(change, self._job.with_shape(shape))

    def _changed(self, change: Change, job: Job) -> Remedy | None:
        placement = find_placement(self._snapshot, job)
        if placement is None or (self._must_be_sure and not placement.is_sure):
            return None
        return Remedy(change, job, placement)


def _with_memory(shape: Shape, nbytes: int) -> Shape:
    left_to_defaults = tuple(resource for resource in shape.left_to_defaults if resource != "memory")
    shape = replace(shape, memory_per_cpu=None, takes_all_memory=False, left_to_defaults=left_to_defaults)
    return shape.asking(memory=nbytes)


def scaled(shape: Shape, gpus: int) -> Shape:
    smaller = {it: shape.amounts[it] * gpus // shape.gpus for it in ("cpu", "memory") if it in shape.amounts}
    return replace(shape.asking(**smaller), gpus=gpus)


def _most_gpus_on_a_node(judgement: Judgement) -> int | None:
    """None unless the job is too big for any node."""
    too_small = [cause for cause in judgement.causes if isinstance(cause, NodesTooSmall)]
    return next((cause.largest for cause in too_small if cause.resource == "gpu"), None)


def _largest_of(amounts: Iterable[int], remedy_with: Callable[[int], Remedy | None]) -> Remedy | None:
    """The remedy of the largest amount above 0. Less fits no worse, except under a minimum, so halving finds it."""
    remedy_with = cache(remedy_with)
    ascending = sorted(set(amounts) - {0})
    if ascending and (largest := remedy_with(ascending[-1])):
        return largest
    with_one = bisect_left(ascending, True, key=lambda amount: remedy_with(amount) is None)
    return remedy_with(ascending[with_one - 1]) if with_one else None
