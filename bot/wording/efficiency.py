"""What a job used of what it held. What wasn't measured is said to be so."""

import math

from bot.languages import figure, tr, tr_n
from bot.model.efficiency import Efficiency
from bot.model.job_runs import JobRun
from bot.model.units import GIB, MIB
from bot.wording.amounts import part_of, percent, size
from bot.wording.document import Facts, Line


def efficiency_lines(run: JobRun, efficiency: Efficiency) -> list[Line]:
    """One, about its GPUs, if they were measured. The rest is left to `efficiency_facts`."""
    if run.started is None or efficiency.gpu_busy is None:
        return []
    return [Line(_gpu_text(run, efficiency, percent(100 * efficiency.gpu_busy)))]


def efficiency_facts(run: JobRun, efficiency: Efficiency) -> Facts:
    hours, unused = efficiency.gpu_hours, efficiency.gpus_unused
    gpu_memory, memory = efficiency.gpu_memory_peak_mib, efficiency.memory_peak_mib
    figures = {
        tr("GPU-hours"): None if hours is None else _hours(hours),
        tr("GPUs busy"): _share(efficiency.gpu_busy),
        tr("GPUs never used"): None if unused is None else part_of(unused, run.gpus),
        tr("Peak GPU memory"): None if gpu_memory is None else _gb(gpu_memory),
        tr("CPUs busy"): _share(efficiency.cpu_busy),
        tr("Peak memory"): None if memory is None else _memory_text(run, memory),
    }
    return Facts([(name, value or tr("not measured")) for name, value in figures.items()])


def _gpu_text(run: JobRun, efficiency: Efficiency, busy: str) -> str:
    unused, peak = efficiency.gpus_unused or 0, efficiency.gpu_memory_peak_mib
    is_running = run.ended is None
    if unused >= run.gpus and is_running:
        return tr_n("It hasn't used its GPU yet.", "It hasn't used any of its {n} GPUs yet.", run.gpus)
    if unused >= run.gpus:
        return tr_n("It never used its GPU.", "It never used any of its {n} GPUs.", run.gpus)
    used = {"number": figure(run.gpus - unused), "total": figure(run.gpus)}
    if unused and is_running:
        said = tr("So far it has used {number} of its {total} GPUs.", **used)
    elif unused:
        said = tr("It used {number} of its {total} GPUs.", **used)
    elif is_running:
        said = tr_n(
            "So far its GPU has been {percent} busy.",
            "So far its GPUs have been {percent} busy.",
            run.gpus,
            percent=busy,
        )
    else:
        said = tr_n("Its GPU was {percent} busy.", "Its {n} GPUs were {percent} busy.", run.gpus, percent=busy)
    return said if peak is None else said + " " + tr("GPU memory peaked at {size}.", size=_gb(peak))


def _memory_text(run: JobRun, peak_mib: float) -> str:
    nbytes = peak_mib * MIB
    peak = size(round(nbytes / GIB) * GIB if nbytes >= GIB else math.ceil(peak_mib) * MIB)
    asked = run.asked.shape.amounts["memory"] if run.asked else 0
    return tr("{part} of {whole}", part=peak, whole=size(asked)) if asked else peak


def _gb(mib: float) -> str:
    """As cards are sold."""
    return f"{figure(round(mib / 1024))} GB" if mib >= 1024 else f"{math.ceil(mib)} MB"


def _hours(hours: float) -> str:
    return figure(hours, 2 if hours < 1 else 1 if hours < 10 else 0)


def _share(share: float | None) -> str | None:
    return None if share is None else percent(100 * share)
