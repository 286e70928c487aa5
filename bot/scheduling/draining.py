"""What a drain would do: each pod is evicted if its disruption budget allows, and its replacement seeks room."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence, Set
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, get_args

from msgspec.structs import replace

from bot.model import Job, Node, Requirement, Resident, Snapshot, Unjudged
from bot.scheduling import what_if
from bot.scheduling.budgets import Budgets
from bot.scheduling.engine import never_fitting
from bot.scheduling.rehoming import Home, Rehoming
from bot.scheduling.whole_jobs import JobKey, WholeJob, job_id_or_name, key_of, whole_jobs

Outcome = Literal["blocks", "lost", "waits", "moves", "finishes"]  # the worst first

_END_WITH_THEIR_JOB = ("Job", "PodGroup")  # a JobSet, say, may start a failed Job again
_DOUBTS_OF_A_WAIT = ("other_controller", "tolerates_cordon")


@dataclass
class Fate:
    """Of one job with members on the drained nodes."""

    job: WholeJob
    gpus_here: int
    outcome: Outcome
    moves_to: dict[str, str] = field(default_factory=dict)  # the new node of each member, by its name
    preempts: list[Resident] = field(default_factory=list)
    blocked: list[str] = field(default_factory=list)  # the members that can't be evicted
    budgets: tuple[str, ...] = ()  # that block them
    has_no_retries: bool = False  # which is why it is lost
    waits_for: Literal["room", "these nodes", "quota", "its old pod"] = "room"
    unjudged: tuple[Unjudged, ...] = ()

    @property
    def gpus(self) -> int:
        """One member of a gang takes the whole job with it."""
        return self.job.gpus_held if self.job.is_gang else self.gpus_here


class Drain(NamedTuple):
    fates: list[Fate]
    other_blockers: Sequence[Resident] = ()  # pods of no GPU job, whose budgets may hold the drain up as well
    not_stopping: Sequence[Resident] = ()  # pods that it would wait for: on a node that is down, or ending already
    is_a_race: bool = False  # in another order, the outcomes could differ


def drain(snapshot: Snapshot, names: Set[str]) -> Drain:
    nodes = [node for node in snapshot.all_nodes if node.name in names]
    jobs = _jobs_on(snapshot, nodes)
    if not snapshot.drains_by_evicting:
        return Drain([Fate(job, _gpus_on(job, names), "finishes") for job in jobs.values()])

    pods = [pod for node in nodes for pod in node.residents if not pod.eviction.stays]
    members: dict[JobKey, list[Resident]] = defaultdict(list)
    other_pods: list[Resident] = []
    for pod in (pod for pod in pods if not pod.is_leaving):
        key = key_of(pod)
        (members[key] if key in jobs else other_pods).append(pod)

    down = {node.name for node in nodes if node.state == "down"}
    evictor = _Evictor(snapshot, names, down)
    in_order = sorted(members, key=lambda key: evictor.rank(jobs[key], members[key]))
    fates = [evictor.evict(jobs[key], members[key]) for key in in_order]
    is_a_race = evictor.is_a_race()
    not_stopping = [pod for pod in pods if pod.is_leaving or pod.node in down]
    return Drain(fates, evictor.budgets.holding(other_pods), not_stopping, is_a_race)


def left_without_hardware(snapshot: Snapshot, names: Set[str], waiting: Iterable[WholeJob]) -> list[WholeJob]:
    """The waiting jobs that only those nodes could ever take."""
    hopeless = never_fitting(what_if.without_nodes(snapshot, names), waiting)
    hopeless_anyway = set(never_fitting(snapshot, hopeless))
    return [job for job in hopeless if job not in hopeless_anyway]


def _jobs_on(snapshot: Snapshot, nodes: Sequence[Node]) -> dict[JobKey, WholeJob]:
    """Whole, with their members elsewhere."""
    keys = {key_of(holder) for node in nodes for holder in node.holders}
    keys.update(key_of(pod) for node in nodes for pod in node.residents if pod.owner)
    names = {key.id_or_name for key in keys}
    # Making a key for each of the cluster's holders would take longer than all the rest.
    namesakes = [it for it in snapshot.holders if job_id_or_name(it) in names]
    return whole_jobs(snapshot, [holder for holder in namesakes if key_of(holder) in keys], ())


def _gpus_on(job: WholeJob, names: Set[str]) -> int:
    return sum(holder.gpus for holder in job.holders if holder.node in names)


class _Evictor:
    def __init__(self, snapshot: Snapshot, names: Set[str], down: Set[str]) -> None:
        self.budgets = Budgets(snapshot.disruption_budgets)
        self._snapshot = snapshot
        self._names = names
        self._down = down
        self._rehoming = Rehoming(what_if.without_nodes(snapshot, names))
        # A quota that was lowered lets the pods that run go on, and refuses their replacements.
        exceeded = [it for it in snapshot.quotas if len(it.scope) == 1 and it.used.get("", 0) > it.limit]
        self._over_quota = {team for quota in exceeded for team in quota.scope_of("team")}

    def is_a_race(self) -> bool:
        return self.budgets.are_contested or self._rehoming.is_contested()

    def rank(self, job: WholeJob, pods: Sequence[Resident]) -> tuple[bool, int, int]:
        """A Job that fails frees its room first. Then as the scheduler would, and the largest before the small."""
        largest = max((holder.gpus for holder in job.holders), default=0)
        return not self._gives_up(job, pods), -max(pod.priority for pod in pods), -largest

    def evict(self, job: WholeJob, pods: Sequence[Resident]) -> Fate:
        fate = Fate(job, _gpus_on(job, self._names), "moves")
        if self._gives_up(job, pods) and not any(map(self.budgets.ask, pods)):
            self._fail(job, pods)
            fate.outcome, fate.has_no_retries = "lost", True
            return fate
        if self._exceeds_retries(pods) and job.key.kind not in _END_WITH_THEIR_JOB:
            fate.unjudged = (Unjudged("other_controller", job.key.kind or ""),)
        domain = self._domain_for(job, pods)
        outcomes = [self._evict_member(fate, pod, domain) for pod in pods]
        fate.outcome = min(outcomes, key=get_args(Outcome).index)
        fate.unjudged = tuple(dict.fromkeys(fate.unjudged))
        return fate

    def _gives_up(self, job: WholeJob, pods: Sequence[Resident]) -> bool:
        return job.key.kind in _END_WITH_THEIR_JOB and self._exceeds_retries(pods)

    def _exceeds_retries(self, pods: Sequence[Resident]) -> bool:
        evictions = Counter((pod.team, pod.eviction.batch_job or pod.owner.name) for pod in pods if pod.owner)
        return any(number > self._snapshot.evictions_left.get(job, number) for job, number in evictions.items())

    def _fail(self, job: WholeJob, pods: Sequence[Resident]) -> None:
        for pod in pods:
            self.budgets.spend(pod)
        for name in set(job.nodes) - self._names:
            self._rehoming.remove([it for it in self._rehoming.residents_of(name) if key_of(it) == job.key])

    def _domain_for(self, job: WholeJob, pods: Sequence[Resident]) -> Requirement | None:
        """For a job that must keep to one: where its other members are, or else where all of these have room."""
        bound = [it for pod in pods if (it := _replacement_of(job, pod)) and it.roles[0].same]
        if not bound:
            return None
        staying = next((name for name in job.nodes if name not in self._names), None)
        anchor = staying or self._rehoming.first_node_for(bound[0].with_members(len(bound)))
        label = self._snapshot.label_for(bound[0].roles[0].same or "")
        return Requirement(label, "In", (self._rehoming.labels_of(anchor).get(label, ""),) if anchor else ())

    def _evict_member(self, fate: Fate, pod: Resident, domain: Requirement | None) -> Outcome:
        if budgets := self.budgets.ask(pod):
            fate.blocked.append(pod.name)
            fate.budgets = budgets
            return "blocks"
        replacement = _replacement_of(fate.job, pod)
        home = self._home_for(fate, pod, replacement, domain) if replacement else None
        if home is None:
            self.budgets.spend(pod)  # a replacement that runs would have earned it back
            return "waits" if replacement else "lost"
        fate.moves_to[pod.name] = home.node
        fate.preempts += home.victims
        fate.unjudged += home.unjudged
        return "moves"

    def _home_for(self, fate: Fate, pod: Resident, replacement: Job, domain: Requirement | None) -> Home | None:
        """Without one, it notes what the job waits for."""
        if pod.team in self._over_quota:
            fate.waits_for = "quota"
            return None
        if pod.node in self._down and fate.job.key.kind == "StatefulSet":
            fate.waits_for = "its old pod"
            return None
        is_bound = domain is not None and replacement.roles[0].same
        narrowed = replacement.with_shape(replacement.shape.narrowed(domain)) if domain and is_bound else replacement
        if home := self._rehoming.find(pod, narrowed):
            return home
        fate.waits_for = "room" if self._rehoming.could_ever_take(replacement) else "these nodes"
        fate.unjudged += tuple(it for it in replacement.unjudged if it.code in _DOUBTS_OF_A_WAIT)
        return None


def _replacement_of(job: WholeJob, pod: Resident) -> Job | None:
    template = pod.eviction.replacement
    if template is None:
        return None
    role = replace(template.roles[0], labels=tuple(pod.labels.items()))
    claimed = None if pod.gpus else next((holder for holder in job.holders if holder.name == pod.name), None)
    if claimed:  # through DRA, so its spec doesn't say how many
        role = replace(role, shape=replace(role.shape, gpus=claimed.gpus, resource=claimed.resource))
        template = template.with_unjudged(Unjudged("device_selectors"))
    return replace(template, roles=(role,), team=pod.team)
