"""The ids of an array's tasks: "41_3" for one task, and "41_[2-10%1]" for those that wait together."""

import re
from functools import lru_cache

_LARGEST_ARRAY = 4_000_001  # the most that Slurm's MaxArraySize may be


def array_of(job_id: str | None) -> str | None:
    """The id of its array, if it is a task of one."""
    array, is_a_task, _ = (job_id or "").partition("_")
    return array if is_a_task and array.isdecimal() else None


def task_indices(job_id: str | None) -> list[int]:
    _, _, tasks = (job_id or "").partition("_")
    return [index for span in spans_in(tasks.partition("%")[0]) for index in span]


def array_throttle(tasks: str) -> int | None:
    """The most tasks of "2-10%1" that may run at once."""
    throttle = re.search(r"%([0-9]{1,9})", tasks)
    return (int(throttle[1]) or None) if throttle else None


@lru_cache(maxsize=256)
def array_size(tasks: str) -> int:
    """How many tasks "2-10%1" stands for."""
    if tasks.startswith("0x"):
        return int(tasks, 16).bit_count()
    spans = spans_in(tasks.partition("%")[0])
    size = sum(map(len, spans))
    if len(spans) > 1 and size <= _LARGEST_ARRAY:
        size = len(set().union(*spans))  # an index that is named twice runs once
    return size or 1


def spans_in(text: str) -> list[range]:
    """As in "1,3,5-9:2"."""
    spans = re.findall(r"([0-9]{1,9})(?:-([0-9]{1,9}))?(?::([1-9][0-9]{0,8}))?", text)
    return [range(int(first), int(last or first) + 1, int(step or 1)) for first, last, step in spans]
