"""Jobs that have ended, whether our history, their cluster or its accounting remembers them."""

from dataclasses import dataclass
from typing import NamedTuple

from bot.model.endings import Ending
from bot.model.job_runs import JobRun
from bot.model.units import DAY
from bot.questions.cluster import ClusterView
from bot.questions.context import Context
from bot.questions.question import Result
from bot.status import Diagnosis, diagnose
from bot.wording.document import Document
from bot.wording.endings import cause_text


class EndedJob(NamedTuple):
    cluster: ClusterView
    run: JobRun
    diagnosis: Diagnosis


def ended_job(context: Context, cluster: ClusterView, run: JobRun) -> EndedJob:
    return EndedJob(cluster, run, diagnose(run.ending or Ending("GONE", run.ended)))


def ended_lately(context: Context) -> list[EndedJob]:
    """The last day's, the latest first."""
    ended = [
        ended_job(context, cluster, run)
        for cluster in context.clusters
        for run in context.records.job_runs(cluster.name, context.now - DAY, 10_000)
        if run.ending
    ]
    return sorted(ended, key=lambda it: it.run.ended or 0, reverse=True)


@dataclass(frozen=True)
class Account(Result):
    job: EndedJob

    def document(self, context: Context) -> Document:
        return Document(f"{self.job.run.name} {cause_text(self.job.diagnosis)}.")


def account_of(context: Context, ended: EndedJob) -> Result:
    return Account(ended)
