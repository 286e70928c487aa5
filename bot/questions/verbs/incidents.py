"""What broke, for how long, and at what cost."""

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from msgspec import Struct

from bot.languages import mark, tr, tr_as, tr_n
from bot.model import Job, Member
from bot.model.job_runs import Accounts, JobRun, run_id
from bot.model.node_names import is_host_list, typed_name_test
from bot.model.records import OBSERVED
from bot.model.units import HOUR, typed_duration, words_in_duration
from bot.questions.cluster import ClusterView, NodeIn
from bot.questions.context import Context
from bot.questions.find_nodes import check_host_list, nodes_meant
from bot.questions.node_rows import offender_rows, shakiest, shaky_lines
from bot.questions.parsing.canonical import with_nodes_in_order
from bot.questions.parsing.periods import period_in
from bot.questions.published import Published, Timestamp, Words, published
from bot.questions.query import Query
from bot.questions.question import Question, Result
from bot.status import Failures, blame
from bot.status.outages import Outage, accounted, brought_up_to_date, recorded
from bot.wording.amounts import duration, listing
from bot.wording.document import Action, Document, Note, Part, Table, Thread
from bot.wording.incidents import evidence_text, state_text
from bot.wording.jobs import job_name

_USUAL_PERIOD = "3d"
_NEARLY_ALL = 0.95
_MOST_RUNS = 50_000


class OutageRow(Struct):
    cluster: str
    node: str
    kind: str
    reason: Words
    began: Timestamp | None
    ended: Timestamp | None
    gpu_hours: float
    jobs_lost: list[str]
    times: int
    thread: str | None
    source: str


@dataclass(frozen=True)
class Incidents(Result):
    start: Published[Timestamp]
    end: Published[Timestamp]
    outages: list[Outage]  # the open ones first, and then the latest
    shaky: list[NodeIn]
    threads: Mapping[str, Thread]  # by post
    incomplete: Published[list[str]]  # the clusters of which neither we nor their accounting know the whole period

    @published
    def repeat_offenders(self) -> list[Failures]:
        return offender_rows(self.shaky)

    @published
    def incidents(self) -> list[OutageRow]:
        return [self._row(outage) for outage in self.outages]

    def document(self, context: Context) -> Document:
        def details(outage: Outage) -> Action:
            return Action(tr_as("button", "Open node"), f"node {outage.node} cluster={outage.cluster}", outage.node)

        parts: list[Part] = [*shaky_lines(self.shaky, context)]
        parts.append(Table(self.outages, self._cells, action=details, button_per_row=True, thread=self._thread))
        if self.incomplete:
            clusters = listing(self.incomplete)
            parts.append(Note(tr("I have no record of some of this time on {clusters}.", clusters=clusters)))
        is_all_well = not (self.outages or self.incomplete or self.shaky)
        return Document(self._headline(), parts, tone="yes" if is_all_well else "plain")

    def _headline(self) -> str:
        period = duration(self.end - self.start)
        if not self.outages:
            return tr("I know of no incident in the last {period}.", period=period)
        costs = [self._hours_lost(self.outages)]
        if jobs := len({(it.cluster, job.id, job.submitted) for it in self.outages for job in it.jobs_lost}):
            costs.append(tr_n("{n} job lost", "{n} jobs lost", jobs))
        if still_open := sum(outage.ended is None for outage in self.outages):
            costs.append(tr_n("{n} is still open", "{n} are still open", still_open))
        return tr_n(
            "{n} incident in the last {period}: {costs}.",
            "{n} incidents in the last {period}: {costs}.",
            len(self.outages),
            period=period,
            costs=listing(costs),
        )

    def _cells(self, outage: Outage) -> list[str]:
        facts = [evidence_text(outage.condition)]
        if round(outage.gpu_hours(self.start, self.end), 1):
            facts.append(self._hours_lost([outage]))
        if outage.jobs_lost:
            jobs = [job_name(run.as_ended_job()) for run in outage.jobs_lost]
            facts.append(tr("it ended {jobs}", jobs=listing(jobs, 2)))
        return [outage.node, self._when(outage), "; ".join(facts)]

    def _when(self, outage: Outage) -> str:
        state, ago = state_text(outage.condition), duration(self.end - outage.began)
        if outage.ended is not None:
            lasted = duration(outage.ended - outage.began)
            return tr("{state} for {duration}, {ago} ago", state=state, duration=lasted, ago=ago)
        if not outage.has_a_known_start:
            return state
        return tr("{state} for {duration} so far", state=state, duration=ago)

    def _hours_lost(self, outages: Sequence[Outage]) -> str:
        hours = sum(outage.gpu_hours(self.start, self.end) for outage in outages)
        lost = tr_n("{n} GPU-hour lost", "{n} GPU-hours lost", round(hours) if hours >= 10 else round(hours, 1))
        is_exact = all(outage.is_exact for outage in outages)
        return lost if is_exact else tr("up to {hours_lost}", hours_lost=lost)

    def _thread(self, outage: Outage) -> Thread | None:
        return self.threads.get(outage.post or "")

    def _row(self, outage: Outage) -> OutageRow:
        thread = self._thread(outage)
        return OutageRow(
            cluster=outage.cluster,
            node=outage.node,
            kind=outage.kind,
            reason=Words(evidence_text, outage.condition),
            began=Timestamp.of(outage.began) if outage.has_a_known_start else None,
            ended=Timestamp.of(outage.ended),
            gpu_hours=round(outage.gpu_hours(self.start, self.end), 1),
            jobs_lost=[run.as_ended_job().label for run in outage.jobs_lost],
            times=outage.times,
            thread=thread.url if thread else None,
            source=outage.source,
        )


def answer(query: Query, context: Context) -> Incidents:
    period, names = _period_and_nodes(query)
    start = context.now - period
    outages = list(recorded(context.incidents))
    for cluster in context.clusters:
        if accounts := context.accounts.get(cluster.name):
            outages += list(accounted(cluster.name, accounts, cluster.nodes, outages))
        outages = brought_up_to_date(cluster.name, outages, cluster.fleet.out_or_faulty, context.now)
    shaky = shakiest(context.nodes)
    if names:
        meant = _names_meant(context, names, {outage.node for outage in outages})
        outages = [outage for outage in outages if outage.node in meant]
        shaky = [found for found in shaky if found.node.name in meant]
    outages = _with_jobs_lost(context, [outage for outage in outages if outage.overlaps(start, context.now)])
    outages.sort(key=lambda outage: (outage.ended is not None, -outage.began))

    threads = {}
    for post in {outage.post for outage in outages if outage.post}:
        if (delivery := context.records.deliveries.get(post)) and delivery.ts:
            threads[post] = Thread(delivery.channel, delivery.ts)
    unseen = [name for name in context.asked_clusters if not _is_known_since(context, name, start)]
    return Incidents(Timestamp(start), Timestamp(context.now), outages, shaky, threads, unseen)


def _with_jobs_lost(context: Context, outages: Sequence[Outage]) -> list[Outage]:
    going_on = {cluster.name: _jobs_going_on(cluster) for cluster in context.clusters if outages}
    judged: list[Outage] = []
    for name in context.asked_clusters:
        own = [outage for outage in outages if outage.cluster == name]
        earliest = min((outage.began for outage in own if outage.work), default=None)
        sift = partial(_that_may_have_met, {outage.node for outage in own})
        runs = [] if earliest is None else context.records.job_runs(name, earliest - HOUR, _MOST_RUNS, sift)
        accounted_runs = context.accounts.get(name, Accounts()).runs
        judged += blame.with_jobs_lost(own, [*accounted_runs, *runs], going_on.get(name, ()))
    return judged


def _that_may_have_met(nodes: Container[str], runs: Iterable[JobRun]) -> Iterator[JobRun]:
    """Those that have ended on one of these nodes, or we don't know where."""
    for run in runs:
        if run.ending and (not run.seats or any(seat.node in nodes for seat in run.seats)):
            yield run


def _jobs_going_on(cluster: ClusterView) -> set[str]:
    """Nothing starts a bare pod again, so one that has a lost pod's name is a new job."""
    parts: list[Member | Job] = [*cluster.snapshot.holders, *cluster.snapshot.waiting]
    return {run_id(part) for part in parts if part.id or part.owner}


def _names_meant(context: Context, texts: tuple[str, ...], with_a_past: set[str]) -> set[str]:
    """A node that has been removed still has its past."""
    meant: set[str] = set()
    for text in texts:
        if is_host_list(text) and any(map(typed_name_test(text), with_a_past)):
            check_host_list(context, text, with_a_past)
        meant |= set(filter(typed_name_test(text), with_a_past)) or {it.node.name for it in nodes_meant(context, text)}
    return meant


def _is_known_since(context: Context, cluster: str, start: float) -> bool:
    accounts = context.accounts.get(cluster)
    if accounts and accounts.has_node_events:
        return True
    rows = context.records.gpu_time("model", [cluster], start // HOUR * HOUR, context.now, None, None)
    observed = sum(row.seconds for row in rows if row.category == OBSERVED)
    return observed >= _NEARLY_ALL * (context.now - start)


def _period_and_nodes(query: Query) -> tuple[float, tuple[str, ...]]:
    """The period may come before, between or after the nodes."""
    words = query.words
    for start in range(len(words)):
        if length := words_in_duration(words[start:]):
            return period_in(words[start : start + length], _USUAL_PERIOD), words[:start] + words[start + length :]
    return period_in((), _USUAL_PERIOD), words


def _canonical(query: Query, context: Context) -> Query:
    period, names = _period_and_nodes(query)
    query = with_nodes_in_order(query.but(words=names), context)
    return query.but(words=(typed_duration(period), *query.words))


QUESTION = Question(
    verb="incidents",
    answer=answer,
    takes="patterns",
    most_words=12,
    canonical=_canonical,
    examples={"incidents 3d": mark("what broke; add a node")},
    reads=("counts", "telemetry", "history", "accounts"),
)
