"""A site's log of jobs, for `gpus backtest`: sacct's output, or the Standard Workload Format."""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from bot.errors import InputError
from bot.languages import tr
from bot.model.job_runs import JobRun
from bot.model.text import clip
from bot.model.units import MIB
from bot.sources.files import documents, read_utf8, shown
from bot.sources.slurm import accounting

MAX_BYTES = 512 * MIB
_SWF_FIELDS = 18


class JobLog(NamedTuple):
    jobs: list[JobRun]  # by their submission
    counts: Literal["gpus", "processors"]  # the latter for a log that has no GPUs
    skipped: int  # records without a size or without times
    has_numeric_ids: bool = False


def read_job_log(path: str) -> JobLog:
    content = read_utf8(path, MAX_BYTES)
    try:
        log = _read(path, content)
    except (ValueError, KeyError, TypeError, OverflowError) as error:
        file = shown(path)
        problem = tr("{file} is not sacct's output or the Standard Workload Format: {reason}", file=file, reason=error)
        raise InputError(problem) from None
    if not log.jobs:
        raise InputError(tr("{file} holds no job with a size and with times.", file=shown(path)))
    return log


def _read(path: str, content: bytes) -> JobLog:
    if re.match(rb"\s*\d[^;\n]*\|", content):
        raise ValueError(tr("it has no header; save it without sacct's -n"))
    if re.match(rb"\s*[;\d]", content):
        records = list(_swf_jobs(content.decode()))
        jobs = [job for job in records if job]
        return JobLog(_with_unique_ids(jobs), "processors", len(records) - len(jobs), has_numeric_ids=True)
    if content.lstrip().startswith(b"{"):
        lists = [msgspec.json.decode(document["jobs"], type=list[Raw]) for document in documents(path, content)]
        accounted = [job for items in lists for job in accounting.from_json(items)]
    else:
        accounted = list(accounting.from_text(content.decode()))
    if with_gpus := [job.run for job in accounted if job.run.gpus]:
        return JobLog(_with_unique_ids(with_gpus), "gpus", len(accounted) - len(with_gpus))
    jobs = [replace(job.run, gpus=job.cpus) for job in accounted if job.cpus]
    return JobLog(_with_unique_ids(jobs), "processors", len(accounted) - len(jobs))


def _with_unique_ids(jobs: list[JobRun]) -> list[JobRun]:
    """A requeued job stands once for each of its runs, and the first counts."""
    first: dict[str, JobRun] = {}
    for job in sorted(jobs, key=lambda job: job.submitted):
        first.setdefault(job.id, job)
    return list(first.values())


def _swf_jobs(text: str) -> Iterator[JobRun | None]:
    """None for a record that lacks its times or its size. -1 stands for what is unknown."""
    for number, line in enumerate(text.splitlines(), 1):
        cells = line.partition(";")[0].split()
        if not cells:
            continue
        try:
            values = [int(float(cell)) for cell in cells]
        except (ValueError, OverflowError):
            quoted = clip(line.strip(), 40)
            raise ValueError(tr("line {line} has more than numbers: “{text}”", line=number, text=quoted)) from None
        if len(values) < _SWF_FIELDS:
            raise ValueError(
                tr("line {line} has {found} of the {needed} fields", line=number, found=len(values), needed=_SWF_FIELDS)
            )
        job_id, submitted, wait, run, allocated, _, _, requested, limit, _, _, user, group, program, *_ = values
        size = allocated if allocated > 0 else requested
        if min(submitted, wait, run) < 0 or size <= 0:
            yield None
            continue
        yield JobRun(
            id=str(job_id),
            submitted=submitted,
            gpus=size,
            started=submitted + wait,
            ended=submitted + wait + run,
            limit=limit if limit > 0 else None,
            team=str(group),
            user=str(user),
            name="".join(chr(ord("a") + int(digit)) for digit in str(max(0, program))),  # digits don't tell names apart
        )
