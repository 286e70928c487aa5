"""Jobs, what they hold, and changes to them, in words."""

from collections.abc import Mapping, Sequence

from bot.languages import figure, mark, tr, tr_n
from bot.model import GpuCount, Job, Kind, Member, Node, Role, Shape
from bot.model.alerts import Stall
from bot.model.closeness import Closeness
from bot.model.hostlist import ranges
from bot.model.jobs import Array
from bot.status import Explanation, JobStatus, QueueSummary, Use
from bot.status.tally import Sizes
from bot.what_if import Remedy
from bot.wording.amounts import (
    cpus,
    duration,
    exact_duration,
    gpus,
    gpus_by_kind,
    listing,
    nodes_or_pods,
    percent,
    size,
)
from bot.wording.reasons import in_brief
from bot.wording.statuses import failure_text
from bot.wording.topology import domain_count, level_name

SNIPPET_NAMES = {"pod": mark("Pod snippet"), "sbatch": mark("sbatch line")}
_HOLDER_STATUSES = {
    "not started": mark("not started"),
    "not reporting": mark("not reporting"),
    "node down": mark("on a node that is down"),
    "terminating": mark("terminating"),
    "suspended": mark("suspended"),
    # Translators: of a job. It completes "it is …".
    "ending": mark("ending"),
    "unused claim": mark("a claim that no pod uses"),
}


def shape_text(shape: Shape) -> str:
    """As in "4 H100s", or "2 1g.10gb slices"."""
    if share := shape.share:
        part = f"{figure(share.memory_mib)} MiB" if share.memory_mib else percent(100 * share.fraction)
        # Translators: as in "2 shares of 25%", each being that much of a GPU.
        return tr("{shares} of {size}", shares=gpus(shape.gpus, "shared"), size=part)
    if shape.gpu_memory_gb:
        return tr("{gpus} of {memory} GB or more", gpus=_gpus_of_model(shape), memory=shape.gpu_memory_gb)
    return _gpus_of_model(shape)


def _gpus_of_model(shape: Shape) -> str:
    model = (shape.model or "").upper()
    name = " ".join(filter(None, [model, shape.profile]))
    if not name:
        return gpus(shape.gpus, shape.kind)
    match shape.kind:
        case "whole" if model and not model.endswith("S"):
            # Translators: as in "4 H100s".
            return tr_n("{n} {model}", "{n} {model}s", shape.gpus, model=name)
        case "whole":
            return tr_n("{n} {model} GPU", "{n} {model} GPUs", shape.gpus, model=name)
        case "mig":
            return tr_n("{n} {model} slice", "{n} {model} slices", shape.gpus, model=name)
        case "shared":
            return tr_n("{n} {model} share", "{n} {model} shares", shape.gpus, model=name)


def role_text(role: Role, one_per_node: bool) -> str:
    if role.members == 1:
        return shape_text(role.shape)
    members = nodes_or_pods(role.members, one_per_node)
    return tr("{nodes_or_pods} with {gpus} each", nodes_or_pods=members, gpus=shape_text(role.shape))


def role_number(role: Role) -> int:
    """The number that a verb after `role_text` agrees with."""
    return role.members * role.shape.gpus


def job_number(job: Job) -> int:
    """The number that a verb after `job_text` agrees with."""
    return role_number(job.roles[0]) if len(job.roles) == 1 else job.members


def job_text(job: Job) -> str:
    """What a job asks for, as in "2 nodes with 8 H100s each"."""
    if "gpus" in job.shape.left_to_defaults:
        return tr_n("{n} whole node", "{n} whole nodes", job.members)
    if len(job.roles) == 1:
        return role_text(job.roles[0], job.one_per_node)
    members = nodes_or_pods(job.members, job.one_per_node)
    return tr("{nodes_or_pods} with {gpus} in all", nodes_or_pods=members, gpus=gpus(job.gpus, job.shape.kind))


def some_start_text(job: Job, starting: int, nodes: str) -> str:
    """Says that enough of a job's members would start, though not all."""
    return tr_n(
        "{n} of its {pods} would start now, on {nodes}, which is enough; the rest follow as there is room",
        "{n} of its {pods} would start now, on {nodes}, which is enough; the rest follow as there is room",
        starting,
        pods=nodes_or_pods(job.members, job.one_per_node),
        nodes=nodes,
    )


def whole_name(job: Job) -> str:
    """As `job_name`, but an array's tasks and a heterogeneous job's parts have the id of the whole."""
    return _name(job.label, job.whole_id, job.user)


def job_name(job: Job) -> str:
    """As in "vision/train #4 (alice)"."""
    return _name(job.label, job.id, job.user)


def holder_name(holder: Member, is_stalled: bool = False) -> str:
    """As in "vision/train #4 (alice, suspended)"."""
    shared = tr("shared with {jobs}", jobs=listing(holder.sharers, 2)) if holder.sharers else None
    return _name(member_name(holder), holder.id, holder.user, holder_status(holder, is_stalled), shared)


def _name(label: str, job_id: str | None, *remarks: str | None) -> str:
    name = f"{label} #{job_id}" if job_id else label
    in_brackets = ", ".join(filter(None, remarks))
    return f"{name} ({in_brackets})" if in_brackets else name


def member_name(holder: Member) -> str:
    """It names the member's job too, unless its own name begins with that."""
    is_plain = holder.id or holder.name.startswith(holder.job_name)
    return holder.label if is_plain else tr("{pod} of {job}", pod=holder.label, job=holder.job_name)


def progress_text(job: Job) -> str:
    """As in "3 of 4 members run, holding 24 GPUs, and the last can't be placed"."""
    if not job.running:
        return tr_n(
            "{n} member waits for {gpus}", "{n} members wait for {gpus}", job.all_members, gpus=gpus(job.all_gpus)
        )
    held = gpus(job.gpus_held)
    if job.running == job.all_members:
        return tr_n("{n} member runs, holding {gpus}", "{n} members run, holding {gpus}", job.all_members, gpus=held)
    # Translators: {rest} is a clause, as in "the other 2 wait".
    return tr_n(
        "{n} of {total} members runs, holding {gpus}, and {rest}",
        "{n} of {total} members run, holding {gpus}, and {rest}",
        job.running,
        total=figure(job.all_members),
        gpus=held,
        rest=_rest_text(job),
    )


def _rest_text(job: Job) -> str:
    left = job.all_members - job.running
    is_stuck = job.is_gang and any(part.wait and part.wait.cause == "resources" for part in job.waiting)
    if is_stuck:
        return tr_n("the last can't be placed", "the other {n} can't be placed", left)
    return tr_n("the last waits", "the other {n} wait", left)


def waiting_amount(job: Job) -> str:
    """For a column of GPUs: those that its waiting members ask for. For an array, each task's."""
    first = job.waiting[0]
    asked = first.gpus if job.is_array else job.all_gpus - job.gpus_held
    return amount_text({first.shape.kind: asked})


def waiting_remark(job: Job) -> str:
    """What follows a waiting job's name in a table: its tasks, or its members."""
    if job.is_array:
        tasks = job.waiting[0]
        return f": {tasks_text(tasks)}" if tasks.array else ""
    if job.running:
        return f": {progress_text(job)}"
    members = tr_n("{n} member", "{n} members", job.all_members)
    return f": {members}" if job.all_members > 1 else ""


def closeness_text(closeness: Closeness) -> str:
    level, domains = closeness
    if len(domains) == 1:
        # Translators: of nodes, as in "all in rack r1".
        return tr("all in {level} {name}", level=level_name(level), name=domains[0])
    # Translators: of nodes, as in "across 2 racks".
    return tr("across {domains}", domains=domain_count(len(domains), level))


def holder_status(holder: Member, is_stalled: bool = False) -> str | None:
    if is_stalled:
        return tr("stalled")
    if holder.failure and holder.status != "node down":
        return failure_text(holder.failure)
    return tr(_HOLDER_STATUSES[holder.status]) if holder.status else None


def held_amount(node: Node, holder: Member) -> str:
    """The GPUs that it holds, with their unit unless they are whole cards."""
    kind = node.pool(holder.resource).kind
    return str(holder.gpus) if kind == "whole" else gpus(holder.gpus, kind)


def amount_text(numbers: Mapping[Kind, int]) -> str:
    """For a column of GPUs: with their units, unless they are all whole cards."""
    return figure(numbers["whole"]) if numbers.keys() == {"whole"} else gpus_by_kind(numbers)


def tasks_text(job: Job) -> str:
    """As in "12 tasks wait, 4 run and 2 ended lately; 4 at a time, with 16 GPUs"."""
    array = job.array or Array(None, 0, 0)
    counts = [tr_n("{n} task waits", "{n} tasks wait", job.tasks)]
    if array.running:
        # Translators: a verb, as in "12 tasks wait, 4 run and 2 ended lately".
        counts.append(tr_n("{n} runs", "{n} run", array.running))
    if array.ended:
        counts.append(tr_n("{n} ended lately", "{n} ended lately", array.ended))
    if not array.at_once:
        return listing(counts)
    needed = gpus(array.at_once * job.gpus, job.shape.kind)
    pace = tr("{number} at a time, with {gpus}", number=figure(array.at_once), gpus=needed)
    return f"{listing(counts)}; {pace}"


def ailment_text(status: JobStatus, name: str) -> str | None:
    """A sentence, if the job holds GPUs and gets nowhere."""
    if status.stall:
        return stalled_text(name, status.stall)
    if not status.broken:
        return None
    first, holders = status.broken[0], status.job.holders
    values = {"job": name, "nodes": listing(list(dict.fromkeys(holder.node for holder in holders)))}
    if len(holders) == 1:
        return tr("{job} holds GPUs on {nodes}, but it is {status}.", status=holder_status(first), **values)
    member = tr("{member} on {node}", member=first.name, node=first.node)
    return tr(
        "{job} holds GPUs on {nodes}, but {member} is {status}.", member=member, status=holder_status(first), **values
    )


def stalled_text(name: str, stall: Stall) -> str:
    return tr("{job} looks stalled: {evidence}.", job=name, evidence=stall_text(stall))


def explanation_text(explanation: Explanation) -> str:
    """Why a job waits, briefly enough for a column."""
    reason = in_brief(explanation.reason)
    # Translators: of a job that waits.
    return tr("can never start: {reason}", reason=reason) if explanation.is_final else reason


def stall_text(stall: Stall) -> str:
    lasted = duration(stall.seconds)
    if stall.look == "all spin":
        return tr(
            "for {duration} or more, all its GPUs have been pinned at 100% while drawing {watts} W at most, "
            "as on {node}",
            duration=lasted,
            watts=round(stall.watts),
            node=stall.node,
        )
    return tr_n(
        "{member} on {node} has been at 0% for {duration}, while its other member spins at 100%",
        "{member} on {node} has been at 0% for {duration}, while its {n} other members spin at 100%",
        stall.spinning,
        member=stall.member,
        node=stall.node,
        duration=lasted,
    )


def time_left(holder: Member, now: float) -> str:
    """As in "2 h left". A broken member does no work until its time limit, so it has nothing left."""
    if not holder.ends or holder.is_broken:
        return ""
    return tr("{duration} left", duration=duration(holder.ends - now))


def held_indices(holder: Member) -> str:
    """As in "GPU 0-3,6", where the scheduler numbers them."""
    indices = [device for device in holder.devices if device.isdecimal()]
    return tr("GPU {indices}", indices=ranges(indices)) if indices else ""


def use_text(use: Use | None) -> str:
    """As in "85%/60%"."""
    return f"{percent(use.utilization)}/{percent(use.memory)}" if use else "?"


def hardware_text(counts: Sequence[GpuCount]) -> str:
    """As in "8 × H100 80GB"."""
    parts = [f"{figure(it.number)} × {it.model}" if it.model else gpus(it.number) for it in counts]
    return listing(parts) or tr("no GPUs")


def sizes_text(sizes: Sizes, sure: bool) -> str:
    """As in "1, 2 or 4": those that are sure to start, or those that only may."""
    return listing([str(size) for size, is_sure in sizes.items() if is_sure == sure], 4, "or")


def change_text(remedy: Remedy) -> str:
    """Completes "It would start now …"."""
    job, shape = remedy.job, remedy.job.shape
    match remedy.change:
        case "split":
            # Translators: as in "It would start now as 2 nodes with 4 GPUs each".
            return tr("as {job}", job=role_text(job.roles[0], job.one_per_node))
        case "any_domain":
            return tr("on nodes that are further apart")
        case "fewer_members" if len(job.roles) > 1:
            role = job.roles[0]
            return tr_n("with {n} {role} pod", "with {n} {role} pods", role.members, role=role.name)
        case "less_memory":
            memory = tr("{size} of memory", size=size(shape.needs["memory"]))
            return tr("with {amount}", amount=_each(job, memory))
        case "fewer_cpus":
            return tr("with {amount}", amount=_each(job, cpus(shape.needs["cpu"])))
        case "another_model":
            return tr("with another model")
        case "another_partition":
            return tr("in partition {partition}", partition=job.partitions[0])
        case "whole_card":
            return tr("with a whole GPU")
        case "any_node":
            return tr("if you let it use any node")
        case "fewer_gpus":
            return tr("with {amount}", amount=_each(job, gpus(shape.gpus, shape.kind)))
        case "scaled_down":
            return tr("with {gpus}, and CPUs and memory to match", gpus=_each(job, gpus(shape.gpus, shape.kind)))
        case "fewer_members":
            return tr("with {amount}", amount=nodes_or_pods(job.members, job.one_per_node))
        case "toleration":
            return tr("with a toleration for {taints}", taints=", ".join(map(str, remedy.taints)))
        case "preemptible_priority":
            return tr("with the preemptible priority class {name}", name=dict(job.traits)["priority-class"])
        case "preemptible":
            return tr("if you let other jobs stop it (mark it preemptible)")
        case "shorter_time":
            return tr("with a time limit of {duration}", duration=exact_duration(job.seconds or 0))
        case "own_reservation":
            return tr("inside the reservation {name}", name=remedy.reservation.name if remedy.reservation else "")


def _each(job: Job, amount: str) -> str:
    # Translators: for each node or pod of a job.
    return tr("{amount} each", amount=amount) if job.members > 1 else amount


def queue_text(summary: QueueSummary) -> str:
    """The queue in a clause, leading with what is surprising."""
    if summary.surprise is None:
        wanted = gpus_by_kind(summary.wanted)
        return tr_n("{n} job waits for {gpus}", "{n} jobs wait for {gpus}", summary.jobs, gpus=wanted)
    jobs_wait = tr_n("{n} job waits", "{n} jobs wait", summary.jobs)
    free = tr_n("{n} GPU is free", "{n} GPUs are free", summary.free_gpus)
    if summary.surprise == "quota":
        return tr_n(
            "{jobs_wait}; {n} is held back by a quota, though {gpus_are_free}",
            "{jobs_wait}; {n} are held back by a quota, though {gpus_are_free}",
            summary.surprising_jobs,
            jobs_wait=jobs_wait,
            gpus_are_free=free,
        )
    return tr_n(
        "{jobs_wait}; {n} is too big for now: {gpus_are_free}, but no node has {needed}",
        "{jobs_wait}; {n} are too big for now: {gpus_are_free}, but no node has {needed}",
        summary.surprising_jobs,
        jobs_wait=jobs_wait,
        gpus_are_free=free,
        needed=summary.smallest_too_big,
    )
