"""What nodes that are out cost: their GPUs, and the jobs that were on them."""

from collections import Counter
from collections.abc import Sequence

from bot.languages import tr_n
from bot.model import GpuCount
from bot.model.incidents import Condition, Workload
from bot.wording.amounts import gpus, listing
from bot.wording.incidents import workload_name
from bot.wording.jobs import hardware_text


def gpus_of(conditions: Sequence[Condition]) -> str:
    """With their model, if they have but one."""
    by_model: Counter[str] = Counter()
    for condition in conditions:
        for count in condition.gpus:
            by_model[count.model] += count.number
    if len(by_model) > 1:
        return gpus(sum(condition.cards for condition in conditions))
    return hardware_text([GpuCount(number, model) for model, number in by_model.items()])


def jobs_of(conditions: Sequence[Condition]) -> list[Workload]:
    """Each once, however many of the nodes it is on."""
    return list(dict.fromkeys(workload for condition in conditions for workload in condition.work))


def work_text(jobs: Sequence[Workload]) -> str:
    return listing([workload_name(job) for job in jobs], 2)


def stranded_text(conditions: Sequence[Condition]) -> str:
    by_job: dict[str, int] = {}  # several nodes may share one
    for condition in conditions:
        by_job |= condition.stranded_by_job
    stranded = sum(by_job.values())
    if not stranded:
        return ""
    return tr_n(
        "That leaves {n} more GPU waiting on other nodes.",
        "That leaves {n} more GPUs waiting on other nodes.",
        stranded,
    )
