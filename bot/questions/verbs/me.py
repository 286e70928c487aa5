"""What I hold, what I wait for, what has ended, my headroom, and what I could start now."""

from dataclasses import dataclass, replace

from msgspec import Struct

from bot.errors import InputError, did_you_mean
from bot.languages import figure, mark, tr, tr_as, tr_n
from bot.model import Job, Member, Shape
from bot.model.job_runs import JobRun
from bot.model.text import clip
from bot.questions import node_rows
from bot.questions.asker import Asker
from bot.questions.cluster import ClusterView
from bot.questions.context import Context
from bot.questions.endings.diagnosing import EndedJob, ended_lately
from bot.questions.endings.rows import EndedRow, ended_table
from bot.questions.job_rows import HolderRow, QueuedJob, ailment_lines
from bot.questions.own_hours import OwnHours, hours_this_month
from bot.questions.parsing.recent_days import is_of_a_period, span_in
from bot.questions.parsing.typed_names import as_submitted_by, resolve_team, resolve_user
from bot.questions.past_jobs import PastJobs, past_jobs
from bot.questions.published import published
from bot.questions.query import Query
from bot.questions.question import Prose, Question
from bot.questions.verbs.queue import WaitingJobs, jobs_in, queued_jobs
from bot.questions.verbs.quota import HeadroomIn, quota_parts, uncovered_notes
from bot.status import JobStatus
from bot.status.headroom import headroom_of
from bot.status.tally import Sizes, best_of, sizes_by_model, sizes_that_start, starts_if_short
from bot.wording.amounts import duration, listing, part_of, percent
from bot.wording.document import Document, Line, Note, Table, Typed, tr_spans
from bot.wording.jobs import (
    explanation_text,
    held_amount,
    holder_status,
    member_name,
    sizes_text,
    use_text,
)

_NEARLY_ALL = 0.995  # of the month so far


class MonthRow(Struct):
    month: str
    gpu_hours: float
    observed: float


@dataclass(frozen=True)
class Mine(WaitingJobs):
    names: tuple[str, ...]  # users and teams
    held: list[tuple[ClusterView, Member]]
    ailing: list[tuple[ClusterView, JobStatus]]
    quotas: list[HeadroomIn]
    sizes: Sizes
    openings: list[tuple[ClusterView, str, Sizes]]  # for each model
    unseen_user: str | None  # the user that they named, if no cluster has seen them
    endings: list[EndedJob]
    hours: OwnHours | None
    only_if_short: bool = False  # nothing of theirs starts now, unless it has a short time limit

    @published
    def this_month(self) -> MonthRow | None:
        hours = self.hours
        return MonthRow(hours.month, round(hours.gpu_hours, 2), round(hours.observed, 4)) if hours else None

    @published
    def ended(self) -> list[EndedRow]:
        return [EndedRow.of(job) for job in self.endings]

    @published
    def holders(self) -> list[HolderRow]:
        return [HolderRow.of(cluster, holder) for cluster, holder in self.held]

    @published
    def fits_now(self) -> dict[str, bool]:
        return node_rows.fits_now(self.sizes)

    @published
    def user_seen(self) -> bool:
        return self.unseen_user is None

    def document(self, context: Context) -> Document:
        def why(row: QueuedJob) -> str:
            return f"{context.with_cluster(row.cluster, row.job.label)}: {explanation_text(row.explanation)}"

        held_columns = [tr("GPUs"), tr("use/mem"), tr_as("column", "left"), tr("job")]
        parts = [
            *ailment_lines(context, self.ailing),
            Line(self._could_start(context)),
            Line(_hours_text(self.hours)) if self.hours else None,
            Table(self.held, lambda row: _held_cells(context, *row), held_columns, tr("Held")).with_brief(0, 3),
            self.waiting_table(context, tr("Waiting"), tr("job"), why),
            self.unchecked_note(),
            ended_table(context, self.endings),
            *quota_parts(context, self.quotas, tr("Quota")),
        ]
        details = list(uncovered_notes(context, self.quotas))
        if self.unseen_user:
            users = (user for cluster in context.clusters for user in cluster.names.users)
            unseen = tr("I have seen no user called {name}.", name=clip(self.unseen_user, 80))
            return Document(unseen + did_you_mean(self.unseen_user, users), parts, tone="warning", details=details)
        return Document(self._headline(), parts, details=details)

    def _headline(self) -> str:
        whole = 0
        for cluster, holder in self.held:
            if cluster.nodes[holder.node].pool(holder.resource).kind == "whole":
                whole += holder.gpus
        if self.held and not whole:
            held = tr("only slices or shares held")
        else:
            held = tr_n("{n} GPU held", "{n} GPUs held", whole)
        waiting = tr_n("{n} job waiting", "{n} jobs waiting", jobs_in(self.queued))
        return tr("{names}: {held}, {waiting}.", names=listing(self.names), held=held, waiting=waiting)

    def _could_start(self, context: Context) -> str:
        if not context.usage_known:
            return tr("I can't tell what you could start now.")
        if self.only_if_short:
            return tr("Only a short job could start now.")
        sentences = []
        if any(self.sizes.values()):
            sentences.append(tr("You could start a job now: {where}.", where=self._where(context, sure=True)))
        if not all(self.sizes.values()):
            sentences.append(tr("A job may fit, but I can't be sure: {where}.", where=self._where(context, sure=False)))
        return " ".join(sentences) or tr("You couldn't start a GPU job now.")

    def _where(self, context: Context, sure: bool) -> str:
        largest = []
        for cluster, model, sizes in self.openings:
            if gpus := max((size for size, is_sure in sizes.items() if is_sure == sure), default=0):
                largest.append((gpus, context.with_cluster(cluster, f"{gpus} × {model}")))
        if not largest:
            return tr("{sizes} GPUs, of mixed models", sizes=sizes_text(self.sizes, sure))
        largest.sort(key=lambda opening: -opening[0])
        return tr("up to {gpus}", gpus=listing([text for _, text in largest], 3, "or"))


def answer(query: Query, context: Context) -> Mine | PastJobs | Prose:
    asker = _as_named(query, context)
    if not asker.users and not asker.teams:
        return Prose(_to_a_stranger(asker))
    names = (*asker.users, *asker.teams)
    if query.words:
        return past_jobs(context, listing(names), span_in(query.words, context), lambda run: _was_theirs(run, asker))
    held, ailing, quotas, sizes, one_gpu_jobs, openings = [], [], [], [], [], []
    # If no cluster knows the user, we take our name for them to be wrong, and try all.
    open_to_them = [it for it in context.clusters if _may_have_an_account(it, asker)] or context.clusters
    for cluster in context.clusters:
        snapshot = cluster.snapshot
        holders = [holder for holder in snapshot.holders if _is_theirs(holder, asker)]
        held += [(cluster, holder) for holder in holders]
        ailing += [(cluster, status) for status in cluster.work.ailing(holders)]
        job = as_submitted_by(asker, cluster, Job.of(Shape()))
        if cluster in open_to_them:
            sizes.append(sizes_that_start(snapshot, job))
            one_gpu_jobs.append((snapshot, job))
            openings += _openings(cluster, job)
        if job.user or job.team:
            limits = headroom_of(snapshot, job.team, job.user)
            quotas += [(cluster, headroom) for headroom in limits if headroom.quota.counts_gpus]
            quotas += [(cluster, headroom) for headroom in limits if headroom.stops_every_job]
    ended = ended_lately(context, lambda run: _was_theirs(run, asker))
    named = asker.users[0] if query.option("user") else None
    unseen = None if ended or any(named in cluster.names.users for cluster in context.clusters) else named
    queued = queued_jobs(context.clusters, lambda _, job: _is_theirs(job, asker))
    forecast = context.forecast_of_waiting
    hours = hours_this_month(context, asker)
    best = best_of(sizes)
    only_if_short = not best and any(starts_if_short(snapshot, job) for snapshot, job in one_gpu_jobs)
    return Mine(queued, forecast, names, held, ailing, quotas, best, openings, unseen, ended, hours, only_if_short)


def _may_have_an_account(cluster: ClusterView, asker: Asker) -> bool:
    if not asker.users or not cluster.snapshot.users:  # only a cluster that lists its users can say no
        return True
    return any(user in cluster.names.users for user in asker.users)


def _openings(cluster: ClusterView, job: Job) -> list[tuple[ClusterView, str, Sizes]]:
    by_model = sizes_by_model(cluster.snapshot, job) if job.user or job.team else cluster.fleet.sizes_by_model
    whole = [row.label for row in cluster.fleet.tally if row.kind == "whole" and row.label in by_model]
    return [(cluster, model, by_model[model]) for model in whole]


def _hours_text(hours: OwnHours) -> str:
    number = figure(round(hours.gpu_hours))
    if hours.unattributed >= 1:
        number = tr("at least {number}", number=number)
    if hours.observed >= _NEARLY_ALL:
        return tr("GPU-hours this month: {number}.", number=number)
    seen = percent(100 * hours.observed)
    return tr("GPU-hours this month: {number}, in the {percent} of it that I observed.", number=number, percent=seen)


def _only_a_period(query: Query) -> Query:
    if other := next((word for word in query.words if not is_of_a_period(word)), None):
        unknown = tr("I don't know what “{word}” means after {command}.", word=clip(other, 40), command="me")
        raise InputError(unknown + " " + tr("Try {command}.", command="help"))
    return query


def _to_a_stranger(asker: Asker) -> Document:
    who_are_you = tr("I don't know who you are on the clusters.")
    if not asker.member:
        raise InputError(who_are_you, ["help me"])
    if asker.lookup_failed:
        return Document(tr("I couldn't look you up just now. Try again in a minute."), tone="warning")
    say_it = tr_spans("Say {command}, with your name on the clusters.", command=Typed("iam NAME"))
    ask_an_admin = tr(
        "For messages about your jobs, ask an admin to add {setting} under [people] in my config.",
        setting=f'YOUR-NAME = "{asker.member}"',
    )
    return Document(who_are_you, [Line(say_it), Note(ask_an_admin)])


def _held_cells(context: Context, cluster: ClusterView, holder: Member) -> list[str]:
    remark = holder_status(holder, cluster.work.is_stalled(holder)) or _idle_remark(cluster, holder)
    name = tr("{member} on {node}", member=member_name(holder), node=context.with_cluster(cluster, holder.node))
    return [
        held_amount(cluster.nodes[holder.node], holder),
        use_text(cluster.work.use_by(holder)),
        duration(holder.ends - context.now) if holder.ends and not holder.is_broken else "-",
        f"{name}: {remark}" if remark else name,
    ]


def _idle_remark(cluster: ClusterView, holder: Member) -> str | None:
    idle = cluster.work.idle_gpus_of(holder)
    if idle is None:
        return None
    # Translators: of a job's GPUs.
    remark = tr("idle for {duration}", duration=duration(idle.seconds))
    return remark if idle.gpus == holder.gpus else f"{part_of(idle.gpus, holder.gpus)} {remark}"


def _as_named(query: Query, context: Context) -> Asker:
    """The asker, or whoever they say that they are."""
    if not query.options:
        said = context.preferences.user
        return replace(context.asker, users=(said,)) if said else context.asker
    user, team = query.option("user"), query.option("ns")
    users = (resolve_user(user, context.clusters)[0],) if user else ()
    teams = (resolve_team(team, context.clusters)[0],) if team else ()
    return replace(context.asker, users=users, teams=teams)


def _is_theirs(work: Member | Job, asker: Asker) -> bool:
    if work.user and asker.users:
        return work.user in asker.users
    return work.team in asker.teams  # work that names no user belongs to its whole team


def _was_theirs(run: JobRun, asker: Asker) -> bool:
    """A run that names no user has its team's name there."""
    if asker.users and run.named_user:
        return run.user in asker.users
    return run.team in asker.teams or run.user in asker.users


QUESTION = Question(
    verb="me",
    answer=answer,
    takes="words",
    options=("ns", "user"),
    read_words=_only_a_period,
    looks_back=lambda query: bool(query.words),
    examples={"me": mark("what you hold and wait for")},
    more_examples={"me yesterday": mark("your jobs of that time; also today, last-night, 7d, a date or a month")},
    reads=("counts", "queue", "quota", "telemetry", "forecasts", "history", "endings"),
    kind="personal",
)
