"""One job in depth, running or waiting: its members, what each does, its times, and why it waits."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypedDict

from bot.engine.placement.topology import closeness
from bot.errors import InputError
from bot.languages import figure, mark, tr, tr_n
from bot.model import Job, Member
from bot.model.alerts import Stall
from bot.questions.cluster import ClusterView
from bot.questions.context import Context
from bot.questions.find_jobs import JobIn, whole_jobs_called
from bot.questions.job_rows import JobRow, job_row
from bot.questions.query import Query
from bot.questions.question import Question, Result
from bot.questions.verbs import why
from bot.questions.verbs.watch import has_started
from bot.status.activity import Use, use_of
from bot.what_if.preemption import could_preempt
from bot.wording.amounts import age, duration, listing, node_count
from bot.wording.document import Document, Facts, Line, Part, Table, Text, Tone
from bot.wording.jobs import closeness_text, holder_status, progress_text, stall_text, use_text, whole_name

MemberActivity = Literal["busy", "partly busy", "idle", "stalled", "unknown"]
_MOST_WAITING_LISTED = 10_000
_ACTIVITIES = {
    "busy": mark("busy"),
    "partly busy": mark("partly busy"),
    "idle": mark("idle"),
    "stalled": mark("stalled"),
}
_KINDS = {"array": mark("array"), "heterogeneous job": mark("heterogeneous job")}  # the rest are Kubernetes's names


class MemberRow(TypedDict):
    name: str
    role: str
    node: str | None
    gpus: int
    gpus_busy: int | None
    activity: MemberActivity


class JobJson(TypedDict):
    jobs: list[JobRow]
    members: list[MemberRow]
    could_be_preempted_by: list[str]


class WaitingJobJson(why.WhyJson):
    members: list[MemberRow]
    could_be_preempted_by: list[str]


class MemberLine(NamedTuple):
    name: str
    role: str
    node: str | None  # None while it waits
    gpus: int
    activity: MemberActivity = "unknown"
    use: Use | None = None
    holder: Member | None = None
    gpus_busy: int = 0
    gpus_idle: int = 0  # the rest are not measured


@dataclass(frozen=True)
class JobDetails(Result):
    cluster: ClusterView
    job: Job
    members: list[MemberLine]
    stall: Stall | None
    waits: why.Waits | None
    preemptors: list[str]
    namesakes: list[JobIn]

    def wants_forecasts(self) -> Sequence[ClusterView]:
        return self.waits.wants_forecasts() if self.waits else []

    def json(self) -> JobJson | WaitingJobJson:
        details: JobJson = {
            "jobs": [job_row(*found) for found in (JobIn(self.cluster, self.job), *self.namesakes)],
            "members": [_member_row(member) for member in self.members],
            "could_be_preempted_by": self.preemptors,
        }
        return WaitingJobJson({**self.waits.json(), **details}) if self.waits else details

    def document(self, context: Context) -> Document:
        def cells(member: MemberLine) -> list[str]:
            use = use_text(member.use) if member.use else ""
            about = ", ".join(filter(None, [member.name, _doing(member)]))
            return [member.node or tr("waits"), str(member.gpus), use, about]

        parts: list[Part] = [Line(self.waits.explanation())] if self.waits else []
        if self.stall:
            parts.append(Line(tr("It looks stalled: {evidence}.", evidence=stall_text(self.stall))))
        elif 0 < sum(member.gpus_busy for member in self.members) < self.job.gpus_held:
            parts.append(Line(self._share_busy()))
        parts += [*self.waits.advice.forecast_lines(), *self.waits.advice.lines()] if self.waits else []
        parts.append(Facts(list(self._facts(context.now))))
        parts.append(Table(self.members, cells, [tr("node"), tr("GPUs"), tr("use/mem"), tr("member")]))
        parts.append(Table(self.namesakes, lambda other: [whole_name(other.job)], title=tr("Also by that name")))
        name = self.job.whole_id or self.job.label
        if self.waits:
            button = context.button(tr("Why?"), f"why {name}", self.cluster)
        else:
            label = tr("Tell me when it ends") if has_started(self.cluster, self.job) else tr("Tell me when it starts")
            button = context.button(label, f"watch job {name}", self.cluster)
        headline = tr("{job}: {progress}.", job=whole_name(self.job), progress=progress_text(self.job))
        return Document(headline, parts, [button], self._tone())

    def _share_busy(self) -> str:
        held = self.job.gpus_held
        busy = sum(member.gpus_busy for member in self.members)
        said = tr_n("{n} of {total} GPUs is busy.", "{n} of {total} GPUs are busy.", busy, total=figure(held))
        if unmeasured := held - busy - sum(member.gpus_idle for member in self.members):
            return said + " " + tr_n("I have no reading of {n}.", "I have no readings of {n}.", unmeasured)
        return said

    def _tone(self) -> Tone:
        if self.stall:
            return "stalled"
        is_troubled = self.job.state == "half-started" or any(holder.is_broken for holder in self.job.holders)
        return "warning" if is_troubled else "plain"

    def _facts(self, now: float) -> Iterator[tuple[str, Text]]:
        job = self.job
        if kind := job.key.kind:
            yield tr("Kind"), tr(_KINDS[kind]) if kind in _KINDS else kind
        roles = Counter(member.role for member in self.members)
        if len(roles) > 1:
            yield tr("Roles"), listing([f"{figure(members)} × {role}" for role, members in roles.items()], 6)
        if starts := [holder.since for holder in job.holders if holder.since]:
            yield tr("Has run for"), age(min(starts), now)
        if ends := [holder.ends for holder in job.holders if holder.ends]:
            # Translators: "Left" is the time that a job has left.
            yield tr("Left"), tr("at most {duration}", duration=duration(max(ends) - now))
        if job.waiting:
            yield tr("Has waited"), age(job.waiting[0].since, now)
        nodes = [self.cluster.nodes[name] for name in dict.fromkeys(holder.node for holder in job.holders)]
        if len(nodes) > 1 and (close := closeness(self.cluster.snapshot, nodes)):
            yield tr("Placed"), f"{node_count(len(nodes))}, {closeness_text(close)}"
        if self.preemptors:
            yield tr("Could be preempted by"), tr("jobs in {names}", names=listing(self.preemptors, 4, "or"))


def answer(query: Query, context: Context) -> JobDetails | why.Why:
    name = " ".join(query.words)
    if not name:
        # Translators: job, busy and queue are commands.
        raise InputError(tr("Which job? Try: job NAME, or busy and queue for the lists."))
    found = whole_jobs_called(context, name)
    if not found:
        return why.answer(query, context)  # it has ended, or is unknown
    (cluster, job), *namesakes = found
    stall = cluster.work.stall_of(job.holders) if job.is_gang and not job.waiting else None
    return JobDetails(
        cluster=cluster,
        job=job,
        members=[_stalled(member, stall) for member in _members(cluster, job)],
        stall=stall,
        waits=why.waits(context, cluster, job, job.waiting[0]) if job.waiting else None,
        preemptors=list(dict.fromkeys(name for it in job.holders[:1] for name in could_preempt(cluster.snapshot, it))),
        namesakes=namesakes,
    )


def _doing(member: MemberLine) -> str:
    if member.holder and (status := holder_status(member.holder)):
        return status
    return "" if member.activity == "unknown" else tr(_ACTIVITIES[member.activity])


def _member_row(member: MemberLine) -> MemberRow:
    is_measured = member.gpus_busy or member.gpus_idle
    return {
        "name": member.name,
        "role": member.role,
        "node": member.node,
        "gpus": member.gpus,
        "gpus_busy": member.gpus_busy if is_measured else None,
        "activity": member.activity,
    }


def _stalled(member: MemberLine, stall: Stall | None) -> MemberLine:
    is_stalled = stall is not None and member.gpus > 0 and (stall.look == "all spin" or member.activity == "idle")
    return member._replace(activity="stalled") if is_stalled else member


def _members(cluster: ClusterView, job: Job) -> Iterator[MemberLine]:
    by_member = defaultdict(list)
    for holder in job.holders:  # a member has one for each pool
        by_member[holder.id or holder.name, holder.node].append(holder)
    for holders in by_member.values():
        yield _running_member(cluster, holders)
    for helper in (member for member in job.placed if not member.gpus):
        yield MemberLine(helper.name, helper.owner.role if helper.owner else "main", helper.node, 0)
    for part in job.waiting:
        yield from _waiting_members(part)


def _running_member(cluster: ClusterView, holders: Sequence[Member]) -> MemberLine:
    first = holders[0]
    node = cluster.nodes[first.node]
    gpus = sum(holder.gpus for holder in holders)
    devices = list(dict.fromkeys(device for holder in holders for device in cluster.activity.of_holder(node, holder)))
    are_busy = [it.utilization >= cluster.idle.utilization for it in devices if it.utilization is not None]
    busy = min(gpus, are_busy.count(True))
    idle = min(gpus - busy, are_busy.count(False))
    if node.pool(first.resource).kind == "shared":  # several shares may be on one card, whose reading is for them all
        if busy and not idle:
            busy = gpus
        elif idle and not busy:
            idle = gpus
    role = first.owner.role if first.owner else "main"
    activity = _activity(gpus, busy, idle)
    return MemberLine(first.id or first.name, role, first.node, gpus, activity, use_of(devices), first, busy, idle)


def _activity(gpus: int, busy: int, idle: int) -> MemberActivity:
    if busy:
        return "busy" if busy == gpus else "partly busy"
    return "idle" if idle and idle == gpus else "unknown"


def _waiting_members(part: Job) -> Iterator[MemberLine]:
    for role in part.roles:
        name = part.id or part.name
        members = min(role.members * part.tasks, _MOST_WAITING_LISTED)
        yield from [MemberLine(name, role.name, None, role.shape.gpus)] * members


QUESTION = Question(
    verb="job",
    answer=answer,
    most_words=None,
    free_text=True,
    lists_its_names="busy",
    section="holders",
    examples={"job pretrain-7b": mark("one job's members, and what each does")},
    topics=("counts", "queue", "quota"),
    named_job=lambda query: " ".join(query.words),
    telemetry="optional",
    forecasts="optional",
)
