"""What owners should hear about their jobs: a stall, a time limit that draws near, or never starting."""

import hashlib
from collections.abc import Container, Hashable, Iterator

from msgspec.structs import replace

from bot.config import Config
from bot.languages import tr
from bot.model import Job, Member, WaitReason
from bot.model.alerts import Alert, AlertKind
from bot.model.endings import Ending
from bot.model.incidents import Workload
from bot.model.jobs import key_of
from bot.model.pace import give_way
from bot.model.reasons import Obstacle, Reason
from bot.model.units import HOUR
from bot.notices.messages.owners import opt_out_button
from bot.notices.posts import Post
from bot.questions.cluster import ClusterView
from bot.wording.amounts import duration
from bot.wording.document import Action, Document, Line, Moment, Note, Text, Tone, tr_spans
from bot.wording.endings import ending_text
from bot.wording.jobs import stalled_text
from bot.wording.reasons import in_full

_MOST_JUDGED = 200  # different requests, in one round


class AlertFinder:
    """For one cluster. Each round gives what is true now; `Alert.key` keeps any from being told twice."""

    def __init__(self, config: Config) -> None:
        self._confirm_after = config.notices.confirm_after
        self._possible: set[Hashable] = set()  # waiting jobs that were found able to start

    def alerts(self, cluster: ClusterView, told: Container[str], now: float) -> list[Alert]:
        found = [*_stalls(cluster), *_time_limits(cluster, now)]
        found += self._never_starting(cluster, told, now)
        return list({alert.key: replace(alert, at=now) for alert in found if alert.key not in told}.values())

    def _never_starting(self, cluster: ClusterView, told: Container[str], now: float) -> Iterator[Alert]:
        possible = set()
        to_judge = []
        for job in cluster.work.waiting_jobs.values():
            give_way()
            alert = alert_about("never", cluster, job.waiting[0])
            if alert.key in told or now - (job.waiting[0].since or now) < self._confirm_after:
                continue
            if (waits := _as_it_waits(alert, job)) in self._possible:
                possible.add(waits)
            else:
                to_judge.append(job)
        for job, reason in cluster.work.why_never(to_judge, _MOST_JUDGED):
            alert = alert_about("never", cluster, job.waiting[0], job.user)
            if reason is None:
                possible.add(_as_it_waits(alert, job))
            elif isinstance(reason, WaitReason):
                yield replace(alert, wait=reason)
            else:
                yield replace(alert, obstacle=reason if isinstance(reason, Obstacle) else None)
        self._possible = possible


def _as_it_waits(alert: Alert, job: Job) -> Hashable:
    """It changes with the scheduler's reason, since a new one may be final."""
    wait = job.waiting[0].wait
    return alert.run, wait and (wait.reason.code, wait.reason.about)


def alert_about(kind: AlertKind, cluster: ClusterView, part: Member | Job, user: str | None = None) -> Alert:
    """All of a job's members and tasks give the same key, but a later job of the same name does not."""
    key = key_of(part)
    job_id = (part.owner.id if part.owner else None) or part.id
    run = job_id or f"{key.team}/{key.id_or_name} {part.owner.uid if part.owner and part.owner.uid else _born(part)}"
    workload = Workload(key.team, part.owner.name if part.owner else part.name, user or part.user)
    return Alert(kind, cluster.name, run, workload, job_id)


def _born(part: Member | Job) -> int:
    return int((part.submitted if isinstance(part, Member) else part.since) or 0)


def _stalls(cluster: ClusterView) -> Iterator[Alert]:
    for status in cluster.work.stalled(cluster.snapshot.holders):
        first = min(status.job.holders, key=_born)
        yield replace(alert_about("stalled", cluster, first, status.job.user), stall=status.stall)


def _time_limits(cluster: ClusterView, now: float) -> Iterator[Alert]:
    """A job that may run for an hour at the most needs no warning."""
    for holder in cluster.snapshot.holders:
        if holder.ends and now < holder.ends <= now + HOUR and holder.ends - (holder.since or now) > HOUR:
            yield replace(alert_about("time_limit", cluster, holder), ends=holder.ends)


def post_key(alert: Alert, member: str) -> str:
    name = hashlib.sha256(alert.key.encode(errors="replace")).hexdigest()[:16]
    return f"{alert.occasion or f'alert-{name}'}/{member}"


def post_for(alert: Alert, member: str) -> Post:
    return Post(post_key(alert, member), member, message(alert))


def message(alert: Alert) -> Document:
    name = alert.workload.label + (f" #{alert.job_id}" if alert.job_id else "")
    headline: Text
    tone: Tone = "warning"
    advice = ""
    if alert.stall:
        tone = "stalled"
        headline = stalled_text(name, alert.stall)
        advice = tr("Its workers may be stuck waiting for each other. Check its log. I'll say this only once.")
    elif alert.ending:
        headline = _ended(name, alert.ending)
    elif alert.ends:
        left, time = duration(alert.ends - alert.at), Moment(alert.ends)
        headline = tr_spans(
            "{job} will hit its time limit in {duration}, at {time}.", job=name, duration=left, time=time
        )
        advice = tr("If it won't be done by then, have it save a checkpoint.")
    else:
        tone = "no"
        headline = _never_starts(name, alert.obstacle or alert.wait)
    verb = "why" if alert.kind == "never" else "job"
    details = Action(tr("Details"), f"{verb} {alert.job_id or alert.workload.label} cluster={alert.cluster}")
    parts = [Line(advice) if advice else None, Note(alert.cluster)]
    return Document(headline, parts, [details, opt_out_button(alert.kind)], tone)


def _ended(name: str, ending: Ending) -> str:
    if ending.nodes:
        # Translators: {ended} is like "was preempted" or "ran out of time".
        return tr("{job} {ended} on {nodes}.", job=name, ended=ending_text(ending), nodes=ending.nodes)
    # Translators: {ended} is like "was preempted" or "ran out of time".
    return tr("{job} {ended}.", job=name, ended=ending_text(ending))


def _never_starts(name: str, reason: Reason | None) -> str:
    if reason:
        return tr("{job} can never start as it is: {reason}.", job=name, reason=in_full(reason))
    return tr("{job} can never start as it is.", job=name)
