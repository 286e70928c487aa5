"""Changes to a job that would start it now, and those that would start it sooner. Every answer offers the same."""

import math
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from bot.engine import Judgement, find_placement
from bot.forecast.line import WAITS_FOR_ROOM, afresh
from bot.forecast.outlook import Forecast, Outlook
from bot.model import Job, Snapshot
from bot.model.units import HOUR, MINUTE
from bot.what_if import (
    Change,
    Remedy,
    lasting,
    longest_time_now,
    on_any_model,
    plain_limit,
    remedies_for,
    scaled,
    with_vacancies,
)

_MOST_SHOWN = 3  # with those that start it now
_MOST_PARTITIONS = 3
_LEAST_GAIN = 15 * MINUTE
_MOST_OF_THE_WAIT = 0.7  # a change that leaves more than this is not worth making
_ALIKE: dict[Change, Change] = {"any_node": "another_model", "scaled_down": "fewer_gpus"}


def starting_now(snapshot: Snapshot, job: Job, judgement: Judgement) -> list[Remedy]:
    """Each still works by the time that they have read it and typed it."""
    remedies = (lasting(snapshot, remedy) for remedy in _fitting_now(snapshot, job, judgement))
    return [remedy for remedy in remedies if remedy]


def _fitting_now(snapshot: Snapshot, job: Job, judgement: Judgement) -> list[Remedy]:
    """The changes that make room for it. In a partition, also those that take it past the jobs that are ahead."""
    remedies = remedies_for(snapshot, job, judgement)
    if not job.partitions or judgement.verdict == "fits" or not _waits_for_room(job):
        return remedies
    today = with_vacancies(snapshot)
    as_it_is = find_placement(today, afresh(job))
    if as_it_is and as_it_is.is_sure:
        return remedies  # so no change would deserve the credit
    for change, changed in _changes(today, afresh(job)):
        placement = None if _is_among(change, remedies) else find_placement(today, changed)
        if placement and placement.is_sure:
            remedies.append(Remedy(change, changed, placement))
    return remedies


def starting_sooner(
    snapshot: Snapshot, outlook: Outlook, job: Job, as_it_is: Forecast, at_once: Sequence[Remedy]
) -> list[tuple[Remedy, Forecast]]:
    """The greatest gains first. A changed job counts as last in line, which is the worst that could happen to it."""
    if len(at_once) >= _MOST_SHOWN or not _waits_for_room(job):
        return []
    now = snapshot.observed_at
    wait = math.inf if as_it_is.likely is None else as_it_is.likely - now
    worthwhile = now + min(wait - _LEAST_GAIN, wait * _MOST_OF_THE_WAIT)
    options = []
    for change, changed in _changes(with_vacancies(snapshot), afresh(job)):
        if _is_among(change, at_once):
            continue
        forecast = outlook.of_new(snapshot, changed, only_placed=True)
        if forecast.placement and forecast.likely is not None and forecast.likely < worthwhile:
            options.append((Remedy(change, changed, forecast.placement), forecast))
    best: dict[Change, tuple[Remedy, Forecast]] = {}
    for remedy, forecast in sorted(options, key=lambda option: option[1].likely or now):
        best.setdefault(remedy.change, (remedy, forecast))
    return list(best.values())[: _MOST_SHOWN - len(at_once)]


def _waits_for_room(job: Job) -> bool:
    return job.wait is None or job.wait.cause in WAITS_FOR_ROOM


def _is_among(change: Change, remedies: Sequence[Remedy]) -> bool:
    return any(_ALIKE.get(remedy.change, remedy.change) == change for remedy in remedies)


def _changes(today: Snapshot, job: Job) -> Iterator[tuple[Change, Job]]:
    """The least painful first."""
    if len(job.roles) > 1:
        return
    if today.profile.backfills and (seconds := longest_time_now(today, job)):
        yield "shorter_time", replace(job, seconds=seconds)
    if job.partitions and job.seconds and job.seconds >= 2 * HOUR:
        yield "shorter_time", replace(job, seconds=plain_limit(job.seconds / 2))
    if job.partitions:
        for name in _roomiest_partitions(today, job):
            yield "another_partition", replace(job, partitions=(name,))
    if shape := on_any_model(job.shape):
        yield "another_model", replace(job.with_shape(shape), partitions=())
    if job.members > 1:
        yield "fewer_members", job.with_members(job.members // 2)
    elif job.shape.gpus > 1:
        yield "fewer_gpus", job.with_shape(scaled(job.shape, job.shape.gpus // 2))


def _roomiest_partitions(today: Snapshot, job: Job) -> list[str]:
    free = dict.fromkeys(today.partitions, 0)
    for node in today.nodes:
        for name in node.partitions:
            free[name] = free.get(name, 0) + node.pools[0].free
    others = [name for name in free if name not in job.partitions]
    return sorted(others, key=lambda name: -free[name])[:_MOST_PARTITIONS]
