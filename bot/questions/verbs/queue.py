"""GPU work that waits, grouped by reason."""

from collections import Counter, defaultdict
from collections.abc import Hashable
from dataclasses import dataclass

from bot.model import Kind
from bot.questions.cluster import QueuedIn
from bot.questions.context import Context
from bot.questions.query import Query
from bot.questions.question import Json, Question, Result
from bot.questions.rows import waiting_row
from bot.scheduling.queue import Queued, gist_of
from bot.wording.amounts import age
from bot.wording.document import Document, Table
from bot.wording.jobs import amount_text, array_text, job_amount, job_name, queue_text
from bot.wording.reasons import in_brief


@dataclass(frozen=True)
class Queue(Result):
    waiting: list[QueuedIn]  # the longest first
    by_reason: list[list[Queued]]  # the commonest first

    def json(self) -> Json:
        return {"waiting": [waiting_row(*row) for row in self.waiting]}

    def document(self, context: Context) -> Document:
        def reason_cells(group: list[Queued]) -> list[str]:
            wanted: Counter[Kind] = Counter()
            for queued in group:
                wanted[queued.job.shape.kind] += queued.job.gpus_at_once
            longest = group[0]
            return [
                f"{_jobs_in(group):,}",
                amount_text(wanted),
                age(longest.job.since, context.now),
                in_brief(longest.explanation),
            ]

        def job_cells(row: QueuedIn) -> list[str]:
            job = row.queued.job
            return [job_amount(job), age(job.since, context.now), job_name(job) + array_text(job)]

        jobs = Table(
            self.waiting,
            job_cells,
            ["GPUs", "waited", "job"],
            "Longest first",
            lambda row: context.why_button(row.cluster, row.queued.job),
        )
        reasons = Table(self.by_reason, reason_cells, ["jobs", "GPUs", "longest", "why"])
        return Document(_headline(context), [reasons, jobs], [context.button("Quotas", "quota")])


def answer(query: Query, context: Context) -> Queue:
    waiting = [QueuedIn(cluster, queued) for cluster in context.clusters for queued in cluster.queue]
    waiting.sort(key=lambda row: row.queued.job.since or context.now)
    groups: dict[Hashable, list[Queued]] = defaultdict(list)
    for _, queued in waiting:
        groups[gist_of(queued.explanation)].append(queued)
    return Queue(waiting, sorted(groups.values(), key=_jobs_in, reverse=True))


def _jobs_in(group: list[Queued]) -> int:
    return sum(queued.job.tasks for queued in group)


def _headline(context: Context) -> str:
    sentences = []
    for cluster in context.clusters:
        if cluster.queue_summary:
            name = f"{cluster.name}: " if len(context.clusters) > 1 else ""
            sentences.append(f"{name}{queue_text(cluster.queue_summary)}.")
    if sentences:
        return " ".join(sentences)
    sees_the_queue = any(cluster.snapshot.shows_jobs for cluster in context.clusters)
    return "I see no GPU work waiting." if sees_the_queue else "I can't see what is waiting."


QUESTION = Question(
    verb="queue",
    answer=answer,
    section="Understand a wait",
    examples={"queue": "who waits, and why"},
    topics=("counts", "queue"),
)
