"""The account of an ending: its cause, whose that was, what the job used, and what to change."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

from msgspec import Struct
from propcache import cached_property

from bot.languages import tr, tr_n
from bot.model.efficiency import Efficiency, Figures
from bot.model.endings import EndingCode
from bot.model.hostlist import collapse
from bot.model.job_runs import JobRun
from bot.questions.advice import Advice, Advised, RemedyRow
from bot.questions.cluster import ClusterView
from bot.questions.context import Context
from bot.questions.job_rows import JobRow, WaitingRow
from bot.questions.published import Published, Timestamp, Words, published
from bot.questions.resubmitting import Resubmission
from bot.questions.search import Cause, PlacementRow
from bot.status import Diagnosis, Whose
from bot.wording.amounts import duration, exact_duration
from bot.wording.brevity import with_what_fits
from bot.wording.document import Code, Document, Facts, Line, Moment, Part, Text, Tone, tr_spans
from bot.wording.efficiency import efficiency_facts, efficiency_lines
from bot.wording.endings import cause_text, full_cause_text, grounds_text, whose_text
from bot.wording.jobs import job_name

_TONES: dict[EndingCode, Tone] = {"completed": "yes", "cancelled": "plain"}


class NotWaiting(Advised):
    """It has the keys of a job that waits, but empty."""

    waiting: Published[Sequence[WaitingRow]] = ()
    verdict: Published[None] = None
    causes: Published[Sequence[Cause]] = ()
    placement: Published[Sequence[PlacementRow]] = ()

    def all_advice(self) -> Sequence[Advice]:
        return ()


class EndingCause(Struct):
    code: EndingCode
    text: Words
    sure: bool

    @classmethod
    def of(cls, diagnosis: Diagnosis) -> Self:
        return cls(diagnosis.code, Words(full_cause_text, diagnosis), diagnosis.is_sure)


class EndingRow(Struct):
    state: str
    at: Timestamp | None
    exit_code: int | None
    signal: int
    cause: EndingCause
    member: str | None
    node: str | None
    whose: Whose


@dataclass(frozen=True)
class Account(NotWaiting):
    context: Context
    cluster: ClusterView
    run: JobRun
    diagnosis: Diagnosis
    last_words: str = ""  # only for an asker who may see them
    jobs: Published[Sequence[JobRow]] = ()
    members: Published[Sequence[None]] = ()  # for `job`

    def wants_efficiency(self) -> Sequence[tuple[ClusterView, JobRun]]:
        return [(self.cluster, self.run)]

    def wants_forecasts(self) -> Sequence[ClusterView]:
        return self.resubmission.wants_forecasts()

    @published
    def gpus(self) -> int:
        return self.run.gpus

    @published
    def ended(self) -> EndingRow:
        diagnosis = self.diagnosis
        ending = diagnosis.ending
        return EndingRow(
            state=ending.how,
            at=Timestamp.of(ending.at),
            exit_code=ending.exit_code,
            signal=ending.fatal_signal,
            cause=EndingCause.of(diagnosis),
            member=ending.member or None,
            node=ending.node or None,
            whose=diagnosis.whose,
        )

    @published
    def efficiency(self) -> Figures:
        return self._used.figures

    @property
    def _used(self) -> Efficiency:
        return self.context.efficiency_of(self.cluster, self.run)

    @published
    def remedies(self) -> list[RemedyRow]:
        return self.resubmission.rows()

    @cached_property
    def resubmission(self) -> Resubmission:
        return Resubmission(self.context, self.cluster, self.run, self.diagnosis, self._used)

    def document(self, context: Context) -> Document:
        run, diagnosis, advice = self.run, self.diagnosis, self.resubmission
        event, whose = self._event(), whose_text(diagnosis)
        headline = [event, " ", whose] if whose else event
        used = efficiency_facts(run, self._used) if run.started else None
        details = [*advice.details(), Facts(list(self._facts())), used]
        document = Document(headline, [], advice.actions(), _TONES.get(diagnosis.code, "warning"), details=details)
        extras = self._use_lines(), self._member_lines(), self._grounds(), advice.lines()
        return self._with_last_words(with_what_fits(document, *extras))

    def added_to(self, document: Document) -> Document:
        """For a job that keeps crashing, of which the document tells."""
        diagnosis, advice = self.diagnosis, self.resubmission
        # Translators: {ended} is as in "ran out of memory".
        cause = tr("The last time, it {ended}.", ended=cause_text(diagnosis))
        parts = [Line(f"{cause} {whose_text(diagnosis)}".strip()), *document.parts]
        document = replace(document, parts=parts, actions=[*document.actions, *advice.actions()])
        return self._with_last_words(with_what_fits(document, self._grounds(), advice.lines()))

    def _event(self) -> Text:
        run, diagnosis = self.run, self.diagnosis
        ending = diagnosis.ending
        event: Text = f"{job_name(run.as_ended_job())} {cause_text(diagnosis)}"
        if ending.at:
            # Translators: {event} is a clause, as in "train-42 ran out of time".
            event = tr_spans("{event} at {time}", event=event, time=Moment(ending.at))
        if ending.at and run.started and ending.at > run.started:
            event = tr_spans("{event}, after {duration}", event=event, duration=duration(ending.at - run.started))
        if ending.nodes and not (ending.node and diagnosis.code in ("gpu_fault", "node_failed")):
            return tr_spans("{event}, on {nodes}.", event=event, nodes=ending.nodes)
        return tr_spans("{clause}.", clause=event)

    def _grounds(self) -> Iterator[Line]:
        if grounds := grounds_text(self.diagnosis):
            yield Line(grounds)

    def _member_lines(self) -> Iterator[Line]:
        member, seats = self.diagnosis.ending.member, self.run.seats
        others = len({seat.member for seat in seats} - {member, ""})
        if member and others:
            said = tr_n(
                "{member} stopped first, and the other followed.",
                "{member} stopped first, and the other {n} followed.",
                others,
                member=member,
            )
            yield Line(said)

    def _use_lines(self) -> list[Line]:
        """After a failure, the details will do."""
        if self.diagnosis.code not in ("completed", "cancelled", "time_limit"):
            return []
        return efficiency_lines(self.run, self._used)

    def _facts(self) -> Iterator[tuple[str, Text]]:
        run, ending = self.run, self.diagnosis.ending
        yield tr("Scheduler says"), ", ".join(filter(None, [ending.how, ending.reason]))
        if ending.exit_code:
            yield tr("Exit code"), str(ending.exit_code)
        if run.limit:
            yield tr("Time limit"), exact_duration(run.limit)
        if len(nodes := {seat.node for seat in run.seats}) > 1:
            yield tr("Nodes"), collapse(nodes)

    def _with_last_words(self, document: Document) -> Document:
        said: list[Part] = [Line(tr("Its container's last message:")), Code(self.last_words)]
        return with_what_fits(document, said) if self.last_words else document
