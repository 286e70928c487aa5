"""What accounting adds to the controller's word on an ending, and the jobs that only it remembers."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from bot.model import Job
from bot.model.job_runs import JobRun
from bot.model.units import MINUTE
from bot.sources.slurm.endings import as_requeued, exit_in_json
from bot.sources.slurm.jobs import HOLDING, id_of, state_of
from bot.sources.slurm.records import JobRecord, moment, number

_TRIES = 2  # slurmdbd hears of an ending a moment late, or never
_MOST_AT_ONCE = 200


class Lookups:
    """Keeps what accounting has said of the jobs that the controller still lists, so that each is asked for once."""

    def __init__(self) -> None:
        self._tries: Counter[tuple[str, int]] = Counter()
        self._found: dict[tuple[str, int], JobRun] = {}
        self._listed: dict[tuple[str, int], JobRecord] = {}

    @property
    def runs(self) -> list[JobRun]:
        return list(self._found.values())

    def due(self, records: Iterable[JobRecord]) -> list[str]:
        """The ids to ask for now."""
        self._listed = {(id_of(it), it.restart_cnt or 0): it for it in records if _leaves_questions(it)}
        self._found = {key: run for key, run in self._found.items() if key in self._listed}
        self._tries = Counter({key: self._tries[key] for key in self._listed})
        due = [key for key in self._listed if key not in self._found and self._tries[key] < _TRIES][:_MOST_AT_ONCE]
        self._tries.update(due)
        return list(dict.fromkeys(job_id.partition("_[")[0] for job_id, _ in due))

    def add(self, runs: Iterable[JobRun]) -> None:
        latest = latest_runs(runs)
        for key, record in self._listed.items():
            if (run := latest.get(key[0])) and _is_last_run_of(record, run):
                self._found[key] = run


def is_told_by_the_controller(name: str, records: Iterable[JobRecord]) -> bool:
    """Whether it lists jobs of this name or id, and none of them has an ending to ask accounting about."""
    called = [it for it in records if name in (it.name, str(it.job_id), id_of(it), str(number(it.array_job_id)))]
    return bool(called) and not any(map(_leaves_questions, called))


def _leaves_questions(record: JobRecord) -> bool:
    """Who cancelled it, why it is back in the queue, or what killed it or a step."""
    state = state_of(record)
    if state == "PENDING":
        return bool(record.restart_cnt)
    if state in ("COMPLETED", "FAILED"):
        return any(exit_in_json(it).signal for it in (record.exit_code, record.derived_exit_code))
    return state == "CANCELLED"


def latest_runs(runs: Iterable[JobRun]) -> dict[str, JobRun]:
    """By id, leaving out a wait in the queue. A requeued job has a record for each time."""
    in_order = sorted(runs, key=lambda run: run.submitted)
    return {run.id: run for run in in_order if run.started or run.ending}


def _is_last_run_of(record: JobRecord, run: JobRun) -> bool:
    if run.ended is None or state_of(record) in HOLDING:
        return False
    if state_of(record) == "PENDING":
        return bool(record.restart_cnt)
    return abs(run.ended - (moment(record.end_time) or 0)) <= MINUTE


def ended_jobs(listed: Sequence[Job], records: Iterable[JobRecord], accounted: Sequence[JobRun]) -> Iterator[Job]:
    """Those that the controller lists as ended, the last runs of those that it has requeued, and the forgotten."""
    latest = latest_runs(accounted)
    by_id = {id_of(record): record for record in records} if latest else {}
    for job in listed:
        run = latest.pop(job.id or "", None)
        yield _filled_in(job, run) if run and _is_last_run_of(by_id[run.id], run) else job
    for run in latest.values():
        record = by_id.get(run.id)
        if not (run.ending and run.gpus):
            continue
        if record is None:
            yield run.as_ended_job()
        elif state_of(record) == "PENDING" and record.restart_cnt:
            yield replace(run, ending=as_requeued(run.ending)).as_ended_job()


def _filled_in(job: Job, run: JobRun) -> Job:
    assert job.ending and run.ending
    ending = replace(job.ending, by=run.ending.by, node=job.ending.node or run.ending.node)
    if run.ending.how == "OUT_OF_MEMORY":
        ending = replace(ending, how="OUT_OF_MEMORY", signal=0)
    return replace(job, ending=ending)
