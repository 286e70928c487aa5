"""What a job that has run might ask for next time. Nothing here is confirmed: the engine has yet to judge each."""

import math
import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from msgspec.structs import replace

from bot.model import Job, Pool, Role, Shape, Snapshot, Toleration
from bot.model.amounts import Amounts
from bot.model.efficiency import Efficiency
from bot.model.hardware import MIG_PROFILE, is_model, short_name
from bot.model.job_runs import JobRun
from bot.model.per_snapshot import nodes_by_name, once_per_snapshot
from bot.model.units import GIB, HOUR, MIB, MINUTE

Resize = Literal[
    "more_memory",
    "larger_card",
    "longer_time",
    "other_nodes",
    "fewer_gpus",
    "smaller_card",
    "less_memory",
    "shorter_time",
]

_STEPS_UP = (2, 1.5, 1.25, 1.1)  # nobody knows how much it lacked, so the most that is allowed comes first
_ROOM_TO_SPARE = 1.5  # times what it used
_ROOM_ON_A_CARD = 1.25  # likewise; cards come in few sizes
_LEAST_MEMORY_SAVED = 4 * GIB
_LEAST_TIME_SAVED = HOUR
_SHORTEST_WHOLE_RUN = 30 * MINUTE  # a shorter one may have been a trial
_SHORTEST_PART_OF_A_RUN = HOUR  # until then it may still be loading its data
_MOSTLY_IDLE = 0.3  # well-fed training often reads only half busy
_SEVERAL_GPU_HOURS = 3
_MOST_TRIED = 3  # cards, or partitions
_SLICES_IN_A_CARD = 7
_OTHER_MAKER = re.compile(r"amd|instinct|\bmi\d|intel|habana|gaudi|neuron|tpu|ascend")


class Resized(NamedTuple):
    change: Resize
    choices: list[Job]  # the best first


def is_wasteful(run: JobRun, efficiency: Efficiency) -> bool:
    """It wasted most of several GPU-hours."""
    if (efficiency.gpu_hours or 0) < _SEVERAL_GPU_HOURS:
        return False
    is_mostly_idle = efficiency.gpu_busy is not None and efficiency.gpu_busy < _MOSTLY_IDLE
    return is_mostly_idle or (efficiency.gpus_unused or 0) > run.gpus / 2


def as_it_ran(snapshot: Snapshot, run: JobRun) -> Job | None:
    """As typed words would ask for it again, on the model that it had. None where they would leave GPUs out."""
    role = run.asked or (Role(Shape(run.seats[0].gpus), len(run.seats)) if run.seats else None)
    if role is None or not run.gpus or role.members * role.shape.gpus != run.gpus:
        return None
    stated = Amounts({name: amount for name, amount in role.shape.amounts.items() if amount})
    shape = replace(role.shape, amounts=stated, tolerations=_tolerations_needed(snapshot, run))
    if pool := _pool_of(snapshot, run, shape):
        shape = _on(snapshot, pool, shape)
    cause, limit = run.ending.cause if run.ending else None, run.limit
    if cause == "out_of_memory" and (memory := dict(shape.limits).get("memory limit", 0)) > stated["memory"]:
        shape = shape.asking(memory=memory)  # a pod is killed at its limit, which may be far above its request
    if cause == "time_limit" and not limit and run.started and run.ended:
        limit = run.ended - run.started
    shares_nodes = len({seat.node for seat in run.seats}) < len(run.seats)
    return Job(
        roles=(replace(role, shape=shape),),
        team=run.team or None,
        user=run.user if run.user in snapshot.users else None,
        spread="anywhere" if shares_nodes else "own nodes of one model",
        partitions=tuple(filter(None, run.line.split(","))),
        seconds=_whole_minutes(limit) if limit else None,
    )


def larger(snapshot: Snapshot, run: JobRun, job: Job, change: Resize, efficiency: Efficiency) -> Resized:
    """With more of what it ran out of."""
    if change == "more_memory":
        return Resized(change, _with_more_memory(run, job, efficiency))
    if change == "larger_card":
        return Resized(change, _on_larger_cards(snapshot, run, job))
    return Resized(change, list(_with_more_time(snapshot, job)))


def smaller(snapshot: Snapshot, run: JobRun, job: Job, efficiency: Efficiency, now: float) -> Iterator[Resized]:
    """The greatest saving first."""
    if run.started is None:
        return
    seconds = (run.ended or now) - run.started
    cause = run.ending.cause if run.ending else None
    is_whole = cause == "completed" and seconds >= _SHORTEST_WHOLE_RUN
    is_sound_so_far = cause == "cancelled" or run.ended is None
    if not is_whole and not (is_sound_so_far and seconds >= _SHORTEST_PART_OF_A_RUN):
        return

    used = run.gpus - (efficiency.gpus_unused or 0)
    if used > 0:
        fewer = _with_gpus(job, used)
        if fewer.gpus < job.gpus:
            yield Resized("fewer_gpus", [fewer])
        yield Resized("smaller_card", _on_smaller_cards(snapshot, run, fewer, efficiency, used))
    if efficiency.memory_peak_mib:
        memory, asked = _whole_gib(efficiency.memory_peak_mib * MIB * _ROOM_TO_SPARE), job.shape.amounts["memory"]
        if memory <= min(asked / 2, asked - _LEAST_MEMORY_SAVED):
            yield Resized("less_memory", [job.with_shape(job.shape.asking(memory=memory))])
    if is_whole and job.seconds and snapshot.profile.backfills:  # elsewhere a limit costs nothing
        limit = _round_limit(seconds * _ROOM_TO_SPARE)
        if limit <= min(job.seconds / 2, job.seconds - _LEAST_TIME_SAVED):
            yield Resized("shorter_time", [replace(job, seconds=limit)])


def _tolerations_needed(snapshot: Snapshot, run: JobRun) -> tuple[Toleration, ...]:
    """For the taints of all its nodes. But one that was put on a node for its fault must keep the job away."""
    nodes = nodes_by_name(snapshot)
    theirs = [nodes[seat.node] for seat in run.seats if seat.node in nodes]
    if not theirs or (run.ending and run.ending.trouble) or any(node.faults for node in theirs):
        return ()
    common = [taint for taint in Shape().untolerated(theirs[0].taints) if all(taint in it.taints for it in theirs)]
    return tuple(dict.fromkeys(Toleration(taint.key, taint.value or None) for taint in common if not taint.temporary))


def _with_more_memory(run: JobRun, job: Job, efficiency: Efficiency) -> list[Job]:
    if run.asked is None:
        return []  # a peak alone may be far below the limit that it met between two readings
    had = max(job.shape.amounts["memory"], (efficiency.memory_peak_mib or 0) * MIB)
    sizes = dict.fromkeys(_whole_gib(had * step) for step in _STEPS_UP)
    return [job.with_shape(job.shape.asking(memory=size)) for size in sizes if size]


def _with_more_time(snapshot: Snapshot, job: Job) -> Iterator[Job]:
    """In its own partition if that allows more, and otherwise in those that do."""
    if not job.seconds:
        return
    wanted = _round_limit(job.seconds * _STEPS_UP[0])
    longest = {name: partition.max_seconds or math.inf for name, partition in snapshot.partitions.items()}
    allowed = max((longest.get(name, math.inf) for name in job.partitions), default=math.inf)
    for limit in dict.fromkeys(min(allowed, _round_limit(job.seconds * step)) for step in _STEPS_UP):
        if limit > job.seconds:
            yield replace(job, seconds=limit)
    with_its_model = {name for pool, names in _cards(snapshot) if _suits(pool, job.shape) for name in names}
    others = sorted(name for name in with_its_model - set(job.partitions) if longest.get(name, 0) > job.seconds)
    for name in others[:_MOST_TRIED]:
        yield replace(job, seconds=min(wanted, longest[name]), partitions=(name,))
    yield replace(job, seconds=wanted)  # so that the engine names the bound


def _with_gpus(job: Job, gpus: int) -> Job:
    """On as few members as hold them. Its CPUs and memory stay, since the work does."""
    members = math.ceil(gpus / job.shape.gpus)
    return job.with_shape(replace(job.shape, gpus=math.ceil(gpus / members))).with_members(members)


def _on_larger_cards(snapshot: Snapshot, run: JobRun, job: Job) -> list[Job]:
    own = _pool_of(snapshot, run, job.shape)
    if own is None or own.nominal_gb is None:
        return []
    pools = [pool for pool in _in_place_of(snapshot, own, job) if (pool.nominal_gb or 0) > own.nominal_gb]
    return [_moved_to(snapshot, pool, job) for pool in pools[:_MOST_TRIED]]


def _on_smaller_cards(snapshot: Snapshot, run: JobRun, job: Job, efficiency: Efficiency, used: int) -> list[Job]:
    """Only for work that leaves a card mostly idle: little memory alone would do for a job that needs the speed."""
    own = _pool_of(snapshot, run, job.shape)
    if own is None or own.kind != "whole" or not efficiency.gpu_memory_peak_mib or efficiency.gpu_busy is None:
        return []
    busy = efficiency.gpu_busy * run.gpus / used
    if busy >= _MOSTLY_IDLE:
        return []
    needed_mib = efficiency.gpu_memory_peak_mib * _ROOM_ON_A_CARD
    pools = [
        pool
        for pool in _in_place_of(snapshot, own, job)
        if needed_mib <= (pool.memory_mib or 0)
        and (pool.nominal_gb or math.inf) < (own.nominal_gb or 0)
        and _part_of_a_card(pool) >= busy * _ROOM_ON_A_CARD
    ]
    return [_moved_to(snapshot, pool, job) for pool in pools[:_MOST_TRIED]]


def _in_place_of(snapshot: Snapshot, own: Pool, job: Job) -> list[Pool]:
    """The pools that the same code could run on, the smallest first. Slices can't work together."""
    kinds = ("whole", "mig") if job.gpus == 1 else ("whole",)
    pools = [pool for pool, _ in _cards(snapshot) if pool.kind in kinds and _maker(pool) == _maker(own)]
    return sorted((pool for pool in pools if pool.nominal_gb), key=lambda pool: pool.nominal_gb or 0)


def _maker(pool: Pool) -> str:
    found = _OTHER_MAKER.search(f"{pool.resource} {pool.model}".lower())
    return found[0] if found else "nvidia"


def _part_of_a_card(pool: Pool) -> float:
    found = MIG_PROFILE.search(pool.profile or "")
    return int(found[1]) / _SLICES_IN_A_CARD if found else 1


def _moved_to(snapshot: Snapshot, pool: Pool, job: Job) -> Job:
    having_it = next(partitions for other, partitions in _cards(snapshot) if other is pool)
    partitions = tuple(name for name in job.partitions if name in having_it)
    return replace(job.with_shape(_on(snapshot, pool, job.shape)), partitions=partitions)


def _on(snapshot: Snapshot, pool: Pool, shape: Shape) -> Shape:
    """It names the card's memory only where that model also comes with less."""
    model = short_name(pool.model).lower() or None
    shape = replace(shape, kind=pool.kind, profile=pool.profile, model=model, gpu_memory_gb=None)
    sizes = [other.nominal_gb for other, _ in _cards(snapshot) if _suits(other, shape) and other.nominal_gb]
    comes_smaller = pool.kind == "whole" and min(sizes, default=math.inf) < (pool.nominal_gb or 0)
    return replace(shape, gpu_memory_gb=pool.nominal_gb) if comes_smaller else shape


def _pool_of(snapshot: Snapshot, run: JobRun, shape: Shape) -> Pool | None:
    """That of its GPUs, if its nodes are still there and leave no doubt."""
    nodes = nodes_by_name(snapshot)
    theirs = [pool for seat in run.seats if seat.node in nodes for pool in nodes[seat.node].pools if pool.total]
    suited = {pool.label: pool for pool in theirs if _suits(pool, shape)}
    pools = suited or {pool.label: pool for pool in theirs}  # a plain request may have been given a slice
    return next(iter(pools.values())) if len(pools) == 1 else None


def _suits(pool: Pool, shape: Shape) -> bool:
    is_its_model = not shape.model or is_model(pool.model, shape.model)
    return is_its_model and pool.kind == shape.kind and shape.profile in (None, pool.profile)


@once_per_snapshot
def _cards(snapshot: Snapshot) -> list[tuple[Pool, set[str]]]:
    """One pool of each label, with the partitions that have such."""
    cards: dict[str, tuple[Pool, set[str]]] = {}
    for node in snapshot.nodes:
        for pool in node.pools:
            if pool.total:
                cards.setdefault(pool.label, (pool, set()))[1].update(node.partitions)
    return list(cards.values())


def _whole_gib(nbytes: float) -> int:
    return math.ceil(nbytes / GIB) * GIB


def _whole_minutes(seconds: float) -> int:
    return max(1, round(seconds / MINUTE)) * MINUTE


def _round_limit(seconds: float) -> int:
    """Rounded up to a figure that someone would type."""
    step = HOUR if seconds > 2 * HOUR else 5 * MINUTE
    return math.ceil(seconds / step) * step
