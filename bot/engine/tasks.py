"""How many tasks of a sweep start together, and what keeps out the next one."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Literal, NamedTuple

from msgspec.structs import replace

from bot.engine.filters.capacity import Needs, room_of
from bot.engine.fitting import as_the_scheduler_sees_it, find_placement
from bot.engine.gates.kueue.flavors import queue_of
from bot.engine.gates.quotas import Charge, charges
from bot.engine.survey import Survey, survey_roles
from bot.model import Job, Offer, Snapshot
from bot.model.identities import identities_of, identity_for
from bot.model.reasons import OverQuota
from bot.model.rules import SUBMITTED

Cap = OverQuota | Literal["throttle", "quota", "room"] | None  # "quota" is one that we can't name


class AtOnce(NamedTuple):
    tasks: int
    cap: Cap  # None if all of them start


def _one_task(job: Job) -> Job:
    """A manifest's members are the pods that run side by side, and each of those is a task."""
    return job.cut_to(1) if job.written_for == "pod" else job


def tasks_at_once(snapshot: Snapshot, job: Job, with_doubts: bool = False) -> AtOnce:
    """Only on the nodes that are sure to take a task, unless `with_doubts`."""
    allowed = min(job.tasks, (job.array and job.array.at_once) or job.tasks)
    task = as_the_scheduler_sees_it(snapshot, _one_task(job))
    if task.stopped_by:
        return AtOnce(0, None)
    survey = survey_roles(snapshot, task)[0]
    groups = [[offer for offer in group if with_doubts or not offer.unjudged] for group in survey.groups]
    if survey.scheduler_picks_group:  # they all follow the first
        groups = groups[:1]

    filling = _Filling(snapshot, survey)
    started = 0
    for group in groups:
        started += filling.start(group, allowed - started)
    if queue_of(snapshot, job) and (let_in := _let_in_by_its_queue(snapshot, _one_task(job), started)) < started:
        return AtOnce(let_in, "quota")
    if started == allowed:
        return AtOnce(started, "throttle" if allowed < job.tasks else None)
    return AtOnce(started, filling.quota_reached or _quota_that_refuses(survey) or "room")


def _quota_that_refuses(survey: Survey) -> OverQuota | None:
    """Where that alone keeps it off some node."""
    for refusal in survey.refusals:
        over = [reason for reason in refusal.reasons if isinstance(reason, OverQuota)]
        if over and len(over) == len(refusal.reasons):
            return over[0]
    return None


def _let_in_by_its_queue(snapshot: Snapshot, task: Job, most: int) -> int:
    """What a queue may borrow is no fixed limit, so it is asked about so many tasks as one job."""

    def is_too_many(tasks: int) -> bool:
        together = replace(task.with_members(tasks * task.members), spread="anywhere")
        return find_placement(snapshot, together) is None

    return bisect_left(range(1, most + 1), True, key=is_too_many)


class _Filling:
    """The nodes' room and the quotas, as tasks take them up."""

    def __init__(self, snapshot: Snapshot, survey: Survey) -> None:
        self.quota_reached: OverQuota | None = None
        self._snapshot = snapshot
        self._task = survey.job
        self._members = survey.role.members
        self._seated: Counter[str] = Counter()  # members, by node
        self._charged: Counter[int] = Counter()  # by the quota's identity, in parts of which a task has `_members`
        self._charges: dict[Hashable, list[Charge]] = {}

    def start(self, offers: Sequence[Offer], most: int) -> int:
        """Start up to so many tasks on these nodes, and say how many that was."""
        seats = [max(0, self._seats(offer) - self._seated[offer.node.name]) for offer in offers]
        tasks = min(most, _tasks_seated(seats, self._members))
        members = 0
        for offer, on_node in zip(offers, seats, strict=True):
            members += self._seat(offer, min(on_node, tasks, tasks * self._members - members))
        return members // self._members

    def _seats(self, offer: Offer) -> int:
        """An offer is for the members of one job. A node may take one each of several jobs."""
        shape = offer.admission.shape
        if not self._task.one_per_node:
            return offer.members
        may_take_the_node = shape.exclusive == "job" or shape.takes_all_memory or "memory" in shape.left_to_defaults
        if may_take_the_node:
            return 1
        return Needs(shape, self._task.priority).members_in(room_of(offer), offer.node)

    def _seat(self, offer: Offer, members: int) -> int:
        """As many of these members as the quotas let in."""
        if not members:
            return 0
        shared = self._charges_on(offer)
        for charge in shared:
            left = charge.left * self._members - self._charged[id(charge.quota)]
            if self._cost(charge, offer, members) > max(0, left):
                self.quota_reached = charge.as_reason
                members = 0 if charge.quota.resource == "nodes" else max(0, left) // charge.asked
        for charge in shared if members else ():
            self._charged[id(charge.quota)] += self._cost(charge, offer, members)
        self._seated[offer.node.name] += members
        return members

    def _cost(self, charge: Charge, offer: Offer, members: int) -> int:
        if charge.quota.resource != "nodes":
            return members * charge.asked
        # A node counts once, however many tasks run on it.
        owner = self._traits_on(offer).get(charge.quota.per, "")
        is_counted = self._seated[offer.node.name] or offer.node.name in charge.quota.nodes_in_use.get(owner, ())
        return 0 if is_counted else self._members

    def _charges_on(self, offer: Offer) -> list[Charge]:
        """What one task takes from each quota that the tasks share."""
        shape = offer.admission.shape
        key = offer.admission.partition_name, shape, offer.pool.resource, offer.pool.aliases
        if key not in self._charges:
            every = charges(
                self._snapshot.quotas, self._traits_on(offer), self._task.with_shape(shape), shape, offer.pool
            )
            self._charges[key] = [charge for charge in every if _adds_up(charge)]
        return self._charges[key]

    def _traits_on(self, offer: Offer) -> dict[str, str]:
        options, partition = identities_of(self._snapshot, self._task), offer.admission.partition
        return dict((partition and identity_for(partition, options)) or options[0])


def _adds_up(charge: Charge) -> bool:
    quota = charge.quota
    is_for_each = quota.per in ("job", "node") or quota.resource == "time" or quota.is_minimum
    is_no_ceiling = quota.most_now is None or quota.may_be_overrun or quota.resource == SUBMITTED
    return bool(charge.asked) and not is_for_each and not is_no_ceiling


def _tasks_seated(seats: Sequence[int], members: int) -> int:
    """No task has two members on one node."""
    tasks = sum(seats) // members
    while (fewer := sum(min(on_node, tasks) for on_node in seats) // members) < tasks:
        tasks = fewer
    return tasks
