"""Why a job ended: which member stopped first, of what, and whose fault that was. `blame.py` finds what broke."""

import math
from collections.abc import Mapping, Sequence
from signal import SIGKILL, SIGTERM
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from bot.model import Job, Node
from bot.model.efficiency import Efficiency
from bot.model.endings import Ending, EndingCode
from bot.model.job_runs import JobRun, run_of_ended
from bot.model.statuses import GPU_FAULTS
from bot.model.units import MIB, MINUTE
from bot.status.blame import blamed_on_its_xids

Whose = Literal["job", "cluster", "unknown"]

_TOGETHER = 2 * MINUTE  # members that fail within this time of each other fail together
_ECHOES = ("FAILED", "CANCELLED", "GONE")  # how a member may end merely because another has
_FULL = 0.95  # of some memory. Frameworks that set GPU memory aside take up to 0.9 of it
_OVER_ITS_OWN_LIMIT = ("exceeds the total limit", "exceeds the limit", "exceeded its local ephemeral storage limit")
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


def diagnose(run: JobRun, efficiency: Efficiency, nodes: Mapping[str, Node]) -> Diagnosis:
    """The run has been through `blame.blamed`."""
    ending = blamed_on_its_xids(run, efficiency).ending or Ending("GONE", run.ended)
    if trouble := ending.trouble:
        code: EndingCode = "gpu_fault" if trouble.code in (*GPU_FAULTS, "gpus_withdrawn") else "node_failed"
        return Diagnosis(code, "unknown" if ending.is_doubtful else "cluster", ending, not ending.is_doubtful)
    if ending.cause == "exit":
        memory = run.asked.shape.amounts["memory"] / MIB if run.asked else None
        if ending.fatal_signal == SIGKILL and _is_full(efficiency.memory_peak_mib, memory):
            return Diagnosis("out_of_memory", "job", ending, is_sure=False)
        if ending.exit_code == 1 and _is_full(efficiency.gpu_memory_peak_mib, _gpu_memory_of(run, nodes)):
            return Diagnosis("out_of_memory", "job", ending, is_sure=False, is_gpu_memory=True)
    return Diagnosis(ending.cause, _whose(ending, run.user), ending)


def _whose(ending: Ending, user: str) -> Whose:
    if ending.cause == "cancelled" and ending.by:
        if ending.by == user:
            return "job"
        return "cluster" if ending.by == "root" else "unknown"
    if ending.cause == "evicted" and any(words in ending.message for words in _OVER_ITS_OWN_LIMIT):
        return "job"
    return _WHOSE.get(ending.cause, "unknown")


def _is_full(peak: float | None, room: float | None) -> bool:
    return bool(peak and room and peak >= _FULL * room)


def _gpu_memory_of(run: JobRun, nodes: Mapping[str, Node]) -> int | None:
    """In MiB, of the largest GPU that it may have had. What fills a shared card may be someone else's."""
    kind, profile = (run.asked.shape.kind, run.asked.shape.profile) if run.asked else ("whole", None)
    if kind == "shared":
        return None
    pools = [pool for seat in run.seats if seat.node in nodes for pool in nodes[seat.node].pools]
    return max((it.memory_mib or 0 for it in pools if (it.kind, it.profile) == (kind, profile)), default=None)


def ended_run(members: Sequence[Job], since: float = 0) -> JobRun | None:
    """What a snapshot's ended members say of their job. Those that ended before `since` were a namesake's."""
    last_try = _last_try(members, since)
    if not last_try:
        return None
    run = run_of_ended(last_try)
    first = _first_to_stop(last_try)
    ending = _ending(first)
    if len(last_try) > 1 and not first.id and ending.how != "COMPLETED":
        ending = replace(ending, member=ending.member or first.name)
    if not any(mark in ending.nodes for mark in ",["):
        ending = replace(ending, node=ending.node or ending.nodes)
    return replace(run, ending=ending)


def ending_of(members: Sequence[Job], since: float = 0) -> Ending | None:
    run = ended_run(members, since)
    return run.ending if run else None


def _last_try(members: Sequence[Job], since: float) -> list[Job]:
    """In the order in which they stopped. One that had stopped before the newest was made has been tried again."""
    ended = [member for member in members if member.ending and (member.ending.at or math.inf) >= since]
    if not ended:
        return []
    newest = max(ended, key=lambda member: member.since or 0)
    if newest.owner is None or newest.id:  # it is all in one part
        return [newest]
    start = max(map(_stopped_at, ended)) - _TOGETHER
    if newest.owner.is_gang and newest.since:  # the others may wait long for one that has stopped
        start = min(start, newest.since)
    uid = newest.owner.uid
    last_try = [it for it in ended if it.owner and it.owner.uid == uid and (it is newest or _stopped_at(it) >= start)]
    return sorted(last_try, key=lambda it: (_stopped_at(it), _looks_like_an_echo(_ending(it))))


def _first_to_stop(members: Sequence[Job]) -> Job:
    """A dead node is noticed late, and a pod that is told to go takes its time, so those go before a mere exit."""
    if _ending(members[-1]).how == "COMPLETED":
        return members[-1]
    failed = [member for member in members if _ending(member).how != "COMPLETED"]
    for member in failed:
        how, delay = _ending(member).how, _stopped_at(member) - _stopped_at(failed[0])
        if how == "NODE_FAIL" or (how not in _ECHOES and delay <= _TOGETHER):
            return member
    return failed[0]


def _looks_like_an_echo(ending: Ending) -> bool:
    """For members that stop in the same second."""
    return ending.cause != "exit" or ending.exit_code == 1 or ending.fatal_signal in (SIGKILL, SIGTERM)


def _ending(member: Job) -> Ending:
    assert member.ending
    return member.ending


def _stopped_at(member: Job) -> float:
    return _ending(member).at or 0
