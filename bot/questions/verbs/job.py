"""One job in depth, running or waiting: its members, what each does, its times, what it has used, and why it waits."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import msgspec
from msgspec import Struct

from bot.errors import InputError
from bot.languages import figure, mark, tr, tr_n
from bot.model import Job, Kind
from bot.model.closeness import closeness
from bot.model.efficiency import Efficiency, Figures
from bot.model.job_runs import JobRun, asked_by, by_run, running_run
from bot.questions.advice import RemedyRow
from bot.questions.cluster import ClusterView
from bot.questions.context import Context
from bot.questions.endings.account import Account, EndingRow
from bot.questions.endings.diagnosing import crash_of
from bot.questions.find_jobs import JobIn, jobs_called, whole_jobs_of
from bot.questions.job_rows import JobRow
from bot.questions.published import Included, Published, published
from bot.questions.query import Query
from bot.questions.question import Question, Result
from bot.questions.resubmitting import Resubmission
from bot.questions.verbs import why
from bot.questions.whole_sweeps import Family, WholeSweep, about_sweep_or_job, names_a_family
from bot.status import JobStatus, MemberActivity, MemberState
from bot.what_if import could_preempt
from bot.wording.amounts import age, duration, gpus_by_kind, listing, node_count
from bot.wording.brevity import with_what_fits
from bot.wording.document import Action, Document, Facts, Line, Part, Table, Text, Tone
from bot.wording.efficiency import efficiency_facts, efficiency_lines
from bot.wording.jobs import (
    ailment_text,
    closeness_text,
    holder_status,
    progress_text,
    use_text,
    whole_name,
)

_ACTIVITIES = {
    "busy": mark("busy"),
    "partly busy": mark("partly busy"),
    "idle": mark("idle"),
    "stalled": mark("stalled"),
}
_KINDS = {mark("array"), mark("heterogeneous job")}  # the rest are Kubernetes's names


class MemberRow(Struct):
    name: str
    role: str
    node: str | None
    gpus: int
    gpus_busy: int | None
    activity: MemberActivity


@dataclass(frozen=True)
class JobDetails(Result):
    cluster: ClusterView
    status: JobStatus
    namesakes: list[JobIn]
    could_be_preempted_by: Published[list[str]]
    run: JobRun | None  # where it holds GPUs as one job, unlike an array with several tasks
    used: Efficiency

    def wants_efficiency(self) -> Sequence[tuple[ClusterView, JobRun]]:
        return [(self.cluster, self.run)] if self.run else []

    @published
    def efficiency(self) -> Figures:
        return self.used.figures

    @published
    def jobs(self) -> list[JobRow]:
        return [JobRow.of(self.cluster, self.status.job), *(JobRow.of(*other) for other in self.namesakes)]

    @published
    def members(self) -> list[MemberRow]:
        return msgspec.convert(self.status.members, list[MemberRow], from_attributes=True)

    def document(self, context: Context) -> Document:
        extras = self._use_lines(), self._time_lines(context.now)
        return with_what_fits(self._outline(context), self._efficiency_lines(), *extras)

    def _outline(self, context: Context) -> Document:
        job = self.status.job
        parts: list[Part] = [
            Table(self.status.members, _cells, [tr("node"), tr("GPUs"), tr("use/mem"), tr("member")]),
            Table(self.namesakes, lambda other: [whole_name(other.job)], title=tr("Also by that name")),
        ]
        actions = [self._button(context, job.whole_id or job.label)]
        facts = list(self._facts(context.now))
        details = [Facts(facts) if facts else None, efficiency_facts(self.run, self.used) if self.run else None]
        return Document(self._headline(), parts, actions, self._tone(), details=details)

    def _headline(self) -> str:
        job = self.status.job
        name = whole_name(job)
        if ailment := ailment_text(self.status, name):
            return ailment
        if self.status.has_started and not job.waiting and not any(holder.status for holder in job.holders):
            held: Counter[Kind] = Counter()
            for holder in job.holders:
                held[self.cluster.nodes[holder.node].pool(holder.resource).kind] += holder.gpus
            return tr("{job} is running on {gpus}.", job=name, gpus=gpus_by_kind(held) or tr("no GPU"))
        return tr("{job}: {progress}.", job=name, progress=progress_text(job))

    def _use_lines(self) -> Iterator[Line]:
        members, held = self.status.members, self.status.job.gpus_held
        busy = sum(member.gpus_busy or 0 for member in members)
        if 0 < busy < held and not self.status.stall:
            yield Line(_share_busy(held, busy, idle=sum(member.gpus_idle for member in members)))

    def _efficiency_lines(self) -> list[Line]:
        return efficiency_lines(self.run, self.used) if self.run else []

    def _time_lines(self, now: float) -> Iterator[Line]:
        holders = self.status.job.holders
        if starts := [holder.since for holder in holders if holder.since]:
            yield Line(tr("It has had its GPUs for {duration}.", duration=age(min(starts), now)))
        if ends := [holder.ends for holder in holders if holder.ends]:
            yield Line(tr("It reaches its time limit in {duration}.", duration=duration(max(ends) - now)))

    def _button(self, context: Context, name: str) -> Action:
        label = tr("Tell me when it ends") if self.status.has_started else tr("Tell me when it starts")
        return context.button(label, f"watch job {name}", self.cluster)

    def _tone(self) -> Tone:
        if self.status.stall:
            return "stalled"
        return "warning" if self.status.job.state == "half-started" or self.status.broken else "plain"

    def _facts(self, now: float) -> Iterator[tuple[str, Text]]:
        job = self.status.job
        if kind := job.key.kind:
            yield tr("Kind"), tr(kind) if kind in _KINDS else kind
        roles = Counter(member.role for member in self.status.members)
        if len(roles) > 1:
            yield tr("Roles"), listing([f"{figure(members)} × {role}" for role, members in roles.items()], 6)
        if job.waiting:
            yield tr("Has waited"), age(job.waiting[0].since, now)
        nodes = [self.cluster.nodes[name] for name in dict.fromkeys(holder.node for holder in job.holders)]
        if len(nodes) > 1 and (close := closeness(self.cluster.snapshot, nodes)):
            yield tr("Placed"), f"{node_count(len(nodes))}, {closeness_text(close)}"
        if preemptors := self.could_be_preempted_by:
            yield tr("Could be preempted by"), tr("jobs in {names}", names=listing(preemptors, 4, "or"))


@dataclass(frozen=True)
class RunningJobDetails(JobDetails):
    resubmission: Resubmission | None  # for one that is sound, or keeps crashing
    crash: Account | None  # of a container that keeps crashing

    def wants_forecasts(self) -> Sequence[ClusterView]:
        return self.resubmission.wants_forecasts() if self.resubmission else ()

    @published
    def remedies(self) -> list[RemedyRow]:
        return self.resubmission.rows() if self.resubmission else []

    @published
    def last_crash(self) -> EndingRow | None:
        return self.crash.ended if self.crash else None

    def document(self, context: Context) -> Document:
        if self.crash:
            return self.crash.added_to(super().document(context))
        if self.resubmission is None or not (advice := list(self.resubmission.lines())):
            return super().document(context)
        outline = self._outline(context)
        actions = [*outline.actions, *self.resubmission.actions()]
        outline = replace(outline, actions=actions, details=[*self.resubmission.details(), *outline.details])
        with_its_grounds = [*self._efficiency_lines(), *advice]
        return with_what_fits(outline, self._use_lines(), self._time_lines(context.now), with_its_grounds)


@dataclass(frozen=True)
class WaitingJobDetails(JobDetails):
    waits: Included[why.Waits]

    def wants_forecasts(self) -> Sequence[ClusterView]:
        return self.waits.wants_forecasts()

    def document(self, context: Context) -> Document:
        outline, waits, job = self._outline(context), self.waits, self.status.job
        parts = [*waits.warnings(), *outline.parts]
        details = [*waits.advice.details(), *self._use_lines(), *self._time_lines(context.now), *outline.details]
        if job.holders:
            outline = replace(outline, parts=[Line(waits.headline(job.name)), *parts], details=details)
        else:
            headline = waits.headline(whole_name(job))
            outline = replace(outline, headline=headline, parts=parts, tone=waits.tone, details=details)
        return with_what_fits(outline, waits.advice.forecast_lines(), waits.advice.lines())

    def _button(self, context: Context, name: str) -> Action:
        return context.button(tr("Why?"), f"why {name}", self.cluster)


def answer(query: Query, context: Context) -> RunningJobDetails | WaitingJobDetails | why.Why | WholeSweep | Family:
    name = " ".join(query.words)
    if not name:
        # Translators: job, busy and queue are commands.
        raise InputError(tr("Which job? Try: job NAME, or busy and queue for the lists."))
    found = jobs_called(context, name)
    if names_a_family(name, found):  # its table leaves no room for one job's members
        return about_sweep_or_job(context, name, found, why.about_one_job)
    return about_sweep_or_job(context, name, found, _about_one_job)


def _about_one_job(context: Context, name: str, parts: list[JobIn]) -> RunningJobDetails | WaitingJobDetails | why.Why:
    found = whole_jobs_of(parts)
    is_an_ended_task = found and found[0].job.is_array and parts[0].job.ending  # of an array that goes on
    if not found or is_an_ended_task:
        return why.about_one_job(context, name, parts)  # it has ended, or is unknown
    (cluster, job), *namesakes = found
    status = cluster.work.status_of(job)
    preemptors = list(dict.fromkeys(could_preempt(cluster.snapshot, job.holders[0]))) if job.holders else []
    run, efficiency = _use_of(context, cluster, job, name)
    if job.waiting:
        waits = why.waits(context, cluster, job, job.waiting[0])
        return WaitingJobDetails(cluster, status, namesakes, preemptors, run, efficiency, waits)
    crash = crash_of(context, found[0])
    is_sound = not (status.broken or status.stall)  # or else what it has used says nothing of what it needs
    resubmission = None
    if crash:
        resubmission = crash.resubmission
    elif run and is_sound:
        resubmission = Resubmission(context, cluster, run, None, efficiency)
    return RunningJobDetails(cluster, status, namesakes, preemptors, run, efficiency, resubmission, crash)


def _use_of(context: Context, cluster: ClusterView, job: Job, name: str) -> tuple[JobRun | None, Efficiency]:
    """Each of an array's tasks takes queries of its own, so of several only the GPU-hours are told."""
    holders = by_run(job.holders)
    runs = [running_run(it, context.now) for it in ([holders[name]] if name in holders else holders.values())]
    if len(runs) == 1:
        run = msgspec.structs.replace(runs[0], asked=asked_by(holders[runs[0].id], cluster.nodes))
        return run, context.efficiency_of(cluster, run)
    hours = [context.efficiency_of(cluster, run).gpu_hours or 0 for run in runs]
    return None, Efficiency(gpu_hours=sum(hours) if runs else None)


def _share_busy(held: int, busy: int, idle: int) -> str:
    said = tr_n("{n} of {total} GPUs is busy.", "{n} of {total} GPUs are busy.", busy, total=figure(held))
    if unmeasured := held - busy - idle:
        return said + " " + tr_n("I have no reading of {n}.", "I have no readings of {n}.", unmeasured)
    return said


def _cells(member: MemberState) -> list[str]:
    use = use_text(member.use) if member.use else ""
    about = ", ".join(filter(None, [member.name, _doing(member)]))
    return [member.node or tr("waits"), str(member.gpus), use, about]


def _doing(member: MemberState) -> str:
    if member.holder and (status := holder_status(member.holder)):
        return status
    return "" if member.activity == "unknown" else tr(_ACTIVITIES[member.activity])


QUESTION = Question(
    verb="job",
    answer=answer,
    takes="a job",
    lists_its_names="busy",
    examples={"job pretrain-7b": mark("one job's members, and what each does")},
    reads=("counts", "queue", "quota", "telemetry", "forecasts", "history", "asker"),
)
