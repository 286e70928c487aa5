"""What to change when a job is submitted again, after a failure or a wasteful run, and what that buys."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from msgspec.structs import replace
from propcache import cached_property

from bot.engine import judge
from bot.forecast import Forecast
from bot.languages import tr
from bot.model import Job
from bot.model.efficiency import Efficiency
from bot.model.endings import BEFORE_IT_BEGAN
from bot.model.job_runs import JobRun
from bot.questions.advice import RemedyRow, forecast_of_request, put_to, read_back
from bot.questions.cluster import ClusterView
from bot.questions.context import Context
from bot.questions.parsing.job_command import typed_request
from bot.questions.published import Words
from bot.questions.query import Query
from bot.questions.search import Judged
from bot.status import Diagnosis
from bot.what_if import Resize, Resized, as_it_ran, larger, smaller
from bot.wording.document import Action, Line
from bot.wording.resubmitting import gain_text, no_more_text, resize_text

_OF_ITS_NODE = ("node_failed", "gpu_fault", "refused_by_node")


class _Request(NamedTuple):
    """A request, as the engine and the forecast see it now."""

    job: Job
    query: Query | None  # where words can say it
    judged: Judged
    forecast: Forecast

    @property
    def is_allowed(self) -> bool:
        return self.judged.judgement.verdict != "never"

    @property
    def fits(self) -> bool:
        return self.judged.judgement.verdict == "fits"


class _Option(NamedTuple):
    change: Resize
    request: _Request


@dataclass(frozen=True)
class Resubmission:
    """It asks the engine only when it is first read."""

    context: Context
    cluster: ClusterView
    run: JobRun
    diagnosis: Diagnosis | None  # None while it runs
    efficiency: Efficiency

    def rows(self) -> list[RemedyRow]:
        return [
            RemedyRow(str(it.request.query) if it.request.query else None, Words(self._text, it))
            for it in self._offered
        ]

    def lines(self) -> Iterator[Line]:
        """Only the best thing to do, or else why there can't be more of what it ran out of."""
        if self._offered:
            yield Line(self._text(self._offered[0]))
        elif self._options and self._lack and self._unchanged and self._unchanged.is_allowed:
            change, request = self._options[0]
            yield Line(no_more_text(change, request.judged.judgement.causes[0]))

    def details(self) -> Iterator[Line]:
        """All that `lines` leaves out."""
        for option in self._offered[1:]:
            query = option.request.query
            yield Line(self._text(option), Action(tr("See this option"), str(query)) if query else None)

    def actions(self) -> list[Action]:
        """For the option in `lines`."""
        if not self._offered or (query := self._offered[0].request.query) is None:
            return []
        snippet = Action(tr("Snippet"), str(query.but(verb="snippet")))
        if self._offered[0].request.fits:
            return [snippet]
        return [snippet, Action(tr("When?"), str(query.but(verb="when")))]

    def wants_forecasts(self) -> Sequence[ClusterView]:
        if not self._offered:
            return []
        requests = [option.request for option in self._offered]
        if self._baseline:
            requests.append(self._baseline)
        return [self.cluster] if any(it.forecast.basis not in ("now", "never") for it in requests) else []

    @cached_property
    def _job(self) -> Job | None:
        return as_it_ran(self.cluster.snapshot, self.run)

    @cached_property
    def _unchanged(self) -> _Request | None:
        return self._ask(self._job) if self._job else None

    @property
    def _baseline(self) -> _Request | None:
        """What a smaller request is compared with. After a failure, the same again is no choice."""
        return None if self._lack or self._bad_node else self._unchanged

    @cached_property
    def _options(self) -> list[_Option]:
        """For each change, its first choice that will do, or else its last."""
        options = []
        for change, choices in self._changes():
            request = None
            for job in choices:
                request = self._ask(job) or request
                if request and self._will_do(request):
                    break
            if request:
                options.append(_Option(change, request))
        return options

    @cached_property
    def _offered(self) -> list[_Option]:
        return [option for option in self._options if self._will_do(option.request)]

    def _will_do(self, request: _Request) -> bool:
        """The cluster allows it, and asking for less doesn't mean a wait where there was none."""
        return request.is_allowed and (request.fits or self._baseline is None or not self._baseline.fits)

    def _changes(self) -> Iterator[Resized]:
        snapshot, job = self.cluster.snapshot, self._job
        if job is None:
            return
        if self._lack:
            yield larger(snapshot, self.run, job, self._lack, self.efficiency)
        elif self._bad_node:
            yield Resized("other_nodes", [job.with_shape(job.shape.leaving_out(self._bad_node))])
        elif self.diagnosis is None or self.diagnosis.code in ("completed", "cancelled"):
            yield from smaller(snapshot, self.run, job, self.efficiency, self.context.now)

    @property
    def _lack(self) -> Resize | None:
        match self.diagnosis:
            case Diagnosis(code="out_of_memory", is_gpu_memory=True):
                return "larger_card"
            case Diagnosis(code="out_of_memory", ending=ending) if ending.reason != BEFORE_IT_BEGAN:
                return "more_memory"
            case Diagnosis(code="time_limit", ending=ending) if self.run.started or ending.how == "TIMEOUT":
                return "longer_time"
        return None

    @property
    def _bad_node(self) -> str | None:
        """The one to blame, if it still takes jobs."""
        if self.diagnosis is None or self.diagnosis.code not in _OF_ITS_NODE:
            return None
        ending = self.diagnosis.ending
        node = self.cluster.nodes.get(ending.node or ending.nodes)  # a host list of several names none
        return node.name if node and node.is_open else None

    def _ask(self, job: Job) -> _Request | None:
        """Words put each member on a node of its own, so members that share nodes get no command."""
        query = typed_request(job)
        typed = read_back(self.context, self.cluster, query)
        if typed is None:
            return None
        has_words = job.one_per_node or job.members == 1
        if not has_words:
            typed = replace(typed, spread="anywhere")
        judged = Judged(self.cluster, typed, judge(self.cluster.snapshot, typed))
        command = put_to(self.context, self.cluster, query) if has_words else None
        return _Request(job, command, judged, forecast_of_request(self.context, judged))

    def _text(self, option: _Option) -> str:
        assert self._job
        advice = resize_text(option.change, self._job, option.request.job, is_running=self.diagnosis is None)
        if self.diagnosis and self.run.ended is None and not option.request.fits:
            return advice  # it keeps crashing, and the wait may be for its own GPUs
        before = self._baseline
        would_wait = before is not None and before.judged.judgement.verdict == "waits"
        gain = gain_text(option.request.forecast, before.forecast if before else None, would_wait, self.context.now)
        if not gain and before is None and option.request.judged.judgement.verdict == "waits":
            gain = tr("That would have to wait.")
        return f"{advice} {gain}".strip()
