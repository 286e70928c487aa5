"""What Kueue does with a job. It gives each role its flavors, and their quotas then say whether the job is over."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from bot.engine.empty import emptied
from bot.engine.gates.kueue.flavor_choice import Choice, Demand, FlavorChooser
from bot.engine.gates.kueue.flavors import in_flavor, pools_for, queue_of, requests_of, suitable, why_none_suits
from bot.engine.gates.kueue.line import applicant_of, strict_heads
from bot.engine.gates.kueue.nodes import NodeSearch, members_of
from bot.engine.gates.kueue.reclaiming import victims_for
from bot.engine.gates.quotas import charges
from bot.model import Job, Member, Pool, Snapshot, Unjudged
from bot.model.amounts import BASICS
from bot.model.cohorts import Ledger, Usage
from bot.model.jobs import key_of
from bot.model.per_snapshot import once_per_snapshot
from bot.model.queues import Admitted, Flavor
from bot.model.reasons import BehindInQueue, Obstacle, QueueRefuses

_IN_DOUBT = Unjudged("queue_rules")


class Decision(NamedTuple):
    job: Job
    is_admitted: bool = False
    victims: Sequence[Admitted] = ()  # whom it would preempt
    needs_nodes: bool = False  # to be admitted at all, so the scheduler never gets to preempt for it


def through_kueue(snapshot: Snapshot, job: Job) -> Job:
    return _decide(snapshot, job).job


def as_large_as_it_preempts_for(snapshot: Snapshot, job: Job) -> Job:
    """Kueue would rather preempt than start a job with fewer members. Any other job stays as it is."""
    if not job.least_members or not queue_of(snapshot, job):
        return job
    sizes = range(job.members, job.least_members - 1, -1)
    first = bisect_left(sizes, True, key=lambda members: _decide(snapshot, job.cut_to(members)).is_admitted)
    if first == len(sizes):
        return job
    largest = job.cut_to(sizes[first])
    return largest if _decide(snapshot, largest).victims else job


def preempted_by_its_queue(snapshot: Snapshot, job: Job) -> tuple[list[Member], Job] | None:
    """Whom Kueue would preempt, and the job as it then lets it out. None if preempting is left to the scheduler."""
    decision = _decide(snapshot, as_large_as_it_preempts_for(snapshot, job))
    if not (decision.victims or decision.needs_nodes):
        return None
    return members_of(snapshot, decision.victims), decision.job.with_trait("queue", "")


def waits_within_its_quota(snapshot: Snapshot, job: Job) -> bool:
    """For its turn, a flavor or its cohort. Its queue's quota in all, which forecasts go by, doesn't hold it."""
    if not queue_of(snapshot, job):
        return False
    job = through_kueue(snapshot, job)
    if any(isinstance(obstacle, BehindInQueue) for obstacle in job.stopped_by):
        return True
    pool = next(iter(pools_for(snapshot, job.shape)), Pool(""))
    owed = charges(snapshot.quotas, {**dict(job.traits), "team": job.team or ""}, job, job.shape, pool)
    exceeded = [charge.quota for charge in owed if charge.is_exceeded]
    return bool(exceeded) and all(quota.is_detail for quota in exceeded)


def _decide(snapshot: Snapshot, job: Job) -> Decision:
    name = queue_of(snapshot, job)
    if not name:
        return Decision(job)
    local = snapshot.queues.get(name)
    if local and local.cluster_queue:
        return Application(snapshot, job.with_trait("queue", name), ledger_of(snapshot)).decide()
    if local or not snapshot.queue_tree.queues:
        return Decision(job.with_unjudged(_IN_DOUBT))
    if any(gap.hides_rules for gap in snapshot.gaps):
        return Decision(job.with_unjudged(Unjudged("no_such_queue", name)))
    return Decision(job.kept_out_by(QueueRefuses(name, "missing")))


class Application:
    """One job before its queue."""

    def __init__(self, snapshot: Snapshot, job: Job, ledger: Ledger) -> None:
        self._snapshot, self._tree, self._job = snapshot, snapshot.queue_tree, job
        self._name = job.trait("queue")
        self._local = snapshot.queues[self._name]
        self._queue = self._tree.queues[self._local.cluster_queue]
        self._ledger = ledger
        self.applicant = applicant_of(snapshot, job, self._queue)
        self._demands: list[Demand] = []
        self._refusals: list[Obstacle] = []
        self._is_judged = self._local.is_judged
        self._check_who_asks()
        for index, _ in sorted(enumerate(job.roles), key=lambda numbered: numbered[1].position):
            self._add_demands(index)

    def _check_who_asks(self) -> None:
        if not self._local.admits_its_team:
            self._refusals.append(QueueRefuses(self._name, "team"))
        named = "" if self._job.wait else self._job.trait("queue-priority")
        if named and not self._tree.priorities:
            self._is_judged = False
        elif named and named not in self._tree.priorities:
            self._refusals.append(QueueRefuses(self._name, "priority", named))

    def _add_demands(self, index: int) -> None:
        role = self._job.roles[index]
        requests = requests_of(self._snapshot, self._queue, role)
        for group in self._queue.groups:
            amounts = {resource: requests.pop(resource) for resource in sorted(group.resources & requests.keys())}
            if amounts and (flavors := suitable(self._snapshot, self._queue, group, role)):
                line = flavors if role.shape.is_typed else group.flavors
                self._demands.append(Demand(index, amounts, flavors, line, role.shape.is_typed))
            elif amounts:
                self._refusals.append(why_none_suits(self._snapshot, self._name, group, role))
        if role.shape.share:  # Kueue sees a part of a card as other resources, or not at all
            self._is_judged = False
        requests.pop("pods", None)  # which it counts only where it has quota for them
        for resource in requests:
            self._note_lack_of_quota(resource, is_gpu=resource not in role.shape.amounts)

    def _note_lack_of_quota(self, resource: str, is_gpu: bool) -> None:
        """Kueue's configuration, which we don't read, may ignore a resource, or count GPUs under another name."""
        needs_quota = self._tree.needs_quota.get(resource)
        if is_gpu and (needs_quota is False or "/" not in resource):  # the second is a claim's
            self._is_judged = False
        elif is_gpu or needs_quota or (needs_quota is None and resource in BASICS):
            self._refusals.append(QueueRefuses(self._name, "resource", resource))
        elif needs_quota is None:
            self._job = self._job.with_unjudged(Unjudged("limit", resource, about="ignored"))

    def choices(self) -> Iterator[Choice]:
        if not self._refusals:
            yield from FlavorChooser(self._tree, self._ledger, self.applicant, self._demands).choices()

    def decide(self) -> Decision:
        if not self._is_judged:
            self._job = self._job.with_unjudged(_IN_DOUBT)
        if self._refusals:
            return Decision(replace(self._job, stopped_by=(*self._job.stopped_by, *dict.fromkeys(self._refusals))))
        if head := self._head_before_it():
            return Decision(self._job.kept_out_by(BehindInQueue(head.trait("queue"), head.label)))
        failures = []
        for choice in self.choices():
            decision = self._try(choice)
            if decision.is_admitted:
                return decision
            failures.append(decision)
        return failures[0]

    def _head_before_it(self) -> Job | None:
        head = strict_heads(self._snapshot).get(self._queue.name)
        if head is None or key_of(head) == key_of(self._job) or self._local.is_stopped:
            return None
        return head if applicant_of(self._snapshot, head, self._queue).turn <= self.applicant.turn else None

    def _try(self, choice: Choice) -> Decision:
        job, placed = self.in_flavors(choice)
        if not all(flavor.levels for flavor in placed.values()):
            job = job.with_unjudged(_IN_DOUBT)
        nodes = NodeSearch(self._snapshot, job, placed)
        failure = Decision(next(nodes.arrangements()), needs_nodes=bool(placed))
        if not choice.is_possible or self._local.is_stopped:
            return failure

        victims: list[Admitted] = []
        arranged = nodes.arranged() if placed else job
        if not (arranged and self._ledger.has_room(self._queue.name, choice.usage)):
            has_nodes = nodes.has_nodes if placed else None
            victims = victims_for(self._tree, self._ledger, self.applicant, choice.usage, has_nodes)
            if not victims:
                return failure._replace(job=arranged or failure.job)
            arranged = (nodes.arranged(victims) if placed else None) or job
        return self._after_other_queues(Decision(arranged, True, victims, needs_nodes=bool(placed)), choice)

    def _after_other_queues(self, decision: Decision, choice: Choice) -> Decision:
        """Each time that Kueue goes round, it first sets aside what the heads of strict queues wait for."""
        ledger, job = self._ledger, decision.job
        for victim in decision.victims:
            ledger = ledger.after(victim.queue, victim.usage, -1)
        for claim in _claims(self._snapshot):
            if claim.queue == self._queue.name or claim.turn > (choice.reach, *self.applicant.turn):
                continue
            ledger = ledger.after(claim.queue, claim.usage)
            if not ledger.has_room(self._queue.name, choice.usage):
                return Decision(job.kept_out_by(claim.as_reason))
            if not claim.with_nodes.isdisjoint(flavor.name for flavor in choice.flavors):
                job = job.with_unjudged(_IN_DOUBT)
        return decision._replace(job=job)

    def in_flavors(self, choice: Choice) -> tuple[Job, dict[int, Flavor]]:
        """With the flavors that place their pods, by role."""
        roles = list(self._job.roles)
        placed = {}
        for demand, flavor in zip(self._demands, choice.flavors, strict=True):
            role = roles[demand.role]
            roles[demand.role] = replace(role, shape=in_flavor(role.shape, flavor))
            if flavor.places_pods:
                placed[demand.role] = flavor
        return replace(self._job, roles=tuple(roles)), placed


@once_per_snapshot
def ledger_of(snapshot: Snapshot) -> Ledger:
    return Ledger(snapshot.queue_tree.branches, snapshot.quotas)


class _Claim(NamedTuple):
    queue: str
    turn: tuple[int, int, float]
    usage: Usage
    with_nodes: frozenset[str]  # the flavors in which it sets nodes aside too, and we can't tell which
    as_reason: BehindInQueue


@once_per_snapshot
def _claims(snapshot: Snapshot) -> list[_Claim]:
    """A queue that can always take its quota back has no need to set any aside."""
    heads = [
        head for name, head in strict_heads(snapshot).items() if snapshot.queue_tree.queues[name].reclaims != "Any"
    ]
    return sorted(filter(None, (_claim_of(snapshot, head) for head in heads)), key=lambda claim: claim.turn)


def _claim_of(snapshot: Snapshot, head: Job) -> _Claim | None:
    application = Application(snapshot, head, ledger_of(snapshot))
    choice = next(application.choices(), None)
    if choice is None or not choice.is_possible:
        return None
    job, placed = application.in_flavors(choice)
    if placed and not NodeSearch(emptied(snapshot, job), job, placed).arranged():
        return None
    ledger, name = ledger_of(snapshot), application.applicant.queue.name
    usage = {}
    for slot, amount in choice.usage.items():
        own = ledger.allotment(name, slot)
        may_borrow = own.borrowing_limit if choice.reach else 0
        most = amount if may_borrow is None else own.quota + may_borrow - ledger.used(name, slot)
        usage[slot] = max(0, min(amount, most))
    turn = choice.reach, *application.applicant.turn
    with_nodes = frozenset(flavor.name for flavor in placed.values())
    return _Claim(name, turn, usage, with_nodes, BehindInQueue(head.trait("queue"), head.label))
