"""What a drain would do: each pod is evicted if its disruption budget allows, and its replacement seeks room."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence, Set
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, get_args

from msgspec.structs import replace

from bot.engine import copies
from bot.engine.verdicts import demands_of, fits_when_empty, judge, never_because, never_fitting
from bot.model import Job, Kind, Member, Node, Requirement, Shape, Snapshot, Unjudged
from bot.model.grouping import jobs_of
from bot.model.jobs import JobKey, job_id_or_name, key_of
from bot.model.per_snapshot import nodes_by_name
from bot.model.reasons import MayGrow, NodeComing
from bot.what_if.budgets import Budgets
from bot.what_if.races import Races
from bot.what_if.rehoming import Home, Rehoming, Replacements, Seekers

Outcome = Literal["blocks", "lost", "waits", "moves", "finishes"]  # the worst first

_DOUBTS_OF_A_WAIT = ("other_controller", "tolerates_cordon")


@dataclass(eq=False)
class Fate:
    """Of one job with members on the drained nodes, or whose members those would preempt."""

    job: Job
    outcome: Outcome = "moves"
    is_a_race: bool = False  # then the outcome is the worst that it may come to
    gpus: Counter[Kind] = field(default_factory=Counter)  # one member of a gang takes the whole job with it
    gpus_elsewhere: Counter[Kind] = field(default_factory=Counter)  # of those, with members that aren't displaced
    moves_to: dict[str, str] = field(default_factory=dict)  # the new node of each member, by its name
    preempts: list[Member] = field(default_factory=list)
    preempted_by: list[str] = field(default_factory=list)
    blocked: list[str] = field(default_factory=list)  # the members that can't be evicted
    budgets: tuple[str, ...] = ()  # that block them
    has_no_retries: bool = False  # which is why it is lost
    waits_for: Literal["room", "a new node", "these nodes", "quota", "its old pod"] = "room"
    unjudged: tuple[Unjudged, ...] = ()

    @property
    def may_be_restarted(self) -> bool:
        """After its Job has failed, by what made that Job."""
        return self.has_no_retries and self.job.owner is not None and self.job.owner.may_restart_jobs

    def worsen(self, outcome: Outcome) -> None:
        self.outcome = min(self.outcome, outcome, key=get_args(Outcome).index)


class Drain(NamedTuple):
    fates: list[Fate]
    other_blockers: Sequence[Member] = ()  # pods of no GPU job, whose budgets may hold the drain up as well
    not_stopping: Sequence[Member] = ()  # pods that it would wait for: on a node that is down, or ending already
    is_a_race: bool = False  # in another order, the outcomes could differ, or other jobs be preempted


def drain(snapshot: Snapshot, names: Set[str]) -> Drain:
    nodes = [node for node in snapshot.all_nodes if node.name in names]
    if snapshot.profile.drain == "waits":
        jobs = _jobs_of(snapshot, [holder for node in nodes for holder in node.holders])
        fates = [Fate(job, "finishes") for job in jobs.values()]
        for fate in fates:
            _count_gpus(snapshot, fate, [holder for holder in fate.job.holders if holder.node in names])
        return Drain(fates)
    return _Evictor(snapshot, nodes).drain()


def left_without_hardware(snapshot: Snapshot, names: Set[str], waiting: Iterable[Job]) -> list[Job]:
    """The waiting jobs that only those nodes could ever take."""
    drained = copies.without_quotas(copies.without_nodes(snapshot, names))
    hopeless = never_fitting(drained, waiting)
    hopeless_anyway = set(never_fitting(snapshot, hopeless))
    hopeless = [job for job in hopeless if job not in hopeless_anyway]
    if not snapshot.node_groups:
        return hopeless
    examples = {demands_of(job): job for job in hopeless}
    beyond_autoscalers = {demands for demands, job in examples.items() if never_because(drained, job)}
    return [job for job in hopeless if demands_of(job) in beyond_autoscalers]


def _jobs_of(snapshot: Snapshot, parts: Iterable[Member]) -> dict[JobKey, Job]:
    """Those with GPUs. Whole, with their members elsewhere."""
    keys = set(map(key_of, parts))
    names = {key.id_or_name for key in keys}
    # Making a key for each of the cluster's holders would take longer than all the rest.
    namesakes = [it for it in snapshot.holders if job_id_or_name(it) in names]
    return jobs_of(snapshot, [holder for holder in namesakes if key_of(holder) in keys], ())


def _count_gpus(snapshot: Snapshot, fate: Fate, displaced: Sequence[Member]) -> None:
    nodes, here = nodes_by_name(snapshot), set(map(id, displaced))
    for holder in fate.job.holders if fate.job.is_gang else displaced:
        kind = nodes[holder.node].pool(holder.resource).kind
        fate.gpus[kind] += holder.gpus
        if id(holder) not in here:
            fate.gpus_elsewhere[kind] += holder.gpus


class _Batch(NamedTuple):
    """Members of one job that go together; or one pod of no GPU job."""

    fate: Fate | None
    pods: Sequence[Member]
    are_preempted: bool = False  # which no budget prevents

    @property
    def rank(self) -> tuple[int, int]:
        """The highest is placed first: as the scheduler would, and the largest before the small."""
        largest = max(holder.gpus for holder in self.fate.job.holders) if self.fate else 0
        return max(pod.priority for pod in self.pods), largest


_Group = tuple[Fate | None, Seekers]  # the members of one job that are alike


class _Move(NamedTuple):
    fate: Fate | None
    pod: Member
    seekers: Seekers
    home: Home | None

    @property
    def group(self) -> _Group:
        return self.fate, self.seekers

    @property
    def victims(self) -> Sequence[Member]:
        return self.home.victims if self.home else ()


class _Evictor:
    """It places every replacement once, and then asks which of them only won a race."""

    def __init__(self, snapshot: Snapshot, nodes: Sequence[Node]) -> None:
        self._snapshot = snapshot
        self._nodes = {node.name: node for node in snapshot.all_nodes}
        self._names = {node.name for node in nodes}
        self._down = {node.name for node in nodes if node.state == "down"}
        self._pods = [pod for node in nodes for pod in node.members if not pod.eviction.stays]
        self._budgets = Budgets(snapshot.disruption_budgets)
        self._replacements = Replacements(snapshot, self._pods)
        self._exceeded = [it for it in snapshot.quotas if len(it.scope) == 1 and it.used.get("", 0) > it.limit]
        self._lowest_priority = min((holder.priority for holder in snapshot.holders), default=0)

        self._fates: dict[JobKey, Fate] = {}
        self._displaced: dict[Fate, list[Member]] = defaultdict(list)
        self._moves: list[_Move] = []
        self._other_blockers: dict[str, Member] = {}
        self._fits_when_empty: dict[Seekers, bool] = {}
        self._new_nodes = 0

        evicted = self._in_batches([pod for pod in self._pods if not pod.is_leaving])
        # A Job that fails frees its room elsewhere too.
        self._failed: set[Fate] = set()
        for batch in evicted:
            if batch.fate and self._would_fail(batch.fate, batch):
                self._fail(batch.fate, batch)
                self._failed.add(batch.fate)
        self._batches = [it for it in evicted if it.fate not in self._failed]
        self._at_first = copies.after_leaving(copies.without_nodes(snapshot, self._names), self._freed())
        self._rehoming = Rehoming(self._at_first)

    def drain(self) -> Drain:
        batches = sorted(self._batches, key=lambda batch: batch.rank)
        while batches:
            if victims := self._evict(batches.pop()):
                batches += self._in_batches(victims, are_preempted=True)
                batches.sort(key=lambda batch: batch.rank)
        races = Races(self._at_first, self._replacements.all)
        unsure = self._unsure_moves(races)
        self._mark_races_for_room(races, unsure)
        self._mark_races_for_budgets()

        for fate, pods in self._displaced.items():
            members = {pod.name for pod in pods}
            _count_gpus(self._snapshot, fate, [holder for holder in fate.job.holders if holder.name in members])
            fate.unjudged = tuple(dict.fromkeys(fate.unjudged))
        fates = list(self._fates.values())
        not_stopping = [pod for pod in self._pods if pod.is_leaving or pod.node in self._down]
        is_a_race = self._may_preempt_others(unsure) or any(fate.is_a_race for fate in fates)
        return Drain(fates, list(self._other_blockers.values()), not_stopping, is_a_race)

    def _in_batches(self, pods: Sequence[Member], are_preempted: bool = False) -> list[_Batch]:
        holders = {holder.name for name in {pod.node for pod in pods} for holder in self._nodes[name].holders}
        maybe_members = {id(pod): pod for pod in pods if pod.owner or pod.name in holders}
        jobs = _jobs_of(self._snapshot, maybe_members.values())
        members: dict[Fate, list[Member]] = defaultdict(list)
        others = []
        for pod in pods:
            if id(pod) in maybe_members and (job := jobs.get(key_of(pod))):
                fate = self._fates.setdefault(job.key, Fate(job))
                members[fate].append(pod)
                self._displaced[fate].append(pod)
            elif self._budgets.cover(pod) or pod.priority > self._lowest_priority:
                others.append(_Batch(None, [pod], are_preempted))
            elif seekers := self._replacements.like(pod):
                seekers.number += 1  # where it lands matters only to those whose room it may take
        return [*(_Batch(fate, own, are_preempted) for fate, own in members.items()), *others]

    def _would_fail(self, fate: Fate, batch: _Batch) -> bool:
        """Its Job has too few retries left, and no budget saves it."""
        pods = self._displaced[fate]
        evictions = Counter((pod.team, pod.eviction.batch_job or pod.owner.name) for pod in pods if pod.owner)
        if all(number <= self._snapshot.evictions_left.get(job, number) for job, number in evictions.items()):
            return False
        return batch.are_preempted or not any(map(self._budgets.ask, batch.pods))

    def _fail(self, fate: Fate, batch: _Batch) -> None:
        for pod in batch.pods:
            self._budgets.spend(pod)
        fate.worsen("lost")
        fate.has_no_retries = True

    def _freed(self) -> list[Member]:
        ended = {fate.job.key: fate.job for fate in self._failed if not fate.may_be_restarted}
        names = {name for job in ended.values() for name in job.nodes} - self._names
        return [pod for name in names for pod in self._nodes[name].members if key_of(pod) in ended]

    def _evict(self, batch: _Batch) -> list[Member]:
        """Returns those whom their replacements preempt."""
        fate = batch.fate
        if fate and batch.are_preempted and self._would_fail(fate, batch):
            self._fail(fate, batch)
            return []
        holders = fate.job.holders if fate else ()
        domain = self._domain_for(fate, batch.pods) if fate else None
        victims: list[Member] = []
        for pod in batch.pods:
            seekers = self._replacements.like(pod, holders, domain)
            if not batch.are_preempted and (budgets := self._budgets.ask(pod)):
                self._block(fate, pod, budgets)
                if seekers and self._budgets.is_shared(pod):
                    seekers.number += 1  # in another order it goes, and seeks room
            elif seekers is None:
                self._budgets.spend(pod)
                if fate:
                    fate.worsen("waits" if pod.eviction.stays else "lost")
            elif home := self._rehome(fate, pod, seekers):
                victims += self._preempt(fate, pod, home.victims)
        return victims

    def _block(self, fate: Fate | None, pod: Member, budgets: tuple[str, ...]) -> None:
        if fate is None:
            self._other_blockers[pod.label] = pod
            return
        fate.worsen("blocks")
        if pod.name not in fate.blocked:
            fate.blocked.append(pod.name)
        fate.budgets = budgets
        fate.moves_to.pop(pod.name, None)

    def _domain_for(self, fate: Fate, pods: Sequence[Member]) -> Requirement | None:
        """For a job that must keep to one: where its other members are, or else where all of these have room."""
        replacements = [self._replacements.like(pod, fate.job.holders) for pod in pods]
        bound = [it.job for it in replacements if it and it.job.roles[0].same]
        if not bound:
            return None
        staying = next((name for name in fate.job.nodes if name not in self._names), None)
        anchor = staying or self._rehoming.first_node_for(bound[0].with_members(len(bound)))
        label = self._snapshot.label_for(bound[0].roles[0].same or "")
        return Requirement(label, "In", (self._rehoming.labels_of(anchor).get(label, ""),) if anchor else ())

    def _rehome(self, fate: Fate | None, pod: Member, seekers: Seekers) -> Home | None:
        is_over_quota = bool(seekers.job.gpus) and self._is_over_quota(pod, seekers.job.shape)
        if is_over_quota or (pod.node in self._down and pod.owner and pod.owner.keeps_pod_names):
            self._budgets.spend(pod)
            if fate:
                fate.worsen("waits")
                fate.waits_for = "quota" if is_over_quota else "its old pod"
            return None

        seekers.number += 1
        home = self._rehoming.find(pod, seekers)
        self._moves.append(_Move(fate, pod, seekers, home))
        if fate and home:
            fate.moves_to[pod.name] = home.node
            fate.unjudged += home.unjudged
        elif fate:
            self._wait(fate, pod, seekers)
        elif home is None or home.unjudged:
            self._budgets.spend(pod)  # a replacement that runs would have earned it back
        return home

    def _is_over_quota(self, pod: Member, shape: Shape) -> bool:
        """A quota that was lowered lets the pods that run go on, and refuses replacements that ask for its resource."""
        quotas = [quota for quota in self._exceeded if pod.team in quota.scope_of("team")]
        if not quotas or shape.resource is None:
            return bool(quotas)
        asked = {shape.resource, *dict(shape.other_gpus)}
        for pool in self._nodes[pod.node].pools:
            if pool.answers_to(shape.resource):
                asked |= {pool.resource, *pool.aliases}
        return any(quota.resource in asked or not quota.counts_gpus for quota in quotas)

    def _wait(self, fate: Fate, pod: Member, seekers: Seekers) -> None:
        fate.worsen("waits")
        fate.unjudged += tuple(it for it in seekers.job.unjudged if it.code in _DOUBTS_OF_A_WAIT)
        causes = self._ask_autoscalers(seekers.job)
        if any(isinstance(cause, MayGrow | NodeComing) for cause in causes):
            self._new_nodes += 1
            fate.waits_for = "a new node"
            return
        self._budgets.spend(pod)
        unseen = tuple(cause for cause in causes if isinstance(cause, Unjudged) and cause.about == "empty")
        fate.unjudged += unseen
        anywhere = self._replacements.like(pod, fate.job.holders) or seekers
        if anywhere not in self._fits_when_empty:
            self._fits_when_empty[anywhere] = fits_when_empty(self._at_first, anywhere.job)
        fate.waits_for = "room" if unseen or self._fits_when_empty[anywhere] else "these nodes"

    def _ask_autoscalers(self, job: Job) -> Sequence[Hashable]:
        """Whether new nodes alone would take it, after the pods that wait for some already."""
        if not self._snapshot.node_groups:
            return ()
        return judge(replace(self._at_first, nodes=(), plain_nodes=()), job.with_members(self._new_nodes + 1)).causes

    def _preempt(self, fate: Fate | None, pod: Member, victims: Sequence[Member]) -> list[Member]:
        victims = [victim for victim in victims if not victim.is_leaving]
        if not victims:
            return []
        if fate:
            fate.preempts += victims
        for key, job in _jobs_of(self._snapshot, victims).items():
            self._fates.setdefault(key, Fate(job)).preempted_by.append(fate.job.label if fate else pod.label)
        return victims

    def _unsure_moves(self, races: Races) -> list[_Move]:
        """All but those where each such member of the job found room, and would in any order without preempting."""
        homeless = self._homeless()
        return [it for it in self._moves if it.group in homeless or not races.has_room_to_spare(it.seekers)]

    def _homeless(self) -> set[_Group]:
        return {move.group for move in self._moves if move.home is None}

    def _may_preempt(self, move: _Move) -> bool:
        return move.seekers.job.may_preempt and move.pod.priority > self._lowest_priority

    def _may_preempt_others(self, unsure: Sequence[_Move]) -> bool:
        """In another order: one that found room might have to preempt, or two might swap their victims."""
        preemptors = {move.seekers for move in self._moves if move.victims}
        return len(preemptors) > 1 or any(it.home and not it.victims and self._may_preempt(it) for it in unsure)

    def _mark_races_for_room(self, races: Races, unsure: Sequence[_Move]) -> None:
        members, homeless = Counter(move.group for move in self._moves), self._homeless()
        certain_to_wait = {fate for fate in self._fates.values() if fate.outcome == "lost" or fate.waits_for == "quota"}
        racing = set()
        for move in unsure:
            fate, pod, seekers, home = move
            is_placed = move.group not in homeless
            could_preempt = move.victims or self._may_preempt(move)
            if is_placed and could_preempt and races.has_room_to_spare(seekers, preempting=True):
                continue
            if home and (fate or not home.unjudged):
                self._budgets.doubt(pod)
            if fate is None:
                continue
            racing.add(fate)
            if is_placed or races.is_drawn_by_another(seekers):
                continue
            preempted_on = frozenset({pod.node} - self._names)
            if not races.has_room_alone(seekers, members[move.group], preempted_on):
                certain_to_wait.add(fate)
        for fate in racing:
            fate.worsen("waits")
            fate.is_a_race = fate not in certain_to_wait

    def _mark_races_for_budgets(self) -> None:
        """Where a budget may run out, those who ask it last are refused."""
        failed = [_Batch(fate, self._displaced[fate]) for fate in self._failed]
        for fate, pods, _ in self._batches + failed:
            for pod in pods:
                is_open = self._budgets.is_shared(pod) or fate is None or fate.is_a_race
                if is_open and (budgets := self._budgets.could_refuse(pod)):
                    if fate:
                        fate.is_a_race = True
                    self._block(fate, pod, budgets)
        if any(fate.is_a_race for fate in self._failed):  # and others have counted on the room that it frees
            for fate in self._fates.values():
                fate.is_a_race |= fate.outcome == "moves"
                fate.worsen("waits")
