"""A result, with where its facts came from and what was missing from them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from msgspec import Struct
from propcache import cached_property  # on Python 3.11, that of functools has one lock for all instances

from bot.languages import ENGLISH, speaking, tr
from bot.model import Snapshot
from bot.model.hostlist import collapse
from bot.model.statuses import OwnFault
from bot.questions.context import Context
from bot.questions.find_nodes import gaps_in_ranges, unknown_node_text
from bot.questions.published import Timestamp, as_json, published_by
from bot.questions.query import Query
from bot.questions.question import Question, Result
from bot.sources.collector import Reading
from bot.wording.amounts import duration
from bot.wording.document import Command, Document, Moment, Text, tr_spans
from bot.wording.statuses import gaps_text, own_fault_text


class SourceRow(Struct):
    cluster: str
    observed_at: Timestamp | None
    error: str | None
    via: str | None
    warnings: list[str]


class Envelope(Struct, omit_defaults=True):
    """What every answer has. Where nothing could be read, it has nothing else."""

    version: Literal[1]
    sources: list[SourceRow]
    warnings: list[str] = []  # of the running bot's own faults, and of an answer that was cut short


@dataclass(frozen=True, eq=False)
class CachedResult:
    """A result with its document, which all who are given it share. It equals only itself."""

    result: Result
    context: Context

    @cached_property
    def document(self) -> Document:
        return self.result.document(self.context)


@dataclass(frozen=True)
class Reply:
    """People with equal ones may share a message, so whatever shows in that must be compared, but the data's age."""

    query: Query
    question: Question = field(compare=False)
    cached: CachedResult
    readings: tuple[Reading, ...]
    now: float = field(compare=False)
    language: str
    own_faults: tuple[OwnFault, ...] = ()

    @property
    def result(self) -> Result:
        return self.cached.result

    @property
    def document(self) -> Document:
        document = self.cached.document
        return document.in_detail() if self.query.in_detail else document

    @property
    def understood_as(self) -> Text:
        """What their own words were taken to mean, if they were no command."""
        return tr_spans("Understood as: {command}", command=Command(str(self.query))) if self.query.is_a_guess else ""

    @property
    def failed(self) -> bool:
        return self.result.has_failed

    @property
    def warnings(self) -> list[str]:
        warnings = self._own_warnings()
        context = self.cached.context
        if context.clusters and (missing := gaps_in_ranges(context, *self._words_for_nodes)):
            warnings.append(unknown_node_text(collapse(missing)))
        for reading in self.readings:
            for problem in (*self._staleness(reading), *self._gaps(reading)):
                warnings.append(f"{reading.name}: {problem}")
        return warnings

    def _own_warnings(self) -> list[str]:
        warnings = [own_fault_text(fault) for fault in self.own_faults]
        if self.cached.context.allowance.ran_out:
            warnings.append(tr("I stopped early, so this answer is not complete. Ask about fewer nodes or pods."))
        return warnings

    @property
    def _words_for_nodes(self) -> Sequence[str]:
        if self.query.verb == "mute":
            return self.query.words[:1]  # the rest say for how long, and why
        return self.query.words if self.question.takes_patterns else ()

    def provenance(self, stays: bool = False) -> Text:
        """Where the facts came from, and when. A message that `stays` shows a time: an age would soon be false."""
        parts: list[Text] = []
        for reading in self.readings:
            if snapshot := reading.snapshot:
                separator = ", " if parts else ""
                parts.append([separator, _origin(reading.name, snapshot), " · ", self._freshness(snapshot, stays)])
        return parts

    def json(self) -> dict[str, Any]:
        """It is in English whoever asks, because scripts read it."""
        with speaking(ENGLISH):
            sources = [self._source(reading) for reading in self.readings]
            keys = as_json(published_by(self.result))  # before the warnings, since it may use up the allowance
            return as_json(Envelope(1, sources, self._own_warnings())) | keys

    def _source(self, reading: Reading) -> SourceRow:
        snapshot = reading.snapshot
        if snapshot is None:
            return SourceRow(reading.name, None, reading.error, None, [])
        error = reading.error or snapshot.usage_unknown
        return SourceRow(reading.name, Timestamp.of(snapshot.observed_at), error, snapshot.via, self._gaps(reading))

    def _age(self, snapshot: Snapshot) -> str:
        return duration(self.now - snapshot.observed_at)

    def _freshness(self, snapshot: Snapshot, stays: bool) -> Text:
        if stays:
            return tr_spans("as of {time}", time=Moment(snapshot.observed_at))
        # Translators: the age of an answer's data.
        return tr("{duration} old", duration=self._age(snapshot))

    def _staleness(self, reading: Reading) -> list[str]:
        if reading.snapshot is None:
            # Translators: it follows a cluster's name and a colon.
            return [tr("can't be read: {reason}", reason=reading.error)]
        if reading.is_current:
            return []
        age = self._age(reading.snapshot)
        if reading.error:
            return [tr("stale, as it was {duration} ago: {reason}", duration=age, reason=reading.error)]
        # Translators: the answer shows the cluster as it was that long ago.
        return [tr("stale, as it was {duration} ago", duration=age)]

    def _gaps(self, reading: Reading) -> list[str]:
        snapshot = reading.snapshot
        if snapshot is None:
            return []
        gaps = [tr("usage is unknown: {reason}", reason=snapshot.usage_unknown)] if snapshot.usage_unknown else []
        gaps += gaps_text([gap for gap in snapshot.gaps if gap.topic in self.question.topics])
        if reading.telemetry_error and "telemetry" in self.question.reads:
            gaps.append(tr("telemetry is missing: {reason}", reason=reading.telemetry_error))
        return gaps


def _origin(cluster: str, snapshot: Snapshot) -> str:
    return tr("{cluster} via {source}", cluster=cluster, source=snapshot.via) if snapshot.via else cluster
