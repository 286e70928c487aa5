"""Why one job waits, whether it could ever start, and the smallest change that would start it now."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from bot.engine import Judgement
from bot.errors import InputError
from bot.languages import mark, tr, tr_as
from bot.model import Job, Member, Role, Unjudged, Wait, WaitReason
from bot.model.job_runs import JobRun
from bot.model.jobs import key_of
from bot.model.reasons import Deadlock, NoFlavor, OverQuota, OwnOldPod, Reason, SetAside, Verdict
from bot.questions.advice import Advice, Advised, RemedyRow, advice_for
from bot.questions.cluster import ClusterView
from bot.questions.context import Context
from bot.questions.endings.account import Account, EndingRow, NotWaiting
from bot.questions.endings.diagnosing import account_of_named, crash_of
from bot.questions.find_jobs import JobIn, jobs_called, whole_jobs_of
from bot.questions.job_rows import JobRow, QueuedJob, WaitingRow
from bot.questions.published import published
from bot.questions.query import Query
from bot.questions.question import Question
from bot.questions.search import Cause, Judged, PlacementRow, placement_rows
from bot.questions.whole_sweeps import Family, WholeSweep, about_sweep_or_job
from bot.status import Explanation
from bot.status.headroom import holders_of_quota
from bot.wording.amounts import age, as_sentence, cpus, duration, listing, node_count, pod_count, size
from bot.wording.brevity import with_what_fits
from bot.wording.document import Document, Facts, Line, Moment, Note, Table, Text, Tone
from bot.wording.endings import ending_text
from bot.wording.forecasts import in_the_way_text
from bot.wording.jobs import (
    ailment_text,
    held_amount,
    holder_name,
    holder_status,
    job_name,
    progress_text,
    shape_text,
    tasks_text,
)
from bot.wording.reasons import in_brief, in_full
from bot.wording.statuses import unjudged_text

_MOST_NAMED = 3  # of the jobs that it depends on


@dataclass(frozen=True)
class Waits(Advised):
    cluster: ClusterView
    job: Job
    part: Job  # that was named
    why: Explanation
    judgement: Judgement
    advice: Advice
    awaited: list[Job]  # that it depends on
    quota_holders: list[Member]
    namesakes: Sequence[JobIn]

    def all_advice(self) -> Sequence[Advice]:
        return [self.advice]

    @published
    def waiting(self) -> list[WaitingRow]:
        return [WaitingRow.of(QueuedJob(self.cluster, self.part, self.why), self.part)]

    @published
    def verdict(self) -> Verdict:
        return self.judgement.verdict

    @published
    def causes(self) -> list[Cause]:
        return [Cause(self.cluster, cause) for cause in self.judgement.causes]

    @published
    def gpus(self) -> int:
        return self.job.gpus if self.job.is_array else self.job.all_gpus

    @published
    def jobs(self) -> list[JobRow]:
        return [JobRow.of(self.cluster, self.job)]

    @published
    def placement(self) -> list[PlacementRow]:
        return placement_rows(self.cluster, self.judgement.placement if self.verdict == "fits" else None)

    def document(self, context: Context) -> Document:
        name = self.job.id or self.job.label
        watch = context.button(tr("Tell me when it starts"), f"watch job {name}", self.cluster)
        when = context.button(tr("When?"), f"when {name}", self.cluster)
        half_started = Line(as_sentence(progress_text(self.job))) if self.job.state == "half-started" else None
        parts = [half_started, *self.warnings(), self._quota_table(context), namesakes_table(context, self.namesakes)]
        causes = list(self.cause_lines(context.now))
        details = [
            *causes[1:],
            *self.advice.details(with_sooner=True),
            Facts(list(self._facts(context))),
            *self._notes(),
        ]
        actions = [] if self.verdict == "never" else [watch, when]
        document = Document(self.headline(self.job.label), parts, actions, self.tone, details=details)
        return with_what_fits(document, causes[:1], self.advice.forecast_lines(), self.advice.lines(with_sooner=True))

    @property
    def tone(self) -> Tone:
        return "no" if self.verdict == "never" else "plain"

    @property
    def _wait(self) -> Wait:
        assert self.part.wait
        return self.part.wait

    @property
    def _doubts(self) -> list[Unjudged]:
        return [cause for cause in self.judgement.causes if isinstance(cause, Unjudged)]

    def headline(self, name: str) -> str:
        reason = in_full(self.why.reason) if self.why.is_final else in_brief(self.why.reason)
        if self.verdict == "never":
            return tr("{job} can never start as it is: {reason}.", job=name, reason=reason)
        if self.job.running:
            return tr("Part of {job} hasn't started: {reason}.", job=name, reason=reason)
        return tr("{job} hasn't started: {reason}.", job=name, reason=reason)

    def warnings(self) -> Iterator[Line]:
        """What changes the answer, and so is never put under Details."""
        wait = self._wait
        for earlier in self.cluster.snapshot.ended if self.part.id else ():
            if earlier.id == self.part.id and earlier.ending:
                # Translators: {ended} is as in "was preempted and put back in the queue".
                yield Line(tr("It had started, but {ended}.", ended=ending_text(earlier.ending)))
        if self.verdict == "unknown":
            doubts = map(as_sentence, unjudged_text(self._doubts)[:1])
            yield Line(" ".join([tr("I can't tell whether it would fit."), *doubts]))
        if wait.deadline and wait.starts and wait.starts + (self.job.seconds or 0) > wait.deadline:
            yield Line(["⚠️ ", tr("It is likely to miss its deadline, and then it will be cancelled.")])

    def cause_lines(self, now: float) -> Iterator[Line]:
        """The headline's cause with its names and figures, the most telling first."""
        for other in self.awaited:
            yield Line(tr("It waits for {job}.", job=_awaited_text(other, now)))
        forecast = self.advice.forecast
        if self._wait.cause == "priority" and forecast and forecast.ahead.jobs:
            yield Line(in_the_way_text(forecast))
        if self.verdict == "unknown":
            yield from (Line(as_sentence(doubt)) for doubt in unjudged_text(self._doubts)[1:])
        else:
            yield from self._room_lines()

    def _facts(self, context: Context) -> Iterator[tuple[str, Text]]:
        job, wait = self.job, self._wait
        for role in job.roles:
            yield tr("Asks for"), _role_asks(job, role)
        if job.array:
            yield tr("Array"), tasks_text(job)
        yield tr("Waited"), age(job.since, context.now)
        if wait.deadline:
            yield tr("Deadline"), Moment(wait.deadline)
        if wait.starts:
            yield tr("Scheduler's estimate"), Moment(wait.starts)
        if (wait.reason.code, wait.reason.about) == ("at_limit", "namespace"):
            yield tr("Scheduler says"), tr("quota {name} refused its pods", name=wait.reason.name)
        else:
            yield tr("Scheduler says"), wait.message or wait.scheduler_code

    def _room_lines(self) -> Iterator[Line]:
        judgement, wait = self.judgement, self._wait
        if judgement.verdict == "never":
            is_said = isinstance(judgement.causes[0], NoFlavor) and wait.reason.about == "flavor"
            others = [it for it in judgement.causes[1:] if not (is_said and it == wait.reason)]
            yield from (Line(tr("Also, {reason}.", reason=in_full(cause))) for cause in others)
            return
        if wait.cause in ("held", "dependency") or isinstance(self.why.reason, Deadlock | OwnOldPod | SetAside):
            return
        if judgement.placement:
            nodes = listing(judgement.placement.nodes)
            if judgement.placement.is_sure:
                yield Line(tr("The hardware for it is free now, on {nodes}.", nodes=nodes))
            else:
                yield Line(tr("The hardware for it may be free now, on {nodes}.", nodes=nodes))
            return
        obstacles: list[Reason] = [cause for cause in judgement.causes if not isinstance(cause, WaitReason)]
        if obstacles and all(isinstance(cause, OverQuota) for cause in obstacles):
            yield Line(tr("The hardware is free, but {reasons}.", reasons=_all_of(obstacles)))
        elif obstacles:
            yield Line(tr("There is no room for it now: {reasons}.", reasons=_all_of(obstacles)))

    def _quota_table(self, context: Context) -> Table[Member]:
        def cells(holder: Member) -> list[str]:
            amount = held_amount(self.cluster.nodes[holder.node], holder)
            return [amount, age(holder.since, context.now), holder_name(holder)]

        columns = [tr("GPUs"), tr_as("column", "for"), tr("holder")]
        return Table(self.quota_holders, cells, columns, tr("Its quota is held by"))

    def _notes(self) -> Iterator[Note]:
        job = self.judgement.survey.job
        not_yet_said = [doubt for doubt in job.unjudged if not doubt.harmless and doubt not in self._doubts]
        for clause in unjudged_text(not_yet_said):
            yield Note(as_sentence(clause))


@dataclass(frozen=True)
class Runs(NotWaiting):
    found: list[JobIn]
    crash: Account | None

    def wants_efficiency(self) -> Sequence[tuple[ClusterView, JobRun]]:
        return self.crash.wants_efficiency() if self.crash else ()

    def wants_forecasts(self) -> Sequence[ClusterView]:
        return self.crash.wants_forecasts() if self.crash else ()

    @published
    def last_crash(self) -> EndingRow | None:
        return self.crash.ended if self.crash else None

    @published
    def remedies(self) -> list[RemedyRow]:
        return self.crash.remedies if self.crash else []

    @published
    def gpus(self) -> int:
        return self.found[0].job.all_gpus

    @published
    def jobs(self) -> list[JobRow]:
        return [JobRow.of(*found) for found in self.found]

    def document(self, context: Context) -> Document:
        holders = [holder for _, job in self.found for holder in job.holders]
        nodes = listing(list(dict.fromkeys(holder.node for holder in holders)))
        name = self.found[0].job.label
        for found in self.found:
            if ailment := ailment_text(found.status, found.job.label):
                document = Document(ailment, tone="stalled" if found.status.stall else "warning")
                return self.crash.added_to(document) if self.crash else document
        if status := holder_status(holders[0]):
            return Document(
                tr(
                    "{job} isn't queued: it has its GPUs on {nodes}, but is {status}.",
                    job=name,
                    nodes=nodes,
                    status=status,
                )
            )
        return Document(tr("{job} isn't queued: it has its GPUs on {nodes}.", job=name, nodes=nodes))


def namesakes_table(context: Context, namesakes: Sequence[JobIn]) -> Table[JobIn]:
    return Table(
        namesakes,
        lambda other: [job_name(other.job)],
        title=tr("Also by that name"),
        action=lambda other: context.why_button(*other),
    )


Why = Waits | Runs | Account


def answer(query: Query, context: Context) -> Why | WholeSweep | Family:
    name = " ".join(query.words)
    if not name:
        # Translators: why and queue are commands.
        raise InputError(tr("Which job? Try: why NAME, or queue for the list."))
    return about_sweep_or_job(context, name, jobs_called(context, name), about_one_job, leads_with_the_wait=True)


def about_one_job(context: Context, name: str, found: list[JobIn]) -> Why:
    if not found or found[0].job.ending:
        return account_of_named(context, name, found)
    (cluster, job), *others = found
    whole = cluster.work.jobs.get(key_of(job))
    if whole is None or not whole.waiting or (job.wait is None and not whole.is_gang):
        running = whole_jobs_of(found)
        return Runs(running, crash_of(context, running[0]) if running else None)
    namesakes = {key_of(other.job): other for other in others if other.job.wait and key_of(other.job) != whole.key}
    return waits(context, cluster, whole, job if job.wait else whole.waiting[0], list(namesakes.values()))


def waits(context: Context, cluster: ClusterView, whole: Job, part: Job, namesakes: Sequence[JobIn] = ()) -> Waits:
    assert part.wait
    status = cluster.work.status_of_part(part)
    job, judgement = part if whole.is_array else status.job, status.judgement
    return Waits(
        cluster=cluster,
        job=whole,
        part=part,
        why=status.explanation,
        judgement=judgement,
        advice=advice_for(context, job, Judged(cluster, job, judgement)),
        awaited=[found.job for other in part.wait.after[:_MOST_NAMED] for found in _by_id(context, cluster, other)[:1]],
        quota_holders=holders_of_quota(cluster.snapshot, job, judgement.causes),
        namesakes=namesakes,
    )


def _by_id(context: Context, cluster: ClusterView, job_id: str) -> list[JobIn]:
    return [found for found in jobs_called(context, job_id) if found.cluster is cluster]


def _all_of(obstacles: list[Reason]) -> str:
    text, *others = map(in_full, obstacles)
    for other in others:
        text = tr("{reason}; and {other_reason}", reason=text, other_reason=other)
    return text


def _awaited_text(job: Job, now: float) -> str:
    name = job_name(job)
    if job.ending:
        # Translators: {ended} is as in "ran out of time".
        return tr("{job}, which {ended}", job=name, ended=ending_text(job.ending))
    if job.wait:
        return tr("{job}, which waits too: {reason}", job=name, reason=in_brief(job.wait.reason))
    if ends := job.holders[0].ends:
        return tr("{job}, which runs, with at most {duration} left", job=name, duration=duration(ends - now))
    return tr("{job}, which runs", job=name)


def _role_asks(job: Job, role: Role) -> str:
    shape = role.shape
    asks = shape_text(shape) if shape.gpus else tr("no GPU")
    if Unjudged("rest_of_spec") not in job.unjudged:
        asks = listing([asks, cpus(shape.needs["cpu"]), size(shape.needs["memory"])])
    if role.members == 1:
        return asks
    if job.one_per_node:
        return tr("{resources} on each of {nodes}", resources=asks, nodes=node_count(role.members))
    return tr("{resources} for each of {pods}", resources=asks, pods=pod_count(role.members))


QUESTION = Question(
    verb="why",
    answer=answer,
    takes="a job",
    lists_its_names="queue",
    examples={"why train-42": mark("one job's cause, and what would start it")},
    reads=("counts", "queue", "quota", "telemetry", "forecasts", "history", "asker"),
)
