"""Jobs that have ended or keep crashing, each with its diagnosis."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from bot.model.job_runs import JobRun, asked_by, run_id, running_run
from bot.model.pace import give_way
from bot.model.progress import Progress
from bot.model.units import DAY
from bot.questions.cluster import ClusterView
from bot.questions.context import Context
from bot.questions.endings.account import Account
from bot.questions.endings.runs import run_meant, runs_since
from bot.questions.find_jobs import JobIn, remembered_run, unknown_job
from bot.status import Diagnosis, blame, diagnose
from bot.status.outages import accounted, brought_up_to_date, recorded


class EndedJob(NamedTuple):
    cluster: ClusterView
    run: JobRun
    diagnosis: Diagnosis


def ended_lately(context: Context, is_wanted: Callable[[JobRun], bool]) -> list[EndedJob]:
    """The last day's, the latest first. `is_wanted` may look only at whose they are."""
    start = context.now - DAY
    ended = []
    for cluster in context.clusters:
        runs = runs_since(context, cluster, start, is_wanted)
        ended += ended_jobs(context, cluster, [run for run in runs if run.ending and (run.ended or 0) >= start])
    return sorted(ended, key=lambda it: it.run.ended or 0, reverse=True)


def account_of(context: Context, cluster: ClusterView, run: JobRun) -> Account:
    (ended,) = ended_jobs(context, cluster, [run])
    return Account(context, *ended)


def account_of_named(context: Context, name: str, found: Sequence[JobIn]) -> Account:
    """`found` has the ended members that are called so, the latest first. Of an array, it takes one that failed."""
    if not found:
        remembered = remembered_run(context, name)
        if remembered is None:
            raise unknown_job(context, name)
        return account_of(context, *remembered)
    cluster, latest = found[0]
    named = [job for its_cluster, job in found if its_cluster is cluster and job.key == latest.key]
    if latest.is_array:
        tasks = {job.id: job for job in named}.values()
        named = [min(tasks, key=lambda task: Progress.of_ended(task.ending).done)]
    (ended,) = ended_jobs(context, cluster, [run_meant(context, cluster, named)])
    return Account(context, *ended, _last_words_of(context, ended))


def crash_of(context: Context, found: JobIn) -> Account | None:
    """If one of its containers keeps crashing. Of several, the one that has crashed most is told of."""
    cluster, job = found
    crashes = [(it.failure, it) for it in job.holders if it.failure and it.failure.ending]
    if not crashes:
        return None
    failure, holder = max(crashes, key=lambda it: it[0].restarts)
    assert failure.ending
    ending = replace(failure.ending, node=holder.node, member=holder.name if len(job.holders) > 1 else "")
    asked = asked_by(job.holders, cluster.nodes)
    asked = replace(asked, shape=replace(asked.shape, limits=(("memory limit", failure.memory_limit),)))
    run = replace(running_run(job.holders, context.now), asked=asked, ending=ending)
    run = blame.blamed_for_crashing(_with_cards(cluster, run), _outages(context, cluster))
    last_words = failure.last_words if _may_read(context, holder.user) else ""
    return Account(context, *_diagnosed(context, cluster, run), last_words)


def ended_jobs(context: Context, cluster: ClusterView, runs: Sequence[JobRun]) -> list[EndedJob]:
    outages = _outages(context, cluster) if runs else {}
    ended = []
    for run in runs:
        give_way()
        ended.append(_diagnosed(context, cluster, blame.blamed(_with_cards(cluster, run), outages)))
    return ended


def _diagnosed(context: Context, cluster: ClusterView, run: JobRun) -> EndedJob:
    diagnosis = diagnose(run, context.efficiency_of(cluster, run), cluster.nodes)
    return EndedJob(cluster, replace(run, ending=diagnosis.ending) if run.ending else run, diagnosis)


def _outages(context: Context, cluster: ClusterView) -> blame.OutagesByNode:
    incidents = [it for it in context.records.incidents.values() if it.cluster == cluster.name]
    outages = list(recorded(incidents, however_short=True))
    if accounts := context.accounts.get(cluster.name):
        outages += list(accounted(cluster.name, accounts, cluster.nodes, outages))
    return blame.by_node(brought_up_to_date(cluster.name, outages, cluster.fleet.out_or_faulty, context.now))


def _with_cards(cluster: ClusterView, run: JobRun) -> JobRun:
    """An exporter names a job for a little while after its end."""
    if not any(seat.node in cluster.fleet.faults for seat in run.seats):
        return run
    return blame.with_cards(run, cluster.nodes, lambda name: cluster.activity.on(cluster.nodes[name]))


def _last_words_of(context: Context, ended: EndedJob) -> str:
    """Those of the member that stopped first, while its cluster has them."""
    run, ending = ended.run, ended.diagnosis.ending
    for pod in ended.cluster.snapshot.ended:
        if not (pod.last_words and pod.ending and run.id in (run_id(pod), pod.label)):
            continue
        if pod.ending.at == ending.at and ending.member in ("", pod.name) and _may_read(context, pod.user):
            return pod.last_words
    return ""


def _may_read(context: Context, owner: str | None) -> bool:
    asker = context.asker
    return asker.sees_last_words == "any" or (asker.sees_last_words == "own" and owner in asker.users)
