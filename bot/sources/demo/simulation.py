"""The simulated clusters as sources."""

from collections.abc import Callable, Iterator, Mapping

import msgspec

from bot.config import Cluster, Idle, Kubernetes, Slurm
from bot.model import Device, Scope, Snapshot
from bot.model.efficiency import Efficiency
from bot.model.job_runs import JobRun
from bot.sources.base import Source, Telemetry
from bot.sources.demo import accounting, history, kubernetes, last_day, slurm
from bot.sources.demo.story import (
    FAULTY_GPU,
    KUBERNETES_JOBS,
    NODE_WITH_AN_OLD_DRIVER,
    ON_KUBERNETES,
    ON_SLURM,
    SWING,
    Changes,
    DemoJob,
    Moment,
)
from bot.sources.kubernetes import saved
from bot.sources.slurm import normalise
from bot.sources.slurm.accounting import from_text, record_of
from bot.sources.slurm.records import Replies
from bot.sources.telemetry.exporters import read_exposition
from bot.sources.telemetry.own_gpus import GpuUse, gpu_efficiency
from bot.sources.telemetry.window import Window, stall_bucket_seconds

PROD, HPC = Kubernetes(name="prod"), Slurm(name="hpc")

Cards = Mapping[str, tuple[int, int]]  # by node: how many, and the MiB of each


def _prod(moment: Moment) -> Snapshot:
    items = ((item["kind"], msgspec.Raw(msgspec.json.encode(item))) for item in kubernetes.objects(moment))
    namespaces = frozenset({"default", *(job.team for job in KUBERNETES_JOBS)})
    return msgspec.structs.replace(saved.snapshot_of(items, PROD, moment.now), teams=namespaces)


def _hpc(moment: Moment) -> Snapshot:
    replies = Replies()
    replies.add_json(msgspec.json.encode(slurm.reply(moment)))
    replies.fair_shares = {("chemistry", "otter"): 0.21, ("climate", "tern"): 0.48}
    return normalise.snapshot_of(replies, HPC, moment.now, accounted=list(from_text(accounting.sacct(moment))))


def _mib_used(job: DemoJob, busy: int, mib: int) -> int:
    if job.gpu_mib:
        return job.gpu_mib if busy else 0
    return round(mib * (0.2 + 0.007 * busy))


def _exposition(cards: Cards, jobs: tuple[DemoJob, ...], moment: Moment) -> Iterator[str]:
    """What dcgm-exporter would serve."""
    users = {(job.node, card): (job, gpu) for job in moment.running(jobs) for gpu, card in enumerate(moment.cards(job))}
    for node, (number, mib) in cards.items():
        driver = "550.127.05" if node == NODE_WITH_AN_OLD_DRIVER else "570.86.15"
        for index in range(number):
            job, gpu = users.get((node, index), (None, 0))
            busy = moment.utilization(job, gpu) if job else 0
            used = _mib_used(job, busy, mib) if job else 0
            labels = f'gpu="{index}",UUID="GPU-{node}-{index}",Hostname="{node}"'
            labels += f',namespace="{job.team}",pod="{job.name}"' if job else ""
            labels += f',DCGM_FI_DRIVER_VERSION="{driver}"'
            values = {"GPU_UTIL": busy, "FB_USED": used, "FB_FREE": mib - used, "GPU_TEMP": 31 + busy * 2 // 5}
            watts = 74 if job and job.hangs else 60 + busy * min(mib, 81_920) // 20_000
            values |= {"POWER_USAGE": watts, "XID_ERRORS": 31 * ((node, index) == ("wrk-3", 2))}
            values["ECC_DBE_VOL_TOTAL"] = 2 * ((node, index) == FAULTY_GPU)
            yield from (f"DCGM_FI_DEV_{name}{{{labels}}} {value}" for name, value in values.items())


class Simulated(Source):
    def __init__(
        self,
        snapshot: Callable[[Moment], Snapshot],
        history: Callable[[float], list[JobRun]],
        moment: Callable[[], Moment],
    ) -> None:
        self._snapshot, self._history, self._moment = snapshot, history, moment

    async def past_jobs(self, wanted: int) -> list[JobRun]:
        return self._history(self._moment().began)

    async def fetch(self, scope: Scope) -> Snapshot:
        return self._snapshot(self._moment())


class SimulatedSlurm(Simulated):
    async def efficiency_of(self, run: JobRun) -> Efficiency:
        moment = self._moment()
        record = record_of(run, from_text(accounting.sacct(moment)))
        return record.efficiency(moment.now) if record else Efficiency()


class SimulatedTelemetry(Telemetry):
    def __init__(self, cards: Cards, jobs: tuple[DemoJob, ...], idle: Idle, moment: Callable[[], Moment]) -> None:
        self._cards, self._jobs, self._idle, self._moment = cards, jobs, idle, moment
        self._window: Window | None = None
        self._changes = Changes()

    async def fetch(self) -> list[Device]:
        moment = self._moment()
        devices = read_exposition("\n".join(_exposition(self._cards, self._jobs, moment)))
        # It has been like this for a while: nobody would wait out the minutes that it takes to tell a stall.
        if self._window is None or self._changes != moment.changes:
            self._changes = moment.changes
            self._window, step = Window(self._idle), stall_bucket_seconds(self._idle.stall_window)
            ages = [hours * self._idle.window for hours in (3, 2.5, 2, 1.5)]
            ages += [steps * step for steps in range(round(self._idle.window / step) + 1, 0, -1)]
            for age in ages:
                self._window.record(devices, moment.now - age)
        return self._window.record(devices, moment.now)

    async def efficiency_of(self, run: JobRun) -> Efficiency:
        """As a Prometheus would tell that had kept all of the job's readings."""
        moment = self._moment()
        ended = moment.ended(self._jobs) + last_day.ended(last_day.PODS + last_day.SLURM_JOBS, moment)
        activity, memory = [], []
        for job in moment.running(self._jobs) + [job for job, end in ended if end.how != "REFUSED"]:
            if (job.part_of or job.name) != run.name or job.node not in self._cards:
                continue
            _, mib = self._cards[job.node]
            for level in map(job.level, range(job.gpus)):
                peak = level and min(100, level + SWING)
                activity.append(GpuUse(1, level, peak))
                memory.append(GpuUse(1, _mib_used(job, level, mib), _mib_used(job, peak, mib)))
        return gpu_efficiency(run.gpus, activity, memory, self._idle.utilization)


def clusters(
    idle: Idle, clock: Callable[[], float], changes: Callable[[], Changes] = Changes
) -> list[tuple[Cluster, Source, Telemetry]]:
    began = clock()

    def moment() -> Moment:
        return Moment(began, clock(), changes())

    # The MIG and time-sliced nodes have no exporter, as often happens.
    prod = {name: (m.cards, m.gpu_mib) for name, m in kubernetes.MACHINES.items() if name not in ("wrk-21", "wrk-22")}
    hpc = {name: (cards, gib * 1024) for name, (_, gib, cards) in slurm.MACHINES.items()}
    return [
        (PROD, Simulated(_prod, history.prod, moment), SimulatedTelemetry(prod, ON_KUBERNETES, idle, moment)),
        (HPC, SimulatedSlurm(_hpc, history.hpc, moment), SimulatedTelemetry(hpc, ON_SLURM, idle, moment)),
    ]
