"""The jobs that the simulated clusters ran in the last week."""

import heapq
import random
from collections.abc import Sequence
from typing import NamedTuple

from bot.model.endings import Ending
from bot.model.job_runs import JobRun
from bot.model.units import DAY, HOUR, WEEK
from bot.sources.demo.story import KUBERNETES_JOBS, SLURM_JOBS, VISITOR, DemoJob

_LOAD = 0.85  # of each line's GPUs, on average
_MEAN_GPUS = 4
_TEAM_MATES = {"vision": "tern", "chemistry": "marten"}  # the visitor's


class _Line(NamedTuple):
    partition: str
    model: str
    gpus: int
    jobs: int
    limit: float | None


def prod(now: float) -> list[JobRun]:
    lines = [_Line("", "H100 80GB", 48, 90, None), _Line("", "L40S 48GB", 12, 50, None)]
    return _history(lines, [job for job in KUBERNETES_JOBS if job.user and not job.resource], now)


def hpc(now: float) -> list[JobRun]:
    lines = [_Line("a100", "A100 80GB", 20, 70, 36 * HOUR), _Line("h200", "H200 141GB", 16, 60, 36 * HOUR)]
    return _history(lines, SLURM_JOBS, now)


def _history(lines: Sequence[_Line], examples: Sequence[DemoJob], now: float) -> list[JobRun]:
    dice = random.Random(len(examples))
    runs = [run for line in lines for run in _first_come_first_served(line, examples, dice, now)]
    return sorted((run for run in runs if (run.ended or now) < now), key=lambda run: run.submitted)


def _first_come_first_served(line: _Line, examples: Sequence[DemoJob], dice: random.Random, now: float) -> list[JobRun]:
    usual_length = _LOAD * line.gpus * WEEK / (line.jobs * _MEAN_GPUS)
    ends: list[tuple[float, int]] = []
    free, started, runs = line.gpus, 0.0, []
    for submitted in sorted(round(now - dice.uniform(0, WEEK)) for _ in range(line.jobs)):
        example, gpus = dice.choice(examples), dice.choice([1, 2, 4, 4, 8])
        started = max(started, submitted)
        while free < gpus or (ends and ends[0][0] <= started):
            end, released = heapq.heappop(ends)
            started, free = max(started, end), free + released
        ended = started + round(min(line.limit or WEEK, usual_length * dice.lognormvariate(-0.2, 0.6)))
        heapq.heappush(ends, (ended, gpus))
        free -= gpus
        number = dice.randrange(1000, 4000)
        name = f"{example.name}-run{number}"
        runs.append(
            JobRun(
                id=str(number) if line.partition else f"{example.team}/{name}",
                submitted=submitted,
                gpus=gpus,
                started=started,
                ended=ended,
                limit=line.limit,
                line=line.partition,
                team=example.team,
                user=_user_of(example, now - ended),
                name=name,
                model=line.model,
                cause=dice.choice(["resources", "resources", "resources", "quota"]) if started > submitted else None,
                is_fragmented=started > submitted and gpus == 8,
                ending=Ending("COMPLETED", ended),
            )
        )
    return list({run.id: run for run in runs}.values())


def _user_of(example: DemoJob, ended_ago: float) -> str:
    """The visitor's last day is the one in `last_day.py`, which these would drown."""
    return _TEAM_MATES[example.team] if example.user == VISITOR and ended_ago <= DAY else example.user
