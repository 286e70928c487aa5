"""What a drain would do: each pod is evicted if its disruption budget allows, and its replacement seeks room."""

from collections import defaultdict
from collections.abc import Iterable, Sequence, Set
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, get_args

from msgspec.structs import replace

from bot.model import Job, Node, Requirement, Resident, Snapshot, Unjudged
from bot.scheduling import what_if
from bot.scheduling.budgets import Budgets
from bot.scheduling.engine import fits_when_empty, never_fitting
from bot.scheduling.rehoming import Rehoming
from bot.scheduling.whole_jobs import JobKey, WholeJob, key_of, whole_jobs

Outcome = Literal["blocks", "lost", "waits", "moves", "finishes"]  # the worst first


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
    never_fits: bool = False  # on the nodes that are left, even empty
    unjudged: tuple[Unjudged, ...] = ()

    @property
    def gpus(self) -> int:
        """One member of a gang takes the whole job with it."""
        return self.job.gpus_held if self.job.is_gang else self.gpus_here


class Drain(NamedTuple):
    fates: list[Fate]
    other_blockers: Sequence[Resident] = ()  # pods of no GPU job, whose budgets hold the drain up as well
    is_a_race: bool = False  # in another order, the outcomes could differ


def drain(snapshot: Snapshot, names: Set[str]) -> Drain:
    nodes = [node for node in snapshot.all_nodes if node.name in names]
    jobs = _jobs_on(snapshot, nodes)
    if snapshot.dialect.snippet_format == "sbatch":  # Slurm evicts nothing
        return Drain([Fate(job, _gpus_on(job, names), "finishes") for job in jobs.values()])

    members: dict[JobKey, list[Resident]] = defaultdict(list)
    other_pods: list[Resident] = []
    for pod in (pod for node in nodes for pod in node.residents if not pod.is_leaving and not pod.eviction.stays):
        key = key_of(pod)
        (members[key] if key in jobs else other_pods).append(pod)

    evictor = _Evictor(snapshot, names)
    in_order = sorted(members, key=lambda key: evictor.rank(jobs[key], members[key]))
    fates = [evictor.evict(jobs[key], members[key]) for key in in_order]
    other_blockers = [pod for pod in other_pods if evictor.budgets.refusing(pod)]
    return Drain(fates, other_blockers, evictor.is_a_race)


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
    suspects = [it for it in snapshot.holders if it.job_name in names or it.id in names or (it.owner and it.owner.id)]
    return whole_jobs(snapshot, [holder for holder in suspects if key_of(holder) in keys], ())


def _gpus_on(job: WholeJob, names: Set[str]) -> int:
    return sum(holder.gpus for holder in job.holders if holder.node in names)


class _Evictor:
    def __init__(self, snapshot: Snapshot, names: Set[str]) -> None:
        self.budgets = Budgets(snapshot.disruption_budgets)
        self._snapshot = snapshot
        self._names = names
        self._rehoming = Rehoming(what_if.without_nodes(snapshot, names))
        self._frees_room = False

    @property
    def is_a_race(self) -> bool:
        queue_could_take_room = self._frees_room and bool(self._snapshot.waiting)
        return queue_could_take_room or self.budgets.are_contested or self._rehoming.is_contested()

    def rank(self, job: WholeJob, pods: Sequence[Resident]) -> tuple[bool, int, int]:
        """A Job that fails frees its room first. Then as the scheduler would, and the largest before the small."""
        largest = max((holder.gpus for holder in job.holders), default=0)
        return not self._runs_out_of_retries(job, pods), -max(pod.priority for pod in pods), -largest

    def evict(self, job: WholeJob, pods: Sequence[Resident]) -> Fate:
        fate = Fate(job, _gpus_on(job, self._names), "moves")
        if self._runs_out_of_retries(job, pods) and not any(map(self.budgets.refusing, pods)):
            self._fail(job, pods)
            fate.outcome, fate.has_no_retries = "lost", True
            return fate
        outcomes = [self._evict_member(fate, pod) for pod in pods]
        fate.outcome = min(outcomes, key=get_args(Outcome).index)
        return fate

    def _runs_out_of_retries(self, job: WholeJob, pods: Sequence[Resident]) -> bool:
        left = self._snapshot.evictions_left.get((job.key.team, job.name)) if job.key.kind == "Job" else None
        return left is not None and len(pods) > left

    def _fail(self, job: WholeJob, pods: Sequence[Resident]) -> None:
        for pod in pods:
            self.budgets.spend(pod)
        for name in set(job.nodes) - self._names:
            self._rehoming.remove([it for it in self._rehoming.residents_of(name) if key_of(it) == job.key])
            self._frees_room = True

    def _evict_member(self, fate: Fate, pod: Resident) -> Outcome:
        if budgets := self.budgets.refusing(pod):
            fate.blocked.append(pod.name)
            fate.budgets = budgets
            return "blocks"
        replacement = self._replacement_of(fate.job, pod)
        home = self._rehoming.find(pod, replacement) if replacement else None
        if home is None:
            self.budgets.spend(pod)  # a replacement that runs would have earned it back
        if replacement is None:
            return "lost"
        if home is None:
            fate.never_fits = not fits_when_empty(self._rehoming.at_first, replacement)
            fate.unjudged += tuple(doubt for doubt in replacement.unjudged if doubt.code == "other_controller")
            return "waits"
        fate.moves_to[pod.name] = home.node
        fate.preempts += home.victims
        fate.unjudged = tuple(dict.fromkeys([*fate.unjudged, *home.unjudged]))
        return "moves"

    def _replacement_of(self, job: WholeJob, pod: Resident) -> Job | None:
        template = pod.eviction.replacement
        if template is None:
            return None
        role = replace(template.roles[0], labels=tuple(pod.labels.items()))
        claimed = next((holder for holder in job.holders if holder.name == pod.name and not pod.gpus), None)
        if claimed:  # through DRA, so its spec doesn't say how many
            role = replace(role, shape=replace(role.shape, gpus=claimed.gpus, resource=claimed.resource))
            template = template.with_unjudged(Unjudged("device_selectors"))
        staying = next((name for name in job.nodes if name not in self._names), None)
        if role.same and staying:
            label = self._snapshot.label_for(role.same)
            domain = self._rehoming.labels_of(staying).get(label, "")
            role = replace(role, shape=role.shape.narrowed(Requirement(label, "In", (domain,))))
        return replace(template, roles=(role,), team=pod.team)
