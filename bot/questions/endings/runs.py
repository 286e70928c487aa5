"""An ended job as one run, whether our history, its cluster or its accounting remembers it."""

from collections.abc import Callable, Sequence

from msgspec.structs import replace

from bot.model import Job
from bot.model.job_runs import JobRun, by_run, run_id, waiting_run
from bot.model.units import MINUTE
from bot.questions.cluster import ClusterView
from bot.questions.context import Context
from bot.status import ended_run

MOST_RUNS = 10_000


def run_meant(context: Context, cluster: ClusterView, named: Sequence[Job]) -> JobRun:
    """The run of these ended members. A pod stands for its job, unless that has gone on without it."""
    name = run_id(named[0])
    whole = ended_run([member for member in cluster.snapshot.ended if run_id(member) == name])
    own = ended_run([member for member in named if run_id(member) == name])
    assert own and whole
    is_one_pod = len(named) == 1 and not named[0].id and named[0].name != own.name
    was_to_the_end = any(seat.member == named[0].name for seat in whole.seats) and named[0].key not in cluster.work.jobs
    if is_one_pod and not was_to_the_end and named[0].gpus:
        return replace(own, id=named[0].label, name=named[0].name)
    return _as_recorded(whole, context.records.ended_called(cluster.name, name)) or whole


def runs_since(
    context: Context, cluster: ClusterView, start: float, is_wanted: Callable[[JobRun], bool]
) -> list[JobRun]:
    stored = context.records.ended_since(cluster.name, start, MOST_RUNS)
    return with_the_unrecorded(context, cluster, stored, start, is_wanted)


def with_the_unrecorded(
    context: Context, cluster: ClusterView, stored: Sequence[JobRun], start: float, is_wanted: Callable[[JobRun], bool]
) -> list[JobRun]:
    """Each once: from our history if it is there, and else from its cluster or its accounting."""
    runs: dict[str, list[JobRun]] = {}
    for run in filter(is_wanted, stored):
        runs.setdefault(run.id, []).append(run)
    lately = [member for member in cluster.snapshot.ended if member.ending and (member.ending.at or 0) >= start]
    for name, members in by_run(lately).items():
        if not is_wanted(waiting_run(members[0], start)):  # which is far quicker to make
            continue
        seen = ended_run(members)
        is_over = members[0].id or members[0].key not in cluster.work.jobs
        if seen and seen.gpus and is_over and not cluster.work.may_go_on(name, seen.ending):
            known = runs.setdefault(name, [])
            if same := _as_recorded(seen, known):
                known[0] = same
            else:
                known.insert(0, seen)
    if accounts := context.accounts.get(cluster.name):
        unknown = [run for run in accounts.runs if (run.ended or 0) >= start and run.id not in runs]
        runs |= {run.id: [run] for run in filter(is_wanted, unknown)}
    return [run for namesakes in runs.values() for run in namesakes]


def _as_recorded(seen: JobRun, stored: Sequence[JobRun]) -> JobRun | None:
    """Our record of it, which knows more. `stored` has the runs with its id, the latest first."""
    is_only_its_end = seen.submitted == seen.ended  # as an event tells it, a little after the fact
    earliest = seen.submitted - MINUTE if is_only_its_end else seen.submitted
    if not stored or stored[0].id != seen.id or (stored[0].ended or 0) < earliest:
        return None
    run = stored[0]
    is_a_later_job = run.submitted > (seen.ended or 0) > 0
    missed_its_end = run.ending is None or (run.ending.how in ("GONE", "REQUEUED") and not run.ending.trouble)
    if missed_its_end and not is_a_later_job:
        return replace(run, ended=seen.ended or run.ended, ending=seen.ending)
    return run
