"""Changes to a job that would start it sooner, each with its own forecast."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from bot.engine.verdicts import find_placement
from bot.forecast.outlook import Forecast, Outlook
from bot.model import Job, Snapshot
from bot.model.units import HOUR, MINUTE
from bot.what_if.remedies import Change, Remedy, longest_time_now, on_any_model, scaled, with_vacancies

_MOST_SHOWN = 3
_MOST_PARTITIONS = 3
_LONG_QUEUE = 1000  # in which a job's own claim on the nodes makes no difference
_LEAST_GAIN = 15 * MINUTE
_MOST_OF_THE_WAIT = 0.7  # a change that leaves more than this is not worth making


class Sooner(NamedTuple):
    remedy: Remedy
    forecast: Forecast


def sooner(snapshot: Snapshot, outlook: Outlook, job: Job, as_it_is: Forecast) -> list[Sooner]:
    """The greatest gains first. A changed job counts as last in line, which is the worst that could happen to it."""
    today = with_vacancies(snapshot)
    if job.wait and len(snapshot.waiting) < _LONG_QUEUE:
        today = replace(today, waiting=tuple(other for other in snapshot.waiting if other is not job))
    job = replace(job, wait=None, placed=(), waiting=())
    now = snapshot.observed_at
    wait = math.inf if as_it_is.likely is None else as_it_is.likely - now
    worthwhile = now + min(wait - _LEAST_GAIN, wait * _MOST_OF_THE_WAIT)

    best: dict[Change, Sooner] = {}
    for change, changed in _changes(today, job):
        if change in best and best[change].forecast.basis == "now":
            continue
        placement = find_placement(today, changed)
        if placement and placement.is_sure:
            forecast = Forecast("now", now, now, placement=placement)
        else:
            forecast = outlook.of_new(snapshot, changed, only_placed=True)
        to_beat = (best[change].forecast.likely or now) if change in best else worthwhile
        if (
            forecast.placement
            and forecast.likely is not None
            and (forecast.basis == "now" or forecast.likely < to_beat)
        ):
            best[change] = Sooner(Remedy(change, changed, forecast.placement), forecast)
    return sorted(best.values(), key=lambda option: option.forecast.likely or now)[:_MOST_SHOWN]


def _changes(today: Snapshot, job: Job) -> Iterator[tuple[Change, Job]]:
    """The least painful first."""
    if len(job.roles) > 1:
        return
    if today.partitions and (seconds := longest_time_now(today, job)):
        yield "shorter_time", replace(job, seconds=seconds)
    if job.partitions and job.seconds and job.seconds >= 2 * HOUR:
        yield "shorter_time", replace(job, seconds=job.seconds // 2 // MINUTE * MINUTE)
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
