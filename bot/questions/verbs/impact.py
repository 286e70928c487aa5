"""What draining some nodes would do, and to whom. It changes nothing."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypedDict, get_args

from bot.errors import InputError
from bot.languages import mark, tr, tr_n
from bot.model import Job, Kind, Node, Unjudged
from bot.model.incidents import Workload
from bot.model.text import natural
from bot.questions.cluster import ClusterView
from bot.questions.context import Context
from bot.questions.find_nodes import gaps_in_ranges, nodes_meant, plain_nodes_meant, unseen_nodes_meant
from bot.questions.job_rows import JobRow, WorkRow, job_row
from bot.questions.parsing.canonical import with_nodes_in_order
from bot.questions.query import Query
from bot.questions.question import Question, Result
from bot.questions.rows import Time, iso
from bot.what_if.draining import Drain, Fate, Outcome, drain, left_without_hardware
from bot.wording.amounts import gpus_by_kind, job_count, listing, node_count
from bot.wording.document import Action, Document, Line, Moment, Note, Part, Table, Text, Tone, tr_spans
from bot.wording.incidents import workload_name
from bot.wording.statuses import unjudged_text


class DrainedRow(TypedDict):
    cluster: str
    node: str


class FateRow(WorkRow):
    gpus_elsewhere: int
    gpus_by_kind: Mapping[Kind, int]  # `gpus` is only the first of these: cards, or else slices
    outcome: Outcome
    race: bool
    moves_to: Mapping[str, str]
    preempts: list[str]
    preempted_by: list[str]
    blocked: list[str]
    budgets: Sequence[str]
    unchecked: list[str]


class BlockerRow(TypedDict):
    cluster: str
    team: str | None
    name: str


class ImpactJson(TypedDict):
    nodes: list[DrainedRow]
    missing_nodes: Sequence[str]
    jobs: list[FateRow]
    safe: bool
    race: bool
    other_blockers: list[BlockerRow]
    never_start: list[JobRow]
    empty_at: Time
    likely_empty_at: Time


class FateIn(NamedTuple):
    cluster: ClusterView
    fate: Fate


class Emptying(NamedTuple):
    """When the last job ends on Slurm's nodes. Each is None if we can't tell."""

    likely: float | None
    at_the_latest: float | None


class ClusterDrain(NamedTuple):
    cluster: ClusterView
    nodes: list[Node]
    drain: Drain
    never_start: list[Job]
    emptying: Emptying | None


@dataclass(frozen=True)
class Impact(Result):
    drains: list[ClusterDrain]
    unseen_nodes: Sequence[str] = ()  # named, but we know only that they have no GPUs
    missing_nodes: Sequence[str] = ()

    @property
    def fates(self) -> list[FateIn]:
        fates = [FateIn(it.cluster, fate) for it in self.drains for fate in it.drain.fates]
        return sorted(fates, key=lambda row: (get_args(Outcome).index(row.fate.outcome), -row.fate.gpus["whole"]))

    @property
    def emptying(self) -> Emptying | None:
        known = [it.emptying for it in self.drains if it.emptying]
        if not known:
            return None
        if self.unseen_nodes:
            return Emptying(None, None)
        return Emptying(_last([it.likely for it in known]), _last([it.at_the_latest for it in known]))

    @property
    def is_a_race(self) -> bool:
        return any(it.drain.is_a_race for it in self.drains)

    @property
    def sees_every_job(self) -> bool:
        return all(it.cluster.snapshot.shows_jobs for it in self.drains)

    def wants_forecasts(self) -> Sequence[ClusterView]:
        return [it.cluster for it in self.drains if it.emptying and it.drain.fates]

    def json(self) -> ImpactJson:
        emptying = self.emptying or Emptying(None, None)
        return {
            "nodes": [{"cluster": it.cluster.name, "node": node.name} for it in self.drains for node in it.nodes],
            "missing_nodes": self.missing_nodes,
            "jobs": [_fate_row(*row) for row in self.fates],
            "safe": self._tone() in ("yes", "waiting"),
            "race": self.is_a_race,
            "other_blockers": [
                {"cluster": it.cluster.name, "team": pod.team, "name": pod.name}
                for it in self.drains
                for pod in it.drain.other_blockers
            ],
            "never_start": [job_row(it.cluster, job) for it in self.drains for job in it.never_start],
            "empty_at": iso(emptying.at_the_latest),
            "likely_empty_at": iso(emptying.likely),
        }

    def document(self, context: Context) -> Document:
        def cells(row: FateIn) -> list[str]:
            return [_with_owner(row.fate.job), _gpus_text(row.fate), _fate_text(row.fate)]

        def details(row: FateIn) -> Action:
            job = row.fate.job
            return context.button(tr("Details"), f"job {job.whole_id or job.label}", row.cluster, job.id or job.label)

        parts: list[Part] = [*self._warnings(), Table(self.fates, cells, action=details, button_per_row=True)]
        parts.append(Note(tr("This is a forecast: nothing was drained.")))
        return Document(self._headline(), parts, tone=self._tone())

    def _tone(self) -> Tone:
        outcomes = {row.fate.outcome for row in self.fates}
        if any(fate.outcome in ("blocks", "lost") and not _is_open(fate) for _, fate in self.fates):
            return "no"
        is_in_doubt = self.is_a_race or any(it.unjudged or it.preempts or it.preempted_by for _, it in self.fates)
        is_harmless = outcomes <= {"moves", "finishes"}
        if is_in_doubt or not is_harmless or not self.sees_every_job or any(map(_has_a_catch, self.drains)):
            return "warning"
        return "waiting" if "finishes" in outcomes else "yes"

    def _headline(self) -> str:
        names = sorted((node.name for it in self.drains for node in it.nodes), key=natural)
        nodes = listing(names) if len(names) <= 3 else node_count(len(names))
        if not self.sees_every_job:
            return tr("I can't see the jobs on {nodes}, so I can't tell what a drain would do.", nodes=nodes)
        fates = [row.fate for row in self.fates]
        if not fates:
            return tr("Draining {nodes} would disturb no GPU job.", nodes=nodes)
        counts = Counter((fate.outcome, _is_open(fate)) for fate in fates)
        return tr(
            "Draining {nodes} would touch {jobs} with {gpus}: {outcomes}.",
            nodes=nodes,
            jobs=job_count(len(fates)),
            gpus=gpus_by_kind(sum((fate.gpus for fate in fates), Counter())),
            outcomes=listing([_outcomes_text(*outcome, number) for outcome, number in counts.items()], 8),
        )

    def _warnings(self) -> Iterator[Line]:
        if self.unseen_nodes:
            nodes = listing(self.unseen_nodes)
            yield Line(tr("I don't see the work on nodes without GPUs, so I leave out {nodes}.", nodes=nodes))
        elif emptying := self.emptying:
            yield Line(_emptying_text(emptying, self.drains[0].cluster.snapshot.observed_at))
        if self.is_a_race:
            yield Line(tr("Pods race for the same room or budget, and I can't tell which will win."))
        if pods := [pod.label for it in self.drains for pod in it.drain.other_blockers]:
            yield Line(tr("Disruption budgets may also hold pods without GPUs there: {pods}.", pods=listing(pods)))
        if pods := [pod.label for it in self.drains for pod in it.drain.not_stopping]:
            yield Line(
                tr("The drain would wait for pods that are ending, or whose node is down: {pods}.", pods=listing(pods))
            )
        if kinds := sorted({kind for it in self.drains for kind in _unseen_kinds(it)}):
            yield Line(
                tr(
                    "I can't see any {kinds}, so I can't tell whether one stands in the way.",
                    kinds=listing(kinds, last="or"),
                )
            )
        if jobs := [_with_owner(job) for it in self.drains for job in it.never_start]:
            yield Line(tr("These waiting jobs could then never start: {jobs}.", jobs=listing(jobs, 8)))


def _is_open(fate: Fate) -> bool:
    """It may fare better than its outcome says."""
    return fate.is_a_race or (fate.outcome == "lost" and fate.may_be_restarted)


def _unseen_kinds(drained: ClusterDrain) -> Sequence[str]:
    return drained.cluster.snapshot.unseen_by_drains if drained.drain.fates else ()


def _has_a_catch(drained: ClusterDrain) -> bool:
    has_unreadable_pods = any(
        pool.unjudged == Unjudged("unreadable", about="holder") for it in drained.nodes for pool in it.pools
    )
    held_up_by = [*drained.drain.other_blockers, *drained.drain.not_stopping]
    return bool(has_unreadable_pods or held_up_by or drained.never_start or _unseen_kinds(drained))


def answer(query: Query, context: Context) -> Impact:
    if not query.words:
        # Translators: impact is a command.
        raise InputError(tr("Which nodes? Try: impact NODE, or a pattern or a host list."))
    found = [*nodes_meant(context, *query.words), *plain_nodes_meant(context, *query.words)]
    if not found:
        raise InputError(tr("{node} has no GPUs.", node=listing(query.words)))
    drains = []
    for cluster in context.clusters:
        if nodes := [it.node for it in found if it.cluster is cluster]:
            names = {node.name for node in nodes}
            never_start = left_without_hardware(cluster.snapshot, names, cluster.work.waiting_jobs.values())
            emptying = None if cluster.snapshot.profile.drain == "evicts" else _emptying(context, cluster, nodes)
            drains.append(ClusterDrain(cluster, nodes, drain(cluster.snapshot, names), never_start, emptying))
    return Impact(drains, unseen_nodes_meant(context, *query.words), gaps_in_ranges(context, *query.words))


def _emptying(context: Context, cluster: ClusterView, nodes: Sequence[Node]) -> Emptying:
    snapshot, outlook = cluster.snapshot, context.outlooks.get(cluster.name)
    holders = [holder for node in nodes for holder in node.holders]
    if not snapshot.shows_jobs or any(map(_has_hidden_jobs, nodes)):
        return Emptying(None, None)
    members = [member for node in nodes for member in node.members]
    if any(it.ends and it.ends <= snapshot.observed_at and it.status != "ending" for it in members):
        return Emptying(None, None)  # its limit hasn't stopped it, so nothing says when it will end
    others = [snapshot.observed_at, *(member.ends for member in members if not member.gpus)]
    likely = [outlook.likely_end(holder) if outlook else None for holder in holders]
    return Emptying(_last([*others, *likely]), _last([*others, *(holder.ends for holder in holders)]))


def _has_hidden_jobs(node: Node) -> bool:
    if node.held_of("cpu") and not node.members:
        return True
    seen = sum(holder.gpus for holder in node.holders if node.pool(holder.resource).kind == "whole")
    has_only_cards = all(pool.kind == "whole" or not pool.held for pool in node.pools)
    held = sum(pool.held for pool in node.pools if pool.kind == "whole")
    return seen < held if has_only_cards else not node.holders


def _last(moments: Sequence[float | None]) -> float | None:
    last = max(math.inf if moment is None else moment for moment in moments)
    return None if last == math.inf else last


def _emptying_text(emptying: Emptying, now: float) -> Text:
    likely, latest = emptying
    if latest is not None and latest <= now:
        return tr("Nothing runs there now.")
    if likely is not None and latest is not None and likely < latest:
        return tr_spans(
            "Likely empty at {time}, and by {latest} at the latest.", time=Moment(likely), latest=Moment(latest)
        )
    if latest is not None:
        return tr_spans("Empty by {latest} at the latest.", latest=Moment(latest))
    if likely is not None:
        return tr_spans("Likely empty at {time}, but not every job there has a time limit.", time=Moment(likely))
    return tr("I can't tell when it would be empty: some work there is hidden, past its time limit, or has none.")


def _outcomes_text(outcome: Outcome, is_open: bool, jobs: int) -> str:
    match outcome:
        case "blocks" if is_open:
            return tr_n("{n} may block the drain", "{n} may block the drain", jobs)
        case "lost" if is_open:
            return tr_n("{n} may be lost", "{n} may be lost", jobs)
        case "waits" if is_open:
            return tr_n("{n} may wait", "{n} may wait", jobs)
        case "blocks":
            return tr_n("{n} blocks the drain", "{n} block the drain", jobs)
        case "lost":
            return tr_n("{n} is lost", "{n} are lost", jobs)
        case "waits":
            return tr_n("{n} waits", "{n} wait", jobs)
        case "moves":
            return tr_n("{n} moves", "{n} move", jobs)
        case "finishes":
            return tr_n("{n} runs to its end", "{n} run to their end", jobs)


def _with_owner(job: Job) -> str:
    return workload_name(Workload(job.key.team, job.name, job.user))


def _gpus_text(fate: Fate) -> str:
    if not fate.gpus_elsewhere:
        return gpus_by_kind(fate.gpus)
    elsewhere = gpus_by_kind(fate.gpus_elsewhere) if len(fate.gpus) > 1 else fate.gpus_elsewhere.total()
    return tr("{gpus}, {number} of them on other nodes", gpus=gpus_by_kind(fate.gpus), number=elsewhere)


def _fate_text(fate: Fate) -> str:
    clauses = [_outcome_text(fate)]
    if fate.preempted_by:
        clauses.insert(0, tr("preempted by {jobs}", jobs=listing(list(dict.fromkeys(fate.preempted_by)))))
    if fate.preempts:
        clauses.append(tr("it preempts {jobs}", jobs=listing([victim.label for victim in fate.preempts])))
    return "; ".join([*clauses, *unjudged_text(fate.unjudged)])


def _outcome_text(fate: Fate) -> str:
    nodes = listing(list(dict.fromkeys(fate.moves_to.values())))
    match fate.outcome:
        case "blocks" if fate.is_a_race:
            return tr("may block the drain, if the disruption budget {names} runs out", names=listing(fate.budgets))
        case "blocks":
            return tr("blocks the drain, by the disruption budget {names}", names=listing(fate.budgets))
        case "lost" if fate.may_be_restarted:
            return tr(
                "its Job has too few retries left, so it is lost unless its {kind} restarts it", kind=fate.job.key.kind
            )
        case "lost" if fate.has_no_retries:
            return tr("lost: its Job has too few retries left")
        case "lost":
            return tr("lost: nothing recreates it")
        case "waits" if fate.is_a_race:
            return tr("may wait: it races other pods for room")
        case "waits" if fate.waits_for == "a new node":
            return tr("waits for the autoscaler to add a node")
        case "waits" if fate.waits_for == "quota":
            return tr("waits: its namespace is over its quota")
        case "waits" if fate.waits_for == "its old pod":
            return tr("waits for its old pod to go")
        case "waits" if fate.waits_for == "these nodes":
            return tr("waits until the drain is over: no other node could take it")
        case "waits":
            return tr("waits for room")
        case "moves" if fate.unjudged:
            return tr("may restart on {nodes}", nodes=nodes)
        case "moves":
            return tr("restarts, with room on {nodes}", nodes=nodes)
        case "finishes":
            return tr("runs to its end")


def _fate_row(cluster: ClusterView, fate: Fate) -> FateRow:
    job = fate.job
    kind: Kind = min(fate.gpus, key=get_args(Kind).index, default="whole")
    return {
        "cluster": cluster.name,
        "team": job.key.team,
        "name": job.name,
        "id": job.whole_id,
        "user": job.user,
        "gpus": fate.gpus[kind],
        "gpus_elsewhere": fate.gpus_elsewhere[kind],
        "gpus_by_kind": dict(fate.gpus),
        "outcome": fate.outcome,
        "race": fate.is_a_race,
        "moves_to": {} if fate.is_a_race else fate.moves_to,
        "preempted_by": list(dict.fromkeys(fate.preempted_by)),
        "preempts": [victim.label for victim in fate.preempts],
        "blocked": fate.blocked,
        "budgets": fate.budgets,
        "unchecked": unjudged_text(fate.unjudged),
    }


QUESTION = Question(
    verb="impact",
    answer=answer,
    most_words=None,
    takes_patterns=True,
    canonical=with_nodes_in_order,
    lists_its_names="nodes",
    section="admins",
    examples={"impact wrk-3": mark("what a drain would do; it takes patterns and host lists")},
    topics=("counts", "queue", "quota"),
    forecasts="optional",
)
