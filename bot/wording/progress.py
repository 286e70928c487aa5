"""How far a sweep has come, in words."""

from bot.languages import tr, tr_n
from bot.model.progress import Progress
from bot.wording.amounts import listing


def counts_text(progress: Progress) -> str:
    """As in "12 done, 2 failed, 4 running and 32 waiting"."""
    # Translators: this and the next five count the tasks of a sweep.
    counts = [tr_n("{n} done", "{n} done", progress.done)]
    if progress.failed:
        counts.append(tr_n("{n} failed", "{n} failed", progress.failed))
    if progress.cancelled:
        counts.append(tr_n("{n} cancelled", "{n} cancelled", progress.cancelled))
    if progress.unknown:
        counts.append(tr_n("{n} ended unseen", "{n} ended unseen", progress.unknown))
    if progress.running:
        counts.append(tr_n("{n} running", "{n} running", progress.running))
    if progress.waiting:
        counts.append(tr_n("{n} waiting", "{n} waiting", progress.waiting))
    return listing(counts, len(counts))


def sweep_text(name: str, progress: Progress, is_of_jobs: bool) -> str:
    total = progress.total
    size = tr_n("{n} job", "{n} jobs", total) if is_of_jobs else tr_n("{n} task", "{n} tasks", total)
    values = {"job": name, "size": size, "counts": counts_text(progress)}
    if progress.is_over:
        # Translators: {size} is as in "50 tasks", and {counts} as in "48 done and 2 failed".
        return tr("{job} has ended. Of its {size}: {counts}.", **values)
    return tr("{job} has {size}: {counts}.", **values)


def state_text(one: Progress) -> str:
    """Of one job."""
    if one.waiting:
        return tr("waits")
    if one.running:
        return tr("runs")
    if one.done:
        return tr("finished")
    if one.unknown:
        return tr("ended")
    return tr("failed") if one.failed else tr("was cancelled")
