"""What accounting adds to the controller's word on an ending, and the jobs that only it remembers."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from bot.config import Slurm
from bot.model import Job, Owner
from bot.model.arrays import array_of
from bot.model.endings import Ending
from bot.model.job_runs import JobRun
from bot.model.units import MINUTE
from bot.sources.slurm.accounting import Accounted
from bot.sources.slurm.endings import as_requeued, exit_in_json
from bot.sources.slurm.jobs import HOLDING, id_of, state_of
from bot.sources.slurm.records import JobRecord, moment, number
from bot.sources.slurm.waiting import asks_for_gpus

_TRIES = 2  # slurmdbd hears of an ending a moment late, or never
_MOST_AT_ONCE = 200
_FATAL_TO_THE_WHOLE = ("NODE_FAIL", "BOOT_FAIL", "PREEMPTED", "OUT_OF_MEMORY", "TIMEOUT")


class Lookups:
    """Keeps what accounting has said of the jobs that the controller still lists, so that each is asked for once."""

    def __init__(self) -> None:
        self._tries: Counter[tuple[str, int]] = Counter()
        self._found: dict[tuple[str, int], Accounted] = {}
        self._listed: dict[tuple[str, int], JobRecord] = {}

    @property
    def found(self) -> list[Accounted]:
        return list(self._found.values())

    def due(self, records: Iterable[JobRecord]) -> list[str]:
        """The ids to ask for now."""
        unexplained = [it for it in records if _leaves_questions(it) and asks_for_gpus(it)]
        self._listed = {(id_of(it), it.restart_cnt or 0): it for it in unexplained}
        self._found = {key: job for key, job in self._found.items() if key in self._listed}
        self._tries = Counter({key: self._tries[key] for key in self._listed})
        due = [key for key in self._listed if key not in self._found and self._tries[key] < _TRIES][:_MOST_AT_ONCE]
        self._tries.update(due)
        return list(dict.fromkeys(job_id.partition("_[")[0] for job_id, _ in due))

    def add(self, jobs: Iterable[Accounted]) -> None:
        latest = _latest_runs(jobs)
        for key, record in self._listed.items():
            if (job := latest.get(key[0])) and _is_last_run_of(record, job.run):
                self._found[key] = job._replace(steps=())


def is_told_by_the_controller(name: str, records: Iterable[JobRecord]) -> bool:
    """Whether it lists jobs of this name or id, and none of them has an ending to ask accounting about."""
    called = [it for it in records if name in (it.name, str(it.job_id), id_of(it))]
    return bool(called) and not any(map(_leaves_questions, called))


def arrays_called(name: str, records: Iterable[JobRecord]) -> list[str]:
    """The ids of those that the controller lists. It may have forgotten their first tasks."""
    arrays = ((str(array), it.name) for it in records if (array := number(it.array_job_id)))
    return list(dict.fromkeys(array for array, its_name in arrays if name in (array, its_name)))


def _leaves_questions(record: JobRecord) -> bool:
    """Who cancelled it, why it is back in the queue, or what killed it or a step."""
    state = state_of(record)
    if state == "PENDING":
        return bool(record.restart_cnt)
    if state in ("COMPLETED", "FAILED"):
        return any(exit_in_json(it).signal for it in (record.exit_code, record.derived_exit_code))
    return state == "CANCELLED"


def _latest_runs(jobs: Iterable[Accounted]) -> dict[str, Accounted]:
    """By id, leaving out a wait in the queue. A requeued job has a record for each time."""
    in_order = sorted(jobs, key=lambda job: job.run.submitted)
    return {job.run.id: job for job in in_order if job.run.started or job.run.ending}


def _is_last_run_of(record: JobRecord, run: JobRun) -> bool:
    if run.ended is None or state_of(record) in HOLDING:
        return False
    if state_of(record) == "PENDING":
        return bool(record.restart_cnt)
    return abs(run.ended - (moment(record.end_time) or 0)) <= MINUTE


def with_shared_fates(ended: Iterable[Job]) -> tuple[Job, ...]:
    """What stops one component of a heterogeneous job stops the others, which then only seem cancelled or failed."""
    jobs = list(ended)
    causes: dict[str | None, Ending] = {}
    for job in jobs:
        if job.owner and not job.is_array and job.ending and job.ending.how in _FATAL_TO_THE_WHOLE:
            causes.setdefault(job.whole_id, replace(job.ending, member=job.id or ""))

    def with_its_cause(job: Job) -> Job:
        is_an_echo = job.ending and job.ending.how in ("CANCELLED", "FAILED")
        return replace(job, ending=causes[job.whole_id]) if is_an_echo and job.whole_id in causes else job

    return tuple(map(with_its_cause, jobs))


def ended_jobs(
    listed: Sequence[Job], records: Iterable[JobRecord], accounted: Sequence[Accounted], settings: Slurm
) -> Iterator[Job]:
    """Those that the controller lists as ended, the last runs of those that it has requeued, and the forgotten."""
    latest = _latest_runs(accounted)
    by_id = {id_of(record): record for record in records} if latest else {}
    for job in listed:
        known = latest.pop(job.id or "", None)
        yield _filled_in(job, known.run) if known and _is_last_run_of(by_id[known.run.id], known.run) else job
    for known in latest.values():
        run, record = known.run, by_id.get(known.run.id)
        if not (run.ending and run.gpus):
            continue
        if record is None:
            yield _as_job(known, run.ending, settings)
        elif state_of(record) == "PENDING" and record.restart_cnt:
            yield _as_job(known, as_requeued(run.ending), settings)


def _as_job(known: Accounted, ending: Ending, settings: Slurm) -> Job:
    name = settings.workload_name(known.run.name)
    job = replace(known.run.as_ended_job(), name=name, ending=ending, spread="own nodes")
    if array := array_of(known.run.id):
        return replace(job, owner=Owner("array", name, id=array, is_gang=False))
    return replace(job, owner=Owner("heterogeneous job", name, id=known.leader)) if known.leader else job


def _filled_in(job: Job, run: JobRun) -> Job:
    assert job.ending and run.ending
    ending = replace(job.ending, by=run.ending.by, node=job.ending.node or run.ending.node)
    if run.ending.how == "OUT_OF_MEMORY":
        ending = replace(ending, how="OUT_OF_MEMORY", signal=0)
    return replace(job, ending=ending)
