"""What to paste so that a job starts where it fits."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from msgspec.structs import replace

from bot.engine import Placement
from bot.languages import mark, tr, tr_n
from bot.model.reasons import Verdict
from bot.questions.caveats import risks
from bot.questions.cluster import ClusterView
from bot.questions.context import Context
from bot.questions.headlines import doubts_behind
from bot.questions.parsing.canonical import as_a_request
from bot.questions.parsing.job_words import JOB_OPTIONS, with_job
from bot.questions.published import Published
from bot.questions.query import Query
from bot.questions.question import Question, Result
from bot.questions.search import Search, search
from bot.questions.verbs import free
from bot.what_if import TIME_TO_SUBMIT, plain_limit
from bot.wording.amounts import as_sentence, exact_duration, listing
from bot.wording.document import Code, Document, Line, Note, Part
from bot.wording.jobs import SNIPPET_NAMES, role_text


@dataclass(frozen=True)
class Snippet(Result):
    cluster: Published[ClusterView]
    node: Published[str]
    snippet: Published[str]
    verdict: Published[Verdict]
    found: Search
    placement: Placement
    added_limit: float | None

    def plain(self) -> list[str]:
        return self.snippet.splitlines()

    def document(self, context: Context) -> Document:
        found, placement = self.found, self.placement
        name = tr(SNIPPET_NAMES[self.cluster.snapshot.profile.file_format])
        job = role_text(found.job.roles[0], one_per_node=True)
        nodes = listing(placement.nodes, 4)
        parts = [Code(self.snippet), *self._left_to_the_script(), *risks(found, context.now), *self._avoided()]
        values = {"snippet": name, "job": job, "nodes": nodes}
        if placement.is_sure:
            return Document(tr("{snippet} for {job}. It fits now on {nodes}.", **values), parts)
        title = tr("{snippet} for {job}. It may fit now on {nodes}.", **values)
        doubts, _ = doubts_behind(found)
        return Document(" ".join([title, *map(as_sentence, doubts)]), parts, tone="warning")

    def _avoided(self) -> Iterator[Note]:
        if names := [node.name for node in self.found.nodes_to_avoid]:
            avoids = tr_n(
                "It avoids {nodes}, which had a fault lately.",
                "It avoids {nodes}, which had faults lately.",
                len(names),
                nodes=listing(names, 3),
            )
            yield Note(avoids)

    def _left_to_the_script(self) -> Iterator[Part]:
        """An sbatch line sets nothing unasked without saying so, since overriding the script could kill the job."""
        snapshot, job = self.cluster.snapshot, self.found.job
        if snapshot.profile.file_format != "sbatch":
            return
        longest = min(offer.max_seconds(snapshot.observed_at + TIME_TO_SUBMIT) for offer in self.placement.offers)
        if self.added_limit:
            limit = exact_duration(self.added_limit)
            yield Line(tr("I added a time limit of {duration}. With a longer one it may have to wait.", duration=limit))
        elif not job.seconds and 0 < longest < math.inf:
            yield Line(
                tr(
                    "It starts now only with a time limit of {duration} or less.",
                    duration=exact_duration(plain_limit(longest)),
                )
            )
        if not job.shape.amounts.keys() >= {"cpu", "memory"}:
            yield Note(tr("Your script's own CPUs and memory apply. Add cpu= and mem= to have them checked."))


class NoSnippet(free.Free):
    def plain(self) -> list[str]:
        return []  # prose must not flow into kubectl or a shell


def answer(query: Query, context: Context) -> Snippet | NoSnippet:
    result = free.answer(query, context)
    found = result.found
    added_limit = _limit_that_starts_it(result)
    if added_limit:
        found = search(query.but(job=replace(found.job, seconds=added_limit)), context)
    if found.placement and (text := found.snippet):
        node = found.placement.nodes[0]
        return Snippet(found.best.cluster, node, text, found.verdict, found, found.placement, added_limit)
    return NoSnippet(query, result.found, result.advice)


def _limit_that_starts_it(result: free.Free) -> float | None:
    """For a request that names no time, where only that keeps it behind the queue."""
    remedies = [suggestion.remedy for advice in result.advice for suggestion in advice.at_once]
    limits = [it.job.seconds or 0 for it in remedies if it.change == "shorter_time" and it.placement.is_sure]
    return None if result.found.job.seconds else max(limits, default=None)


QUESTION = Question(
    verb="snippet",
    answer=answer,
    options=JOB_OPTIONS,
    takes="words",
    read_words=with_job,
    canonical=as_a_request,
    examples={"snippet 4 h100": mark("the pod or sbatch line to paste")},
    reads=("counts", "quota", "telemetry", "forecasts", "history"),
)
