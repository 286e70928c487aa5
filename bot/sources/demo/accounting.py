"""The simulated Slurm cluster's accounts, as sacct would print them."""

from collections.abc import Iterator

from bot.model.units import MINUTE
from bot.sources.demo import last_day, slurm
from bot.sources.demo.story import ON_SLURM, VISITOR, DemoJob, End, Moment

_COLUMNS = (
    "JobID|User|UID|Account|Partition|Submit|Start|End|TimelimitRaw|AllocTRES|State|ExitCode|NodeList|JobName"
    "|TotalCPU|MaxRSS"
)
_UIDS = {"root": 0, VISITOR: 1000}
_CPU_BUSY = 0.62


def sacct(moment: Moment) -> str:
    jobs: list[tuple[DemoJob, End | None]] = [(job, None) for job in moment.running(ON_SLURM)]
    jobs += moment.ended(ON_SLURM) + last_day.ended(last_day.SLURM_JOBS, moment)
    rows = (row for job, end in jobs for row in _rows(job, end, moment))
    lines = ("|".join(str(row.get(column, "")) for column in _COLUMNS.split("|")) for row in rows)
    return "\n".join([_COLUMNS, *lines])


def _rows(job: DemoJob, end: End | None, moment: Moment) -> Iterator[dict[str, object]]:
    """The job's, and its batch step's if it has started."""
    started = moment.started(job)
    row: dict[str, object] = {
        "JobID": slurm.IDS[job.name],
        "User": job.user,
        "UID": _UIDS.get(job.user, ""),
        "Account": job.team,
        "Partition": job.wants or slurm.partition_of(job.node),
        "Submit": int(moment.submitted(job)),
        "Start": int(started) if job.node else "None",
        "End": int(end.at) if end else "Unknown",
        "TimelimitRaw": slurm.minutes_allowed(job, end, moment),
        "AllocTRES": slurm.tres_of(job),
        "State": _state(end),
        "ExitCode": _exit_code(end),
        "NodeList": job.node,
        "JobName": job.name,
    }
    yield row
    if not job.node:
        return
    step = row | {"JobID": f"{row['JobID']}.batch", "JobName": "batch"}
    if end is None or end.how != "NODE_FAIL":  # a dead node reports nothing
        cpu_seconds = _CPU_BUSY * job.cpus_held * ((end.at if end else moment.now) - started)
        is_full = end is not None and end.how == "OUT_OF_MEMORY"
        step["TotalCPU"] = f"{cpu_seconds // MINUTE:.0f}:00"
        step["MaxRSS"] = f"{job.gib_held if is_full else job.gib_used}G"
    yield step


def _state(end: End | None) -> str:
    if end is None:
        return "RUNNING"
    return f"CANCELLED by {_UIDS[end.by or VISITOR]}" if end.how == "CANCELLED" else end.how


def _exit_code(end: End | None) -> str:
    if end and end.how == "OUT_OF_MEMORY":
        return "0:125"
    if end and end.how == "FAILED":
        return f"0:{end.signal}" if end.signal else "1:0"
    return "0:0"
