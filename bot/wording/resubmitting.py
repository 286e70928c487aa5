"""What to ask for next time, and what that buys."""

from bot.forecast import Forecast
from bot.languages import tr
from bot.model import Job
from bot.model.reasons import Reason
from bot.model.units import MINUTE
from bot.what_if import Resize
from bot.wording.amounts import exact_duration, listing, size
from bot.wording.forecasts import roughly
from bot.wording.jobs import job_text
from bot.wording.reasons import in_full

_LEAST_WAIT = 5 * MINUTE  # that is worth a word


def resize_text(change: Resize, before: Job, after: Job, is_running: bool) -> str:
    memory = {"size": size(after.shape.amounts["memory"]), "before": size(before.shape.amounts["memory"])}
    limit = {"duration": exact_duration(after.seconds or 0), "before": exact_duration(before.seconds or 0)}
    match change:
        case "more_memory" if not before.shape.amounts["memory"]:
            return tr("Ask for {size} of memory.", size=memory["size"])
        case "more_memory":
            return tr("Ask for {size} of memory instead of {before}.", **memory)
        case "larger_card":
            return tr("For more GPU memory, ask for {gpus}.", gpus=job_text(after))
        case "longer_time" if after.partitions != before.partitions:
            return tr("Ask for {duration} in partition {name}.", duration=limit["duration"], name=after.partitions[0])
        case "longer_time":
            return tr("Ask for a time limit of {duration} instead of {before}.", **limit)
        case "other_nodes":
            node = listing(after.shape.left_out)
            return tr("{node} is still taking jobs. Leave it out when you resubmit.", node=node)
        case "fewer_gpus" if is_running:
            return tr("Next time, {gpus} may do.", gpus=job_text(after))
        case "fewer_gpus":
            return tr("{gpus} would do.", gpus=job_text(after))
        case "smaller_card":
            return tr("{gpus} may do, though it could run more slowly.", gpus=job_text(after))
        case "less_memory" if is_running:
            return tr("Next time, {size} of memory may do instead of {before}.", **memory)
        case "less_memory":
            return tr("{size} of memory would do instead of {before}.", **memory)
        case "shorter_time":
            return tr("A time limit of {duration} would do instead of {before}.", **limit)


def no_more_text(change: Resize, reason: Reason) -> str:
    if change == "longer_time":
        return tr("It can't have more time here: {reason}. Save checkpoints, and resume.", reason=in_full(reason))
    return tr("It can't have much more memory here: {reason}.", reason=in_full(reason))


def gain_text(after: Forecast, before: Forecast | None, would_wait: bool, now: float) -> str:
    """`before` is of the request as it was. With no time for it, `would_wait` says whether we know that it waits."""
    wait_before = before.likely - now if before and before.likely else 0
    if after.basis == "now":
        if wait_before >= _LEAST_WAIT:
            return tr("That would start now instead of in about {duration}.", duration=roughly(wait_before))
        return tr("That would start now instead of waiting.") if would_wait else tr("That would start now.")
    if after.likely is None or after.likely - now < _LEAST_WAIT:
        return ""
    wait = roughly(after.likely - now)
    if after.likely - now < wait_before and wait != roughly(wait_before):
        return tr(
            "That should start in about {duration} instead of {before}.", duration=wait, before=roughly(wait_before)
        )
    return "" if before else tr("That should start in about {duration}.", duration=wait)
