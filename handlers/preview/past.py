"""The two weeks before the demo starts, so that reports and a node's history have something to show."""

import math
from collections import Counter
from datetime import datetime

from msgspec.structs import replace

from bot.config import Config
from bot.forecast import Replay
from bot.model import GpuCount, Scope, Trouble
from bot.model.incidents import Condition, Incident, Workload
from bot.model.job_runs import JobRun, by_run
from bot.model.records import Sample
from bot.model.units import DAY, HOUR, MINUTE, WEEK
from bot.questions.cluster import ClusterView
from bot.sources.collector import Reading
from bot.sources.demo import last_day, simulation, story
from bot.status import blame, ended_run
from bot.status.outages import brought_up_to_date
from bot.store import Store, history, job_runs

_UNWATCHED = range(100, 106)  # hours ago
_REPAIR_HOURS = (0.6, 1, 1.5, 2, 3, 5, 8, 20)


async def with_a_past(store: Store, config: Config, now: float) -> Store:
    for cluster, source, telemetry in simulation.clusters(config.idle, lambda: now):
        snapshot = await source.fetch(Scope())
        reading = Reading(cluster, snapshot, devices=await telemetry.fetch())
        view = ClusterView(reading, snapshot, config.idle)
        today = view.fleet.sample()
        starts = [(now // HOUR - ago) * HOUR for ago in range(2 * WEEK // HOUR + 1) if ago not in _UNWATCHED]
        await store.save(*(history.add(cluster.name, at, min(now, at + HOUR), _at(at, today, now)) for at in starts))
        await store.save(job_runs.put(cluster.name, _with_forecasts(await source.past_jobs(0))))
        await store.save(job_runs.put(cluster.name, _ended_by_the_faulty_gpu(view, now)))
    incidents = [_past_outage(days_ago, now) for days_ago in (1.5, 3.2, 5.8)]
    for number, hours in enumerate(_REPAIR_HOURS):
        incidents += _past_repairs(number, hours, now)
    await store.save(*(store.incidents.put(incident.id, incident) for incident in incidents))
    return store


def _past_outage(days_ago: float, now: float) -> Incident:
    began = now - days_ago * DAY
    troubles = (Trouble("not_responding", about="kubelet"),)
    gpus, work = (GpuCount(8, "H100 80GB"),), (Workload("vision", "diffusion-xl", story.VISITOR),)
    down = Condition("down", story.FAILING_NODE, "down", troubles, gpus=gpus, work=work, cards=8)
    ended = began + 23 * MINUTE
    return Incident(f"past-{days_ago}", simulation.PROD.name, down, began, confirmed=began, resolved=ended)


def _past_repairs(number: int, hours: float, now: float) -> list[Incident]:
    """A failure and a drain, too long ago to make their node shaky, so that there are repairs to go by."""
    node, began = f"wrk-{16 + number}", now - (16 + 4 * number) * DAY
    down = Condition("down", node, "down", (Trouble("not_responding", about="kubelet"),), cards=4)
    drain = Condition("drain", node, "drained", (Trouble("cordoned"),), cards=4)
    return [
        Incident(f"{it.kind}-{node}", simulation.PROD.name, it, at, confirmed=at, resolved=at + hours * HOUR)
        for it, at in ((down, began), (drain, began - 2 * DAY))
    ]


def _ended_by_the_faulty_gpu(cluster: ClusterView, now: float) -> list[JobRun]:
    """As the bot would have recorded it, having seen the fault begin. No cluster remembers when that was."""
    run = ended_run(by_run(cluster.snapshot.ended).get(last_day.ENDED_BY_THE_FAULT, ()))
    if not (run and run.ending and run.ending.at):
        return []
    present = brought_up_to_date(cluster.name, [], cluster.fleet.out_or_faulty, now)
    seen = [it._replace(began=run.ending.at, source="bot") for it in present if it.node == story.FAULTY_GPU[0]]
    return [blame.blamed(run, blame.by_node(seen))]


def _with_forecasts(runs: list[JobRun]) -> list[JobRun]:
    asked = {it.job.id: it for it in Replay(runs).forecasts() if it.basis == "history"}
    return [replace(run, likely=asked[run.id].likely, by=asked[run.id].by) if run.id in asked else run for run in runs]


def _at(moment: float, today: Sample, now: float) -> Sample:
    """Today's sample, with less in use at night, at the weekend, and the week before."""
    local = datetime.fromtimestamp(moment)
    load = (0.85 + 0.15 * math.cos((local.hour - 15) * math.pi / 12)) * (0.7 if local.weekday() >= 5 else 1)
    load *= 0.85 if now - moment > WEEK else 1
    sample = Counter(today)
    for key, gpus in today.items():
        category, model, *_ = key
        if category == "used":
            sample[key] = round(gpus * load)
            sample["free", model, ""] += gpus - round(gpus * load)
    return sample
