"""What a job's steps used, from sacct, sstat or slurmrestd."""

import math
import signal
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from bot.model.efficiency import Efficiency
from bot.model.job_runs import JobRun
from bot.model.units import HOUR, MIB, MINUTE, slurm_seconds
from bot.sources.slurm.endings import exit_in_json, exit_in_text, state_in_text
from bot.sources.slurm.gres import amount_in, gpus_in, hosts_in, tres_string
from bot.sources.slurm.records import Tree, dig, dig_number, words

FIELDS = "NTasks,TotalCPU,TRESUsageInTot,TRESUsageInMax"
LIVE_FIELDS = "JobID,NodeList,NTasks,TRESUsageInTot,TRESUsageInMax"
_GPU_MEMORY = "gres/gpumem"
_AROUND_THE_WORK = ("batch", "extern", "interactive")
_TOO_SHORT_TO_SAMPLE = MINUTE  # Slurm looks every 30 s by default

Usage = Mapping[str, int]  # bytes of memory, by TRES


class Step(NamedTuple):
    name: str  # its number, or as in "batch"
    state: str
    signal: int
    started: float
    ended: float  # infinite while it runs
    nodes: tuple[str, ...]
    tasks: int
    gpus: int
    cpu_seconds: float | None  # saved text may have no column for it
    in_all: Usage  # the sum of its tasks' peaks
    largest: Usage  # the highest of them

    @property
    def memory(self) -> int:
        """The peak on its fullest node, or a little more where several nodes have several tasks each."""
        at_most = self.largest.get("mem", 0) * math.ceil(self.tasks / max(1, len(self.nodes)))
        return min(at_most, self.in_all.get("mem") or at_most)

    @property
    def gpu_memory(self) -> int | None:
        """The peak on any one GPU. Slurm counts by the task, which doesn't always tell."""
        if not self.largest.get(_GPU_MEMORY):
            return 0
        if self.tasks == self.gpus:
            return self.largest[_GPU_MEMORY]
        return self.in_all.get(_GPU_MEMORY) if self.gpus == 1 else None


def step_in_row(row: Mapping[str, str], name: str, started: float | None, ended: float | None) -> Step:
    in_all, largest = _pairs(row.get("tresusageintot", "")), _pairs(row.get("tresusageinmax", ""))
    largest.setdefault("mem", row.get("maxrss", ""))
    # The total misses the children of a task that was killed, and the samples miss the last seconds.
    cpu_times = filter(None, (row.get("totalcpu"), in_all.get("cpu")))
    return Step(
        name=name,
        state=state_in_text(row.get("state", "")),
        signal=exit_in_text(row.get("exitcode", "")).signal,
        started=started or 0,
        ended=ended or math.inf,
        nodes=hosts_in(row.get("nodelist", "")),
        tasks=amount_in(row.get("ntasks", "")) or 1,
        gpus=gpus_in(row.get("alloctres", "")),
        cpu_seconds=max(map(_seconds, cpu_times), default=None),
        in_all=_bytes(in_all),
        largest=_bytes(largest),
    )


def step_in_json(tree: Tree) -> Step:
    in_all, largest = (_pairs(tres_string(dig(tree, f"tres.requested.{it}"))) for it in ("total", "max"))  # it is use
    seconds, microseconds = (dig_number(tree, f"time.total.{unit}") or 0 for unit in ("seconds", "microseconds"))
    step_id = dig(tree, "step.id.step_id", "step.id")
    return Step(
        name=str(step_id).rpartition(".")[2],
        state=next(iter(words(tree.get("state"))), ""),
        signal=exit_in_json(tree.get("exit_code")).signal,
        started=dig_number(tree, "time.start") or 0,
        ended=dig_number(tree, "time.end") or math.inf,
        nodes=hosts_in(dig(tree, "nodes.range") or ""),
        tasks=dig_number(tree, "tasks.count") or 1,
        gpus=gpus_in(tres_string(dig(tree, "tres.allocated"))),
        cpu_seconds=max(seconds + microseconds / 1e6, amount_in(in_all.get("cpu", "")) / 1000),
        in_all=_bytes(in_all),
        largest=_bytes(largest),
    )


def with_live_figures(steps: Sequence[Step], sstat: str) -> list[Step]:
    """Accounting gets a step's figures only when it ends."""
    live = {}
    for line in sstat.splitlines():
        row = dict(zip(LIVE_FIELDS.lower().split(","), line.split("|"), strict=False))
        name = row["jobid"].partition(".")[2]
        live[name] = step_in_row(row, name, None, None)

    def as_of_now(step: Step) -> Step:
        now = live.get(step.name, step)
        # While it runs, its totals of memory are the present ones, and no peaks.
        return step._replace(cpu_seconds=now.cpu_seconds, largest=now.largest)

    return [as_of_now(step) if step.ended == math.inf else step for step in steps]


def ran_out_of_memory(steps: Sequence[Step], memory_per_node: int) -> bool:
    """Where no cgroup holds a step to its memory, Slurm kills it when it finds it above, and calls that cancelled."""
    killed = [step for step in steps if step.signal == signal.SIGKILL]
    is_above = any(0 < memory_per_node < step.in_all.get("mem", 0) / max(1, len(step.nodes)) for step in killed)
    return is_above or any(step.state == "OUT_OF_MEMORY" for step in steps)


def efficiency_from(steps: Sequence[Step], run: JobRun, cpus: int, now: float) -> Efficiency:
    """A site that gathers nothing reports zeros. How busy the GPUs were isn't here: Slurm keeps only the peak."""
    if run.started is None:
        return Efficiency()
    end = run.ended or now
    gpu_hours = run.gpus * (end - run.started) / HOUR if run.gpus else None
    if not any(step.memory for step in steps) or any(_went_unmeasured(step, end) for step in steps):
        return Efficiency(gpu_hours)
    held = cpus * (end - run.started)
    cpu_times = [step.cpu_seconds for step in steps if step.cpu_seconds is not None]
    return Efficiency(
        gpu_hours,
        gpu_memory_peak_mib=_gpu_memory_peak_mib(steps),
        cpu_busy=min(1, sum(cpu_times) / held) if cpu_times and held > 0 else None,
        memory_peak_mib=_memory_peak(steps) / MIB,
    )


def _went_unmeasured(step: Step, end: float) -> bool:
    """As when its node was lost. The other steps alone would make the job look idle."""
    return step.name != "extern" and not step.memory and min(step.ended, end) - step.started > _TOO_SHORT_TO_SAMPLE


def _gpu_memory_peak_mib(steps: Sequence[Step]) -> float | None:
    peaks = [step.gpu_memory for step in steps]
    if None in peaks or not any(peaks):
        return None
    return max(filter(None, peaks)) / MIB


def _memory_peak(steps: Sequence[Step]) -> int:
    """Steps that run side by side on a node add up."""
    peak = max(step.memory for step in steps)
    work = [step for step in steps if step.name not in _AROUND_THE_WORK and step.ended > step.started]
    starts = [(step.started, step.memory, step.nodes) for step in work]
    ends = [(step.ended, -step.memory, step.nodes) for step in work]
    in_use: Counter[str] = Counter()
    for _, change, nodes in sorted(starts + ends):
        for node in nodes:
            in_use[node] += change
            peak = max(peak, in_use[node])
    return peak


def _pairs(tres: str) -> dict[str, str]:
    return dict(item.partition("=")[::2] for item in tres.split(","))


def _bytes(usage: Mapping[str, str]) -> Usage:
    return {name: amount_in(usage.get(name, "")) for name in ("mem", _GPU_MEMORY)}


def _seconds(text: str) -> float:
    """From [days-][hours:]minutes:seconds[.fraction]."""
    whole, _, fraction = text.partition(".")
    return (slurm_seconds(whole) or 0) + (float(f"0.{fraction}") if fraction.isdecimal() else 0)
