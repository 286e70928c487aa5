"""Which endings their owners should hear of: a failure, a stop that wasn't their choice, or wasted GPUs."""

from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from bot.model.alerts import Alert, AlertKind, Told
from bot.model.efficiency import Efficiency
from bot.model.endings import Ending
from bot.model.incidents import Workload
from bot.model.job_runs import JobRun, run_id
from bot.model.units import HOUR, MINUTE
from bot.notices.job_alerts import alert_about
from bot.questions.cluster import ClusterView
from bot.status import Diagnosis, diagnose
from bot.what_if import is_wasteful

NEWS_FOR = HOUR  # after a job has ended
_WORTH_A_MESSAGE = 10 * MINUTE  # whoever's job fails sooner is probably still looking
_NOT_BY_CHOICE = ("PREEMPTED", "EVICTED", "REQUEUED")


def ending_alerts(cluster: ClusterView, runs: Iterable[JobRun], since: float, now: float) -> list[Alert]:
    """One for each job, of those that ended after `since`. `runs` have just changed, or just been measured."""
    found = [*_of_stopped_members(cluster, since), *_of_ended_runs(cluster, runs, since)]
    by_job = {job: alert for alert in found for job in alert.jobs}
    return [replace(alert, at=now) for alert in by_job.values()]


def deserves_a_message(alert: Alert) -> bool:
    """Otherwise it only counts in the message about its array or sweep, if there is one."""
    run = alert.ended
    if run is None or alert.kind == "wasted":
        return True
    (told,) = alert.jobs.values()
    was_displaced = told.code in ("preempted", "evicted", "requeued")
    return was_displaced or (run.started is not None and told.at - run.started >= _WORTH_A_MESSAGE)


def _of_stopped_members(cluster: ClusterView, since: float) -> Iterator[Alert]:
    """Their job may go on, with new ones."""
    for member in cluster.snapshot.ended:
        ending = member.ending
        if ending is None or ending.at is None or ending.at < since:
            continue
        if ending.how in ("PREEMPTED", "EVICTED"):  # a requeue is told of from its run
            alert = alert_about("stopped", cluster, member)
            told = Told(alert.workload.label, ending.at, ending.cause)
            yield replace(alert, job_id=member.id, ending=ending, jobs={run_id(member): told})


def _of_ended_runs(cluster: ClusterView, runs: Iterable[JobRun], since: float) -> Iterator[Alert]:
    for run in runs:
        if run.ending is None or run.ended is None or run.ended < since:
            continue
        diagnosis = diagnose(run, run.efficiency or Efficiency(), cluster.nodes)
        kind = _kind_of(run, run.ending, diagnosis)
        if kind is None:
            continue
        workload = Workload(run.team, run.name, run.named_user)
        cause = diagnosis.code if diagnosis.is_sure else run.ending.cause  # a tally can't say "may have"
        told = Told(workload.label, run.ended, "wasted" if kind == "wasted" else cause)
        which = f"{run.id} {run.ended:.0f}"
        if run.ending.how == "REQUEUED":  # that may happen many times, and is told once
            told, which = replace(told, code="requeued"), run.id
        job_id = run.id if run.has_own_id else None
        yield Alert(kind, cluster.name, which, workload, job_id, ending=run.ending, ended=run, jobs={run.id: told})


def _kind_of(run: JobRun, ending: Ending, diagnosis: Diagnosis) -> AlertKind | None:
    if ending.how in _NOT_BY_CHOICE or diagnosis.code in ("preempted", "evicted", "node_failed"):
        return "stopped"
    if ending.how == "FAILED" or diagnosis.code not in ("completed", "cancelled", "unknown"):
        return "failed"
    return "wasted" if run.efficiency and is_wasteful(run, run.efficiency) else None
