"""The one join of jobs to what broke: a fault explains an ending only on the job's own node or GPU, at its own time."""

import math
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence

from msgspec.structs import replace

from bot.model import Node, Trouble
from bot.model.efficiency import Efficiency
from bot.model.endings import Ending
from bot.model.hostlist import is_listed
from bot.model.job_runs import JobRun, Seat, run_id
from bot.model.statuses import GPU_FAULTS
from bot.model.units import MINUTE
from bot.status.faults import HeldDevices, is_a_fault
from bot.status.outages import Outage

OutagesByNode = Mapping[str, Sequence[Outage]]

_SHOWS_WITHIN = 3 * MINUTE  # of a fault, we have seen it
_GIVEN_UP_WITHIN = 5 * MINUTE  # of a node's silence, its scheduler calls it down
_DIES_WITHIN = 15 * MINUTE  # of a fault, a job has usually died of it
_HANGS_FOR = 35 * MINUTE  # at most, while its members wait for one that is lost
_MAY_BE_A_GPU = ("exit", "unknown")  # every other ending has its cause already
_FATAL = (*(fault for fault in GPU_FAULTS if fault != "too_hot"), "gpus_withdrawn")


def by_node(outages: Iterable[Outage]) -> OutagesByNode:
    grouped = defaultdict(list)
    for outage in outages:
        if outage.kind != "drain":
            grouped[outage.node].append(outage)
    return grouped


def is_settled(ending: Ending) -> bool:
    """A fault is surely to blame, so nothing that shows later can change that."""
    return ending.trouble is not None and not ending.is_doubtful


def blamed(run: JobRun, outages: OutagesByNode) -> JobRun:
    """With the trouble that ended it, if any: a sure one before a doubtful one, and then the earliest."""
    if run.ending is None or run.ending.how == "COMPLETED" or is_settled(run.ending):
        return run
    nodes = {seat.node for seat in run.seats} or outages.keys()  # without seats, it may have been on any
    own = sorted((outage for node in nodes for outage in outages.get(node, ())), key=lambda it: (it.began, it.node))
    endings = [ending for outage in own if (ending := _ended_by(outage, run))]
    return replace(run, ending=min(endings, key=lambda it: it.is_doubtful)) if endings else run


def blamed_on_its_xids(run: JobRun, efficiency: Efficiency) -> JobRun:
    """Prometheus remembers the XIDs of a time in which no bot ran."""
    xid = next((it for it in efficiency.xids or () if is_a_fault(it.code)), None)
    if xid is None or run.ending is None or is_settled(run.ending) or run.ending.cause not in _MAY_BE_A_GPU:
        return run
    trouble, is_doubtful = Trouble("xid", xid.gpu, count=xid.code), run.ending.how == "GONE"
    ending = replace(run.ending, node=xid.node or run.ending.node, trouble=trouble, is_doubtful=is_doubtful)
    return replace(run, ending=ending)


def blamed_for_crashing(run: JobRun, outages: OutagesByNode) -> JobRun:
    """A container that is restarted in its place meets a lasting fault each time, however long ago that began."""
    run = blamed(run, outages)
    if run.ending is None or run.ending.trouble or run.ending.cause != "exit":
        return run
    seats = [seat for seat in run.seats if seat.node == run.ending.node]
    for outage in outages.get(run.ending.node, ()):
        for trouble in outage.condition.troubles if outage.ended is None else ():
            if trouble.code in _FATAL and _is_its_own(trouble, outage.condition.cards, run, seats):
                return replace(run, ending=replace(run.ending, trouble=replace(trouble, names=()), is_doubtful=True))
    return run


def with_jobs_lost(outages: Iterable[Outage], runs: Iterable[JobRun], going_on: Container[str]) -> Iterator[Outage]:
    """For one cluster. A job may outlive its node's failure, or be started again: `going_on` has the ids of those."""
    seated, elsewhere = defaultdict(list), []
    for run in runs:
        if run.ending is None or run.ending.how in ("COMPLETED", "REQUEUED") or run.id in going_on:
            continue
        for node in {seat.node for seat in run.seats}:
            seated[node].append(run)
        if not run.seats:
            elsewhere.append(run)
    elsewhere.sort(key=_end_of)
    for outage in outages:
        first = bisect_left(elsewhere, outage.began - _GIVEN_UP_WITHIN, key=_end_of)
        last = bisect_right(elsewhere, (outage.ended or math.inf) + _GIVEN_UP_WITHIN, key=_end_of)
        suspects = [*seated[outage.node], *elsewhere[first:last]] if outage.kind == "down" else []
        lost = {run.id: run for run in suspects if (ending := _ended_by(outage, run)) and not ending.is_doubtful}
        yield outage._replace(jobs_lost=tuple(lost.values()))


def _end_of(run: JobRun) -> float:
    return (run.ending.at if run.ending else None) or run.ended or 0


def _ended_by(outage: Outage, run: JobRun) -> Ending | None:
    """Its ending with this outage to blame, if it is."""
    ending = run.ending
    if ending is None or not (at := _end_of(run)):
        return None
    if outage.began > at + 2 * _GIVEN_UP_WITHIN or (outage.ended or math.inf) < at - _HANGS_FOR:
        return None
    if outage.ended and outage.began < (run.started or run.submitted):  # it started on a node that had been mended
        return None
    if outage.kind == "down":
        return _ended_by_its_node(outage, run, ending, at)
    return _ended_by_a_gpu(outage, run, ending, at)


def _ended_by_its_node(outage: Outage, run: JobRun, ending: Ending, at: float) -> Ending | None:
    is_a_deleted_pod = ending.cause == "cancelled" and not run.has_own_id  # as one must be, to get it off a dead node
    if ending.cause not in ("node_failed", "evicted", "exit", "unknown") and not is_a_deleted_pod:
        return None
    seats = [seat for seat in run.seats if seat.node == outage.node]
    ended_there = _is_listed(outage.node, ending.node or ending.nodes)
    if not (seats or ended_there or (not run.seats and _may_have_been_on(outage, run, ending))):
        return None
    if ending.cause == "node_failed" and ending.node not in ("", outage.node):
        return None
    reported_its_exit = ending.node == outage.node and ending.cause in ("exit", "evicted")  # so its node was up then
    lag = _SHOWS_WITHIN if reported_its_exit else _GIVEN_UP_WITHIN
    if outage.began > at + lag:
        return None
    if not outage.has_a_known_start and ending.cause != "node_failed":
        return None
    lasts_until = (outage.ended or math.inf) + lag
    if at > lasts_until or (ended_there is False and at > outage.began + _HANGS_FOR):
        return None
    trouble = next(iter(outage.condition.troubles), Trouble("no_reason_given"))
    member = seats[0].member if seats and len(run.seats) > 1 and not ended_there else ending.member
    return replace(ending, node=outage.node, member=member, trouble=trouble, is_doubtful=False)


def _may_have_been_on(outage: Outage, run: JobRun, ending: Ending) -> bool:
    """For a run without seats. A job that has an id may only have the same name as one that was there."""
    was_named = any((job.team, job.name) == (run.team, run.name) for job in outage.work)
    return was_named and (not run.has_own_id or _is_listed(outage.node, ending.nodes) is None)


def _ended_by_a_gpu(outage: Outage, run: JobRun, ending: Ending, at: float) -> Ending | None:
    if ending.cause not in _MAY_BE_A_GPU or outage.began < (run.started or run.submitted):
        return None
    is_timed = outage.has_a_known_start and not outage.was_there_at_start
    if not at - _HANGS_FOR <= outage.began <= at + (_SHOWS_WITHIN if is_timed else 2 * _GIVEN_UP_WITHIN):
        return None
    troubles = [trouble for trouble in outage.condition.troubles if trouble.code in _FATAL]
    if len({trouble.detail for trouble in troubles if trouble.code in GPU_FAULTS}) > 1:
        return None  # nothing says which GPU it began with
    seats = [seat for seat in run.seats if seat.node == outage.node]
    for trouble in troubles if seats else ():
        is_its_own = _is_its_own(trouble, outage.condition.cards, run, seats)
        if is_its_own or (is_its_own is None and is_timed):
            is_sure = is_its_own and is_timed and outage.began >= at - _DIES_WITHIN and ending.how != "GONE"
            return replace(ending, node=outage.node, trouble=replace(trouble, names=()), is_doubtful=not is_sure)
    return None


def _is_its_own(trouble: Trouble, cards: int, run: JobRun, seats: Sequence[Seat]) -> bool | None:
    """Whether the GPU with that trouble was the job's. None where nothing says whose it was."""
    if _has_every_card(run, seats, cards) or any(trouble.detail in seat.cards for seat in seats):
        return True
    if trouble.code not in GPU_FAULTS or all(seat.cards for seat in seats):
        return False
    if trouble.names:
        return run.id in trouble.names  # which is a pod's or its controller's name; Slurm's names are not unique
    indices = [device for seat in seats for device in seat.devices]
    return False if indices and trouble.detail not in indices else None  # Slurm may number them in another order


def _has_every_card(run: JobRun, seats: Iterable[Seat], cards: int) -> bool:
    are_whole = run.asked is None or run.asked.shape.kind == "whole"
    return are_whole and 0 < cards <= sum(seat.gpus for seat in seats)


def _is_listed(node: str, host_list: str) -> bool | None:
    """None where the list doesn't say."""
    try:
        return is_listed(node, host_list) if host_list else None
    except ValueError:  # a long list is cut short
        return None


def with_cards(run: JobRun, nodes: Mapping[str, Node], devices_on: Callable[[str], HeldDevices]) -> JobRun:
    """With the cards that telemetry ties to it while it runs. Afterwards, nothing says which they were."""
    seats = []
    for seat in run.seats:
        node = nodes.get(seat.node)
        if node and len(seat.cards) < seat.gpus and not _has_every_card(run, [seat], node.cards):
            own = [
                device.card_name
                for device, holders in devices_on(seat.node)
                if (run.team, seat.member) in device.workloads
                or run.id in device.job_ids
                or any(run_id(it) == run.id and seat.member in ("", it.name) for it in holders)
            ]
            seat = replace(seat, cards=tuple(dict.fromkeys([*seat.cards, *own])))
        seats.append(seat)
    return run if tuple(seats) == run.seats else replace(run, seats=tuple(seats))
