"""Jobs, what they hold, and changes to them, in words."""

from collections.abc import Mapping, Sequence

from bot.model import GpuCount, Holder, Job, Kind, Node, Role, Shape
from bot.model.alerts import Stall
from bot.model.hostlist import ranges
from bot.model.jobs import Array, Ending
from bot.scheduling.queue import QueueSummary
from bot.scheduling.remedies import Remedy
from bot.scheduling.tally import Sizes
from bot.scheduling.topology import Closeness
from bot.scheduling.whole_jobs import WholeJob
from bot.usage.activity import Use
from bot.wording.amounts import (
    UNITS,
    agree,
    count,
    cpus,
    duration,
    exact_duration,
    gpus,
    gpus_by_kind,
    listing,
    percent,
    size,
)
from bot.wording.statuses import failure_text

SNIPPET_NAMES = {"pod": "Pod snippet", "sbatch": "sbatch line"}
_ENDINGS = {
    "COMPLETED": "finished",
    "FAILED": "failed",
    "CANCELLED": "was cancelled",
    "TIMEOUT": "ran out of time",
    "OUT_OF_MEMORY": "ran out of memory",
    "NODE_FAIL": "was lost with its node",
    "BOOT_FAIL": "failed to boot its node",
    "PREEMPTED": "was preempted",
    "EVICTED": "was evicted",
    "REQUEUED": "was stopped and put back in the queue, as after a preemption",
    "GONE": "ended, or was removed",
    "DEADLINE": "missed its deadline",
}


def shape_text(shape: Shape) -> str:
    """As in "4 H100s", or "2 1g.10gb slices"."""
    if share := shape.share:
        part = f"{share.memory_mib:,} MiB" if share.memory_mib else percent(100 * share.fraction)
        return f"{gpus(shape.gpus, 'shared')} of {part}"
    model = (shape.model or "").upper()
    model_is_the_noun = shape.kind == "whole" and model and not model.endswith("S")
    words = [model, shape.profile, None if model_is_the_noun else UNITS[shape.kind]]
    text = count(shape.gpus, " ".join(filter(None, words)))
    return f"{text} of {shape.gpu_memory_gb} GB or more" if shape.gpu_memory_gb else text


def role_text(role: Role, one_per_node: bool) -> str:
    if role.members == 1:
        return shape_text(role.shape)
    return f"{count(role.members, 'node' if one_per_node else 'pod')} with {shape_text(role.shape)} each"


def role_number(role: Role) -> int:
    """That a verb after `role_text` agrees with."""
    return role.members * role.shape.gpus


def job_number(job: Job) -> int:
    """That a verb after `job_text` agrees with."""
    return role_number(job.roles[0]) if len(job.roles) == 1 else job.members


def role_verb(role: Role, singular: str, plural: str) -> str:
    """The one that agrees with `role_text`."""
    return agree(role.members * role.shape.gpus, singular, plural)


def job_text(job: Job) -> str:
    """What it asks for."""
    if len(job.roles) == 1:
        return role_text(job.roles[0], job.one_per_node)
    return f"{count(job.members, 'node' if job.one_per_node else 'pod')} with {gpus(job.gpus, job.shape.kind)} in all"


def job_verb(job: Job, singular: str, plural: str) -> str:
    return role_verb(job.roles[0], singular, plural) if len(job.roles) == 1 else plural


def whole_name(job: WholeJob) -> str:
    number = f" #{job.id}" if job.id else ""
    user = f" ({job.user})" if job.user else ""
    return job.label + number + user


def progress_text(job: WholeJob) -> str:
    """As in "3 of 4 members run, holding 24 GPUs, and the last can't be placed"."""
    held, left = count(job.gpus_held, "GPU"), job.members - job.running
    if not job.running:
        return f"{count(job.members, 'member')} {agree(job.members, 'waits', 'wait')} for {count(job.gpus, 'GPU')}"
    if not left:
        return f"{count(job.members, 'member')} {agree(job.members, 'runs', 'run')}, holding {held}"
    is_stuck = job.is_gang and any(part.wait and part.wait.cause == "resources" for part in job.waiting)
    the_rest = "the last" if left == 1 else f"the other {left:,}"
    verb = "can't be placed" if is_stuck else agree(left, "waits", "wait")
    run = agree(job.running, "runs", "run")
    return f"{job.running:,} of {job.members:,} members {run}, holding {held}, and {the_rest} {verb}"


def waiting_amount(job: WholeJob) -> str:
    """For a column of GPUs: those that its waiting members ask for. For an array, each task's."""
    first = job.waiting[0]
    asked = first.gpus if job.key.kind == "array" else job.gpus - job.gpus_held
    return amount_text({first.shape.kind: asked})


def waiting_remark(job: WholeJob) -> str:
    """To follow its name."""
    if job.key.kind == "array":
        return array_text(job.waiting[0])
    if job.running:
        return f": {progress_text(job)}"
    return f": {count(job.members, 'member')}" if job.members > 1 else ""


def closeness_text(closeness: Closeness) -> str:
    level, domains = closeness
    return f"all in {level} {domains[0]}" if len(domains) == 1 else f"across {count(len(domains), level)}"


def job_name(job: Job) -> str:
    """As in "vision/train #4 (alice)"."""
    number = f" #{job.id}" if job.id else ""
    user = f" ({job.user})" if job.user else ""
    return job.label + number + user


def member_name(holder: Holder) -> str:
    """With its job, where its own name doesn't begin with that."""
    is_plain = holder.id or holder.name.startswith(holder.job_name)
    return holder.label if is_plain else f"{holder.label} of {holder.job_name}"


def holder_name(holder: Holder) -> str:
    """As in "vision/train #4 (alice, suspended)"."""
    remarks = [remark for remark in (holder.user, holder_status(holder)) if remark]
    if holder.sharers:
        remarks.append(f"shared with {listing(holder.sharers, 2)}")
    number = f" #{holder.id}" if holder.id else ""
    in_brackets = f" ({', '.join(remarks)})" if remarks else ""
    return member_name(holder) + number + in_brackets


def holder_status(holder: Holder) -> str | None:
    if holder.status == "node down":
        return "on a node that is down"
    if holder.failure:
        return failure_text(holder.failure)
    return "a claim that no pod uses" if holder.status == "unused claim" else holder.status


def held_amount(node: Node, holder: Holder) -> str:
    """With its unit, unless that is whole cards."""
    kind = node.pool(holder.resource).kind
    return str(holder.gpus) if kind == "whole" else gpus(holder.gpus, kind)


def amount_text(numbers: Mapping[Kind, int]) -> str:
    """For a column of GPUs: with their units, unless they are all whole cards."""
    return f"{numbers['whole']:,}" if numbers.keys() == {"whole"} else gpus_by_kind(numbers)


def array_text(job: Job) -> str:
    """To follow its name."""
    return f": {tasks_text(job)}" if job.array else ""


def tasks_text(job: Job) -> str:
    """As in "12 tasks wait, 4 run and 2 ended lately; 4 at a time, with 16 GPUs"."""
    array = job.array or Array(None, 0, 0)
    counts = [f"{count(job.tasks, 'task')} {agree(job.tasks, 'waits', 'wait')}"]
    if array.running:
        counts.append(f"{array.running:,} {agree(array.running, 'runs', 'run')}")
    if array.ended:
        counts.append(f"{array.ended:,} ended lately")
    if not array.at_once:
        return listing(counts)
    return f"{listing(counts)}; {array.at_once:,} at a time, with {gpus(array.at_once * job.gpus, job.shape.kind)}"


def ending_text(ending: Ending) -> str:
    """Follows the job's name."""
    how = _ENDINGS.get(ending.how, f"ended as {ending.how}")
    if ending.exit_code:
        return f"{how} with exit code {ending.exit_code}"
    return f"{how} by signal {ending.signal}" if ending.signal and ending.how == "FAILED" else how


def stall_text(stall: Stall) -> str:
    lasted = duration(stall.seconds)
    if stall.look == "all spin":
        return (
            f"for {lasted} or more, all its GPUs have been pinned at 100% while drawing {stall.watts:.0f} W at most, "
            f"as on {stall.node}"
        )
    others = "its other member spins" if stall.spinning == 1 else f"its {stall.spinning:,} other members spin"
    return f"{stall.member} on {stall.node} has been at 0% for {lasted}, while {others} at 100%"


def held_indices(holder: Holder) -> str:
    """As in "GPU 0-3,6", where the scheduler numbers them."""
    indices = [device for device in holder.devices if device.isdecimal()]
    return f"GPU {ranges(indices)}" if indices else ""


def use_text(use: Use | None) -> str:
    """As in "85%/60%"."""
    return f"{percent(use.utilization)}/{percent(use.memory)}" if use else "?"


def hardware_text(counts: Sequence[GpuCount]) -> str:
    """As in "8 × H100 80GB"."""
    parts = [f"{it.number:,} × {it.model}" if it.model else count(it.number, "GPU") for it in counts]
    return listing(parts) or "no GPUs"


def sizes_text(sizes: Sizes, sure: bool) -> str:
    """As in "1, 2 or 4": those that are sure to start, or those that only may."""
    return listing([str(size) for size, is_sure in sizes.items() if is_sure == sure], 4, "or")


def change_text(remedy: Remedy) -> str:
    """Completes "It would fit …"."""
    job, shape = remedy.job, remedy.job.shape
    each = " each" if job.members > 1 else ""
    match remedy.change:
        case "split":
            return f"as {role_text(job.roles[0], job.one_per_node)}"
        case "any_domain":
            return "on nodes that are further apart"
        case "fewer_members" if len(job.roles) > 1:
            return f"with {count(job.roles[0].members, f'{job.roles[0].name} pod')}"
        case "less_memory":
            return f"with {size(shape.memory_bytes_needed)} of memory{each}"
        case "fewer_cpus":
            return f"with {cpus(shape.cpu_milli_needed)}{each}"
        case "another_model":
            return "with another model"
        case "another_partition":
            return f"in partition {job.partitions[0]}"
        case "any_node":
            return "without its choice of nodes"
        case "fewer_gpus":
            return f"with {gpus(shape.gpus, shape.kind)}{each}"
        case "scaled_down":
            return f"with {gpus(shape.gpus, shape.kind)}{each}, and CPUs and memory to match"
        case "fewer_members":
            return f"with {count(job.members, 'node' if job.one_per_node else 'pod')}"
        case "toleration":
            return f"with a toleration for {', '.join(map(str, remedy.taints))}"
        case "shorter_time":
            return f"with a time limit of {exact_duration(job.seconds or 0)}"
        case "own_reservation":
            return f"inside the reservation {remedy.reservation.name if remedy.reservation else ''}"


def queue_text(summary: QueueSummary) -> str:
    """The queue in a clause, leading with what is surprising."""
    if summary.surprise is None:
        return f"{_jobs_wait(summary.jobs, summary.jobs)} for {gpus_by_kind(summary.wanted)}"
    jobs_wait = _jobs_wait(summary.surprising_jobs, summary.jobs)
    are_free = f"{count(summary.free_gpus, 'GPU')} {agree(summary.free_gpus, 'is', 'are')} free"
    if summary.surprise == "quota":
        return f"{jobs_wait} on quota while {are_free}"
    return f"{jobs_wait}: {are_free}, but no node has {summary.smallest_too_big}"


def _jobs_wait(number: int, queued: int) -> str:
    jobs = f"{number:,} of {count(queued, 'queued job')}" if number < queued else count(number, "job")
    return f"{jobs} {agree(number, 'waits', 'wait')}"
