"""What to paste so that a job starts where it fits."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypedDict

from bot.engine.placement.placing import Placement
from bot.engine.verdicts import Verdict
from bot.languages import mark, tr
from bot.questions.caveats import caveats
from bot.questions.context import Context
from bot.questions.parsing.canonical import as_a_request
from bot.questions.parsing.job_words import JOB_OPTIONS, with_job
from bot.questions.query import Query
from bot.questions.question import Question, Result
from bot.questions.search import Search
from bot.questions.verbs import free
from bot.what_if.remedies import TIME_TO_SUBMIT
from bot.wording.amounts import as_sentence, exact_duration, listing
from bot.wording.document import Code, Document, Line, Note, Part
from bot.wording.jobs import SNIPPET_NAMES, role_text
from bot.wording.statuses import unjudged_text


class SnippetJson(TypedDict):
    cluster: str
    node: str
    snippet: str
    verdict: Verdict


@dataclass(frozen=True)
class Snippet(Result):
    found: Search
    placement: Placement
    text: str

    def json(self) -> SnippetJson:
        cluster = self.found.best.cluster.name
        return {
            "cluster": cluster,
            "node": self.placement.nodes[0],
            "snippet": self.text,
            "verdict": self.found.verdict,
        }

    def plain(self) -> list[str]:
        return self.text.splitlines()

    def document(self, context: Context) -> Document:
        found, placement = self.found, self.placement
        name = tr(SNIPPET_NAMES[found.best.cluster.snapshot.profile.file_format])
        job = role_text(found.job.roles[0], one_per_node=True)
        nodes = listing(placement.nodes, 4)
        parts = [Code(self.text), *self._left_to_the_script(), *caveats(found, placement.offers)]
        if placement.is_sure:
            return Document(
                tr("{snippet} for {job}, as fits now on {nodes}", snippet=name, job=job, nodes=nodes), parts
            )
        title = tr("{snippet} for {job}, as may fit now on {nodes}.", snippet=name, job=job, nodes=nodes)
        doubts = " ".join(map(as_sentence, unjudged_text(placement.unjudged)))
        return Document(f"{title} {doubts}", parts, tone="warning")

    def _left_to_the_script(self) -> Iterator[Part]:
        """An sbatch line sets nothing that wasn't typed, since overriding the script could kill the job."""
        snapshot, job = self.found.best.cluster.snapshot, self.found.job
        if snapshot.profile.file_format != "sbatch":
            return
        longest = min(offer.max_seconds(snapshot.observed_at + TIME_TO_SUBMIT) for offer in self.placement.offers)
        if not job.seconds and 0 < longest < math.inf:
            yield Line(
                tr("It starts now only with a time limit of {duration} or less.", duration=exact_duration(longest))
            )
        if job.shape.cpu_milli is None or job.shape.memory_bytes is None:
            yield Note(tr("Your script's own CPUs and memory apply. Add cpu= and mem= to have them checked."))


class NoSnippet(free.Free):
    def plain(self) -> list[str]:
        return []  # prose must not flow into kubectl or a shell


def answer(query: Query, context: Context) -> Snippet | NoSnippet:
    result = free.answer(query, context)
    found = result.found
    if found.placement and (text := found.snippet):
        return Snippet(found, found.placement, text)
    return NoSnippet(query, found, result.advice)


QUESTION = Question(
    verb="snippet",
    answer=answer,
    options=JOB_OPTIONS,
    most_words=None,
    read_words=with_job,
    canonical=as_a_request,
    examples={"snippet 4 h100": mark("the pod or sbatch line to paste")},
    topics=("counts", "quota"),
    forecasts="optional",
)
