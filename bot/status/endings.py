"""Why a job ended, and whose fault that was."""

from typing import Literal

from msgspec import Struct

from bot.model.endings import Ending, EndingCode

Whose = Literal["job", "cluster", "unknown"]

_WHOSE: dict[EndingCode, Whose] = {
    "completed": "job",
    "out_of_memory": "job",
    "time_limit": "job",
    "exit": "job",
    "preempted": "cluster",
    "evicted": "cluster",
    "node_failed": "cluster",
    "gpu_fault": "cluster",
    "refused_by_node": "cluster",
}


class Diagnosis(Struct, frozen=True):
    code: EndingCode
    whose: Whose
    ending: Ending  # where a node or a GPU is to blame, its `node` and `trouble` say which
    is_sure: bool = True  # otherwise the evidence only suggests it
    is_gpu_memory: bool = False  # what it ran out of


def diagnose(ending: Ending) -> Diagnosis:
    return Diagnosis(ending.cause, _WHOSE.get(ending.cause, "unknown"), ending)
