"""Someone's ended jobs, as `me` and Home list them."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Self

from msgspec import Struct

from bot.languages import tr, tr_n
from bot.questions.cluster import ClusterView
from bot.questions.context import Context
from bot.questions.endings.account import EndingCause
from bot.questions.endings.diagnosing import EndedJob
from bot.questions.published import Timestamp
from bot.wording.amounts import age
from bot.wording.document import Action, Table
from bot.wording.endings import cause_text


class EndedRow(Struct):
    cluster: ClusterView
    team: str | None
    name: str
    id: str | None
    state: str
    at: Timestamp | None
    cause: EndingCause

    @classmethod
    def of(cls, ended: EndedJob) -> Self:
        cluster, run, diagnosis = ended
        job_id = run.id if run.has_own_id else None
        cause = EndingCause.of(diagnosis)
        return cls(cluster, run.team, run.name, job_id, diagnosis.ending.how, Timestamp.of(run.ended), cause)


def ended_table(context: Context, ended: Sequence[EndedJob]) -> Table[list[EndedJob]]:
    """Jobs of one name that ended alike, as an array's tasks do, share a row. `ended` has the latest first."""
    alike = defaultdict(list)
    for job in ended:
        alike[job.cluster.name, job.run.team, job.run.name, job.diagnosis.code].append(job)

    def cells(jobs: list[EndedJob]) -> list[str]:
        cluster, run, diagnosis = jobs[0]
        name = context.with_cluster(cluster, _name(jobs[0]))
        said = tr("{job} {ended}", job=name, ended=cause_text(diagnosis))
        if others := len(jobs) - 1:
            said += " " + tr_n("(and {n} more like it)", "(and {n} more like it)", others)
        return [age(run.ended, context.now), said]

    def details(jobs: list[EndedJob]) -> Action:
        cluster, run, _ = jobs[0]
        return context.button(tr("Why?"), f"why {run.id}", cluster, _name(jobs[0]))

    return Table(list(alike.values()), cells, [tr("ago"), tr("job")], tr("Ended in the last day"), details)


def _name(ended: EndedJob) -> str:
    run = ended.run
    return f"{run.name} #{run.id}" if run.has_own_id else run.name
