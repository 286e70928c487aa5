"""What draining some nodes would do, and to whom. It changes nothing."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self, get_args

from msgspec import Struct
from propcache import cached_property

from bot.errors import InputError
from bot.forecast import emptying_of
from bot.languages import mark, tr, tr_as
from bot.model import Job, Kind, Node, Unjudged
from bot.model.allowance import Allowance
from bot.model.incidents import Workload
from bot.model.text import natural
from bot.questions.cluster import ClusterView
from bot.questions.context import Context
from bot.questions.find_nodes import gaps_in_ranges, nodes_meant, nodes_without_gpus_meant
from bot.questions.job_rows import JobRow
from bot.questions.node_rows import faults_among
from bot.questions.parsing.canonical import with_nodes_in_order
from bot.questions.published import Published, Timestamp, published
from bot.questions.query import Query
from bot.questions.question import Question, Result
from bot.what_if import Drain, Fate, Outcome, drain, left_without_hardware
from bot.wording.amounts import gpus_by_kind, job_count, listing, node_count
from bot.wording.brevity import cut_to_length
from bot.wording.document import Action, Document, Line, Note, Part, Table, Tone
from bot.wording.drains import emptying_text, fate_text, gpus_text, outcomes_text
from bot.wording.incidents import workload_name
from bot.wording.statuses import unjudged_text

FateIn = tuple[ClusterView, Fate]


class DrainedRow(Struct):
    cluster: ClusterView
    node: str


class BlockerRow(Struct):
    cluster: ClusterView
    team: str | None
    name: str


class FateRow(Struct):
    cluster: ClusterView
    team: str | None
    name: str
    id: str | None
    user: str | None
    gpus: int
    gpus_elsewhere: int
    gpus_by_kind: dict[Kind, int]  # `gpus` is only the first of these: cards, or else slices
    outcome: Outcome
    race: bool
    moves_to: dict[str, str]
    preempted_by: list[str]
    preempts: list[str]
    blocked: list[str]
    budgets: Sequence[str]
    unchecked: list[str]

    @classmethod
    def of(cls, cluster: ClusterView, fate: Fate) -> Self:
        kind: Kind = min(fate.gpus, key=get_args(Kind).index, default="whole")
        return cls(
            cluster=cluster,
            team=fate.job.key.team,
            name=fate.job.name,
            id=fate.job.whole_id,
            user=fate.job.user,
            gpus=fate.gpus[kind],
            gpus_elsewhere=fate.gpus_elsewhere[kind],
            gpus_by_kind=dict(fate.gpus),
            outcome=fate.outcome,
            race=fate.is_a_race,
            moves_to={} if fate.is_a_race else fate.moves_to,
            preempted_by=fate.preempted_by,
            preempts=[victim.label for victim in fate.preempts],
            blocked=fate.blocked,
            budgets=fate.budgets,
            unchecked=unjudged_text(fate.unjudged),
        )


class ClusterDrain(NamedTuple):
    cluster: ClusterView
    nodes: list[Node]
    drain: Drain
    never_start: list[Job] | None  # None if the question's allowance ran out

    @property
    def is_complete(self) -> bool:
        return not self.drain.is_rough and self.never_start is not None

    @property
    def waits_for_jobs(self) -> bool:
        return self.cluster.snapshot.profile.drain == "waits"

    @property
    def unseen_kinds(self) -> Sequence[str]:
        """The kinds of object that we may not list, though one could stand in a job's way."""
        return self.cluster.snapshot.unseen_by_drains if self.drain.fates else ()

    @property
    def has_a_catch(self) -> bool:
        """Whether something besides the jobs' own fates keeps it from being safe."""
        unreadable = Unjudged("unreadable", about="holder")
        has_unreadable_pods = any(pool.unjudged == unreadable for node in self.nodes for pool in node.pools)
        held_up_by = [*self.drain.other_blockers, *self.drain.not_stopping]
        return bool(has_unreadable_pods or held_up_by or self.never_start or self.unseen_kinds or not self.is_complete)


@dataclass(frozen=True)
class Impact(Result):
    drains: list[ClusterDrain]
    unseen_nodes: Sequence[str]  # named, but we know only that they have no GPUs
    missing_nodes: Published[Sequence[str]]
    empty_at: Published[Timestamp | None]  # at the latest
    likely_empty_at: Published[Timestamp | None]

    @published
    def nodes(self) -> list[DrainedRow]:
        return [DrainedRow(it.cluster, node.name) for it in self.drains for node in it.nodes]

    @published
    def jobs(self) -> list[FateRow]:
        return [FateRow.of(cluster, fate) for cluster, fate in self.fates]

    @published
    def safe(self) -> bool:
        return self._tone() in ("yes", "waiting")

    @published
    def complete(self) -> bool:
        return all(it.is_complete for it in self.drains)

    @published
    def race(self) -> bool:
        return any(it.drain.is_a_race for it in self.drains)

    @published
    def other_blockers(self) -> list[BlockerRow]:
        return [BlockerRow(it.cluster, pod.team, pod.name) for it in self.drains for pod in it.drain.other_blockers]

    @published
    def never_start(self) -> list[JobRow]:
        return [JobRow.of(it.cluster, job) for it in self.drains for job in it.never_start or ()]

    @cached_property
    def fates(self) -> list[FateIn]:
        """The worst and the largest first."""
        fates = [(it.cluster, fate) for it in self.drains for fate in it.drain.fates]
        return sorted(fates, key=lambda row: (get_args(Outcome).index(row[1].outcome), -row[1].gpus["whole"]))

    @property
    def sees_every_job(self) -> bool:
        return all(it.cluster.snapshot.shows_jobs for it in self.drains)

    def wants_habits(self) -> Sequence[ClusterView]:
        return [it.cluster for it in self.drains if it.waits_for_jobs and it.drain.fates]

    def document(self, context: Context) -> Document:
        def cells(row: FateIn) -> list[str]:
            _, fate = row
            return [_with_owner(fate.job), gpus_text(fate), fate_text(fate)]

        def details(row: FateIn) -> Action:
            cluster, fate = row
            job = fate.job
            return context.button(
                tr_as("button", "Open job"), f"job {job.whole_id or job.label}", cluster, job.id or job.label
            )

        headline = self._headline()
        first, rest = cut_to_length(headline, list(self._warnings()))  # each of them bears on the verdict
        parts: list[Part] = [*first, Table(self.fates, cells, action=details, button_per_row=True), *rest]
        parts.append(Note(tr("This is a forecast: nothing was drained.")))
        return Document(headline, parts, tone=self._tone(), details=list(self._totals()))

    def _totals(self) -> Iterator[Line]:
        if len(self.fates) > 1:
            jobs, held = job_count(len(self.fates)), sum((fate.gpus for _, fate in self.fates), Counter[Kind]())
            yield Line(tr("In all, that is {jobs} with {gpus}.", jobs=jobs, gpus=gpus_by_kind(held)))

    def _tone(self) -> Tone:
        fates = [fate for _, fate in self.fates]
        if any(fate.outcome in ("blocks", "lost") and not fate.may_fare_better for fate in fates):
            return "no"
        outcomes = {fate.outcome for fate in fates}
        is_in_doubt = self.race or any(fate.unjudged or fate.preempts or fate.preempted_by for fate in fates)
        is_harmless = outcomes <= {"moves", "finishes"}
        if is_in_doubt or not is_harmless or not self.sees_every_job or any(it.has_a_catch for it in self.drains):
            return "warning"
        return "waiting" if "finishes" in outcomes else "yes"

    def _headline(self) -> str:
        names = sorted((node.name for it in self.drains for node in it.nodes), key=natural)
        nodes = listing(names) if len(names) <= 3 else node_count(len(names))
        if not self.sees_every_job:
            return tr("I can't see the jobs on {nodes}, so I can't tell what a drain would do.", nodes=nodes)
        fates = [fate for _, fate in self.fates]
        if not fates:
            return tr("Draining {nodes} would disturb no GPU job.", nodes=nodes)
        counts = Counter((fate.outcome, fate.may_fare_better) for fate in fates)
        outcomes = listing([outcomes_text(*outcome, number) for outcome, number in counts.items()], 8)
        # Translators: {outcomes} are clauses, as in "2 jobs are lost".
        return tr("If you drain {nodes}, {outcomes}.", nodes=nodes, outcomes=outcomes)

    def _warnings(self) -> Iterator[Line]:
        if self.unseen_nodes:
            nodes = listing(self.unseen_nodes)
            yield Line(tr("I don't see the work on nodes without GPUs, so I leave out {nodes}.", nodes=nodes))
        elif waiting := [it.cluster for it in self.drains if it.waits_for_jobs]:
            yield Line(emptying_text(self.likely_empty_at, self.empty_at, waiting[0].snapshot.observed_at))
        if any(it.drain.is_rough for it in self.drains):
            yield Line(
                tr("That is too much to work out, so I didn't look for room or for jobs that would be preempted.")
            )
            yield Line(tr("Ask about fewer nodes at a time."))
        elif self.race:
            yield Line(tr("Several pods need the same room or disruption budget. I can't tell which get it."))
        if pods := [pod.label for it in self.drains for pod in it.drain.other_blockers]:
            yield Line(
                tr(
                    "Pods without GPUs may block the drain too, by their disruption budgets: {pods}.",
                    pods=listing(pods),
                )
            )
        if pods := [pod.label for it in self.drains for pod in it.drain.not_stopping]:
            yield Line(
                tr("The drain would wait for pods that are ending, or whose node is down: {pods}.", pods=listing(pods))
            )
        if kinds := sorted({kind for it in self.drains for kind in it.unseen_kinds}):
            yield Line(
                tr(
                    "I can't see any {kinds}, so I can't tell whether one stands in the way.",
                    kinds=listing(kinds, last="or"),
                )
            )
        if any(it.never_start is None for it in self.drains):
            yield Line(tr("It takes too long to check which waiting jobs could then never start."))
        if jobs := [_with_owner(job) for it in self.drains for job in it.never_start or ()]:
            yield Line(tr("These waiting jobs could then never start: {jobs}.", jobs=listing(jobs, 8)))
        yield from faults_among((it.cluster, node) for it in self.drains for node in it.nodes)


def answer(query: Query, context: Context) -> Impact:
    if not query.words:
        # Translators: impact is a command.
        raise InputError(tr("Which nodes? Try: impact NODE, or a pattern or a host list."))
    with_gpus = nodes_meant(context, *query.words)
    without_gpus, unseen = nodes_without_gpus_meant(context, *query.words)  # a job's launcher may run on one
    found = with_gpus + without_gpus
    if not found:
        raise InputError(tr("{node} has no GPUs.", node=listing(query.words)))
    drains = []
    for cluster in context.clusters:
        if nodes := [it.node for it in found if it.cluster is cluster]:
            drains.append(_drain_of(cluster, nodes, context.allowance))
    emptyings = [
        emptying_of(it.cluster.snapshot, it.nodes, context.habits.get(it.cluster.name))
        for it in drains
        if it.waits_for_jobs and not unseen
    ]
    return Impact(
        drains,
        unseen,
        missing_nodes=gaps_in_ranges(context, *query.words),
        empty_at=Timestamp.of(max((it.at_the_latest for it in emptyings), default=None)),
        likely_empty_at=Timestamp.of(max((it.likely for it in emptyings), default=None)),
    )


def _drain_of(cluster: ClusterView, nodes: list[Node], allowance: Allowance) -> ClusterDrain:
    names, waiting = {node.name for node in nodes}, cluster.work.waiting_jobs.values()
    never_start = None
    with allowance.spending():
        never_start = left_without_hardware(cluster.snapshot, names, waiting)
    return ClusterDrain(cluster, nodes, drain(cluster.snapshot, names, allowance), never_start)


def _with_owner(job: Job) -> str:
    return workload_name(Workload(job.key.team, job.name, job.user))


QUESTION = Question(
    verb="impact",
    answer=answer,
    takes="nodes",
    canonical=with_nodes_in_order,
    lists_its_names="nodes",
    examples={"impact wrk-3": mark("what a drain would do; it takes patterns and host lists")},
    reads=("counts", "queue", "quota", "telemetry", "forecasts"),
)
