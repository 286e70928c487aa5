"""Past jobs, from sacct's text or from the JSON of sacct and slurmrestd."""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime
from functools import lru_cache
from typing import NamedTuple

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from bot.languages import tr
from bot.model import Role, Shape
from bot.model.amounts import Amounts
from bot.model.efficiency import Efficiency
from bot.model.job_runs import JobRun, Seat
from bot.model.text import clip
from bot.model.units import MINUTE, slurm_seconds
from bot.sources.files import Document
from bot.sources.slurm.endings import ending_in, exit_in_json, exit_in_text, state_in_text
from bot.sources.slurm.gres import gpus_in, hosts_in, parse_tres, spread_evenly, tres_string
from bot.sources.slurm.jobs import gres_in_tres, shape_of
from bot.sources.slurm.records import Tree, dig, dig_number, words
from bot.sources.slurm.steps import Step, efficiency_from, ran_out_of_memory, step_in_json, step_in_row

FIELDS = (
    "JobID,JobIDRaw,User,UID,Account,Partition,Submit,Eligible,Start,End,Timelimit,ReqTRES,AllocTRES,"
    "State,ExitCode,DerivedExitCode,NodeList,JobName"
)
_NEEDED = (("jobid", "jobidraw"), ("submit",), ("start",), ("end", "elapsed", "elapsedraw"))
_CPU_COLUMNS = ("alloccpus", "ncpus", "reqcpus")
_SIZE_COLUMNS = ("alloctres", "reqtres", "allocgres", "reqgres", *_CPU_COLUMNS)
_STILL_HELD = float("inf")  # as the time at which it becomes eligible
_LONGEST_LIMIT = 5 * 365 * 24 * 60  # minutes: Slurm spells "unlimited" as a huge number

Row = dict[str, str]


class Accounted(NamedTuple):
    run: JobRun  # with 0 GPUs if it had none
    cpus: int
    leader: str = ""  # of the heterogeneous job that it is a component of
    steps: Sequence[Step] = ()

    def efficiency(self, now: float) -> Efficiency:
        return efficiency_from(self.steps, self.run, self.cpus, now)


def _unnamed(uid: int) -> str:
    return f"uid {uid}" if uid else "root"


def from_text(text: str, name_of: Callable[[int], str | None] = _unnamed) -> Iterator[Accounted]:
    """The jobs in sacct's output with its header, parsable or in columns. Raises ValueError for anything else."""
    lines = [line for line in text.splitlines() if line.strip()]
    job: Accounted | None = None
    steps: list[Step] = []
    for number, row in enumerate(_rows(lines), 2):
        if row["submit"].lower() == "submit":
            continue  # several outputs may have been joined
        try:
            if step := _id_in(row).partition(".")[2]:
                steps.append(step_in_row(row, step, _moment(row["start"]), _moment(row.get("end", ""))))
                continue
            if job:
                yield _with_steps(job, steps)
            job, steps = _job_in(row, name_of), []
        except ValueError as error:
            job_id = clip(_id_in(row), 30)
            raise ValueError(tr("job {job}, in row {row}: {reason}", job=job_id, row=number, reason=error)) from None
    if job:
        yield _with_steps(job, steps)


def _with_steps(job: Accounted, steps: Sequence[Step]) -> Accounted:
    run = job.run
    memory = run.asked.shape.amounts["memory"] if run.asked else 0
    if run.ending and run.ending.how in ("COMPLETED", "FAILED") and ran_out_of_memory(steps, memory):
        run = replace(run, ending=replace(run.ending, how="OUT_OF_MEMORY", signal=0))
    return job._replace(run=run, steps=steps)


def _rows(lines: list[str]) -> Iterator[Row]:
    if not lines:
        return
    header, *body = lines
    delimiter = next((mark for mark in "|;\t," if mark in header), None)
    cells: Iterable[list[str]]
    if delimiter:
        names = header.split(delimiter)
        cells = (_split(line, delimiter, [name.strip('" ').lower() for name in names]) for line in body)
    else:
        columns = [slice(*dashes.span()) for dashes in re.finditer("-+", body[0] if body else "")]
        names = [header[column] for column in columns]
        cells = ([line[column] for column in columns] for line in body if line.strip("- "))
    names = [name.strip('" ').lower() for name in names]
    for choices in (*_NEEDED, _SIZE_COLUMNS):
        if not set(choices).intersection(names):
            command = f"sacct -a -X -P -S START -o {FIELDS}"
            raise ValueError(tr("it has no column {name}; save it with `{command}`", name=choices[0], command=command))
    for row in cells:
        if len(row) < len(names) - (not names[-1]):
            raise ValueError(tr("the row of {job} is cut off", job=clip(row[0], 30)))
        yield dict(zip(names, (cell.strip('" ') for cell in row), strict=False))


def _split(line: str, delimiter: str, names: list[str]) -> list[str]:
    """Surplus delimiters are taken to be in the job's name."""
    cells = re.findall(r'(?:^|,)("[^"]*"|[^,]*)', line) if delimiter == "," else line.split(delimiter)
    surplus = len(cells) - len(names)
    if surplus > 0 and "jobname" in names:
        name = names.index("jobname")
        cells[name : name + surplus + 1] = [delimiter.join(cells[name : name + surplus + 1])]
    return cells


def _id_in(row: Row) -> str:
    return row.get("jobid") or row.get("jobidraw", "")


def _job_in(row: Row, name_of: Callable[[int], str | None]) -> Accounted:
    submitted, started, ended = (_moment(row.get(column, "")) for column in ("submit", "start", "end"))
    if submitted is None:
        raise ValueError(tr("it has no submit time"))
    state = state_in_text(row.get("state", ""))
    if "end" not in row and started is not None and state not in ("RUNNING", "SUSPENDED"):
        ended = started + (slurm_seconds(row["elapsed"]) or 0 if "elapsed" in row else int(row["elapsedraw"]))
    if state == "PENDING" or (state == "CANCELLED" and started == ended):
        started = None
    eligible = _moment(row.get("eligible", ""))
    is_held = row.get("eligible") in ("Unknown", "None") and started is None
    raw_limit = row.get("timelimitraw", "")
    limit = int(raw_limit) * MINUTE if raw_limit.isdecimal() else slurm_seconds(row.get("timelimit", ""))
    nodes = row.get("nodelist", "") if started else ""
    own, worst_step = exit_in_text(row.get("exitcode", "")), exit_in_text(row.get("derivedexitcode", ""))
    ending = ending_in(state, ended, nodes, own, worst_step, row.get("failednode", ""))
    if by := re.fullmatch("CANCELLED by ([0-9]{1,10})", row.get("state", "")):
        owner = row.get("user") if by[1] == row.get("uid") else None
        ending = replace(ending, by=owner or name_of(int(by[1])) or _unnamed(int(by[1])))
    tres = row.get("alloctres") or row.get("reqtres", "")
    if tres.endswith("+"):
        raise ValueError(tr("“{text}” is cut off; widen the columns, or use sacct -P", text=clip(tres, 30)))
    cpus = parse_tres(tres).get("cpu", 0) // 1000 or max(_whole(row.get(column, "")) for column in _CPU_COLUMNS)
    own_id, leader = _ids_in(row)
    run = JobRun(
        id=own_id if leader else _id_in(row),
        submitted=submitted,
        gpus=gpus_in(tres) or gpus_in(row.get("allocgres") or row.get("reqgres", "")),
        started=started,
        ended=ended,
        eligible=_STILL_HELD if is_held else eligible,
        limit=limit or None,
        line=row.get("partition", "").partition(",")[0],
        team=row.get("account", ""),
        user=row.get("user", ""),
        name=row.get("jobname", ""),
        plain_id=own_id if "_" in _id_in(row) else "",
        ending=ending if ended and state else None,
    )
    return Accounted(_in_order(_with_its_place(run, tres, nodes)), cpus, leader)


def _ids_in(row: Row) -> tuple[str, str]:
    """Its own and its leader's. A heterogeneous job's component 13+1 is job 14 to the controller."""
    if component := re.fullmatch(r"([0-9]+)\+([0-9]+)", _id_in(row)):
        return row.get("jobidraw") or str(int(component[1]) + int(component[2])), component[1]
    return row.get("jobidraw") or _id_in(row), ""


def jobs_in(document: Document) -> list[Accounted]:
    """Empty if they are the controller's, which come under the same key."""
    items = msgspec.json.decode(document.get("jobs", b"[]"), type=list[Raw] | None) or []
    first = msgspec.json.decode(items[0]) if items else None
    return list(from_json(items)) if isinstance(first, dict) and dig(first, "time.submission") else []


def from_json(items: Iterable[Raw]) -> Iterator[Accounted]:
    for item in items:
        tree = msgspec.json.decode(item, type=Tree)
        submitted, eligible, started, ended = (
            dig_number(tree, f"time.{name}") or None for name in ("submission", "eligible", "start", "end")
        )
        if submitted is None:
            continue
        state = next(iter(words(dig(tree, "state.current"))), "")
        if state == "PENDING" or (state == "CANCELLED" and started == ended):
            started = None
        tres = tres_string(dig(tree, "tres.allocated") or dig(tree, "tres.requested"))
        minutes = dig_number(tree, "time.limit") or 0
        array, task = dig_number(tree, "array.job_id"), dig_number(tree, "array.task_id")
        nodes = (tree.get("nodes") or "") if started else ""
        own, worst_step = exit_in_json(tree.get("exit_code")), exit_in_json(tree.get("derived_exit_code"))
        ending = ending_in(state, ended, nodes, own, worst_step, tree.get("failed_node") or "")
        if state == "CANCELLED":
            ending = replace(ending, by=tree.get("kill_request_user") or "")
        run = JobRun(
            id=f"{array}_{task}" if array and task is not None else str(tree["job_id"]),
            submitted=submitted,
            gpus=gpus_in(tres),
            started=started,
            ended=ended,
            eligible=eligible or (None if started else _STILL_HELD),
            limit=minutes * MINUTE if 0 < minutes < _LONGEST_LIMIT else None,
            line=(tree.get("partition") or "").partition(",")[0],
            team=tree.get("account") or "",
            user=tree.get("user") or "",
            name=tree.get("name") or "",
            plain_id=str(tree["job_id"]) if array else "",
            ending=ending if ended else None,
        )
        cpus = parse_tres(tres).get("cpu", 0) // 1000
        leader = str(dig_number(tree, "het.job_id") or "")
        job = Accounted(_in_order(_with_its_place(run, tres, nodes)), cpus, leader)
        yield _with_steps(job, [step_in_json(step) for step in tree.get("steps") or ()])


def _with_its_place(run: JobRun, tres: str, nodes: str) -> JobRun:
    if not run.gpus:
        return run
    return replace(run, asked=_asked(tres, run.gpus), seats=_seats(nodes, run.gpus))


@lru_cache(maxsize=4096)
def _asked(tres: str, gpus: int) -> Role:
    """Accounting has only totals, which are taken to be divided evenly."""
    in_all, kinds = parse_tres(tres), gres_in_tres(tres)
    nodes = in_all.get("nodes") or 1
    shape = replace(shape_of(kinds[0]), resource=None) if len(kinds) == 1 else Shape()
    amounts = Amounts({name: in_all[name] // nodes for name in ("cpu", "memory") if in_all.get(name)})
    return Role(replace(shape, gpus=math.ceil(gpus / nodes), amounts=amounts), nodes)


@lru_cache(maxsize=4096)
def _seats(nodes: str, gpus: int) -> tuple[Seat, ...]:
    return tuple(Seat("", host, share) for host, share in spread_evenly(gpus, hosts_in(nodes)))


def record_of(run: JobRun, jobs: Iterable[Accounted]) -> Accounted | None:
    """A requeued job has one for each time that it ran, and ids come round again."""
    own = [job for job in jobs if job.run.id == run.id and job.run.started]
    if run.started:
        own = [job for job in own if abs((job.run.started or 0) - run.started) <= MINUTE]
    return max(own, key=lambda job: job.run.submitted, default=None)


def _in_order(run: JobRun) -> JobRun:
    """Clocks differ, and a requeued job is submitted anew."""
    if run.started is None:
        return run
    eligible = run.eligible and min(run.eligible, run.started)
    ended = run.ended and max(run.ended, run.started)
    return replace(run, submitted=min(run.submitted, run.started), eligible=eligible, ended=ended)


def _moment(text: str) -> float | None:
    if text in ("", "Unknown", "None"):
        return None
    try:
        return float(text) if text.isdecimal() else datetime.fromisoformat(text).timestamp()
    except (ValueError, OverflowError):
        problem = tr("“{text}” is not a time; widen the columns, or use sacct -P", text=clip(text, 30))
        raise ValueError(problem) from None


def _whole(text: str) -> int:
    return int(text) if text.isdecimal() else 0
