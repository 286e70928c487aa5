"""What a drain would do: each pod is evicted if its disruption budget allows, and its replacement seeks room."""

import math
from bisect import insort
from collections import Counter, defaultdict
from collections.abc import Sequence, Set

from msgspec.structs import replace

from bot.engine import copies, fits_when_empty, judge
from bot.model import Job, Member, Requirement, Shape, Snapshot, Unjudged
from bot.model.allowance import Allowance, checkpoint, unstoppable
from bot.model.jobs import JobKey, key_of
from bot.model.reasons import MayGrow, NodeComing, Reason
from bot.what_if.budgets import Budgets
from bot.what_if.fates import Awaited, Drain, Fate, gpu_jobs_of
from bot.what_if.races import Races
from bot.what_if.rehoming import Home, Rehoming, Replacements, Seekers

_DOUBTS_OF_A_WAIT = ("other_controller", "tolerates_cordon")

_Batch = tuple[Fate, list[Member]]  # members of one job that go together
_Move = tuple[Member, Home | None]


def drain(snapshot: Snapshot, names: Set[str], allowance: Allowance | None = None) -> Drain:
    if snapshot.profile.drain == "evicts":
        result = _evict_within(allowance or Allowance(math.inf), snapshot, names)
    else:
        result = _let_finish(snapshot, names)
    for fate in result.fates:
        fate.count_gpus(snapshot)
    return result


def _evict_within(allowance: Allowance, snapshot: Snapshot, names: Set[str]) -> Drain:
    with allowance.spending(), unstoppable():  # it counts, but is never stopped: either answer needs it
        evictor = _Evictor(snapshot, names)
    with allowance.spending():
        return evictor.drain()
    return evictor.at_worst()


def _let_finish(snapshot: Snapshot, names: Set[str]) -> Drain:
    holders = [holder for node in snapshot.nodes if node.name in names for holder in node.holders]
    jobs = gpu_jobs_of(snapshot, holders).values()
    return Drain([Fate(job, "finishes", displaced=[it for it in job.holders if it.node in names]) for job in jobs])


class _Evictor:
    """It places every replacement once, and then marks those that compete as racing."""

    def __init__(self, snapshot: Snapshot, names: Set[str]) -> None:
        self._snapshot = snapshot
        self._names = names
        self._nodes = {node.name: node for node in snapshot.all_nodes}
        drained = [node for node in snapshot.all_nodes if node.name in names]
        self._pods = [pod for node in drained for pod in node.members if not pod.eviction.stays]
        self._budgets = Budgets(snapshot.disruption_budgets)
        without_them = copies.without_nodes(snapshot, names)
        self._replacements = Replacements(snapshot, self._pods, without_them)
        self._exceeded = [it for it in snapshot.quotas if len(it.scope) == 1 and it.used.get("", 0) > it.limit]
        self._lowest_priority = min((holder.priority for holder in snapshot.holders), default=0)

        self._fates: dict[JobKey, Fate] = {}
        self._moves: dict[tuple[Fate, Seekers], list[_Move]] = defaultdict(list)
        self._fits_when_empty: dict[Seekers, bool] = {}
        self._new_nodes = 0

        # Jobs that fail come first, since that frees their room elsewhere too.
        self._evicted = self._in_batches([pod for pod in self._pods if not pod.is_leaving])
        self._batches = [batch for batch in self._evicted if not self._fails(*batch)]
        self._at_first = copies.after_leaving(without_them, self._freed())
        self._rehoming = Rehoming(self._at_first)

    def drain(self) -> Drain:
        batches = sorted(self._batches, key=_rank)
        while batches:
            if victims := self._evict(*batches.pop()):
                for batch in self._in_batches(victims):
                    if not self._fails(*batch):
                        insort(batches, batch, key=_rank)
        may_preempt_others = self._mark_races_for_room()
        self._mark_races_for_budgets()
        return self._result(may_preempt_others)

    def at_worst(self) -> Drain:
        """As if no replacement found room. What a search found before it stopped is void: the rest may take that."""
        self._budgets = Budgets(self._snapshot.disruption_budgets)
        afresh = [(Fate(fate.job, displaced=list(pods)), pods) for fate, pods in self._evicted]
        self._fates = {fate.job.key: fate for fate, _ in afresh}
        batches = [batch for batch in afresh if not self._fails(*batch)]
        for fate, pods in batches:
            for pod in pods:
                if budgets := self._refusing(pod):
                    fate.block(pod, budgets)
                else:
                    self._budgets.spend(pod)
                    fate.worsen("waits" if pod.eviction.replacement else "lost")
            fate.waits_for = "unknown"
            fate.is_a_race = fate.outcome != "lost"
        self._mark_races_for_budgets()
        return self._result(may_preempt_others=True)._replace(is_rough=True)

    def _result(self, may_preempt_others: bool) -> Drain:
        fates = [fate for fate in self._fates.values() if fate.has_gpus]
        other_blockers = [fate.job for fate in self._fates.values() if fate.blocked and not fate.has_gpus]
        not_stopping = [pod for pod in self._pods if pod.is_leaving or self._is_on_a_dead_node(pod)]
        return Drain(fates, other_blockers, not_stopping, may_preempt_others or any(it.is_a_race for it in fates))

    def _in_batches(self, pods: Sequence[Member]) -> list[_Batch]:
        """Group by job the pods whose fate could matter, and count the others' replacements."""
        holders = {holder.name for name in {pod.node for pod in pods} for holder in self._nodes[name].holders}
        jobs = gpu_jobs_of(self._snapshot, [pod for pod in pods if pod.owner or pod.name in holders])
        batches: dict[Fate, list[Member]] = defaultdict(list)
        for pod in pods:
            job = jobs.get(key_of(pod)) if pod.owner or pod.name in holders else None
            if job or self._budgets.cover(pod) or pod.priority > self._lowest_priority:
                job = job or Job((), pod.name, pod.team)
                fate = self._fates.setdefault(job.key, Fate(job))
                fate.displaced.append(pod)
                batches[fate].append(pod)
            elif seekers := self._replacements.like(pod):
                seekers.number += 1  # where it lands matters only to those whose room it may take
        return list(batches.items())

    def _refusing(self, pod: Member) -> tuple[str, ...]:
        """The budgets that refuse to let the pod be evicted. None can prevent a preemption."""
        return self._budgets.ask(pod) if pod.node in self._names else ()

    def _is_on_a_dead_node(self, pod: Member) -> bool:
        return pod.node in self._names and self._nodes[pod.node].state == "down"

    def _fails(self, fate: Fate, pods: Sequence[Member]) -> bool:
        """If its Job has too few retries left, and no budget saves it, it is marked as lost."""
        evictions = Counter((it.team, it.eviction.batch_job or it.owner.name) for it in fate.displaced if it.owner)
        has_retries = all(number <= self._snapshot.evictions_left.get(job, number) for job, number in evictions.items())
        if has_retries or not fate.has_gpus or any(map(self._refusing, pods)):
            return False
        for pod in pods:
            self._budgets.spend(pod)
        fate.worsen("lost")
        fate.has_no_retries = True
        return True

    def _freed(self) -> list[Member]:
        """The pods on other nodes that end with their failed jobs."""
        ended = {key: it.job for key, it in self._fates.items() if it.has_no_retries and not it.may_be_restarted}
        names = {name for job in ended.values() for name in job.nodes if name not in self._names}
        return [pod for name in names for pod in self._nodes[name].members if key_of(pod) in ended]

    def _evict(self, fate: Fate, pods: Sequence[Member]) -> list[Member]:
        """Evict some members of one job. Returns those whom their replacements preempt."""
        checkpoint()
        holders, domain = fate.job.holders, self._domain_for(fate, pods)
        victims: list[Member] = []
        for pod in pods:
            seekers = self._replacements.like(pod, holders, domain)
            if budgets := self._refusing(pod):
                fate.block(pod, budgets)
                if seekers and self._budgets.is_shared(pod):
                    seekers.number += 1  # in another order it goes, and seeks room
            elif seekers is None:
                self._budgets.spend(pod)
                fate.worsen("waits" if pod.eviction.stays else "lost")
            elif self._is_over_quota(pod, seekers.job.shape):
                self._wait(fate, pod, "quota")
            elif self._is_on_a_dead_node(pod) and pod.owner and pod.owner.keeps_pod_names:
                self._wait(fate, pod, "its old pod")
            else:
                victims += self._rehome(fate, pod, seekers)
        if victims:
            fate.preempts += victims
            for key, job in gpu_jobs_of(self._snapshot, victims).items():
                preempted_by = self._fates.setdefault(key, Fate(job)).preempted_by
                if fate.job.label not in preempted_by:
                    preempted_by.append(fate.job.label)
        return victims

    def _domain_for(self, fate: Fate, pods: Sequence[Member]) -> Requirement | None:
        """The one domain that a job must keep to: where its other members are, or else where all these have room."""
        kept_together = [pod for pod in pods if pod.eviction.replacement and pod.eviction.replacement.roles[0].same]
        bound = [it.job for pod in kept_together if (it := self._replacements.like(pod, fate.job.holders))]
        if not bound:
            return None
        staying = next((name for name in fate.job.nodes if name not in self._names), None)
        anchor = staying or self._rehoming.first_node_for(bound[0].with_members(len(bound)))
        label = self._snapshot.label_for(bound[0].roles[0].same or "")
        return Requirement(label, "In", (self._nodes[anchor].labels.get(label, ""),) if anchor else ())

    def _is_over_quota(self, pod: Member, shape: Shape) -> bool:
        """A quota that was lowered lets the pods that run go on, and refuses replacements that ask for its resource."""
        quotas = [quota for quota in self._exceeded if shape.gpus and pod.team in quota.scope_of("team")]
        if not quotas or shape.resource is None:
            return bool(quotas)
        asked = {shape.resource, *dict(shape.other_gpus), *shape.needs, *dict(shape.limits)}
        for pool in self._nodes[pod.node].pools:
            if pool.answers_to(shape.resource):
                asked |= {pool.resource, *pool.aliases}
        return any(quota.resource in asked for quota in quotas)

    def _rehome(self, fate: Fate, pod: Member, seekers: Seekers) -> list[Member]:
        seekers.number += 1
        home = self._rehoming.find(pod, seekers)
        self._moves[fate, seekers].append((pod, home))
        if home is None:
            fate.doubt(it for it in seekers.job.unjudged if it.code in _DOUBTS_OF_A_WAIT)
            self._wait(fate, pod, self._awaited(fate, pod, seekers) if fate.has_gpus else "room")
            return []
        fate.moves_to[pod.name] = home.node
        if home.unjudged:
            fate.doubt(home.unjudged)
            self._budgets.doubt(pod)
        return [victim for victim in home.victims if not victim.is_leaving]

    def _wait(self, fate: Fate, pod: Member, awaited: Awaited) -> None:
        fate.worsen("waits")
        fate.waits_for = awaited
        if awaited == "a new node":
            self._new_nodes += 1
        else:
            self._budgets.spend(pod)  # a replacement that runs would have earned it back

    def _awaited(self, fate: Fate, pod: Member, seekers: Seekers) -> Awaited:
        """What a pod that has no room waits for."""
        causes = self._ask_autoscalers(seekers.job)
        if any(isinstance(cause, MayGrow | NodeComing) for cause in causes):
            return "a new node"
        if unseen := [cause for cause in causes if isinstance(cause, Unjudged) and cause.about == "empty"]:
            fate.doubt(unseen)
            return "room"
        anywhere = self._replacements.like(pod, fate.job.holders) or seekers
        if anywhere not in self._fits_when_empty:
            self._fits_when_empty[anywhere] = fits_when_empty(self._at_first, anywhere.job)
        return "room" if self._fits_when_empty[anywhere] else "these nodes"

    def _ask_autoscalers(self, job: Job) -> Sequence[Reason]:
        """Whether new nodes alone would take it, after the pods that wait for some already."""
        if not self._snapshot.node_groups:
            return ()
        return judge(replace(self._at_first, nodes=(), plain_nodes=()), job.with_members(self._new_nodes + 1)).causes

    def _mark_races_for_room(self) -> bool:
        """Returns whether other pods might be preempted in another order."""
        races = Races(self._at_first, self._replacements.all)
        hopeless = {fate for fate in self._fates.values() if fate.outcome == "lost" or fate.waits_for == "quota"}
        preemptors: set[Seekers] = set()
        might_preempt = False
        for (fate, seekers), moves in self._moves.items():
            homes = [home for _, home in moves if home]
            is_placed = len(homes) == len(moves)
            if any(home.victims for home in homes):
                preemptors.add(seekers)
            if is_placed and races.has_room_if_last(seekers):
                continue
            outranks_a_job = seekers.job.may_preempt and seekers.job.priority > self._lowest_priority
            might_preempt |= outranks_a_job and any(not home.victims for home in homes)
            could_preempt = outranks_a_job or seekers in preemptors
            if is_placed and could_preempt and races.has_room_if_last(seekers, preempting=True):
                continue

            for pod, home in moves:
                if home:
                    self._budgets.doubt(pod)
            preempted_on = frozenset(pod.node for pod, _ in moves if pod.node not in self._names)
            if fate.has_gpus and not (is_placed or races.may_have_room_if_first(seekers, len(moves), preempted_on)):
                hopeless.add(fate)
            fate.worsen("waits")
            fate.is_a_race = fate not in hopeless
        return might_preempt or len(preemptors) > 1

    def _mark_races_for_budgets(self) -> None:
        """Where a budget may run out, those who ask it last are refused."""
        fates = self._fates.values()
        for fate in fates:
            for pod in fate.displaced:
                is_open = fate.is_a_race or not fate.has_gpus or self._budgets.is_shared(pod)
                if is_open and pod.node in self._names and (budgets := self._budgets.could_refuse(pod)):
                    fate.is_a_race = True
                    fate.block(pod, budgets)
        if any(fate.is_a_race and fate.has_no_retries for fate in fates):  # others count on the room that it frees
            for fate in fates:
                fate.is_a_race |= fate.outcome == "moves"
                fate.worsen("waits")


def _rank(batch: _Batch) -> tuple[int, int]:
    """The highest is placed first: as the scheduler would, and the largest before the small."""
    fate, pods = batch
    return max(pod.priority for pod in pods), max((holder.gpus for holder in fate.job.holders), default=0)
