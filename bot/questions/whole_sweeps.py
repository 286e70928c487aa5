"""A sweep shown as one thing, around the answer about the task that matters most."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from propcache import cached_property

from bot.languages import tr, tr_n
from bot.model import Job
from bot.model.job_names import PATTERNS_LOOK_BACK, is_pattern
from bot.model.job_runs import JobRun
from bot.model.progress import Progress
from bot.questions.cluster import ClusterView
from bot.questions.context import Context
from bot.questions.endings.diagnosing import account_of
from bot.questions.find_jobs import JobIn, jobs_called
from bot.questions.find_sweeps import Counted, family_called, sweep_called
from bot.questions.job_rows import JobRow
from bot.questions.published import Included, Timestamp, published
from bot.questions.question import Prose, Result
from bot.questions.sweeps import Sweep, TasksRow, sweep_of
from bot.wording.amounts import duration
from bot.wording.brevity import with_what_fits
from bot.wording.document import Action, Document, Line, Note, Part, Table, Text, Tone
from bot.wording.endings import ending_text
from bot.wording.jobs import job_name, whole_name
from bot.wording.progress import counts_text, state_text, sweep_text
from bot.wording.sweeps import last_end_text

AboutOne = TypeVar("AboutOne", bound=Result)

_ALARMS: tuple[Tone, ...] = ("no", "warning", "stalled")
_NO_TASK = Prose(Document(""))


class CountedTasksRow(TasksRow):
    done: int
    failed: int
    running: int
    waiting: int
    cancelled: int
    retried: int  # pods that failed, and whose tasks aren't lost
    may_be_short: bool


@dataclass(frozen=True)
class WholeSweep(Result):
    context: Context
    counted: Sequence[Counted]
    task: Included[Result]  # the answer about one that waits, runs or has failed
    leads_with_the_wait: bool  # as that is what was asked

    def wants_forecasts(self) -> Sequence[ClusterView]:
        return list({it.cluster.name: it.cluster for it in self.counted if not it.progress.is_over}.values())

    def wants_efficiency(self) -> Sequence[tuple[ClusterView, JobRun]]:
        return self.task.wants_efficiency()

    @cached_property
    def progress(self) -> Progress:
        return Progress.sum_of(it.progress for it in self.counted)

    @published
    def tasks(self) -> CountedTasksRow:
        progress = self.progress
        return CountedTasksRow(
            total=progress.total,
            at_once=self._at_once(),
            last_ends=Timestamp.of(self._last_end()),
            done=progress.done,
            failed=progress.failed,
            running=progress.running,
            waiting=progress.waiting,
            cancelled=progress.cancelled,
            retried=sum(it.retried for it in self.counted),
            may_be_short=any(it.may_be_short for it in self.counted),
        )

    def document(self, context: Context) -> Document:
        about_task = self.task.document(context)
        headline: Text = self._summary()
        second = about_task.headline
        if self.leads_with_the_wait:
            headline, second = second, headline
        only_runs = not (self.counted[0].job.waiting or self.progress.is_over or about_task.tone in _ALARMS)
        said = [Line(second)] if second and not only_runs else []
        tone = "warning" if self.progress.failed and about_task.tone not in _ALARMS else about_task.tone

        paces = [line for pace in self._paces for line in pace.lines()]  # which the task's answer may have too
        lines = [part for part in about_task.body if isinstance(part, Line) and part not in paces]
        others = [part for part in about_task.body if not isinstance(part, Line)]
        parts = [*said, *self._caveats(), *self._tables(), *others]
        details = [*about_task.details, *self._notes()]
        document = replace(about_task, headline=headline, parts=parts, tone=tone, details=details)
        return with_what_fits(
            document, *([line] for line in reversed(lines)), self._failure_lines(), self._pace_lines()
        )

    def _summary(self) -> str:
        return sweep_text(whole_name(self.counted[0].job), self.progress, is_of_jobs=False)

    @cached_property
    def _paces(self) -> list[Sweep]:
        """Of those that run or wait."""
        return [_pace_of(self.context, it) for it in self.counted if not it.progress.is_over]

    def _at_once(self) -> int | None:
        return sum(pace.at_once or 0 for pace in self._paces) if self._paces else None

    def _last_end(self) -> float | None:
        """None if that of any is unknown."""
        ends = [pace.last_ends for pace in self._paces] or [it.ended_at for it in self.counted]
        return None if None in ends else max(filter(None, ends))

    def _pace_lines(self) -> list[Line]:
        """In one line, which leaves room for others."""
        said = [[line.text, " "] for pace in self._paces for line in pace.lines()]
        return [Line([*said[:-1], said[-1][0]])] if said else []

    def _failure_lines(self) -> Iterator[Line]:
        failures = [(it.cluster, run) for it in self.counted for run in it.failures]
        is_told = self.progress.is_over and self.task is not _NO_TASK
        if failures and not is_told:
            cluster, run = max(failures, key=lambda it: it[1].ended or 0)
            assert run.ending
            name = job_name(run.as_ended_job())
            why = self.context.button(tr("Why?"), f"why {run.id}", cluster, run.name)
            # Translators: {ended} is as in "ran out of memory".
            yield Line(tr("The latest failure: {job} {ended}.", job=name, ended=ending_text(run.ending)), why)
        if retried := sum(it.retried for it in self.counted):
            yield Line(tr_n("{n} pod failed and was replaced.", "{n} pods failed and were replaced.", retried))

    def _caveats(self) -> Iterator[Note]:
        if any(it.may_be_short for it in self.counted):
            yield Note(tr("The counts may be short: Slurm forgets tasks soon after they end."))

    def _tables(self) -> Sequence[Part]:
        return ()

    def _notes(self) -> Sequence[Note]:
        return ()


@dataclass(frozen=True)
class Family(WholeSweep):
    """The jobs that a pattern names."""

    pattern: str

    @published
    def jobs(self) -> list[JobRow]:
        return [JobRow.of(it.cluster, it.job) for it in self.counted]

    def _summary(self) -> str:
        return sweep_text(self.pattern, self.progress, is_of_jobs=self.progress.total == len(self.counted))

    def _pace_lines(self) -> list[Line]:
        end = self._last_end() if self._paces else None
        return [Line(last_end_text(end, self.context.now, length=None))] if end else []

    def _tables(self) -> Sequence[Part]:
        def cells(it: Counted) -> list[str]:
            state = state_text(it.progress) if it.progress.total == 1 else counts_text(it.progress)
            return [whole_name(it.job), state]

        def details(it: Counted) -> Action:
            return self.context.job_button(it.cluster, it.job)

        return [Table(self.counted, cells, action=details)]

    def _notes(self) -> Sequence[Note]:
        said = tr(
            "The counts may be short: I may not know of jobs that were deleted, or that ended over {duration} ago.",
            duration=duration(PATTERNS_LOOK_BACK),
        )
        return [Note(said)]


def names_a_family(name: str, found: Sequence[JobIn]) -> bool:
    """A job may have a pattern's mark in its own name."""
    return is_pattern(name) and not found


def about_sweep_or_job(
    context: Context,
    name: str,
    found: list[JobIn],
    about_one: Callable[[Context, str, list[JobIn]], AboutOne],
    leads_with_the_wait: bool = False,
) -> AboutOne | WholeSweep | Family:
    """`found` are the jobs called so, which are costly to look up. `about_one` answers about one job."""
    task: Result = _NO_TASK
    if names_a_family(name, found):
        family = family_called(context, name)
        first = family[0]
        if first.job.waiting:
            on_its_cluster = replace(context, clusters=[first.cluster])
            task = about_one(on_its_cluster, first.name, jobs_called(on_its_cluster, first.name))
        return Family(context, family, task, leads_with_the_wait=False, pattern=name)

    counted = sweep_called(context, name, found)
    if counted is None:
        return about_one(context, name, found)
    if counted.progress.is_over and counted.ended:
        task = account_of(context, counted.cluster, (counted.failures or counted.ended)[0])
    elif not counted.is_between_pods:
        task = about_one(context, name, found)
    return WholeSweep(context, [counted], task, leads_with_the_wait and bool(counted.job.waiting))


def _pace_of(context: Context, counted: Counted) -> Sweep:
    cluster, job, progress = counted.cluster, counted.job, counted.progress
    if progress.total == 1:
        return Sweep(1, progress.running, None, _likely_end(context, cluster, job), context.now)
    sweep = None if counted.is_between_pods else sweep_of(context, cluster, job)
    return sweep or Sweep(progress.total, progress.running, None, None, context.now)


def _likely_end(context: Context, cluster: ClusterView, job: Job) -> float | None:
    if job.waiting:
        starts = context.forecast_of_waiting(cluster, job).likely
        return starts + job.seconds if starts and job.seconds else None
    outlook = context.outlooks.get(cluster.name)
    ends = outlook.end_of_tasks(job) if outlook else None
    return ends and max(ends, context.now)
