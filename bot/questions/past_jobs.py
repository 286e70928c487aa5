"""The jobs that ran in a period, as `me` and `busy` tell of them."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

from msgspec import Struct
from msgspec.structs import replace

from bot.languages import tr, tr_as, tr_n
from bot.model.job_runs import JobRun, by_run, running_run
from bot.model.records import OBSERVED
from bot.model.units import HOUR, MINUTE
from bot.questions.cluster import ClusterView
from bot.questions.context import Context
from bot.questions.endings.diagnosing import ended_jobs
from bot.questions.endings.runs import MOST_RUNS, with_the_unrecorded
from bot.questions.parsing.recent_days import Span
from bot.questions.published import Published, Timestamp, published
from bot.questions.question import Result
from bot.status import Diagnosis
from bot.wording.amounts import duration, listing
from bot.wording.document import Action, Document, Line, Moment, Table, Tone, tr_spans
from bot.wording.endings import cause_text

_HARMLESS_GAP = 10 * MINUTE  # in which a cluster still remembers the jobs that ended


class RunIn(NamedTuple):
    cluster: ClusterView
    run: JobRun
    diagnosis: Diagnosis | None = None  # where we know how it ended


class RanRow(Struct):
    cluster: ClusterView
    team: str | None
    user: str | None
    name: str
    id: str | None
    gpus: int
    nodes: list[str]
    started: Timestamp | None
    ended: Timestamp | None
    state: str | None  # how it ended

    @classmethod
    def of(cls, cluster: ClusterView, run: JobRun) -> Self:
        job_id = run.id if run.has_own_id else None
        nodes = list(dict.fromkeys(seat.node for seat in run.seats))
        times = Timestamp.of(run.started), Timestamp.of(run.ended)
        state = run.ending.how if run.ending else None
        return cls(cluster, run.team, run.named_user, run.name, job_id, run.gpus, nodes, *times, state)


@dataclass(frozen=True)
class PastJobs(Result):
    subject: str  # whose they are, or where they ran
    span: Span
    runs: list[RunIn]  # the latest first
    incomplete: Published[list[str]]  # the clusters whose jobs of that time aren't all known

    @published
    def start(self) -> Timestamp:
        return Timestamp(self.span.start)

    @published
    def end(self) -> Timestamp:
        return Timestamp(self.span.end)

    @published
    def ran(self) -> list[RanRow]:
        return [RanRow.of(found.cluster, found.run) for found in self.runs]

    def document(self, context: Context) -> Document:
        def cells(found: RunIn) -> list[str]:
            run = found.run
            held_for = min(run.ended or self.span.end, self.span.end) - max(run.started or 0, self.span.start)
            name = _name(run) if run.named_user in (None, self.subject) else f"{_name(run)} ({run.named_user})"
            job = tr("{job} {ended}", job=context.with_cluster(found.cluster, name), ended=_outcome(found))
            return [str(run.gpus), duration(held_for), job]

        def details(found: RunIn) -> Action:
            return context.button(tr_as("button", "Job"), f"job {found.run.id}", found.cluster, _name(found.run))

        table = Table(self.runs, cells, [tr("GPUs"), tr_as("column", "for"), tr("job")], action=details)
        start, end = self.span
        when = tr_spans("I looked at the {duration} from {time}.", duration=duration(end - start), time=Moment(start))
        tone: Tone = "warning" if self.incomplete else "plain"
        return Document(self._headline(), [Line(when), self._what_is_missing(), table], tone=tone)

    def _headline(self) -> str:
        if not self.runs:
            return tr("{subject}: I know of no GPU job in that time.", subject=self.subject)
        owners = list(dict.fromkeys(found.run.user for found in self.runs))
        values = {"subject": self.subject, "people": listing(owners)}
        if owners == [self.subject]:
            return tr_n("{subject}: {n} job ran.", "{subject}: {n} jobs ran.", len(self.runs), **values)
        return tr_n(
            "{subject}: {n} job ran, by {people}.", "{subject}: {n} jobs ran, by {people}.", len(self.runs), **values
        )

    def _what_is_missing(self) -> Line | None:
        if not self.incomplete:
            return None
        clusters = listing(self.incomplete)
        return Line(
            tr("Jobs may be missing: what I keep of {clusters} doesn't cover all that time.", clusters=clusters)
        )


def past_jobs(
    context: Context,
    subject: str,
    span: Span,
    is_theirs: Callable[[JobRun], bool],
    nodes: Collection[tuple[str, str]] | None = None,
) -> PastJobs:
    """`is_theirs` may look only at whose they are. With `nodes`, by cluster and name, only what ran on those counts."""
    found: list[RunIn] = []
    incomplete = []
    for cluster in context.clusters:
        wanted = None if nodes is None else {node for name, node in nodes if name == cluster.name}
        if wanted is not None and not wanted:
            continue
        stored = context.records.ended_since(cluster.name, span.start, MOST_RUNS)
        ended = with_the_unrecorded(context, cluster, stored, span.start, is_theirs)
        runs = [*ended, *filter(is_theirs, _running(cluster, wanted, context.now))]
        runs = [run for run in runs if run.started and run.started < span.end and run.ended != span.start]
        has_unplaced = wanted is not None and not all(run.seats for run in runs)  # so they may have run there
        is_recorded = len(stored) < MOST_RUNS and _was_observed(context, cluster, span)
        if has_unplaced or not (is_recorded or _is_accounted_for(context, cluster, span)):
            incomplete.append(cluster.name)
        if wanted is not None:
            runs = [run for run in runs if any(seat.node in wanted for seat in run.seats)]
        whole = [RunIn(*ended) for ended in ended_jobs(context, cluster, [run for run in runs if run.ending])]
        whole += [RunIn(cluster, run) for run in runs if not run.ending]
        found += whole if wanted is None else _parts_on(wanted, whole)
    found.sort(key=lambda it: it.run.started or 0, reverse=True)
    return PastJobs(subject, span, found, incomplete)


def _running(cluster: ClusterView, nodes: Collection[str] | None, now: float) -> Iterator[JobRun]:
    """Each since its first member began."""
    holders = (it for it in cluster.snapshot.holders if nodes is None or it.node in nodes)
    for members in by_run(holders).values():
        yield replace(running_run(members, now), started=min(member.since or now for member in members))


def _parts_on(nodes: Collection[str], runs: list[RunIn]) -> Iterator[RunIn]:
    for cluster, run, diagnosis in runs:
        seats = tuple(seat for seat in run.seats if seat.node in nodes)
        yield RunIn(cluster, replace(run, seats=seats, gpus=sum(seat.gpus for seat in seats)), diagnosis)


def _was_observed(context: Context, cluster: ClusterView, span: Span) -> bool:
    """Time is recorded by the hour, so this looks at all of each hour that the span touches."""
    start, end = span.start // HOUR * HOUR, min(context.now, -(-span.end // HOUR) * HOUR)
    rows = context.records.gpu_time("model", [cluster.name], start, end, None, None)
    observed = sum(row.seconds for row in rows if row.category == OBSERVED)
    return observed > max(0, end - start - _HARMLESS_GAP)


def _is_accounted_for(context: Context, cluster: ClusterView, span: Span) -> bool:
    """Accounting is read back to some time, which is no later than the earliest end in it."""
    accounts = context.accounts.get(cluster.name)
    return accounts is not None and any(run.ended and run.ended <= span.start for run in accounts.runs)


def _name(run: JobRun) -> str:
    return f"{run.name} #{run.id}" if run.has_own_id else run.id


def _outcome(found: RunIn) -> str:
    if found.diagnosis:
        return cause_text(found.diagnosis)
    # Translators: it follows a job's name.
    return tr("has ended") if found.run.ended else tr("is still running")
