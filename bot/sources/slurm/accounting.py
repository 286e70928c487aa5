"""Past jobs, from sacct's text or from the JSON of sacct and slurmrestd."""

import re
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import NamedTuple

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from bot.languages import tr
from bot.model.endings import Ending
from bot.model.job_runs import JobRun
from bot.model.text import clip
from bot.model.units import MINUTE, slurm_seconds
from bot.sources.slurm.gres import parse_gres, parse_tres, tres_string
from bot.sources.slurm.records import Tree, dig, dig_number, words

# The name comes last, since it may hold the delimiter.
FIELDS = (
    "JobID,User,Account,Partition,Submit,Eligible,Start,End,Timelimit,ReqTRES,AllocTRES,State,ExitCode,NodeList,JobName"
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


def from_text(text: str) -> Iterator[Accounted]:
    """The jobs in sacct's output with its header, parsable or in columns. Raises ValueError for anything else."""
    lines = [line for line in text.splitlines() if line.strip()]
    for number, row in enumerate(_rows(lines), 2):
        is_a_step = "." in _id_in(row)
        if not is_a_step and row["submit"].lower() != "submit":  # several outputs may have been joined
            try:
                yield _job_in(row)
            except ValueError as error:
                job = clip(_id_in(row), 30)
                raise ValueError(tr("job {job}, in row {row}: {reason}", job=job, row=number, reason=error)) from None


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


def _job_in(row: Row) -> Accounted:
    submitted, started, ended = (_moment(row.get(column, "")) for column in ("submit", "start", "end"))
    if submitted is None:
        raise ValueError(tr("it has no submit time"))
    state = row.get("state", "").split(" ")[0].rstrip("+")
    if "end" not in row and started is not None and state not in ("RUNNING", "SUSPENDED"):
        ended = started + (slurm_seconds(row["elapsed"]) or 0 if "elapsed" in row else int(row["elapsedraw"]))
    if state == "PENDING" or (state == "CANCELLED" and started == ended):
        started = None
    eligible = _moment(row.get("eligible", ""))
    is_held = row.get("eligible") in ("Unknown", "None") and started is None
    raw_limit = row.get("timelimitraw", "")
    limit = int(raw_limit) * MINUTE if raw_limit.isdecimal() else slurm_seconds(row.get("timelimit", ""))
    exit_code, _, signal = row.get("exitcode", "").partition(":")
    ending = Ending(state, ended, _whole(exit_code), _whole(signal), _nodes(row.get("nodelist", ""), started))
    tres = row.get("alloctres") or row.get("reqtres", "")
    if tres.endswith("+"):
        raise ValueError(tr("“{text}” is cut off; widen the columns, or use sacct -P", text=clip(tres, 30)))
    cpus = parse_tres(tres).get("cpu", 0) // 1000 or max(_whole(row.get(column, "")) for column in _CPU_COLUMNS)
    run = JobRun(
        id=_id_in(row),
        submitted=submitted,
        gpus=_gpus_in(tres) or _gpus_in(row.get("allocgres") or row.get("reqgres", "")),
        started=started,
        ended=ended,
        eligible=_STILL_HELD if is_held else eligible,
        limit=limit or None,
        line=row.get("partition", "").partition(",")[0],
        team=row.get("account", ""),
        user=row.get("user", ""),
        name=row.get("jobname", ""),
        ending=ending if ended and state else None,
    )
    return Accounted(_in_order(run), cpus)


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
        exit_code, signal = dig_number(tree, "exit_code.return_code"), dig_number(tree, "exit_code.signal.id")
        ending = Ending(state, ended, exit_code or 0, signal or 0, _nodes(tree.get("nodes") or "", started))
        run = JobRun(
            id=f"{array}_{task}" if array and task is not None else str(tree["job_id"]),
            submitted=submitted,
            gpus=_gpus_in(tres),
            started=started,
            ended=ended,
            eligible=eligible or (None if started else _STILL_HELD),
            limit=minutes * MINUTE if 0 < minutes < _LONGEST_LIMIT else None,
            line=(tree.get("partition") or "").partition(",")[0],
            team=tree.get("account") or "",
            user=tree.get("user") or "",
            name=tree.get("name") or "",
            ending=ending if ended else None,
        )
        yield Accounted(_in_order(run), parse_tres(tres).get("cpu", 0) // 1000)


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


def _nodes(hosts: str, started: float | None) -> str:
    return clip(hosts, 80) if started else ""


def _gpus_in(tres: str) -> int:
    """The untyped count includes the typed ones."""
    items = parse_gres(tres, ("gpu",))
    return max(sum(it.count for it in items if it.type), sum(it.count for it in items if not it.type))
