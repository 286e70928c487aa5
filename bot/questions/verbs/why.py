"""Why one job waits, whether it could ever start, and the smallest change that would start it now."""

from collections.abc import Iterator
from dataclasses import dataclass

from bot.errors import InputError
from bot.model import Job, Role, Unjudged, WaitReason
from bot.model.reasons import OverQuota, Reason
from bot.questions.advice import Advice, advice_for
from bot.questions.cluster import ClusterView
from bot.questions.context import Context
from bot.questions.find_jobs import JobIn, jobs_called, unknown_job
from bot.questions.query import Query
from bot.questions.question import Json, Question, Result
from bot.questions.rows import cause_row, placement_rows, waiting_row
from bot.questions.search import Judged
from bot.scheduling.engine import Judgement, judge
from bot.scheduling.queue import Queued, explanation_of
from bot.scheduling.remedies import is_held_back
from bot.wording.amounts import age, as_sentence, count, cpus, listing, size
from bot.wording.document import Document, Facts, Line, Moment, Note, Part, Table, Text
from bot.wording.jobs import holder_status, job_name, shape_text
from bot.wording.reasons import in_brief, in_full
from bot.wording.statuses import unjudged_text


@dataclass(frozen=True)
class Waits(Result):
    cluster: ClusterView
    queued: Queued
    judgement: Judgement
    advice: Advice
    namesakes: list[JobIn]

    def json(self) -> Json:
        judgement = self.judgement
        return {
            "waiting": [waiting_row(self.cluster, self.queued)],
            "verdict": judgement.verdict,
            "causes": [cause_row(self.cluster, cause) for cause in judgement.causes],
            "remedies": self.advice.remedies_json(),
            "gpus": self.queued.job.gpus,
            "placement": placement_rows(self.cluster, judgement.placement if judgement.verdict == "fits" else None),
        }

    def document(self, context: Context) -> Document:
        job = self.queued.job
        namesakes = Table(
            self.namesakes,
            lambda other: [job_name(other.job)],
            title="Also by that name",
            action=lambda other: context.why_button(*other),
        )
        parts = [Facts(list(self._facts(context))), *self._outlook(), *self.advice.lines(), *self._notes(), namesakes]
        if self.judgement.verdict == "never":
            return Document(self._headline(), parts, tone="no")
        watch = context.button("Tell me when it starts", f"watch job {job.id or job.label}", self.cluster)
        return Document(self._headline(), parts, [watch])

    @property
    def _doubts(self) -> list[Unjudged]:
        return [cause for cause in self.judgement.causes if isinstance(cause, Unjudged)]

    def _headline(self) -> str:
        job, wait, explanation = self.queued
        if self.judgement.verdict == "never":
            return f"{job.label} can never fit as it is: {in_full(self.judgement.causes[0])}."
        if self.judgement.verdict == "unknown":
            doubts = " ".join(map(as_sentence, unjudged_text(self._doubts)))
            return f"{job.label} waits: {in_brief(wait.reason)}. I can't tell whether it would fit. {doubts}"
        return f"{job.label} waits: {in_brief(explanation)}."

    def _facts(self, context: Context) -> Iterator[tuple[str, Text]]:
        job, wait, _ = self.queued
        for role in job.roles:
            yield "Asks for", _role_asks(job, role)
        yield "Waited", age(job.since, context.now)
        if wait.starts:
            yield "Scheduler's estimate", Moment(wait.starts)
        if wait.reason.code == "namespace_quota":
            yield "Scheduler says", f"quota {wait.reason.name} refused its pods"
        else:
            yield "Scheduler says", wait.message or wait.scheduler_code

    def _outlook(self) -> Iterator[Part]:
        judgement, wait = self.judgement, self.queued.wait
        if judgement.verdict == "unknown":
            return
        if judgement.verdict == "never":
            yield from (Line(f"Also, {in_full(cause)}.") for cause in judgement.causes[1:])
            return
        if wait.cause in ("held", "dependency"):
            return
        if judgement.placement:
            is_ = "is" if judgement.placement.is_sure else "may be"
            yield Line(f"The hardware for it {is_} free now, on {listing(judgement.placement.nodes)}.")
            return
        obstacles: list[Reason] = [cause for cause in judgement.causes if not isinstance(cause, WaitReason)]
        if obstacles and all(isinstance(cause, OverQuota) for cause in obstacles):
            yield Line(f"The hardware is free, but {'; and '.join(map(in_full, obstacles))}.")
        elif obstacles:
            yield Line(f"In its way: {'; '.join(map(in_full, obstacles))}.")
        if not is_held_back(self.queued.job, judgement):
            yield Line("It can fit as it is, once there is room.")

    def _notes(self) -> Iterator[Note]:
        job = self.queued.job
        not_yet_said = [doubt for doubt in job.unjudged if not doubt.harmless and doubt not in self._doubts]
        for clause in unjudged_text(not_yet_said):
            yield Note(as_sentence(clause))


@dataclass(frozen=True)
class Runs(Result):
    jobs: list[JobIn]

    def json(self) -> Json:
        gpus = self.jobs[0].job.gpus
        return {"waiting": [], "verdict": None, "causes": [], "remedies": [], "gpus": gpus, "placement": []}

    def document(self, context: Context) -> Document:
        holders = [holder for _, job in self.jobs for holder in job.holders]
        nodes = listing(list(dict.fromkeys(holder.node for holder in holders)))
        status = holder_status(holders[0])
        but = f", but is {status}" if status else ""
        return Document(f"{holders[0].label} isn't queued: it has its GPUs on {nodes}{but}.")


def answer(query: Query, context: Context) -> Result:
    name = " ".join(query.words)
    if not name:
        raise InputError("Which job? Try: why NAME, or queue for the list.")
    found = jobs_called(context, name)
    if not found:
        raise unknown_job(context, name)
    (cluster, job), *others = found
    if job.wait is None:
        return Runs(found)
    judgement = judge(cluster.snapshot, job)
    return Waits(
        cluster=cluster,
        queued=Queued(job, job.wait, explanation_of(job.wait, judgement)),
        judgement=judgement,
        advice=advice_for(context, job, Judged(cluster, job, judgement)),
        namesakes=[other for other in others if other.job.wait],
    )


def _role_asks(job: Job, role: Role) -> str:
    shape = role.shape
    asks = shape_text(shape)
    if Unjudged("rest_of_spec") not in job.unjudged:
        asks += f", {cpus(shape.cpu_milli_needed)} and {size(shape.memory_bytes_needed)}"
    if role.members == 1:
        return asks
    if job.one_per_node:
        return f"{asks} on each of {count(role.members, 'node')}"
    return f"{asks} for each of {count(role.members, 'pod')}"


QUESTION = Question(
    verb="why",
    answer=answer,
    most_words=None,
    free_text=True,
    section="Understand a wait",
    examples={"why train-42": "one job's cause, and what would start it"},
    topics=("counts", "queue", "quota"),
)
